//! When a wait ends without the lock, and whether that means busy, overloaded or broken.
//!
//! | At the waiter's last limit | It gets |
//! |---|---|
//! | the last attempt failed | that error |
//! | the server is in its grace | `Recovering` |
//! | the lock was taken during the wait, and the server is answering | busy |
//! | the server is answering, but the client has not got to this waiter | `Overloaded` |
//! | the server has granted, but its replicas have not confirmed | `NotReplicated` |
//! | the server has not answered | `Unavailable` |

use std::time::{Duration, Instant};

use super::acquire::PendingAcquire;
use super::acquires::{Acquires, LastAnswer};
use super::context::Context;
use super::guard_state::Denial;
use super::holds::Holds;
use super::id::{Rank, Serial};
use super::load::Class;
use super::wait_queue::{Limit, WaitQueue, Waiter};
use crate::clock::is_due;
use crate::error::{Error, ErrorKind};
use crate::protocol::grace::DEFAULT_GRACE;
use crate::protocol::request::{Mode, Request};

/// The waiters to turn away.
pub(super) type Denials = Vec<(Rank, Denial)>;

/// All that bears on whether a waiter should give up.
pub(super) struct Timeouts<'a> {
    pub queue: &'a WaitQueue,
    pub acquires: &'a Acquires,
    pub holds: &'a Holds,
    pub cx: &'a Context,
}

impl Timeouts<'_> {
    /// Those that have waited long enough.
    pub(super) fn overdue(&self) -> Denials {
        let (queue, now) = (self.queue, self.cx.now);
        let Some(first) = queue.first() else { return Vec::new() };
        // The head has waited longest, so it is the first to reach the limit of an outage.
        let is_outlasted = is_due(self.outage_ends(first), now);
        let mut denials = self.judge(is_outlasted.then_some(first).into_iter());
        if queue.has_limits() {
            // Many tries may await one answer. To walk through them at each event would take
            // quadratic time, so a limit is looked at only when it can end a wait.
            let is_blocked = self.holds.exclude(&first.spec.hold);
            let limits = [
                (is_blocked || self.says_busy(Rank::LAST) || self.grace_ends().is_some())
                    .then_some(Limit::Busy),
                self.fault().filter(|_| !is_blocked).map(|_| Limit::Fault),
                Some(Limit::Last),
            ];
            let past = limits.into_iter().flatten().flat_map(|limit| queue.past(limit, now));
            denials.extend(self.judge(past.chain(queue.last())));
        }
        denials
    }

    /// The waiters past their [`Limit::Busy`] that the refusal of the head's `request` answers.
    pub(super) fn refused_by(&self, request: &Request) -> Denials {
        let Some(acquire) = self.acquires.first().filter(|_| !self.awaits_recall()) else {
            return Vec::new();
        };
        let is_answered = |waiter: &&Waiter| {
            let (asked, wanted) = (&acquire.spec, &waiter.spec.hold);
            let needs_as_much = match (asked.mode, wanted.mode) {
                (Mode::Permit, Mode::Permit) => {
                    wanted.limit() - wanted.weight() <= asked.limit() - asked.weight()
                }
                (asked, wanted) => asked == wanted || wanted == Mode::Write,
            };
            // A task that came after the request left may know that the lock has been freed since.
            needs_as_much
                && waiter.rank().is_older_than(request.id)
                && !is_in_own_way(acquire, waiter.rank())
        };
        let past = self.queue.past(Limit::Busy, self.cx.now);
        past.filter(is_answered).map(|waiter| (waiter.rank(), Denial::Busy)).collect()
    }

    /// When a waiter will have spent the whole limit of an outage with no good answer.
    pub(super) fn outage_ends(&self, waiter: &Waiter) -> Option<Instant> {
        Some(self.owed_since()?.max(waiter.since) + self.cx.config.outage_limit)
    }

    fn judge<'w>(&self, waiters: impl Iterator<Item = &'w Waiter>) -> Denials {
        waiters.filter_map(|waiter| Some((waiter.rank(), self.denial(waiter)?))).collect()
    }

    fn denial(&self, waiter: &Waiter) -> Option<Denial> {
        let now = self.cx.now;
        let gives_up = is_due(waiter.until_busy, now);
        let mut in_the_way = [Some(waiter), self.queue.first()].into_iter().flatten();
        if is_due(self.outage_ends(waiter), now) {
            Some(self.error(waiter).into())
        } else if in_the_way.any(|it| self.holds.exclude(&it.spec.hold)) {
            gives_up.then_some(Denial::Busy)
        } else if let Some(ends) = self.grace_ends() {
            let cannot_wait = match waiter.is_try {
                true => ends > waiter.since + DEFAULT_GRACE + self.cx.resend_after() * 2,
                false => is_due(waiter.until, now),
            };
            cannot_wait.then(|| Error::recovering(ends - now).into())
        } else if gives_up && self.says_busy(waiter.rank()) {
            Some(Denial::Busy)
        } else if is_due(waiter.until_fault, now) && self.fault().is_some() {
            Some(self.error(waiter).into())
        } else if is_due(waiter.until, now) {
            Some(self.last_denial(waiter))
        } else {
            None
        }
    }

    /// The waiter's time is up, and a request is probably under way. That is an outage only if the
    /// server has been silent; if the request left just a moment ago, what came before it counts.
    fn last_denial(&self, waiter: &Waiter) -> Denial {
        let during_wait = |at: Option<Instant>| at >= Some(waiter.since);
        let was_busy = self.acquires.first().is_some_and(|acquire| acquire.queued().is_some())
            || during_wait(self.acquires.busy_at.max(self.holds.ended_at));
        match self.is_answering() {
            true if was_busy => Denial::Busy,
            true if during_wait(self.acquires.last_answer.at()) => Error::overloaded().into(),
            _ => self.error(waiter).into(),
        }
    }

    fn error(&self, waiter: &Waiter) -> Error {
        let Some(acquire) = self.acquires.first() else { return Error::overloaded() };
        let is_recent = |at| self.cx.now < at + self.cx.config.response_timeout;
        if self.fault().is_none() && acquire.unconfirmed_at.is_some_and(is_recent) {
            let cause = "the server granted it, but the wait ended before replicas confirmed that";
            return Error::new(ErrorKind::NotReplicated, cause);
        }
        let (error, round_trip) =
            (acquire.retry.error(Class::Acquire, self.cx), self.cx.last_round_trip);
        let wait = waiter.until.map_or(Duration::MAX, |until| until - waiter.since);
        if self.fault().is_some() || !error.is_unavailable() || round_trip < wait {
            return error;
        }
        error.with_note(format_args!(
            "the wait of {} ms is shorter than a round trip, which last took {} ms",
            wait.as_millis(),
            round_trip.as_millis()
        ))
    }

    /// Whether the server's last word, as far as it goes for the waiter of this rank, is "busy".
    fn says_busy(&self, rank: Rank) -> bool {
        let is_queued = |it: &PendingAcquire| it.queued().is_some() && !is_in_own_way(it, rank);
        self.acquires.first().is_some_and(is_queued) && self.is_answering() && !self.awaits_recall()
    }

    fn awaits_recall(&self) -> bool {
        self.acquires.recall_left(self.cx.now).is_some()
    }

    /// When the grace ends, if that was the last word of a server that is still answering.
    fn grace_ends(&self) -> Option<Instant> {
        match self.acquires.last_answer {
            LastAnswer::InGrace { ends, .. } if self.is_answering() => Some(ends),
            _ => None,
        }
    }

    fn is_answering(&self) -> bool {
        let is_recent = |since| self.cx.now < since + self.cx.resend_after();
        self.fault().is_none() && self.owed_since().is_none_or(is_recent)
    }

    fn fault(&self) -> Option<&Error> {
        self.acquires.first()?.retry.fault.as_ref()
    }

    /// Since when the server has owed an answer. Answers to requests that were withdrawn count too.
    fn owed_since(&self) -> Option<Instant> {
        let owed = self.acquires.first()?.owed_since()?;
        self.acquires.last_answer.at().filter(|_| self.fault().is_none()).max(Some(owed))
    }
}

/// Whether the lock may have been busy only with a hold that this client gave up before the waiter
/// of this rank came.
fn is_in_own_way(acquire: &PendingAcquire, rank: Rank) -> bool {
    acquire.overtook().is_some_and(|op| op.is_older_than(rank))
}
