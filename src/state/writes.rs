//! Guarded writes: data commands that the server runs only while a guard's hold stands.
//!
//! The server checks the token, so a write cannot come after those of a later hold. The guards of
//! one turn share a token, so a hold whose write may still be on its way is never passed on: it ends.

use std::sync::Arc;
use std::time::Duration;

use super::context::{Context, ReplyTo};
use super::ending::Ending;
use super::guard_state::{GuardState, Loss};
use super::hold::{Hold, Standing};
use super::id::OpId;
use super::lock::LockState;
use super::recovery::pause_in_grace;
use super::retry::Retry;
use super::write::{PendingWrite, Scope, Stage, may_have_run};
use crate::backend::Writes;
use crate::clock::earliest;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::command::Command;
use crate::protocol::reply::{Failure, Outcome, Reply};
use crate::protocol::request::{Op, Request, Then};
use crate::telemetry::Event;

const LONGEST_PAUSE: Duration = Duration::from_millis(400);

const UNANSWERED: &str = "its commands were not answered";
const GONE: &str = "the server no longer has it";
const FORGOTTEN: &str = "the server may have forgotten its earlier commands";

impl LockState {
    /// Has the server run `commands` under a guard. If the lock cannot be released in the same step,
    /// [`Then::Release`] leaves the guard as it is, to [`leave`](Self::leave) afterwards.
    pub(crate) fn execute(
        &mut self,
        guard: &GuardState,
        commands: Arc<[Command]>,
        then: Then,
        caller: ReplyTo,
        cx: &mut Context,
    ) -> Result<()> {
        let place = self.find(guard)?;
        let hold = self.holds.get(place.hold).ok_or_else(Error::lost)?;
        let then = match then {
            Then::Release if !self.can_release_with_write(hold, cx) => Then::Stay,
            then => then,
        };
        let (grant, has_details) = (hold.grant.clone(), hold.details.exist());
        let follows = hold.first_write;
        let scope = if let Then::Stay = then {
            Scope::Guard(place)
        } else {
            self.end_guard(place, None, cx);
            let hold = self.take_hold(place.hold, &Ending::Unneeded, cx).ok_or_else(Error::lost)?;
            Scope::LastOfHold { hold: Box::new(hold), may_be_retaken: false }
        };
        self.writes.push(PendingWrite {
            id: cx.next(),
            op: Op::Execute { grant, commands, then, has_details },
            scope,
            follows,
            stage: Stage::Unsent,
            retry: Retry::at(cx.now),
            caller,
            caller_leaves: cx.now + cx.callers_patience(),
        });
        Ok(())
    }

    /// Ends the hold of a guard that no longer waits for the answer to a write.
    pub(crate) fn cancel_write(&mut self, guard: &GuardState, cx: &mut Context) {
        if let Ok(place) = self.find(guard) {
            self.end_hold(place.hold, Ending::Lost(Loss::Removed, UNANSWERED), None, cx);
        }
    }

    /// Whether a guard has a write that is yet to be answered.
    pub(super) fn is_writing(&self, guard: &GuardState) -> bool {
        self.writes.iter().any(|write| guard.place().is_some_and(|place| write.is_of(place)))
    }

    /// The oldest request without whose answer the server has a hold that this client is done with.
    pub(super) fn oldest_outgoing(&self) -> Option<OpId> {
        let commits = self.writes.iter().filter(|write| write.frees_lock());
        commits.map(|write| write.id).chain(self.ops.oldest_outgoing()).min()
    }

    /// Sends the writes that are due. Returns whether it gave one up instead.
    pub(super) fn send_writes(&mut self, cx: &mut Context) -> bool {
        for index in 0..self.writes.len() {
            let write = &self.writes[index];
            let is_orphan =
                matches!(write.scope, Scope::Guard(place) if self.holds.get(place.hold).is_none());
            let is_doubtful = write.follows.is_some() && write.follows <= self.met_grace_at;
            let (error, cause) = match write.stage {
                Stage::Unsent if is_orphan => (Error::lost(), GONE),
                Stage::Unsent if is_doubtful => (Error::lost().with_note(FORGOTTEN), FORGOTTEN),
                _ if write.caller_leaves <= cx.now => (write.timed_out(cx), UNANSWERED),
                _ => {
                    self.writes[index].send_if_due(&self.key, cx);
                    continue;
                }
            };
            let write = self.writes.remove(index);
            self.fail_write(write, error, cause, cx);
            return true;
        }
        false
    }

    /// Fails every write, for a client that is closing.
    pub(super) fn fail_writes(&mut self, error: &Error, cx: &mut Context) {
        for write in std::mem::take(&mut self.writes) {
            let error =
                if write.stage == Stage::Sent { may_have_run(error) } else { error.clone() };
            self.fail_write(write, error, UNANSWERED, cx);
        }
    }

    pub(super) fn write_answered(&mut self, request: &Request, outcome: Outcome, cx: &mut Context) {
        let Some(index) = self.writes.iter().position(|it| it.id == OpId::of(request.id)) else {
            return;
        };
        let mut write = self.writes.remove(index);
        match outcome {
            Ok(Reply::Recovering(left)) => {
                self.met_grace_at = Some(cx.now);
                write.retry.postpone(Error::recovering(left), cx.now + pause_in_grace(left));
                self.writes.insert(index, PendingWrite { stage: Stage::Unsent, ..write });
            }
            Err(Failure { error, may_have_run: false }) if error.is_worth_repeating() => {
                write.retry.failed(error, LONGEST_PAUSE, cx);
                self.writes.insert(index, PendingWrite { stage: Stage::Unsent, ..write });
            }
            Ok(reply @ Reply::Executed(_)) => self.write_ran(write, request, Ok(reply), cx),
            Ok(_) => self.fail_write(write, Error::lost(), GONE, cx),
            Err(Failure { error, may_have_run: false }) => {
                self.fail_write(write, error, UNANSWERED, cx)
            }
            Err(Failure { error, .. }) if error.kind() == ErrorKind::NotReplicated => {
                self.write_ran(write, request, Err(error), cx)
            }
            Err(Failure { error, .. }) => {
                self.fail_write(write, may_have_run(&error), UNANSWERED, cx)
            }
        }
    }

    /// Whether the release of the hold's only guard would go to the server anyway.
    fn can_release_with_write(&self, hold: &Hold, cx: &Context) -> bool {
        let is_needed = hold.holders.len() > 1
            || hold.keep.is_some()
            || hold.phase.lingers()
            || self.queue.first().is_some_and(|next| hold.can_pass_to(next, cx));
        // A reclaim must go on, and replicas confirm a write through a renewal of its hold.
        !is_needed
            && hold.standing == Standing::Trusted
            && cx.config.backend.writes == Writes::Immediate
    }

    fn write_ran(
        &mut self,
        write: PendingWrite,
        request: &Request,
        result: Result<Reply>,
        cx: &mut Context,
    ) {
        match write.scope {
            Scope::Guard(place) => {
                self.holds.update(place.hold, cx, |hold, _| {
                    hold.first_write = earliest([hold.first_write, Some(request.sent)]);
                });
            }
            Scope::LastOfHold { hold, may_be_retaken } => {
                // Only the release is ever repeated: a record would vouch for writes that are lost.
                if cx.config.reclaims {
                    cx.recovery.recent.note(&self.key, &hold.release(false), &Reply::Done, cx.now);
                }
                if may_be_retaken {
                    self.disown(&hold.grant.token, cx);
                }
            }
        }
        cx.reply(Some(write.caller), result);
    }

    /// The guard outlives a refusal, but not a loss or a write that may yet run.
    fn fail_write(
        &mut self,
        write: PendingWrite,
        error: Error,
        cause: &'static str,
        cx: &mut Context,
    ) {
        let is_lost = error.kind() == ErrorKind::Lost;
        match write.scope {
            Scope::Guard(place) if is_lost || error.is_unavailable() => {
                self.end_hold(place.hold, Ending::Lost(Loss::Removed, cause), None, cx);
            }
            Scope::Guard(_) => {}
            Scope::LastOfHold { hold, .. } => {
                if is_lost {
                    cx.report(Event::Lost { key: self.key.clone(), cause });
                }
                self.tell_server(*hold, Ending::Lost(Loss::Removed, cause), None, cx);
            }
        }
        cx.reply(Some(write.caller), Err(error));
    }
}
