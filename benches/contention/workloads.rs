//! What is measured, and the targets.

use std::time::Duration;

use crate::contenders::Contender::{self, *};
use crate::stage::Topology::{Cluster, Quorum, Replicated, Single};

const MILLISECOND: Duration = Duration::from_millis(1);

/// Each task repeats a cycle: lock, yield once (or sleep for `hold`), and await the unlock.
#[derive(Clone)]
pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    pub clients: usize,
    pub tasks_per_client: usize,
    /// Whether a proxy makes the round trip about a millisecond.
    pub slow_link: bool,
    pub keys: Keys,
    /// The share of reads on a reader-writer lock; `None` for a mutex.
    pub reads: Option<f64>,
    pub hold: Option<Duration>,
    /// The length of a round.
    pub window: Duration,
    /// The first is compared with the best of the peers or, with no peer, with the last.
    pub contenders: Vec<Contender>,
    pub targets: Vec<Target>,
}

#[derive(Clone, Copy)]
pub enum Keys {
    One,
    Fresh,
    Uniform,
    /// Log-uniform, which is close to Zipf's law with exponent 1.
    Skewed,
}

#[derive(Clone, Copy)]
pub enum Target {
    /// At least this many times the best rival's throughput.
    Throughput(f64),
    /// A worst wait at least this many times shorter than the best rival's.
    WorstWait(f64),
    ShorterWriterWait,
    Evenness(f64),
    /// At least this share of one grant per round trip.
    ShareOfLimit(f64),
    TwoRoundTrips,
}

/// For workloads with no contention, where the retry delay plays no part.
fn unopposed() -> Vec<Contender> {
    vec![Redlatch(Single), Plain(1), Rslock(Single, None), Distkit(None), DistkitEager]
}

/// Long delays suit a peer's throughput and short ones its waits, so each runs with both.
fn contended(ours: &[Contender]) -> Vec<Contender> {
    let others = [Plain(1), Plain(50), Rslock(Single, None), Rslock(Single, Some(2))];
    [ours, &others, &DISTKIT].concat()
}

const DISTKIT: [Contender; 3] = [Distkit(None), Distkit(Some(1)), DistkitEager];

pub fn all() -> Vec<Workload> {
    let alone = Workload {
        name: "alone-loopback",
        title: "One task, loopback",
        clients: 1,
        tasks_per_client: 1,
        slow_link: false,
        keys: Keys::One,
        reads: None,
        hold: None,
        window: Duration::from_millis(300),
        contenders: unopposed(),
        targets: vec![],
    };
    let crowd = Workload {
        clients: 4,
        tasks_per_client: 64,
        window: Duration::from_millis(900),
        contenders: contended(&[Redlatch(Single), NoTurns]),
        ..alone.clone()
    };
    let mut all = mutexes(&alone, &crowd);
    all.extend(rwlocks(&alone, &crowd));
    all.extend(arrays(&alone));
    all.extend(topologies(&alone));
    all
}

fn mutexes(alone: &Workload, crowd: &Workload) -> Vec<Workload> {
    use Target::*;
    vec![
        Workload {
            name: "alone-1ms",
            title: "One task, 1 ms link",
            slow_link: true,
            targets: vec![TwoRoundTrips, Throughput(0.95)],
            ..alone.clone()
        },
        Workload { targets: vec![Throughput(0.85)], ..alone.clone() },
        Workload {
            name: "fresh-names",
            title: "256 tasks, a fresh name each cycle, loopback",
            tasks_per_client: 256,
            keys: Keys::Fresh,
            targets: vec![Throughput(1.5)],
            ..alone.clone()
        },
        Workload {
            name: "sixteen-clients",
            title: "16 clients, one lock, 1 ms link",
            clients: 16,
            tasks_per_client: 1,
            slow_link: true,
            contenders: contended(&[Redlatch(Single)]),
            targets: vec![Throughput(1.1), ShareOfLimit(0.85), WorstWait(3.0), Evenness(0.99)],
            ..crowd.clone()
        },
        Workload {
            name: "crowd-loopback",
            title: "4 clients of 64 tasks, one lock, loopback",
            targets: vec![Throughput(50.0), WorstWait(30.0), Evenness(0.95)],
            ..crowd.clone()
        },
        Workload {
            name: "crowd-1ms",
            title: "4 clients of 64 tasks, one lock, 1 ms link",
            slow_link: true,
            targets: vec![Throughput(200.0), WorstWait(30.0)],
            ..crowd.clone()
        },
        Workload {
            name: "crowd-long-holds",
            title: "4 clients of 64 tasks, one lock, 1 ms holds, loopback",
            hold: Some(MILLISECOND),
            ..crowd.clone()
        },
    ]
}

fn rwlocks(alone: &Workload, crowd: &Workload) -> Vec<Workload> {
    let reader = Workload {
        name: "rwlock-reader",
        title: "Rwlock, one reader, loopback",
        reads: Some(1.0),
        contenders: vec![Redlatch(Single), Distkit(None), DistkitEager],
        ..alone.clone()
    };
    vec![
        reader.clone(),
        Workload {
            name: "rwlock-writer",
            title: "Rwlock, one writer, loopback",
            reads: Some(0.0),
            ..reader
        },
        Workload {
            name: "rwlock-mixed",
            title: "Rwlock, 4 clients of 64 tasks, 95 % reads, 1 ms link",
            slow_link: true,
            reads: Some(0.95),
            contenders: [&[Redlatch(Single)][..], &DISTKIT].concat(),
            targets: vec![Target::Throughput(10.0), Target::ShorterWriterWait],
            ..crowd.clone()
        },
    ]
}

fn arrays(alone: &Workload) -> Vec<Workload> {
    let busy = Workload {
        name: "segmented-skewed",
        title: "Segmented, 256 tasks, 1 ms holds, skewed keys",
        tasks_per_client: 256,
        keys: Keys::Skewed,
        hold: Some(MILLISECOND),
        window: Duration::from_millis(600),
        contenders: vec![Segments(64), Segments(1)],
        ..alone.clone()
    };
    vec![
        Workload {
            name: "segmented-alone",
            title: "Segmented, one task, uniform keys",
            keys: Keys::Uniform,
            contenders: vec![Segments(64), Redlatch(Single)],
            ..alone.clone()
        },
        Workload {
            name: "segmented-uniform",
            title: "Segmented, 256 tasks, 1 ms holds, uniform keys",
            keys: Keys::Uniform,
            targets: vec![Target::Throughput(30.0)],
            ..busy.clone()
        },
        busy,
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
            tasks_per_client: 256,
            keys: Keys::Fresh,
            ..single.clone()
        },
        Workload {
            name: "topologies-crowd",
            title: "Topologies, 4 clients of 64 tasks, one lock, loopback",
            clients: 4,
            tasks_per_client: 64,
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
