//! redlatch beside its peers, on real servers.
//!
//! ```sh
//! cargo bench --bench contention              # everything, in about eight minutes
//! cargo bench --bench contention -- crowd     # the workloads whose name matches
//! cargo bench --bench contention -- --test    # a moment of each, to see that it works
//! ONLY=redlatch cargo bench --bench contention -- crowd   # one contender, for a profile
//! ```
//!
//! The report is Markdown, on standard output and in `target/tmp/contention.md`. A run of every
//! workload also draws `docs/contention.svg`. Redisson's rows need Java and Maven, which
//! `scripts/build-redisson-driver` installs if they are missing.

mod chart;
mod clients;
mod contenders;
mod counter;
mod figures;
mod peers;
mod race;
#[path = "../support/recipe.rs"]
mod recipe;
mod redisson;
mod report;
mod round;
mod stage;
mod workloads;

use std::cell::LazyCell;
use std::error::Error;
use std::path::Path;
use std::time::Duration;
use std::{env, fs, io};

use criterion::{Criterion, SamplingMode, Throughput};

use contenders::Contender;
use figures::{Figures, Results};
use redisson::Jvm;
use stage::Stage;
use workloads::Workload;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// Each round is two of criterion's samples, and it needs ten.
const ROUNDS: usize = 5;

fn main() -> io::Result<()> {
    let flag = |flag| env::args().any(|argument| argument == flag);
    // `cargo test --all-targets` runs this program too, without the flag.
    if !flag("--bench") {
        return Ok(());
    }
    let smoke = flag("--test");
    let mut criterion = Criterion::default().configure_from_args();
    let mut workloads = workloads::all();
    let only = env::var("ONLY").ok();
    if let Some(only) = &only {
        for workload in &mut workloads {
            workload.contenders.retain(|contender| contender.to_string() == *only);
        }
    }
    let mut jvm = Jvm::new(smoke);
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let mut measured = Vec::new();
    for workload in &workloads {
        if let Some(results) = benchmark(&mut criterion, workload, &mut jvm, smoke) {
            measured.push(results);
            // A run that is interrupted leaves what it has.
            fs::write(scratch.join("contention.md"), report::markdown(&measured))?;
        }
    }
    criterion.final_summary();
    if measured.is_empty() {
        return Ok(());
    }

    println!("\n{}", report::markdown(&measured));
    let is_whole = measured.len() == workloads.len() && only.is_none();
    let publish = is_whole && !smoke && !cfg!(debug_assertions);
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs");
    let chart = if publish { &docs } else { scratch }.join("contention.svg");
    eprintln!("The chart is in {}", chart.display());
    fs::write(chart, chart::svg(&measured))
}

/// Measures the workload if criterion's filter selects it.
///
/// Criterion would finish one contender before it starts the next, so that a noisy moment would
/// hit only one. The rounds are therefore run here, and criterion analyses their samples.
fn benchmark<'a>(
    criterion: &mut Criterion,
    workload: &'a Workload,
    jvm: &mut Jvm,
    smoke: bool,
) -> Option<Results<'a>> {
    let results = LazyCell::new(|| interleave(workload, jvm, smoke));
    let mut selected = false;
    let mut group = criterion.benchmark_group(workload.name);
    group
        .sampling_mode(SamplingMode::Flat)
        .sample_size(2 * ROUNDS)
        .nresamples(2_000)
        .warm_up_time(Duration::from_nanos(1))
        .measurement_time(Duration::from_millis(10))
        .throughput(Throughput::Elements(1));
    for (index, contender) in workload.contenders.iter().enumerate() {
        let mut sample = 0;
        group.bench_function(contender.to_string(), |bencher| {
            selected = true;
            let times = &results.figures[index].cycle_times;
            sample = (sample + 1) % times.len();
            bencher.iter_custom(|cycles| times[sample].mul_f64(cycles as f64));
        });
    }
    group.finish();
    selected.then(|| results.clone())
}

/// Gives each contender a short round in turn, starting with another one each time.
fn interleave<'a>(workload: &'a Workload, jvm: &mut Jvm, smoke: bool) -> Results<'a> {
    let (rounds, timed) = match smoke {
        true => (1, workload.lasting(Duration::from_millis(150))),
        false => (ROUNDS, workload.clone()),
    };
    let stage = Stage::set_up(workload);
    let count = workload.contenders.len();
    let mut played = vec![Vec::new(); count];
    for first in 0..rounds {
        for index in (first..first + count).map(|index| index % count) {
            let contender = workload.contenders[index];
            let round = match contender {
                Contender::Redisson { .. } => jvm.play(&timed, contender, &stage),
                _ => round::play(&timed, contender, &stage),
            };
            played[index].push(
                round.unwrap_or_else(|error| panic!("{contender} in {}: {error}", workload.name)),
            );
        }
    }
    jvm.disconnect();
    Results {
        workload,
        round_trip: stage.round_trip(),
        figures: played.iter().map(|rounds| Figures::of(rounds)).collect(),
    }
}
