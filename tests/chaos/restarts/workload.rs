//! A light workload in which every hold has a rival, so that a forgotten one is taken at once.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use redlatch::{Attempt, Client, ErrorKind, Result};
use testkit::Sentinels;
use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::sleep;

use crate::history::{Completion, Event, Log, Span, Time};
use crate::locks::name;
use crate::topology::Kind;
use crate::watch::{Guard, Watch};

const CLIENTS: usize = 3;

/// Every client keeps returning to these. The first two are mutexes, of which one is held briefly.
const BRIEF: usize = 0;
const RWLOCK: usize = 2;
const ELECTION: usize = 3;
const SEMAPHORE: usize = 4;
const PERMITS: u32 = 2;
/// The locks from here on are used once. They show the grants that a promoted replica has missed.
const FIRST_NEW: usize = 100;
const NEW_LOCK_INTERVAL: Duration = Duration::from_millis(250);

const LONGEST_HOLD: Duration = Duration::from_secs(8);
/// The library's default.
const LEASE: Duration = Duration::from_secs(30);
/// What a hand-over grants, until its holder has renewed it a moment later.
const RESERVATION: Duration = Duration::from_secs(3);
const REMEMBER: Duration = Duration::from_secs(60);

pub struct Workload {
    runtime: Runtime,
    shared: Arc<Shared>,
    tasks: Vec<JoinHandle<()>>,
}

struct Shared {
    clients: Vec<Client>,
    log: Log,
    rng: Mutex<Rng>,
    next_id: AtomicU64,
    stopping: AtomicBool,
    /// When each new lock that is not yet granted was first asked for.
    awaited: Mutex<BTreeSet<Time>>,
}

impl Workload {
    pub fn start(kind: Kind, urls: &[String], log: Log, rng: Rng) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.expect("a runtime");
        let connect = |_| runtime.block_on(connect(kind, urls)).expect("the servers are up");
        let shared = Arc::new(Shared {
            clients: (0..CLIENTS).map(connect).collect(),
            log,
            rng: Mutex::new(rng),
            next_id: AtomicU64::new(0),
            stopping: AtomicBool::new(false),
            awaited: Mutex::default(),
        });
        let mut tasks = vec![runtime.spawn(shared.clone().use_new_locks(kind))];
        for lock in (BRIEF..=SEMAPHORE).filter(|&it| it != SEMAPHORE || kind != Kind::Quorum) {
            tasks.extend((0..CLIENTS).map(|it| runtime.spawn(shared.clone().return_to(lock, it))));
        }
        Self { runtime, shared, tasks }
    }

    /// Whether every new lock that was asked for up to a moment after `time` has been granted.
    pub fn has_served_all_until(&self, time: Time) -> bool {
        let time = time + 2 * NEW_LOCK_INTERVAL;
        Time::now() > time && self.shared.awaited.lock().first().is_none_or(|&first| first > time)
    }

    /// Lets the holds under way end as they would, so that each is checked by its release.
    pub fn finish(self) {
        self.shared.stopping.store(true, Relaxed);
        for task in self.tasks {
            let ended = async { tokio::time::timeout(2 * testkit::WAIT_LIMIT, task).await };
            if !matches!(self.runtime.block_on(ended), Ok(Ok(()))) {
                self.shared.log.record(&Event::Broke("a task hung or panicked".into()));
            }
        }
    }
}

/// Whether a lost hold was a hand-over that ran out, because its server went before the first renewal.
pub fn was_only_reserved(lost: &Span) -> bool {
    let first_deadline = lost.confirmed + LEASE;
    let gap = lost.until.since(first_deadline).max(first_deadline.since(lost.until));
    first_deadline <= lost.from + RESERVATION && gap < Duration::from_millis(10)
}

/// `None` if the guard has reported a loss, which is then recorded already.
fn deadline_of(guard: &impl Guard) -> Option<Time> {
    guard.is_held().then(|| Time::of(guard.valid_until()))
}

async fn connect(kind: Kind, urls: &[String]) -> Result<Client> {
    match kind {
        Kind::Single => Client::builder().connect(&urls[0]).await,
        Kind::Sentinel => Client::builder().connect_sentinel(urls, Sentinels::NAME).await,
        Kind::Cluster => Client::builder().connect_cluster(urls).await,
        Kind::Quorum => Client::builder().connect_quorum(urls).await,
    }
}

impl Shared {
    async fn return_to(self: Arc<Self>, lock: usize, worker: usize) {
        while !self.stopping.load(Relaxed) {
            self.outcome(self.use_once(lock, worker).await).await;
        }
    }

    async fn use_once(&self, lock: usize, worker: usize) -> Result<()> {
        let (client, name) = (&self.clients[worker], name(lock));
        let length = self.up_to(if lock == BRIEF { LONGEST_HOLD / 20 } else { LONGEST_HOLD });
        let place = (worker, lock);
        match lock {
            RWLOCK if worker > 0 => {
                let guard = client.rwlock(name).read().await?;
                self.hold_and_unlock(place, guard.fence(), length, guard).await
            }
            ELECTION => {
                let guard = client.election(name).campaign(worker.to_string()).await?;
                self.hold_and_unlock(place, guard.fence(), length, guard).await
            }
            SEMAPHORE => {
                let permit = client.semaphore(name, PERMITS).acquire().await?;
                self.hold_and_unlock(place, 0, length, permit).await
            }
            _ => {
                let guard = client.mutex(name).lock().await?;
                self.hold_and_unlock(place, guard.fence(), length, guard).await
            }
        }
    }

    async fn use_new_locks(self: Arc<Self>, kind: Kind) {
        let mut tasks = JoinSet::new();
        for lock in (FIRST_NEW..).take_while(|_| !self.stopping.load(Relaxed)) {
            let (this, is_job) = (self.clone(), lock % 2 == 0 && kind != Kind::Quorum);
            tasks.spawn(async move { this.use_new_lock(lock, is_job).await });
            sleep(NEW_LOCK_INTERVAL).await;
        }
        tasks.join_all().await;
    }

    /// One client takes the lock or does the job, and another tries the same some seconds later.
    async fn use_new_lock(&self, lock: usize, is_job: bool) {
        let (first, second, asked) = (lock % CLIENTS, (lock + 1) % CLIENTS, Time::now());
        let (name, delay) = (&name(lock), LONGEST_HOLD / 2 + self.up_to(LONGEST_HOLD / 2));
        let attempt = async |worker: usize, length| {
            let client = &self.clients[worker];
            if is_job {
                let attempt = client.once(name, REMEMBER).try_begin().await?;
                self.awaited.lock().remove(&asked);
                return self.do_job((worker, lock), attempt, asked).await;
            }
            let guard = client.mutex(name).try_lock().await?;
            self.awaited.lock().remove(&asked);
            let Some(guard) = guard else { return Ok(()) };
            self.hold_and_unlock((worker, lock), guard.fence(), length, guard).await
        };
        self.awaited.lock().insert(asked);
        let owner = async { while !self.outcome(attempt(first, LONGEST_HOLD).await).await {} };
        let rival = async {
            sleep(delay).await;
            self.outcome(attempt(second, Duration::ZERO).await).await
        };
        tokio::join!(owner, rival);
    }

    async fn do_job(&self, place: (usize, usize), attempt: Attempt, began: Time) -> Result<()> {
        let Attempt::Due(guard) = attempt else { return Ok(()) };
        let span = self.hold(place, guard.fence(), self.up_to(NEW_LOCK_INTERVAL), &guard).await;
        let (from, remembered_until) = (Time::now(), began + REMEMBER.mul_f64(0.98));
        let Span { worker, lock, fence, .. } = span;
        if self.ended(span, deadline_of(&guard), guard.complete().await)? {
            let done = Completion { worker, lock, fence, from, remembered_until };
            self.log.record(&Event::Completion(done));
        }
        Ok(())
    }

    async fn hold_and_unlock(
        &self,
        place: (usize, usize),
        fence: i64,
        length: Duration,
        guard: impl Guard,
    ) -> Result<()> {
        let span = self.hold(place, fence, length, &guard).await;
        self.ended(span, deadline_of(&guard), guard.unlock().await).map(drop)
    }

    async fn hold<G: Guard>(
        &self,
        (worker, lock): (usize, usize),
        fence: i64,
        length: Duration,
        guard: &G,
    ) -> Span {
        let (id, from) = (self.next_id.fetch_add(1, Relaxed), Time::now());
        let span = Span {
            id,
            worker,
            owner: id,
            fresh: true,
            lock,
            mode: G::MODE,
            fence,
            share: (lock == SEMAPHORE).then_some((1, PERMITS)),
            confirmed: Time::of(guard.valid_until()) - LEASE,
            from,
            until: from,
        };
        let watch = Watch::start(guard, &self.log, vec![span.clone()]);
        sleep(length).await;
        watch.finish(true);
        span
    }

    /// Whether the server had the hold to its end. A loss that only the release finds counts too.
    fn ended(&self, span: Span, deadline: Option<Time>, outcome: Result<()>) -> Result<bool> {
        let is_lost = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Lost);
        if let Some(deadline) = deadline.filter(|_| is_lost) {
            self.log.record(&Event::HoldLost(Span { until: deadline.min(Time::now()), ..span }));
        }
        if is_lost { Ok(false) } else { outcome.map(|()| true) }
    }

    /// Whether a step succeeded. Waits a little after an outage, and records any other error.
    async fn outcome(&self, outcome: Result<()>) -> bool {
        let Err(error) = outcome else { return true };
        if !error.is_transient() {
            self.log.record(&Event::Broke(format!(
                "{:?} at {:?}: {error}",
                error.kind(),
                Time::now()
            )));
        }
        sleep(NEW_LOCK_INTERVAL).await;
        false
    }

    fn up_to(&self, longest: Duration) -> Duration {
        longest.mul_f64(self.rng.lock().f64())
    }
}
