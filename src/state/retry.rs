//! When to send a request, and when to send it again.

use std::time::{Duration, Instant};

use super::context::Context;
use super::load::Class;
use crate::error::Error;

/// The pause after a second failure. It doubles with each further one.
const FIRST_PAUSE: Duration = Duration::from_millis(5);

/// The attempts at one request since it last succeeded.
///
/// A repeat does not wait for the earlier attempt to time out, which could take the rest of a
/// lease. Whichever is answered first counts.
#[derive(Debug)]
pub(super) struct Retry {
    /// Why the last attempt failed.
    pub fault: Option<Error>,
    next: Next,
    last_sent: Option<Instant>,
    attempts: u32,
}

/// When the next attempt goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Next {
    At(Instant),
    /// As soon as its class has room.
    WithRoom,
}

impl Retry {
    pub(super) fn at(due: Instant) -> Self {
        Self { fault: None, next: Next::At(due), last_sent: None, attempts: 0 }
    }

    pub(super) fn due(&self) -> Option<Instant> {
        if let Next::At(due) = self.next { Some(due) } else { None }
    }

    pub(super) fn awaits_room(&self) -> bool {
        self.next == Next::WithRoom
    }

    pub(super) fn wants_to_send(&self, now: Instant) -> bool {
        self.due().is_none_or(|due| due <= now)
    }

    /// Whether an attempt may go now. If not, it is put off, or waits for room.
    pub(super) fn may_send(&mut self, class: Class, cx: &mut Context) -> bool {
        if self.is_behind_backlog(class, cx) {
            self.send_at(cx.now + cx.resend_after() / 2);
        } else if cx.load.has_room(class, self.attempts > 0, cx.now) {
            return true;
        } else {
            self.next = Next::WithRoom;
        }
        false
    }

    /// Counts an attempt that should be answered within `expected`. If it is a repeat, returns how
    /// long a connection may have been silent and still carry it.
    pub(super) fn attempt(
        &mut self,
        expected: Duration,
        longest_wait: Duration,
        now: Instant,
    ) -> Option<Duration> {
        self.send_at(now + (expected * self.doubling()).min(longest_wait));
        self.last_sent = Some(now);
        self.attempts = self.attempts.saturating_add(1);
        self.is_repeat().then_some(expected - expected / 8)
    }

    /// The first failure is retried at once: it is often just a connection closed while idle.
    pub(super) fn failed(&mut self, error: Error, longest_pause: Duration, cx: &mut Context) {
        let pause = if self.is_repeat() {
            (FIRST_PAUSE * self.doubling()).min(longest_pause)
        } else {
            Duration::ZERO
        };
        self.send_by(cx.now + pause.mul_f32(0.5 + cx.random.f32() / 2.0));
        self.fault = Some(error);
    }

    /// Takes an answer that says when to ask again, and what to tell a caller who cannot wait.
    pub(super) fn postpone(&mut self, reason: Error, until: Instant) {
        *self = Self { fault: Some(reason), ..Self::at(until) };
    }

    pub(super) fn send_at(&mut self, due: Instant) {
        self.next = Next::At(due);
    }

    pub(super) fn send_by(&mut self, latest: Instant) {
        if let Next::At(planned) = &mut self.next {
            *planned = latest.min(*planned);
        }
    }

    pub(super) fn is_repeat(&self) -> bool {
        self.attempts > 1
    }

    /// Whether the client's own work, and not the server, is why there is no answer yet.
    pub(super) fn is_overloaded(&self, class: Class, cx: &Context) -> bool {
        let waits_for_room = self.awaits_room() && self.fault.is_none();
        self.is_behind_backlog(class, cx)
            || (waits_for_room && !cx.load.is_server_silent(cx.resend_after(), cx.now))
    }

    /// What to tell a caller who can wait no longer.
    pub(super) fn error(&self, class: Class, cx: &Context) -> Error {
        if self.is_overloaded(class, cx) {
            return Error::overloaded();
        }
        self.fault.clone().unwrap_or_else(|| cx.silence.clone())
    }

    fn is_behind_backlog(&self, class: Class, cx: &Context) -> bool {
        self.fault.is_none()
            && self.last_sent.is_some_and(|sent| cx.load.is_behind_backlog(class, sent, cx.now))
    }

    fn doubling(&self) -> u32 {
        1 << self.attempts.min(8)
    }
}
