//! For how long a client may pass a hold among its own tasks with no word to the server.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use super::context::Context;
use super::id::Rank;
use super::spec::LeaseOptions;
use crate::protocol::reply::Demand;

/// The default turn admits anyone for this long, and then only tasks that were waiting at the
/// grant. So a client with few tasks gets as much for each as one with many.
const OPEN_TURN: Duration = Duration::from_millis(2);
const LONGEST_TURN: Duration = Duration::from_millis(50);

/// A turn usually ends with an unlock, which asks again in the same round trip. If the holder stays
/// this much longer, the next task takes a place in the server's queue without waiting for it.
pub(super) const OVERTIME: Duration = Duration::from_millis(5);

/// A lingering hold looks for waiters twice in each `linger`, and at least this often.
const LONGEST_LOOK_INTERVAL: Duration = Duration::from_millis(500);
const SHORTEST_LOOK_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug)]
pub(super) struct Turn {
    /// Until here it admits anyone.
    open_until: Instant,
    /// Until here it admits those whose rank is below `first_late_rank`.
    ends: Instant,
    first_late_rank: Rank,
    pub last_admission: Instant,
    /// Until when a write hold may stay one on the server while only readers use it.
    pub stays_exclusive_until: Instant,
}

impl Turn {
    pub(super) fn new(options: &LeaseOptions, demand: Demand, cx: &mut Context) -> Self {
        let (open, longest) = match cx.config.turn {
            _ if !options.can_pass() => (Duration::ZERO, Duration::ZERO),
            Some(turn) => (turn, turn),
            None if demand == Demand::Hurried => (OPEN_TURN, OPEN_TURN),
            None if let Demand::Timed(Reverse(millis)) = demand => {
                (OPEN_TURN, Duration::from_millis(millis.into()))
            }
            None => (OPEN_TURN, LONGEST_TURN),
        };
        let open_until = cx.now + open;
        Self {
            open_until,
            ends: cx.now + longest,
            first_late_rank: cx.next(),
            last_admission: cx.now,
            stays_exclusive_until: open_until,
        }
    }

    /// Until when it admits the waiter of this rank.
    pub(super) fn ends_for(&self, rank: Rank) -> Instant {
        if rank < self.first_late_rank { self.ends } else { self.open_until }
    }

    /// The same, or when the last guard came if that is later.
    pub(super) fn last_chance(&self, rank: Rank) -> Instant {
        self.ends_for(rank).max(self.last_admission)
    }

    /// Since when nobody has been admitted, if the turn is ended now.
    pub(super) fn cut_short_at(&self, now: Instant) -> Instant {
        self.ends.min(now).max(self.last_admission)
    }

    pub(super) fn stay_exclusive_for(&mut self, next_waiter: Option<Rank>) {
        self.stays_exclusive_until = next_waiter.map_or(self.open_until, |it| self.ends_for(it));
    }
}

/// A turn that goes on, even with no guard, for as long as no other client wants the lock.
///
/// The server recalls the hold with a message. That can be lost, so the hold also looks for the
/// mark that a waiter leaves on its key. A look is an early renewal.
#[derive(Clone, Copy, Debug)]
pub(super) struct Linger {
    /// Since when the hold has had no guard.
    pub idle_since: Option<Instant>,
    /// When the last look left, or with `None` the first is due at once.
    last_look: Option<Instant>,
    /// A guard has come or gone since then.
    is_active: bool,
}

impl Linger {
    /// Whether holds with these options linger at all.
    pub(super) fn applies(options: &LeaseOptions, cx: &Context) -> bool {
        !options.linger.is_zero() && options.can_pass() && cx.config.backend.can_recall
    }

    /// `confirmed` is when a request left that gave the hold its whole lease.
    pub(super) fn new(confirmed: Option<Instant>) -> Self {
        Self { idle_since: None, last_look: confirmed, is_active: false }
    }

    /// Takes note that a guard has come or gone.
    pub(super) fn used(&mut self) {
        (self.idle_since, self.is_active) = (None, true);
    }

    pub(super) fn looked(&mut self, now: Instant) {
        (self.last_look, self.is_active) = (Some(now), false);
    }

    /// When to look next. Under one long guard nothing depends on the answer, so that is seldom.
    pub(super) fn look_at(&self, length: Duration, is_idle: bool, now: Instant) -> Instant {
        let interval = match is_idle || self.is_active {
            true => (length / 2).clamp(SHORTEST_LOOK_INTERVAL, LONGEST_LOOK_INTERVAL),
            false => LONGEST_LOOK_INTERVAL,
        };
        self.last_look.map_or(now, |last| last + interval)
    }

    /// When a look that is under way has taken so long that the connection may be broken.
    pub(super) fn look_overdue_at(&self, cx: &Context) -> Option<Instant> {
        Some(self.last_look? + cx.resend_after())
    }
}
