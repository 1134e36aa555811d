//! A Redis Cluster.
//!
//! Calls here ask every live node, so thaw a frozen one first.

use redis::Value;

use crate::grace::{self, DEFAULT_PREFIX};
use crate::{HOST, Server, ServerBuilder, eventually, eventually_some};

const SLOTS: usize = 16_384;
const SHARDS: usize = 3;

/// Three primaries with a replica each. A dead primary is replaced in a few seconds.
#[derive(Debug)]
pub struct Cluster {
    nodes: Vec<Server>,
}

impl Cluster {
    /// Starts a cluster with default options, which takes about three seconds.
    pub fn start() -> Self {
        Self::start_with(Server::builder())
    }

    /// Starts a cluster whose nodes have these options, such as `Server::builder().proxied()`.
    pub fn start_with(options: ServerBuilder) -> Self {
        let cluster = Self::form(options, SHARDS, 2 * SHARDS);
        let (primaries, replicas) = cluster.nodes.split_at(SHARDS);
        for (primary, replica) in primaries.iter().zip(replicas) {
            eventually("the replica knows its primary", || {
                replica.try_cmd::<Value>(&["CLUSTER", "REPLICATE", &id(primary)]).is_ok()
            });
        }
        replicas.iter().for_each(Server::await_sync);
        eventually("every node knows the replicas", || {
            cluster.live().all(|node| members(node).matches("slave").count() == SHARDS)
        });
        cluster.await_agreement();
        cluster.skip_first_grace();
        cluster
    }

    /// Starts one node that owns every slot, and still refuses keys of two slots in one command.
    pub fn single_node() -> Self {
        let cluster = Self::form(Server::builder(), 1, 1);
        cluster.await_agreement();
        cluster.skip_first_grace();
        cluster
    }

    fn skip_first_grace(&self) {
        if !self.nodes[0].options.has_first_grace {
            self.skip_grace(DEFAULT_PREFIX);
        }
    }

    /// Makes each primary one whose grace is over, for clients with this prefix.
    pub fn skip_grace(&self, prefix: &str) {
        for node in self.primaries() {
            // Clients keep the record in the node's first slot, in this order.
            let mut slots = (1..=SLOTS).map(|nth| (nth * 10_007 % SLOTS) as u16);
            let is_taken = |slot| node.try_cmd::<Value>(&grace::skip(prefix, slot)).is_ok();
            assert!(slots.any(is_taken), "the node has no slot");
        }
    }

    fn form(options: ServerBuilder, shards: usize, size: usize) -> Self {
        let options = node_options(options);
        let nodes = (0..size).map(|_| options.start()).collect();
        Self::join(nodes, shards, |_, node| (node.port(), node.port.bus()))
    }

    /// Shares the slots among the first nodes. `ports` gives a node's port and its bus's.
    pub(crate) fn join(
        nodes: Vec<Server>,
        shards: usize,
        ports: impl Fn(usize, &Server) -> (u16, u16),
    ) -> Self {
        for (index, node) in nodes.iter().enumerate() {
            node.run(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
        }
        for (shard, node) in nodes[..shards].iter().enumerate() {
            let slots: Vec<_> = (shard * SLOTS / shards..(shard + 1) * SLOTS / shards).collect();
            let mut connection = node.connection().expect("the node is up");
            redis::cmd("CLUSTER")
                .arg("ADDSLOTS")
                .arg(slots)
                .exec(&mut connection)
                .expect("ADDSLOTS");
        }
        // Introducing every pair is quicker than gossip.
        for (index, node) in nodes.iter().enumerate() {
            for (index, other) in nodes[..index].iter().enumerate() {
                let (port, bus) = ports(index, other);
                node.run(&["CLUSTER", "MEET", HOST, &port.to_string(), &bus.to_string()]);
            }
        }
        Self { nodes }
    }

    /// Every node, dead or alive. The first three start as primaries.
    pub fn nodes(&self) -> &[Server] {
        &self.nodes
    }

    /// The URL of every node.
    pub fn urls(&self) -> Vec<String> {
        self.nodes.iter().map(Server::url).collect()
    }

    /// The live nodes that are primaries now.
    pub fn primaries(&self) -> Vec<&Server> {
        self.live().filter(|node| node.is_primary()).collect()
    }

    /// The keys of all primaries, sorted.
    pub fn keys(&self) -> Vec<String> {
        let mut keys: Vec<_> = self.primaries().into_iter().flat_map(Server::keys).collect();
        keys.sort();
        keys
    }

    /// The hash slot of `key`, as the server computes it.
    pub fn slot(&self, key: impl AsRef<[u8]>) -> u16 {
        let node = self.live().next().expect("a live node");
        node.try_cmd(&[b"CLUSTER", &b"KEYSLOT"[..], key.as_ref()]).expect("KEYSLOT")
    }

    /// The live primary that serves `key`. During a failover, waits for one.
    pub fn owner(&self, key: impl AsRef<[u8]>) -> &Server {
        let slot = self.slot(key);
        let claims = |node: &&Server| {
            slot_map(node)
                .iter()
                .any(|&(first, last, port)| (first..=last).contains(&slot) && port == node.port())
        };
        eventually_some("the slot has an owner", || self.live().find(claims))
    }

    /// The live replica of `primary`.
    pub fn replica_of(&self, primary: &Server) -> &Server {
        let port = primary.port().to_string();
        let follows = |node: &&Server| node.info("replication").get("master_port") == Some(&port);
        eventually_some("the primary has a replica", || self.live().find(follows))
    }

    /// Promotes the replica of `key`'s owner with CLUSTER FAILOVER, and returns it.
    pub fn failover(&self, key: impl AsRef<[u8]>) -> &Server {
        let old = self.owner(key);
        let new = self.replica_of(old);
        new.await_sync();
        new.run(&["CLUSTER", "FAILOVER"]);
        eventually("the roles are swapped", || new.is_primary() && !old.is_primary());
        self.await_agreement();
        new
    }

    /// Kills `key`'s owner, waits until its replica has taken over, and returns that.
    pub fn kill_primary(&self, key: impl AsRef<[u8]>) -> &Server {
        let old = self.owner(key);
        let new = self.replica_of(old);
        old.kill();
        eventually("the replica takes over", || new.is_primary());
        self.await_agreement();
        new
    }

    /// Starts moving `key`'s slot to another primary. No key has moved yet.
    pub fn begin_migration(&self, key: impl AsRef<[u8]>) -> Migration<'_> {
        let slot = self.slot(&key).to_string();
        let source = self.owner(&key);
        let target = self.primaries().into_iter().find(|node| node.port() != source.port());
        let target = target.expect("another primary");
        target.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(source)]);
        source.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id(target)]);
        Migration { cluster: self, slot, source, target }
    }

    /// Waits until all live nodes are healthy and have the same map of slots.
    pub fn await_agreement(&self) {
        let healthy =
            |node: &Server| node.cmd::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok");
        eventually("the cluster agrees", || {
            let maps: Vec<_> = self.live().map(slot_map).collect();
            self.live().all(healthy) && maps.iter().all(|map| *map == maps[0])
        });
    }

    fn live(&self) -> impl Iterator<Item = &Server> {
        self.nodes.iter().filter(|node| node.is_running())
    }
}

/// A slot on its way from one primary to another.
#[derive(Debug)]
#[must_use = "the slot stays half moved until `finish`"]
pub struct Migration<'a> {
    cluster: &'a Cluster,
    slot: String,
    /// The primary that gives up the slot.
    pub source: &'a Server,
    /// The primary that takes it.
    pub target: &'a Server,
}

impl Migration<'_> {
    /// Moves one key, and leaves the slot's others behind.
    pub fn move_key(&self, key: impl AsRef<[u8]>) {
        let port = self.target.port.number().to_string();
        let mut connection = self.source.connection().expect("the source is up");
        let mut migrate = redis::cmd("MIGRATE");
        migrate.arg(HOST).arg(port).arg(key.as_ref()).arg(0).arg(10_000);
        migrate.exec(&mut connection).expect("MIGRATE");
    }

    /// Moves every key that the source still has.
    pub fn move_keys(&self) {
        let next = || {
            self.source.cmd::<Vec<Vec<u8>>>(&["CLUSTER", "GETKEYSINSLOT", &self.slot, "1"]).pop()
        };
        while let Some(key) = next() {
            self.move_key(key);
        }
    }

    /// Moves the remaining keys, gives the slot to the target, and waits until all nodes know.
    pub fn finish(self) {
        self.move_keys();
        let assign = ["CLUSTER", "SETSLOT", &self.slot, "NODE", &id(self.target)];
        self.target.run(&assign);
        self.source.run(&assign);
        self.cluster.await_agreement();
    }
}

pub(crate) fn node_options(options: ServerBuilder) -> ServerBuilder {
    options
        .args(["--cluster-enabled", "yes", "--cluster-node-timeout", "2000"])
        .args(["--cluster-replica-validity-factor", "0"])
        .args(["--cluster-allow-replica-migration", "no"])
}

fn id(node: &Server) -> String {
    node.cmd(&["CLUSTER", "MYID"])
}

fn members(node: &Server) -> String {
    node.cmd(&["CLUSTER", "NODES"])
}

/// Each range's first slot, last slot and primary's port, as `node` sees them.
fn slot_map(node: &Server) -> Vec<(u16, u16, u16)> {
    let number = |value: &Value| redis::from_redis_value_ref(value).expect("a number");
    let parse = |range: &Vec<Value>| {
        let primary = range[2].as_sequence().expect("a node");
        (number(&range[0]), number(&range[1]), number(&primary[1]))
    };
    let ranges: Vec<Vec<Value>> = node.cmd(&["CLUSTER", "SLOTS"]);
    let mut map: Vec<_> = ranges.iter().map(parse).collect();
    map.sort_unstable();
    map
}
