//! The monotonic clock that a client counts its leases on.

use std::num::NonZeroU64;
use std::ops::{Add, AddAssign, Sub};
use std::sync::LazyLock;
use std::time::{self, Duration};

/// Stands in for a time that never comes.
pub(crate) const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

/// A reading of the clock, in nanoseconds. A lock's state keeps dozens and compares them at each
/// event, so this has half the size of the standard library's, and cheaper arithmetic. It
/// saturates, at least 146 years from the first reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Instant(NonZeroU64);

/// What [`Instant::ORIGIN`] stands for.
static ORIGIN: LazyLock<time::Instant> = LazyLock::new(time::Instant::now);

impl Instant {
    const ORIGIN: Self = Self(NonZeroU64::new(1 << 62).unwrap());

    pub(crate) fn now() -> Self {
        Self::from_std(time::Instant::now())
    }

    fn from_std(instant: time::Instant) -> Self {
        match instant.checked_duration_since(*ORIGIN) {
            Some(later) => Self::ORIGIN + later,
            None => Self::ORIGIN - (*ORIGIN - instant),
        }
    }

    pub(crate) fn into_std(self) -> time::Instant {
        *ORIGIN + (self - Self::ORIGIN) - (Self::ORIGIN - self)
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self(self.0.saturating_add(nanos(time)))
    }
}

impl AddAssign<Duration> for Instant {
    fn add_assign(&mut self, time: Duration) {
        *self = *self + time;
    }
}

impl Sub<Duration> for Instant {
    type Output = Self;

    fn sub(self, time: Duration) -> Self {
        Self(NonZeroU64::new(self.0.get().saturating_sub(nanos(time))).unwrap_or(NonZeroU64::MIN))
    }
}

/// Gives zero if `other` is the later one.
impl Sub for Instant {
    type Output = Duration;

    fn sub(self, other: Self) -> Duration {
        Duration::from_nanos(self.0.get().saturating_sub(other.0.get()))
    }
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Clock {
    /// Real time. A server's leases run on however a runtime's clock is paused.
    System,
    /// Tokio's time, which a test can pause and advance.
    Tokio,
    /// Whatever this thread last put in [`VIRTUAL_NOW`].
    #[cfg(test)]
    Virtual,
}

#[cfg(test)]
thread_local! {
    pub(crate) static VIRTUAL_NOW: std::cell::Cell<Instant> = Instant::now().into();
}

impl Clock {
    pub(crate) fn now(self) -> Instant {
        match self {
            Self::System => Instant::now(),
            Self::Tokio => Instant::from_std(tokio::time::Instant::now().into_std()),
            #[cfg(test)]
            Self::Virtual => VIRTUAL_NOW.get(),
        }
    }

    /// How much too early to set a timer that must not be late.
    pub(crate) fn timer_lead(self) -> Duration {
        if matches!(self, Self::Tokio) { Duration::ZERO } else { Duration::from_millis(3) }
    }
}

/// The earliest of some instants, where `None` is never.
pub(crate) fn earliest(instants: impl IntoIterator<Item = Option<Instant>>) -> Option<Instant> {
    instants.into_iter().fold(None, |soonest, next| match (soonest, next) {
        (Some(soonest), Some(next)) => Some(next.min(soonest)),
        _ => soonest.or(next),
    })
}

/// Whether `instant` has come, where `None` never does.
pub(crate) fn is_due(instant: Option<Instant>, now: Instant) -> bool {
    instant.is_some_and(|instant| instant <= now)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instant_converts_exactly_on_either_side_of_the_origin() {
        let step = Duration::from_nanos(1_000_000_001);
        for instant in [*ORIGIN - step, *ORIGIN, *ORIGIN + step, *ORIGIN + FOREVER] {
            assert_eq!(Instant::from_std(instant).into_std(), instant);
            assert_eq!(Instant::from_std(instant) + step, Instant::from_std(instant + step));
        }
    }

    #[test]
    fn arithmetic_saturates() {
        let now = Instant::now();
        assert!(now - Duration::MAX < now - FOREVER && now + FOREVER < now + Duration::MAX);
        assert_eq!(now - (now + FOREVER), Duration::ZERO);
    }
}
