//! One task of a worker: how it varies its settings, acquires, works under a guard and releases.

use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use redlatch::{Client, Result, Segmented};
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};

use crate::history::{Mode, Span, Time};
use crate::locks::{self, LEASE};
use crate::watch::{Guard, Watch};
use crate::worker::Worker;

/// Each pace has its own locks, so that long holds do not slow the stream of short ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// Only locks and unlocks, so that a client's tasks pass the lock on within a turn.
    Relay,
    /// Holds for a moment: most of the races.
    Brisk,
    /// Holds for up to more than a lease: renewals, expiry, and holders caught by a fault.
    Slow,
    /// Returns to its worker's own lock, so that lingering holds are reused, and seldom recalled.
    Sticky,
}

impl Pace {
    pub fn named_locks(self) -> Range<usize> {
        match self {
            Self::Slow => locks::SLOW,
            Self::Brisk => locks::BRISK,
            Self::Relay => locks::RELAY,
            Self::Sticky => locks::STICKY,
        }
    }

    fn holds_per_update(self) -> u16 {
        match self {
            Self::Slow => 1,
            Self::Brisk | Self::Sticky => 8,
            Self::Relay => 256,
        }
    }
}

pub struct Task {
    pub worker: Arc<Worker>,
    pub client: Client,
    pub array: Segmented,
    pub pace: Pace,
    pub rng: Rng,
    /// The lease that the present step asks for.
    pub lease: Duration,
    /// False if that lease is fixed or capped, so that its end is no fault's doing.
    is_renewed: bool,
    /// These four describe the present hold: see [`Span`].
    pub owner: u64,
    pub share: Option<(u32, u32)>,
    fresh: bool,
    confirmed: Time,
}

impl Task {
    pub fn new(
        worker: Arc<Worker>,
        client: Client,
        array: Segmented,
        pace: Pace,
        rng: Rng,
    ) -> Self {
        let (lease, confirmed) = (*LEASE, Time::now());
        Self {
            worker,
            client,
            array,
            pace,
            rng,
            lease,
            is_renewed: true,
            owner: 0,
            share: None,
            fresh: true,
            confirmed,
        }
    }

    /// Returns false when the work is over.
    pub fn begin_step(&mut self) -> bool {
        self.become_new_owner();
        (self.lease, self.is_renewed, self.share) = (*LEASE, true, None);
        !self.worker.is_stopping()
    }

    pub async fn end_step(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.worker.failed(error).await;
        }
        match self.pace {
            // These mostly wait for their locks, which costs nothing.
            Pace::Relay | Pace::Slow => yield_now().await,
            Pace::Brisk | Pace::Sticky => self.worker.back_off().await,
        }
    }

    pub fn become_new_owner(&mut self) {
        (self.owner, self.fresh) = (self.worker.new_id(), true);
    }

    /// The client, half of the time with a request id.
    pub fn tagged_client(&mut self) -> Client {
        match self.rng.bool() {
            true => self.client.with_request_id(format!("request-{}", self.owner)),
            false => self.client.clone(),
        }
    }

    /// The same, with lease settings that differ from call to call.
    pub fn varied_client(&mut self) -> Client {
        // A waiting call would never return if each of its grants expired on the way.
        let (client, shortest) = (self.tagged_client(), (2 * self.worker.overload()).min(*LEASE));
        let variant = self.rng.u8(..16);
        self.is_renewed = variant > 1;
        match variant {
            0 => {
                self.lease = shortest.max(*LEASE / 4);
                client.with_fixed_lease(self.lease)
            }
            1 => client.with_max_hold(*LEASE),
            2..6 => {
                self.lease = shortest.max(*LEASE * self.rng.u32(30..100) / 100);
                client.with_lease(self.lease)
            }
            _ => client,
        }
    }

    /// For how long this call's hold is to linger, which is mostly not at all.
    pub fn linger(&mut self) -> Duration {
        if self.pace == Pace::Sticky {
            return *LEASE;
        }
        if self.one_in(4) { *LEASE / [2, 100][self.rng.usize(..2)] } else { Duration::ZERO }
    }

    /// Runs one of three ways to acquire, or starts the first and cancels it.
    pub async fn acquire<G>(
        &mut self,
        waiting: impl Future<Output = Result<G>>,
        immediate: impl Future<Output = Result<Option<G>>>,
        bounded: impl Future<Output = Result<Option<G>>>,
    ) -> Result<Option<G>> {
        match self.rng.u8(..10) {
            0 => immediate.await,
            1 | 2 => bounded.await,
            3 => timeout(self.wait_limit(), waiting).await.ok().transpose(),
            _ => waiting.await.map(Some),
        }
    }

    /// Works under `guard`, which covers these locks with these fences, and records its spans.
    pub async fn hold<G: Guard>(&mut self, guard: &G, locks: &[(usize, i64)]) {
        let worker = self.worker.clone();
        let (from, fresh) = (Time::now(), mem::take(&mut self.fresh));
        if fresh {
            self.confirmed = Time::of(guard.valid_until()) - self.lease;
        }
        let span = |&(lock, fence)| Span {
            id: worker.new_id(),
            worker: worker.spec.index,
            owner: self.owner,
            fresh,
            lock,
            mode: G::MODE,
            fence,
            share: self.share,
            confirmed: self.confirmed,
            from,
            until: from,
        };
        let mut watch = Watch::start(guard, &worker.log, locks.iter().map(span).collect());

        let length = self.hold_length();
        let work = async {
            yield_now().await;
            while Time::now() < from + length {
                watch.record_deadline();
                sleep(length.min(Duration::from_millis(4))).await;
            }
        };
        let writes = G::MODE == Mode::Write;
        if writes && self.one_in(self.pace.holds_per_update()) {
            let (lock, fence) = locks[0];
            worker.log.record(&worker.register.increment(lock, fence, work).await);
        } else {
            work.await;
        }
        watch.finish(self.is_renewed);
    }

    /// Unlocks, drops the guard, or starts to unlock and gives up.
    pub async fn release(&mut self, guard: impl Guard) -> Result<()> {
        match self.rng.u8(..8) {
            0 | 1 => Ok(()),
            2 => timeout(Duration::ZERO, guard.unlock()).await.unwrap_or(Ok(())),
            _ => guard.unlock().await,
        }
    }

    fn hold_length(&mut self) -> Duration {
        let pace = self.pace;
        match pace {
            Pace::Brisk if self.one_in(32) => Duration::from_millis(1),
            // Outlasts the first part of a default turn, which admits any task.
            Pace::Relay if self.one_in(64) => Duration::from_millis(2),
            Pace::Brisk | Pace::Relay => Duration::ZERO,
            Pace::Sticky => Duration::from_millis(self.rng.u64(1..4)),
            Pace::Slow if self.one_in(6) => LEASE.mul_f64(1.3 * self.rng.f64()),
            Pace::Slow => Duration::from_millis(self.rng.u64(..40)),
        }
    }

    pub fn wait_limit(&mut self) -> Duration {
        let scale = if self.pace == Pace::Slow { 200 } else { 5 };
        Duration::from_millis(self.rng.u64(..=scale))
    }

    pub fn one_in(&mut self, n: u16) -> bool {
        self.rng.u16(..n) == 0
    }
}
