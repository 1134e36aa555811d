//! Releases with no script, on a server that can delete a key if it has a given value.
//!
//! A waiter marks the lock's value, so the deletion succeeds only if nobody needs a hand-over.
//! Otherwise the script follows, which costs a round trip more. So a client that has lately met
//! other clients goes straight to the script.

use std::time::{Duration, Instant};

use redis::Value;

use super::cause::Cause;
use super::connection::Connection;
use super::fault::Fault;
use super::wire::DeleteCommand;
use crate::error::Error;
use crate::protocol::request::Request;
use crate::sync::Mutex;

const PAUSE_AFTER_CONTENTION: Duration = Duration::from_secs(1);

/// A proxy may not know a command that the server behind it has.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(600);

/// The server's command if it has one, and from when to use it.
#[derive(Default)]
pub(super) struct ConditionalDelete(Mutex<Option<(DeleteCommand, Instant)>>);

impl ConditionalDelete {
    /// Takes what a trial found, which may be of another server than the last.
    pub(super) fn found(&self, command: Option<DeleteCommand>) {
        let mut known = self.0.lock();
        if known.map(|(known, _)| known) != command {
            *known = command.map(|command| (command, Instant::now()));
        }
    }

    pub(super) fn note_contention(&self) {
        self.pause(PAUSE_AFTER_CONTENTION);
    }

    fn pause(&self, length: Duration) {
        if let Some((_, from)) = &mut *self.0.lock() {
            *from = (Instant::now() + length).max(*from);
        }
    }

    /// Returns whether that released the lock. A batch is cheaper as one script call.
    pub(super) async fn release(
        &self,
        connection: &Connection,
        requests: &[Request],
    ) -> Result<bool, Fault> {
        let call = match (requests, &*self.0.lock()) {
            ([request], Some((command, from)))
                if request.stale_after.is_none() && *from <= Instant::now() =>
            {
                command.call(request)
            }
            _ => None,
        };
        let Some(call) = call else { return Ok(false) };
        match Box::pin(connection.send(&call)).await {
            Ok(Value::Int(1)) => return Ok(true),
            Ok(_) => self.note_contention(),
            Err(fault) => {
                self.pause(PAUSE_AFTER_FAILURE);
                if fault.failure.may_have_run {
                    return Err(fault);
                } else if fault.cause == Cause::Other {
                    // A proxy may have passed the command on, so the script counts as a repeat.
                    let problem = format_args!("{}", fault.failure.error);
                    return Err(Fault::broken(Error::unavailable(problem)));
                }
            }
        }
        Ok(false)
    }
}
