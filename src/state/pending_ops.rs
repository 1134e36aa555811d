//! All of one lock's requests other than acquires, and their sending.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::context::{Context, Delivery};
use super::holds::Holds;
use super::id::{OpId, Serial};
use super::load::Class;
use super::maps::{SmallMap, TimedMap};
use super::pending_op::PendingOp;
use crate::clock::is_due;
use crate::protocol::id::RequestNumber;
use crate::protocol::keys::Key;
use crate::protocol::request::Op;
use crate::protocol::token::HolderToken;

/// The fields after the first are indexes, which spare a walk through all.
#[derive(Debug, Default)]
pub(super) struct PendingOps {
    ops: TimedMap<OpId, Box<PendingOp>>,
    outgoing: SmallMap<OpId, ()>,
    awaiting_room: BTreeSet<(Class, OpId)>,
    /// How many free the lock, and how many are transfers.
    releases: u32,
    transfers: u32,
}

impl PendingOps {
    pub(super) fn is_empty(&self) -> bool {
        self.ops.is_empty()
    }

    pub(super) fn get(&self, id: OpId) -> Option<&PendingOp> {
        self.ops.get(id).map(|op| &**op)
    }

    /// The ids of those that `chosen` picks. It looks at all, so it is for rare events.
    pub(super) fn find(&self, chosen: impl Fn(&PendingOp) -> bool) -> Vec<OpId> {
        self.ops.values().filter(|op| chosen(op)).map(|op| op.id).collect()
    }

    /// The first transfer that `chosen` picks.
    pub(super) fn find_transfer(&self, chosen: impl Fn(&PendingOp) -> bool) -> Option<OpId> {
        (self.transfers > 0).then(|| self.find(chosen).first().copied())?
    }

    /// The oldest that is [outgoing](PendingOp::is_outgoing).
    pub(super) fn oldest_outgoing(&self) -> Option<OpId> {
        self.outgoing.first().map(|(id, ())| id)
    }

    pub(super) fn first_awaiting_room(&self, class: Class) -> Option<OpId> {
        self.awaiting_room.first()?;
        let &(found, id) = self.awaiting_room.range((class, OpId::new(0))..).next()?;
        (found == class).then_some(id)
    }

    pub(super) fn owe_release(&self) -> bool {
        self.releases > 0
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.ops.next_timer()
    }

    pub(super) fn start(&mut self, op: PendingOp) {
        if op.is_outgoing() {
            self.outgoing.insert(op.id, ());
        }
        self.releases += u32::from(op.frees_lock());
        self.transfers += u32::from(matches!(op.op, Op::Transfer { .. }));
        let timer = op.next_deadline();
        self.ops.insert(op.id, Box::new(op), timer);
    }

    /// Removes a token that no guard has had from the server, where it may last for `lasts`.
    pub(super) fn release_token(&mut self, token: HolderToken, lasts: Duration, cx: &mut Context) {
        let op = Op::Release { token, has_details: false, confirmed: None, write_fence: None };
        self.start(PendingOp::freeing(op, lasts, None, cx));
    }

    pub(super) fn update<R>(
        &mut self,
        id: OpId,
        change: impl FnOnce(&mut PendingOp) -> R,
    ) -> Option<R> {
        self.ops.update(id, |op| {
            op.room_awaited().map(|place| self.awaiting_room.remove(&place));
            let result = change(op);
            op.room_awaited().map(|place| self.awaiting_room.insert(place));
            (result, op.next_deadline())
        })
    }

    pub(super) fn remove(&mut self, id: OpId) -> Option<Box<PendingOp>> {
        let op = self.ops.remove(id)?;
        self.outgoing.remove(id);
        op.room_awaited().map(|place| self.awaiting_room.remove(&place));
        self.releases -= u32::from(op.frees_lock());
        self.transfers -= u32::from(matches!(op.op, Op::Transfer { .. }));
        Some(op)
    }

    /// Repeats the oldest release if a later request has overtaken it: it may be on a runtime that
    /// stands still.
    pub(super) fn hurry_release(&mut self, overtaken_by: RequestNumber, now: Instant) {
        if let Some(oldest) = self.oldest_outgoing().filter(|id| id.is_older_than(overtaken_by)) {
            self.update(oldest, |op| {
                if op.frees_lock() && !op.retry.is_repeat() {
                    op.retry.send_by(now);
                }
            });
        }
    }

    /// Sends what is due, until it comes to one that no longer matters, whose id it returns.
    pub(super) fn run(&mut self, key: &Key, holds: &mut Holds, cx: &mut Context) -> Option<OpId> {
        while let Some(id) = self.first_with_room(cx).or_else(|| self.ops.pop_due(cx.now)) {
            let still_matters = self.update(id, |op| {
                if op.caller.is_some() && op.caller_leaves <= cx.now {
                    op.tell(Err(op.retry.error(op.class(), cx)), cx);
                }
                let matters = op.caller.is_some() || !is_due(op.matters_until(), cx.now);
                if matters && op.retry.wants_to_send(cx.now) && op.retry.may_send(op.class(), cx) {
                    send(op, key, holds, cx);
                }
                matters
            });
            if still_matters == Some(false) {
                return Some(id);
            }
        }
        None
    }

    /// One that has waited for room, and now has it.
    fn first_with_room(&self, cx: &mut Context) -> Option<OpId> {
        [Class::Renewal, Class::Routine].into_iter().find_map(|class| {
            self.first_awaiting_room(class).filter(|_| cx.load.has_room(class, false, cx.now))
        })
    }
}

fn send(op: &mut PendingOp, key: &Key, holds: &mut Holds, cx: &mut Context) {
    // A repeat must not reach further past the lease's cap than the first attempt would have.
    if let Some(hold) = op.hold.filter(|_| op.is_scheduled()) {
        holds.update(hold, cx, |hold, cx| match op.op {
            Op::Renew { .. } => op.op = hold.renewal(hold.lease.next_length(cx.now)),
            Op::Reclaim { .. } => op.op = hold.reclaim(cx.now),
            _ => {}
        });
    }
    let stale_after = op.retry.attempt(cx.resend_after().min(op.pace), op.pace, cx.now);
    op.possible_runs += 1;
    cx.send(op.id.request(), key, op.op.clone(), Delivery { stale_after, is_urgent: false });
}
