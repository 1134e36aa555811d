//! How a hold ends, and how what a token may have left on the server is removed.

use std::time::Duration;

use super::context::{Context, ReplyTo};
use super::guard_state::Loss;
use super::hold::{Hold, Standing};
use super::id::{HoldId, OpId};
use super::lock::LockState;
use super::pending_op::{PendingOp, Purpose};
use crate::error::Error;
use crate::protocol::reply::Reply;
use crate::protocol::request::{Op, Transfer};
use crate::protocol::token::{Flags, HolderToken};
use crate::telemetry::Event;

/// Why a hold ends, which decides what its guards and the server are told.
pub(super) enum Ending {
    /// No guard needs it. The server frees it now, or when `unlock_after` asked.
    Unneeded,
    /// The same, but its guards lose it.
    Shutdown,
    /// Its guards lose it for this cause, and whatever the server has left of it is released.
    Lost(Loss, &'static str),
    /// Its lease is over, and the server's copy is about to expire by itself. Until then, the
    /// lease's margin gives the holder a moment to stop.
    RanOut(Loss),
    /// It moves to this token, for a ticket.
    Detached(HolderToken),
    /// The server records its job as done, and frees it.
    Completed { remember: Duration, retention: Duration },
}

impl Ending {
    /// The server granted the lock in a way that it could not have while this hold stood.
    pub(super) const DISPLACED: Self = Self::Lost(Loss::Removed, "its key was removed");

    /// What its guards learn, and the cause to log.
    fn loss(&self) -> (Option<Loss>, Option<&'static str>) {
        match *self {
            Self::Lost(loss, cause) => (Some(loss), Some(cause)),
            Self::RanOut(loss) => (Some(loss), Some("its lease ran out")),
            Self::Shutdown => (Some(Loss::Shutdown), None),
            Self::Unneeded | Self::Detached(_) | Self::Completed { .. } => (None, None),
        }
    }

    /// The request that tells the server, if one is needed.
    fn request(self, hold: Hold, caller: Option<ReplyTo>, cx: &mut Context) -> Option<PendingOp> {
        let (lasts, has_details, release) =
            (hold.lasts(cx.now), hold.details.exist(), hold.release(caller.is_some()));
        let Hold { grant, lease, keep, confirmed, .. } = hold;
        Some(match (self, keep.filter(|keep| keep.until > cx.now)) {
            (Self::RanOut(_), _) => return None,
            (Self::Unneeded | Self::Shutdown, Some(keep)) => {
                let to = cx.token(Flags::default(), keep.request_id.as_ref().map(|id| id.as_str()));
                let (lease, purpose) = (keep.until - cx.now, Transfer::Park);
                let op = Op::Transfer { grant, to, lease, purpose, has_details };
                PendingOp { purpose: Purpose::Call(keep.until), ..PendingOp::new(op, caller, cx) }
            }
            (Self::Unneeded | Self::Shutdown | Self::Lost(..), _) => {
                PendingOp::freeing(release, lasts, caller, cx)
            }
            (Self::Detached(to), _) => {
                let (lease, purpose) = (lease.next_length(cx.now), Transfer::Detach);
                PendingOp::new(Op::Transfer { grant, to, lease, purpose, has_details }, caller, cx)
            }
            (Self::Completed { remember, retention }, _) => {
                let op = Op::Complete { grant, remember, retention, has_details, confirmed };
                PendingOp::freeing(op, lasts, caller, cx)
            }
        })
    }
}

impl LockState {
    /// Ends a hold, with its guards and its operations. `caller` gets the server's reply.
    pub(super) fn end_hold(
        &mut self,
        id: HoldId,
        ending: Ending,
        caller: Option<ReplyTo>,
        cx: &mut Context,
    ) {
        match self.take_hold(id, &ending, cx) {
            Some(hold) => self.tell_server(hold, ending, caller, cx),
            None => cx.reply(caller, Err(Error::lost())),
        }
    }

    /// The same, but does not tell the server.
    pub(super) fn take_hold(
        &mut self,
        id: HoldId,
        ending: &Ending,
        cx: &mut Context,
    ) -> Option<Hold> {
        let (loss, cause) = ending.loss();
        // A hold that lingers may have been removed under a guard that has gone since.
        let is_relied_on = |hold: &Hold| {
            !hold.holders.is_empty()
                || (loss == Some(Loss::Removed) && hold.unconfirmed_use.is_some())
        };
        if let Some(cause) = cause.filter(|_| self.holds.get(id).is_some_and(is_relied_on)) {
            cx.report(Event::Lost { key: self.key.clone(), cause });
        }
        let hold = self.holds.remove(id, loss, cx)?;
        cx.recovery.lost += u64::from(hold.standing == Standing::InDoubt && cause.is_some());
        for mut op in hold.ops.keys().filter_map(|op| self.ops.remove(op)) {
            op.tell(Err(Error::lost()), cx);
        }
        Some(hold)
    }

    /// Tells the server of the end of a hold that is not, or no longer, among this lock's.
    pub(super) fn tell_server(
        &mut self,
        hold: Hold,
        ending: Ending,
        caller: Option<ReplyTo>,
        cx: &mut Context,
    ) {
        let is_relied_on = match ending {
            Ending::Lost(..) | Ending::RanOut(_) => false,
            Ending::Detached(_) => true,
            _ => hold.unconfirmed_use.is_some(),
        };
        let relied_on_until = is_relied_on.then(|| hold.lease.deadline());
        if let Some(op) = ending.request(hold, caller, cx) {
            self.ops.start(PendingOp { relied_on_until, ..op });
        }
    }

    /// Takes note that the request which was to end a hold has found it gone.
    pub(super) fn found_gone(&self, op: &PendingOp, cx: &mut Context) {
        if op.would_show_loss(cx.now) {
            let cause = "the server no longer had it when it was given up";
            cx.report(Event::Lost { key: self.key.clone(), cause });
        }
    }

    /// Lets a hold with no guard linger if it may, and otherwise ends it.
    pub(super) fn put_away(&mut self, id: HoldId, caller: Option<ReplyTo>, cx: &mut Context) {
        if self.queue.is_empty() && self.holds.keep_idle(id, cx) {
            cx.reply(caller, Ok(Reply::Done));
        } else {
            self.end_hold(id, Ending::Unneeded, caller, cx);
        }
    }

    /// A hold needs a release at its deadline only if a request may have made it last longer.
    pub(super) fn ending_at_deadline(&self, hold: &Hold) -> Ending {
        let loss = hold.lease.validity().loss;
        let is_report =
            |op: OpId| self.ops.get(op).is_some_and(|op| matches!(op.op, Op::Describe { .. }));
        if hold.lease.may_be_longer || !hold.ops.keys().all(is_report) {
            Ending::Lost(loss, "its lease could not be renewed in time")
        } else {
            Ending::RanOut(loss)
        }
    }

    /// Releases whatever a late request took for `token`, unless the token is still in use.
    pub(crate) fn disown(&mut self, token: &HolderToken, cx: &mut Context) {
        let is_in_use = self.acquires.get_mut(token).is_some()
            || self.holds.with_token(token).is_some()
            || self.withheld.values().any(|hold| hold.grant.token == *token)
            || self.writes.iter_mut().any(|write| write.then_release(token))
            || !self.ops.find(|op| op.transfers(token) || op.forces_with(token)).is_empty();
        if is_in_use {
            return;
        }
        for id in self.ops.find(|op| op.ends(token)) {
            // A release must not overtake the record of a job. That releases too, so it is sent again,
            // under a new id since only an answer from after the late request counts.
            if self.ops.get(id).is_some_and(|op| matches!(op.op, Op::Complete { .. }))
                && let Some(mut op) = self.ops.remove(id)
            {
                op.id = cx.next();
                op.retry.send_at(cx.now);
                return self.ops.start(*op);
            }
            self.ops.update(id, |earlier| earlier.possible_runs += 1);
        }
        self.ops.release_token(token.clone(), cx.config.outage_limit, cx);
    }

    /// Gives up on a request that may or may not have run, and cleans up after either.
    pub(super) fn abandon(&mut self, id: OpId, error: Error, cx: &mut Context) {
        let Some(mut op) = self.take_op(id, cx) else { return };
        op.tell(Err(error), cx);
        match (&op.op, op.hold) {
            (Op::Transfer { .. }, _) => self.undo_transfer(&op.op, cx),
            (Op::ForceUnlock { token, .. }, _) => self.disown(token, cx),
            (Op::Renew { .. }, Some(hold)) => {
                self.holds.update(hold, cx, |hold, _| hold.lease.may_be_longer = true);
            }
            (Op::Convert { .. }, Some(hold)) => {
                self.end_hold(hold, Ending::Lost(Loss::Removed, "its conversion failed"), None, cx);
            }
            _ => {}
        }
    }

    /// Releases whichever token of this client a failed transfer may have left the lock with. Even
    /// a denied one may have: on a quorum's minority, or through a late copy of the acquisition.
    pub(super) fn undo_transfer(&mut self, op: &Op, cx: &mut Context) {
        match op {
            Op::Transfer { purpose: Transfer::Renew, .. } => {}
            Op::Transfer { to, purpose: Transfer::Resume, .. } => self.disown(to, cx),
            Op::Transfer { grant, to, .. } => {
                self.disown(&grant.token, cx);
                self.disown(to, cx);
            }
            _ => {}
        }
    }

    /// Takes a pending operation out, also from its hold.
    pub(super) fn take_op(&mut self, id: OpId, cx: &mut Context) -> Option<Box<PendingOp>> {
        let op = self.ops.remove(id)?;
        if let Some(hold) = op.hold {
            self.holds.update(hold, cx, |hold, _| {
                hold.ops.remove(id);
                if matches!(op.op, Op::Describe { .. }) {
                    hold.details.answered();
                }
            });
        }
        Some(op)
    }
}
