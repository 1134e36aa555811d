//! A deterministic simulation of the protocol, and an exhaustive check of its small cases.
//! `docs/simulation.md` says what each shows.

mod agenda;
mod checker;
mod counter;
mod excuses;
mod exhaustive;
mod faults;
mod grace;
mod link;
mod network;
mod order;
mod plan;
mod process;
mod report;
mod run;
mod server;
mod task;
mod totals;
mod workload;
mod world;

use std::time::{Duration, Instant};

use plan::{FIRST_MIXED_SEED, Kind};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How many seeds run in CI at least.
const FIXED_SEEDS: u64 = FIRST_MIXED_SEED + 4;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(60);

#[test]
fn fixed_seeds_keep_every_invariant() {
    // Any change to the library changes what the seeds do, and may leave a rare pair for later ones.
    let spares = (FIXED_SEEDS..4 * FIXED_SEEDS).filter(|&seed| Kind::of(seed) == Kind::Short);
    let report = run::run_many((0..FIXED_SEEDS).chain(spares), 1, |seed, report| {
        (seed >= FIXED_SEEDS && report.totals.missed_pairs().is_empty())
            || !report.failed_seeds.is_empty()
    });
    println!("\n{report}");
    report.check();
}

#[test]
fn a_seed_replays_exactly() {
    for seed in FIRST_MIXED_SEED - 8..FIRST_MIXED_SEED + 2 {
        assert_eq!(run::run(seed, false), run::run(seed, false));
    }
}

#[test]
#[ignore = "scripts/simulate runs it"]
fn traced_run() {
    println!("{}", run::run(setting("SIMULATION_SEED").unwrap_or(0), true));
}

#[test]
#[ignore = "scripts/simulate runs it, and describes its settings"]
fn long_run() {
    let grants = setting("SIMULATION_GRANTS").unwrap_or(100_000_000);
    let faults = setting("SIMULATION_FAULTS").unwrap_or(1_000_000);
    let seconds = setting("SIMULATION_SECONDS").unwrap_or(u64::MAX);
    let first = setting("SIMULATION_FIRST_SEED").unwrap_or(FIXED_SEEDS);
    let (start, threads) = (Instant::now(), std::thread::available_parallelism().unwrap().get());
    let mut next_progress = PROGRESS_INTERVAL;
    let report = run::run_many(first.., threads, |_, report| {
        if start.elapsed() >= next_progress {
            next_progress += PROGRESS_INTERVAL;
            println!("after {:.0?}: {}", start.elapsed(), report.progress());
        }
        (report.totals.server_grants >= grants && report.totals.fault_count() >= faults)
            || start.elapsed().as_secs() >= seconds
    });
    println!("\n{report}\nfrom seed {first}, in {:.0?} on {threads} threads", start.elapsed());
    report.check();
}

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}
