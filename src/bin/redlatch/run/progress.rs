//! What a person at a terminal is told about a wait. Cron and pipes are told nothing.

use std::convert::Infallible;
use std::io::{self, IsTerminal};
use std::time::Duration;

use redlatch::{Client, LockInfo};

use crate::text;

const REFRESH: Duration = Duration::from_millis(500);

/// Prints a line whenever the holders change, or the place in line of the client with this label.
pub async fn show(client: &Client, name: &[u8], label: &str) -> Infallible {
    if !io::stderr().is_terminal() {
        return std::future::pending().await;
    }
    let mut shown = String::new();
    loop {
        tokio::time::sleep(REFRESH).await;
        let line = match client.inspect(name).await {
            Ok(lock) if lock.holders.is_empty() => continue,
            Ok(lock) => describe(&lock, label),
            Err(error) => format!("still trying: {error}"),
        };
        if line != shown {
            text::say(&line);
            shown = line;
        }
    }
}

pub fn gave_up(name: &[u8]) {
    if io::stderr().is_terminal() {
        text::say(&format!("{} is busy", text::printable(name)));
    }
}

fn describe(lock: &LockInfo, label: &str) -> String {
    let (name, holders) = (text::printable(&lock.name), text::holders(&lock.holders));
    let line = format!("waiting for {name}, held by {holders}");
    match lock.waiters.iter().position(|waiter| waiter.label == label) {
        Some(ahead) => format!("{line}; place {} of {} in line", ahead + 1, lock.waiters.len()),
        None => line,
    }
}
