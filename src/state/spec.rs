//! What a task asks for, and how long it waits.

use std::time::Duration;

use crate::error::Result;
use crate::limits::{check_lease, check_linger};
use crate::owner::{Owner, RequestId};
use crate::protocol::request::Mode;
use crate::protocol::token::{Permits, WaitClass};

/// The least time that a call gives the server. Timers are a little late, and 250 ms is promised.
pub(crate) const LEAST_FOR_SERVER: Duration = Duration::from_millis(235);

/// A writer may start on another's shorter lease, and renew to its own, if that is at least this.
/// It is the least that a hand-over may have left.
pub(super) const SHORTEST_BORROWED_LEASE: Duration = Duration::from_millis(1500);

/// The settings of a handle that decide how long its holds last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LeaseOptions {
    pub lease: Duration,
    pub renewed: bool,
    pub max_hold: Option<Duration>,
    pub linger: Duration,
    /// Whether a hold may pass from task to task. Elections and jobs need a grant each.
    pub takes_turns: bool,
}

impl LeaseOptions {
    pub(crate) fn renewed(lease: Duration) -> Self {
        Self { lease, renewed: true, max_hold: None, linger: Duration::ZERO, takes_turns: true }
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_lease("a lease", self.lease)?;
        check_linger(self.linger)?;
        self.max_hold.map_or(Ok(()), |cap| check_lease("a maximum hold", cap))
    }

    /// The lease that a grant starts with.
    pub(crate) fn first_lease(&self) -> Duration {
        self.max_hold.map_or(self.lease, |cap| cap.min(self.lease))
    }

    /// How long a hold may be kept, or `None` for as long as its guard lives.
    pub(crate) fn span(&self) -> Option<Duration> {
        if self.renewed { self.max_hold } else { Some(self.first_lease()) }
    }

    /// A hold that ends by itself is counted from its grant, and would be short for a successor.
    pub(super) fn can_pass(&self) -> bool {
        self.takes_turns && self.span().is_none()
    }
}

/// The kind of hold that a task needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct HoldSpec {
    pub mode: Mode,
    pub options: LeaseOptions,
    /// Set exactly when the mode is [`Mode::Permit`].
    pub permits: Option<Permits>,
}

impl HoldSpec {
    /// Whether a hold of this kind will do for a task that needs `wanted`. It must never have a
    /// longer lease, or the task would keep others out for too long if its process died.
    pub(super) fn serves(&self, wanted: &Self) -> bool {
        self == wanted
            || (self.mode == Mode::Write
                && self.options.can_pass()
                && (SHORTEST_BORROWED_LEASE..wanted.options.lease).contains(&self.options.lease)
                && self.with_lease(wanted.options.lease) == *wanted)
    }

    pub(super) fn with_lease(self, lease: Duration) -> Self {
        Self { options: LeaseOptions { lease, ..self.options }, ..self }
    }

    pub(super) fn weight(&self) -> u64 {
        self.permits.map_or(0, |permits| permits.weight.into())
    }

    pub(super) fn limit(&self) -> u64 {
        self.permits.map_or(0, |permits| permits.limit.into())
    }
}

/// What a task asks for.
#[derive(Clone, Debug)]
pub(crate) struct AcquireSpec {
    pub hold: HoldSpec,
    pub owner: Option<Owner>,
    pub request_id: Option<RequestId>,
}

impl AcquireSpec {
    pub(super) fn request_id(&self) -> Option<&str> {
        self.request_id.as_ref().map(|id| id.as_str())
    }
}

/// How long a task waits.
#[derive(Clone, Copy, Debug)]
pub(crate) enum WaitPolicy {
    Forever,
    /// For one answer from the server.
    Try,
    For(Duration),
    /// So long for a busy lock, and so long in all: one step of a call that has its own limit.
    Step {
        busy: Duration,
        limit: Duration,
    },
    /// As `For`, but a server that is known to be failing ends the wait.
    WhileServerWorks(Duration),
    /// For a hold that excludes this client's tasks only.
    LocallyFor(Duration),
}

impl WaitPolicy {
    /// What is left of it after a time.
    pub(crate) fn less(self, spent: Duration) -> Self {
        let less = |wait: Duration| wait.saturating_sub(spent);
        match self {
            Self::Forever | Self::Try => self,
            Self::For(wait) => Self::For(less(wait)),
            Self::Step { busy, limit } => {
                Self::Step { busy: less(busy), limit: less(limit).max(LEAST_FOR_SERVER) }
            }
            Self::WhileServerWorks(wait) => Self::WhileServerWorks(less(wait)),
            Self::LocallyFor(wait) => Self::LocallyFor(less(wait)),
        }
    }

    /// How soon the whole call ends, if that bears on how long other clients' turns may be.
    pub(super) fn class(self) -> Option<WaitClass> {
        match self {
            Self::For(wait) | Self::WhileServerWorks(wait) | Self::Step { limit: wait, .. } => {
                WaitClass::of(wait)
            }
            Self::Forever | Self::Try | Self::LocallyFor(_) => None,
        }
    }
}
