//! What the tasks do: random jobs with the features that the plan has chosen.

use std::pin::pin;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::select;

use super::plan::{Feature, Features, MILLI, Plan, SECOND, pick, up_to};
use super::process::key;
use super::task::{Guard, Handle, Task, Wish};
use crate::handle::steps::{Held, Steps};
use crate::multi::Taking;
use crate::once::{self, Found};
use crate::protocol::fence::{full_fence, server_fence};
use crate::protocol::reply::Reply;
use crate::protocol::request::{Grant, Mode, Op, Then, Transfer};
use crate::protocol::token::Permits;
use crate::state::{HoldSpec, LeaseOptions, WaitPolicy};

/// One use of a lock, with its own random numbers.
struct Job {
    task: Task,
    rng: Rng,
    wish: Wish,
    policy: WaitPolicy,
}

pub async fn work(task: Task, mut rng: Rng) {
    let Plan { jobs_per_task, long_odds, pause, .. } = task.world.borrow().plan;
    for _ in 0..jobs_per_task {
        let longest = if rng.u32(..2 * long_odds) == 0 { 4 * SECOND } else { pause };
        task.sleep(up_to(&mut rng, longest)).await;
        let job = Job::new(&task, &task.world.borrow().plan, rng.fork());
        if job.uses(Feature::Cancel) {
            select(pin!(job.run()), pin!(task.sleep(up_to(&mut rng, SECOND)))).await;
        } else {
            job.run().await;
        }
    }
}

impl Job {
    fn new(task: &Task, plan: &Plan, mut rng: Rng) -> Self {
        use Feature::*;
        let mut features = Features::default();
        for &feature in &plan.features {
            let is_on =
                matches!(feature, Turns | Writes | Quorum) || rng.u8(..plan.feature_odds) < 2;
            features = features.with(feature, is_on);
        }
        // Each of these rules out the features after it.
        let kinds: [(_, &[_]); 5] = [
            (
                Once,
                &[
                    Permits,
                    ManyLocks,
                    Readers,
                    Conversion,
                    Ticket,
                    Owners,
                    Linger,
                    Turns,
                    UnlockAfter,
                ],
            ),
            (Permits, &[ManyLocks, Readers, Conversion, Ticket, Owners, Linger, UnlockAfter]),
            (ManyLocks, &[Readers, Conversion, Ticket, Owners, UnlockAfter, Extend]),
            (Ticket, &[Readers, Conversion, UnlockAfter]),
            (FixedLease, &[MaxHold]),
        ];
        for (kind, others) in kinds {
            if features.has(kind) {
                features = others.iter().fold(features, |rest, &other| rest.with(other, false));
            }
        }
        let options = LeaseOptions {
            lease: pick(&mut rng, &plan.leases),
            renewed: !features.has(FixedLease),
            max_hold: features.has(MaxHold).then(|| Duration::from_millis(rng.u64(200..3000))),
            linger: if features.has(Linger) { plan.linger } else { Duration::ZERO },
            takes_turns: !features.has(Once),
        };
        // The library ignores these two on a hold with an end, so no fault can meet them there.
        if options.span().is_some() {
            features = features.with(Linger, false).with(Turns, false);
        }
        let (weight, limit) = (rng.u32(1..=2), pick(&mut rng, &plan.limits));
        let (lock, mode) = match () {
            () if features.has(Once) => (plan.job(), Mode::Write),
            () if features.has(Permits) => (plan.semaphore(), Mode::Permit),
            () if features.has(Readers) => (rng.usize(..plan.locks), Mode::Read),
            () => (rng.usize(..plan.locks), Mode::Write),
        };
        let permits = (mode == Mode::Permit).then_some(self::Permits { weight, limit });
        let wait = Duration::from_micros(up_to(&mut rng, 3 * SECOND));
        let policy = match features.has(TimedWait) {
            true => pick(
                &mut rng,
                &[WaitPolicy::Try, WaitPolicy::For(wait), WaitPolicy::WhileServerWorks(wait)],
            ),
            false => WaitPolicy::Forever,
        };
        let owner = features.has(Owners).then(|| rng.usize(..2));
        let request_id = (rng.u8(..4) == 0).then(|| rng.u8(..3));
        let wish =
            Wish { lock, hold: HoldSpec { mode, options, permits }, owner, request_id, features };
        Self { task: task.clone(), rng, wish, policy }
    }

    fn uses(&self, feature: Feature) -> bool {
        self.wish.features.has(feature)
    }

    async fn run(mut self) -> Option<()> {
        if self.uses(Feature::Once) {
            return self.run_once().await;
        } else if self.uses(Feature::ManyLocks) {
            return self.lock_many().await;
        }
        let guard = self.task.acquire(self.wish, self.policy).await?;
        self.hold(&guard).await?;
        if self.uses(Feature::Owners) && self.rng.bool() {
            let mode = pick(&mut self.rng, &[Mode::Read, Mode::Write]);
            let wish = Wish { hold: HoldSpec { mode, ..self.wish.hold }, ..self.wish };
            let nested = self.task.acquire(wish, WaitPolicy::Try).await?;
            self.hold(&nested).await?;
            self.update(&nested, Then::Release).await;
        }
        if self.uses(Feature::Ticket) {
            self.update(&guard, Then::Stay).await?;
            return self.pass_ticket(guard).await;
        }
        let mut mode = self.wish.hold.mode;
        for _ in 0..if self.uses(Feature::Conversion) { self.rng.u8(1..=3) } else { 0 } {
            guard.describe(|call| call.is_converting = true);
            mode = self.convert(&guard, mode).await?;
            guard.describe(|call| call.is_converting = false);
            self.hold(&guard).await?;
        }
        self.update(&guard, Then::Release).await?;
        let keep_for = Duration::from_micros(up_to(&mut self.rng, SECOND));
        let is_kept = self.uses(Feature::UnlockAfter) && mode == Mode::Write;
        if is_kept {
            guard.starts(Feature::UnlockAfter);
        }
        if is_kept || self.rng.bool() {
            let unlock = guard.call(|lock, guard, caller, cx| {
                match is_kept {
                    true => lock.leave_after(guard, Some(keep_for), Some(caller), cx),
                    false => lock.leave(guard, Some(caller), cx),
                }
                Ok(())
            });
            unlock.await?;
        }
        Some(())
    }

    /// Keeps a guard for a while: mostly for less than a turn, and now and then past its lease.
    async fn hold(&mut self, guard: &Guard) -> Option<()> {
        let lease = self.wish.hold.options.lease;
        if self.uses(Feature::Extend) {
            guard.starts(Feature::Extend);
            let lease = lease * self.rng.u32(1..=2);
            guard.call(|lock, guard, caller, cx| lock.extend(guard, lease, caller, cx)).await?;
        }
        let is_long = self.rng.u32(..self.task.world.borrow().plan.long_odds) == 0;
        let longest = if is_long { 2 * lease.as_micros() as u64 } else { 10 * MILLI };
        self.task.sleep(up_to(&mut self.rng, longest)).await;
        // A hold that a server has forgotten shows most if it goes on to the end of the grace.
        if self.task.world.borrow().was_struck(guard.id) && self.rng.u8(..3) > 0 {
            self.task.sleep(self.rng.u64(..4 * SECOND)).await;
        }
        Some(())
    }

    /// Has a writer read its lock's counter, work, and write it. Gives `None` after a commit,
    /// which does `then`.
    async fn update(&mut self, guard: &Guard, then: Then) -> Option<()> {
        let mode = self.task.world.borrow().checker.calls[&guard.id].mode;
        if !self.uses(Feature::Writes) || mode != Mode::Write {
            return Some(());
        }
        let count = guard.read_counter().await?;
        // After a long hold its client has mostly heard of a loss, and the server's check goes untried.
        match self.rng.bool() {
            true => self.hold(guard).await?,
            false => self.task.sleep(up_to(&mut self.rng, 100 * MILLI)).await,
        }
        let then = pick(&mut self.rng, &[then, then, Then::Stay]);
        guard.write_counter(count, then).await?;
        matches!(then, Then::Stay).then_some(())
    }

    /// Returns the mode that the guard then has.
    async fn convert(&mut self, guard: &Guard, mode: Mode) -> Option<Mode> {
        guard.starts(Feature::Conversion);
        if mode == Mode::Write {
            guard.describe(|call| call.mode = Mode::Read);
            let reply = guard.call(|lock, guard, caller, cx| lock.downgrade(guard, caller, cx));
            return reply.await.map(|_| Mode::Read);
        }
        let reply = guard.call(|lock, guard, caller, cx| lock.upgrade(guard, caller, cx)).await?;
        let Reply::Granted(fence, ..) = reply else { return Some(Mode::Read) };
        guard.is_held().then_some(())?;
        guard.describe(|call| call.mode = Mode::Write);
        let world = &mut *self.task.world.borrow_mut();
        world.check_fence(guard.id, full_fence(fence, 0));
        world.check_guards();
        Some(Mode::Write)
    }

    /// Detaches a hold. Then it uses a ticket that any client has made, even one that is spent.
    async fn pass_ticket(&mut self, guard: Guard) -> Option<()> {
        guard.starts(Feature::Ticket);
        let (fence, mut token) = (guard.fence(), None);
        let detach = guard.call(|lock, guard, caller, cx| {
            lock.detach(guard, caller, cx).map(|made| token = Some(made))
        });
        matches!(detach.await?, Reply::Confirmed(_)).then_some(())?;
        let grant = Grant { token: token?, fence: server_fence(fence), mode: Mode::Write };
        self.task.world.borrow_mut().tickets.push((guard.lock, grant, fence));
        drop(guard);
        // The newest ticket is often another client's, and two tasks may race for it.
        self.task.sleep(up_to(&mut self.rng, 100 * MILLI)).await;
        let (lock, grant, fence) = self.task.world.borrow().tickets.last()?.clone();
        self.use_ticket(lock, grant, fence).await
    }

    async fn use_ticket(&mut self, lock: usize, grant: Grant, fence: i64) -> Option<()> {
        let (token, lease) = (grant.token.clone(), self.wish.hold.options.lease);
        if self.rng.u8(..4) == 0 {
            let (grant, to, purpose) = (grant.clone(), token.clone(), Transfer::Renew);
            let renew = Op::Transfer { grant, to, lease, purpose, has_details: false };
            self.task.allow(self.task.request(lock, renew, None)).await?;
        }
        if self.rng.u8(..4) == 0 {
            let release = self.task.request(lock, Op::ReleaseTicket { token }, None);
            return self.task.allow(release).await.map(drop);
        }
        let wish = Wish { lock, ..self.wish };
        let resumed =
            self.task.begin(wish, true, |lock, spec, cx| lock.resume(grant, fence, spec, cx));
        self.hold(&self.task.allow(resumed.granted()).await??).await
    }

    async fn lock_many(&mut self) -> Option<()> {
        let keys: Vec<_> = (0..self.task.world.borrow().plan.locks).map(key).collect();
        let wait = match self.policy {
            WaitPolicy::For(wait) | WaitPolicy::WhileServerWorks(wait) => wait,
            WaitPolicy::Try => Duration::ZERO,
            _ => Duration::MAX,
        };
        let handle = Handle { task: self.task.clone(), wish: self.wish };
        let (mut taking, since) =
            (Taking::new(&handle, self.wish.hold.options, wait), self.task.now());
        let Some(members) = self.task.allow(taking.run(&keys)).await? else {
            assert!(self.task.world.borrow().has_lasted(since, wait), "a waiter is turned away");
            return None;
        };
        assert!(
            members.len() == keys.len() && members.iter().all(Guard::is_held),
            "a member is missing"
        );
        let group: Vec<_> = members.iter().map(|it| it.id).collect();
        members.iter().for_each(|it| it.describe(|call| call.group = group.clone()));
        self.hold(&members[0]).await
    }

    async fn run_once(&mut self) -> Option<()> {
        let handle = Handle { task: self.task.clone(), wish: self.wish };
        let job = once::Job { steps: &handle, key: key(self.wish.lock) };
        let Found::Due(guard) = self.task.allow(job.begin(handle.now(), self.policy)).await? else {
            return None;
        };
        self.task.world.borrow_mut().check_due(guard.id);
        self.hold(&guard).await?;
        self.rng.bool().then_some(())?;
        // Only a record that outlasts a grace shows whether it was written again.
        let is_long = self.task.world.borrow().plan.needs_looks() && self.rng.bool();
        let remember =
            if is_long { self.rng.u64(..10 * SECOND) } else { up_to(&mut self.rng, SECOND) };
        let remember = Duration::from_micros(remember);
        let retention = once::retention(&handle.config());
        self.update(&guard, Then::Complete { remember, retention }).await?;
        let complete =
            guard.call(|lock, guard, to, cx| lock.complete(guard, remember, retention, to, cx));
        complete.await.map(drop)
    }
}
