//! What is said about a wait. Cron and pipes are told nothing, unless the wait cannot succeed.

use std::convert::Infallible;
use std::future;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use redlatch::internal::{Glance, glance};
use redlatch::{Client, LockInfo, Mode};
use tokio::time::sleep;

use crate::{label, processes, text};

const REFRESH: Duration = Duration::from_millis(500);

pub struct Progress<'a> {
    name: &'a [u8],
    verbose: bool,
    /// Whether anybody wants to follow the wait.
    is_watched: bool,
    start: Instant,
    last_line: String,
}

impl<'a> Progress<'a> {
    pub fn new(name: &'a [u8], verbose: bool) -> Self {
        let is_watched = verbose || io::stderr().is_terminal();
        Self { name, verbose, is_watched, start: Instant::now(), last_line: String::new() }
    }

    /// Prints a line whenever the holders or the place in the queue change.
    pub async fn follow(&mut self, client: &Client, mode: Mode) -> Infallible {
        self.warn_of_ancestor(client, mode).await;
        if !self.is_watched {
            return future::pending().await;
        }
        loop {
            sleep(REFRESH).await;
            match glance(client, self.name).await {
                Ok(seen) if seen.lock.grace_left.is_some() => {
                    self.show("waiting for the server's grace to end".to_owned());
                }
                Ok(seen) if seen.lock.holders.is_empty() => {}
                Ok(seen) => self.show(describe(&seen)),
                Err(error) => self.still_trying(&text::error(&error)),
            }
        }
    }

    pub fn still_trying(&mut self, error: &str) {
        self.show(format!("still trying: {error}"));
    }

    pub fn gave_up(&mut self) {
        self.show(format!("{} is busy", text::printable(self.name)));
    }

    pub fn found_done(&mut self) {
        self.show(format!("{} is already done", text::printable(self.name)));
    }

    pub fn got_lock(&mut self) {
        if self.verbose {
            self.show(format!(
                "getting lock took {:.6} seconds",
                self.start.elapsed().as_secs_f64()
            ));
        }
    }

    fn show(&mut self, line: String) {
        if self.is_watched && line != self.last_line {
            text::say(&line);
            self.last_line = line;
        }
    }

    /// Warns if the lock is held by a `run` whose command started this process.
    async fn warn_of_ancestor(&self, client: &Client, mode: Mode) {
        let mut ancestors: Vec<_> = processes::enclosing_tools().collect();
        let mut has_seen_all = false;
        while !ancestors.is_empty() {
            if let Ok(Glance { lock, more_holds, place }) = glance(client, self.name).await {
                if more_holds == 0 {
                    keep_holders(&mut ancestors, &lock);
                } else if !has_seen_all {
                    let Ok(whole) = client.inspect(self.name).await else { return };
                    keep_holders(&mut ancestors, &whole);
                }
                has_seen_all = true;
                // A reader waits for another reader only if it is queued behind a writer. A permit
                // may come from any holder, so it depends on ancestors only if they are all there is.
                let (is_queued, holders) = (place.is_some(), lock.holders.len() + more_holds);
                let waits = match mode {
                    _ if lock.mode != Some(mode) => true,
                    Mode::Read => is_queued,
                    Mode::Permit => is_queued && ancestors.len() == holders,
                    _ => true,
                };
                if waits && let Some(ancestor) = ancestors.first() {
                    let name = text::printable(self.name);
                    return text::warn(&format!(
                        "waiting for {name}, which is held by this process's own ancestor (pid \
                         {ancestor}) until its command ends; locks do not nest"
                    ));
                }
            }
            sleep(REFRESH / 5).await;
        }
    }
}

fn keep_holders(tools: &mut Vec<Pid>, lock: &LockInfo) {
    let labels = || lock.holders.iter().filter_map(|holder| holder.label.as_deref());
    tools.retain(|&tool| labels().any(|it| label::is_of(it, tool)));
}

fn describe(Glance { lock, more_holds, place }: &Glance) -> String {
    let holders = text::first_few_and(lock.holders.iter().map(text::holder), *more_holds);
    let line = format!("waiting for {}, held by {holders}", text::printable(&lock.name));
    match place {
        Some((place, length)) => format!("{line}; place {place} of {length} in line"),
        None => line,
    }
}
