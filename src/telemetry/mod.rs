//! Every event and metric. None carries a token or a credential, and no metric a lock's name.
//!
//! A subscriber or a recorder is the application's code, and could block or panic. So each is
//! called on a thread of its own, behind a bounded queue, and can hold up nothing but itself.

mod event;
mod logs;
#[cfg(feature = "metrics")]
mod meters;
mod worker;

use std::panic::catch_unwind;
use std::time::Instant;

pub(crate) use event::Event;
use tracing::Span;

use crate::protocol::keys::Key;
use crate::protocol::request::Mode;

/// Where one client's events go.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reporter {
    logs: worker::Worker<logs::Logs>,
    #[cfg(feature = "metrics")]
    meters: worker::Worker<meters::Meters>,
}

impl Reporter {
    /// One for a new client, which makes its metrics known.
    pub(crate) fn start() -> Self {
        let reporter = Self::default();
        #[cfg(feature = "metrics")]
        reporter.meters.add(|meters| meters.describes = true);
        reporter
    }

    /// Whether the events of an ordinary lock cycle are worth making.
    pub(crate) fn wants_routine_events() -> bool {
        cfg!(feature = "metrics") || logs::wants_debug()
    }

    /// Never waits for the application. On the application's threads it asks the subscriber for the
    /// current span, so it must not be called under the driver's lock.
    pub(crate) fn report(&self, event: Event) {
        #[cfg(feature = "metrics")]
        self.meters.add(|meters| meters.record(&event));
        if let Some(line) = logs::Line::of(event) {
            let mut line = Some(line);
            self.logs.add(|logs| logs.push(&mut line));
            // A line that found no room holds a span, whose end is the subscriber's code too.
            let _ = catch_unwind(std::panic::AssertUnwindSafe(move || drop(line)));
        }
    }

    /// Waits for what has been reported so far to be delivered, but not past `deadline`.
    pub(crate) fn flush(&self, deadline: Instant) {
        self.logs.flush(deadline);
        #[cfg(feature = "metrics")]
        self.meters.flush(deadline);
    }
}

/// The span of a call that waits. It is made and entered on the caller's own thread.
pub(crate) fn waiting(key: &Key, mode: Mode) -> Span {
    catch_unwind(|| tracing::debug_span!(target: "redlatch", "acquire", lock = %key, ?mode))
        .unwrap_or_else(|_| Span::none())
}
