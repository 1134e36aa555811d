//! What is measured.

use std::time::Duration;

use crate::contenders::Contender::{self, *};
use crate::contenders::Setting::{Linger, Logged, NamedOwners, NoTurns, RequestIds};
use crate::stage::Topology::{Cluster, Quorum, Replicated, Single};

/// How many names the uniform and skewed keys draw from.
pub const KEY_SPACE: u32 = 10_000;

const REDLATCH: Contender = Redlatch(Single);
const REDISSON: Contender = Redisson { fair: false };
const FAIR_REDISSON: Contender = Redisson { fair: true };
/// rslock sleeps for a random time below its delay, so this is about a millisecond.
const QUICK_RSLOCK: Contender = Rslock(Single, Some(2));

/// Each task repeats a cycle: lock, work or yield once, and await the unlock.
#[derive(Clone)]
pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    /// How many tasks each client has.
    pub tasks: Vec<usize>,
    /// Whether a proxy makes the round trip about a millisecond.
    pub slow_link: bool,
    pub keys: Keys,
    pub kind: Kind,
    pub work: Option<Duration>,
    /// Adds a client with one task that writes this often.
    pub write_every: Option<Duration>,
    /// How long the tasks run before their cycles count, so that queues can form.
    pub lead_in: Duration,
    /// How long they count, in each round.
    pub window: Duration,
    /// Each is compared with the best of the peers or, with no peer, with the last.
    pub contenders: Vec<Contender>,
    pub is_charted: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Keys {
    One,
    /// Each task has a name of its own.
    Own,
    Fresh,
    Uniform,
    /// Log-uniform, which is close to Zipf's law with exponent 1.
    Skewed,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Mutex,
    /// A mutex whose holders read a counter on the same server, and write it back.
    Counter,
    /// With this share of reads.
    RwLock(f64),
    /// With this many permits.
    Semaphore(u32),
}

impl Workload {
    pub fn clients(&self) -> usize {
        self.tasks.len() + usize::from(self.write_every.is_some())
    }

    pub fn has_readers_and_writers(&self) -> bool {
        matches!(self.kind, Kind::RwLock(reads) if reads < 1.0 || self.write_every.is_some())
    }

    pub fn lasting(&self, window: Duration) -> Self {
        Self { lead_in: Duration::ZERO, window, ..self.clone() }
    }
}

pub fn all() -> Vec<Workload> {
    let alone = Workload {
        name: "alone-loopback",
        title: "One task, no work, loopback",
        tasks: vec![1],
        slow_link: false,
        keys: Keys::One,
        kind: Kind::Mutex,
        work: None,
        write_every: None,
        lead_in: Duration::ZERO,
        window: Duration::from_millis(300),
        contenders: vec![REDLATCH, Fenced, Plain(1), Rslock(Single, None), DistkitEager, REDISSON],
        is_charted: false,
    };
    [real_work, counters, free_locks, hot_locks, arrays, topologies].map(|it| it(&alone)).concat()
}

/// Holders work for 2 ms, on the 1 ms link.
fn real_work(alone: &Workload) -> Vec<Workload> {
    let field = |ours: &[Contender]| {
        [&[Limit], ours, &[Gated, Plain(1), QUICK_RSLOCK, DistkitEager, REDISSON]].concat()
    };
    let with_fair = |ours| [field(ours), vec![FAIR_REDISSON]].concat();
    let sale = Workload {
        name: "sale",
        title: "Sale: 4 clients of 32 tasks on one lock",
        tasks: vec![32; 4],
        slow_link: true,
        work: Some(Duration::from_millis(2)),
        lead_in: Duration::from_millis(100),
        window: Duration::from_secs(1),
        contenders: with_fair(&[REDLATCH, With(Logged)]),
        is_charted: true,
        ..alone.clone()
    };
    vec![
        sale.clone(),
        Workload {
            name: "uneven",
            title: "Uneven: clients of 64, 16, 4 and 1 tasks on one lock",
            tasks: vec![64, 16, 4, 1],
            contenders: with_fair(&[REDLATCH]),
            is_charted: false,
            ..sale.clone()
        },
        Workload {
            name: "prefork",
            title: "Prefork: 16 clients of one task on one lock",
            tasks: vec![1; 16],
            contenders: with_fair(&[REDLATCH]),
            ..sale.clone()
        },
        Workload {
            name: "shop",
            title: "Shop: 8 clients of 16 tasks, Zipf over 10,000 names",
            tasks: vec![16; 8],
            keys: Keys::Skewed,
            lead_in: Duration::from_millis(400),
            window: Duration::from_millis(800),
            ..sale.clone()
        },
        Workload {
            name: "sticky",
            title: "Sticky: 4 clients of 8 tasks, each returning to its own name",
            tasks: vec![8; 4],
            keys: Keys::Own,
            contenders: field(&[With(Linger), REDLATCH]),
            ..sale.lasting(Duration::from_millis(400))
        },
        Workload {
            name: "config",
            title: "Config: 8 clients of 4 tasks read one rwlock, written ten times a second",
            tasks: vec![4; 8],
            kind: Kind::RwLock(1.0),
            write_every: Some(Duration::from_millis(100)),
            contenders: vec![Limit, With(Linger), REDLATCH, DistkitEager, REDISSON],
            ..sale.clone()
        },
        Workload {
            name: "semaphore",
            title: "Semaphore: 4 clients of 32 tasks share 8 permits",
            kind: Kind::Semaphore(8),
            contenders: vec![Limit, REDLATCH, REDISSON],
            ..sale
        },
    ]
}

/// Holders read, change and write, on the 1 ms link.
fn counters(alone: &Workload) -> Vec<Workload> {
    let free = Workload {
        name: "counter-alone",
        title: "Read, change and write: one task",
        slow_link: true,
        kind: Kind::Counter,
        window: Duration::from_millis(500),
        contenders: vec![REDLATCH, Gated, Plain(1), QUICK_RSLOCK, DistkitEager],
        ..alone.clone()
    };
    let hot = Workload {
        name: "counter-crowd",
        title: "Read, change and write: 4 clients of 32 tasks on one lock",
        tasks: vec![32; 4],
        lead_in: Duration::from_millis(100),
        window: Duration::from_secs(1),
        ..free.clone()
    };
    vec![free, hot]
}

fn free_locks(alone: &Workload) -> Vec<Workload> {
    vec![
        Workload { is_charted: true, ..alone.clone() },
        Workload {
            name: "alone-1ms",
            title: "One task, no work, 1 ms link",
            slow_link: true,
            ..alone.clone()
        },
        Workload {
            name: "fresh-names",
            title: "256 tasks, a fresh name each cycle, no work, loopback",
            tasks: vec![256],
            keys: Keys::Fresh,
            ..alone.clone()
        },
        Workload {
            name: "rwlock-reader",
            title: "One reader, no work, loopback",
            kind: Kind::RwLock(1.0),
            contenders: vec![REDLATCH, DistkitEager, REDISSON],
            ..alone.clone()
        },
    ]
}

/// Long retry delays suit a peer's throughput here and short ones its waits, so both run.
fn hot_locks(alone: &Workload) -> Vec<Workload> {
    let polling = [Plain(1), Plain(50), QUICK_RSLOCK, Distkit(None), DistkitEager];
    let crowd = Workload {
        name: "crowd-loopback",
        title: "4 clients of 64 tasks on one lock, no work, loopback",
        tasks: vec![64; 4],
        window: Duration::from_millis(500),
        contenders: [&[Limit, REDLATCH, With(NoTurns), Gated][..], &polling, &[REDISSON]].concat(),
        ..alone.clone()
    };
    vec![
        Workload {
            name: "sixteen-clients",
            title: "16 clients of one task on one lock, no work, 1 ms link",
            tasks: vec![1; 16],
            slow_link: true,
            contenders: [&[REDLATCH][..], &polling, &[REDISSON, FAIR_REDISSON]].concat(),
            ..crowd.clone()
        },
        crowd.clone(),
        Workload {
            name: "request-ids",
            title: "4 clients of 64 tasks on one lock, no work, 1 ms link",
            slow_link: true,
            contenders: vec![With(RequestIds), With(NamedOwners), With(Logged), REDLATCH],
            ..crowd.clone()
        },
        Workload {
            name: "rwlock-mixed",
            title: "4 clients of 64 tasks on one rwlock, 95 % reads, no work, 1 ms link",
            slow_link: true,
            kind: Kind::RwLock(0.95),
            contenders: vec![REDLATCH, Distkit(None), DistkitEager, REDISSON],
            ..crowd
        },
    ]
}

fn arrays(alone: &Workload) -> Vec<Workload> {
    let uniform = Workload {
        name: "segmented-uniform",
        title: "Segmented, 256 tasks, 2 ms of work, uniform keys, loopback",
        tasks: vec![256],
        keys: Keys::Uniform,
        work: Some(Duration::from_millis(2)),
        lead_in: Duration::from_millis(100),
        contenders: vec![Segments(64), Segments(1)],
        ..alone.clone()
    };
    vec![
        uniform.clone(),
        Workload {
            name: "segmented-skewed",
            title: "Segmented, 256 tasks, 2 ms of work, skewed keys, loopback",
            keys: Keys::Skewed,
            ..uniform
        },
    ]
}

fn topologies(alone: &Workload) -> Vec<Workload> {
    let single = Workload {
        name: "topologies-alone",
        title: "Topologies, one task, loopback",
        contenders: [Cluster, Quorum, Replicated, Single].map(Redlatch).to_vec(),
        ..alone.clone()
    };
    vec![
        single.clone(),
        Workload {
            name: "topologies-fresh-names",
            title: "Topologies, 256 tasks, a fresh name each cycle, loopback",
            tasks: vec![256],
            keys: Keys::Fresh,
            ..single.clone()
        },
        Workload {
            name: "topologies-crowd",
            title: "Topologies, 4 clients of 64 tasks on one lock, loopback",
            tasks: vec![64; 4],
            ..single
        },
        Workload {
            name: "quorum-alone",
            title: "A quorum of five, one task, loopback",
            contenders: vec![Redlatch(Quorum), Rslock(Quorum, None)],
            ..alone.clone()
        },
    ]
}
