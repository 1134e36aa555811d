//! A client's requests for one lock, kept in step with the front of its wait queue.
//!
//! There is one for a writer, one for each set of options among the readers at the head, and one
//! for each taker of permits that could enter now.
//!
//! Each costs the server a refresh a second, so those for permits have a window. It widens with
//! every grant, and closes again when the line stands still.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::acquire::PendingAcquire;
use super::context::Context;
use super::holds::Holds;
use super::id::OpId;
use super::pending_ops::PendingOps;
use super::wait_queue::{FRONT, Limit, WaitQueue, Waiter};
use crate::clock::{earliest, is_due};
use crate::protocol::keys::Key;
use crate::protocol::reply::Demand;
use crate::protocol::request::Mode;
use crate::protocol::token::HolderToken;

/// How long a holder that lingers gets to release an idle hold, beyond two round trips.
const RECALL_WAIT: Duration = Duration::from_millis(100);

/// The narrowest window, and what a grant adds to it if nobody waits. Any other grant adds one.
const NARROWEST_WINDOW: usize = 4;
const FAST_WIDENING: usize = 7;

#[derive(Debug, Default)]
pub(super) struct Acquires {
    /// In the order of the waiters that they are for.
    pending: Vec<PendingAcquire>,
    /// When more are to be made, if no local guard has made way by then.
    more_at: Option<Instant>,
    /// How much wider than the narrowest the window is.
    widening: usize,
    /// When the server last said that the lock is busy.
    pub busy_at: Option<Instant>,
    pub last_answer: LastAnswer,
    /// Until when a refusal does not count, since a holder that lingers may be about to release.
    recall_ends: Option<Instant>,
}

/// The server's last good answer to a request for the lock, whatever became of that request.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum LastAnswer {
    #[default]
    None,
    Plain {
        at: Instant,
    },
    InGrace {
        at: Instant,
        ends: Instant,
    },
}

impl LastAnswer {
    pub(super) fn at(self) -> Option<Instant> {
        match self {
            Self::None => None,
            Self::Plain { at } | Self::InGrace { at, .. } => Some(at),
        }
    }
}

impl Acquires {
    /// The one for the head of the wait queue.
    pub(super) fn first(&self) -> Option<&PendingAcquire> {
        self.pending.first()
    }

    /// Whether there is nothing to send or to forget.
    pub(super) fn is_unused(&self) -> bool {
        self.pending.is_empty() && self.more_at.or(self.busy_at).or(self.last_answer.at()).is_none()
    }

    /// Gives a holder that was asked to stop lingering the time for that. One that takes the lock
    /// again and again gets it only once.
    pub(super) fn await_recall(&mut self, cx: &Context) {
        let wait = RECALL_WAIT + cx.round_trip * 2;
        if self.recall_ends.is_none_or(|ends| ends + wait < cx.now) {
            self.recall_ends = Some(cx.now + wait);
        }
    }

    pub(super) fn recall_left(&self, now: Instant) -> Option<Duration> {
        self.recall_ends.filter(|&ends| now < ends).map(|ends| ends - now)
    }

    pub(super) fn await_room(&self) -> bool {
        self.pending.iter().any(|acquire| acquire.retry.awaits_room())
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut PendingAcquire> {
        self.pending.iter_mut()
    }

    pub(super) fn get_mut(&mut self, token: &HolderToken) -> Option<&mut PendingAcquire> {
        self.pending.iter_mut().find(|acquire| acquire.token == *token)
    }

    /// Removes one that was granted.
    pub(super) fn remove(&mut self, token: &HolderToken, demand: Demand) {
        self.pending.retain(|acquire| acquire.token != *token);
        let step = if demand == Demand::None { FAST_WIDENING } else { 1 };
        self.widening = (self.widening + step).min(FRONT);
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        earliest(self.pending.iter().map(|acquire| acquire.retry.due()).chain([self.more_at]))
    }

    /// Makes the requests match the front of the queue, and releases the tokens of those dropped.
    pub(super) fn plan(
        &mut self,
        queue: &WaitQueue,
        holds: &Holds,
        ops: &mut PendingOps,
        cx: &mut Context,
    ) {
        if queue.is_empty() {
            let unwanted = std::mem::take(self).pending;
            return unwanted.into_iter().for_each(|acquire| withdraw(acquire, ops, cx));
        }
        if self.pending.get(NARROWEST_WINDOW).is_some_and(|it| it.has_waited_long(cx.now)) {
            self.widening = 0;
        }
        let front = self.wanted(queue, holds, cx);
        if front.is_empty() && self.pending.is_empty() {
            return;
        }
        // Nearly always, all that there are stay.
        let mut kept = 0;
        while let Some(acquire) = self.pending.get_mut(kept)
            && let Some(waiter) = front.get(kept)
            && acquire.spec.serves(&waiter.spec.hold)
            && acquire.adopt(waiter, queue, cx.now)
        {
            kept += 1;
        }
        let mut rest: VecDeque<_> = self.pending.drain(kept..).collect();
        for waiter in &front[kept..] {
            let found = rest.iter().position(|acquire| acquire.spec.serves(&waiter.spec.hold));
            // The head inherits a place in the server's queue, even if it wants something else.
            let index = found.or(self.pending.is_empty().then_some(0));
            let mut old = index.and_then(|index| rest.remove(index));
            if waiter.spec.hold.mode == Mode::Permit {
                // Permits must stand in the server's queue in the order of the local one.
                let skipped = rest.drain(..index.unwrap_or(rest.len()));
                skipped.for_each(|acquire| withdraw(acquire, ops, cx));
            }
            let is_good =
                |old: &mut PendingAcquire| found.is_some() && old.adopt(waiter, queue, cx.now);
            let acquire = old.take_if(is_good).unwrap_or_else(|| {
                let mut new = PendingAcquire::new(waiter, queue, cx);
                if let Some(mut old) = old {
                    new.succeed(&mut old, cx.now);
                    withdraw(old, ops, cx);
                }
                new
            });
            self.pending.reserve_exact(front.len() - self.pending.len());
            self.pending.push(acquire);
        }
        rest.into_iter().for_each(|acquire| withdraw(acquire, ops, cx));
    }

    /// Sends those that are due.
    pub(super) fn send(
        &mut self,
        key: &Key,
        queue: &WaitQueue,
        outgoing: Option<OpId>,
        cx: &mut Context,
    ) {
        // Refreshes go together, so that they take one call.
        if matches!(&self.pending[..], [first, _, ..] if first.needs_refresh(cx.now)) {
            self.pending.iter_mut().for_each(|acquire| acquire.refresh(cx.now));
        }
        for acquire in &mut self.pending {
            // The lock may have been busy only with this client's own hold, whose release has since
            // been answered. Ask again now, unless a hand-over will come in time for every task.
            let is_worth_another = acquire.overtook().is_some()
                && acquire.overtook() != outgoing
                && !acquire.is_in_flight()
                && acquire.retry.fault.is_none()
                && (acquire.queued().is_none() || queue.past(Limit::Busy, cx.now).next().is_some());
            if acquire.retry.wants_to_send(cx.now) || is_worth_another {
                acquire.send(key, queue.has_hurried(), outgoing, cx);
            }
        }
    }

    /// The waiters that need a request now. One that a local guard keeps out will probably get that
    /// guard's hold, so it joins the server's queue only once the turn is over.
    fn wanted<'q>(
        &mut self,
        queue: &'q WaitQueue,
        holds: &Holds,
        cx: &Context,
    ) -> SmallVec<[&'q Waiter; 2]> {
        self.more_at = None;
        let Some(first) = queue.first().filter(|_| !holds.has_stand_in()) else {
            return Default::default();
        };
        let (spec, has_queue) = (&first.spec.hold, cx.config.backend.has_queue);
        let join_at =
            holds.newest().and_then(|hold| hold.outwaited_at(first, cx)).filter(|_| has_queue);
        let existing = if has_queue { self.pending.len() } else { 0 };
        let window = NARROWEST_WINDOW + self.widening;
        if is_due(join_at, cx.now) || (spec.mode != Mode::Permit && !holds.exclude(spec)) {
            return queue.front(window);
        }
        if holds.exclude(spec) && existing == 0 {
            self.more_at = join_at;
            return Default::default();
        }
        let (mut front, mut weight) = (queue.front(window), 0);
        let fits = |waiter: &&&Waiter| {
            weight += waiter.spec.hold.weight();
            spec.mode == Mode::Permit && weight <= holds.room_within(waiter.spec.hold.limit())
        };
        let count = front.iter().take_while(fits).count().max(existing);
        self.more_at = join_at.filter(|_| count < front.len());
        front.truncate(count);
        front
    }
}

/// A request in flight may overtake this release; its answer then causes another.
fn withdraw(acquire: PendingAcquire, ops: &mut PendingOps, cx: &mut Context) {
    if acquire.may_be_on_server() {
        ops.release_token(acquire.token, acquire.spec.options.first_lease(), cx);
    }
}
