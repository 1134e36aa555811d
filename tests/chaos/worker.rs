//! A worker process: one client, and some tasks that use it until a line arrives on standard input.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;
use std::{env, io, panic, thread};

use fastrand::Rng;
use redlatch::{Client, ErrorKind, Segmented};
use serde::{Deserialize, Serialize};
use testkit::Sentinels;
use tokio::runtime::Builder;
use tokio::task::{JoinSet, yield_now};
use tokio::time::sleep;

use crate::history::{Event, Log, Time};
use crate::locks::{ARRAY, LEASE, RESPONSE_TIMEOUT, SEGMENTS};
use crate::register::Register;
use crate::task::{Pace, Task};
use crate::topology::Kind;
use crate::{coordination, counter, distribution, plain_lock, probe};

const TASKS: [(Pace, usize); 4] =
    [(Pace::Relay, 3), (Pace::Brisk, 3), (Pace::Slow, 1), (Pace::Sticky, 1)];

/// The variable that carries a worker's [`Spec`].
pub const SPEC: &str = "CHAOS_WORKER";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    pub kind: Kind,
    pub urls: Vec<String>,
    pub register_url: String,
    /// Whether to use the plain recipe in place of the library.
    pub plain_lock: bool,
    /// False for the released version, which is known to leave locks behind.
    pub probes: bool,
    /// A killed worker's replacement has the same index.
    pub index: usize,
    /// Counts the processes of a run.
    pub serial: u64,
    pub seed: u64,
    pub history: PathBuf,
}

impl Spec {
    pub fn of_this_process() -> Option<Self> {
        Some(serde_json::from_str(&env::var(SPEC).ok()?).expect("a worker's spec"))
    }
}

/// What the tasks of a worker share.
pub struct Worker {
    pub spec: Spec,
    pub log: Log,
    pub register: Register,
    next_id: AtomicU64,
    stopping: AtomicBool,
    /// How late this process's timers have been firing, in microseconds.
    lag: AtomicU64,
}

impl Worker {
    /// A number that is unique in the run.
    pub fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    /// About how long a grant takes to arrive when the processes have to queue for a core.
    pub fn overload(&self) -> Duration {
        let lag = Duration::from_micros(self.lag.load(Ordering::Relaxed));
        (32 * lag.saturating_sub(Duration::from_millis(2))).min(*LEASE)
    }

    /// Waits if the machine is overloaded. Tasks that try again at once would otherwise take so
    /// much of it that grants expire on their way, and a healthy lock would look stalled.
    pub async fn back_off(&self) {
        match self.overload() {
            Duration::ZERO => yield_now().await,
            pause => sleep(pause).await,
        }
    }

    async fn measure_lag(self: Arc<Self>) {
        const INTERVAL: Duration = Duration::from_millis(25);
        while !self.is_stopping() {
            let due = Time::now() + INTERVAL;
            sleep(INTERVAL).await;
            // The cap keeps one long pause from slowing the worker for seconds.
            let late = Time::now().since(due).min(2 * INTERVAL).as_micros() as u64;
            self.lag.store((7 * self.lag.load(Ordering::Relaxed) + late) / 8, Ordering::Relaxed);
        }
    }

    /// Waits a little after an error that a fault explains, and records any other.
    pub async fn failed(&self, error: redlatch::Error) {
        use ErrorKind::{Lost, Refused};
        if !error.is_transient() && !matches!(error.kind(), Refused | Lost) {
            let how = format!("worker {}: {:?}: {error}", self.spec.index, error.kind());
            self.log.record(&Event::Broke(how));
        }
        sleep(Duration::from_millis(20)).await;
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
        lag: AtomicU64::new(0),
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
    tasks.spawn(worker.clone().measure_lag());
    tasks.spawn(distribution::take_part(worker.clone(), client.clone()));
    if worker.spec.probes {
        tasks.spawn(probe::keep_probing(worker.clone(), client.clone()));
    }
    let mut new_task =
        |pace| Task::new(worker.clone(), client.clone(), array.clone(), pace, rng.fork());
    for (pace, count) in TASKS {
        for _ in 0..count {
            tasks.spawn(new_task(pace).use_locks());
        }
    }
    counter::spawn(&mut tasks, &mut new_task);
    coordination::spawn(&mut tasks, new_task);
    tasks.join_all().await;
    worker.log.record(&Event::Idle);
    // The client stays, so that anything it still renews or subscribes to shows as a leftover.
    std::future::pending().await
}

/// The workers differ, so that clients with different settings meet. Most have the default turn.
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
    let array = client.segmented(ARRAY, SEGMENTS.len() as u32).await?;
    Ok((client, array))
}
