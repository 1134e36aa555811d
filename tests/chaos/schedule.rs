//! One topology's run: rounds of faults, each followed by healing and a quiet period.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use crate::checker::Rules;
use crate::history::{Absence, Event, Fault, History, Time};
use crate::locks::{self, GRACE, LEASE, RESPONSE_TIMEOUT};
use crate::pool::WorkerPool;
use crate::sandbox;
use crate::server_faults::ServerFault;
use crate::topology::{Kind, Topology};
use crate::worker_faults::WorkerFault;

pub fn rules(kind: Kind) -> Rules {
    // CI's short run shares the machine with other tests, so only the long run times a recovery.
    let is_timed = locks::setting("CHAOS_FAULTS", 0) > 0;
    let slack = if is_timed { Duration::ZERO } else { testkit::WAIT_LIMIT };
    Rules {
        workers: sandbox::CURRENT_WORKERS + usize::from(sandbox::released_worker().is_some()),
        workers_with_grace: sandbox::CURRENT_WORKERS,
        grace: GRACE,
        locks: if kind == Kind::Quorum { locks::SEMAPHORE } else { locks::SHARED.start },
        shared_segments: if kind == Kind::Quorum { 0 } else { locks::SHARED.len() },
        lease: *LEASE,
        // A dead holder's lease, 5 s for dead waiters, a response timeout, 1 s to reconnect, a grace.
        recovery: *LEASE + RESPONSE_TIMEOUT + GRACE + Duration::from_secs(5 + 1) + slack,
    }
}

const FAULTY_WORKERS: usize = 2;
const SHORTEST_QUIET: Duration = Duration::from_secs(1);
/// A quiet period goes on for up to this long while the grants lag behind the faults.
const EXTRA_QUIET: Duration = Duration::from_secs(4);

/// The totals that the topologies, side by side, are to reach.
#[derive(Debug, Default)]
pub struct Goal {
    grants: u64,
    faults: u64,
    grants_done: AtomicU64,
    faults_done: AtomicU64,
    abandoned: AtomicBool,
}

impl Goal {
    pub fn new(grants: u64, faults: u64) -> Self {
        Self { grants, faults, ..Self::default() }
    }

    fn is_open(&self) -> bool {
        !self.abandoned.load(Relaxed)
            && (self.grants_done.load(Relaxed) < self.grants
                || self.faults_done.load(Relaxed) < self.faults)
    }

    /// Reports progress at every hundredth.
    fn count_faults(&self, count: u64) {
        let faults = self.faults_done.fetch_add(count, Relaxed) + count;
        if faults % 100 < count {
            eprintln!("{faults} faults, {} grants", self.grants_done.load(Relaxed));
        }
    }

    fn grants_keep_up(&self) -> bool {
        let faults = self.faults_done.load(Relaxed).min(self.faults);
        self.grants_done.load(Relaxed) * self.faults >= self.grants * faults
    }
}

/// Gives every item once, in a seeded order, before it gives any again.
pub struct Shuffled<T> {
    items: Vec<T>,
    taken: usize,
}

impl<T: Copy> Shuffled<T> {
    pub fn new(items: impl IntoIterator<Item = T>) -> Self {
        let items = items.into_iter().collect();
        Self { items, taken: 0 }
    }

    pub fn take(&mut self, rng: &mut Rng) -> T {
        let index = self.taken % self.items.len();
        if index == 0 {
            rng.shuffle(&mut self.items);
        }
        self.taken += 1;
        self.items[index]
    }

    pub fn all_taken(&self) -> bool {
        self.taken >= self.items.len()
    }
}

/// Runs until the goal is reached and every fault has struck, or until work does not resume.
pub fn run(kind: Kind, goal: &Goal, mut rng: Rng) -> History {
    let topology = Topology::start(kind);
    let mut pool = WorkerPool::start(kind, &topology, rules(kind), false, rng.fork());
    let mut worker_faults = Shuffled::new(WorkerFault::ALL);
    let server_faults = ServerFault::all_for(kind).into_iter().map(Some);
    let mut server_faults = Shuffled::new(server_faults.chain([None, None]));

    let mut counted = 0;
    while goal.is_open() || !worker_faults.all_taken() || !server_faults.all_taken() {
        let on_workers = [(); FAULTY_WORKERS].map(|()| worker_faults.take(&mut rng));
        let on_servers = server_faults.take(&mut rng);
        let began = Time::now();
        let faults = round(&mut pool, &topology, &on_workers, on_servers, &mut rng);
        goal.count_faults(faults);
        let quiet_until = Time::now() + SHORTEST_QUIET;
        if !pool.await_recovery() {
            goal.abandoned.store(true, Relaxed);
            break;
        }
        sleep(quiet_until.since(Time::now()));
        pool.look_for_orphans(&topology, began);
        pool.follow(EXTRA_QUIET, |pool| {
            goal.grants_done.fetch_add(pool.history.grants - counted, Relaxed);
            counted = pool.history.grants;
            goal.grants_keep_up()
        });
    }
    pool.finish(&topology);
    pool.history
}

/// Injects the faults together, each on a worker of its own, and heals them. Returns their number.
pub fn round(
    pool: &mut WorkerPool,
    topology: &Topology,
    on_workers: &[WorkerFault],
    on_servers: Option<ServerFault>,
    rng: &mut Rng,
) -> u64 {
    let past_lease = on_workers
        .iter()
        .any(|it| matches!(it, WorkerFault::WorkerPaused | WorkerFault::PacketsDropped));
    let shortest = if past_lease { 1.2 } else { 0.2 };
    let length = LEASE.mul_f64(shortest + (2.0 - shortest) * rng.f64());
    let mut victims: Vec<_> = (0..pool.members.len()).collect();
    rng.shuffle(&mut victims);
    let on_workers = on_workers.iter().zip(victims);

    let from = Time::now();
    let mut struck = Vec::new();
    for (fault, index) in on_workers.clone() {
        fault.inject(&pool.members[index], rng);
        struck.push((format!("{fault:?}"), format!("worker {index}")));
    }
    if let Some(fault) = on_servers {
        for removal in fault.run(topology, length, rng) {
            pool.record(Event::Removal(removal));
        }
        struck.push((format!("{fault:?}"), "servers".into()));
    }
    sleep((from + length).since(Time::now()));
    for (&fault, worker) in on_workers {
        fault.heal(pool, worker);
        if fault.cuts_off() {
            // A dead worker's holds count up to their deadlines.
            let least = if fault == WorkerFault::WorkerKilled { from + *LEASE } else { from };
            pool.record(Event::Absence(Absence { worker, from, until: Time::now().max(least) }));
        }
    }

    let (count, until) = (struck.len() as u64, Time::now());
    for (kind, target) in struck {
        pool.record(Event::Fault(Fault { kind, target, from, until }));
    }
    count
}
