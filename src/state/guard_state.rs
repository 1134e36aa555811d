//! What one acquisition knows of itself. Its task, its guard and the lock's state all share this.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::id::{HoldId, HolderId, Rank};
use crate::clock::Clock;
use crate::error::Error;
use crate::sync::Mutex;

/// Why a guard lost its lock, from [`Guard::loss`](crate::Guard::loss).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Loss {
    /// The lease ran out: it was fixed, or it could not be renewed in time.
    Expired,
    /// The server no longer had the hold: it was unlocked by force, evicted, or lost in a failover.
    /// Or the client gave it up, because it could not tell what became of its commands.
    Removed,
    /// The hold reached its [maximum](crate::Mutex::with_max_hold).
    MaxHold,
    /// The client was shut down, or its background thread died, or this is a forked process.
    Shutdown,
}

/// How long a guard may be trusted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Validity {
    pub deadline: Instant,
    /// The guard never reports a deadline further ahead than this.
    pub horizon: Duration,
    /// What it means if the deadline passes.
    pub loss: Loss,
}

/// The validity of all the guards of one hold, which can be so many that a renewal must not visit each.
#[derive(Clone, Debug)]
pub(super) struct SharedValidity(Arc<Mutex<Validity>>);

impl SharedValidity {
    pub(super) fn new(validity: Validity) -> Self {
        Self(Arc::new(Mutex::new(validity)))
    }

    /// Only for a hold that has no guard.
    pub(super) fn reset(&self, validity: Validity) {
        *self.0.lock() = validity;
    }

    /// Moves the deadline, unless it has passed. The clock is read under the same lock as in
    /// [`expired`](Self::expired), so a guard that once answered `false` never answers `true`.
    pub(super) fn prolong(&self, longer: Validity, clock: Clock) -> bool {
        let mut validity = self.0.lock();
        let is_in_time = clock.now() < validity.deadline;
        if is_in_time {
            *validity = longer;
        }
        is_in_time
    }

    fn expired(&self, clock: Clock) -> Option<Loss> {
        let validity = self.0.lock();
        (validity.deadline <= clock.now()).then_some(validity.loss)
    }

    fn get(&self) -> Validity {
        *self.0.lock()
    }
}

/// Where the lock's state keeps a guard.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub hold: HoldId,
    pub holder: HolderId,
}

/// How a wait ended.
#[derive(Clone, Debug)]
pub(crate) enum Verdict {
    /// With this fence.
    Granted(i64),
    Busy,
    Failed(Error),
}

/// Why a wait ends without the lock.
#[derive(Clone, Debug)]
pub(super) enum Denial {
    Busy,
    Failed(Error),
}

impl From<Error> for Denial {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

#[derive(Debug)]
pub(crate) struct GuardState {
    pub(super) rank: Rank,
    clock: Clock,
    state: Mutex<State>,
    changed: Notify,
    has_work: AtomicBool,
}

#[derive(Debug)]
enum State {
    /// It is in the wait queue.
    Waiting,
    Denied(Denial),
    /// It holds the lock until the deadline. A stand-in has no place.
    Held {
        fence: i64,
        validity: SharedValidity,
        place: Option<Place>,
    },
    /// It was held, and has been released or lost.
    Ended {
        fence: i64,
        at: Instant,
        loss: Option<Loss>,
    },
}

impl GuardState {
    pub(super) fn new(rank: Rank, clock: Clock) -> Self {
        Self {
            rank,
            clock,
            state: Mutex::new(State::Waiting),
            changed: Notify::new(),
            has_work: false.into(),
        }
    }

    pub(super) fn deny(&self, denial: Denial) {
        *self.state.lock() = State::Denied(denial);
    }

    pub(super) fn admit(&self, fence: i64, validity: SharedValidity, place: Option<Place>) {
        *self.state.lock() = State::Held { fence, validity, place };
    }

    /// Ends a hold, with no `loss` if it is given up. A cause that it already shows stays.
    pub(super) fn end(&self, now: Instant, loss: Option<Loss>) {
        let mut state = self.state.lock();
        if let State::Held { fence, ref validity, .. } = *state {
            let validity = validity.get();
            // The guard reads the clock itself, and may have seen its deadline pass since `now`.
            let now = if loss.is_some() { self.clock.now().max(now) } else { now };
            let loss = if validity.deadline <= now { Some(validity.loss) } else { loss };
            *state = State::Ended { fence, at: validity.deadline.min(now), loss };
        }
    }

    pub(super) fn place(&self) -> Option<Place> {
        if let State::Held { place, .. } = *self.state.lock() { place } else { None }
    }

    /// The serial number of its hold's token.
    #[cfg(all(test, feature = "testing"))]
    pub(crate) fn hold_serial(&self) -> Option<u64> {
        self.place().map(|place| super::id::Serial::serial(place.hold))
    }

    /// Wakes whoever waits for a change. Separate from the changes, which happen under a lock.
    pub(crate) fn wake(&self) {
        self.changed.notify_waiters();
    }

    pub(crate) fn is_held(&self) -> bool {
        match &*self.state.lock() {
            State::Held { validity, .. } => validity.expired(self.clock).is_none(),
            _ => false,
        }
    }

    /// Says whether work runs under the guard, which a shutdown must let end.
    pub(crate) fn set_has_work(&self, has_work: bool) {
        self.has_work.store(has_work, SeqCst);
    }

    pub(super) fn has_work(&self) -> bool {
        self.has_work.load(SeqCst)
    }

    pub(crate) fn is_ended(&self) -> bool {
        matches!(*self.state.lock(), State::Ended { .. } | State::Denied(_))
    }

    pub(crate) fn loss(&self) -> Option<Loss> {
        match *self.state.lock() {
            State::Held { ref validity, .. } => validity.expired(self.clock),
            State::Ended { loss, .. } => loss,
            State::Waiting | State::Denied(_) => None,
        }
    }

    pub(crate) fn valid_until(&self) -> Instant {
        match *self.state.lock() {
            State::Held { ref validity, .. } => {
                let validity = validity.get();
                validity.deadline.min(self.clock.now() + validity.horizon)
            }
            State::Ended { at, .. } => at,
            State::Waiting | State::Denied(_) => self.clock.now(),
        }
    }

    /// `None` while it waits.
    pub(crate) fn verdict(&self) -> Option<Verdict> {
        match &*self.state.lock() {
            State::Waiting => None,
            State::Denied(Denial::Busy) => Some(Verdict::Busy),
            State::Denied(Denial::Failed(error)) => Some(Verdict::Failed(error.clone())),
            State::Held { fence, .. } | State::Ended { fence, .. } => {
                Some(Verdict::Granted(*fence))
            }
        }
    }

    /// Waits until `check` finds what it looks for.
    pub(crate) async fn until<T>(&self, check: impl Fn(&Self) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = check(self) {
                return found;
            }
            changed.await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::id::Serial;

    #[test]
    fn a_loss_that_a_guard_has_shown_stays() {
        let (guard, deadline) = (GuardState::new(Rank::new(0), Clock::System), Instant::now());
        let validity = Validity { deadline, horizon: Duration::ZERO, loss: Loss::MaxHold };
        guard.admit(1, SharedValidity::new(validity), None);
        assert_eq!(guard.loss(), Some(Loss::MaxHold));
        guard.end(deadline - Duration::from_millis(1), Some(Loss::Expired));
        assert_eq!(guard.loss(), Some(Loss::MaxHold));
    }
}
