//! The results as Markdown.

use std::time::Duration;

use crate::figures::{Figures, Results};
use crate::round::Wait;
use crate::workloads::Target;

const LEGEND: &str = "\
Throughput and evenness (Jain's index) are those of the median round; waits cover all rounds.
Each ratio is to the best peer on that measure or, where no peer runs, to the table's last row.
A wait marked ≥ was cut short by the end of its round. Round trips are the requests that servers
received, so a batch counts once. A 1 ms hold is a tokio sleep, which can last 2 ms.";

pub fn markdown(measured: &[Results]) -> String {
    let mut lines = vec!["## Targets\n".to_owned()];
    lines.extend(header(&["Workload", "Target", "Measured", "Verdict"]));
    for results in measured {
        lines.extend(results.workload.targets.iter().map(|&target| verdict(results, target)));
    }
    lines.push(format!("\n## Figures\n\n{LEGEND}"));
    lines.extend(measured.iter().flat_map(table));
    lines.join("\n") + "\n"
}

fn verdict(results: &Results, target: Target) -> String {
    let ours = &results.figures[0];
    let (goal, measured, met) = match target {
        Target::Throughput(least) => {
            let (ratio, rival) = (results.speed_up(ours), results.fastest_rival().0);
            (format!("throughput {least}×"), format!("{} ({rival})", times(ratio)), ratio >= least)
        }
        Target::WorstWait(least) => {
            let (ratio, text) = shorter(results, ours, |figures| figures.worst);
            (format!("worst wait {least}× shorter"), text, ratio >= least)
        }
        Target::ShorterWriterWait => {
            let (ratio, text) = shorter(results, ours, |figures| figures.worst_exclusive);
            ("writers' worst wait shorter".to_owned(), text, ratio > 1.0)
        }
        Target::Evenness(least) => {
            (format!("evenness {least}"), format!("{:.3}", ours.evenness), ours.evenness >= least)
        }
        Target::ShareOfLimit(least) => {
            let share = ours.throughput * results.round_trip.as_secs_f64();
            let goal = format!("{:.0} % of one grant per round trip", least * 100.0);
            (goal, format!("{:.1} %", share * 100.0), share >= least)
        }
        Target::TwoRoundTrips => {
            let trips = ours.requests_per_cycle;
            ("exactly 2 round trips".to_owned(), format!("{trips:.3}"), trips == 2.0)
        }
    };
    row(&[results.workload.title, &goal, &measured, if met { "met" } else { "**missed**" }])
}

/// How many times shorter a wait is than the best rival's.
fn shorter(results: &Results, ours: &Figures, wait: fn(&Figures) -> Wait) -> (f64, String) {
    let (ours, theirs) = (wait(ours), results.best_rival_wait(wait));
    let ratio = theirs.time.div_duration_f64(ours.time);
    let text = match (ours.cut_short, theirs.cut_short) {
        (false, false) => times(ratio),
        (false, true) => format!("≥ {}", times(ratio)),
        (true, false) => format!("≤ {}", times(ratio)),
        (true, true) => return (f64::NAN, "unknown".to_owned()),
    };
    (ratio, text)
}

fn table(results: &Results) -> Vec<String> {
    let workload = results.workload;
    let mixed = workload.reads.is_some_and(|share| share.fract() > 0.0);
    let mut columns = vec!["Lock", "Cycles/s", "Range", "Ratio", "p50 wait", "p99 wait"];
    columns.extend(["Worst wait", "Shorter by", "Evenness", "Round trips", "Server CPU"]);
    columns.extend(mixed.then_some("Writers' worst wait"));
    let mut lines = vec![format!(
        "\n### {}\n\n`{}`; a PING takes {}.\n",
        workload.title,
        workload.name,
        time(results.round_trip)
    )];
    lines.extend(header(&columns));
    for (contender, figures) in results.rows() {
        let mut cells = vec![
            contender.to_string(),
            format!("{:.0}", figures.throughput),
            format!("{:.0}–{:.0}", figures.range.0, figures.range.1),
            times(results.speed_up(figures)),
            wait(figures.p50),
            wait(figures.p99),
            wait(figures.worst),
            match contender.is_peer() {
                true => String::new(),
                false => shorter(results, figures, |figures| figures.worst).1,
            },
            format!("{:.3}", figures.evenness),
            significant(figures.requests_per_cycle),
            time(figures.server_cpu_per_cycle),
        ];
        cells.extend(mixed.then(|| wait(figures.worst_exclusive)));
        lines.push(row(&cells));
    }
    lines
}

fn header(columns: &[&str]) -> [String; 2] {
    [row(columns), row(&vec!["---"; columns.len()])]
}

fn row(cells: &[impl std::borrow::Borrow<str>]) -> String {
    format!("| {} |", cells.join(" | "))
}

fn wait(wait: Wait) -> String {
    format!("{}{}", if wait.cut_short { "≥ " } else { "" }, time(wait.time))
}

fn time(time: Duration) -> String {
    match time.as_secs_f64() * 1e6 {
        micros @ ..1000.0 => format!("{} µs", significant(micros)),
        micros => format!("{} ms", significant(micros / 1000.0)),
    }
}

pub fn times(ratio: f64) -> String {
    format!("{}×", significant(ratio))
}

/// Three significant digits, or the whole integer part if that has more.
fn significant(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{value:.decimals$}")
}
