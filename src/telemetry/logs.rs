//! Events for `tracing`.

use std::panic::catch_unwind;

use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, Span, debug, dispatcher, info, warn};

use super::event::{Event, count_dropped};
use super::worker::{Batch, contain};
use crate::waker::is_background_thread;

/// How many debug events may wait. Warnings have as much room again, so a flood cannot hide them.
const ROOM: usize = 16_384;

/// With its `log` feature, `tracing` passes events to the `log` crate's logger.
pub(super) fn wants_debug() -> bool {
    LevelFilter::current() >= LevelFilter::DEBUG || log::max_level() >= log::LevelFilter::Debug
}

/// An event, with the subscriber and the span that were current where it happened.
#[derive(Debug)]
pub(super) struct Line {
    event: Event,
    subscriber: Dispatch,
    span: Span,
}

impl Line {
    pub(super) fn of(event: Event) -> Option<Self> {
        if is_debug(&event) && !wants_debug() {
            return None;
        }
        let span = (!is_background_thread()).then(|| catch_unwind(Span::current).ok()).flatten();
        let subscriber = dispatcher::get_default(Dispatch::clone);
        Some(Self { event, subscriber, span: span.unwrap_or_else(Span::none) })
    }
}

#[derive(Debug, Default)]
pub(super) struct Logs {
    lines: Vec<Line>,
    dropped: u64,
}

impl Logs {
    /// Takes the line if there is room for it.
    pub(super) fn push(&mut self, line: &mut Option<Line>) {
        let room = |line: &Line| if is_debug(&line.event) { ROOM } else { 2 * ROOM };
        match line.take_if(|line| self.lines.len() < room(line)) {
            Some(line) => self.lines.push(line),
            None => self.dropped += 1,
        }
    }
}

impl Batch for Logs {
    const THREAD_NAME: &str = "redlatch-logs";

    fn deliver(self) {
        let last = self.lines.last().map(|line| line.subscriber.clone());
        for Line { event, subscriber, span } in self.lines {
            contain(|| with(&subscriber, move || write(&event, &span)));
        }
        if let Some(subscriber) = last.filter(|_| self.dropped > 0) {
            let count = self.dropped;
            contain(|| count_dropped(count));
            with(&subscriber, || {
                warn!(target: "redlatch", count, "events were dropped, because logging is too slow");
            });
        }
    }
}

/// Setting a subscriber, even the empty one, would end `tracing`'s passing of events to `log`.
fn with(subscriber: &Dispatch, emit: impl FnOnce()) {
    if subscriber.is::<tracing::subscriber::NoSubscriber>() {
        emit();
    } else {
        dispatcher::with_default(subscriber, emit);
    }
}

fn is_debug(event: &Event) -> bool {
    matches!(event, Event::Contended { .. } | Event::Granted { .. } | Event::Released { .. })
}

fn write(event: &Event, span: &Span) {
    // Layers that show an event's spans look for the current one as often as for its parent.
    let _entered = span.enter();
    match event {
        Event::Contended { key } => debug!(target: "redlatch", lock = %key, "lock is busy"),
        Event::Granted { key, fence, waited } => {
            debug!(target: "redlatch", lock = %key, fence, ?waited, "lock granted");
        }
        Event::Released { key, held } => {
            debug!(target: "redlatch", lock = %key, ?held, "lock released");
        }
        Event::GaveUp { key } => {
            info!(target: "redlatch", lock = %key, "gave up on many locks, because this one is busy");
        }
        Event::RenewalFailed { key, error } => warn!(
            target: "redlatch", lock = %key, %error,
            "renewal failed, and is retried until the lease ends"
        ),
        Event::Lost { key, cause } => warn!(target: "redlatch", lock = %key, cause, "lock lost"),
        Event::NotRecorded { key, error } => warn!(
            target: "redlatch", lock = %key, %error,
            "the job is done, but its record is not confirmed, so it may run again"
        ),
        Event::Reconnecting { server } => {
            info!(target: "redlatch", server, "connection lost, reconnecting");
        }
        Event::GraceBegan { server, left } => info!(
            target: "redlatch", server, ?left,
            "the server is new or may have lost data, and grants nothing until its grace ends"
        ),
        Event::Recovered { reclaimed, lost } => {
            info!(target: "redlatch", reclaimed, lost, "holds were reclaimed from a changed server");
        }
        Event::MayEvict { server, policy } => warn!(
            target: "redlatch", server, policy,
            "the eviction policy can remove a held lock, so locks are refused once memory is nearly full"
        ),
        Event::Broken => tracing::error!(
            target: "redlatch", "the client's thread has died, so its locks are lost and its calls fail"
        ),
    }
}
