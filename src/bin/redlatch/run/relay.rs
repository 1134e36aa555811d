//! Decides which signals the command has yet to get.
//!
//! Kubernetes signals the tool alone, and systemd every process. Many programs skip their clean-up
//! at a second TERM, so a signal must be passed on only in the first case. The watchdog shows which
//! it is: what reaches both it and the tool has reached the command too.

use std::time::{Duration, Instant};

use crate::signals::{SIGINT, SIGQUIT, SIGTERM, Signal};

/// How long a signal to one of the two waits for the same signal to the other.
const LAG: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
pub enum Receiver {
    Tool,
    Watchdog,
    Both,
}

struct Received {
    signal: Signal,
    by: Receiver,
    due: Instant,
}

#[derive(Default)]
pub struct Relay {
    /// Oldest first, with each signal at most once.
    received: Vec<Received>,
    has_withheld_stop: bool,
}

impl Relay {
    pub fn note(&mut self, signal: Signal, by: Receiver) {
        match self.received.iter_mut().find(|it| it.signal == signal) {
            Some(earlier) if earlier.by != by => earlier.by = Receiver::Both,
            Some(_) => {}
            None => self.received.push(Received { signal, by, due: Instant::now() + LAG }),
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.received.first().map(|it| it.due)
    }

    /// The signals to pass on now.
    pub fn take_due(&mut self) -> Vec<Signal> {
        let now = Instant::now();
        let due = self.received.extract_if(.., |it| it.due <= now);
        // Whoever picks processes by their executable hits the tool and the watchdog alone. So a
        // repeated request to stop is passed on in any case.
        let is_owed = |it: &Received| {
            let is_stop = [SIGINT, SIGQUIT, SIGTERM].contains(&it.signal);
            it.by != Receiver::Both
                || is_stop && std::mem::replace(&mut self.has_withheld_stop, true)
        };
        due.filter(is_owed).map(|it| it.signal).collect()
    }
}
