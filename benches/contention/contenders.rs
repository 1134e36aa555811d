//! The locks that are compared.

use std::fmt;

use crate::stage::Topology;

/// Numbers are retry delays in milliseconds, with `None` for the crate's default.
#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    /// redlatch with its defaults.
    Redlatch(Topology),
    /// redlatch on one server, with something else than its defaults.
    With(Setting),
    /// redlatch's lock array of this size.
    Segments(u32),
    /// tokio's locks, which all tasks share with no server.
    Limit,
    /// `SET NX PX`, and a compare-and-delete script.
    Plain(u64),
    /// The same, polled each millisecond, behind a local mutex for each name.
    Gated,
    /// The plain recipe, with a script that also draws a fence in place of its `SET`.
    Fenced,
    Rslock(Topology, Option<u64>),
    Distkit(Option<u64>),
    /// distkit's waiting calls sleep until a timer tick before their first try. This one calls
    /// `try_lock` first, and then retries every millisecond.
    DistkitEager,
    Redisson {
        fair: bool,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Setting {
    NoTurns,
    Linger,
    /// A new `Owner::named` for each call.
    NamedOwners,
    /// A new request id for each call.
    RequestIds,
    /// Request ids, and debug events formatted into a file.
    Logged,
}

impl Contender {
    pub fn is_peer(self) -> bool {
        !matches!(self, Self::Redlatch(_) | Self::With(_) | Self::Segments(_) | Self::Limit)
    }

    pub fn topology(self) -> Topology {
        match self {
            Self::Redlatch(topology) | Self::Rslock(topology, _) => topology,
            _ => Topology::Single,
        }
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Redlatch(Topology::Single) => write!(f, "redlatch"),
            Self::Redlatch(Topology::Cluster) => write!(f, "redlatch, Cluster"),
            Self::Redlatch(Topology::Quorum) => write!(f, "redlatch, quorum of 5"),
            Self::Redlatch(Topology::Replicated) => write!(f, "redlatch, min_replicas(1)"),
            Self::With(Setting::NoTurns) => write!(f, "redlatch, turn(ZERO)"),
            Self::With(Setting::Linger) => write!(f, "redlatch, with_linger"),
            Self::With(Setting::NamedOwners) => write!(f, "redlatch, named owners"),
            Self::With(Setting::RequestIds) => write!(f, "redlatch, request ids"),
            Self::With(Setting::Logged) => write!(f, "redlatch, request ids and debug log"),
            Self::Segments(1) => write!(f, "redlatch, 1 segment"),
            Self::Segments(count) => write!(f, "redlatch, {count} segments"),
            Self::Limit => write!(f, "the limit: tokio, no server"),
            Self::Plain(retry) => write!(f, "SET NX, retry {retry} ms"),
            Self::Gated => write!(f, "SET NX behind a local mutex"),
            Self::Fenced => write!(f, "the fenced recipe"),
            Self::Rslock(_, None) => write!(f, "rslock"),
            Self::Rslock(_, Some(retry)) => write!(f, "rslock, retry {retry} ms"),
            Self::Distkit(None) => write!(f, "distkit"),
            Self::Distkit(Some(retry)) => write!(f, "distkit, retry {retry} ms"),
            Self::DistkitEager => write!(f, "distkit, try first"),
            Self::Redisson { fair: false } => write!(f, "Redisson"),
            Self::Redisson { fair: true } => write!(f, "Redisson, fair lock"),
        }
    }
}
