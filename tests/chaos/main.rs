//! Worker processes use the locks while faults strike, and a checker judges their histories.
//!
//! By default each fault strikes each topology it applies to about once. `scripts/chaos` makes the
//! run long, through these variables:
//!
//! | Variable | Meaning |
//! |---|---|
//! | `CHAOS_SEED` | fixes the faults and each task's choices, though not the timing |
//! | `CHAOS_GRANTS`, `CHAOS_FAULTS` | the totals to reach |
//! | `CHAOS_RESTARTS` | the total for the run of restarts and failovers under default settings |
//! | `CHAOS_DEPLOYMENTS` | how many of each topology that run has side by side |
//! | `CHAOS_REDISSON` | 1 to compare with Redisson too, which needs Java |
//! | `CHAOS_TOPOLOGY` | only `single`, `sentinel`, `cluster` or `quorum` |
//! | `CHAOS_RELEASED_WORKER` | a worker built with a released version, to run beside the others |
#![cfg(target_os = "linux")]

mod checker;
mod checker_of_primitives;
mod checker_tests;
mod clock_step;
mod coordination;
mod counter;
mod distribution;
mod eviction;
mod excuse;
mod failover;
mod history;
mod locks;
mod orphans;
mod peers;
mod plain_lock;
mod pool;
mod probe;
mod register;
mod report;
mod restarts;
mod sandbox;
mod schedule;
mod server_faults;
mod task;
mod topology;
mod watch;
mod worker;
mod worker_faults;
mod workload;

use std::thread;
use std::time::Instant;

use fastrand::Rng;

use checker::{Rules, Violation};
use locks::setting;
use pool::WorkerPool;
use schedule::{Goal, rules};
use topology::{Kind, Topology};
use worker_faults::WorkerFault;

#[test]
fn locks_stay_safe_under_faults() {
    sandbox::enter("locks_stay_safe_under_faults", || {
        let seed = setting("CHAOS_SEED", 1);
        let goal = &Goal::new(setting("CHAOS_GRANTS", 0), setting("CHAOS_FAULTS", 0));
        eprintln!("CHAOS_SEED={seed}");

        let (start, mut rng) = (Instant::now(), Rng::with_seed(seed));
        let mut plans = Kind::ALL.map(|kind| (kind, rng.fork())).to_vec();
        plans.retain(|(kind, _)| kind.is_chosen());
        assert!(!plans.is_empty(), "CHAOS_TOPOLOGY: no such topology");
        let runs: Vec<_> = thread::scope(|scope| {
            let spawn = |(kind, rng)| scope.spawn(move || (kind, schedule::run(kind, goal, rng)));
            let threads: Vec<_> = plans.into_iter().map(spawn).collect();
            threads.into_iter().map(|thread| thread.join()).collect()
        });
        // If one topology's servers could not be repaired, the others' findings still matter.
        let complete = runs.iter().all(Result::is_ok);
        let runs: Vec<_> = runs.into_iter().flatten().collect();

        let violations = report::print(&runs);
        let (elapsed, load) = (start.elapsed(), report::load_average());
        eprintln!(
            "\nCHAOS_SEED={seed}: {violations} violations in {elapsed:.0?}, at a load of {load}"
        );
        assert_eq!(violations, 0);
        for (kind, history) in &runs {
            let name = kind.name();
            assert!(history.grants > 0 && !history.updates.is_empty(), "{name} did no work");
            assert!(!history.sightings.is_empty(), "{name} reported no leader");
            assert!(*kind == Kind::Quorum || !history.completions.is_empty(), "{name} did no job");
            assert!(*kind == Kind::Quorum || history.commits > 0, "{name} committed nothing");
        }
        assert!(complete, "the harness itself failed: see the panic above");
    });
}

#[test]
fn a_plain_lock_with_a_paused_holder_is_caught() {
    sandbox::enter("a_plain_lock_with_a_paused_holder_is_caught", || {
        let (topology, mut rng) = (Topology::start(Kind::Single), Rng::with_seed(1));
        let rules = Rules { workers: 2, locks: 1, shared_segments: 0, ..rules(Kind::Single) };
        let mut pool = WorkerPool::start(Kind::Single, &topology, rules, true, rng.fork());
        // Nearly half of the pauses hit the holder.
        let caught = (0..40).any(|_| {
            schedule::round(&mut pool, &topology, &[WorkerFault::WorkerPaused], None, &mut rng);
            assert!(pool.await_recovery());
            let found = pool.checker().violations();
            found.iter().any(|v| matches!(v, Violation::Overlap(..)))
                && found.iter().any(|v| matches!(v, Violation::LostUpdate(..)))
        });
        assert!(caught, "the checker saw no two holders, or no lost update");
    });
}

/// The checker is told of no removal here, so this shows that it sees the library's guards overlap.
#[test]
fn removed_keys_give_two_holders_but_no_lost_update() {
    sandbox::enter("removed_keys_give_two_holders_but_no_lost_update", || {
        let topology = Topology::start(Kind::Single);
        let mut pool = WorkerPool::start(
            Kind::Single,
            &topology,
            rules(Kind::Single),
            false,
            Rng::with_seed(1),
        );
        let caught = pool.follow(testkit::WAIT_LIMIT, |pool| {
            // A flush would begin a grace.
            let server = topology.primaries()[0];
            let keys = server.keys();
            let removed = keys
                .iter()
                .map(String::as_str)
                .filter(|key| !key.ends_with("}grace") && *key != locks::counter_key());
            server.run(&["DEL", ""].into_iter().chain(removed).collect::<Vec<_>>());
            let found = pool.checker().violations();
            pool.history.fenced_off > 0 && found.iter().any(|v| matches!(v, Violation::Overlap(..)))
        });
        assert!(caught, "no two holders, or no stale holder refused");
        pool.finish(&topology);
        let mut found = pool.checker().violations();
        found.retain(|v| {
            use Violation::{FalseLeader, FenceOrder, JobRepeated, LimitExceeded, Overlap};
            !matches!(
                v,
                Overlap(..)
                    | FenceOrder(..)
                    | LimitExceeded(_)
                    | FalseLeader(_, Some(_))
                    | JobRepeated(..)
            )
        });
        assert!(found.is_empty(), "{found:?}");
    });
}
