//! How much a client may have under way, so that overload costs new locks and not held ones.
//!
//! A request is made only when its class has room. Until then the lock's state just remembers that
//! it is due, so nothing piles up, and its lease counts from when it really leaves.

use std::time::{Duration, Instant};

use crate::protocol::request::{Op, Request};

/// How many requests of one class may be unanswered. Repeats may take as many again, so that a
/// dead connection that has swallowed a full window can still be replaced.
const WINDOW: usize = 8192;

/// What is left for acquisitions while renewals wait for room.
const TRICKLE: usize = 64;

/// Acquisitions stop once renewals have spent this much longer waiting for room than not waiting.
/// A client so settles at no more holds than it can renew in half of its time.
const TOLERATED_DEBT: Duration = Duration::from_millis(200);
const LARGEST_DEBT: Duration = Duration::from_millis(1200);

/// So many unanswered requests are a backlog, which counts as moving while answers are this recent.
const BACKLOG: usize = 256;
const RECENTLY: Duration = Duration::from_millis(150);

/// In the order of their priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    Renewal,
    Routine,
    Acquire,
}

impl Class {
    pub(crate) const ALL: [Self; 3] = [Self::Renewal, Self::Routine, Self::Acquire];

    pub(super) fn of(op: &Op) -> Self {
        match op {
            Op::Renew { .. } | Op::Reclaim { .. } => Self::Renewal,
            Op::Acquire { .. } => Self::Acquire,
            _ => Self::Routine,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Load {
    windows: [Window; 3],
    /// A request that is not answered in this time is stuck on a runtime that stands still.
    response_timeout: Duration,
    /// When the server last made a grant that replicas had yet to confirm.
    unconfirmed_at: Option<Instant>,
    renewals_wait: bool,
    debt: Duration,
    debt_counted_at: Instant,
}

/// The unanswered requests of one class, in two generations so that stuck ones are forgotten.
#[derive(Clone, Copy, Debug)]
struct Window {
    young: (Instant, usize),
    old: (Instant, usize),
    /// When the latest good answer came, and when its request was sent.
    progress: Option<(Instant, Instant)>,
}

impl Load {
    pub(super) fn new(response_timeout: Duration, now: Instant) -> Self {
        Self {
            windows: [Window { young: (now, 0), old: (now, 0), progress: None }; 3],
            response_timeout,
            unconfirmed_at: None,
            renewals_wait: false,
            debt: Duration::ZERO,
            debt_counted_at: now,
        }
    }

    /// Takes note of whether any renewal is waiting for room.
    pub(crate) fn set_renewals_wait(&mut self, renewals_wait: bool, now: Instant) {
        if self.renewals_wait != renewals_wait {
            (self.debt, self.debt_counted_at) = (self.debt(now), now);
            self.renewals_wait = renewals_wait;
        }
    }

    pub(super) fn renewals_wait(&self) -> bool {
        self.renewals_wait
    }

    pub(crate) fn has_room(&mut self, class: Class, is_repeat: bool, now: Instant) -> bool {
        let window = match class {
            Class::Acquire if self.debt(now) > TOLERATED_DEBT => 0,
            Class::Acquire if self.renewals_wait => TRICKLE,
            _ => WINDOW,
        };
        let Window { young, old, .. } = &mut self.windows[class as usize];
        if now >= young.0 + self.response_timeout {
            *old = std::mem::replace(young, (now, 0));
        }
        young.1 + old.1 < window * if is_repeat { 2 } else { 1 }
    }

    pub(super) fn sent(&mut self, request: &Request) {
        self.windows[Class::of(&request.op) as usize].young.1 += 1;
    }

    pub(super) fn answered(&mut self, request: &Request, is_good: bool, now: Instant) {
        let window = &mut self.windows[Class::of(&request.op) as usize];
        let generations = [&mut window.young, &mut window.old];
        if let Some((_, count)) = generations.into_iter().find(|(start, _)| *start <= request.sent)
        {
            *count = count.saturating_sub(1);
        }
        if is_good {
            window.progress = Some((now, request.sent));
        }
    }

    /// Takes note that the server has answered a request, which now waits for replicas.
    pub(super) fn awaits_replicas(&mut self, now: Instant) {
        self.unconfirmed_at = Some(now);
    }

    /// Whether a request that left at `sent` is unanswered because many ahead of it are being
    /// served. A repeat would only lengthen that queue.
    pub(super) fn is_behind_backlog(&self, class: Class, sent: Instant, now: Instant) -> bool {
        let Window { young, old, progress } = self.windows[class as usize];
        young.1 + old.1 >= BACKLOG
            && progress.is_some_and(|(at, its_sent)| now < at + RECENTLY && its_sent <= sent)
    }

    /// Whether requests go unanswered, and none has had a good answer for `limit`.
    pub(super) fn is_server_silent(&self, limit: Duration, now: Instant) -> bool {
        let mut answers = self.windows.iter().filter_map(|window| window.progress);
        self.windows.iter().any(|window| window.young.1 + window.old.1 > 0)
            && answers.all(|(at, _)| at + limit <= now)
            && self.unconfirmed_at.is_none_or(|at| at + self.response_timeout <= now)
    }

    fn debt(&self, now: Instant) -> Duration {
        let since = now - self.debt_counted_at;
        let debt =
            if self.renewals_wait { self.debt + since } else { self.debt.saturating_sub(since) };
        debt.min(LARGEST_DEBT)
    }
}
