//! The events that come from tasks and guards.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::context::{Context, Members, ReplyTo};
use super::ending::Ending;
use super::guard_state::{GuardState, Loss, Place};
use super::holder::Group;
use super::id::HoldId;
use super::lock::LockState;
use super::pending_op::{Caller, PendingOp};
use super::spec::{AcquireSpec, LeaseOptions, WaitPolicy};
use super::wait_queue::Waiter;
use super::watchers::{Watch, WatcherId};
use crate::error::{Error, Result};
use crate::protocol::fence::ServerFence;
use crate::protocol::reply::{Busy, Reply, Seniority};
use crate::protocol::request::{Detail, Grant, Mode, Op, RecordAction, Then, Transfer};
use crate::protocol::snapshot::{SeenWaiter, Snapshot};
use crate::protocol::token::{Flags, HolderToken};
use crate::telemetry::Event;

impl LockState {
    /// Starts an acquisition. The state that it returns learns the outcome, and must
    /// [`leave`](Self::leave) in the end.
    pub(crate) fn enter(
        &mut self,
        spec: AcquireSpec,
        policy: WaitPolicy,
        cx: &mut Context,
    ) -> Arc<GuardState> {
        let waiter = Waiter::new(spec, policy, cx);
        let guard = waiter.guard.clone();
        let is_contended = !self.queue.is_empty() || self.holds.exclude(&waiter.spec.hold);
        if self.nest_or_queue(waiter, cx) && is_contended {
            cx.report_routine(|| Event::Contended { key: self.key.clone() });
        }
        guard
    }

    /// Starts to take over the hold of a ticket, whose guard had `fence`.
    pub(crate) fn resume(
        &mut self,
        grant: Grant,
        fence: i64,
        spec: AcquireSpec,
        cx: &mut Context,
    ) -> Arc<GuardState> {
        let inherited = || grant.token.request_id().map(|id| id.to_owned().into());
        let spec = AcquireSpec { request_id: spec.request_id.or_else(inherited), ..spec };
        let to = cx.token(Flags::default(), spec.request_id());
        let lease = spec.hold.options.first_lease();
        let op = Op::Transfer { grant, to, lease, purpose: Transfer::Resume, has_details: false };
        let waiter = Waiter::new(spec, WaitPolicy::Forever, cx);
        let guard = waiter.guard.clone();
        let caller = Some(Caller::Resumes(waiter, fence));
        self.ops.start(PendingOp { caller, ..PendingOp::new(op, None, cx) });
        guard
    }

    /// Sends a request that has no bearing on this client's holds.
    /// A `limit` replaces the usual one on how long its caller waits.
    pub(crate) fn request_within(
        &mut self,
        op: Op,
        limit: Option<Duration>,
        caller: ReplyTo,
        cx: &mut Context,
    ) {
        if let Op::Record { action: RecordAction::Remove, .. } = op {
            cx.recovery.recent.forget_completions(&self.key);
        }
        let op = PendingOp::new(op, Some(caller), cx);
        let caller_leaves = limit.map_or(op.caller_leaves, |limit| cx.now + limit);
        self.ops.start(PendingOp { caller_leaves, ..op });
    }

    /// Ends a wait or a hold, whichever the guard has. Tells `caller` whether it still held the lock.
    pub(crate) fn leave(&mut self, guard: &GuardState, caller: Option<ReplyTo>, cx: &mut Context) {
        if self.is_writing(guard) {
            self.cancel_write(guard, cx);
        }
        let Ok(place) = self.find(guard) else {
            self.holds.end_stand_in(|stand_in| stand_in.rank == guard.rank, cx);
            self.queue.remove(guard.rank);
            let resumes = |op: &PendingOp| matches!(&op.caller, Some(Caller::Resumes(waiter, _)) if waiter.rank() == guard.rank);
            if let Some(op) = self.ops.find_transfer(resumes) {
                self.abandon(op, Error::closed(), cx);
            }
            return cx.reply(caller, Err(Error::lost()));
        };
        self.end_guard(place, None, cx);
        while self.admit_first_waiter(cx) {}
        if self.holds.get(place.hold).is_some_and(|hold| hold.holders.is_empty()) {
            self.put_away(place.hold, caller, cx);
        } else {
            cx.reply(caller, Ok(Reply::Done));
        }
    }

    /// Ends a guard because another member of its group was lost.
    pub(crate) fn leave_group(&mut self, guard: &GuardState, loss: Loss, cx: &mut Context) {
        if let Ok(place) = self.find(guard) {
            self.end_guard(place, Some(loss), cx);
        }
    }

    /// Leaves, and has the server keep the lock until `hold_for` after the guard's grant. With
    /// `None`, it keeps it until the lease runs out.
    pub(crate) fn leave_after(
        &mut self,
        guard: &GuardState,
        hold_for: Option<Duration>,
        caller: Option<ReplyTo>,
        cx: &mut Context,
    ) {
        if let Ok(place) = self.find(guard) {
            self.holds.update(place.hold, cx, |hold, cx| {
                let holder = hold.holders.get(place.holder)?;
                let until = match hold_for {
                    Some(hold_for) => holder.since + hold_for,
                    // A hold that was just handed over has yet to be renewed to its whole lease.
                    None => {
                        guard.valid_until().max(holder.since + hold.lease.next_length(holder.since))
                    }
                };
                hold.keep(until, holder.request_id.clone(), cx.now);
                Some(())
            });
        }
        self.leave(guard, caller, cx);
    }

    /// Lets a guard run out its lease, and returns how long that takes.
    pub(crate) fn stop_renewing(
        &mut self,
        guard: &GuardState,
        cx: &mut Context,
    ) -> Option<Duration> {
        let Place { hold, holder } = self.find(guard).ok()?;
        let end = self.holds.update(hold, cx, |hold, cx| hold.stop_renewing(holder, cx.now))??;
        Some(end - cx.now)
    }

    /// Has the server confirm the hold, and make it last at least `lease`.
    pub(crate) fn extend(
        &mut self,
        guard: &GuardState,
        lease: Duration,
        caller: ReplyTo,
        cx: &mut Context,
    ) -> Result<()> {
        let id = self.find(guard)?.hold;
        let renewal = self.holds.update(id, cx, |hold, cx| {
            // A successor that died would cost more than its own lease.
            hold.phase.end_turn(cx.now);
            hold.renewal(lease)
        });
        self.start_for_hold(id, renewal.ok_or_else(Error::lost)?, Some(caller), cx);
        Ok(())
    }

    /// Has a fixed or capped hold renewed like any other, while the rest of its group is awaited.
    pub(crate) fn suspend_end(&mut self, guard: &GuardState, cx: &mut Context) {
        self.set_group(guard, Group::Forming, cx);
    }

    /// Counts a fixed lease or a cap anew from now. Returns the lease to ask the server for.
    pub(crate) fn restart_span(
        &mut self,
        guard: &GuardState,
        options: &LeaseOptions,
        cx: &mut Context,
    ) -> Option<Duration> {
        let place = self.find(guard).ok()?;
        self.holds.update(place.hold, cx, |hold, cx| {
            hold.restart_span(place.holder, options, cx);
            options.span().map(|_| hold.lease.next_length(cx.now).min(options.first_lease()))
        })?
    }

    /// Has all of `group` released if this member is lost.
    pub(crate) fn tie(&mut self, guard: &GuardState, group: Members, cx: &mut Context) {
        self.set_group(guard, Group::Formed(group), cx);
    }

    /// Lets readers in. The guard stops counting as a writer's at once.
    pub(crate) fn downgrade(
        &mut self,
        guard: &GuardState,
        caller: ReplyTo,
        cx: &mut Context,
    ) -> Result<()> {
        check_can_convert(cx)?;
        let id = self.find_sole(guard)?;
        self.holds.set_mode(id, Mode::Read, cx);
        if self.holds.get(id).is_some_and(|hold| hold.keep.is_some()) {
            // The server is to keep it exclusive for longer anyway.
            cx.reply(Some(caller), Ok(Reply::Done));
        } else {
            self.convert(id, Mode::Read, Some(caller), cx);
        }
        Ok(())
    }

    /// Makes the only reader a writer. Tells `caller` that it is busy if there are others.
    pub(crate) fn upgrade(
        &mut self,
        guard: &GuardState,
        caller: ReplyTo,
        cx: &mut Context,
    ) -> Result<()> {
        check_can_convert(cx)?;
        let id = self.find(guard)?.hold;
        if self.holds.guards() > 1
            || self.holds.get(id).is_some_and(|hold| hold.phase.is_converting())
        {
            cx.reply(Some(caller), Ok(Reply::Busy(Busy::default())));
            return Ok(());
        }
        // The client's own lingering shares would count as other readers.
        for unused in self.holds.find(|hold| hold.holders.is_empty()) {
            self.end_hold(unused, Ending::Unneeded, None, cx);
        }
        self.convert(id, Mode::Write, Some(caller), cx);
        Ok(())
    }

    /// Moves the hold to a new token, which it returns for a ticket to carry.
    pub(crate) fn detach(
        &mut self,
        guard: &GuardState,
        caller: ReplyTo,
        cx: &mut Context,
    ) -> Result<HolderToken> {
        let id = self.find_sole(guard)?;
        let holder = self.holds.get(id).and_then(|hold| hold.holders.iter().next());
        let request_id = holder.and_then(|holder| holder.request_id.clone());
        let to = cx.token(Flags::default(), request_id.as_ref().map(|id| id.as_str()));
        self.end_hold(id, Ending::Detached(to.clone()), Some(caller), cx);
        Ok(to)
    }

    /// Releases a hold that was being detached, under whichever token it now has.
    pub(crate) fn cancel_detach(&mut self, ticket: &HolderToken, cx: &mut Context) {
        match self.ops.find_transfer(|op| op.transfers(ticket)) {
            Some(op) => self.abandon(op, Error::closed(), cx),
            None => self.disown(ticket, cx),
        }
    }

    /// Stores a leader's value and term beside its hold.
    pub(crate) fn proclaim(
        &mut self,
        guard: &GuardState,
        leader: Detail,
        caller: ReplyTo,
        cx: &mut Context,
    ) -> Result<()> {
        let id = self.find(guard)?.hold;
        let report = self.holds.update(id, cx, |hold, cx| {
            hold.details.set_leader(leader);
            hold.start_report(cx.now)
        });
        self.start_for_hold(id, report.flatten().ok_or_else(Error::lost)?, Some(caller), cx);
        Ok(())
    }

    /// Finds where a worker's permit stands among all, from its `place` of before or 0.
    pub(crate) fn rank(
        &mut self,
        guard: &GuardState,
        place: u64,
        caller: ReplyTo,
        cx: &mut Context,
    ) -> Result<()> {
        let hold = self.holds.get(self.find(guard)?.hold).ok_or_else(Error::lost)?;
        if cx.config.backend.has_queue {
            let op = Op::Roster { token: hold.grant.token.clone(), place };
            self.request_within(op, None, caller, cx);
        } else {
            let rank = self.holds.iter().filter(|other| other.id < hold.id).count() as u32;
            let workers = self.holds.iter().count() as u32;
            cx.reply(Some(caller), Ok(Reply::Seniority(Seniority { rank, workers, place })));
        }
        Ok(())
    }

    /// Ends a hold by recording that its job is done, for `remember` from now.
    pub(crate) fn complete(
        &mut self,
        guard: &GuardState,
        remember: Duration,
        retention: Duration,
        caller: ReplyTo,
        cx: &mut Context,
    ) -> Result<()> {
        let place = self.find(guard)?;
        // The record must not outlive the guard's data commands, so it is written as they are.
        if self.holds.get(place.hold).is_some_and(|hold| hold.first_write.is_some()) {
            return self.execute(
                guard,
                [].into(),
                Then::Complete { remember, retention },
                caller,
                cx,
            );
        }
        self.end_guard(place, None, cx);
        self.end_hold(place.hold, Ending::Completed { remember, retention }, Some(caller), cx);
        Ok(())
    }

    /// Tells `caller` when a job may have a record other than the `outdated` one. If it leaves before
    /// then, it must [`unwatch`](Self::unwatch).
    pub(crate) fn watch(
        &mut self,
        outdated: Option<ServerFence>,
        watch: Watch,
        caller: ReplyTo,
        cx: &mut Context,
    ) -> WatcherId {
        self.watchers.add(outdated, watch, caller, cx)
    }

    pub(crate) fn unwatch(&mut self, id: WatcherId) {
        self.watchers.remove(id);
    }

    /// When the server's grant of a guard's hold arrived.
    pub(crate) fn granted_at(&self, guard: &GuardState) -> Option<Instant> {
        Some(self.holds.get(guard.place()?.hold)?.granted)
    }

    /// The token with which this client stands in the server's queue, if it waits.
    pub(crate) fn first_in_line(&self) -> Option<HolderToken> {
        self.acquires.first().map(|acquire| acquire.token.clone())
    }

    /// Adds what this client knows better than the backend: the guards of its holds, and for a
    /// backend with no queue the holds themselves and the waiters.
    pub(crate) fn describe(&mut self, snapshot: &mut Snapshot, cx: &mut Context) {
        for seen in &mut snapshot.holds {
            if let Some(own) = self.holds.with_token(&seen.token).map(|hold| hold.seen(cx.now)) {
                // A leader counts only once the backend has it.
                let leader = seen.details.take().into_iter().flatten().filter(Detail::is_leader);
                let guards = own.details.into_iter().flatten().filter(|it| !it.is_leader());
                seen.details = Some(leader.chain(guards).collect());
                seen.held_for = seen.held_for.or(own.held_for);
            }
        }
        if cx.config.backend.has_queue {
            return;
        }
        snapshot.mode = self.holds.newest().map(|hold| hold.grant.mode).or(snapshot.mode);
        snapshot.holds.extend(self.holds.iter().map(|hold| hold.seen(cx.now)));
        for Waiter { spec, since, .. } in self.queue.iter() {
            let flags = Flags { permits: spec.hold.permits, ..Flags::default() };
            let (token, waited) = (cx.token(flags, spec.request_id()), Some(cx.now - *since));
            snapshot.waiters.push(SeenWaiter { token, mode: spec.hold.mode, waited });
        }
    }

    /// Fails the waiters with `error`, marks the guards lost, and releases what they held once
    /// their work has ended.
    pub(crate) fn close(&mut self, error: &Error, cx: &mut Context) {
        self.fail_waiters(error, cx);
        self.watchers.tell_all(&Err(error.clone()), cx);
        while let Some(id) = self.holds.newest().map(|hold| hold.id) {
            self.shut_down(id, cx);
        }
        self.holds.end_stand_in(|_| true, cx);
        self.fail_writes(error, cx);
        for op in self.ops.find(|op| !op.frees_lock()) {
            self.abandon(op, error.clone(), cx);
        }
        self.hurry_releases(cx);
    }

    /// Releases what no guard needs, since the process is about to end.
    pub(crate) fn exit(&mut self, cx: &mut Context) {
        self.stop_all_lingering(cx);
        self.hurry_releases(cx);
    }

    /// Those under way may be on a runtime that is about to stop.
    fn hurry_releases(&mut self, cx: &Context) {
        for op in self.ops.find(PendingOp::frees_lock) {
            self.ops.update(op, |op| op.retry.send_by(cx.now));
        }
    }

    /// Fails the callers that still wait, once nothing is left to send or time their requests.
    pub(crate) fn dismiss_callers(&mut self, error: &Error, cx: &mut Context) {
        for op in self.ops.find(|op| op.caller.is_some()) {
            self.ops.update(op, |op| op.tell(Err(error.clone()), cx));
        }
    }

    fn set_group(&mut self, guard: &GuardState, group: Group, cx: &mut Context) {
        if let Ok(place) = self.find(guard) {
            self.holds.update(place.hold, cx, |hold, cx| hold.set_group(place.holder, group, cx));
        }
    }

    pub(super) fn end_guard(&mut self, place: Place, loss: Option<Loss>, cx: &mut Context) {
        if let Some(holder) = self.holds.remove_holder(place, cx) {
            let held = cx.now - holder.since;
            cx.report_routine(|| Event::Released { key: self.key.clone(), held });
            holder.end(loss, cx);
        }
    }

    /// Where a guard is, if it still holds the lock.
    pub(super) fn find(&self, guard: &GuardState) -> Result<Place> {
        guard.place().filter(|place| self.holds.get(place.hold).is_some()).ok_or_else(Error::lost)
    }

    /// The hold of a guard that shares it with no other.
    fn find_sole(&self, guard: &GuardState) -> Result<HoldId> {
        let id = self.find(guard)?.hold;
        if self.holds.get(id).is_some_and(|hold| hold.holders.len() > 1) {
            return Err(Error::invalid(
                "its owner has other guards, and only a sole guard can be converted or detached",
            ));
        }
        Ok(id)
    }
}

fn check_can_convert(cx: &Context) -> Result<()> {
    if cx.config.backend.is_atomic {
        return Ok(());
    }
    Err(Error::unsupported("a quorum cannot convert a hold"))
}
