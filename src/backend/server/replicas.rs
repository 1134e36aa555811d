//! Makes a grant, a renewal or the record of a job count only once enough replicas have it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::Value;

use super::cause::Cause;
use super::fault::Fault;
use super::node::Node;
use super::wire::{self, Envelope, Verdicts};
use crate::error::{Error, ErrorKind};
use crate::protocol::reply::Reply;
use crate::protocol::request::{Grant, Kind, Op, Request};

impl Node {
    /// Turns each verdict that a guard would rely on into a failure, unless replicas confirm it.
    pub(super) async fn confirm(
        &self,
        slot: u16,
        requests: &[Request],
        verdicts: &mut Verdicts,
        asking: bool,
    ) {
        for kind in [Kind::RenewWrite, Kind::RenewShare, Kind::Complete] {
            let relied_on = requests.iter().zip(&*verdicts).enumerate().filter_map(
                |(index, (request, verdict))| {
                    let op = rewrite(&request.op, verdict.as_ref().ok()?)
                        .filter(|op| op.kind() == kind)?;
                    Some((index, Request { op, ..request.clone() }))
                },
            );
            let (indices, rewrites): (Vec<_>, Vec<_>) = relied_on.unzip();
            if rewrites.is_empty() {
                continue;
            }
            let confirmed =
                self.shared.in_time(self.rewrite_and_wait(slot, kind, &rewrites, asking)).await;
            let confirmed = confirmed.unwrap_or_else(|_| Err(self.not_replicated()));
            for (nth, index) in indices.into_iter().enumerate() {
                let mut fault = match confirmed.as_ref().map(|rewritten| &rewritten[nth]) {
                    Ok(Ok(Reply::Done)) => continue,
                    Ok(Ok(_)) => Fault::broken(Error::unavailable(
                        "the hold was gone before replicas could confirm it",
                    )),
                    Ok(Err(fault)) | Err(fault) => fault.clone(),
                };
                fault.failure.may_have_run = true;
                verdicts[index] = Err(fault);
            }
        }
    }

    /// WAIT vouches only for the writes of its own connection, so a write that changes nothing
    /// goes before it. The script is sent in full: a pipeline cannot stop at a missing one.
    async fn rewrite_and_wait(
        &self,
        slot: u16,
        kind: Kind,
        rewrites: &[Request],
        asking: bool,
    ) -> Result<Verdicts, Fault> {
        let shared = &self.shared;
        let envelope = Envelope {
            names: &shared.names,
            slot,
            contact: None,
            declares_all_keys: self.needs_declared_keys.load(Relaxed),
        };
        let limit = (shared.response_timeout / 2).as_millis().max(1) as u64;
        let mut commands = redis::pipe();
        if asking {
            commands.cmd("ASKING");
        }
        commands
            .add_command(envelope.call(kind, rewrites, true))
            .cmd("WAIT")
            .arg(shared.min_replicas)
            .arg(limit);

        let (connection, _permit) = self.wait_connection().await;
        let mut replies = connection.send_all(&commands, commands.len()).await?;
        connection.require_primary().await?;
        self.reuse(connection);
        match (replies.pop(), replies.pop()) {
            (Some(Value::Int(replicas)), _) if replicas < shared.min_replicas.into() => {
                Err(self.not_replicated())
            }
            (Some(Value::Int(_)), Some(rewritten)) => envelope.replies(rewrites, rewritten),
            _ => Err(wire::unexpected()),
        }
    }

    fn not_replicated(&self) -> Fault {
        let message =
            format!("fewer than {} replicas confirmed it in time", self.shared.min_replicas);
        Fault {
            failure: Error::new(ErrorKind::NotReplicated, message).into(),
            cause: Cause::NotReady,
        }
    }
}

/// If the client would rely on this reply, a request that writes the same again: a renewal that
/// adds no time, or a repeat of a job's completion.
fn rewrite(op: &Op, reply: &Reply) -> Option<Op> {
    let grant = match (op, reply) {
        (Op::Complete { .. }, Reply::Done) => return Some(op.clone()),
        (Op::Acquire { token, mode, .. }, &Reply::Granted(fence, _)) => {
            Grant { token: token.clone(), fence, mode: *mode }
        }
        (Op::Convert { grant, to }, &Reply::Granted(fence, _)) => {
            Grant { token: grant.token.clone(), fence, mode: *to }
        }
        (Op::Renew { grant, .. }, Reply::Done | Reply::Recalled) => grant.clone(),
        (Op::Transfer { grant, to, .. }, Reply::Done) => {
            Grant { token: to.clone(), ..grant.clone() }
        }
        _ => return None,
    };
    Some(Op::Renew { grant, lease: Duration::ZERO, has_details: false, lingers: false })
}
