//! What a client asks of a backend.
//!
//! Any request may run twice, late or never, so each is harmless in all three cases. The one
//! exception is `Execute`, which is never sent again once it may have run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::command::Command;
use super::fence::ServerFence;
use super::grace::ServerTime;
use super::id::RequestNumber;
use super::keys::Key;
use super::token::HolderToken;
use crate::owner::RequestId;

/// How a lock is held. A mutex is the write side of the reader-writer lock of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// Shared with other readers.
    Read,
    /// Exclusive.
    Write,
    /// Shared with the other permits of a [`Semaphore`](crate::Semaphore), up to its limit.
    Permit,
}

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub id: RequestNumber,
    pub key: Key,
    pub op: Op,
    /// No later than the server runs it, so leases are counted from here.
    pub sent: Instant,
    /// Set on a repeat: a connection that has been silent for this long is to be replaced.
    pub stale_after: Option<Duration>,
    /// Its caller cannot wait for a repeat, so it must not depend on the application's runtime.
    pub is_urgent: bool,
}

impl Request {
    pub(crate) fn is_acquire(&self) -> bool {
        matches!(self.op, Op::Acquire { .. })
    }
}

/// `has_details` says that the hold has [`Detail`]s on the server, which the request must prolong
/// or remove with it. `lingers` says that the client must be able to hear a recall.
///
/// `confirmed` is when the server last confirmed the hold. `retention` is how long a job's record
/// must stay, whatever it says, for callers that are still waiting.
///
/// A request is answered with `Done` or `NotHeld`, unless it says otherwise. In a grace, one that
/// could grant something or act on missing data is answered with `Recovering`.
#[derive(Clone, Debug)]
pub(crate) enum Op {
    /// Answered with `Granted` or `Busy`.
    Acquire { token: HolderToken, mode: Mode, lease: Duration, wait: Wait, lingers: bool },
    /// Ends a hold or a wait. `write_fence` is that of a write hold, and lets the backend take two
    /// round trips. So it is set only if a caller waits, and cannot overtake this with its next call.
    Release {
        token: HolderToken,
        has_details: bool,
        confirmed: Option<ServerTime>,
        write_fence: Option<ServerFence>,
    },
    /// The same for a hold that no guard has.
    ReleaseTicket { token: HolderToken },
    /// Answered with `Confirmed` or `NotHeld`, and if it `lingers` also with `Recalled`.
    Renew { grant: Grant, lease: Duration, has_details: bool, lingers: bool },
    /// A renewal that in a grace writes back a hold which the server has forgotten. With `any_fence`,
    /// the server may have the hold under another fence. Answered with `Confirmed` or `NotHeld`.
    Reclaim { grant: Grant, lease: Duration, confirmed: ServerTime, any_fence: bool },
    /// Answered with `Granted`, `Busy` if others read too, or `NotHeld`.
    Convert { grant: Grant, to: Mode },
    /// Moves a write hold to the token `to`. Answered with `Confirmed` or `NotHeld`.
    Transfer {
        grant: Grant,
        to: HolderToken,
        lease: Duration,
        purpose: Transfer,
        has_details: bool,
    },
    /// Records on one server of a quorum the fence that the majority agreed on.
    RaiseFence { token: HolderToken, fence: ServerFence },
    /// Changes the details of a hold.
    Describe { token: HolderToken, changes: Arc<Changes> },
    /// Records a job as done, and releases. Answered with `Confirmed` or `NotHeld`.
    Complete {
        grant: Grant,
        remember: Duration,
        retention: Duration,
        has_details: bool,
        confirmed: ServerTime,
    },
    /// Runs data commands if the hold stands. Answered with `Executed` or `NotHeld`.
    Execute { grant: Grant, commands: Arc<[Command]>, then: Then, has_details: bool },
    /// Answered with `Record`, as it was before the action.
    Record { action: RecordAction, known: Option<ServerFence>, retention: Duration },
    /// Answered with `Seen`, which for a crowded lock is partial.
    Inspect,
    /// One step in reading all of a crowded lock. Answered with `Page`.
    ReadPage { after: Option<Cursor> },
    /// Answered with `Seen`, which has a few holders, and of the queue only the place of `waiter`.
    Glance { waiter: Option<HolderToken> },
    /// Answered with `Summary`, or with `Seen` by a backend that has no queue.
    Peek { with_leader: bool },
    /// Enters a worker's permit in the roster at `place`, or last with 0. Answered with `Seniority`
    /// or `NotHeld`.
    Roster { token: HolderToken, place: u64 },
    /// Replaces one version of the lock with a hold of `token`, which must then be released. With
    /// `downgraded_from`, only if that was its fence as a writer's. Answered with `Done` or `Outdated`.
    ForceUnlock {
        version: String,
        downgraded_from: Option<ServerFence>,
        token: HolderToken,
        lease: Duration,
    },
    /// Answered with `Count`, as it is after the action.
    Array { action: ArrayAction, count: u32 },
}

/// Requests of one kind can share a script call. Batches are sent in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Reclaim,
    RenewWrite,
    RenewShare,
    Release,
    Complete,
    Execute,
    Transfer,
    Convert,
    Acquire,
    RaiseFence,
    Describe,
    Record,
    Roster,
    Peek,
    Inspect,
    ForceUnlock,
    Array,
}

impl Kind {
    pub(crate) fn is_renewal(self) -> bool {
        matches!(self, Self::RenewWrite | Self::RenewShare)
    }

    /// Whether a hold depends on it, so that it goes ahead of the client's other work.
    pub(crate) fn keeps_hold(self) -> bool {
        self.is_renewal() || self == Self::Reclaim
    }

    /// Large enough to share a call's cost, and small enough for client and server to overlap.
    pub(crate) fn batch_size(self) -> usize {
        match self {
            _ if self.keeps_hold() => 512,
            Self::Execute => 16,
            _ => 64,
        }
    }
}

impl Op {
    /// The token for which it may take a lock, or a place in line, that nobody else would give up.
    pub(crate) fn token_taken(&self) -> Option<&HolderToken> {
        match self {
            Self::Acquire { token, .. }
            | Self::ForceUnlock { token, .. }
            | Self::Reclaim { grant: Grant { token, .. }, .. }
            | Self::Transfer { to: token, purpose: Transfer::Resume, .. } => Some(token),
            _ => None,
        }
    }

    /// Whether it can give this client a hold, or a stronger one.
    pub(crate) fn can_grant(&self) -> bool {
        matches!(
            self,
            Self::Acquire { .. }
                | Self::Convert { .. }
                | Self::Transfer { purpose: Transfer::Resume, .. }
        )
    }

    /// Whether what the server does with it depends on the grace. A release goes ahead without
    /// knowing, and hands nothing over.
    pub(crate) fn needs_look(&self) -> bool {
        self.can_grant()
            || matches!(
                self.kind(),
                Kind::Reclaim
                    | Kind::Complete
                    | Kind::Execute
                    | Kind::Record
                    | Kind::Roster
                    | Kind::Peek
                    | Kind::ForceUnlock
            )
    }

    pub(crate) fn kind(&self) -> Kind {
        match self {
            Self::Acquire { .. } => Kind::Acquire,
            Self::Release { .. } | Self::ReleaseTicket { .. } => Kind::Release,
            Self::Renew { grant, .. } if grant.mode == Mode::Write => Kind::RenewWrite,
            Self::Renew { .. } => Kind::RenewShare,
            Self::Reclaim { .. } => Kind::Reclaim,
            Self::Convert { .. } => Kind::Convert,
            Self::Transfer { .. } => Kind::Transfer,
            Self::RaiseFence { .. } => Kind::RaiseFence,
            Self::Describe { .. } => Kind::Describe,
            Self::Complete { .. } => Kind::Complete,
            Self::Execute { .. } => Kind::Execute,
            Self::Record { .. } => Kind::Record,
            Self::Inspect | Self::ReadPage { .. } | Self::Glance { .. } => Kind::Inspect,
            Self::Peek { .. } => Kind::Peek,
            Self::Roster { .. } => Kind::Roster,
            Self::ForceUnlock { .. } => Kind::ForceUnlock,
            Self::Array { .. } => Kind::Array,
        }
    }
}

/// One hold on the server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Grant {
    pub token: HolderToken,
    pub fence: ServerFence,
    pub mode: Mode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wait {
    /// A try, which leaves nothing behind.
    No,
    /// It joins the queue if it must. Most locks are free, so it is not worth subscribing for.
    First,
    /// The lock was busy. `place` is the one in the queue to keep, or 0 for the end.
    Again { place: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transfer {
    /// To nobody, for exactly the lease.
    Park,
    /// Into a ticket, for at least the lease.
    Detach,
    /// Out of a ticket, for exactly the lease.
    Resume,
    /// From a ticket to itself, for at least the lease.
    Renew,
}

/// What the server does with a hold in the same step as its data commands.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Then {
    Stay,
    Release,
    /// It also records the job as done, if all the commands ran.
    Complete {
        remember: Duration,
        retention: Duration,
    },
}

/// Something that the server keeps beside a hold, for `inspect` to show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Detail {
    Guard { serial: u64, request_id: Option<RequestId> },
    Leader { term: i64, value: Arc<str> },
}

impl Detail {
    pub(crate) fn is_leader(&self) -> bool {
        matches!(self, Self::Leader { .. })
    }
}

/// An entry of one of the sorted sets that `lua/inspect.lua` reads.
#[derive(Clone, Debug)]
pub(crate) struct Cursor {
    pub set: u8,
    pub score: u64,
    pub member: Vec<u8>,
}

impl Cursor {
    pub(crate) const SHARES: u8 = 1;
}

/// One change to the details of a hold.
#[derive(Debug)]
pub(crate) struct Changes {
    /// Rises with each change, so that the server can ignore a late one.
    pub sequence: u64,
    /// How long ago the hold was granted.
    pub age: Duration,
    /// The details last at least this long.
    pub lease: Duration,
    pub added: Vec<Detail>,
    pub removed: Vec<Detail>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RecordAction {
    Read,
    /// Gives any record but the known one another retention.
    Keep,
    /// Removes the known record.
    Remove,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ArrayAction {
    /// Makes a missing record, and counts as a use of the array.
    Open,
    Read,
    /// Starts to watch for uses, on behalf of the removal with this id.
    Prepare(u64),
    /// Removes the record, unless the array has been used since then.
    Remove(u64),
}
