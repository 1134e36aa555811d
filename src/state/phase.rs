//! Who may have a hold next, with no word to the server.

use std::time::Instant;

use super::id::Rank;
use super::turn::{Linger, OVERTIME, Turn};

/// A hold only moves down this list, except that a conversion ends in `Draining`.
#[derive(Clone, Copy, Debug)]
pub(super) enum Phase {
    /// It passes from task to task until another client wants the lock, and may have no guard.
    Lingering(Turn, Linger),
    /// It passes from task to task until the turn is over.
    InTurn(Turn),
    /// It takes only nested guards, and is released when its last guard goes.
    Draining { since: Instant },
    /// The same, while the server changes its mode and fence.
    Converting { since: Instant },
}

impl Phase {
    pub(super) fn turn(&self) -> Option<&Turn> {
        if let Self::Lingering(turn, _) | Self::InTurn(turn) = self { Some(turn) } else { None }
    }

    pub(super) fn turn_mut(&mut self) -> Option<&mut Turn> {
        if let Self::Lingering(turn, _) | Self::InTurn(turn) = self { Some(turn) } else { None }
    }

    pub(super) fn linger(&self) -> Option<&Linger> {
        if let Self::Lingering(_, linger) = self { Some(linger) } else { None }
    }

    pub(super) fn linger_mut(&mut self) -> Option<&mut Linger> {
        if let Self::Lingering(_, linger) = self { Some(linger) } else { None }
    }

    pub(super) fn lingers(&self) -> bool {
        self.linger().is_some()
    }

    /// Whether it lingers with no guard.
    pub(super) fn is_idle(&self) -> bool {
        self.linger().is_some_and(|linger| linger.idle_since.is_some())
    }

    pub(super) fn is_converting(&self) -> bool {
        matches!(self, Self::Converting { .. })
    }

    /// When the waiter of this rank should stop hoping for the hold, and ask the server.
    pub(super) fn outwaited_at(&self, rank: Rank) -> Instant {
        match self {
            Self::Lingering(turn, _) | Self::InTurn(turn) => turn.last_chance(rank) + OVERTIME,
            Self::Draining { since } | Self::Converting { since } => *since + OVERTIME,
        }
    }

    /// When a write hold that only readers use should let in other clients' readers.
    pub(super) fn downgrade_at(&self) -> Option<Instant> {
        match self {
            Self::Lingering(turn, _) | Self::InTurn(turn) => Some(turn.stays_exclusive_until),
            Self::Draining { since } => Some(*since),
            Self::Converting { .. } => None,
        }
    }

    pub(super) fn stop_lingering(&mut self) {
        if let Self::Lingering(turn, _) = *self {
            *self = Self::InTurn(turn);
        }
    }

    pub(super) fn end_turn(&mut self, now: Instant) {
        if let Some(turn) = self.turn() {
            *self = Self::Draining { since: turn.cut_short_at(now) };
        }
    }

    pub(super) fn start_conversion(&mut self, now: Instant) {
        self.end_turn(now);
        if let Self::Draining { since } = *self {
            *self = Self::Converting { since };
        }
    }

    pub(super) fn end_conversion(&mut self) {
        if let Self::Converting { since } = *self {
            *self = Self::Draining { since };
        }
    }
}
