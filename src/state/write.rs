//! One call of a guard's data commands. Unlike any other request, it is sent again only when it is
//! certain not to have run.

use std::time::Instant;

use super::context::{Context, Delivery, ReplyTo};
use super::guard_state::Place;
use super::hold::Hold;
use super::id::OpId;
use super::load::Class;
use super::retry::Retry;
use crate::error::{Error, ErrorKind};
use crate::protocol::keys::Key;
use crate::protocol::request::Op;
use crate::protocol::token::HolderToken;

#[derive(Debug)]
pub(super) struct PendingWrite {
    pub id: OpId,
    pub op: Op,
    pub scope: Scope,
    /// When the first write of its hold's guards left, if one has run before this.
    pub follows: Option<Instant>,
    pub stage: Stage,
    pub retry: Retry,
    pub caller: ReplyTo,
    pub caller_leaves: Instant,
}

/// What a write works under.
#[derive(Debug)]
pub(super) enum Scope {
    /// A guard that goes on.
    Guard(Place),
    /// A hold that the client has ended, and that the write frees. If it may not have, a release does.
    LastOfHold {
        hold: Box<Hold>,
        /// A late request has taken the lock for the hold's token, perhaps after the write ran.
        may_be_retaken: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// No attempt has run, or still can.
    Unsent,
    Sent,
}

impl PendingWrite {
    pub(super) fn is_of(&self, guard: Place) -> bool {
        matches!(self.scope, Scope::Guard(place) if place.holder == guard.holder)
    }

    pub(super) fn frees_lock(&self) -> bool {
        matches!(self.scope, Scope::LastOfHold { .. })
    }

    /// Has a release follow it, if it frees `token`: one sent now could overtake it. Returns whether
    /// it does.
    pub(super) fn then_release(&mut self, token: &HolderToken) -> bool {
        let Scope::LastOfHold { hold, may_be_retaken } = &mut self.scope else { return false };
        *may_be_retaken |= hold.grant.token == *token;
        hold.grant.token == *token
    }

    pub(super) fn next_deadline(&self) -> Instant {
        let due = self.retry.due().filter(|_| self.stage == Stage::Unsent);
        due.map_or(self.caller_leaves, |due| due.min(self.caller_leaves))
    }

    pub(super) fn send_if_due(&mut self, key: &Key, cx: &mut Context) {
        let is_due = self.stage == Stage::Unsent && self.retry.wants_to_send(cx.now);
        if is_due && self.retry.may_send(Class::Routine, cx) {
            self.stage = Stage::Sent;
            let longest = cx.config.response_timeout;
            let stale_after = self.retry.attempt(cx.resend_after(), longest, cx.now);
            let delivery = Delivery { stale_after, is_urgent: false };
            cx.send(self.id.request(), key, self.op.clone(), delivery);
        }
    }

    /// What to tell a caller who can wait no longer.
    pub(super) fn timed_out(&self, cx: &Context) -> Error {
        match self.stage {
            Stage::Unsent => self.retry.error(Class::Routine, cx),
            Stage::Sent => may_have_run(&cx.silence),
        }
    }
}

/// The error of a write whose fate is unknown, whatever went wrong.
pub(super) fn may_have_run(cause: &Error) -> Error {
    let message = format_args!("the commands may have run: {}", cause.problem());
    let error = Error::new(ErrorKind::Unavailable, message).with_hint(cause.hint().cloned());
    error.caused_by(cause.clone())
}
