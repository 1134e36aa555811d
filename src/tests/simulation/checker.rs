//! The invariants. They are judged by what guards tell their users, and by the servers' data.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ahash::{AHashMap, AHashSet};
use smallvec::SmallVec;

use super::counter::Counters;
use super::excuses::{Excuse, Excuses};
use super::grace::Graces;
use super::order::Order;
use super::plan::{Feature, Features, MILLI, Micros, Plan, SECOND};
use super::process::{TokenId, lock_of, names, token_id};
use super::server::is_counter;
use super::world::{Event, World, trace};
use crate::error::{Error, ErrorKind};
use crate::protocol::reply::{Outcome, Reply};
use crate::protocol::request::{Grant, Mode, Op, Request, Then, Transfer};
use crate::state::{GuardState, HoldSpec, LEAST_FOR_SERVER, Loss, Verdict, WaitPolicy};

/// One acquisition, from its start until its task drops it.
pub struct Call {
    pub client: usize,
    pub lock: usize,
    pub state: Arc<GuardState>,
    /// What it asked for.
    pub hold: HoldSpec,
    /// A conversion changes this.
    pub mode: Mode,
    pub owner: Option<usize>,
    pub features: Features,
    pub since: Micros,
    /// It has neither a fixed lease nor a maximum hold.
    pub is_renewed: bool,
    /// It has the fence of a ticket.
    pub is_resumed: bool,
    /// That of its hold, once it is granted.
    pub token: Option<TokenId>,
    /// Its deadline at its last audit.
    pub audited_until: Option<Instant>,
    pub is_lost: bool,
    pub is_converting: bool,
    /// The guards that `lock_many` gave with it, which are lost together.
    pub group: Vec<u64>,
    /// Why it was allowed to overlap with another.
    pub excuse: Option<Excuse>,
}

impl Call {
    pub fn is_waiting_for(&self, client: usize, lock: usize) -> bool {
        (self.client, self.lock) == (client, lock)
            && !self.is_resumed
            && self.state.verdict().is_none()
    }

    pub fn can_share_with(&self, other: &Self) -> bool {
        self.mode == other.mode && self.mode != Mode::Write
    }

    pub fn nests_with(&self, other: &Self) -> bool {
        self.owner.is_some() && (self.client, self.owner) == (other.client, other.owner)
    }
}

#[derive(Clone, Default)]
struct History {
    /// The end of the last hold that `unlock_after` left.
    parked_until: Micros,
    highest_fence: i64,
    highest_write_fence: i64,
    /// The last time at which a guard or a ticket is known to have had the lock.
    busy_until: Micros,
}

#[derive(Default)]
pub struct Checker {
    pub calls: BTreeMap<u64, Call>,
    pub counters: Counters,
    pub excuses: Excuses,
    pub graces: Graces,
    pub order: Order,
    pub stepped_back: Micros,
    /// A call that starts later has met no fault.
    pub disturbed_until: Micros,
    /// Until when the job is on record as done, and which client did it.
    done: (Micros, usize),
    record_fence: u64,
    locks: Vec<History>,
    /// The holds that have had a guard, and whether the first was renewed.
    used: AHashMap<TokenId, bool>,
    refused: AHashSet<TokenId>,
    /// Holds that their clients have released or moved to another token.
    pub given_up: AHashSet<TokenId>,
    /// When a release was last sent for each token.
    released: AHashMap<TokenId, Micros>,
    /// Holds that are meant to outlast their guards, or are left to run out.
    kept: AHashSet<TokenId>,
}

impl Checker {
    pub fn new(plan: &Plan) -> Self {
        Self { locks: vec![History::default(); plan.job() + 1], ..Self::default() }
    }

    /// The features of the calls that a fault strikes. One that waits for a hold which
    /// `unlock_after` has left meets that feature too.
    pub fn features(&self, now: Micros, is_struck: impl Fn(&Call) -> bool) -> Features {
        let struck = self.calls.values().filter(|call| !call.is_lost && is_struck(call));
        struck.fold(Features::default(), |all, call| {
            let is_parked = now < self.locks[call.lock].parked_until;
            let met = Features::default().with(Feature::UnlockAfter, is_parked);
            all.union(call.features).union(met)
        })
    }
}

impl World {
    /// Takes note of new grants and losses, and checks exclusion and permits.
    pub fn check_guards(&mut self) {
        let (mut granted, mut held) = (SmallVec::<[u64; 8]>::new(), SmallVec::<[u64; 8]>::new());
        let mut lost = Vec::new();
        for (&id, call) in &mut self.checker.calls {
            self.clients[call.client].show_clock(self.now);
            if call.state.is_held() {
                assert!(!call.is_lost, "guard {id} is held again after its loss");
                granted.extend(call.token.is_none().then_some(id));
                held.push(id);
            } else if let Some(loss) = call.state.loss().filter(|_| !call.is_lost) {
                call.is_lost = true;
                // The server's copy outlasts the guard by the margin, and is left to run out.
                if matches!(loss, Loss::Expired | Loss::MaxHold) {
                    self.checker.kept.extend(call.token);
                }
                trace!(self, "guard {id} is lost: {loss:?}");
                let history = &mut self.checker.locks[call.lock];
                history.busy_until = history.busy_until.max(self.now + 60 * MILLI);
                let must_last = call.is_renewed && call.since >= self.checker.disturbed_until;
                lost.push((id, loss, call.is_renewed, must_last));
            }
        }
        for (id, loss, is_renewed, must_last) in lost {
            let is_fair = !must_last || self.has_unsure_commands(id);
            assert!(is_fair, "a renewed hold was lost with no fault: guard {id}, {loss:?}");
            match loss {
                Loss::Removed => self.check_removal(id),
                Loss::Expired if is_renewed => self.check_expiry(id),
                _ => {}
            }
        }
        // Guards that nest in a resumed one have its fence, so they come after it.
        granted.sort_by_key(|id| !self.checker.calls[id].is_resumed);
        granted.into_iter().for_each(|id| self.note_grant(id));

        let Checker { calls, locks, .. } = &mut self.checker;
        for lock in held.iter().map(|id| calls[id].lock) {
            locks[lock].busy_until = locks[lock].busy_until.max(self.now);
        }
        self.check_exclusion(&held);
        if !self.plan.audits_each_deadline {
            return;
        }
        for id in held {
            let call = self.checker.calls.get_mut(&id).unwrap();
            self.clients[call.client].show_clock(self.now);
            let deadline = call.state.valid_until();
            if call.audited_until.replace(deadline) != Some(deadline) {
                self.check_backing(id);
            }
        }
    }

    fn check_exclusion(&mut self, held: &[u64]) {
        // An excuse takes a look at the servers, so it is sought only when it is needed.
        if self.conflict(held).is_some() {
            let held: Vec<_> =
                held.iter().copied().filter(|&id| !self.excuses_overlap(id)).collect();
            self.conflict(&held).inspect(|conflict| panic!("{conflict}"));
        }
    }

    fn conflict(&self, held: &[u64]) -> Option<String> {
        let held: SmallVec<[_; 8]> = held.iter().map(|id| (id, &self.checker.calls[id])).collect();
        for (id, one) in &held {
            let mut weight = 0;
            for (other_id, other) in held.iter().filter(|(_, other)| other.lock == one.lock) {
                if !(one.can_share_with(other) || one.nests_with(other) || id == other_id) {
                    return Some(format!("two holders: guards {id} and {other_id}"));
                }
                weight += other.hold.permits.map_or(0, |permits| permits.weight);
            }
            if weight > self.plan.limits[1] {
                return Some(format!("too many permits are out: {weight}"));
            }
        }
        None
    }

    /// Checks the fence of a grant or an upgrade.
    pub fn check_fence(&mut self, id: u64, fence: i64) {
        let call = &self.checker.calls[&id];
        let History { highest_fence, highest_write_fence, .. } = self.checker.locks[call.lock];
        let floor = if call.mode == Mode::Write { highest_fence + 1 } else { highest_write_fence };
        if fence < floor {
            let excuse = self.fence_excuse(id, fence);
            let excuse = excuse
                .unwrap_or_else(|| panic!("a fence fell: guard {id} has {fence}, under {floor}"));
            self.totals.excused.fences.add(excuse);
        }
        let History { highest_fence, highest_write_fence, .. } = &mut self.checker.locks[call.lock];
        *highest_fence = fence.max(*highest_fence);
        if call.mode == Mode::Write {
            *highest_write_fence = fence.max(*highest_write_fence);
        }
    }

    /// Checks a guard against the servers, and does so again just before its deadline.
    pub fn audit(&mut self, id: u64) {
        if let Some(last_moment) = self.check_backing(id).filter(|&at| at > self.now) {
            self.schedule(last_moment - self.now, Event::Audit { guard: id });
        }
    }

    /// Checks that a guard's hold is on the servers. Returns its last moment, if it is still held.
    fn check_backing(&mut self, id: u64) -> Option<Micros> {
        let call = self.checker.calls.get(&id)?;
        let process = &self.clients[call.client];
        process.show_clock(self.now);
        call.state.is_held().then_some(())?;
        let last_moment = process.true_time(call.state.valid_until()) - 1;
        let (lock, token) = (call.lock, call.token?);
        assert!(self.is_backed(id), "a guard outlasts its hold: guard {id}");
        // A later renewal could mend this before it shows, but the guard must not need one.
        if self.servers.len() == 1 && !self.was_struck(id) {
            let lasts = self.servers[0].has_hold_at(lock, token, self.now, last_moment);
            assert!(lasts, "a guard outlasts its key: guard {id}");
        }
        Some(last_moment)
    }

    /// Checks the error of a call that began at `since`.
    pub fn check_error(&self, error: &Error, since: Micros) {
        let is_fair = match error.kind() {
            ErrorKind::Unavailable | ErrorKind::Overloaded | ErrorKind::Recovering => {
                since < self.checker.disturbed_until
            }
            kind => matches!(kind, ErrorKind::Lost | ErrorKind::Deadlock | ErrorKind::Invalid),
        };
        assert!(is_fair, "a call failed with no fault: {:?}, {error}", error.kind());
    }

    /// Checks that a waiter is not turned away without a reason.
    pub fn check_verdict(&self, id: u64, policy: WaitPolicy, verdict: &Verdict) {
        let call = &self.checker.calls[&id];
        let has_reason = match (verdict, policy) {
            (Verdict::Granted(_), _) | (Verdict::Busy, WaitPolicy::Try) => true,
            (Verdict::Busy, WaitPolicy::For(wait) | WaitPolicy::WhileServerWorks(wait)) => {
                self.has_lasted(call.since, wait)
            }
            (Verdict::Busy, WaitPolicy::Step { busy, .. }) => self.has_lasted(call.since, busy),
            (Verdict::Busy, _) => false,
            (Verdict::Failed(error), _) if error.kind() == ErrorKind::Deadlock => {
                call.owner.is_some() && call.mode == Mode::Write
            }
            (Verdict::Failed(error), _) => {
                // The step that ends a call can have too little time left. The call is judged whole.
                let is_rushed =
                    matches!(policy, WaitPolicy::Step { limit, .. } if limit < LEAST_FOR_SERVER);
                if !is_rushed {
                    self.check_error(error, self.now);
                }
                matches!(
                    error.kind(),
                    ErrorKind::Unavailable | ErrorKind::Overloaded | ErrorKind::Recovering
                )
            }
        };
        assert!(has_reason, "a waiter is turned away: guard {id}, {policy:?}, {verdict:?}");
    }

    /// By a client's clock, which may be 1 % fast.
    pub fn has_lasted(&self, since: Micros, wait: Duration) -> bool {
        u128::from(self.now - since + 2) * 101 / 100 >= wait.as_micros()
    }

    /// Checks that the job is not on record as done, now that an attempt at it is due.
    pub fn check_due(&mut self, id: u64) {
        let (done_until, client) = self.checker.done;
        if self.now < done_until {
            let excuse = self.record_excuse(client).or(self.excuse_of(id));
            self.totals.excused.jobs.add(excuse.expect("a job that is done is due"));
        }
    }

    /// Checks that a hold with no guard is given up as soon as its client hears of a recall.
    pub fn check_recall(&self, token: TokenId) {
        let Checker { calls, used, given_up, .. } = &self.checker;
        let is_idle =
            used.get(&token) == Some(&true) && calls.values().all(|it| it.token != Some(token));
        let must_go = is_idle && self.plan.faults.is_empty();
        assert!(!must_go || given_up.contains(&token), "a recalled hold is kept: {token:?}");
    }

    /// Checks that a token is released again if a quorum's server may have granted it since.
    pub fn check_late_answer(&self, requests: &[Request], outcomes: &[Outcome]) {
        for (request, outcome) in requests.iter().zip(outcomes) {
            if let (Op::Acquire { token, .. }, Ok(Reply::Granted(..)))
            | (
                Op::Transfer { to: token, purpose: Transfer::Resume, .. },
                Ok(Reply::Confirmed(_)),
            ) = (&request.op, outcome)
                && let Some(&at) = self.checker.released.get(&token_id(token))
            {
                assert!(at == self.now, "a late grant is not undone: {:?}", token_id(token));
            }
        }
    }

    pub fn note_sent(&mut self, request: &Request) {
        if let Op::Release { token, .. } = &request.op {
            self.checker.released.insert(token_id(token), self.now);
        }
        if let Op::Acquire { token, lingers, .. } = &request.op {
            self.note_asked(token_id(token), *lingers);
        }
        if let Op::Release { token, .. }
        | Op::Transfer { grant: Grant { token, .. }, .. }
        | Op::Execute { grant: Grant { token, .. }, then: Then::Release, .. } = &request.op
        {
            self.checker.given_up.insert(token_id(token));
        }
    }

    /// Takes note of the outcome that a client gets, which on a quorum is that of the vote.
    pub fn note_answered(&mut self, request: &Request, outcome: &Outcome) {
        let (Op::Acquire { token, .. }, Ok(reply)) = (&request.op, outcome) else { return };
        self.checker.refused.extend(matches!(reply, Reply::Busy(_)).then(|| token_id(token)));
        self.note_reply(token_id(token), lock_of(&request.key), reply);
    }

    pub fn note_served(&mut self, request: &Request, outcome: &Outcome) {
        let lock = lock_of(&request.key);
        match (&request.op, outcome) {
            (Op::Transfer { grant, to, lease, purpose, .. }, _) if *purpose != Transfer::Resume => {
                self.checker.kept.insert(token_id(to));
                // A quorum's server that never granted the old token keeps it until it lapses.
                if self.servers.len() > 1 && matches!(outcome, Ok(Reply::NotHeld)) {
                    self.checker.kept.insert(token_id(&grant.token));
                }
                if let (Transfer::Park, Ok(Reply::Confirmed(_))) = (purpose, outcome) {
                    self.checker.locks[lock].parked_until = self.now + lease.as_micros() as Micros;
                }
                let left = self.servers[0].inspect(lock, self.now).holds.pop();
                let left = left.and_then(|hold| hold.lease_left).unwrap_or(*lease);
                let until = &mut self.checker.locks[lock].busy_until;
                *until = (self.now + left.as_micros() as Micros).max(*until);
            }
            (Op::Complete { grant, remember, .. }, Ok(Reply::Confirmed(_)))
            | (
                Op::Execute { grant, then: Then::Complete { remember, .. }, .. },
                Ok(Reply::Executed(_)),
            ) if self.checker.record_fence < grant.fence => {
                self.checker.record_fence = grant.fence;
                self.checker.excuses.note_new_record(matches!(request.op, Op::Execute { .. }));
                // A client that writes the record again counts what is left on its own clock.
                let remember = remember.as_micros() as Micros * 99 / 100;
                let until = (self.now + remember).saturating_sub(2 * MILLI);
                self.checker.done = (until, token_id(&grant.token).0);
            }
            _ => {}
        }
    }

    /// Checks that the servers have nothing left: at once after a calm run, and otherwise once
    /// every lease and record has had time to run out.
    pub fn check_leftovers(&mut self) {
        for server in &mut self.servers {
            for lock in (0..=self.plan.job()).filter(|_| self.plan.faults.is_empty()) {
                let seen = server.inspect(lock, self.now);
                let mut holders = seen.holds.iter().map(|it| token_id(&it.token));
                let mut waiters = seen.waiters.iter().map(|it| token_id(&it.token));
                let may_stay = |token| self.checker.kept.contains(&token);
                // A quorum's minority may have only queued a hold that the rest granted.
                let is_clean = holders.all(may_stay)
                    && waiters.all(|token| self.plan.has(Feature::Quorum) && may_stay(token));
                assert!(is_clean, "something is left behind: {seen:?}");
            }
            for key in server.keys(self.now + self.checker.stepped_back + 20 * SECOND) {
                let may_stay = is_counter(&key)
                    || key == names().grace_record(0)
                    || key.starts_with(b"count:");
                assert!(may_stay, "a key never expires: {}", key.escape_ascii());
            }
        }
    }

    fn note_grant(&mut self, id: u64) {
        let call = self.checker.calls.get_mut(&id).unwrap();
        let token = (call.client, call.state.hold_serial().expect("a guard shows its hold"));
        let Some(Verdict::Granted(fence)) = call.state.verdict() else {
            panic!("it was not granted")
        };
        let is_first = !self.checker.used.contains_key(&token);
        // A guard that nests in a hold which is about to end may come too late to renew it.
        call.is_renewed &= *self.checker.used.entry(token).or_insert(call.is_renewed);
        call.token = Some(token);
        call.features = call.features.with(Feature::TimedWait, false);

        let call = &self.checker.calls[&id];
        trace!(
            self,
            "guard {id} holds lock {} as {:?}, {token:?}, fence {fence}", call.lock, call.mode
        );
        self.totals.server_grants += u64::from(is_first && !call.is_resumed);
        self.totals.after_wait += u64::from(is_first && self.checker.refused.contains(&token));
        self.totals.local_passes += u64::from(!is_first);
        self.totals.digest = self.totals.digest.rotate_left(7) ^ self.now ^ fence.cast_unsigned();

        let is_outer = |(&other_id, other): (&u64, &Call)| {
            other_id != id && other.nests_with(call) && other.token == call.token
        };
        let is_new = !call.is_resumed && !self.checker.calls.iter().any(is_outer);
        self.check_promptness(call);
        if is_new && call.mode != Mode::Permit {
            self.check_fence(id, fence);
        }
        if is_new {
            self.check_admission(id);
        }
        let delay = self.rng.u64(..500 * MILLI);
        self.schedule(delay, Event::Audit { guard: id });
    }

    /// Waiters ask again each second, which would hide a hand-over or a recall that went missing.
    fn check_promptness(&self, call: &Call) {
        let is_polled = self.servers.len() > 1 || self.plan.shares_name;
        let others = self.checker.calls.values().filter(|it| it.lock == call.lock && !it.is_lost);
        if self.plan.faults.is_empty()
            && !is_polled
            && others.filter(|it| it.token.is_some()).count() == 1
        {
            let idle =
                self.now.saturating_sub(call.since.max(self.checker.locks[call.lock].busy_until));
            assert!(
                idle < 150 * MILLI + 20 * self.plan.latency,
                "a call waited for an unused lock: {idle} µs"
            );
        }
    }

    /// Forgets a call that its task has dropped.
    pub fn note_end(&mut self, id: u64) {
        let Some(call) = self.checker.calls.remove(&id) else { return };
        trace!(self, "guard {id} is dropped");
        call.excuse.into_iter().for_each(|excuse| self.totals.excused.overlaps.add(excuse));
        if call.token.is_some() {
            let until = &mut self.checker.locks[call.lock].busy_until;
            *until = self.now.max(*until);
        }
    }
}
