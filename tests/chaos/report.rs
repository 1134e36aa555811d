//! The figures of a run, and the events around its first violations.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use crate::checker::Checker;
use crate::excuse::Excuse;
use crate::history::{History, Mode, Time};
use crate::schedule::rules;
use crate::topology::Kind;

const VIOLATIONS_SHOWN: usize = 3;
/// Faults that ended longer than this before a violation are not shown with it.
const CONTEXT: Duration = Duration::from_secs(4);

const COLUMNS: [&str; 14] = [
    "Server grants",
    "Local passes",
    "Permits",
    "Leaders reported",
    "Jobs completed",
    "Fenced updates",
    "Stale holders refused",
    "Commits",
    "Commits refused",
    "Holds lost",
    "Overlaps excused",
    "Faults",
    "Violations",
    "Slowest recovery (ms)",
];

/// Prints the figures as Markdown tables, and returns the number of violations.
pub fn print(runs: &[(Kind, History)]) -> usize {
    let mut rows = Vec::new();
    let mut faults = BTreeMap::<&str, usize>::new();
    let mut excuses = Vec::new();
    for (kind, history) in runs {
        let checker = Checker { history, rules: rules(*kind) };
        rows.push((kind.name(), judge(*kind, checker)));
        excuses.extend(checker.excused_overlaps());
        for fault in &history.faults {
            *faults.entry(&fault.kind).or_default() += 1;
        }
    }
    let column = |index: usize| rows.iter().map(move |(_, row)| row[index]);
    let mut total: [usize; COLUMNS.len()] = std::array::from_fn(|index| column(index).sum());
    let [.., violations, slowest] = &mut total;
    *slowest = column(COLUMNS.len() - 1).max().unwrap_or(0);
    let violations = *violations;
    rows.push(("all".into(), total));

    eprintln!("\n| Topology | {} |", COLUMNS.join(" | "));
    eprintln!("|---|{}", "--:|".repeat(COLUMNS.len()));
    for (name, row) in rows {
        eprintln!("| {name} | {} |", row.map(|n| n.to_string()).join(" | "));
    }
    eprintln!("\n| Excuse | Overlaps |\n|---|--:|");
    for excuse in Excuse::ALL {
        eprintln!("| {excuse:?} | {} |", excuses.iter().filter(|it| **it == excuse).count());
    }
    eprintln!("\n| Fault | Times |\n|---|--:|");
    for (kind, times) in faults {
        eprintln!("| {kind} | {times} |");
    }
    violations
}

pub fn print_faults_near(at: Time, history: &History) {
    let is_near = |from, until| from <= at && at <= until + CONTEXT;
    for fault in history.faults.iter().filter(|it| is_near(it.from, it.until)) {
        eprintln!("  {fault:?}");
    }
    for removal in history.removals.iter().filter(|it| is_near(it.from, it.until)) {
        eprintln!("  {removal:?}");
    }
}

/// The machine's load over the last 1, 5 and 15 minutes, on which the timing of a run depends.
pub fn load_average() -> String {
    let text = std::fs::read_to_string("/proc/loadavg").expect("Linux reports its load");
    text.split(' ').take(3).collect::<Vec<_>>().join(", ")
}

/// Prints the first violations, and returns a figure for each of [`COLUMNS`].
fn judge(kind: Kind, checker: Checker<'_>) -> [usize; COLUMNS.len()] {
    let history = checker.history;
    let violations = checker.violations();
    for violation in violations.iter().take(VIOLATIONS_SHOWN) {
        eprintln!("\n{}: {violation}", kind.name());
        violation.at().inspect(|&at| print_faults_near(at, history));
    }
    let grants = history.spans.iter().filter(|span| span.fresh);
    let fenced = grants.filter(|span| span.mode != Mode::Permit);
    // The low ten bits of a fence count the guards that one client has made of one server grant.
    let by_server = fenced.clone().map(|span| (span.lock, span.worker, span.fence >> 10));
    let by_server = by_server.collect::<HashSet<_>>().len();
    let fenced = fenced.count();
    let recoveries = history.healings.iter().flat_map(|&healing| checker.recovery(healing));
    [
        by_server,
        fenced - by_server,
        history.grants as usize - fenced,
        history.sightings.len(),
        history.completions.len(),
        history.updates.len(),
        history.fenced_off as usize,
        history.commits as usize,
        history.refused_writers.len(),
        history.lost_holds.len(),
        checker.excused_overlaps().len(),
        history.faults.len(),
        violations.len(),
        recoveries.max().unwrap_or_default().as_millis() as usize,
    ]
}
