//! When a client looks at one primary's record of its grace. It does no I/O.

use std::time::{Duration, Instant};

use crate::protocol::grace::Stake;

/// How often a client that has something at stake looks, and how long it waits for the answer
/// before it asks whether the layout has changed.
pub(crate) const LOOK_INTERVAL: Duration = Duration::from_millis(500);

/// How often any client looks, and has the server's identity checked.
const IDENTIFY_INTERVAL: Duration = Duration::from_secs(2);

/// How often a look that is overdue or has failed is tried again.
pub(crate) const RETRY_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub(crate) struct LookSchedule {
    looked: Instant,
    identified: Instant,
    /// Since when no look has been answered.
    owed_since: Option<Instant>,
}

/// What bears on whether a look is due.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Situation {
    pub stake: Stake,
    pub grace_left: Option<Duration>,
    pub owes_look: bool,
    pub is_connected: bool,
    /// How long an answer may take.
    pub patience: Duration,
}

/// A look to start now.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DueLook {
    pub identifies: bool,
    /// An earlier one should have been answered by now.
    pub is_overdue: bool,
}

impl LookSchedule {
    pub(crate) fn new(now: Instant) -> Self {
        Self { looked: now, identified: now, owed_since: None }
    }

    /// Returns the look that is due, if one is, and when to call this again.
    pub(crate) fn poll(
        &mut self,
        situation: Situation,
        now: Instant,
    ) -> (Option<DueLook>, Duration) {
        let Situation { stake, grace_left, owes_look, is_connected, patience } = situation;
        let is_urgent =
            owes_look || grace_left.is_some_and(|left| left.is_zero() || stake == Stake::Backlog);
        let identifies = now >= self.identified + IDENTIFY_INTERVAL;
        let is_overdue = self.owed_since.is_some_and(|since| now >= since + patience);
        let is_due = match stake {
            _ if is_urgent || identifies => true,
            Stake::None => false,
            _ => is_overdue || !is_connected || now >= self.looked + LOOK_INTERVAL,
        };
        if is_due {
            self.looked = now;
            self.identified = if identifies { now } else { self.identified };
            self.owed_since.get_or_insert(now);
        }
        let next_look = (self.looked + LOOK_INTERVAL) - now;
        let sooner = grace_left.into_iter().chain([next_look]).filter(|wait| !wait.is_zero());
        let pause = sooner.fold(RETRY_INTERVAL, Duration::min);
        (is_due.then_some(DueLook { identifies, is_overdue }), pause)
    }

    pub(crate) fn answered(&mut self) {
        self.owed_since = None;
    }
}
