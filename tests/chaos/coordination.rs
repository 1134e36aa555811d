//! The tasks that use a semaphore, an election and a run-once job.

use std::time::Duration;

use redlatch::{Attempt, Leadership, OnceGuard, Result, SemaphorePermit};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::history::{Completion, Event, Mode, Sighting, Time};
use crate::locks::{ELECTION, JOB, SEMAPHORE, name};
use crate::task::{Pace, Task};
use crate::topology::Kind;
use crate::watch::{Guard, guards};

/// The shortest that the library allows, so that the job falls due again and again.
const REMEMBER: Duration = Duration::from_secs(1);

guards!(SemaphorePermit: Permit, Leadership: Write, OnceGuard: Write);

#[derive(Clone, Copy)]
enum Role {
    Candidate,
    Observer,
    PermitHolder,
    JobRunner,
}

pub fn spawn(tasks: &mut JoinSet<()>, mut new_task: impl FnMut(Pace) -> Task) {
    use Role::*;
    for role in [Candidate, Observer, PermitHolder, PermitHolder, PermitHolder, JobRunner] {
        let mut task = new_task(Pace::Slow);
        if task.worker.spec.kind == Kind::Quorum && matches!(role, PermitHolder | JobRunner) {
            continue;
        }
        tasks.spawn(async move {
            while task.begin_step() {
                let outcome = match role {
                    Candidate => task.campaign().await,
                    Observer => task.observe().await,
                    PermitHolder => task.use_permit().await,
                    JobRunner => task.attempt_job().await,
                };
                task.end_step(outcome).await;
            }
        });
    }
}

impl Task {
    /// The value names this one campaign, so that a reported leader can be traced to it.
    async fn campaign(&mut self) -> Result<()> {
        let election = self.varied_client().election(name(ELECTION));
        self.worker.log.record(&Event::Campaign { owner: self.owner, from: Time::now() });
        let campaign = election.campaign(self.owner.to_string());
        let limit = if self.one_in(4) { self.wait_limit() } else { Duration::MAX };
        let Some(leadership) = timeout(limit, campaign).await.ok().transpose()? else {
            return Ok(());
        };
        self.hold(&leadership, &[(ELECTION, leadership.fence())]).await;
        self.release(leadership).await
    }

    async fn observe(&mut self) -> Result<()> {
        let (election, asked) = (self.client.election(name(ELECTION)), Time::now());
        let leader = if self.rng.bool() {
            election.leader().await?
        } else {
            election.watch().next().await?
        };
        if let Some(leader) = leader {
            let (owner, term, at) = (leader.value.parse().ok(), leader.term, Time::now());
            let sighting = Sighting { lock: ELECTION, owner, term, asked, at };
            self.worker.log.record(&Event::Sighting(sighting));
        }
        sleep(Duration::from_millis(self.rng.u64(..80))).await;
        self.worker.back_off().await;
        Ok(())
    }

    /// Two limits are in use, as during a rolling deploy. A mutex of the name excludes them both.
    async fn use_permit(&mut self) -> Result<()> {
        let (client, wait) = (self.varied_client(), self.wait_limit());
        if self.one_in(32) {
            return match client.mutex(name(SEMAPHORE)).try_lock_for(wait).await? {
                Some(guard) => self.use_mutex(guard, SEMAPHORE).await,
                None => Ok(()),
            };
        }
        let limit = if self.one_in(8) { 6 } else { 5 };
        let weight = if self.one_in(4) { self.rng.u32(1..=limit) } else { 1 };
        let semaphore = client.semaphore(name(SEMAPHORE), limit);
        self.pace = if self.one_in(8) { Pace::Slow } else { Pace::Brisk };
        let acquired = self.acquire(
            semaphore.acquire_many(weight),
            semaphore.try_acquire_many(weight),
            semaphore.try_acquire_many_for(weight, wait),
        );
        let Some(permit) = acquired.await? else {
            return semaphore.available_permits().await.map(drop);
        };
        self.share = Some((weight, limit));
        self.hold(&permit, &[(SEMAPHORE, 0)]).await;
        self.release(permit).await
    }

    /// Most attempts fail, so that standbys take over.
    async fn attempt_job(&mut self) -> Result<()> {
        let (lock, wait) = (JOB, self.wait_limit());
        let (once, began) = (self.varied_client().once(name(lock), REMEMBER), Time::now());
        let due = |attempt| if let Attempt::Due(guard) = attempt { Some(guard) } else { None };
        let immediate = async { once.try_begin().await.map(|it| due(it).map(Some)) };
        let bounded = async { once.try_begin_for(wait).await.map(|it| due(it).map(Some)) };
        let Some(guard) = self.acquire(once.begin(), immediate, bounded).await?.flatten() else {
            sleep(Duration::from_millis(self.rng.u64(..60))).await;
            return Ok(());
        };
        let fence = guard.fence();
        self.hold(&guard, &[(lock, fence)]).await;
        if !self.one_in(4) {
            return self.release(guard).await;
        }
        let from = Time::now();
        guard.complete().await?;
        // The server's clock may run 1 % fast, and counts whole milliseconds.
        let remembered_until = began + (REMEMBER.mul_f64(0.99) - Duration::from_millis(2));
        self.worker.log.record(&Event::Completion(Completion {
            worker: self.worker.spec.index,
            lock,
            fence,
            from,
            remembered_until,
        }));
        Ok(())
    }
}
