//! Requests other than the ask: each is repeated until it is answered or no longer matters.

use std::time::{Duration, Instant};

use super::hold::Hold;
use super::line::Waiter;
use super::retry::Retry;
use super::{Context, Queue, ReplyTo};
use crate::clock::{earliest, is_due};
use crate::error::{Error, ErrorKind};
use crate::lease::{Lease, Permit};
use crate::request::{Grant, Mode, Op, Outcome, Reply, Request, Transfer};
use crate::telemetry;
use crate::token::Claim;

const LONGEST_PAUSE: Duration = Duration::from_millis(400);

#[derive(Debug)]
pub(super) struct Errand {
    id: u64,
    op: Op,
    retry: Retry,
    /// Another errand releases the same claim, and may get there first.
    has_twin: bool,
    caller: Option<Caller>,
    /// When the caller gets an error instead of an answer.
    caller_leaves: Instant,
    /// Until when it goes on with no caller. With `None`, until its hold ends.
    matters_until: Option<Instant>,
    /// No wait for an answer or before a retry is longer, so that a lease has room for several.
    pace: Duration,
}

#[derive(Debug)]
enum Caller {
    Waits(ReplyTo),
    /// Is to be seated in the hold, with this fence.
    Resumes(Box<Waiter>, i64),
}

impl Errand {
    /// An errand that ends when its caller leaves.
    fn new(op: Op, caller: Option<ReplyTo>, cx: &mut Context) -> Self {
        // Long enough for an attempt that times out and one that works.
        let caller_leaves = cx.now + (cx.rules.response_timeout * 5 / 2).min(cx.rules.outage_limit);
        let mut retry = Retry::default();
        retry.due = Some(cx.now);
        let (caller, pace) = (caller.map(Caller::Waits), cx.rules.response_timeout);
        Self {
            id: cx.serial(),
            op,
            retry,
            has_twin: false,
            caller,
            caller_leaves,
            matters_until: Some(cx.now),
            pace,
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        earliest([
            self.retry.due,
            if self.caller.is_some() {
                Some(self.caller_leaves)
            } else {
                self.matters_until
            },
        ])
    }

    pub(super) fn transfers(&self, claim: &Claim) -> bool {
        matches!(&self.op, Op::Transfer { grant, to, .. } if grant.claim == *claim || to == claim)
    }

    /// Whether it works on the live hold of `claim`.
    fn serves(&self, claim: &Claim) -> bool {
        matches!(&self.op, Op::Renew { grant, .. } | Op::Convert { grant, .. } if grant.claim == *claim)
    }

    fn frees_lock(&self) -> bool {
        matches!(
            self.op,
            Op::Release { .. }
                | Op::Transfer {
                    purpose: Transfer::Park,
                    ..
                }
        )
    }

    fn tell(&mut self, result: Result<Reply, Error>, cx: &mut Context) {
        match self.caller.take() {
            Some(Caller::Waits(caller)) => cx.reply(Some(caller), result),
            Some(Caller::Resumes(waiter, _)) => {
                waiter.deny(Some(result.err().unwrap_or_else(Error::lost)), cx)
            }
            None => {}
        }
    }
}

impl Queue {
    /// Sends a request that has no bearing on this client's holds.
    pub(crate) fn request(&mut self, op: Op, caller: ReplyTo, cx: &mut Context) {
        self.start(Errand::new(op, Some(caller), cx));
    }

    /// Whether a release has yet to reach the server.
    pub(crate) fn owes_release(&self) -> bool {
        self.errands.iter().any(Errand::frees_lock)
    }

    /// Fails the callers that still wait, once nothing is left to send or time their requests.
    pub(crate) fn dismiss_callers(&mut self, cx: &mut Context) {
        self.errands
            .iter_mut()
            .for_each(|errand| errand.tell(Err(Error::closed()), cx));
    }

    /// Ends every errand but the releases, and sends those again at once.
    pub(super) fn wind_up_errands(&mut self, cx: &mut Context) {
        while let Some(index) = self.errands.iter().position(|errand| !errand.frees_lock()) {
            self.abandon(index, Error::closed(), cx);
        }
        self.errands
            .iter_mut()
            .for_each(|errand| errand.retry.due = Some(cx.now));
    }

    /// Removes `claim` from the server, and keeps trying for as long as it may last there.
    pub(super) fn release(
        &mut self,
        claim: Claim,
        lasts: Duration,
        caller: Option<ReplyTo>,
        cx: &mut Context,
    ) {
        for earlier in &mut self.errands {
            earlier.has_twin |=
                matches!(&earlier.op, Op::Release { claim: same } if *same == claim);
        }
        let errand = Errand::new(Op::Release { claim }, caller, cx);
        self.start(Errand {
            matters_until: Some(errand.caller_leaves.max(cx.now + lasts)),
            ..errand
        });
    }

    pub(super) fn release_hold(&mut self, hold: Hold, caller: Option<ReplyTo>, cx: &mut Context) {
        let lasts = hold
            .lease
            .deadline()
            .saturating_duration_since(cx.now)
            .max(hold.lease.length());
        self.release(hold.grant.claim, lasts, caller, cx);
    }

    /// Leaves a hold to nobody, to run out after `lease`.
    pub(super) fn park(
        &mut self,
        grant: Grant,
        lease: Duration,
        caller: Option<ReplyTo>,
        cx: &mut Context,
    ) {
        let to = cx.claim(grant.claim.request_id());
        let errand = Errand::new(
            Op::Transfer {
                grant,
                to,
                lease,
                purpose: Transfer::Park,
            },
            caller,
            cx,
        );
        self.start(Errand {
            matters_until: Some(cx.now + lease),
            ..errand
        });
    }

    /// Moves a ticket's hold to a claim of this client, and seats `waiter` in it.
    pub(super) fn take_over(&mut self, grant: Grant, fence: i64, waiter: Waiter, cx: &mut Context) {
        let to = cx.claim(grant.claim.request_id());
        let op = Op::Transfer {
            grant,
            to,
            lease: waiter.want.terms.first_lease(),
            purpose: Transfer::Resume,
        };
        self.start(Errand {
            caller: Some(Caller::Resumes(Box::new(waiter), fence)),
            ..Errand::new(op, None, cx)
        });
    }

    pub(super) fn cancel_resume(&mut self, permit: &Permit, cx: &mut Context) {
        let is_it = |errand: &Errand| matches!(&errand.caller, Some(Caller::Resumes(waiter, _)) if waiter.permit.rank == permit.rank);
        if let Some(index) = self.errands.iter().position(is_it) {
            self.abandon(index, Error::closed(), cx);
        }
    }

    /// Releases a hold that was being detached, under whichever claim it now has.
    pub(crate) fn cancel_detach(&mut self, ticket: &Claim, cx: &mut Context) {
        match self
            .errands
            .iter()
            .position(|errand| errand.transfers(ticket))
        {
            Some(index) => self.abandon(index, Error::closed(), cx),
            None => self.disown(ticket, cx),
        }
    }

    pub(super) fn renew(
        &mut self,
        index: usize,
        lease: Duration,
        caller: Option<ReplyTo>,
        cx: &mut Context,
    ) {
        let op = Op::Renew {
            grant: self.holds[index].grant.clone(),
            lease,
        };
        self.serve_hold(index, op, caller, cx);
    }

    pub(super) fn convert(
        &mut self,
        index: usize,
        to: Mode,
        caller: Option<ReplyTo>,
        cx: &mut Context,
    ) {
        let hold = &mut self.holds[index];
        hold.converting = true;
        hold.end_turn(cx.now);
        let op = Op::Convert {
            grant: hold.grant.clone(),
            to,
        };
        self.serve_hold(index, op, caller, cx);
    }

    pub(super) fn has_errand_for(&self, claim: &Claim) -> bool {
        self.errands.iter().any(|errand| errand.serves(claim))
    }

    pub(super) fn cancel_errands_for(&mut self, claim: &Claim, cx: &mut Context) {
        for mut errand in self.errands.extract_if(.., |errand| errand.serves(claim)) {
            errand.tell(Err(Error::lost()), cx);
        }
    }

    /// Whether the server may still have a hold that this client is done with, or done writing with.
    pub(super) fn has_outgoing_hold(&self) -> bool {
        self.errands
            .iter()
            .any(|errand| matches!(errand.op, Op::Release { .. } | Op::Convert { .. }))
    }

    /// Repeats the releases that a later request has overtaken: their runtime may be standing still.
    pub(super) fn hurry_releases(&mut self, overtaken_by: u64, cx: &Context) {
        for errand in &mut self.errands {
            if errand.frees_lock() && errand.id < overtaken_by && !errand.retry.is_repeat() {
                errand.retry.due = Some(cx.now);
            }
        }
    }

    pub(super) fn runs_errand(&self, id: u64) -> bool {
        self.errands.iter().any(|errand| errand.id == id)
    }

    pub(super) fn run_errands(&mut self, cx: &mut Context) {
        let mut index = 0;
        while let Some(errand) = self.errands.get_mut(index) {
            if errand.caller.is_some() && errand.caller_leaves <= cx.now {
                errand.tell(Err(errand.retry.error(cx)), cx);
            }
            if errand.caller.is_none() && is_due(errand.matters_until, cx.now) {
                self.abandon(index, Error::lost(), cx);
                index = 0;
                continue;
            }
            if is_due(errand.retry.due, cx.now) {
                // A repeat must not reach further past the lease's cap than the first attempt.
                if let (Op::Renew { grant, lease }, None) = (&mut errand.op, errand.matters_until)
                    && let Some(hold) = self.holds.iter().find(|hold| hold.grant == *grant)
                {
                    *lease = hold.lease.next_length(cx.now);
                }
                let distrust =
                    errand
                        .retry
                        .attempt(cx.patience().min(errand.pace), errand.pace, cx.now);
                cx.send(errand.id, &self.key, errand.op.clone(), distrust);
            }
            index += 1;
        }
        if self.errands.is_empty() {
            self.errands = Vec::new();
        }
    }

    pub(super) fn errand_answered(
        &mut self,
        request: &Request,
        outcome: Outcome,
        cx: &mut Context,
    ) {
        let Some(index) = self
            .errands
            .iter()
            .position(|errand| errand.id == request.id)
        else {
            // One attempt at an upgrade was refused and another was not, so the hold is now
            // stronger than its reader needs.
            if let (Op::Convert { grant, to }, Ok(reply @ Reply::Granted(_))) =
                (&request.op, &outcome)
                && self
                    .holds
                    .iter()
                    .any(|hold| hold.grant == *grant && !hold.converting)
            {
                self.converted(grant, *to, reply, cx);
            }
            return;
        };
        let errand = &mut self.errands[index];
        let error = match outcome {
            Ok(reply) => return self.complete(index, request, reply, cx),
            Err(failure) => failure.error,
        };
        if errand.retry.fault.is_none() && matches!(errand.op, Op::Renew { .. }) {
            telemetry::renewal_failed(&self.key, &error);
        }
        if error.kind() == ErrorKind::Conflict {
            return match errand.op {
                Op::Renew { .. } => self.complete(index, request, Reply::Done(false), cx),
                _ => self.abandon(index, error, cx),
            };
        }
        // A refusal can be mended, so the errands that matter without a caller go on.
        if !error.is_transient() {
            errand.tell(Err(error.clone()), cx);
        }
        errand
            .retry
            .failed(error, LONGEST_PAUSE.min(errand.pace / 2), cx);
    }

    fn start(&mut self, errand: Errand) {
        if self.errands.is_empty() {
            self.errands.reserve_exact(1);
        }
        self.errands.push(errand);
    }

    fn serve_hold(&mut self, index: usize, op: Op, caller: Option<ReplyTo>, cx: &mut Context) {
        let left = self.holds[index]
            .lease
            .deadline()
            .saturating_duration_since(cx.now);
        let matters_until = caller.is_some().then_some(cx.now);
        let pace = (left / 4).clamp(
            Duration::from_millis(5),
            cx.rules.response_timeout.max(Duration::from_millis(5)),
        );
        self.start(Errand {
            matters_until,
            pace,
            ..Errand::new(op, caller, cx)
        });
    }

    /// Gives up on an errand that may or may not have run, and cleans up after either.
    fn abandon(&mut self, index: usize, error: Error, cx: &mut Context) {
        let mut errand = self.errands.remove(index);
        errand.tell(Err(error), cx);
        match errand.op {
            Op::Transfer {
                grant,
                to,
                purpose: Transfer::Detach,
                ..
            } => {
                self.disown(&grant.claim, cx);
                self.disown(&to, cx);
            }
            Op::Transfer {
                to,
                purpose: Transfer::Resume,
                ..
            } => self.disown(&to, cx),
            Op::Renew { grant, .. } => {
                if let Some(hold) = self.hold_of(&grant.claim) {
                    self.holds[hold].may_last_longer = true;
                }
            }
            Op::Convert { grant, .. } => {
                if let Some(hold) = self.hold_of(&grant.claim) {
                    self.lose(hold, "its conversion failed", cx);
                }
            }
            _ => {}
        }
    }

    fn complete(&mut self, index: usize, request: &Request, mut reply: Reply, cx: &mut Context) {
        let is_denial = matches!(reply, Reply::Done(false));
        if let Op::Renew { grant, .. } = &request.op
            && is_denial
            && self
                .hold_of(&grant.claim)
                .is_some_and(|hold| self.holds[hold].converting)
        {
            return; // The fence may have changed. It is sent again once the new one is known.
        }
        let mut errand = self.errands.remove(index);
        let mut is_gone = false;
        match &request.op {
            // Another attempt may have done it, and the guard was good when it was given up.
            Op::Release { .. } | Op::ForceUnlock { .. }
                if errand.retry.is_repeat() || errand.has_twin =>
            {
                reply = Reply::Done(true)
            }
            // It was to be free by now anyway.
            Op::Transfer {
                purpose: Transfer::Park,
                ..
            } if is_due(errand.matters_until, cx.now) => reply = Reply::Done(true),
            // On a quorum, a minority may have moved.
            Op::Transfer { to, .. } if is_denial => self.disown(to, cx),
            Op::Renew { grant, lease } => {
                let is_scheduled = errand.matters_until.is_none();
                is_gone = is_denial || !self.renewed(grant, request.sent, *lease, is_scheduled);
            }
            Op::Convert { grant, to } => {
                is_gone = is_denial || !self.converted(grant, *to, &reply, cx);
                if let (Mode::Write, Reply::Granted(_), Some(hold)) =
                    (to, &reply, self.hold_of(&grant.claim))
                {
                    self.upgraded(hold, cx);
                }
            }
            Op::Transfer { grant, to, .. } => {
                if let Some(Caller::Resumes(waiter, fence)) = errand
                    .caller
                    .take_if(|caller| matches!(caller, Caller::Resumes(..)))
                {
                    self.resumed(
                        Grant {
                            claim: to.clone(),
                            ..grant.clone()
                        },
                        fence,
                        *waiter,
                        request.sent,
                        cx,
                    );
                }
            }
            _ => {}
        }
        if is_gone && let Op::Renew { grant, .. } | Op::Convert { grant, .. } = &request.op {
            reply = Reply::Done(false);
            if let Some(hold) = self.hold_of(&grant.claim) {
                self.lose(hold, "the server no longer has it", cx);
            }
        }
        errand.tell(Ok(reply), cx);
    }

    fn hold_of(&self, claim: &Claim) -> Option<usize> {
        self.holds
            .iter()
            .position(|hold| hold.grant.claim == *claim)
    }

    /// Returns whether the hold lives on.
    fn renewed(
        &mut self,
        grant: &Grant,
        sent: Instant,
        lease: Duration,
        is_scheduled: bool,
    ) -> bool {
        let Some(index) = self.hold_of(&grant.claim) else {
            return false;
        };
        let hold = &mut self.holds[index];
        hold.lease.prolonged(sent, lease);
        if is_scheduled {
            hold.lease.plan_renewal(sent, lease);
        }
        hold.publish_lease()
    }

    /// Returns whether the hold lives on.
    fn converted(&mut self, grant: &Grant, to: Mode, reply: &Reply, cx: &mut Context) -> bool {
        let Some(index) = self.hold_of(&grant.claim) else {
            return false;
        };
        let hold = &mut self.holds[index];
        hold.converting = false;
        if let Reply::Granted(fence) = *reply {
            hold.converted(to, fence);
        }
        // Renewals under way name the old grant. New ids make their late answers count for nothing.
        for errand in self
            .errands
            .iter_mut()
            .filter(|errand| errand.serves(&grant.claim))
        {
            if let Op::Renew { grant, .. } = &mut errand.op {
                (*grant, errand.id, errand.retry.due) =
                    (hold.grant.clone(), cx.serial(), Some(cx.now));
            }
        }
        true
    }

    fn resumed(
        &mut self,
        grant: Grant,
        fence: i64,
        waiter: Waiter,
        sent: Instant,
        cx: &mut Context,
    ) {
        let terms = waiter.want.terms;
        let mut hold = Hold::new(grant, terms, Lease::granted(&terms, sent), cx);
        if hold.expires(cx) <= cx.now || self.local_hold.is_some() {
            waiter.deny(Some(Error::lost()), cx);
            return self.release_hold(hold, None, cx);
        }
        // The low bits of the fences that follow may have been used by the ticket's maker.
        hold.end_turn(cx.now);
        self.install(hold, cx);
        self.seat_with_siblings(waiter, fence, cx);
    }
}
