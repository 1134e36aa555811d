//! Three hosts poll six queues between them. When one stops, the others take its queues over.

use std::time::Duration;

use redlatch::{Client, Result};
use testkit::Server;
use tokio::time::sleep;

/// `distribute` drops this before the queue moves to another host, or if its lock is lost.
async fn poll(host: &str, queue: u32, fence: i64) {
    println!("{host} polls queue {queue} under fence {fence}");
    loop {
        sleep(Duration::from_millis(200)).await;
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let server = Server::start();
    let mut hosts = Vec::new();
    for host in ["host-a", "host-b", "host-c"] {
        let queues = Client::connect(server.url()).await?.segmented("queues", 6).await?;
        let work = move |queue, fence| poll(host, queue, fence);
        hosts.push(tokio::spawn(async move { queues.distribute(work).await }));
    }
    sleep(Duration::from_secs(2)).await;

    println!("host-a is now stopped");
    hosts[0].abort();
    sleep(Duration::from_secs(2)).await;
    Ok(())
}
