//! A worker process: one client, and some tasks that use it until a line arrives on standard input.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;
use std::{io, panic, thread};

use fastrand::Rng;
use redlatch::{Client, ErrorKind, Segmented};
use serde::{Deserialize, Serialize};
use testkit::Sentinels;
use tokio::runtime::Builder;
use tokio::task::JoinSet;

use crate::history::{Event, Log};
use crate::plain_lock;
use crate::register::Register;
use crate::topology::Kind;
use crate::workload::{LEASE, Pace, RESPONSE_TIMEOUT, SEGMENTS, Task};

const TASKS: [(Pace, usize); 3] = [(Pace::Relay, 3), (Pace::Brisk, 3), (Pace::Lingering, 1)];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    pub kind: Kind,
    pub urls: Vec<String>,
    pub register_url: String,
    /// Whether to use the plain recipe in place of the library.
    pub plain_lock: bool,
    /// A killed worker's replacement has the same index.
    pub index: usize,
    /// Counts the processes of a run.
    pub serial: u64,
    pub seed: u64,
    pub history: PathBuf,
}

/// What the tasks of a worker share.
pub struct Worker {
    pub spec: Spec,
    pub log: Log,
    pub register: Register,
    next_id: AtomicU64,
    stopping: AtomicBool,
}

impl Worker {
    /// A number that is unique in the run.
    pub fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    /// Waits a little after an error that a fault explains, and records any other.
    pub async fn failed(&self, error: redlatch::Error) {
        use ErrorKind::{Lost, NotReplicated, Refused, Unavailable};
        if !matches!(error.kind(), Unavailable | Refused | Lost | NotReplicated) {
            let how = format!("worker {}: {:?}: {error}", self.spec.index, error.kind());
            self.log.record(&Event::Broke(how));
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub fn main(spec: Spec) {
    // This also hears of panics on the library's own thread.
    let log = Log::open(&spec.history);
    panic::set_hook(Box::new(move |panic| {
        log.record(&Event::Broke(format!("worker {}: {panic}", spec.index)));
    }));
    let mut runtime = match spec.index {
        0 => Builder::new_multi_thread(),
        _ => Builder::new_current_thread(),
    };
    let runtime = runtime.worker_threads(2).enable_all().build();
    runtime.expect("a runtime").block_on(work(spec));
}

async fn work(spec: Spec) {
    let worker = Arc::new(Worker {
        log: Log::open(&spec.history),
        register: Register::connect(&spec.register_url).await,
        next_id: AtomicU64::new(spec.serial << 32),
        stopping: AtomicBool::new(false),
        spec,
    });
    let listener = worker.clone();
    thread::spawn(move || {
        io::stdin().lines().next();
        listener.stopping.store(true, Ordering::Relaxed);
    });
    if worker.spec.plain_lock {
        return plain_lock::work(&worker).await;
    }

    let (client, array) = loop {
        match connect(&worker.spec).await {
            Ok(handles) => break handles,
            Err(error) => worker.failed(error).await,
        }
    };
    let mut rng = Rng::with_seed(worker.spec.seed);
    let mut tasks = JoinSet::new();
    for (pace, count) in TASKS {
        for _ in 0..count {
            let task = Task::new(worker.clone(), client.clone(), array.clone(), pace, rng.fork());
            tasks.spawn(task.run());
        }
    }
    tasks.join_all().await;
    worker.log.record(&Event::Idle);
    // The client stays, so that anything it still renews or subscribes to shows as a leftover.
    std::future::pending().await
}

/// The workers differ, so that clients with different settings meet.
async fn connect(spec: &Spec) -> redlatch::Result<(Client, Segmented)> {
    let builder = Client::builder().lease(*LEASE).response_timeout(RESPONSE_TIMEOUT);
    let builder = match (spec.index, spec.kind) {
        (1, _) => builder.turn(Duration::ZERO),
        (2, _) => builder.turn(Duration::from_millis(20)),
        (3, Kind::Sentinel | Kind::Cluster) => builder.min_replicas(1),
        _ => builder,
    };
    let client = match spec.kind {
        Kind::Single => builder.connect(&spec.urls[0]).await,
        Kind::Sentinel => builder.connect_sentinel(&spec.urls, Sentinels::NAME).await,
        Kind::Cluster => builder.connect_cluster(&spec.urls).await,
        Kind::Quorum => builder.connect_quorum(&spec.urls).await,
    }?;
    let array = client.segmented("array", SEGMENTS).await?;
    Ok((client, array))
}
