//! How redlatch grows: each scenario at a tenth of its size and at full size.
//!
//! ```sh
//! cargo bench -F cli --bench scale              # everything, in about ten minutes
//! cargo bench -F cli --bench scale -- waiting   # the scenarios whose name contains this
//! cargo bench -F cli --bench scale -- --test    # tiny sizes, to see that it works
//! ```
//!
//! The report is Markdown, on standard output and in `target/tmp/scale.md`.

mod fleet;
mod gauges;
mod looking;
mod names;
mod one_lock;
mod scenarios;

use std::path::Path;
use std::{env, fs};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use testkit::Server;

use gauges::{Limit, Reading};
use scenarios::{Result, Scenario};

const MISSED: &str = "**missed**";

fn main() -> Result<()> {
    let (flags, filters): (Vec<_>, Vec<_>) = env::args().skip(1).partition(|a| a.starts_with('-'));
    let flag = |flag| flags.iter().any(|given| given == flag);
    // `cargo test --all-targets` runs this program too, without the flag.
    if !flag("--bench") || flag("--list") {
        return Ok(());
    }
    let smoke = flag("--test");
    let shrink = if smoke { 50 } else { 1 };

    // A thousand clients need more files than the usual soft limit, here and in the server.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(10_240)), maximum })?;

    let mut report = String::new();
    for &(scenario, name, title, full_size) in scenarios::ALL {
        if filters.is_empty() || filters.iter().any(|filter| name.contains(filter)) {
            let sizes = [(full_size / shrink / 10).max(1), full_size / shrink];
            let readings =
                [measure(scenario, sizes[0], smoke)?, measure(scenario, sizes[1], smoke)?];
            let table = table(title, sizes, &readings);
            print!("{table}");
            report += &table;
        }
    }
    fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join("scale.md"), &report)?;
    if report.contains(MISSED) && !smoke {
        Err("a reading is out of bounds".into())
    } else {
        Ok(())
    }
}

fn measure(scenario: Scenario, size: usize, smoke: bool) -> Result<Vec<Reading>> {
    let server = Server::start();
    tokio::runtime::Runtime::new()?.block_on(scenario.run(&server, size, smoke))
}

fn table(title: &str, [tenth, full]: [usize; 2], readings: &[Vec<Reading>; 2]) -> String {
    let mut table = format!("### {title}\n\n| | {tenth} | {full} | Bound | Verdict |\n");
    table += "|---|---|---|---|---|\n";
    for (small, large) in readings[0].iter().zip(&readings[1]) {
        let worst = small.value.max(large.value);
        let (bound, met) = match large.limit {
            Limit::None => (String::new(), None),
            Limit::AtMost(most) => (format!("at most {most}"), Some(worst <= most)),
            Limit::Constant => ("the same".to_owned(), Some(large.value == small.value)),
            Limit::Unjudged(reason) => (format!("not judged: {reason}"), None),
            Limit::Linear => {
                ("at most 15× the tenth's".to_owned(), Some(large.value <= 15.0 * small.value))
            }
            Limit::Flat => {
                ("at most 1.5× the tenth's".to_owned(), Some(large.value <= 1.5 * small.value))
            }
        };
        let verdict = met.map_or("", |met| if met { "met" } else { MISSED });
        table += &format!("| {} | {small} | {large} | {bound} | {verdict} |\n", large.label);
    }
    table + "\n"
}
