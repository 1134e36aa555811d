//! Many workers that share an array's segments.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use redlatch::Client;
use testkit::{Server, eventually_async};
use tokio::task::JoinHandle;

use crate::gauges::{Limit, Reading, reading};
use crate::looking::at_rest;
use crate::scenarios::Result;

/// How many futures each worker has now, and how many all have ever had.
#[derive(Default)]
struct Tally {
    shares: Vec<usize>,
    starts: usize,
}

struct Running(Arc<Mutex<Tally>>, usize);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.lock().unwrap().shares[self.1] -= 1;
    }
}

struct Fleet {
    segments: usize,
    workers: Vec<JoinHandle<redlatch::Result<()>>>,
    tally: Arc<Mutex<Tally>>,
}

impl Fleet {
    async fn join(&mut self, server: &Server) -> Result<()> {
        let client = Client::connect(server.url()).await?;
        let array = client.segmented("shared", self.segments.try_into()?).await?;
        let (tally, worker) = (self.tally.clone(), self.workers.len());
        tally.lock().unwrap().shares.push(0);
        let work = move |_, _| {
            let (running, mut tally) = (Running(tally.clone(), worker), tally.lock().unwrap());
            (tally.shares[worker], tally.starts) = (tally.shares[worker] + 1, tally.starts + 1);
            async move {
                let _running = running;
                std::future::pending().await
            }
        };
        self.workers.push(tokio::spawn(async move { array.distribute(work).await }));
        Ok(())
    }

    /// Waits until all is shared out evenly. Returns how long that took, and how many futures
    /// have started since the last call.
    async fn settle(&self) -> (Duration, usize) {
        let (start, least) = (Instant::now(), self.segments / self.workers.len());
        eventually_async("the fleet settles", async || {
            let shares = &self.tally.lock().unwrap().shares[..self.workers.len()];
            shares.iter().sum::<usize>() == self.segments
                && shares.iter().all(|share| (least..=least + 1).contains(share))
        })
        .await;
        (start.elapsed(), std::mem::take(&mut self.tally.lock().unwrap().starts))
    }
}

/// There are 1,024 segments for each 100 workers.
pub async fn distribute(server: &Server, size: usize) -> Result<Vec<Reading>> {
    let segments = size * 1024 / 100;
    let mut fleet = Fleet { segments, workers: Vec::new(), tally: Arc::default() };
    for _ in 0..size {
        fleet.join(server).await?;
    }
    let (starting, _) = fleet.settle().await;
    let settled = at_rest(server).await;
    let (_, moved_at_rest) = fleet.settle().await;

    fleet.join(server).await?;
    let (joining, moved) = fleet.settle().await;
    fleet.workers.pop().inspect(JoinHandle::abort);
    let (leaving, _) = fleet.settle().await;
    let needless = moved_at_rest + moved - segments / (size + 1);
    Ok(vec![
        reading("Time to settle from the last start, s", starting.as_secs_f64(), Limit::None),
        reading("Server's cores while settled", settled.cores(), Limit::AtMost(0.05)),
        reading("Time for a join, s", joining.as_secs_f64(), Limit::AtMost(3.0)),
        reading("Time for a departure, s", leaving.as_secs_f64(), Limit::AtMost(3.0)),
        reading("Segments that moved with no need", needless as f64, Limit::AtMost(0.0)),
    ])
}
