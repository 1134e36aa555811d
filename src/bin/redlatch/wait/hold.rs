//! Taking a hold of any kind, and the times by which the work under it must stop.

use std::time::{Duration, Instant};

use redlatch::internal::AnyGuard;
use redlatch::{Attempt, Client, Loss, Result};
use tokio::time::sleep_until;

use super::{Kind, Wanted};

/// Timers stand still while the host is suspended, so the deadline is looked at this often.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// How a wait ended.
pub enum Found {
    Granted(AnyGuard),
    Busy,
    /// The job of `--once` is done.
    Done,
}

impl Found {
    /// Waits for up to `wait`, or with `None` for as long as the lock is busy.
    pub async fn by(client: &Client, wanted: &Wanted<'_>, wait: Option<Duration>) -> Result<Self> {
        let guard = match wanted.kind {
            Kind::Shared => {
                let rwlock = client.rwlock(wanted.name);
                match wait {
                    None => Some(rwlock.read().await?),
                    Some(Duration::ZERO) => rwlock.try_read().await?,
                    Some(wait) => rwlock.try_read_for(wait).await?,
                }
                .map(AnyGuard::Read)
            }
            Kind::Exclusive => {
                let mutex = client.mutex(wanted.name);
                match wait {
                    None => Some(mutex.lock().await?),
                    Some(Duration::ZERO) => mutex.try_lock().await?,
                    Some(wait) => mutex.try_lock_for(wait).await?,
                }
                .map(AnyGuard::Mutex)
            }
            Kind::Permits { weight, limit } => {
                let semaphore = client.semaphore(wanted.name, limit);
                match wait {
                    None => Some(semaphore.acquire_many(weight).await?),
                    Some(Duration::ZERO) => semaphore.try_acquire_many(weight).await?,
                    Some(wait) => semaphore.try_acquire_many_for(weight, wait).await?,
                }
                .map(AnyGuard::Permit)
            }
            Kind::Once { remember } => {
                let once = client.once(wanted.name, remember);
                let attempt = match wait {
                    None => once.begin().await?.map_or(Attempt::Done, Attempt::Due),
                    Some(Duration::ZERO) => once.try_begin().await?,
                    Some(wait) => once.try_begin_for(wait).await?,
                };
                match attempt {
                    Attempt::Due(guard) => Some(AnyGuard::Once(guard)),
                    Attempt::Done => return Ok(Self::Done),
                    _ => None,
                }
            }
        };
        Ok(guard.map_or(Self::Busy, Self::Granted))
    }
}

pub struct Hold {
    pub guard: AnyGuard,
    pub client: Client,
    /// No longer than the maximum hold.
    lease: Duration,
    /// When the maximum hold is reached.
    ends_at: Option<Instant>,
}

/// Why the work under a hold must stop.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    /// The lock is gone, and may be another's already.
    Gone,
    /// The lease is about to run out.
    NotRenewed,
    /// The maximum hold is about to be reached.
    MaxHold,
}

impl Cause {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Gone => "it expired or was removed",
            Self::NotRenewed => "it could not be renewed in time",
            Self::MaxHold => "it reached --max-hold",
        }
    }
}

impl Hold {
    pub fn new(guard: AnyGuard, client: Client, wanted: &Wanted) -> Self {
        let lease = wanted.max_hold.map_or(wanted.lease, |most| most.min(wanted.lease));
        Self { guard, client, lease, ends_at: wanted.max_hold.map(|most| Instant::now() + most) }
    }

    /// A lock that was handed over starts on a short reservation, which would look like a lease
    /// about to run out.
    pub async fn top_up(&self) -> Result<()> {
        if self.deadline() < Instant::now() + self.lease.mul_f64(0.9) {
            self.guard.extend(self.lease).await?;
        }
        Ok(())
    }

    /// How long work is given to stop by itself.
    pub fn grace(&self) -> Duration {
        (self.lease / 5).min(Duration::from_secs(5))
    }

    /// When the work must have stopped, unless the lease is renewed first.
    pub fn stop_by(&self) -> Instant {
        self.deadline() - (self.lease / 10).min(Duration::from_secs(1))
    }

    /// Waits until the lock is gone, or only the [grace](Self::grace) is left of it. Also gives
    /// the time by which the work had to stop, as it stood before any loss. Cancel safe.
    ///
    /// A renewal is due when two thirds of the lease are left. The grace and the margin after it
    /// take at most three tenths, so a renewal can be over a third of the lease late.
    pub async fn ending(&self) -> (Cause, Instant) {
        loop {
            let stop_by = self.stop_by();
            let look_at = (stop_by - self.grace()).min(Instant::now() + LONGEST_SLEEP);
            tokio::select! {
                biased;
                () = self.guard.lost() => {
                    return match self.guard.loss() {
                        Some(Loss::MaxHold) => (Cause::MaxHold, stop_by),
                        // A suspension of the host may have brought the deadline forward.
                        Some(Loss::Expired) => (Cause::Gone, self.stop_by()),
                        _ => (Cause::Gone, stop_by),
                    };
                }
                () = sleep_until(look_at.into()) => {
                    let stop_by = self.stop_by();
                    let is_lost = self.guard.loss().is_some();
                    if is_lost || stop_by > Instant::now() + self.grace() {
                        continue;
                    }
                    // The last lease falls a little short of the maximum, to allow for clock drift.
                    let is_last = self.ends_at.is_some_and(|end| stop_by + self.lease / 4 >= end);
                    return (if is_last { Cause::MaxHold } else { Cause::NotRenewed }, stop_by);
                },
            }
        }
    }

    fn deadline(&self) -> Instant {
        let valid_until = self.guard.valid_until();
        self.ends_at.map_or(valid_until, |end| end.min(valid_until))
    }
}
