//! Restarts and failovers, one after another, under clients whose every setting is the default.
//!
//! No client is struck, and the checker is told of no removal, so nothing is excused. Leases last
//! far longer than a grace, so only a reclaim keeps a hold. An event is mostly waiting, so a long
//! run can have several deployments of each topology.

mod workload;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use testkit::WAIT_LIMIT;

use crate::checker::{Checker, Violation};
use crate::history::{Event, Fault, History, Log, Tail, Time};
use crate::locks::setting;
use crate::schedule::{Shuffled, rules};
use crate::server_faults::ServerFault::{self, *};
use crate::topology::{Kind, Topology};
use crate::{report, sandbox};
use workload::{Workload, was_only_reserved};

fn events_for(kind: Kind) -> &'static [ServerFault] {
    match kind {
        Kind::Single => &[RestartedEmpty, RestartedFromSnapshot],
        Kind::Sentinel => {
            &[SentinelFailover, SentinelPrimaryKilled, SentinelPrimaryFrozen, SentinelPrimaryCutOff]
        }
        Kind::Cluster => {
            &[ClusterFailover, ClusterPrimaryKilled, ClusterPrimaryFrozen, ClusterPrimaryCutOff]
        }
        Kind::Quorum => &[MinorityLost, MajorityRestarted, RestartedFromSnapshot],
    }
}

#[test]
fn holds_outlive_restarts_and_failovers() {
    sandbox::enter("restarts::holds_outlive_restarts_and_failovers", || {
        let (seed, goal) = (setting("CHAOS_SEED", 1), setting("CHAOS_RESTARTS", 0));
        let copies = setting("CHAOS_DEPLOYMENTS", 1) as usize;
        let kinds = Kind::ALL.repeat(copies).into_iter().filter(|kind| kind.is_chosen());
        let (start, begun, mut rng) = (Instant::now(), &AtomicU64::new(0), Rng::with_seed(seed));
        let runs: Vec<_> = thread::scope(|scope| {
            let spawn = |(index, kind)| {
                let rng = rng.fork();
                scope.spawn(move || (kind, run(kind, index, (begun, goal), rng)))
            };
            let threads: Vec<_> = kinds.enumerate().map(spawn).collect();
            threads.into_iter().map(|thread| thread.join()).collect()
        });
        let complete = runs.iter().all(Result::is_ok);
        let runs: Vec<_> = runs.into_iter().flatten().collect();

        let failures = print(&runs);
        let (elapsed, load) = (start.elapsed(), report::load_average());
        eprintln!("\nCHAOS_SEED={seed}: {failures} failures in {elapsed:.0?}, at a load of {load}");
        assert_eq!(failures, 0);
        assert!(runs.iter().all(|(_, it)| holds_across_events(it) > 0), "no hold met an event");
        assert!(complete && !runs.is_empty(), "the harness itself failed: see the panic above");
    });
}

/// Strikes one deployment once, and then until all have `begun` as many events as the goal.
fn run(kind: Kind, index: usize, (begun, goal): (&AtomicU64, u64), mut rng: Rng) -> History {
    let topology = Topology::start(kind);
    let path = sandbox::dir().join(format!("{}-{index}.jsonl", kind.name()));
    let (mut tail, log, mut history) = (Tail::create(&path), Log::open(&path), History::default());
    let workload = Workload::start(kind, &topology.urls(), Log::open(&path), rng.fork());
    let mut events = Shuffled::new(events_for(kind).iter().copied());
    let mut await_grants = |history: &mut History| {
        let healed = Time::now();
        while !workload.has_served_all_until(healed) && Time::now() < healed + WAIT_LIMIT {
            sleep(Duration::from_millis(100));
        }
        let resumed = workload.has_served_all_until(healed);
        if !resumed {
            log.record(&Event::Broke(format!("deployment {index} stalled after {healed:?}")));
        }
        tail.read_into(history);
        resumed
    };

    while await_grants(&mut history) {
        sleep(Duration::from_millis(rng.u64(..500)));
        let number = begun.fetch_add(1, Relaxed);
        if number >= goal && !history.faults.is_empty() {
            break;
        } else if number % 100 == 99 {
            eprintln!("{} events, at a load of {}", number + 1, report::load_average());
        }
        let (event, from) = (events.take(&mut rng), Time::now());
        let length = Duration::from_millis(
            rng.u64(..if event == RestartedFromSnapshot { 3000 } else { 1500 }),
        );
        event.run(&topology, length, &mut rng);
        let (kind, target) = (format!("{event:?}"), format!("deployment {index}"));
        log.record(&Event::Fault(Fault { kind, target, from, until: Time::now() }));
    }
    workload.finish();
    tail.read_into(&mut history);
    history
}

/// Prints every failure and the figures as Markdown tables, and returns the number of failures.
fn print(runs: &[(Kind, History)]) -> usize {
    let mut rows = BTreeMap::<String, [usize; 8]>::new();
    let mut events = BTreeMap::<(String, &str), usize>::new();
    for (kind, history) in runs {
        let violations = Checker { history, rules: rules(*kind) }.violations();
        for violation in &violations {
            eprintln!("\n{}: {violation}", kind.name());
            violation.at().inspect(|&at| report::print_faults_near(at, history));
        }
        let (reserved, lost): (Vec<_>, Vec<_>) =
            history.lost_holds.iter().partition(|it| was_only_reserved(it));
        for span in &lost {
            eprintln!("\n{}: a lost hold\n  {span:?}", kind.name());
            report::print_faults_near(span.until, history);
        }
        let is_overlap =
            |it: &&_| matches!(it, Violation::Overlap(..) | Violation::LimitExceeded(_));
        let overlaps = violations.iter().filter(is_overlap).count();
        let row = [
            history.faults.len(),
            history.spans.len(),
            holds_across_events(history),
            history.completions.len(),
            reserved.len(),
            overlaps,
            lost.len(),
            violations.len() - overlaps,
        ];
        for name in [kind.name(), "total".into()] {
            rows.entry(name).or_default().iter_mut().zip(row).for_each(|(sum, it)| *sum += it);
        }
        for fault in &history.faults {
            *events.entry((kind.name(), &fault.kind)).or_default() += 1;
        }
    }
    eprintln!(
        "\n| Topology | Events | Holds | Across an event | Jobs done | Hand-overs that ran out | Overlaps | Other lost holds | Other violations |"
    );
    eprintln!("|---|{}", "--:|".repeat(8));
    for (name, row) in &rows {
        eprintln!("| {name} | {} |", row.map(|n| n.to_string()).join(" | "));
    }
    eprintln!("\n| Topology | Event | Times |\n|---|---|--:|");
    for ((name, event), times) in events {
        eprintln!("| {name} | {event} | {times} |");
    }
    rows.get("total").map_or(0, |total| total[5..].iter().sum())
}

/// Counts the holds that began before an event was over, and ended after that.
fn holds_across_events(history: &History) -> usize {
    let mut ends = history.faults.iter().map(|fault| fault.until).collect::<Vec<_>>();
    ends.sort();
    let events_before = |time| ends.partition_point(|&end| end < time);
    history.spans.iter().filter(|it| events_before(it.from) < events_before(it.until)).count()
}
