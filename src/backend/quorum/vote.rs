//! The course of one call to a quorum, with no I/O: what each server is asked, when the answers are
//! enough, what follows from them, and what must be undone of those that come late.

use std::time::Duration;

use super::tally::{VERSION_SEPARATOR, Votes, majority};
use crate::error::Error;
use crate::protocol::fence::ANY_FENCE;
use crate::protocol::keys::Key;
use crate::protocol::reply::{Outcome, Reply, took_effect};
use crate::protocol::request::{Op, Request};
use crate::protocol::token::HolderToken;

/// How long the rest have for their next answer once a majority has given one.
const WAIT_FOR_REST: Duration = Duration::from_millis(50);

/// Each server's outcomes, or `None` where it has not answered.
pub(crate) type Ballots = [Option<Vec<Outcome>>];

/// One round of requests to all the servers.
pub(crate) struct Vote {
    requests: Vec<Request>,
    /// If this round writes fences back: the outcomes of the round that drew them.
    drawn: Option<Vec<Outcome>>,
}

/// How long to wait for one more answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Patience {
    None,
    For(Duration),
    Unlimited,
}

pub(crate) enum Decision {
    /// One for each request of the call.
    Outcomes(Vec<Outcome>),
    /// A fence counts once a majority that still holds the lock has it on record.
    WriteBack(Vote),
}

impl Patience {
    /// For a question that is still open, when so many servers have given a good answer.
    pub(super) fn after(good: usize, servers: usize) -> Self {
        if good >= majority(servers) { Self::For(WAIT_FOR_REST) } else { Self::Unlimited }
    }
}

impl Vote {
    pub(crate) fn new(requests: &[Request]) -> Self {
        Self { requests: requests.to_vec(), drawn: None }
    }

    /// The requests as one server must get them: each drew its own fence, and has its own version.
    pub(crate) fn requests_for(&self, server: usize) -> Vec<Request> {
        let mut requests = self.requests.clone();
        for request in &mut requests {
            match &mut request.op {
                Op::Renew { grant, .. } | Op::Transfer { grant, .. } => grant.fence = ANY_FENCE,
                Op::Reclaim { any_fence, .. } => *any_fence = true,
                Op::ForceUnlock { version, .. } => {
                    let own = version.split(VERSION_SEPARATOR).nth(server);
                    *version = own.unwrap_or_default().to_owned();
                }
                _ => {}
            }
        }
        requests
    }

    pub(crate) fn patience(&self, ballots: &Ballots) -> Patience {
        if self.votes(ballots).all(|(votes, op)| votes.is_decided(op)) {
            return Patience::None;
        }
        // Whether a lock is held hangs on the rest, however slow they are.
        if self.requests.iter().any(|request| matches!(request.op, Op::Peek { .. })) {
            return Patience::Unlimited;
        }
        let good = ballots.iter().flatten().filter(|outcomes| outcomes.iter().any(Result::is_ok));
        Patience::after(good.count(), ballots.len())
    }

    /// Ends the round, once all have answered or its patience has run out.
    pub(crate) fn close(&self, ballots: &Ballots) -> Decision {
        let outcomes = self.votes(ballots).map(|(votes, op)| votes.outcome(op)).collect();
        if let Some(drawn) = self.drawn.clone() {
            return Decision::Outcomes(confirm(drawn, outcomes));
        }
        let write_back = |(request, outcome): (&Request, &Outcome)| match (&request.op, outcome) {
            (Op::Acquire { token, .. }, &Ok(Reply::Granted(fence, ..))) => {
                let op = Op::RaiseFence { token: token.clone(), fence };
                Some(Request { op, ..request.clone() })
            }
            _ => None,
        };
        let requests: Vec<_> = self.requests.iter().zip(&outcomes).filter_map(write_back).collect();
        match requests.is_empty() {
            true => Decision::Outcomes(outcomes),
            false => Decision::WriteBack(Self { requests, drawn: Some(outcomes) }),
        }
    }

    /// The tokens that a server may have granted or queued, by its answer after the round's end.
    pub(crate) fn late_grants(&self, outcomes: &[Outcome]) -> Vec<(&Key, &HolderToken)> {
        let effective = self.requests.iter().zip(outcomes).filter(|(_, it)| took_effect(it));
        effective.filter_map(|(it, _)| Some((&it.key, it.op.token_taken()?))).collect()
    }

    fn votes<'a>(&self, ballots: &'a Ballots) -> impl Iterator<Item = (Votes<'a>, &Op)> {
        self.requests.iter().enumerate().map(|(nth, it)| (Votes::on(nth, ballots), &it.op))
    }
}

/// Keeps each grant among `drawn` only if its fence was written back.
fn confirm(mut drawn: Vec<Outcome>, write_backs: Vec<Outcome>) -> Vec<Outcome> {
    let grants = drawn.iter_mut().filter(|outcome| matches!(outcome, Ok(Reply::Granted(..))));
    for (grant, recorded) in grants.zip(write_backs) {
        let error = match recorded {
            Ok(Reply::Done) => continue,
            Ok(_) => Error::unavailable("the majority was lost before the fence was recorded"),
            Err(failure) => failure.error,
        };
        *grant = Err(error.into());
    }
    drawn
}
