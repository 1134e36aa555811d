//! redlatch beside its peers, on real servers.
//!
//! ```sh
//! cargo bench --bench contention              # everything, in about five minutes
//! cargo bench --bench contention -- crowd     # the workloads whose name matches
//! cargo bench --bench contention -- --test    # a moment of each, to see that it works
//! ```
//!
//! The report is Markdown, on standard output and in `target/tmp/contention.md`. A run of every
//! workload also draws `docs/contention.svg`.

mod chart;
mod contenders;
mod figures;
mod report;
mod round;
mod stage;
mod workloads;

use std::cell::LazyCell;
use std::path::Path;
use std::time::Duration;
use std::{env, fs, io};

use criterion::{Criterion, SamplingMode, Throughput};

use figures::{Figures, Results};
use stage::Stage;
use workloads::Workload;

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
    let workloads = workloads::all();
    let measured: Vec<_> = (workloads.iter())
        .filter_map(|workload| benchmark(&mut criterion, workload, smoke))
        .collect();
    criterion.final_summary();
    if measured.is_empty() {
        return Ok(());
    }

    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let report = report::markdown(&measured);
    println!("\n{report}");
    fs::write(scratch.join("contention.md"), report)?;
    let publish = measured.len() == workloads.len() && !smoke && !cfg!(debug_assertions);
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
    smoke: bool,
) -> Option<Results<'a>> {
    let results = LazyCell::new(|| interleave(workload, smoke));
    let mut selected = false;
    let mut group = criterion.benchmark_group(workload.name);
    group
        .sampling_mode(SamplingMode::Flat)
        .sample_size(2 * ROUNDS)
        .nresamples(10_000)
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
fn interleave(workload: &Workload, smoke: bool) -> Results<'_> {
    let (rounds, window) = match smoke {
        true => (1, Duration::from_millis(100)),
        false => (ROUNDS, workload.window),
    };
    let stage = Stage::set_up(workload);
    let count = workload.contenders.len();
    let mut played = vec![Vec::new(); count];
    for first in 0..rounds {
        for index in (first..first + count).map(|index| index % count) {
            played[index].push(round::play(workload, workload.contenders[index], &stage, window));
        }
    }
    Results {
        workload,
        round_trip: stage.round_trip(),
        figures: played.iter().map(|rounds| Figures::of(rounds)).collect(),
    }
}
