//! The faults after which a replica replaces its primary, and the repairs that follow them.

use std::thread::sleep;
use std::time::Duration;

use testkit::{Cluster, Sentinels, Server, eventually};

use crate::history::{Cause, Removal, Time};
use crate::sandbox;
use crate::server_faults::ServerFault::{self, *};
use crate::topology::Topology;

/// How far a node's cluster bus lies above its port.
const BUS_OFFSET: u16 = 10_000;

/// The old primary takes writes for `length` more, or comes back empty and takes them for a moment.
pub fn by_sentinels(
    topology: &Topology,
    group: &Sentinels,
    fault: ServerFault,
    length: Duration,
) -> Removal {
    let (old, new) = (group.primary(), group.replica());
    let (locks, from) = (topology.locks_on(old), Time::now());
    match fault {
        SentinelPrimaryKilled => _ = group.kill_primary(),
        SentinelPrimaryFrozen => _ = group.stall_primary(),
        SentinelPrimaryCutOff => cut_off(topology, old, || group.primary().port() == new.port()),
        _ => _ = group.failover(),
    }
    if fault == SentinelPrimaryKilled {
        old.restart()
    } else {
        sleep(length)
    }
    // The sentinels would do this too, but only after ten seconds or more.
    old.run(&["REPLICAOF", "127.0.0.1", &new.port().to_string()]);
    let until = Time::now();
    old.await_sync();
    Removal { locks, from, until, cause: Cause::TwoPrimaries }
}

/// A frozen primary wakes to a backlog of requests, and serves them until it hears of its successor.
pub fn in_cluster(
    topology: &Topology,
    cluster: &Cluster,
    fault: ServerFault,
    key: &str,
) -> Removal {
    let old = cluster.owner(key);
    let new = cluster.replica_of(old);
    let steps_down = || eventually("the old primary steps down", || !old.is_primary());
    let (locks, from) = (topology.locks_on(old), Time::now());
    match fault {
        ClusterPrimaryKilled => _ = cluster.kill_primary(key),
        ClusterPrimaryCutOff => cut_off(topology, old, || new.is_primary()),
        _ => {
            old.freeze();
            eventually("the replica takes over", || new.is_primary());
            old.thaw();
        }
    }
    let (until, cause);
    if fault == ClusterPrimaryKilled {
        (until, cause) = (Time::now(), Cause::RolledBack);
        old.restart();
        steps_down();
    } else {
        steps_down();
        (until, cause) = (Time::now(), Cause::TwoPrimaries);
    }
    old.await_sync();
    cluster.await_agreement();
    Removal { locks, from, until, cause }
}

/// Parts `primary` from every other server until it is replaced. The workers still reach both sides.
fn cut_off(topology: &Topology, primary: &Server, is_replaced: impl FnMut() -> bool) {
    let ports = |server: &Server| [server.port(), server.port() + BUS_OFFSET];
    let others = || topology.servers().filter(|server| server.port() != primary.port());
    sandbox::set_unreachable(primary.pid(), &others().flat_map(ports).collect::<Vec<_>>());
    others().for_each(|server| sandbox::set_unreachable(server.pid(), &ports(primary)));
    eventually("the replica takes over", is_replaced);
    topology.servers().for_each(|server| sandbox::set_unreachable(server.pid(), &[]));
}
