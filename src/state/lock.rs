//! The state of one lock, and the steps that follow every event.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::acquires::Acquires;
use super::context::{Context, ReplyTo};
use super::hold::Hold;
use super::holds::Holds;
use super::id::{HoldId, Rank};
use super::load::Class;
use super::pending_op::{PendingOp, Purpose};
use super::pending_ops::PendingOps;
use super::timeout::{Denials, Timeouts};
use super::wait_queue::WaitQueue;
use super::watchers::Watchers;
use super::write::PendingWrite;
use crate::clock::earliest;
use crate::error::Error;
use crate::protocol::keys::Key;
use crate::protocol::request::{Mode, Op};

#[derive(Debug)]
pub(crate) struct LockState {
    pub(super) key: Key,
    pub(super) queue: WaitQueue,
    pub(super) acquires: Acquires,
    pub(super) holds: Holds,
    pub(super) ops: PendingOps,
    pub(super) watchers: Watchers,
    /// After a shutdown, the hold of each guard whose work goes on. The last to end releases it.
    pub(super) withheld: BTreeMap<Rank, Arc<Hold>>,
    pub(super) writes: Vec<PendingWrite>,
    /// When there was last a sign that the server may have forgotten what was written before.
    pub(super) met_grace_at: Option<Instant>,
}

impl LockState {
    pub(crate) fn new(key: Key) -> Self {
        let (queue, acquires, holds, ops, watchers, withheld, writes, met_grace_at) =
            Default::default();
        Self { key, queue, acquires, holds, ops, watchers, withheld, writes, met_grace_at }
    }

    /// Whether there is nothing to remember.
    pub(crate) fn is_idle(&self) -> bool {
        self.queue.is_empty()
            && self.holds.is_empty()
            && self.ops.is_empty()
            && self.watchers.is_empty()
            && self.withheld.is_empty()
            && self.writes.is_empty()
    }

    /// Whether a release has yet to reach the server.
    pub(crate) fn owes_release(&self) -> bool {
        self.ops.owe_release()
            || !self.withheld.is_empty()
            || self.writes.iter().any(PendingWrite::frees_lock)
    }

    /// Whether a request of this class is due, and has found no room.
    pub(crate) fn awaits_room(&self, class: Class) -> bool {
        match class {
            Class::Acquire => self.acquires.await_room(),
            Class::Routine if self.writes.iter().any(|write| write.retry.awaits_room()) => true,
            Class::Renewal | Class::Routine => self.ops.first_awaiting_room(class).is_some(),
        }
    }

    /// When there may next be something to do with no other event.
    pub(crate) fn next_deadline(&self, cx: &Context) -> Option<Instant> {
        earliest([
            self.holds.next_deadline(),
            self.ops.next_deadline(),
            self.writes.iter().map(PendingWrite::next_deadline).min(),
            self.acquires.next_deadline(),
            self.watchers.poll_at(cx),
            self.queue.next_limit(cx.now),
            self.queue.first().and_then(|first| self.timeouts(cx).outage_ends(first)),
        ])
    }

    /// Applies an event, which finds no hold that has run out, and does all that follows from it.
    pub(crate) fn apply<T>(
        &mut self,
        cx: &mut Context,
        event: impl FnOnce(&mut Self, &mut Context) -> T,
    ) -> T {
        while self.tend_hold(cx) {}
        let result = event(self, cx);
        while self.step(cx) {}
        self.ask_for_waiters(cx);
        result
    }

    /// Takes the first step that has something to do, and returns whether there was one. So each
    /// can rely on those before it having nothing left: no hold that has run out is passed on, none
    /// that a waiter could have is released, and no waiter that could have a hold is turned away.
    fn step(&mut self, cx: &mut Context) -> bool {
        self.tend_hold(cx)
            || self.admit_first_waiter(cx)
            || self.put_away_unused_hold(cx)
            || self.dismiss(self.timeouts(cx).overdue(), cx)
            || self.send_writes(cx)
            || self.watchers.poll(&mut self.ops, cx)
            || self.send_ops(cx)
    }

    /// Ends a hold that has run out, or starts the upkeep that is due for one.
    fn tend_hold(&mut self, cx: &mut Context) -> bool {
        let Some(id) = self.holds.pop_due(cx.now) else { return false };
        if let Some(hold) = self.holds.get(id).filter(|hold| hold.expires(cx) <= cx.now) {
            self.end_hold(id, self.ending_at_deadline(hold), None, cx);
            return true;
        }
        let next = self.queue.first();
        let Some(upkeep) = self.holds.update(id, cx, |hold, cx| hold.start_upkeep(next, cx)) else {
            return true;
        };
        if upkeep.should_downgrade {
            self.convert(id, Mode::Read, None, cx);
        }
        for op in [upkeep.renewal, upkeep.report].into_iter().flatten() {
            self.start_for_hold(id, op, None, cx);
        }
        true
    }

    fn put_away_unused_hold(&mut self, cx: &mut Context) -> bool {
        // A waiter that cannot use an idle hold needs it out of the way.
        let found =
            self.holds.unused().find(|hold| !hold.phase.is_idle() || !self.queue.is_empty());
        found.map(|hold| hold.id).map(|id| self.put_away(id, None, cx)).is_some()
    }

    /// Sends the operations that are due. Returns whether it gave one up.
    fn send_ops(&mut self, cx: &mut Context) -> bool {
        let given_up = self.ops.run(&self.key, &mut self.holds, cx);
        given_up.map(|id| self.abandon(id, Error::lost(), cx)).is_some()
    }

    fn ask_for_waiters(&mut self, cx: &mut Context) {
        if self.queue.is_empty() && self.acquires.is_unused() {
            return;
        }
        self.acquires.plan(&self.queue, &self.holds, &mut self.ops, cx);
        // Withdrawals go first, so that the request that follows finds the lock free.
        self.send_ops(cx);
        self.acquires.send(&self.key, &self.queue, self.oldest_outgoing(), cx);
    }

    pub(super) fn convert(
        &mut self,
        id: HoldId,
        to: Mode,
        caller: Option<ReplyTo>,
        cx: &mut Context,
    ) {
        if let Some(op) = self.holds.update(id, cx, |hold, cx| hold.start_conversion(to, cx.now)) {
            self.start_for_hold(id, op, caller, cx);
        }
    }

    /// Starts a request that works on a live hold.
    pub(super) fn start_for_hold(
        &mut self,
        id: HoldId,
        op: Op,
        caller: Option<ReplyTo>,
        cx: &mut Context,
    ) {
        const QUICKEST: Duration = Duration::from_millis(5);
        let purpose = if caller.is_some() { Purpose::Call(cx.now) } else { Purpose::Upkeep };
        let mut op = PendingOp { hold: Some(id), purpose, ..PendingOp::new(op, caller, cx) };
        self.holds.update(id, cx, |hold, cx| {
            hold.ops.insert(op.id, ());
            if !matches!(op.op, Op::Describe { .. }) {
                let left = hold.lease.deadline() - cx.now;
                op.pace = (left / 4).min(op.pace).max(QUICKEST);
            }
        });
        self.ops.start(op);
    }

    pub(super) fn timeouts<'a>(&'a self, cx: &'a Context) -> Timeouts<'a> {
        Timeouts { queue: &self.queue, acquires: &self.acquires, holds: &self.holds, cx }
    }

    /// Turns waiters away. Returns whether there were any.
    pub(super) fn dismiss(&mut self, denials: Denials, cx: &mut Context) -> bool {
        let any = !denials.is_empty();
        for (rank, denial) in denials {
            if let Some(waiter) = self.queue.remove(rank) {
                waiter.deny(denial, cx);
            }
        }
        any
    }

    pub(super) fn fail_waiters(&mut self, error: &Error, cx: &mut Context) {
        let denials = self.queue.iter().map(|waiter| (waiter.rank(), error.clone().into()));
        self.dismiss(denials.collect(), cx);
    }
}
