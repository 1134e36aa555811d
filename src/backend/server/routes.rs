//! Which server has which slot, as far as the client knows.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{Notify, watch};

use super::cause::Cause;
use super::endpoint::Endpoint;
use super::fault::Fault;
use super::grace::Schedule;
use super::heartbeat::HEARTBEAT;
use super::node::Node;
use super::shared::Shared;
use super::slots::{Slots, fill_gaps};
use crate::backend::Health;
use crate::error::{Error, Result};
use crate::protocol::grace::Stake;
use crate::protocol::keys::Key;
use crate::sync::Mutex;

/// The least time between two searches.
pub(super) const SEARCH_PAUSE: Duration = Duration::from_millis(50);

/// Sorted by slot.
pub(super) type Map = Vec<(RangeInclusive<u16>, Arc<Node>)>;

/// Read by requests, and written by the task that follows the topology.
pub(super) struct Routes {
    pub shared: Arc<Shared>,
    /// The channel for all locks on a server without shards.
    pub channel: Vec<u8>,
    this: Weak<Self>,
    /// The map or, until the first is found, why the last search failed.
    map: watch::Sender<Result<Map, Option<Error>>>,
    /// Every server in use, so that each has one set of connections.
    nodes: Mutex<Vec<Arc<Node>>>,
    /// Wakes the task that follows the topology.
    refresh: Notify,
    is_sharded: AtomicBool,
    is_cluster: AtomicBool,
}

impl Routes {
    pub(super) fn new(shared: Arc<Shared>) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            channel: shared.names.channel(0, &shared.client_id),
            shared,
            this: this.clone(),
            map: watch::Sender::new(Err(None)),
            nodes: Mutex::default(),
            refresh: Notify::new(),
            is_sharded: false.into(),
            is_cluster: false.into(),
        })
    }

    /// Whether the keys of one call must share a slot.
    pub(super) fn is_sharded(&self) -> bool {
        self.is_sharded.load(Relaxed)
    }

    pub(super) fn shard(&self, key: &Key) -> u16 {
        if self.is_sharded() { key.slot() } else { 0 }
    }

    /// Whether the shards are a cluster's, and not hidden behind a proxy.
    pub(super) fn is_cluster(&self) -> bool {
        self.is_cluster.load(Relaxed)
    }

    pub(super) fn found_shards(&self, is_cluster: bool) {
        self.is_cluster.fetch_or(is_cluster, Relaxed);
        self.is_sharded.store(true, Relaxed);
    }

    /// The server that has a slot. With only one server, `slot` is not called, which saves a hash.
    pub(super) async fn node(&self, slot: impl FnOnce() -> u16) -> Result<Arc<Node>, Fault> {
        let node = self.read(|map| owner(map, slot));
        node.await.and_then(|node| node.ok_or_else(Error::closed)).map_err(Fault::unsent)
    }

    /// The server that has a key, if the map has been found.
    pub(super) fn known_node(&self, key: &Key) -> Option<Arc<Node>> {
        owner(self.map.borrow().as_ref().ok()?, || key.slot())
    }

    pub(super) async fn primaries(&self) -> Result<Vec<Arc<Node>>> {
        self.read(distinct_nodes).await
    }

    fn known_primaries(&self) -> Vec<Arc<Node>> {
        self.map.borrow().as_ref().map(distinct_nodes).unwrap_or_default()
    }

    /// Runs the trial on a server ahead of its first request. If a cluster's node has no slot for
    /// the trial's keys just now, the first request runs the trial.
    pub(super) async fn pass_trial(&self, node: &Arc<Node>) -> Result<(), Fault> {
        let Some(slot) = node.own_slot() else {
            return node.background.get(None).await?.require_primary().await;
        };
        match node.pass_trial(slot, None).await {
            Err(Fault { cause: Cause::Redirect { .. } | Cause::Migrating, .. }) => {
                self.ask_for_refresh();
                Ok(())
            }
            tried => tried,
        }
    }

    /// Acts on what a fault says about the server or the topology, and names the server in it.
    pub(super) fn learn(&self, node: &Node, fault: Fault) -> Fault {
        match fault.cause {
            Cause::CrossSlot => self.found_shards(false),
            Cause::NotPrimary => node.hang_up(),
            Cause::UndeclaredKey => node.needs_declared_keys.store(true, Relaxed),
            _ => {}
        }
        if fault.failure.error.is_worth_repeating() && fault.cause != Cause::NoScript {
            self.ask_for_refresh();
        }
        fault.at(&node.address)
    }

    /// A cluster is up while most of its primaries are, since that many can fail over the rest.
    pub(super) fn health(&self) -> Health {
        match &*self.map.borrow() {
            Err(None) => return Health::Connecting,
            Err(Some(_)) => return Health::Down,
            Ok(_) => {}
        }
        match self.known_primaries().as_slice() {
            [only] => only.status.health(),
            nodes => {
                let down = nodes.iter().filter(|node| node.status.health() == Health::Down);
                if down.count() * 2 < nodes.len() { Health::Up } else { Health::Down }
            }
        }
    }

    /// The round trip to the farthest primary.
    pub(super) fn round_trip(&self) -> Option<Duration> {
        self.known_primaries().iter().filter_map(|node| node.round_trip()).max()
    }

    pub(super) fn node_at(&self, endpoint: Endpoint) -> Arc<Node> {
        let (mut nodes, address) = (self.nodes.lock(), endpoint.address());
        nodes.iter().find(|node| node.address == address).cloned().unwrap_or_else(|| {
            let node = Node::new(endpoint, &self.shared);
            nodes.push(node.clone());
            node
        })
    }

    /// Publishes a cluster's map, which may lack a whole shard.
    pub(super) fn publish_cluster(&self, mut map: Map) {
        if let Ok(old) = &*self.map.borrow() {
            let is_listed = |node| map.iter().any(|(_, listed)| Arc::ptr_eq(node, listed));
            let missing: Map = old.iter().filter(|(_, node)| !is_listed(node)).cloned().collect();
            fill_gaps(&mut map, &missing);
        }
        self.publish(map);
    }

    pub(super) fn publish(&self, map: Map) {
        self.nodes.lock().retain(|node| map.iter().any(|(_, used)| Arc::ptr_eq(node, used)));
        let layout = |map: &Map| {
            map.iter()
                .map(|(slots, node)| (slots.clone(), node.address.clone()))
                .collect::<Vec<_>>()
        };
        let new_layout = layout(&map);
        distinct_nodes(&map).iter().for_each(|node| self.assign_slots(node, &map));
        if self.map.send_replace(Ok(map)).is_ok_and(|old| layout(&old) != new_layout) {
            self.shared.missed_notices();
        }
        self.known_primaries().iter().for_each(|node| monitor(node, self.this.clone()));
    }

    /// Tells a node which slots it has in a new `map`, and from which node it takes over.
    fn assign_slots(&self, node: &Arc<Node>, map: &Map) {
        let own = map.iter().filter(|(_, owner)| Arc::ptr_eq(owner, node));
        let slots = match self.is_cluster() {
            true => Slots::of_cluster(own.map(|(it, _)| it.clone()).collect(), &self.shared.names),
            false => Slots::unsharded(),
        };
        let had_record = |(range, _): &&(RangeInclusive<u16>, _)| {
            slots.for_record.first().is_some_and(|slot| range.contains(slot))
        };
        let old = self.map.borrow().iter().flatten().find(had_record).map(|(_, it)| it.clone());
        if let Some(old) = old.filter(|old| !Arc::ptr_eq(old, node)) {
            let known = old.grace.lock().clone();
            node.grace.lock().succeed(&known);
        }
        *node.slots.lock() = slots;
    }

    /// Reports a failed search. A map that was found before stays in use.
    pub(super) fn publish_failure(&self, error: Error) {
        self.map.send_if_modified(|map| map.as_mut().map_err(|last| *last = Some(error)).is_err());
    }

    /// Asks for the map to be checked.
    pub(super) fn ask_for_refresh(&self) {
        self.refresh.notify_one();
    }

    /// Waits until the map should be checked. While there is none, that is also at each heartbeat,
    /// so that an idle client finds a server that comes up.
    pub(super) async fn refresh_is_due(&self) {
        if self.map.borrow().is_ok() {
            return self.refresh.notified().await;
        }
        let _ = tokio::time::timeout(HEARTBEAT, self.refresh.notified()).await;
    }

    async fn read<T>(&self, read: impl FnOnce(&Map) -> T) -> Result<T> {
        if let Ok(map) = &*self.map.borrow() {
            return Ok(read(map));
        }
        let mut changes = self.map.subscribe();
        if changes.borrow().is_err() {
            self.ask_for_refresh();
            let _ = self.shared.in_time(changes.changed()).await;
        }
        match &*changes.borrow() {
            Ok(map) => Ok(read(map)),
            Err(last) => {
                Err(last.clone().unwrap_or_else(|| Error::silence().at(&self.shared.description)))
            }
        }
    }
}

fn owner(map: &Map, slot: impl FnOnce() -> u16) -> Option<Arc<Node>> {
    if let [(_, only)] = map.as_slice() {
        return Some(only.clone());
    }
    let slot = slot();
    let found = map.get(map.partition_point(|(slots, _)| *slots.end() < slot));
    found.or(map.first()).map(|(_, node)| node.clone())
}

fn distinct_nodes(map: &Map) -> Vec<Arc<Node>> {
    let mut nodes: Vec<_> = map.iter().map(|(_, node)| node.clone()).collect();
    nodes.sort_by(|a, b| a.address.cmp(&b.address));
    nodes.dedup_by(|a, b| a.address == b.address);
    nodes
}

/// Starts to watch `node`, unless that has begun already. It ends when the node is dropped.
fn monitor(node: &Arc<Node>, routes: Weak<Routes>) {
    if node.status.is_monitored.swap(true, Relaxed) {
        return;
    }
    let watched = Arc::downgrade(node);
    if !node.shared.grace.is_zero() {
        node.shared.background.spawn(keep_looking(watched.clone(), routes.clone()));
    }
    node.shared.background.spawn(async move {
        // The handshake stands in for the first heartbeat.
        let mut is_first = true;
        while let Some((node, routes)) = watched.upgrade().zip(routes.upgrade()) {
            let checked = async {
                if !std::mem::take(&mut is_first) {
                    node.send_heartbeats().await?;
                }
                routes.pass_trial(&node).await
            };
            let checked = checked.await;
            node.status.set_up(checked.is_ok());
            if let Err(fault) = checked {
                routes.learn(&node, fault);
            }
            // A held lock's slot may have moved with no fault to say so, to a node that is not
            // looked at. One node asks for all.
            let asks_for_map = routes.is_cluster() && node.slots.lock().contain(0);
            if asks_for_map && !node.shared.grace.is_zero() && node.shared.stake() >= Stake::Holds {
                routes.ask_for_refresh();
            }
            drop((node, routes));
            tokio::time::sleep(HEARTBEAT).await;
        }
    });
}

/// A look that is overdue or fails may mean that the primary has been replaced.
async fn keep_looking(node: Weak<Node>, routes: Weak<Routes>) {
    let schedule = Schedule::default();
    while let Some(node) = node.upgrade() {
        let routes = routes.clone();
        let pause = node.look_if_due(&schedule, move |node, fault| {
            let Some(routes) = routes.upgrade() else { return };
            match fault {
                Some(fault) => drop(routes.learn(node, fault)),
                None => routes.ask_for_refresh(),
            }
        });
        drop(node);
        tokio::time::sleep(pause).await;
    }
}
