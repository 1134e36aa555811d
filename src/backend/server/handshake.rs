//! What a server must show before it is trusted with locks.
//!
//! Every connection asks for the server's role as soon as it has logged in. The background
//! connection also runs `lua/trial.lua` and asks how full the memory is, without waiting for that
//! answer. A renewal or a release waits for none of them before it is sent, but its reply counts
//! only if the server is a primary.

use std::time::Duration;

use redis::{Cmd, Value};
use tokio::sync::SetOnce;

use super::cause::Cause;
use super::fault::Fault;
use super::joint::JointTask;
use super::shared::Shared;
use super::wire::{DeleteCommand, field};
use crate::error::{Error, ErrorKind};
use crate::hint::Hint;
use crate::protocol::reply::Failure;
use crate::protocol::scripts;
use crate::sync::Mutex;

/// `LARGE` in `lua/trial.lua`.
const LARGE: i64 = (1 << 52) + 1;

#[derive(Default)]
pub(super) struct Handshake {
    pub greeting: SetOnce<Result<Greeting, Fault>>,
    pub trial: JointTask<Findings>,
    /// The first look at the record of the grace.
    pub look: JointTask<()>,
    pub round_trip: Mutex<Option<Duration>>,
}

/// What a server says in answer to `HELLO 3`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Greeting {
    pub is_replica: bool,
    pub is_cluster: bool,
    pub is_sentinel: bool,
}

/// What the trial found out about a server that passed it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Findings {
    pub needs_declared_keys: bool,
    pub delete_command: Option<DeleteCommand>,
}

impl Greeting {
    pub(super) fn read(reply: &Value) -> Result<Self, Fault> {
        // A proxy may accept HELLO 3 and go on in RESP2, where messages look like replies.
        if !matches!(reply, Value::Map(_)) {
            return Err(Cause::NoResp3.into());
        }
        let (role, mode) = (field(reply, "role"), field(reply, "mode"));
        let is_sentinel = mode.as_deref() == Some("sentinel");
        let is_replica = match role.as_deref() {
            Some("master" | "primary") => false,
            Some("replica" | "slave") => true,
            _ if is_sentinel => false,
            other => return Err(unknown_role(other)),
        };
        Ok(Self { is_replica, is_cluster: mode.as_deref() == Some("cluster"), is_sentinel })
    }

    /// A cluster's replica is let through, since it redirects every request to its primary.
    pub(super) fn require_primary(self) -> Result<(), Fault> {
        if self.is_replica && !self.is_cluster { Err(Cause::NotPrimary.into()) } else { Ok(()) }
    }
}

/// Such a server may take writes that another takes too, as KeyDB's `active-replica` does.
fn unknown_role(role: Option<&str>) -> Fault {
    let role = role.map_or("no role".into(), |role| format!("the role {role:?}"));
    let error = Error::unsupported(format_args!(
        "this server reports {role}, so it is not known to be the only one that takes writes"
    ))
    .with_hint(Hint::plain("keep locks on a primary whose replicas take none"));
    Fault { failure: Failure::before_running(error), cause: Cause::NotPrimary }
}

impl Handshake {
    /// Whether the server has said that it is a primary.
    pub(super) fn found_primary(&self) -> bool {
        matches!(self.greeting.get(), Some(Ok(greeting)) if greeting.require_primary().is_ok())
    }

    pub(super) fn passed_trial(&self) -> bool {
        self.found_primary() && self.trial.has_succeeded()
    }

    /// How long the greeting or the latest heartbeat took.
    pub(super) fn round_trip(&self) -> Option<Duration> {
        *self.round_trip.lock()
    }
}

/// The call of the trial, with keys in `slot`.
pub(super) fn trial(shared: &Shared, slot: u16) -> Cmd {
    let stem = shared.names.absent(slot);
    let key = |end: &[u8]| [&stem, b"trial:".as_slice(), shared.client_id.as_bytes(), end].concat();
    let mut call = redis::cmd("EVAL");
    call.arg(scripts::TRIAL.source).arg(1).arg(key(b"")).arg(key(b":undeclared"));
    call
}

impl Findings {
    pub(super) fn read(reply: Result<Value, Fault>) -> Result<Self, Fault> {
        let fault = match reply {
            Ok(Value::BulkString(text)) => Fault::from_text(&String::from_utf8_lossy(&text)),
            Ok(reply) => match redis::from_redis_value::<(i64, bool, String)>(reply) {
                Ok((LARGE, allows_undeclared_keys, delete_command)) => {
                    return Ok(Self {
                        needs_declared_keys: !allows_undeclared_keys,
                        delete_command: DeleteCommand::named(&delete_command),
                    });
                }
                _ => Fault::from_text("a script's large number does not arrive whole"),
            },
            // A service may turn the call away for a reason of its own, such as a quota.
            Err(fault) if fault.cause == Cause::Other && !fault.failure.may_have_run => {
                return Err(fault);
            }
            Err(fault) => fault,
        };
        Err(explain_failed_trial(fault))
    }
}

/// A bare `HELLO` would switch some servers back to RESP2.
pub(super) fn hello() -> Cmd {
    let mut hello = redis::cmd("HELLO");
    hello.arg(3);
    hello
}

/// The trial uses no user's data, so an error that no other cause explains is the server's lack.
fn explain_failed_trial(fault: Fault) -> Fault {
    let error = &fault.failure.error;
    let error = match fault.cause {
        Cause::Denied => error.at("the ACL denies a command or a key that locks need"),
        Cause::UnknownCommand | Cause::ForbiddenInScript | Cause::ForeignData | Cause::Other => {
            let message =
                format_args!("this server cannot run the scripts of a lock: {}", error.problem());
            let hint = Hint::plain(
                "they need Redis 6.2 or later, or a server as complete, with none of their commands \
                 disabled and TIME allowed in scripts",
            );
            Error::new(ErrorKind::Unsupported, message).with_hint(hint).caused_by(error.clone())
        }
        _ => return fault,
    };
    Fault { failure: error.into(), ..fault }
}
