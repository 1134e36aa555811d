//! Every host's scheduler fires the same job, and one of them runs it.
//!
//! A plain unlock would let a host whose clock is a little late run a quick job again.
//! `unlock_after` keeps the lock for a time that covers the difference between the clocks.

use std::time::Duration;

use redlatch::{Client, Result};
use testkit::Server;

/// Longer than the hosts' clocks differ, and shorter than the time between two runs.
const QUIET_TIME: Duration = Duration::from_secs(10 * 60);

/// Returns whether this host ran the job.
async fn at_midnight(locks: &Client, host: &str) -> Result<bool> {
    let Some(guard) = locks.mutex("nightly-report").try_lock().await? else {
        println!("{host}: already taken care of");
        return Ok(false);
    };
    println!("{host}: sending the report");
    guard.unlock_after(QUIET_TIME).await?;
    Ok(true)
}

#[tokio::main]
async fn main() -> Result<()> {
    let server = Server::start();
    let mut runs = 0;
    // Each host fires only after the one before has finished and exited.
    for host in ["early host", "punctual host", "late host"] {
        let locks = Client::connect(server.url()).await?;
        runs += u32::from(at_midnight(&locks, host).await?);
    }
    assert_eq!(runs, 1);
    Ok(())
}
