//! One script call: finding its server, following redirections, and reading its reply.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::cause::Cause;
use super::connection::Connection;
use super::fault::Fault;
use super::node::Node;
use super::routes::Routes;
use super::wire::{Contact, Envelope, Verdicts, Via, earlier_grants};
use crate::backend::RunOn;
use crate::error::Error;
use crate::protocol::grace::Gate;
use crate::protocol::reply::Reply;
use crate::protocol::request::{Kind, Mode, Op, Request, Wait};

/// More redirections than this in one call mean that the cluster has not settled.
const MAX_HOPS: usize = 5;

/// With a round trip this long, a client that is exiting may have time for only one.
const SLOW_ROUND_TRIP: Duration = Duration::from_millis(100);

/// How to send a call. A redirection or a missing script changes it for the next hop.
#[derive(Clone, Copy)]
struct SendOptions {
    run_on: RunOn,
    stale_after: Option<Duration>,
    /// A cluster has redirected this one call, and wants ASKING before it.
    asking: bool,
    /// The server has said that it lacks the script.
    in_full: bool,
}

impl SendOptions {
    /// Whether to send the script itself, which costs bytes and saves a round trip on a server that
    /// has not cached it. Over a slow network a release cannot afford that round trip, and a
    /// repeated acquire that needed one could take the lock again after its release.
    fn sends_in_full(&self, connection: &Connection, kind: Kind) -> bool {
        let is_urgent = matches!(kind, Kind::Release | Kind::Complete | Kind::Transfer)
            || self.stale_after.is_some();
        connection.is_first_use(kind)
            || self.in_full
            || (is_urgent && connection.handshake.round_trip() >= Some(SLOW_ROUND_TRIP))
    }
}

/// How much a request needs the client to be subscribed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Listening {
    /// Subscribing is not worth a round trip: most locks are free, and a renewal must not wait.
    IfAlready,
    /// The client subscribes first: the request has found its lock busy, or its hold may linger.
    First,
}

impl Listening {
    fn of(op: &Op) -> Option<Self> {
        match op {
            Op::Acquire { wait: Wait::Again { .. }, .. } | Op::Acquire { lingers: true, .. } => {
                Some(Self::First)
            }
            Op::Acquire { wait: Wait::First, .. } | Op::Renew { lingers: true, .. } => {
                Some(Self::IfAlready)
            }
            _ => None,
        }
    }
}

impl Routes {
    /// Makes one script call, wherever the cluster sends it.
    pub(super) async fn run(&self, requests: &[Request], run_on: RunOn) -> Result<Verdicts, Fault> {
        let Some(first) = requests.first() else {
            return Ok(Vec::new());
        };
        let mut node = self.node(|| first.key.slot()).await?;
        let stale_after = requests.iter().filter_map(|request| request.stale_after).min();
        if stale_after.is_some() {
            self.ask_for_refresh();
        }
        let mut options = SendOptions { run_on, stale_after, asking: false, in_full: false };
        for _ in 0..MAX_HOPS {
            let learn = |fault| self.learn(&node, fault);
            let fault = match self.run_on(&node, requests, options).await {
                Ok(verdicts) => {
                    node.check_after_answer(requests.iter().any(|it| it.op.can_grant()));
                    return Ok(verdicts.into_iter().map(|it| it.map_err(learn)).collect());
                }
                Err(fault) => learn(fault),
            };
            match &fault.cause {
                Cause::NoScript => options.in_full = true,
                Cause::Redirect { host, port, asking } => {
                    node = self.node_at(node.endpoint.at(host, *port));
                    options.asking = *asking;
                }
                _ => return Err(fault),
            }
        }
        Err(Fault::unsent(Error::unavailable("the cluster keeps redirecting")).at(&node.address))
    }

    async fn run_on(
        &self,
        node: &Arc<Node>,
        requests: &[Request],
        options: SendOptions,
    ) -> Result<Verdicts, Fault> {
        let (kind, slot) = (requests[0].op.kind(), self.shard(&requests[0].key));
        // The batch was made up before the shards were known.
        if self.is_sharded() && requests.iter().any(|request| request.key.slot() != slot) {
            return Err(Cause::CrossSlot.into());
        }
        let needs_trial = requests.iter().any(|request| request.op.can_grant());
        if needs_trial && !node.passed_trial() {
            Box::pin(node.pass_trial(slot, options.stale_after)).await?;
        }
        let names = &self.shared.names;
        let need = requests.iter().map(|request| Listening::of(&request.op)).max().flatten();
        let slot_channel =
            (slot != 0 && need.is_some()).then(|| names.channel(slot, &self.shared.client_id));
        let channel = slot_channel.as_deref().unwrap_or(&self.channel);
        let contact = match need {
            Some(need) => Some(self.contact(node, channel, need, options.stale_after).await?),
            None => None,
        };
        let connection = node.connection(options.run_on, options.stale_after).await?;
        // A silent connection may just have been replaced, by one that leads to another server.
        if needs_trial && !node.passed_trial() {
            Box::pin(node.pass_trial(slot, None)).await?;
        }
        if requests.iter().any(|request| needs_room(&request.op)) {
            node.eviction.require_room()?;
        }
        // A node that is only taking over its first slot has no record, and has granted nothing.
        let has_record = !options.asking || node.own_slot().is_some();
        if has_record && !node.has_looked_on(&connection) {
            node.start_first_look(&connection);
            if requests.iter().any(|request| request.op.needs_look()) {
                Box::pin(node.first_look(&connection)).await?;
            }
        }
        // A guard whose earlier commands the server may have forgotten must get to call these off.
        if kind == Kind::Execute && requests.iter().any(|it| node.has_changed_since(it.sent)) {
            return Err(Fault::unsent(Error::unavailable("the server has changed")));
        }
        if kind == Kind::Release
            && connection.handshake.found_primary()
            && !options.asking
            && node.delete.release(&connection, requests).await?
        {
            return Ok(vec![Ok(Reply::Done)]);
        }
        let gate = if has_record { node.gate(&connection, self.is_sharded()) } else { Gate::Open };
        let declares_all_keys = node.needs_declared_keys.load(Relaxed);
        let envelope = Envelope { names, slot, gate, contact, declares_all_keys };
        let in_full = options.sends_in_full(&connection, kind);
        let call = envelope.call(kind, requests, in_full);
        let reply = match connection.send_call(call, options.asking, requests).await {
            // An error that no server gives may be a proxy's, which has passed the commands on.
            Err(fault @ Fault { cause: Cause::Other, .. }) if kind == Kind::Execute => {
                return Err(fault.after_sending());
            }
            reply => reply?,
        };
        if !connection.handshake.found_primary() {
            Box::pin(connection.require_primary()).await.map_err(Fault::after_sending)?;
        }

        let relies_on_messages =
            contact.is_some_and(|contact| contact.is_subscribed && contact.via != Via::Polling);
        let earlier_grants = if relies_on_messages { earlier_grants(&reply) } else { Vec::new() };
        let mut verdicts = envelope.replies(requests, reply)?;
        if verdicts.iter().any(|verdict| matches!(verdict, Ok(Reply::Busy(_)))) {
            node.delete.note_contention();
        }
        if gate == Gate::Closed(0) || kind == Kind::Inspect {
            Box::pin(node.add_grace_to(&mut verdicts, &connection)).await;
        }
        if contact.is_some_and(|contact| contact.via != Via::Polling) {
            let listener = relies_on_messages.then(|| node.listener(self.is_cluster()).current());
            let heard_at = listener.flatten().and_then(|it| it.subscriptions.notice_heard_at());
            for (nth, (request, verdict)) in requests.iter().zip(&mut verdicts).enumerate() {
                if let Ok(reply) = verdict {
                    let was_granted_before = earlier_grants.get(nth) == Some(&true);
                    node.polling.review(request, reply, was_granted_before, heard_at);
                }
            }
        }
        if self.shared.min_replicas > 0 {
            Box::pin(node.confirm(slot, requests, &mut verdicts, options.asking)).await;
        }
        Ok(verdicts)
    }

    /// How the batch hears of hand-overs and recalls.
    async fn contact<'c>(
        &self,
        node: &Arc<Node>,
        channel: &'c [u8],
        need: Listening,
        stale_after: Option<Duration>,
    ) -> Result<Contact<'c>, Fault> {
        let is_cluster = self.is_cluster();
        let via = if self.is_sharded() && !is_cluster {
            // Behind a sharding proxy, a script cannot tell who listens.
            Some(Via::Polling)
        } else if need == Listening::IfAlready {
            node.listens_via(channel, is_cluster)
        } else {
            let via = node.listen(channel, is_cluster, stale_after).await;
            Some(via.map_err(Fault::before_sending)?)
        };
        let likely = if is_cluster { Via::ShardChannel } else { Via::Channel };
        Ok(Contact { via: via.unwrap_or(likely), channel, is_subscribed: via.is_some() })
    }
}

/// Whether a request asks for more than is held. A downgrade or a ticket only carries a hold on.
fn needs_room(op: &Op) -> bool {
    matches!(op, Op::Acquire { .. } | Op::Convert { to: Mode::Write, .. })
}
