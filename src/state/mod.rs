//! One client's whole dealings with one lock, as a state machine.
//!
//! A [`LockState`] takes calls, answers and the time, and puts what must happen into its
//! [`Context`]. It does no I/O. It only joins four parts, each of which keeps its own invariants:
//!
//! | Part | What it is |
//! |---|---|
//! | [`WaitQueue`] | the client's tasks that wait, in order |
//! | [`Acquires`] | the requests for the lock, on behalf of the front of that queue |
//! | [`Holds`] | the grants from the server, each with the guards that use it |
//! | [`PendingOps`] | every other request, repeated until it is answered |
//!
//! Its events are the `calls` of tasks and guards, and the backend's `answers`. Each ends in
//! [`LockState::advance`], which is in this file.

mod acquire;
mod acquires;
mod answers;
mod calls;
mod context;
mod details;
mod guard_state;
mod hold;
mod holds;
mod lazy_box;
mod lease;
mod load;
mod pending_op;
mod pending_ops;
mod retry;
mod serial_map;
mod spec;
mod timeout;
mod turn;
mod wait_queue;

use std::time::Duration;

use acquires::Acquires;
pub(crate) use context::{Config, Context, Members, ReplyTo};
pub(crate) use guard_state::GuardState;
pub use guard_state::Loss;
use hold::Hold;
use holds::{Holds, Ownership};
use lazy_box::{LazyBox, lazily_boxed};
pub(crate) use lease::padded;
#[cfg(test)]
pub(crate) use lease::usable;
pub(crate) use load::Class;
use pending_op::PendingOp;
use pending_ops::PendingOps;
pub(crate) use spec::{AcquireSpec, HoldSpec, LEAST_FOR_SERVER, LeaseOptions, WaitPolicy};
use timeout::{Timeouts, Verdicts};
use wait_queue::{WaitQueue, Waiter};

use crate::clock::{Instant, earliest, is_due};
use crate::error::{Error, ErrorKind};
use crate::protocol::keys::Key;
use crate::protocol::request::{Mode, Op, Transfer};
use crate::protocol::token::Flags;
use crate::telemetry::Event;

#[derive(Debug)]
pub(crate) struct LockState {
    key: Key,
    queue: LazyBox<WaitQueue>,
    acquires: LazyBox<Acquires>,
    holds: Holds,
    ops: LazyBox<PendingOps>,
}

lazily_boxed!(WaitQueue, Acquires, PendingOps);

impl LockState {
    pub(crate) fn new(key: Key) -> Self {
        let (queue, acquires, holds, ops) = Default::default();
        Self { key, queue, acquires, holds, ops }
    }

    /// Whether there is nothing to remember.
    pub(crate) fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.holds.is_empty() && self.ops.is_empty()
    }

    /// Whether a release has yet to reach the server.
    pub(crate) fn owes_release(&self) -> bool {
        self.ops.owe_release()
    }

    /// When [`advance`](Self::advance) may next have something to do with no other event.
    pub(crate) fn next_deadline(&self, cx: &Context) -> Option<Instant> {
        earliest([
            self.holds.next_deadline(),
            self.ops.next_deadline(),
            self.acquires.next_deadline(),
            self.queue.next_limit(cx.now),
            self.queue.first().and_then(|first| self.timeouts(cx).outage_ends(first)),
        ])
    }

    /// Does all that the state and the time call for.
    pub(crate) fn advance(&mut self, cx: &mut Context) {
        loop {
            self.tend_holds(cx);
            self.admit_waiters(cx);
            self.give_back_unused(cx);
            self.tend_holds(cx);
            // A waiter that leaves, or a request that is given up, may have held back the next.
            if !self.dismiss(self.timeouts(cx).overdue(), cx) && !self.send_ops(cx) {
                break;
            }
        }
        if !self.queue.is_empty() || self.acquires.first().is_some() {
            self.acquires.plan(&self.queue, &self.holds, &mut self.ops, cx);
            // Releases go first, so that the request that follows finds the lock free.
            self.send_ops(cx);
            self.acquires.send(&self.key, &self.queue, &self.ops, cx);
        }
        self.acquires.free_if(|_| self.queue.is_empty());
        self.queue.free_if(WaitQueue::is_empty);
        self.ops.free_if(PendingOps::is_empty);
    }

    /// Ends the holds that have run out, and starts the upkeep that is due.
    fn tend_holds(&mut self, cx: &mut Context) {
        while let Some(id) = self.holds.pop_due(cx.now) {
            if self.holds.get(id).is_some_and(|hold| hold.expires(cx) <= cx.now) {
                self.expire(id, cx);
                continue;
            }
            let next = self.queue.first();
            let due = self.holds.update(id, cx, |hold| {
                if is_due(hold.stops_lingering_at(cx), cx.now) {
                    hold.stop_lingering();
                }
                let is_news = cx.config.backend.has_queue && is_due(hold.details.due(), cx.now);
                let report = is_news.then(|| hold.start_report(cx.now)).flatten();
                (hold.should_downgrade(next, cx), [hold.start_renewal(cx), report])
            });
            let Some((should_downgrade, ops)) = due else { continue };
            if should_downgrade {
                self.convert(id, Mode::Read, None, cx);
            }
            ops.into_iter().flatten().for_each(|op| self.start_for_hold(id, op, None, cx));
        }
    }

    /// Admits the head of the queue for as long as that needs no word to the server.
    fn admit_waiters(&mut self, cx: &mut Context) {
        while let Some(first) = self.queue.first() {
            let hold = match first.is_local {
                true if self.holds.exclude(&first.spec.hold) => return,
                true => None,
                false => match self.holds.passable_to(first, cx) {
                    None => return,
                    hold => hold,
                },
            };
            let rank = first.rank();
            match (self.queue.remove(rank), hold) {
                (Some(waiter), Some(hold)) => self.admit(hold, waiter, None, cx),
                (Some(waiter), None) => self.holds.admit_stand_in(waiter, cx),
                (None, _) => return,
            }
        }
    }

    /// Makes a waiter a guard of a hold, and with it the other waiters of its owner.
    fn admit(&mut self, hold: u64, waiter: Waiter, fence: Option<i64>, cx: &mut Context) {
        let owner = waiter.spec.owner.clone();
        self.holds.admit(hold, waiter, fence, cx);
        while let Some(owner) = &owner
            && self.holds.of_owner(owner).is_some()
            && let Some(sibling) = self.queue.pop_of(owner)
        {
            self.nest_or_queue(sibling, cx);
        }
    }

    /// Lets a waiter into the hold that its owner has, if any. Returns whether it must wait.
    fn nest_or_queue(&mut self, waiter: Waiter, cx: &mut Context) -> bool {
        let owner = waiter.spec.owner.as_ref().filter(|_| !waiter.is_local);
        let Some(&Ownership { hold, fence, writers, .. }) =
            owner.and_then(|it| self.holds.of_owner(it))
        else {
            self.queue.push(waiter);
            return true;
        };
        let HoldSpec { mode, options, .. } = waiter.spec.hold;
        if mode == Mode::Write && writers == 0 {
            let cause = "its owner holds it for reading, and would wait for itself";
            waiter.deny(Some(Error::new(ErrorKind::Deadlock, cause)), cx);
        } else if self.holds.update(hold, cx, |hold| hold.cover(&options, cx)) == Some(true) {
            self.holds.admit(hold, waiter, Some(fence), cx);
        } else {
            self.lose(hold, Loss::Expired, "its lease ran out", cx);
            self.queue.push(waiter);
        }
        false
    }

    /// Adds a hold that the server granted, which proves that any in conflict with it are gone.
    fn install(&mut self, hold: Hold, cx: &mut Context) {
        for id in self.holds.disproved_by(hold.grant.mode) {
            self.lose(id, Loss::Removed, "its key was removed", cx);
        }
        self.holds.insert(hold, cx);
    }

    fn give_back_unused(&mut self, cx: &mut Context) {
        for id in self.holds.unused() {
            self.give_back_if_unused(id, None, cx);
        }
    }

    /// Ends a hold that has no guard, unless it lingers. Otherwise returns the `caller`.
    fn give_back_if_unused(
        &mut self,
        id: u64,
        caller: Option<ReplyTo>,
        cx: &mut Context,
    ) -> Option<ReplyTo> {
        let is_unused = self.holds.get(id).is_some_and(|hold| hold.holders.is_empty());
        // A waiter that cannot use a lingering hold needs it out of the way.
        if !is_unused || (self.queue.is_empty() && self.holds.keep_idle(id, cx)) {
            return caller;
        }
        self.give_back(id, None, caller, cx);
        None
    }

    /// Ends a hold here and on the server: at once, or when it is to be kept until.
    fn give_back(
        &mut self,
        id: u64,
        loss: Option<Loss>,
        caller: Option<ReplyTo>,
        cx: &mut Context,
    ) {
        let Some(hold) = self.remove_hold(id, loss, cx) else { return };
        let Some(until) = hold.keep_until.filter(|&until| until > cx.now) else {
            return self.release(hold, caller, cx);
        };
        let op = Op::Transfer {
            to: cx.token(Flags::default(), hold.kept_for.as_ref().map(|id| id.as_str())),
            has_details: hold.details.exist(),
            grant: hold.grant,
            lease: until - cx.now,
            purpose: Transfer::Park,
        };
        self.ops.start(PendingOp { matters_until: Some(until), ..PendingOp::new(op, caller, cx) });
    }

    fn release(&mut self, hold: Hold, caller: Option<ReplyTo>, cx: &mut Context) {
        let (lasts, has_details) = (hold.lasts(cx.now), hold.details.exist());
        let op = Op::Release { token: hold.grant.token, has_details };
        self.ops.start(PendingOp::ending(op, lasts, caller, cx));
    }

    fn expire(&mut self, id: u64, cx: &mut Context) {
        let Some(hold) = self.holds.get(id) else { return };
        let loss = hold.lease.validity().loss;
        let is_report =
            |&op: &u64| matches!(self.ops.get(op), Some(PendingOp { op: Op::Describe { .. }, .. }));
        if hold.may_last_longer || !hold.ops.iter().all(is_report) {
            self.lose(id, loss, "its lease could not be renewed in time", cx);
        } else {
            // The server has heard nothing new, so its copy is about to expire by itself. Until
            // then, the margin gives the holder a moment to stop.
            self.forget(id, loss, "its lease ran out", cx);
        }
    }

    /// Tells a hold's guards that it is gone, then removes what the server may have left of it.
    fn lose(&mut self, id: u64, loss: Loss, cause: &'static str, cx: &mut Context) {
        if let Some(hold) = self.forget(id, loss, cause, cx) {
            self.release(hold, None, cx);
        }
    }

    fn forget(
        &mut self,
        id: u64,
        loss: Loss,
        cause: &'static str,
        cx: &mut Context,
    ) -> Option<Hold> {
        if !self.holds.get(id)?.holders.is_empty() {
            cx.report(Event::Lost { key: self.key.clone(), cause });
        }
        self.remove_hold(id, Some(loss), cx)
    }

    fn remove_hold(&mut self, id: u64, loss: Option<Loss>, cx: &mut Context) -> Option<Hold> {
        let hold = self.holds.remove(id, loss, cx)?;
        for mut op in hold.ops.iter().filter_map(|&op| self.ops.remove(op)) {
            op.tell(Err(Error::lost()), cx);
        }
        Some(hold)
    }

    fn convert(&mut self, id: u64, to: Mode, caller: Option<ReplyTo>, cx: &mut Context) {
        let start = |hold: &mut Hold| {
            hold.converting = true;
            hold.end_turn(cx.now);
            Op::Convert { grant: hold.grant.clone(), to }
        };
        if let Some(op) = self.holds.update(id, cx, start) {
            self.start_for_hold(id, op, caller, cx);
        }
    }

    /// Starts a request that works on a live hold.
    fn start_for_hold(&mut self, id: u64, op: Op, caller: Option<ReplyTo>, cx: &mut Context) {
        const QUICKEST: Duration = Duration::from_millis(5);
        let matters_until = caller.is_some().then_some(cx.now);
        let mut op = PendingOp { hold: Some(id), matters_until, ..PendingOp::new(op, caller, cx) };
        self.holds.update(id, cx, |hold| {
            hold.ops.push(op.id);
            if !matches!(op.op, Op::Describe { .. }) {
                let left = hold.lease.deadline() - cx.now;
                op.pace = (left / 4).min(op.pace).max(QUICKEST);
            }
        });
        self.ops.start(op);
    }

    /// Sends the requests that are due. Returns whether it gave any up.
    fn send_ops(&mut self, cx: &mut Context) -> bool {
        let mut gave_up = false;
        while let Some(ops) = self.ops.existing()
            && let Some(id) = ops.run(&self.key, &mut self.holds, cx)
        {
            self.abandon(id, Error::lost(), cx);
            gave_up = true;
        }
        gave_up
    }

    fn timeouts<'a>(&'a self, cx: &'a Context) -> Timeouts<'a> {
        Timeouts { queue: &self.queue, acquires: &self.acquires, holds: &self.holds, cx }
    }

    /// Sends waiters away. Returns whether there were any.
    fn dismiss(&mut self, verdicts: Verdicts, cx: &mut Context) -> bool {
        let any = !verdicts.is_empty();
        for (rank, error) in verdicts {
            if let Some(waiter) = self.queue.remove(rank) {
                waiter.deny(error, cx);
            }
        }
        any
    }

    fn deny_all(&mut self, error: &Error, cx: &mut Context) {
        self.dismiss(self.queue.iter().map(|it| (it.rank(), Some(error.clone()))).collect(), cx);
    }
}
