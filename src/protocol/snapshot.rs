//! What a client can see of a lock.

use std::time::Duration;

use super::fence::ServerFence;
use super::request::{Detail, Mode};
use super::token::HolderToken;

/// A lock as the backend sees it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot {
    /// Names the current grant. Empty when the lock is free.
    pub version: String,
    /// `None` when the lock is free or its holder foreign.
    pub mode: Option<Mode>,
    /// The start of the key's value, if the holder is foreign.
    pub foreign_value: Option<Vec<u8>>,
    /// How far the server's clock is behind the grant's fence, if it is.
    pub clock_behind: Option<Duration>,
    /// How much is left of the server's grace, in which a lock that is held may look free.
    pub grace_left: Option<Duration>,
    pub holds: Vec<SeenHold>,
    pub waiters: Vec<SeenWaiter>,
    pub record: Option<Record>,
    /// The lock has more holders, guards or waiters than one request reads.
    pub is_partial: bool,
    /// How many holds are left out for that reason.
    pub unread_holds: usize,
    /// For a glance: the waiter's place in the queue, from 1, and the queue's length.
    pub place: Option<(usize, usize)>,
}

/// How a lock is held.
#[derive(Clone, Debug)]
pub(crate) struct Summary {
    /// `None` if the holder is foreign.
    pub mode: Option<Mode>,
    /// Empty unless it is held for writing.
    pub writer: HolderToken,
    /// That of all its permits.
    pub weight: u64,
    pub leader: Option<Detail>,
}

impl Snapshot {
    pub(crate) fn leader(&self) -> Option<&Detail> {
        self.holds.iter().flat_map(|hold| hold.details.iter().flatten()).find(|it| it.is_leader())
    }

    /// `None` if the lock is free.
    pub(crate) fn summary(&self) -> Option<Summary> {
        let (first, mode) = (self.holds.first()?, self.mode);
        let writer = if mode == Some(Mode::Write) { first.token.as_str() } else { "" };
        let permits = self.holds.iter().filter(|_| mode == Some(Mode::Permit));
        let weight = permits.map(|hold| u64::from(hold.token.weight())).sum();
        Some(Summary {
            mode,
            writer: HolderToken::new(writer),
            weight,
            leader: self.leader().cloned(),
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct SeenHold {
    pub token: HolderToken,
    pub fence: Option<ServerFence>,
    pub lease_left: Option<Duration>,
    pub held_for: Option<Duration>,
    /// With `None`, the token says all that is known: one guard, with the token's request id.
    pub details: Option<Vec<Detail>>,
}

#[derive(Clone, Debug)]
pub(crate) struct SeenWaiter {
    pub token: HolderToken,
    pub mode: Mode,
    pub waited: Option<Duration>,
}

/// Says that a job was done.
#[derive(Clone, Debug)]
pub(crate) struct Record {
    /// The grant under which it was done.
    pub token: HolderToken,
    pub fence: ServerFence,
    pub age: Duration,
    /// For how much longer it counts as done. At zero, only for those who were already waiting.
    pub left: Duration,
}
