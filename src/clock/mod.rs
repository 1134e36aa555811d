//! The monotonic clock that a client counts its leases on.

mod suspension;

use std::time::{Duration, Instant};

/// Tokio's timers stand still while the host is suspended, so none is set for longer than this.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// Stands in for a time that never comes. Longer times are cut to it, so that no sum overflows.
pub(crate) const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Clock {
    /// Real time. A server's leases run on however a runtime's clock is paused, and while this host
    /// is suspended. After a suspension it is ahead of [`Instant::now`], so the two must not be mixed.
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
            Self::System => suspension::now(),
            Self::Tokio => tokio::time::Instant::now().into_std(),
            #[cfg(test)]
            Self::Virtual => VIRTUAL_NOW.get(),
        }
    }

    /// An instant of this clock, as one to compare with [`Instant::now`].
    pub(crate) fn to_std(self, instant: Instant) -> Instant {
        if matches!(self, Self::System) { suspension::to_std(instant) } else { instant }
    }

    /// When a task that waits for `instant` should next look at this clock.
    pub(crate) fn wake_for(self, instant: Instant) -> tokio::time::Instant {
        match self {
            Self::System => self.to_std(instant).min(Instant::now() + LONGEST_SLEEP).into(),
            _ => instant.into(),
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
