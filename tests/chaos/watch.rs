//! Turning what a guard says of itself into spans of the history.

use std::time::Instant;

use redlatch::{MultiGuard, MutexGuard, RwLockReadGuard, RwLockWriteGuard};

use crate::history::{Event, Log, Mode, Span, Time};

/// What all guards have in common.
pub trait Guard: Send + Sync + Sized {
    const MODE: Mode;
    fn is_held(&self) -> bool;
    fn valid_until(&self) -> Instant;
    fn unlock(self) -> impl Future<Output = redlatch::Result<()>> + Send;
}

macro_rules! guards {
    ($($guard:ident: $mode:ident),*) => {$(
        impl Guard for $guard {
            const MODE: Mode = Mode::$mode;
            fn is_held(&self) -> bool {
                $guard::is_held(self)
            }
            fn valid_until(&self) -> std::time::Instant {
                $guard::valid_until(self)
            }
            async fn unlock(self) -> redlatch::Result<()> {
                $guard::unlock(self).await
            }
        }
    )*};
}
pub(crate) use guards;
guards!(MutexGuard: Write, RwLockWriteGuard: Write, RwLockReadGuard: Read, MultiGuard: Write);

/// Follows one guard, with a span for each of its locks.
pub struct Watch<'a, G> {
    guard: &'a G,
    log: &'a Log,
    spans: Vec<Span>,
    last_seen: Option<Time>,
    recorded_deadline: Option<Instant>,
}

impl<'a, G: Guard> Watch<'a, G> {
    /// The spans must begin after the guard was returned.
    pub fn start(guard: &'a G, log: &'a Log, spans: Vec<Span>) -> Self {
        let mut watch = Self { guard, log, spans, last_seen: None, recorded_deadline: None };
        watch.look();
        watch
    }

    /// Whether the guard still reports that it holds its locks.
    pub fn look(&mut self) -> bool {
        let now = Time::now();
        let held = self.guard.is_held();
        if held {
            self.last_seen = Some(now);
        }
        held
    }

    /// Records the spans up to the guard's deadline, in case this process is killed.
    pub fn record_deadline(&mut self) {
        let deadline = self.guard.valid_until();
        if self.look() && self.recorded_deadline.replace(deadline) != Some(deadline) {
            self.record(Time::of(deadline));
        }
    }

    /// Must come before the guard is released. A guard never seen to hold leaves no span.
    pub fn finish(mut self, is_renewed: bool) {
        let is_held = self.look();
        if is_renewed && !is_held {
            let until = Time::of(self.guard.valid_until());
            self.log.record(&Event::HoldLost(Span { until, ..self.spans[0] }));
        }
        if let Some(seen) = self.last_seen {
            // A guard that was lost between two looks counted as held until its deadline.
            let lost = || Time::of(self.guard.valid_until()).min(Time::now());
            self.record(if is_held { seen } else { seen.max(lost()) });
        }
    }

    fn record(&self, until: Time) {
        for span in &self.spans {
            self.log.record(&Event::Span(Span { until, ..*span }));
        }
    }
}
