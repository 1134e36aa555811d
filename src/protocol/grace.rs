//! The grace: for a moment after a server may have lost data it grants nothing, and holders
//! reclaim. `lua/lib/grace.lua` describes its record.

use std::time::Duration;

/// The grace of a client that sets none.
pub(crate) const DEFAULT_GRACE: Duration = Duration::from_secs(2);

/// A reading of a server's clock, in microseconds. A fence is at or above the one at its grant.
pub(crate) type ServerTime = u64;

/// How a script learns whether it may grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gate {
    /// There is no grace, or it is known to be over.
    Open,
    /// It reads the record, and counts this length.
    Record(Duration),
    /// It grants nothing. Holds may be reclaimed until this time.
    Closed(ServerTime),
}

/// A look at the record, which begins a grace if the server may have lost data.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Look {
    pub length: Duration,
    /// The start of a grace that has not covered some event, and is to be replaced with a new one.
    pub replaces: Option<ServerTime>,
    /// For how long from now a running grace is to go on, up to twice its length.
    pub prolongs: Duration,
    /// Whether to check that the record was made for this process and this term as a primary.
    pub identifies: bool,
}

/// What a [`Look`] found.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sighting {
    pub now: ServerTime,
    pub began: ServerTime,
    pub ends: ServerTime,
}

/// What a client has that a grace is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stake {
    None,
    /// Releases or completions that it would repeat.
    RecentEndings,
    Holds,
    /// More holds to reclaim than it can send at once.
    Backlog,
}
