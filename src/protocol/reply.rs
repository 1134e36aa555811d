//! What a client hears from a backend: replies, failures and messages.

use std::cmp::Reverse;
use std::time::Duration;

use super::fence::ServerFence;
use super::grace::ServerTime;
use super::id::RequestNumber;
use super::keys::Key;
use super::page::Page;
use super::snapshot::{Record, Snapshot, Summary};
use super::token::HolderToken;
use super::value::Value;
use crate::error::Error;

#[derive(Clone, Debug)]
pub(crate) enum Reply {
    /// With a time by which the server had granted it.
    Granted(ServerFence, Demand, ServerTime),
    Busy(Busy),
    /// The request did what it was for.
    Done,
    /// The token does not hold the lock: its hold is gone, or it only waited.
    NotHeld,
    /// The lock is no longer the version that was to be removed.
    Outdated,
    /// The hold stood at this time, and is prolonged or moved as was asked.
    Confirmed(ServerTime),
    /// The same, but it must stop lingering.
    Recalled(ServerTime),
    /// The server is in its grace for this much longer, and did nothing. For a release: it has
    /// forgotten the hold.
    Recovering(Duration),
    /// The hold stood, and its commands ran: all of them, or up to the one that failed.
    Executed(Result<Vec<Value>, Error>),
    Seen(Box<Snapshot>),
    Page(Box<Page>),
    /// `None` if the lock is free.
    Summary(Option<Box<Summary>>),
    Record(Option<Record>),
    Seniority(Seniority),
    /// The segment count on record, or 0.
    Count(u32),
}

/// Where a worker stands among those that share an array's segments.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Seniority {
    /// How many joined before it. It is less than `workers`.
    pub rank: u32,
    pub workers: u32,
    /// What orders it among them.
    pub place: u64,
}

/// How keenly others want a lock at the moment of a grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Demand {
    /// Nobody waits, and a hold that may linger would hear of it if somebody did.
    None,
    /// Any who wait can afford a long turn.
    Patient,
    /// A timed wait can afford turns of only so many milliseconds.
    Timed(Reverse<u8>),
    /// A timed wait can afford only the shortest turn, or the queue is too long to tell.
    Hurried,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Busy {
    /// When the answer may change with no message to say so.
    pub ask_in: Option<Duration>,
    /// The place in the server's queue, or 0 if the token is not in it.
    pub place: u64,
    /// The server's time when it kept that place, which is before any hand-over to the token.
    pub queued_at: ServerTime,
    /// No message will come, because the holder is foreign or this client cannot listen.
    pub poll: bool,
    /// This is the first request to ask a holder that may linger to stop.
    pub has_recalled: bool,
    /// A minority of a quorum granted, and must be given back unless the rest follow soon.
    pub split: bool,
    /// Some of a quorum did not answer, and may have granted or queued.
    pub uncertain: bool,
}

impl Busy {
    /// Whether messages reach the waiter from here on. One that has yet to subscribe asks at once.
    pub(crate) fn will_be_told(&self) -> bool {
        !self.poll && self.ask_in != Some(Duration::ZERO)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub error: Error,
    /// Unless it is certain that the request did not run, what it may have done must be undone.
    pub may_have_run: bool,
}

impl Failure {
    pub(crate) fn before_running(error: Error) -> Self {
        Self { error, may_have_run: false }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, may_have_run: true }
    }
}

pub(crate) type Outcome = Result<Reply, Failure>;

/// Whether a request that takes a lock may have left a hold or a place in a queue on a server.
pub(crate) fn took_effect(outcome: &Outcome) -> bool {
    match outcome {
        Ok(Reply::Busy(busy)) => busy.place > 0 || busy.split || busy.uncertain,
        Ok(Reply::NotHeld | Reply::Outdated) => false,
        Ok(_) => true,
        Err(failure) => failure.may_have_run,
    }
}

/// The server's message about one of a client's tokens.
#[derive(Clone, Debug)]
pub(crate) struct Notice {
    pub key: Key,
    pub token: HolderToken,
    pub news: News,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum News {
    /// The lock is reserved for the token. `request` is the last that found it in the queue.
    HandedOver { request: RequestNumber, fence: ServerFence, demand: Demand },
    /// The lock's expiry has changed, so the waiter should ask again.
    AskAgain,
    /// Somebody wants the lock, so its holder must stop lingering.
    Recalled,
    /// The server has granted the lock, but replicas have yet to confirm that.
    Unconfirmed,
}
