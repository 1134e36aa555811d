//! One request for the lock, repeated until it is granted or no longer needed.

use std::time::{Duration, Instant};

use super::context::{Context, Delivery};
use super::id::OpId;
use super::lease::Lease;
use super::load::Class;
use super::retry::Retry;
use super::spec::HoldSpec;
use super::turn::Linger;
use super::wait_queue::{WaitQueue, Waiter};
use crate::clock::is_due;
use crate::error::Error;
use crate::protocol::id::RequestNumber;
use crate::protocol::keys::Key;
use crate::protocol::reply::{Busy, Demand, Outcome, took_effect};
use crate::protocol::request::{Op, Request, Wait};
use crate::protocol::token::{Flags, HolderToken};

/// These two are `REFRESH` and `RESERVATION` in `lua/lib/queue.lua`.
const REFRESH: Duration = Duration::from_secs(1);
const RESERVATION: Duration = Duration::from_secs(3);

const FIRST_POLL: Duration = Duration::from_millis(4);
const LONGEST_POLL: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(150);

/// How soon a request on the application's runtime is repeated, if a hurried task depends on it.
const HURRIED_RESEND: Duration = Duration::from_millis(100);

/// It belongs to the wait queue, not to a task, so it keeps its place when tasks come and go.
#[derive(Debug)]
pub(super) struct PendingAcquire {
    pub token: HolderToken,
    pub spec: HoldSpec,
    pub retry: Retry,
    /// Raised when another client may want the lock, so that the grant does not linger.
    pub least_demand: Demand,
    /// When the server last made a grant that replicas had yet to confirm.
    pub unconfirmed_at: Option<Instant>,
    stage: Stage,
    flags: Flags,
    trace: Trace,
    /// The requests with this token, if one has left.
    sent: Option<Sent>,
    /// When its waiter stops waiting for a busy lock. A first request after that is a mere try.
    busy_limit: Option<Instant>,
    poll_pause: Duration,
    /// When it was made, or the one that it succeeds.
    since: Instant,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    /// It has no place in the server's queue, and the server owes it no answer.
    Ready,
    /// The server has owed a good answer `since`. It is sent again when an attempt fails or takes
    /// too long. `queued` is the refusal that came before.
    Asking { since: Instant, queued: Option<Busy> },
    /// The server keeps its place. It is sent again every second and when a lease ends, or at most
    /// 100 ms apart if no message will announce its turn.
    Queued(Busy),
}

/// What the answers say that the token has left on the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Trace {
    None,
    /// A hold or a place in the queue.
    Possible,
    /// A grant that arrived after its lease was over. To ask again with the token would prolong
    /// that grant, and keep the lock from others, perhaps for ever.
    LateGrant,
}

/// The newest request, and how many are unanswered.
#[derive(Clone, Copy, Debug)]
struct Sent {
    number: RequestNumber,
    at: Instant,
    is_urgent: bool,
    /// The lock may have changed since it left.
    is_outdated: bool,
    /// The oldest of this client's releases and conversions that it may have overtaken.
    overtook: Option<OpId>,
    unanswered: u32,
}

impl PendingAcquire {
    pub(super) fn new(waiter: &Waiter, queue: &WaitQueue, cx: &mut Context) -> Self {
        let spec = queue.spec_for(waiter);
        let lingers = Linger::applies(&spec.options, cx);
        let flags = Flags { wait: queue.shortest_wait(), lingers, permits: spec.permits };
        Self {
            // A hold that lingers outlasts the request that took it, so it shows no request id.
            token: cx.token(flags, waiter.spec.request_id().filter(|_| !lingers)),
            spec,
            retry: Retry::at(cx.now),
            least_demand: Demand::None,
            unconfirmed_at: None,
            stage: Stage::Ready,
            flags,
            trace: Trace::None,
            sent: None,
            busy_limit: waiter.until_busy,
            poll_pause: FIRST_POLL,
            since: cx.now,
        }
    }

    /// The last refusal of a request that would wait.
    pub(super) fn queued(&self) -> Option<Busy> {
        match self.stage {
            Stage::Ready => None,
            Stage::Asking { queued, .. } => queued,
            Stage::Queued(busy) => Some(busy),
        }
    }

    /// Since when the server has owed a good answer.
    pub(super) fn owed_since(&self) -> Option<Instant> {
        if let Stage::Asking { since, .. } = self.stage { Some(since) } else { None }
    }

    /// The oldest of this client's releases and conversions that it may have overtaken.
    pub(super) fn overtook(&self) -> Option<OpId> {
        self.sent?.overtook
    }

    pub(super) fn is_in_flight(&self) -> bool {
        self.sent.is_some_and(|sent| sent.unanswered > 0)
    }

    pub(super) fn may_be_on_server(&self) -> bool {
        self.trace > Trace::None || self.is_in_flight()
    }

    /// Whether it has been in the server's queue for so long that its entry costs refreshes.
    pub(super) fn has_waited_long(&self, now: Instant) -> bool {
        self.queued().is_some() && self.since + REFRESH <= now
    }

    pub(super) fn needs_refresh(&self, now: Instant) -> bool {
        matches!(self.stage, Stage::Queued(_)) && is_due(self.sent.map(|it| it.at + REFRESH), now)
    }

    /// Brings the refresh of its entry forward to now.
    pub(super) fn refresh(&mut self, now: Instant) {
        if let Stage::Queued(_) = self.stage {
            self.retry.send_by(now);
        }
    }

    /// Takes over another's place in the server's queue, and its count of an outage.
    pub(super) fn succeed(&mut self, old: &mut Self, now: Instant) {
        std::mem::swap(&mut self.retry, &mut old.retry);
        if old.trace != Trace::LateGrant {
            self.retry.send_by(now);
        }
        (self.stage, self.poll_pause, self.since) = (old.stage, old.poll_pause, old.since);
        self.unconfirmed_at = old.unconfirmed_at;
        if let Stage::Queued(busy) | Stage::Asking { queued: Some(busy), .. } = &mut self.stage {
            busy.split = false;
        }
    }

    /// Puts it to work for `waiter`. Returns `false` if that takes a new token.
    pub(super) fn adopt(&mut self, waiter: &Waiter, queue: &WaitQueue, now: Instant) -> bool {
        self.busy_limit = waiter.until_busy;
        if let Some(sent) = self.sent.filter(|sent| sent.unanswered > 0 && !sent.is_urgent)
            && queue.has_hurried()
        {
            self.retry.send_by(sent.at + HURRIED_RESEND);
        }
        let is_due = is_due(self.retry.due(), now);
        let has_minority_to_return = is_due && self.queued().is_some_and(|busy| busy.split);
        let shows_other_id =
            || is_due && !self.flags.lingers && self.token.request_id() != waiter.spec.request_id();
        let is_shorter = |wait| self.flags.wait.is_none_or(|shown| wait < shown);
        let hides_hurry = queue.shortest_wait().is_some_and(is_shorter);
        let misleads = matches!(self.stage, Stage::Queued(_)) && (hides_hurry || shows_other_id());
        !(self.trace == Trace::LateGrant || has_minority_to_return || misleads)
    }

    /// Asks again as soon as it can, because a message may have been missed.
    pub(super) fn ask_again(&mut self, now: Instant) {
        match (self.stage, &mut self.sent) {
            (Stage::Asking { .. }, Some(sent)) => sent.is_outdated = true,
            (Stage::Asking { .. }, None) => {}
            (Stage::Ready | Stage::Queued(_), _) => self.retry.send_by(now),
        }
    }

    /// `outgoing` is the oldest release or conversion that is unanswered.
    pub(super) fn send(
        &mut self,
        key: &Key,
        is_urgent: bool,
        outgoing: Option<OpId>,
        cx: &mut Context,
    ) {
        let queued = self.queued();
        self.stage = Stage::Asking { since: self.owed_since().unwrap_or(cx.now), queued };
        if !self.retry.may_send(Class::Acquire, cx) {
            return;
        }
        let wait = match queued {
            Some(Busy { place, .. }) => Wait::Again { place },
            None if is_due(self.busy_limit, cx.now) => Wait::No,
            None => Wait::First,
        };
        let stale_after = self.retry.attempt(cx.resend_after(), cx.config.response_timeout, cx.now);
        let number = cx.next();
        self.sent = Some(Sent {
            number,
            at: cx.now,
            is_urgent: is_urgent || stale_after.is_some(),
            is_outdated: false,
            overtook: outgoing,
            unanswered: self.sent.map_or(0, |sent| sent.unanswered) + 1,
        });
        let (token, mode, lease) =
            (self.token.clone(), self.spec.mode, self.spec.options.first_lease());
        let op = Op::Acquire { token, mode, lease, wait, lingers: self.flags.lingers };
        cx.send(number, key, op, Delivery { stale_after, is_urgent });
    }

    /// The lease of a hand-over that names `request`, if the message can be trusted. It may be
    /// late, so the lease counts from when that request left.
    pub(super) fn reserved_lease(&self, request: RequestNumber, cx: &Context) -> Option<Lease> {
        let asked = self.newest(request)?.at;
        if !cx.config.backend.trusts_hand_over || cx.predates_change(asked) {
            return None;
        }
        let reserved = self.spec.options.first_lease().min(RESERVATION);
        Lease::reserved(&self.spec.options, asked, reserved, cx.now)
    }

    /// Counts an answer of any kind.
    pub(super) fn answered(&mut self, outcome: &Outcome) {
        if let Some(sent) = &mut self.sent {
            sent.unanswered = sent.unanswered.saturating_sub(1);
        }
        if took_effect(outcome) {
            self.trace = self.trace.max(Trace::Possible);
        }
    }

    /// Takes note of the oldest release or conversion that was unanswered when a refusal came.
    pub(super) fn may_have_overtaken(&mut self, outgoing: Option<OpId>) {
        if let Some(sent) = &mut self.sent {
            sent.overtook = [sent.overtook, outgoing].into_iter().flatten().min();
        }
    }

    /// Takes a refusal. If it `is_first`, that of a try ends the tries that it was for, and the
    /// next waiter then needs a request of its own.
    pub(super) fn found_busy(
        &mut self,
        request: &Request,
        busy: Busy,
        is_first: bool,
        cx: &mut Context,
    ) {
        let was_try = matches!(request.op, Op::Acquire { wait: Wait::No, .. });
        let queued = if was_try { self.queued() } else { Some(busy) };
        self.stage = queued.map_or(Stage::Ready, Stage::Queued);
        let next = match self.newest(request.id) {
            None => self.retry.due().unwrap_or(cx.now),
            Some(it) if it.is_outdated || (was_try && is_first && it.overtook.is_none()) => cx.now,
            Some(_) => cx.now + self.pause_after(&Busy { poll: busy.poll || was_try, ..busy }, cx),
        };
        self.retry = Retry::at(next);
    }

    /// Takes an answer that counts for nothing, and asks anew at `next`. It gives up its place, since
    /// a refusal from before says nothing of the lock now.
    pub(super) fn start_over(&mut self, next: Instant) {
        (self.stage, self.retry) = (Stage::Ready, Retry::at(next));
    }

    /// Takes a failure that trying again may mend.
    pub(super) fn failed(&mut self, request: &Request, error: Error, cx: &mut Context) {
        let is_news = self.owed_since().is_some_and(|since| since <= request.sent);
        if is_news && self.newest(request.id).is_some() {
            self.retry.failed(error, LONGEST_PAUSE, cx);
        } else if is_news {
            self.retry.fault = Some(error);
        }
    }

    pub(super) fn granted_too_late(&mut self, cx: &mut Context) {
        let error = Error::unavailable("the grant took longer to arrive than its lease");
        self.retry.failed(error, LONGEST_PAUSE, cx);
        self.trace = Trace::LateGrant;
    }

    /// The newest request, if it has this number.
    fn newest(&self, number: RequestNumber) -> Option<Sent> {
        self.sent.filter(|sent| sent.number == number)
    }

    fn pause_after(&mut self, busy: &Busy, cx: &mut Context) -> Duration {
        let mut pause = REFRESH;
        if busy.poll || busy.split {
            pause = self.poll_pause.mul_f32(0.5 + cx.random.f32() / 2.0);
            self.poll_pause = (self.poll_pause * 2).min(LONGEST_POLL);
        }
        if busy.split {
            // Two clients each have a minority of a quorum. If they gave theirs back at about the
            // same time, each would get the other's, so they pause for random numbers of round trips.
            pause = (pause + cx.round_trip.mul_f32(8.0 * cx.random.f32())).min(REFRESH);
        }
        busy.ask_in.map_or(pause, |sooner| sooner.min(pause))
    }
}
