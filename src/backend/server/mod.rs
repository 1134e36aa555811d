//! The backend for any deployment in which each lock has one primary: a single server, a
//! cluster, or a primary that sentinels watch.
//!
//! Imports point down through these layers:
//!
//! 1. [`Server`] makes a `call`, and starts `discovery` (with `sentinel`).
//! 2. `routes` knows which node has which slot.
//! 3. `grace`, `listening`, `replicas`, `heartbeat`, `report` and `scan` each do one job on a node.
//! 4. A `node` has `polling` and a few connections, some `reconnecting` and some for `waits`.
//! 5. A `connection` has a `handshake` and `subscriptions`, and is opened by `dial`. Its calls
//!    may be answered `late`.
//! 6. The basics: `endpoint` and its parts, `eviction`, `wire`, `slots`, `joint`, `shared`,
//!    `fault` and `cause`.

mod access;
mod call;
mod cause;
mod connection;
mod credentials;
mod delete;
mod dial;
mod discovery;
mod endpoint;
mod eviction;
mod fault;
mod grace;
mod handshake;
mod heartbeat;
mod joint;
mod late;
mod listening;
mod node;
mod polling;
mod provider;
mod reconnecting;
mod replicas;
mod report;
mod routes;
mod scan;
mod sentinel;
mod shared;
mod slots;
mod subscriptions;
#[cfg(feature = "tls")]
mod tls;
mod url;
mod waits;
pub(super) mod wire;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use access::Access;
use async_trait::async_trait;
use cause::Cause;
pub use credentials::Credentials;
pub(crate) use discovery::Topology;
pub(crate) use endpoint::Endpoint;
use fault::Fault;
use futures_util::future::{join_all, try_join_all};
use node::Node;
use routes::Routes;
pub(crate) use shared::Shared;
use tokio::runtime::Handle;
use wire::Via;

use super::{Backend, Capabilities, Health, RunOn, ServerReport, Writes};
use crate::error::{ErrorKind, Result};
use crate::protocol::keys::Key;
use crate::protocol::reply::Outcome;
use crate::protocol::request::{Kind, Op, Request};
use crate::runtime::callers_runtime;

/// How long connecting to a cluster waits to hear of its primaries' graces, beyond the round trips.
const CLUSTER_LOOKS: Duration = Duration::from_millis(250);

pub(crate) struct Server {
    routes: Arc<Routes>,
}

impl Server {
    pub(crate) fn new(topology: Topology, shared: &Arc<Shared>) -> Self {
        let routes = Routes::new(shared.clone());
        shared.background.spawn(discovery::follow(topology, routes.clone()));
        Self { routes }
    }

    fn shared(&self) -> &Shared {
        &self.routes.shared
    }

    /// Returns what a server says of itself, and whether a script's messages reach this client.
    async fn examine(&self, node: &Arc<Node>) -> Result<(report::Facts, bool)> {
        let (_, facts) = node.probe().await?;
        self.require_fit(node).await?;
        node.await_first_look().await;
        let Some(slot) = node.own_slot() else {
            return Ok((facts, true));
        };
        let channel = self.shared().names.channel(slot, &self.shared().client_id);
        let via = node.listen(&channel, self.routes.is_cluster(), None).await;
        let via = via.map_err(|fault| self.routes.learn(node, fault))?;
        Ok((facts, via != Via::Polling))
    }

    /// Fails if a server is out of reach, is no primary, or cannot run the scripts. If it only refuses
    /// them for now, for its ACL or its state, the next call for a lock reports that.
    async fn require_fit(&self, node: &Arc<Node>) -> Result<()> {
        match self.routes.pass_trial(node).await {
            Err(fault)
                if fault.cause.ends_connection() || fault.kind() == ErrorKind::Unsupported =>
            {
                Err(self.routes.learn(node, fault).into())
            }
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl Backend for Server {
    fn capabilities(&self) -> Capabilities {
        if self.shared().min_replicas == 0 {
            return Capabilities::ONE_PRIMARY;
        }
        // Replicas have not confirmed a grant that a message announces.
        let (trusts_hand_over, writes) = (false, Writes::Replicated);
        Capabilities { trusts_hand_over, writes, ..Capabilities::ONE_PRIMARY }
    }

    async fn call(&self, requests: &[Request], run_on: RunOn) -> Vec<Outcome> {
        match self.routes.run(requests, run_on).await {
            Ok(verdicts) => {
                verdicts.into_iter().map(|verdict| verdict.map_err(|fault| fault.failure)).collect()
            }
            // Data commands must not run twice.
            Err(Fault { failure, .. })
                if failure.may_have_run && requests[0].op.kind() == Kind::Execute =>
            {
                vec![Err(failure); requests.len()]
            }
            // Requests that cannot run together may run alone.
            Err(Fault {
                cause: Cause::Migrating | Cause::CrossSlot | Cause::Denied | Cause::NearlyFull,
                ..
            }) if requests.len() > 1 => {
                join_all(requests.chunks(1).map(|one| self.call(one, run_on))).await.concat()
            }
            // A declared key that is missing stops a call while its slot moves, and details may be.
            Err(Fault { cause: Cause::Migrating, .. })
                if let [Request { op: Op::Renew { has_details: true, .. }, .. }] = requests =>
            {
                let mut bare = requests.to_vec();
                if let Op::Renew { has_details, .. } = &mut bare[0].op {
                    *has_details = false;
                }
                self.call(&bare, run_on).await
            }
            Err(fault) => vec![Err(fault.failure); requests.len()],
        }
    }

    fn shard(&self, key: &Key) -> u16 {
        self.routes.shard(key)
    }

    fn is_sharded(&self) -> bool {
        self.routes.is_sharded()
    }

    fn health(&self) -> Health {
        self.routes.health()
    }

    fn call_failed(&self, key: &Key) {
        self.routes.known_node(key).inspect(|node| node.check_after_failure());
    }

    fn round_trip(&self) -> Option<Duration> {
        self.routes.round_trip()
    }

    fn direct_runtime(&self) -> Option<Handle> {
        callers_runtime().filter(|here| here.id() != self.shared().background.handle().id())
    }

    async fn connect(&self) -> Result<()> {
        // A cluster has answered to give its map, and may work with some of its nodes down.
        match self.routes.primaries().await?.as_slice() {
            [node] => {
                self.require_fit(node).await?;
                node.await_first_look().await;
            }
            nodes => {
                let looks = join_all(nodes.iter().map(Node::await_first_look));
                let _ = tokio::time::timeout(
                    CLUSTER_LOOKS + self.round_trip().unwrap_or_default() * 4,
                    looks,
                )
                .await;
            }
        }
        join_all(self.routes.primaries().await?.iter().map(Node::outwait_grace)).await;
        Ok(())
    }

    async fn scan(&self) -> Result<Vec<Key>> {
        let nodes = self.routes.primaries().await?;
        let scans = nodes
            .iter()
            .map(async |node| node.scan().await.map_err(|fault| self.routes.learn(node, fault)));
        Ok(try_join_all(scans).await?.concat())
    }

    async fn diagnose(&self) -> Result<Vec<ServerReport>> {
        let nodes = self.routes.primaries().await?;
        Ok(join_all(nodes.iter().map(async |node| {
            let report = ServerReport::new(node.address.clone(), self.examine(node).await);
            ServerReport { grace_left: node.grace_left(), ..report }
        }))
        .await)
    }

    fn disconnect(&self) {
        self.routes.publish(Vec::new());
    }
}
