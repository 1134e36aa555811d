//! Makes a grant, a renewal, data commands or the record of a job count only once enough replicas
//! have it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::{Pipeline, Value};
use tokio::sync::oneshot;

use super::cause::Cause;
use super::fault::Fault;
use super::node::Node;
use super::waits::Write;
use super::wire::{self, Envelope, Verdicts};
use crate::error::{Error, ErrorKind};
use crate::hint::{Hint, Setting};
use crate::protocol::grace::Gate;
use crate::protocol::reply::{News, Notice, Reply};
use crate::protocol::request::{Grant, Kind, Op, RecordAction, Request, Then};

impl Node {
    /// Turns each verdict that a guard would rely on into a failure, unless replicas confirm it.
    pub(super) async fn confirm(
        self: &Arc<Self>,
        slot: u16,
        requests: &[Request],
        verdicts: &mut Verdicts,
        asking: bool,
    ) {
        self.announce_grants(requests, verdicts);
        for kind in [Kind::RenewWrite, Kind::RenewShare, Kind::Complete, Kind::Record] {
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
            let (caller, confirmed) = oneshot::channel();
            let needs_look = requests[0].op.kind() == Kind::Execute;
            let write = Write { kind, slot, requests: rewrites, asking, needs_look, caller };
            self.enqueue(requests[0].op.kind(), write);
            let confirmed = self.shared.in_time(confirmed).await.ok().and_then(Result::ok);
            let confirmed = confirmed.unwrap_or_else(|| Err(self.not_replicated()));
            for (nth, index) in indices.into_iter().enumerate() {
                let Request { op, sent, .. } = &requests[index];
                let mut fault = match confirmed.as_ref().map(|rewritten| &rewritten[nth]) {
                    // A new primary may have the hold, and not the commands.
                    Ok(_) if op.kind() == Kind::Execute && self.has_changed_since(*sent) => {
                        Fault::broken(Error::unavailable(
                            "the server changed before replicas could confirm them",
                        ))
                    }
                    Ok(Ok(Reply::Done | Reply::Confirmed(_))) => continue,
                    Ok(Ok(Reply::Record(Some(_)))) => continue,
                    Ok(Ok(_)) if requests[index].is_acquire() => self.not_replicated(),
                    Ok(Ok(_)) => Fault::broken(Error::unavailable(
                        "the hold was gone before replicas could confirm it",
                    )),
                    Ok(Err(fault)) | Err(fault) => fault.clone(),
                };
                // The primary has just answered, so this is no outage unless a repeat finds one.
                if requests[index].is_acquire() && fault.failure.error.is_unavailable() {
                    let cause = &fault.failure.error;
                    let message = format!("the replicas could not be asked to confirm it: {cause}");
                    let error = Error::new(ErrorKind::NotReplicated, message);
                    fault.failure.error = error.caused_by(cause.clone()).worth_repeating();
                }
                fault.failure.may_have_run = true;
                verdicts[index] = Err(fault);
            }
        }
    }

    /// Tells the waiters that the server has answered, so that one whose time runs out before the
    /// replicas do does not take that for an outage.
    fn announce_grants(&self, requests: &[Request], verdicts: &Verdicts) {
        for (Request { key, op, .. }, verdict) in requests.iter().zip(verdicts) {
            if let (Op::Acquire { token, .. }, Ok(Reply::Granted(..))) = (op, verdict)
                && let Some(events) = self.shared.events.upgrade()
            {
                let (key, token) = (key.clone(), token.clone());
                events.notice(Notice { key, token, news: News::Unconfirmed });
            }
        }
    }

    /// Queues the write that confirms a request of `kind`. Its round runs on the background thread,
    /// so it ends and gives its connection back whatever becomes of the callers.
    fn enqueue(self: &Arc<Self>, kind: Kind, write: Write) {
        if !self.waits.queue(kind).push(write) {
            return;
        }
        let node = self.clone();
        self.shared.background.spawn(async move {
            let (writes, _permit) = node.waits.queue(kind).next_round().await;
            if writes.is_empty() {
                return;
            }
            let confirmed = node.write_and_wait(&writes).await;
            let confirmed = confirmed.unwrap_or_else(|fault| vec![Err(fault); writes.len()]);
            for (write, verdicts) in writes.into_iter().zip(confirmed) {
                let _ = write.caller.send(verdicts);
            }
        });
    }

    /// WAIT vouches only for the writes of its own connection, so writes that change nothing go
    /// before it. Returns the verdicts of each.
    async fn write_and_wait(
        self: &Arc<Self>,
        writes: &[Write],
    ) -> Result<Vec<Result<Verdicts, Fault>>, Fault> {
        let commands = self.commands_for(writes);
        let connection = self.waits.take_idle().unwrap_or_else(|| self.background.open(None));
        if writes.iter().any(|write| write.needs_look) && !self.has_looked_on(&connection) {
            self.first_look(&connection).await?;
        }
        let mut replies = connection.exchange(&commands, commands.len()).await?;
        connection.require_primary().await?;
        self.waits.idle.lock().push(connection.clone());

        let waited = connection.check(replies.pop().unwrap_or(Value::Nil));
        let Value::Int(replicas) = waited.map_err(explain_failed_wait)? else {
            return Err(wire::unexpected());
        };
        if replicas < self.shared.min_replicas.into() {
            return Err(self.not_replicated());
        }
        let mut replies = replies.into_iter();
        let read = |write: &Write| {
            let reply = replies.nth(write.asking.into()).ok_or_else(wire::unexpected)?;
            self.envelope(write.slot).replies(&write.requests, connection.check(reply)?)
        };
        Ok(writes.iter().map(read).collect())
    }

    /// The first call of each kind has its script in full: a pipeline cannot stop at a missing one.
    fn commands_for(&self, writes: &[Write]) -> Pipeline {
        let (mut commands, mut kinds) = (redis::pipe(), BTreeSet::new());
        for Write { kind, slot, requests, asking, .. } in writes {
            if *asking {
                commands.cmd("ASKING");
            }
            commands.add_command(self.envelope(*slot).call(*kind, requests, kinds.insert(*kind)));
        }
        let limit = (self.shared.response_timeout / 2).as_millis().max(1) as u64;
        commands.cmd("WAIT").arg(self.shared.min_replicas).arg(limit);
        commands
    }

    fn envelope(&self, slot: u16) -> Envelope<'_> {
        let declares_all_keys = self.needs_declared_keys.load(Relaxed);
        Envelope {
            names: &self.shared.names,
            slot,
            gate: Gate::Open,
            contact: None,
            declares_all_keys,
        }
    }

    fn not_replicated(&self) -> Fault {
        let message =
            format!("fewer than {} replicas confirmed it in time", self.shared.min_replicas);
        Fault {
            failure: Error::new(ErrorKind::NotReplicated, message)
                .with_hint(Hint::naming(
                    "bring the replicas back, or lower {}",
                    &[Setting::MinReplicas],
                ))
                .into(),
            cause: Cause::NotReady,
        }
    }
}

fn explain_failed_wait(fault: Fault) -> Fault {
    let (cause, cure) = match fault.cause {
        Cause::UnknownCommand => (
            "the server has no WAIT command",
            "enable WAIT, which {} needs, or leave that setting at 0",
        ),
        Cause::Denied => {
            ("the ACL denies WAIT", "grant +wait, which {} needs, or leave that setting at 0")
        }
        _ => return fault,
    };
    fault.at(cause).with_hint(Hint::naming(cure, &[Setting::MinReplicas]))
}

/// If the client would rely on this reply, a request that writes the same again: a renewal that
/// adds no time, or a repeat of a job's completion or of its record's expiry.
fn rewrite(op: &Op, reply: &Reply) -> Option<Op> {
    let grant = match (op, reply) {
        (Op::Complete { .. }, Reply::Confirmed(_)) => return Some(op.clone()),
        (&Op::Execute { then: Then::Complete { retention, .. }, .. }, Reply::Executed(Ok(_))) => {
            return Some(Op::Record { action: RecordAction::Keep, known: None, retention });
        }
        (Op::Execute { grant, then: Then::Stay, .. }, Reply::Executed(_)) => grant.clone(),
        (Op::Acquire { token, mode, .. }, &Reply::Granted(fence, ..)) => {
            Grant { token: token.clone(), fence, mode: *mode }
        }
        (Op::Convert { grant, to }, &Reply::Granted(fence, ..)) => {
            Grant { token: grant.token.clone(), fence, mode: *to }
        }
        (
            Op::Renew { grant, .. } | Op::Reclaim { grant, .. },
            Reply::Confirmed(_) | Reply::Recalled(_),
        ) => grant.clone(),
        (Op::Transfer { grant, to, .. }, Reply::Confirmed(_)) => {
            Grant { token: to.clone(), ..grant.clone() }
        }
        _ => return None,
    };
    Some(Op::Renew { grant, lease: Duration::ZERO, has_details: false, lingers: false })
}
