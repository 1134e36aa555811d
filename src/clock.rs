//! The monotonic clock that a client counts its leases on.

use std::time::Instant;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Clock {
    /// Real time. A server's leases run on however a runtime's clock is paused.
    System,
    /// Tokio's time, which a test can pause and advance.
    Tokio,
}

impl Clock {
    pub(crate) fn now(self) -> Instant {
        match self {
            Self::System => Instant::now(),
            Self::Tokio => tokio::time::Instant::now().into_std(),
        }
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
