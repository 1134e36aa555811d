//! `testing::Server`, used as an application's own tests use it.

mod data;
mod distribute;
mod faults;
mod lifecycle;
mod time;

use std::time::Duration;

use redlatch::{Client, ErrorKind, MutexGuard, Result};
use tokio::task::JoinHandle;

const NAME: &str = "order";

/// The default lease.
const LEASE: Duration = secs(30);

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[track_caller]
fn failure<T>(result: Result<T>) -> ErrorKind {
    result.err().expect("the call fails").kind()
}

async fn lock(client: &Client) -> MutexGuard {
    client.mutex(NAME).lock().await.unwrap()
}

async fn is_free(client: &Client) -> bool {
    client.mutex(NAME).try_lock().await.unwrap().is_some()
}

/// Starts a task that waits for the lock, and lets it join the queue. Time must be paused.
async fn join_queue(client: &Client) -> JoinHandle<Result<MutexGuard>> {
    let mutex = client.mutex(NAME);
    let waiter = tokio::spawn(async move { mutex.lock().await });
    tokio::time::sleep(Duration::from_millis(10)).await;
    waiter
}
