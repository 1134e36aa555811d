//! What is said about a wait. Cron and pipes are told nothing, unless the wait cannot succeed.

use std::convert::Infallible;
use std::future;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use redlatch::{Client, LockInfo, Mode};
use tokio::time::sleep;

use crate::{label, processes, text};

const REFRESH: Duration = Duration::from_millis(500);

pub struct Progress<'a> {
    name: &'a [u8],
    /// This process's label, by which it is found in the queue.
    label: &'a str,
    verbose: bool,
    /// Whether anybody wants to follow the wait.
    is_watched: bool,
    start: Instant,
    last_line: String,
}

impl<'a> Progress<'a> {
    pub fn new(name: &'a [u8], label: &'a str, verbose: bool) -> Self {
        let is_watched = verbose || io::stderr().is_terminal();
        Self { name, label, verbose, is_watched, start: Instant::now(), last_line: String::new() }
    }

    /// Prints a line whenever the holders or the place in the queue change.
    pub async fn follow(&mut self, client: &Client, mode: Mode) -> Infallible {
        self.warn_of_ancestor(client, mode).await;
        if !self.is_watched {
            return future::pending().await;
        }
        loop {
            sleep(REFRESH).await;
            match client.inspect(self.name).await {
                Ok(lock) if lock.grace_left.is_some() => {
                    self.show("waiting for the server's grace to end".to_owned());
                }
                Ok(lock) if lock.holders.is_empty() => {}
                Ok(lock) => self.show(self.describe(&lock)),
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
        while !ancestors.is_empty() {
            if let Ok(lock) = client.inspect(self.name).await {
                let labels = || lock.holders.iter().filter_map(|holder| holder.label.as_deref());
                ancestors.retain(|&tool| labels().any(|it| label::is_of(it, tool)));
                // A reader waits for another reader only if it is queued behind a writer. A permit
                // may come from any holder, so it depends on ancestors only if they are all there is.
                let is_queued = self.place(&lock).is_some();
                let waits = match mode {
                    _ if lock.mode != Some(mode) => true,
                    Mode::Read => is_queued,
                    Mode::Permit => is_queued && ancestors.len() == lock.holders.len(),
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

    fn describe(&self, lock: &LockInfo) -> String {
        let name = text::printable(&lock.name);
        let holders = text::first_few(lock.holders.iter().map(text::holder));
        let line = format!("waiting for {name}, held by {holders}");
        match self.place(lock) {
            Some(place) => format!("{line}; place {place} of {} in line", lock.waiters.len()),
            None => line,
        }
    }

    fn place(&self, lock: &LockInfo) -> Option<usize> {
        lock.waiters.iter().position(|waiter| waiter.label == self.label).map(|ahead| ahead + 1)
    }
}
