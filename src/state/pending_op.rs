//! One request other than an acquire, repeated until it is answered or no longer matters.
//!
//! | Request | Goes on until |
//! |---|---|
//! | a scheduled renewal, a downgrade at the end of a turn, a report of details | its hold ends |
//! | a release, or anything else that frees the lock | the hold would have ended by itself |
//! | any other | its caller stops waiting |

use std::time::{Duration, Instant};

use super::context::{Context, ReplyTo};
use super::id::{HoldId, OpId};
use super::load::Class;
use super::retry::Retry;
use super::wait_queue::Waiter;
use crate::clock::earliest;
use crate::error::{Error, Result};
use crate::protocol::reply::Reply;
use crate::protocol::request::{Grant, Op, Transfer};
use crate::protocol::token::HolderToken;

#[derive(Debug)]
pub(super) struct PendingOp {
    pub id: OpId,
    pub op: Op,
    /// The live hold that it works on, and ends with.
    pub hold: Option<HoldId>,
    pub retry: Retry,
    /// How many attempts, at it or at the same release, have run or may yet.
    pub possible_runs: u32,
    pub caller: Option<Caller>,
    /// When the caller gets an error instead of an answer.
    pub caller_leaves: Instant,
    pub purpose: Purpose,
    /// No wait for an answer or before a retry is longer, so that a lease has room for several.
    pub pace: Duration,
    /// If it ends a hold that guards have relied on, the deadline which that had.
    pub relied_on_until: Option<Instant>,
}

/// Why it is sent, with the time until which it goes on if it has no caller.
#[derive(Clone, Copy, Debug)]
pub(super) enum Purpose {
    /// Its hold needs it, and it goes on until that ends.
    Upkeep,
    Call(Instant),
    /// An earlier operation did the same, and is among the client's recent endings already.
    Repetition(Instant),
}

#[derive(Debug)]
pub(super) enum Caller {
    Waits(ReplyTo),
    /// Has succeeded already, and waits only for the clean-up, whatever comes of that.
    Succeeded(ReplyTo),
    /// Is to become the hold's guard, with this fence.
    Resumes(Box<Waiter>, i64),
}

impl PendingOp {
    /// One that ends when its caller leaves.
    pub(super) fn new(op: Op, caller: Option<ReplyTo>, cx: &mut Context) -> Self {
        Self {
            id: cx.next(),
            op,
            hold: None,
            retry: Retry::at(cx.now),
            possible_runs: 0,
            caller: caller.map(Caller::Waits),
            caller_leaves: cx.now + cx.callers_patience(),
            purpose: Purpose::Call(cx.now),
            pace: cx.config.response_timeout,
            relied_on_until: None,
        }
    }

    /// One that frees the lock, and is worth trying for as long as the hold may last.
    pub(super) fn freeing(
        op: Op,
        lasts: Duration,
        caller: Option<ReplyTo>,
        cx: &mut Context,
    ) -> Self {
        let pending = Self::new(op, caller, cx);
        Self { purpose: Purpose::Call(pending.caller_leaves.max(cx.now + lasts)), ..pending }
    }

    /// One that is sent again for a server that may have forgotten it, which is only worth a grace.
    pub(super) fn repeating(op: Op, cx: &mut Context) -> Self {
        let pending = Self::new(op, None, cx);
        Self { purpose: Purpose::Repetition(pending.caller_leaves), ..pending }
    }

    pub(super) fn matters_until(&self) -> Option<Instant> {
        match self.purpose {
            Purpose::Upkeep => None,
            Purpose::Call(until) | Purpose::Repetition(until) => Some(until),
        }
    }

    pub(super) fn class(&self) -> Class {
        Class::of(&self.op)
    }

    /// Its place among the operations that wait for room, if it is one of them.
    pub(super) fn room_awaited(&self) -> Option<(Class, OpId)> {
        self.retry.awaits_room().then(|| (self.class(), self.id))
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let ends =
            if self.caller.is_some() { Some(self.caller_leaves) } else { self.matters_until() };
        earliest([self.retry.due(), ends])
    }

    /// Whether it is the hold's own upkeep, which no caller asked for.
    pub(super) fn is_scheduled(&self) -> bool {
        matches!(self.purpose, Purpose::Upkeep)
    }

    /// Whether another attempt may have done what the one just answered found undone.
    pub(super) fn may_have_run_twice(&self) -> bool {
        self.possible_runs > 1
    }

    /// Whether finding its hold gone shows a loss, and not only that this came late.
    pub(super) fn would_show_loss(&self, now: Instant) -> bool {
        self.relied_on_until.is_some_and(|until| now < until || self.caller.is_some())
    }

    pub(super) fn transfers(&self, token: &HolderToken) -> bool {
        matches!(&self.op, Op::Transfer { grant, to, .. } if grant.token == *token || to == token)
    }

    pub(super) fn forces_with(&self, taker: &HolderToken) -> bool {
        matches!(&self.op, Op::ForceUnlock { token, .. } if token == taker)
    }

    pub(super) fn ends(&self, ended: &HolderToken) -> bool {
        match &self.op {
            Op::Release { token, .. } | Op::Complete { grant: Grant { token, .. }, .. } => {
                token == ended
            }
            _ => false,
        }
    }

    pub(super) fn frees_lock(&self) -> bool {
        matches!(
            self.op,
            Op::Release { .. } | Op::Complete { .. } | Op::Transfer { purpose: Transfer::Park, .. }
        )
    }

    /// Whether the server has a hold that this client is done with, or done writing with, until
    /// this arrives.
    pub(super) fn is_outgoing(&self) -> bool {
        matches!(self.op, Op::Release { .. } | Op::Complete { .. } | Op::Convert { .. })
    }

    pub(super) fn tell(&mut self, result: Result<Reply>, cx: &mut Context) {
        match self.caller.take() {
            Some(Caller::Waits(caller)) => cx.reply(Some(caller), result),
            Some(Caller::Succeeded(caller)) => cx.reply(Some(caller), Ok(Reply::Done)),
            Some(Caller::Resumes(waiter, _)) => {
                waiter.deny(result.err().unwrap_or_else(Error::lost).into(), cx)
            }
            None => {}
        }
    }
}
