//! `list` and `show`.

mod deadlock;
mod json;
mod table;

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use redlatch::Client;
use wildmatch::WildMatch;

use crate::exit::{self, Failure, Outcome};
use crate::text;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
const REFRESH: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
struct Output {
    /// Print JSON on one line
    #[arg(long)]
    json: bool,
    /// Refresh every second, until interrupted
    #[arg(long)]
    watch: bool,
}

impl Output {
    async fn print(&self, render: impl AsyncFn() -> Result<String, Failure>) -> Outcome {
        if !self.watch {
            return exit::print(&render().await?);
        }
        let redraw = io::stdout().is_terminal() && !self.json;
        let clear = if redraw { CLEAR_SCREEN } else { "" };
        loop {
            match render().await {
                Ok(page) => drop(exit::print(&format!("{clear}{page}"))?),
                // An outage is when people watch.
                Err(failure) if failure.status == exit::UNAVAILABLE => text::say(&failure.message),
                Err(failure) => return Err(failure),
            }
            tokio::time::sleep(REFRESH).await;
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    /// By name
    Name,
    /// The longest hold first
    Held,
    /// The most waiters first
    Waiters,
}

#[derive(clap::Args)]
pub struct List {
    /// Only the names that match, with * for any text and ? for one character
    #[arg(default_value = "*")]
    pattern: String,
    /// The order of the locks
    #[arg(long, value_name = "ORDER", default_value = "name", ignore_case = true)]
    sort: Order,
    #[command(flatten)]
    output: Output,
}

impl List {
    pub async fn execute(&self, client: &Client) -> Outcome {
        self.output.print(async || self.render(client).await).await
    }

    async fn render(&self, client: &Client) -> Result<String, Failure> {
        let all = client.list().await?;
        let pattern = WildMatch::new(&self.pattern);
        let mut locks: Vec<_> = all.iter().collect();
        locks.retain(|lock| pattern.matches(&String::from_utf8_lossy(&lock.name)));
        match self.sort {
            Order::Name => {}
            Order::Held => locks.sort_by_cached_key(|lock| {
                Reverse(lock.holders.iter().filter_map(|holder| holder.held_for).max())
            }),
            Order::Waiters => locks.sort_by_key(|lock| Reverse(lock.waiters.len())),
        }
        // A cycle may pass through locks that the pattern leaves out.
        let mut cycles = deadlock::find(&all);
        let shown: HashSet<_> = locks.iter().map(|lock| &lock.name[..]).collect();
        cycles.retain(|cycle| cycle.iter().any(|step| shown.contains(step.waits_for)));
        if self.output.json {
            Ok(text::json(&json::locks(&locks, &cycles)))
        } else if locks.is_empty() {
            // Any lock tells of a grace, in which the list may be empty only for now.
            let any = client.inspect("redlatch-check").await.ok();
            let note = any.and_then(|lock| table::grace_note(&[&lock]));
            Ok(table::render(&[], &[])? + &note.unwrap_or_default())
        } else {
            Ok(table::render(&locks, &cycles)?)
        }
    }
}

#[derive(clap::Args)]
pub struct Show {
    /// The lock's name, without the prefix
    name: OsString,
    #[command(flatten)]
    output: Output,
}

impl Show {
    pub async fn execute(&self, client: &Client) -> Outcome {
        self.output.print(async || self.render(client).await).await
    }

    async fn render(&self, client: &Client) -> Result<String, Failure> {
        let lock = client.inspect(self.name.as_bytes()).await?;
        if self.output.json {
            Ok(text::json(&json::lock(&lock)))
        } else {
            Ok(table::render(&[&lock], &[])?)
        }
    }
}
