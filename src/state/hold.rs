//! One grant from the server, and the guards that use it.

use std::time::{Duration, Instant};

use super::context::Context;
use super::details::Details;
use super::guard_state::{Place, SharedValidity};
use super::holder::{Group, Holders, LocalHolder, Tenure};
use super::id::{HoldId, HolderId, OpId};
use super::lease::{Lease, Suspended, padded, usable};
use super::maps::SmallMap;
use super::phase::Phase;
use super::spec::{AcquireSpec, HoldSpec, LeaseOptions};
use super::turn::{Linger, Turn};
use super::wait_queue::Waiter;
use crate::clock::{earliest, is_due};
use crate::owner::RequestId;
use crate::protocol::fence::{ServerFence, WRITERS_PER_GRANT, full_fence};
use crate::protocol::grace::ServerTime;
use crate::protocol::reply::Demand;
use crate::protocol::request::{Grant, Mode, Op};
use crate::protocol::snapshot::SeenHold;

#[derive(Debug)]
pub(super) struct Hold {
    pub id: HoldId,
    pub grant: Grant,
    /// The kind of hold that it is. The lease in it is the longest that the server was asked for.
    pub spec: HoldSpec,
    pub lease: Lease,
    /// The server's time when it last said that it has the hold.
    pub confirmed: ServerTime,
    /// When the last guard left, unless the server has confirmed the hold since.
    pub unconfirmed_use: Option<Instant>,
    /// When the first data commands of its present guards left, once some have run. Nested guards
    /// build on each other's.
    pub first_write: Option<Instant>,
    pub standing: Standing,
    pub phase: Phase,
    pub holders: Holders,
    pub details: Details,
    pub keep: Option<Box<Keep>>,
    /// The pending operations that end with it.
    pub ops: SmallMap<OpId, ()>,
    /// What its guards see of the lease.
    validity: SharedValidity,
    pub granted: Instant,
    /// The grant's fence before a downgrade, which its guards keep.
    pub former_fence: Option<ServerFence>,
    /// How many writers have had a fence from its grant.
    fences_used: u16,
}

/// Whether the server is taken to have a hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Trusted,
    /// The server may have lost data, and the hold is being reclaimed. Its guards go on meanwhile,
    /// since nobody else can get the lock in a grace.
    InDoubt,
}

/// What `unlock_after` asked for: the server is to keep the lock after the hold's last guard goes.
#[derive(Debug)]
pub(super) struct Keep {
    pub until: Instant,
    /// That of the guard that asked.
    pub request_id: Option<RequestId>,
}

/// What is due for a hold.
pub(super) struct Upkeep {
    pub should_downgrade: bool,
    pub renewal: Option<Op>,
    pub report: Option<Op>,
}

impl Hold {
    pub(super) fn new(
        grant: Grant,
        spec: HoldSpec,
        lease: Lease,
        (demand, confirmed): (Demand, ServerTime),
        cx: &mut Context,
    ) -> Self {
        let turn = Turn::new(&spec.options, demand, cx);
        let phase = match demand == Demand::None && Linger::applies(&spec.options, cx) {
            true => Phase::Lingering(turn, Linger::new(lease.granted_in_full())),
            false => Phase::InTurn(turn),
        };
        let mut hold = Self {
            id: HoldId::of(&grant.token),
            confirmed: confirmed.max(grant.fence),
            unconfirmed_use: None,
            first_write: None,
            standing: Standing::Trusted,
            validity: SharedValidity::new(lease.validity()),
            grant,
            spec,
            lease,
            phase,
            holders: Holders::default(),
            details: Details::default(),
            keep: None,
            ops: SmallMap::default(),
            granted: cx.now,
            former_fence: None,
            fences_used: 0,
        };
        hold.roll(cx);
        hold
    }

    /// When the hold must be given up for lost, unless it is renewed first.
    pub(super) fn expires(&self, cx: &Context) -> Instant {
        self.lease.deadline() - cx.config.backend.clock.timer_lead()
    }

    pub(super) fn next_deadline(&self, cx: &Context) -> Option<Instant> {
        earliest([
            Some(self.expires(cx)),
            self.renew_at(cx),
            self.downgrade_at(cx),
            self.stops_lingering_at(cx),
            self.report_at(cx),
        ])
    }

    /// How long the server may keep it from now.
    pub(super) fn lasts(&self, now: Instant) -> Duration {
        (self.lease.deadline() - now).max(self.lease.length())
    }

    /// Has the server keep it until `until`, even if its guards go before then.
    pub(super) fn keep(&mut self, until: Instant, request_id: Option<RequestId>, now: Instant) {
        let until = self.keep.as_ref().map_or(until, |earlier| earlier.until.max(until));
        self.keep = Some(Box::new(Keep { until, request_id }));
        self.phase.end_turn(now);
    }

    /// Lets a guard run out the lease that it has. Returns when that is over on the server.
    pub(super) fn stop_renewing(&mut self, id: HolderId, now: Instant) -> Option<Instant> {
        self.phase.end_turn(now);
        let (length, validity) = (self.lease.length(), self.lease.validity());
        let holder = self.holders.get_mut(id)?;
        // A hold that was just handed over has yet to be renewed to its whole lease.
        holder.needs_until = Some(holder.since + length * 9 / 10);
        let known = validity.deadline.min(now + validity.horizon);
        Some((known + (length - usable(length))).max(holder.since + length))
    }

    /// Whether a task can have this hold with no word to the server, once no guard is in its way.
    pub(super) fn can_pass_to(&self, waiter: &Waiter, cx: &Context) -> bool {
        let wanted = &waiter.spec.hold;
        let is_in_turn = self.phase.turn().is_some_and(|it| cx.now < it.ends_for(waiter.rank()));
        match (self.grant.mode, wanted.mode) {
            // If the readers outlast the turn, the hold is downgraded to let in other clients'.
            (Mode::Write, Mode::Read) => {
                is_in_turn && cx.config.backend.is_atomic && self.spec.options == wanted.options
            }
            (Mode::Write, _) if self.fences_used == WRITERS_PER_GRANT => false,
            (Mode::Permit, _) if !self.holders.is_empty() => false,
            (held, wanted_mode) => {
                held == wanted_mode
                    && self.spec.serves(wanted)
                    && (is_in_turn || self.can_be_reused(cx))
            }
        }
    }

    /// From when a task that waits for this hold should ask the server instead, if ever.
    pub(super) fn outwaited_at(&self, waiter: &Waiter, cx: &Context) -> Option<Instant> {
        let is_certain = self.phase.lingers() && self.can_pass_to(waiter, cx);
        (!is_certain).then(|| self.phase.outwaited_at(waiter.rank()))
    }

    /// The fence for the next task: a new one for a writer, the last writer's for a reader.
    pub(super) fn next_fence(&mut self, mode: Mode) -> i64 {
        self.fences_used += u16::from(mode == Mode::Write);
        full_fence(self.grant.fence, self.fences_used.saturating_sub(1))
    }

    pub(super) fn add_holder(
        &mut self,
        waiter: Waiter,
        fence: i64,
        is_shown: bool,
        cx: &mut Context,
    ) -> HolderId {
        let Waiter { guard, spec: AcquireSpec { hold: wanted, owner, request_id }, .. } = waiter;
        if self.holders.is_empty() && wanted.options.can_pass() {
            self.lease.pass_to(wanted.options.lease, cx.now);
        }
        let tenure = if self.holders.is_empty() {
            Tenure::First
        } else if wanted.options.renewed && self.lease.is_fixed() {
            self.change_lease(cx, |lease| lease.suspend(Suspended::Fixed, true, cx.now));
            Tenure::Renewing
        } else {
            Tenure::Joined
        };
        // Only a writer's age can be told from its fence.
        let token_says_all = self.grant.mode == Mode::Write
            && self.holders.is_empty()
            && !self.details.have_guards()
            && self.grant.token.request_id() == request_id.as_ref().map(|id| id.as_str());
        if is_shown && !token_says_all {
            self.details.changed(cx.now);
        }
        if let Some(turn) = self.phase.turn_mut() {
            turn.last_admission = cx.now;
        }
        self.phase.linger_mut().map(Linger::used);

        let id = cx.next();
        if self.holders.is_empty() {
            self.validity.reset(self.lease.validity());
        }
        guard.admit(fence, self.validity.clone(), Some(Place { hold: self.id, holder: id }));
        cx.effects.wakes.push(guard.clone());
        let (mode, since, group) = (wanted.mode, cx.now, Group::None);
        let holder = LocalHolder {
            guard,
            mode,
            owner,
            request_id,
            since,
            group,
            tenure,
            is_shown,
            needs_until: None,
        };
        self.holders.insert(id, holder);
        id
    }

    /// Shows a nested guard in place of the one that it was shown as. Returns whether it is here.
    pub(super) fn show(&mut self, id: HolderId, now: Instant) -> bool {
        let Some(holder) = self.holders.get_mut(id) else { return false };
        holder.is_shown = true;
        self.details.show(id, holder, true, now);
        true
    }

    pub(super) fn remove_holder(&mut self, id: HolderId, cx: &Context) -> Option<LocalHolder> {
        if matches!(self.holders.get(id)?.group, Group::Forming) {
            self.set_group(id, Group::None, cx);
        }
        let holder = self.holders.remove(id)?;
        self.unconfirmed_use = Some(cx.now);
        self.first_write.take_if(|_| self.holders.is_empty());
        if holder.tenure == Tenure::Renewing {
            self.change_lease(cx, |lease| lease.suspend(Suspended::Fixed, false, cx.now));
        }
        if holder.is_shown {
            self.details.show(id, &holder, false, cx.now);
        }
        self.phase.linger_mut().map(Linger::used);
        Some(holder)
    }

    pub(super) fn set_group(&mut self, id: HolderId, group: Group, cx: &Context) {
        let Some(holder) = self.holders.get_mut(id) else { return };
        let is_forming = matches!(group, Group::Forming);
        if matches!(std::mem::replace(&mut holder.group, group), Group::Forming) != is_forming {
            let is_first = holder.tenure == Tenure::First;
            let ends = if is_first { Suspended::FixedAndCap } else { Suspended::Fixed };
            self.change_lease(cx, |lease| lease.suspend(ends, is_forming, cx.now));
        }
    }

    /// Counts a guard's fixed lease or cap anew from now, once its group has formed.
    pub(super) fn restart_span(&mut self, id: HolderId, options: &LeaseOptions, cx: &Context) {
        let is_first = self.holders.get(id).is_some_and(|it| it.tenure == Tenure::First);
        if let Some(max_hold) = options.max_hold.filter(|_| is_first) {
            self.lease.restart_cap(max_hold, cx.now);
        }
        self.cover(options, cx);
        self.set_group(id, Group::None, cx);
    }

    /// Makes the lease good for one more acquisition. Returns `false` if it has run out.
    pub(super) fn cover(&mut self, options: &LeaseOptions, cx: &Context) -> bool {
        if *options != self.spec.options {
            self.phase.end_turn(cx.now);
        }
        self.change_lease(cx, |lease| lease.cover(options, cx.now))
    }

    /// Changes the lease. Returns `false` if a guard may already have seen its deadline pass.
    pub(super) fn change_lease(&mut self, cx: &Context, change: impl FnOnce(&mut Lease)) -> bool {
        let before = self.lease.validity();
        change(&mut self.lease);
        self.roll(cx);
        let after = self.lease.validity();
        after == before
            || self.holders.is_empty()
            || self.validity.prolong(after, cx.config.backend.clock)
    }

    /// Starts what is due. `next` is the client's next waiter.
    pub(super) fn start_upkeep(&mut self, next: Option<&Waiter>, cx: &Context) -> Upkeep {
        if is_due(self.stops_lingering_at(cx), cx.now) {
            self.phase.stop_lingering();
        }
        // Other clients' readers stay out for as long as the next waiter is within the turn.
        if is_due(self.downgrade_at(cx), cx.now)
            && let Some(turn) = self.phase.turn_mut()
        {
            turn.stay_exclusive_for(next.map(Waiter::rank));
        }
        Upkeep {
            should_downgrade: is_due(self.downgrade_at(cx), cx.now),
            report: is_due(self.report_at(cx), cx.now).then(|| self.start_report(cx.now)).flatten(),
            renewal: is_due(self.renew_at(cx), cx.now).then(|| self.start_renewal(cx.now)),
        }
    }

    /// The request that makes it last `lease`.
    pub(super) fn renewal(&mut self, lease: Duration) -> Op {
        self.spec.options.lease = self.spec.options.lease.max(lease);
        let (has_details, lingers) = (self.details.exist(), self.phase.lingers());
        Op::Renew { grant: self.grant.clone(), lease, has_details, lingers }
    }

    /// The request that has the server keep it as long as its guards count on, or a renewal would.
    pub(super) fn reclaim(&self, now: Instant) -> Op {
        let lease = self.lease.next_length(now).max(padded(self.lease.deadline() - now));
        let (confirmed, any_fence) = (self.confirmed, self.phase.is_converting());
        Op::Reclaim { grant: self.grant.clone(), lease, confirmed, any_fence }
    }

    pub(super) fn release(&self, is_awaited: bool) -> Op {
        let (token, has_details) = (self.grant.token.clone(), self.details.exist());
        let write_fence =
            (is_awaited && self.grant.mode == Mode::Write).then_some(self.grant.fence);
        Op::Release { token, has_details, confirmed: Some(self.confirmed), write_fence }
    }

    /// Starts a report of its details, if there is news.
    pub(super) fn start_report(&mut self, now: Instant) -> Option<Op> {
        let (age, lease) = (now - self.granted, self.lease.next_length(now));
        let changes = self.details.report(&self.grant, &self.holders, age, lease, now)?;
        Some(Op::Describe { token: self.grant.token.clone(), changes: changes.into() })
    }

    pub(super) fn start_conversion(&mut self, to: Mode, now: Instant) -> Op {
        self.phase.start_conversion(now);
        Op::Convert { grant: self.grant.clone(), to }
    }

    /// Takes on the mode and fence that the server gave it.
    pub(super) fn converted(&mut self, mode: Mode, fence: ServerFence, now: Instant) {
        self.former_fence = (mode == Mode::Read).then_some(self.grant.fence);
        self.grant = Grant { token: self.grant.token.clone(), fence, mode };
        (self.granted, self.fences_used, self.confirmed) = (now, 0, self.confirmed.max(fence));
        self.details.changed(now);
    }

    /// The hold as a backend would describe it, with every guard.
    pub(super) fn seen(&self, now: Instant) -> SeenHold {
        let guards = self.holders.shown_after(None).map(|(id, holder)| holder.detail(id));
        let validity = self.lease.validity();
        SeenHold {
            token: self.grant.token.clone(),
            fence: (self.grant.mode != Mode::Permit).then_some(self.grant.fence),
            lease_left: Some((validity.deadline - now).min(validity.horizon)),
            held_for: Some(now - self.granted),
            details: Some(self.details.leader().cloned().into_iter().chain(guards).collect()),
        }
    }

    fn start_renewal(&mut self, now: Instant) -> Op {
        self.lease.start_renewal();
        if let Some(linger) = self.phase.linger_mut() {
            linger.looked(now);
        }
        self.renewal(self.lease.next_length(now))
    }

    fn stops_lingering_at(&self, cx: &Context) -> Option<Instant> {
        let linger = self.phase.linger()?;
        let look_overdue = linger.look_overdue_at(cx).filter(|_| self.lease.renew_at().is_none());
        earliest([linger.idle_since.map(|since| since + self.spec.options.linger), look_overdue])
    }

    /// A holder whose key was removed gives out stale fences, so a hold that may have missed a
    /// renewal is not reused.
    fn can_be_reused(&self, cx: &Context) -> bool {
        self.phase.lingers() && cx.now + self.lease.length() / 2 <= self.lease.deadline()
    }

    fn renew_at(&self, cx: &Context) -> Option<Instant> {
        let is_served = |it: &LocalHolder| is_due(it.needs_until, self.lease.deadline());
        if !self.holders.is_empty() && self.holders.iter().all(is_served) {
            return None;
        }
        let (length, is_unused) = (self.spec.options.linger, self.holders.is_empty());
        let look = self.phase.linger().map(|it| it.look_at(length, is_unused, cx.now));
        self.lease.renew_at().map(|renewal| look.map_or(renewal, |look| look.min(renewal)))
    }

    fn report_at(&self, cx: &Context) -> Option<Instant> {
        self.details.due().filter(|_| cx.config.backend.has_queue)
    }

    fn downgrade_at(&self, cx: &Context) -> Option<Instant> {
        let is_too_strong = self.grant.mode == Mode::Write
            && self.holders.writers() == 0
            && !self.holders.is_empty();
        let can_change = cx.config.backend.is_atomic && self.keep.is_none();
        self.phase.downgrade_at().filter(|_| is_too_strong && can_change)
    }

    fn roll(&mut self, cx: &Context) {
        if !cx.config.backend.needs_renewal {
            self.lease.roll(cx.now);
        }
    }
}
