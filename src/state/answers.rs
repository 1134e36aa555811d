//! The events that come from the backend: answers to requests, and messages.

use std::time::{Duration, Instant};

use super::acquires::LastAnswer;
use super::context::Context;
use super::ending::Ending;
use super::guard_state::Loss;
use super::hold::Hold;
use super::id::{HoldId, OpId};
use super::lease::Lease;
use super::lock::LockState;
use super::pending_op::{Caller, Purpose};
use super::recovery::pause_in_grace;
use super::wait_queue::Waiter;
use crate::clock::is_due;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::fence::ServerFence;
use crate::protocol::grace::ServerTime;
use crate::protocol::reply::{Busy, Demand, Failure, News, Notice, Outcome, Reply, took_effect};
use crate::protocol::request::{Grant, Kind, Mode, Op, Request, Transfer};
use crate::protocol::token::HolderToken;
use crate::telemetry::Event;

const LONGEST_PAUSE: Duration = Duration::from_millis(400);

impl LockState {
    /// Takes the backend's one answer to a request.
    pub(crate) fn answered(&mut self, request: &Request, outcome: Outcome, cx: &mut Context) {
        cx.load.answered(request, outcome.is_ok(), cx.now);
        if outcome.is_ok() {
            cx.measured(cx.now - request.sent);
        }
        self.watchers.answered(&request.op, &outcome, cx);
        let is_pending = self.ops.get(OpId::of(request.id)).is_some();
        match (&request.op, outcome) {
            (Op::Acquire { token, .. }, outcome) => {
                self.acquire_answered(token, request, outcome, cx)
            }
            (Op::Execute { .. }, outcome) => self.write_answered(request, outcome, cx),
            // It may be the answer of a server that has been replaced, and whose data is gone.
            (_, Ok(_)) if is_pending && cx.predates_change(request.sent) => {
                self.ops.update(OpId::of(request.id), |op| op.retry.send_by(cx.now));
            }
            (op, Ok(Reply::Recovering(left))) if is_pending && op.kind() != Kind::Release => {
                self.op_met_grace(OpId::of(request.id), left, cx)
            }
            (_, Ok(reply)) if is_pending => self.op_answered(request, reply, cx),
            (_, Err(failure)) if is_pending => self.op_failed(request, failure, cx),
            (
                Op::Transfer { to: token, purpose: Transfer::Resume, .. }
                | Op::ForceUnlock { token, .. }
                | Op::Reclaim { grant: Grant { token, .. }, .. },
                outcome,
            ) if took_effect(&outcome) => {
                self.disown(token, cx);
            }
            // One attempt at an upgrade was refused and another was not, so the hold is now
            // stronger than its reader needs.
            (Op::Convert { grant, to }, Ok(Reply::Granted(fence, ..))) => {
                let hold = self.holds.with_token(&grant.token);
                if let Some(hold) =
                    hold.filter(|it| it.grant == *grant && !it.phase.is_converting())
                {
                    self.converted(hold.id, Some((*to, fence)), cx);
                }
            }
            _ => {}
        }
    }

    /// Takes a message from the server.
    pub(crate) fn noticed(&mut self, Notice { token, news, .. }: &Notice, cx: &mut Context) {
        match (*news, self.acquires.get_mut(token)) {
            (News::Recalled, Some(acquire)) => acquire.least_demand = Demand::Patient,
            (News::Recalled, None) => {
                if let Some(id) = self.holds.with_token(token).map(|hold| hold.id) {
                    self.stop_lingering(id, cx);
                }
            }
            (News::HandedOver { request, fence, demand }, Some(acquire)) => {
                match acquire.reserved_lease(request, cx) {
                    Some(lease) => {
                        // A share has its first holder's fence, which may be much older.
                        let queued_at = acquire.queued().map_or(0, |busy| busy.queued_at);
                        self.accept(token, fence, lease, (demand, queued_at), cx)
                    }
                    None => acquire.ask_again(cx.now),
                }
            }
            // A repeated request can leave an entry in the queue after its token is done with.
            (News::HandedOver { .. }, None) if cx.is_own(token) => self.disown(token, cx),
            (News::AskAgain, Some(acquire)) => {
                acquire.ask_again(cx.now);
                self.watchers.look(&mut self.ops, cx);
            }
            (News::Unconfirmed, Some(acquire)) => {
                acquire.unconfirmed_at = Some(cx.now);
                cx.load.awaits_replicas(cx.now);
            }
            (_, None) => {}
        }
    }

    /// Whether anything here waits for a message.
    pub(crate) fn listens(&self) -> bool {
        self.acquires.first().is_some() || self.holds.iter().any(|hold| hold.phase.lingers())
    }

    /// Takes note that messages may have been lost.
    pub(crate) fn missed_notices(&mut self, cx: &mut Context) {
        for acquire in self.acquires.iter_mut() {
            acquire.least_demand = Demand::Patient;
            acquire.ask_again(cx.now);
        }
        self.stop_all_lingering(cx);
    }

    pub(super) fn stop_all_lingering(&mut self, cx: &mut Context) {
        for id in self.holds.find(|hold| hold.phase.lingers()) {
            self.stop_lingering(id, cx);
        }
    }

    fn stop_lingering(&mut self, id: HoldId, cx: &mut Context) {
        self.holds.update(id, cx, |hold, _| hold.phase.stop_lingering());
    }

    fn acquire_answered(
        &mut self,
        token: &HolderToken,
        request: &Request,
        outcome: Outcome,
        cx: &mut Context,
    ) {
        let is_outdated = cx.predates_change(request.sent);
        if let Ok(reply) = &outcome {
            let at = cx.now;
            self.acquires.last_answer = match (reply, self.acquires.last_answer) {
                (Reply::Recovering(left), _) => {
                    self.acquires.busy_at = None;
                    LastAnswer::InGrace { at, ends: at + *left }
                }
                (_, LastAnswer::InGrace { ends, .. }) if is_outdated => {
                    LastAnswer::InGrace { at, ends }
                }
                _ => LastAnswer::Plain { at },
            };
        }
        let Some(acquire) = self.acquires.get_mut(token) else {
            if took_effect(&outcome) {
                self.disown(token, cx);
            }
            return;
        };
        acquire.answered(&outcome);
        match outcome {
            Ok(Reply::Recovering(left)) => acquire.start_over(cx.now + pause_in_grace(left)),
            Ok(_) if is_outdated => acquire.start_over(cx.now),
            Ok(Reply::Granted(fence, demand, at)) => {
                let lease = Lease::granted(&acquire.spec.options, request.sent, cx.origin);
                self.accept(token, fence, lease, (demand, at), cx);
            }
            Ok(Reply::Busy(busy)) => self.found_busy(token, request, busy, cx),
            Err(Failure { error, .. }) if error.is_worth_repeating() => {
                acquire.failed(request, error, cx)
            }
            Err(Failure { error, .. }) => self.fail_waiters(&error, cx),
            Ok(_) => {}
        }
    }

    fn found_busy(
        &mut self,
        token: &HolderToken,
        request: &Request,
        mut busy: Busy,
        cx: &mut Context,
    ) {
        self.ops.hurry_release(request.id, cx.now);
        if busy.has_recalled && self.queue.has_limits() {
            self.acquires.await_recall(cx);
        }
        let recall_left = self.acquires.recall_left(cx.now);
        busy.ask_in = busy.ask_in.into_iter().chain(recall_left).min();
        let is_first = self.acquires.first().is_some_and(|first| first.token == *token);
        let outgoing = self.oldest_outgoing();
        let Some(acquire) = self.acquires.get_mut(token) else { return };
        acquire.may_have_overtaken(outgoing);
        if acquire.queued().is_none() && acquire.overtook().is_none() && is_first {
            cx.report_routine(|| Event::Contended { key: self.key.clone() });
        }
        let was_listening = acquire.queued().is_some_and(|before| before.will_be_told());
        acquire.found_busy(request, busy, is_first && recall_left.is_none(), cx);
        if acquire.queued().is_some() || recall_left.is_some() {
            self.acquires.busy_at = Some(cx.now);
        }
        if is_first {
            // A completion may have come while no message could tell of it.
            if !was_listening {
                self.watchers.look(&mut self.ops, cx);
            }
            self.dismiss(self.timeouts(cx).refused_by(request), cx);
        }
    }

    /// Turns a pending acquire into a hold, and admits those that it was made for.
    fn accept(
        &mut self,
        token: &HolderToken,
        fence: ServerFence,
        lease: Lease,
        (demand, at): (Demand, ServerTime),
        cx: &mut Context,
    ) {
        let Some(acquire) = self.acquires.get_mut(token) else { return };
        let spec = acquire.spec;
        let grant = Grant { token: token.clone(), fence, mode: spec.mode };
        let hold = Hold::new(grant, spec, lease, (demand.max(acquire.least_demand), at), cx);
        if hold.expires(cx) <= cx.now {
            return acquire.granted_too_late(cx);
        }
        self.acquires.remove(token, demand);
        let id = hold.id;
        self.install(hold, cx);
        for rank in self.queue.served_by(&spec, id) {
            if self.holds.get(id).is_some()
                && let Some(waiter) = self.queue.remove(rank)
            {
                self.admit(id, waiter, None, cx);
            }
        }
    }

    fn op_failed(&mut self, request: &Request, failure: Failure, cx: &mut Context) {
        let (id, Failure { error, may_have_run }) = (OpId::of(request.id), failure);
        let Some(op) = self.ops.get(id) else { return };
        if let (Op::Renew { .. }, Some(hold)) = (&op.op, op.hold) {
            if op.retry.fault.is_none() {
                cx.report(Event::RenewalFailed { key: self.key.clone(), error: error.clone() });
            }
            self.stop_lingering(hold, cx);
        }
        if error.kind() == ErrorKind::Conflict {
            return match request.op {
                Op::Renew { .. } | Op::Reclaim { .. } => {
                    self.op_answered(request, Reply::NotHeld, cx)
                }
                _ => {
                    self.ops.get(id).inspect(|op| self.found_gone(op, cx));
                    self.abandon(id, error, cx)
                }
            };
        }
        self.ops.update(id, |op| {
            op.possible_runs -= u32::from(!may_have_run).min(op.possible_runs);
            // A refusal can be mended, so the requests that matter without a caller go on.
            if !error.is_worth_repeating() {
                op.tell(Err(error.clone()), cx);
            }
            op.retry.failed(error, LONGEST_PAUSE.min(op.pace / 2), cx);
        });
    }

    fn op_answered(&mut self, request: &Request, reply: Reply, cx: &mut Context) {
        let (id, is_not_held) = (OpId::of(request.id), matches!(reply, Reply::NotHeld));
        let hold = self.ops.get(id).and_then(|op| self.holds.get(op.hold?));
        let is_converting = hold.is_some_and(|hold| hold.phase.is_converting());
        if is_not_held && request.op.kind().is_renewal() && is_converting {
            return; // The fence may have changed. It is sent again once the new one is known.
        }
        // It stays pending until the server has said whether this is a grace.
        if let (Op::Renew { .. } | Op::Describe { .. }, Some(hold)) = (&request.op, hold)
            && is_not_held
            && cx.config.reclaims
            && !hold.holders.is_empty()
        {
            return self.reclaim(hold.id, cx);
        }
        let Some(mut op) = self.take_op(id, cx) else { return };
        if cx.config.reclaims && !is_not_held && !matches!(op.purpose, Purpose::Repetition(_)) {
            cx.recovery.recent.note(&self.key, &request.op, &reply, cx.now);
        }
        if is_not_held {
            self.undo_transfer(&request.op, cx);
        }
        let result = match (&request.op, op.hold) {
            (_, Some(hold)) => self.hold_op_answered(hold, request, reply, op.is_scheduled(), cx),
            (Op::ForceUnlock { token, .. }, _) => {
                self.forced(&mut op, token, &reply, cx);
                Ok(reply)
            }
            // Another attempt may have done it, and the guard was good when it was given up.
            (Op::Release { .. } | Op::ReleaseTicket { .. }, _) if op.may_have_run_twice() => {
                Ok(Reply::Done)
            }
            (Op::Complete { .. }, _) if is_not_held && op.may_have_run_twice() => {
                Err(Error::unavailable(
                    "the hold is gone, and an attempt that was not answered may have written the record",
                ))
            }
            // It was to be free by now anyway.
            (Op::Transfer { purpose: Transfer::Park, .. }, _)
                if is_due(op.matters_until(), cx.now) =>
            {
                Ok(Reply::Done)
            }
            _ if is_not_held => {
                self.found_gone(&op, cx);
                Err(Error::lost())
            }
            (Op::Transfer { grant, to, .. }, _) => {
                let resumes = |caller: &mut Caller| matches!(caller, Caller::Resumes(..));
                if let Some(Caller::Resumes(waiter, fence)) = op.caller.take_if(resumes) {
                    let grant = Grant { token: to.clone(), ..grant.clone() };
                    let at = if let Reply::Confirmed(at) = reply { at } else { 0 };
                    self.resumed(grant, fence, waiter, (request.sent, at), cx);
                }
                Ok(reply)
            }
            _ => Ok(reply),
        };
        op.tell(result, cx);
    }

    /// Applies the answer to a renewal, a conversion or a report. Returns the caller's result.
    fn hold_op_answered(
        &mut self,
        id: HoldId,
        request: &Request,
        reply: Reply,
        is_scheduled: bool,
        cx: &mut Context,
    ) -> Result<Reply> {
        let ending = match (&request.op, &reply) {
            (_, Reply::NotHeld) => Ending::Lost(Loss::Removed, "the server no longer has it"),
            (Op::Renew { lease: length, .. } | Op::Reclaim { lease: length, .. }, _) => {
                let is_reclaim = request.op.kind() == Kind::Reclaim;
                let is_in_time = self.holds.update(id, cx, |hold, cx| {
                    if let Reply::Confirmed(at) | Reply::Recalled(at) = reply {
                        hold.confirmed = hold.confirmed.max(at);
                    }
                    hold.unconfirmed_use.take_if(|left| *left < request.sent);
                    if matches!(reply, Reply::Recalled(_)) {
                        hold.phase.stop_lingering();
                    }
                    hold.change_lease(cx, |lease| {
                        lease.prolonged(request.sent, *length);
                        if is_scheduled && !is_reclaim {
                            lease.plan_renewal(request.sent, *length, cx.origin);
                        }
                    })
                });
                if is_in_time == Some(true) {
                    if is_reclaim {
                        self.reclaimed(id, cx);
                    }
                    return Ok(reply);
                }
                Ending::Lost(Loss::Expired, "its renewal came too late")
            }
            (Op::Convert { to, .. }, &Reply::Granted(fence, ..)) => {
                self.converted(id, Some((*to, fence)), cx);
                if *to == Mode::Write {
                    self.upgraded(id, cx);
                }
                return Ok(reply);
            }
            (Op::Convert { .. }, _) => {
                self.converted(id, None, cx);
                return Ok(reply);
            }
            _ => return Ok(reply),
        };
        self.end_hold(id, ending, None, cx);
        Err(Error::lost())
    }

    /// Ends a conversion, with the new mode and fence unless it was refused.
    fn converted(&mut self, id: HoldId, granted: Option<(Mode, ServerFence)>, cx: &mut Context) {
        let converted = self.holds.update(id, cx, |hold, cx| {
            hold.phase.end_conversion();
            if let Some((mode, fence)) = granted {
                hold.converted(mode, fence, cx.now);
            }
            (hold.grant.clone(), hold.ops.keys().collect::<Vec<_>>())
        });
        let Some((new_grant, ops)) = converted else { return };
        // Renewals under way name the old grant. New ids make their late answers count for nothing.
        for old_id in ops {
            if self.ops.get(old_id).is_some_and(|op| op.op.kind().is_renewal())
                && let Some(mut op) = self.take_op(old_id, cx)
            {
                if let Op::Renew { grant, .. } = &mut op.op {
                    *grant = new_grant.clone();
                }
                op.id = cx.next();
                op.retry.send_at(cx.now);
                self.holds.update(id, cx, |hold, _| hold.ops.insert(op.id, ()));
                self.ops.start(*op);
            }
        }
    }

    /// Makes the reader that asked for an upgrade a writer. The server found no other share, so any
    /// other hold of this client is gone.
    fn upgraded(&mut self, id: HoldId, cx: &mut Context) {
        for other in self.holds.find(|hold| hold.id != id) {
            self.end_hold(other, Ending::DISPLACED, None, cx);
        }
        self.holds.set_mode(id, Mode::Write, cx);
    }

    fn resumed(
        &mut self,
        grant: Grant,
        fence: i64,
        waiter: Box<Waiter>,
        (sent, at): (Instant, ServerTime),
        cx: &mut Context,
    ) {
        let spec = waiter.spec.hold;
        let lease = Lease::granted(&spec.options, sent, cx.origin);
        let mut hold = Hold::new(grant, spec, lease, (Demand::Hurried, at), cx);
        if hold.expires(cx) <= cx.now || self.holds.has_stand_in() {
            waiter.deny(Error::lost().into(), cx);
            return self.tell_server(hold, Ending::Unneeded, None, cx);
        }
        // The low bits of the fences that follow may have been used by the ticket's maker.
        hold.phase.end_turn(cx.now);
        let id = hold.id;
        self.install(hold, cx);
        self.admit(id, waiter, Some(fence), cx);
    }
}
