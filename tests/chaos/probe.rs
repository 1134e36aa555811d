//! Locks that are used once and have a very long lease, so that one which is left behind stays.

use std::sync::Arc;
use std::time::Duration;

use redlatch::Client;
use tokio::time::sleep;

use crate::worker::Worker;

pub const STEM: &str = "probe-";
const LEASE: Duration = Duration::from_secs(3600);
const INTERVAL: Duration = Duration::from_millis(50);

/// How the names of one process's probes begin.
pub fn stem_of(serial: u64) -> String {
    format!("{STEM}{serial}-")
}

pub async fn keep_probing(worker: Arc<Worker>, client: Client) {
    while !worker.is_stopping() {
        let name = stem_of(worker.spec.serial) + &worker.new_id().to_string();
        let mutex = client.mutex(name).with_lease(LEASE);
        if let Err(error) = async { mutex.lock().await?.unlock().await }.await {
            worker.failed(error).await;
        }
        sleep(INTERVAL + worker.overload()).await;
    }
}
