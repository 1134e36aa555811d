//! Faults of the servers. Each says whether it may have removed a held lock's key.

use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fastrand::Rng;
use testkit::{Cluster, Sentinels, Server, eventually};

use crate::history::{Gap, Time};
use crate::sandbox;
use crate::topology::{Kind, Topology};
use crate::workload::{self, LEASE};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerFault {
    ServerFrozen,
    ScriptsFlushed,
    OutOfMemory,
    RestartedEmpty,
    ServerClockBack,
    SentinelFailover,
    SentinelPrimaryKilled,
    SentinelPrimaryFrozen,
    ClusterFailover,
    ClusterPrimaryKilled,
    ClusterPrimaryFrozen,
    SlotMigration,
    MinorityLost,
}

use ServerFault::*;

/// Half of the silence after which the test sentinels and clusters replace a primary.
const UNNOTICED_FREEZE: Duration = Duration::from_secs(1);

impl ServerFault {
    pub fn all_for(kind: Kind) -> Vec<Self> {
        let special: &[Self] = match kind {
            Kind::Single => &[RestartedEmpty, ServerClockBack],
            Kind::Sentinel => &[SentinelFailover, SentinelPrimaryKilled, SentinelPrimaryFrozen],
            Kind::Cluster => {
                &[ClusterFailover, ClusterPrimaryKilled, ClusterPrimaryFrozen, SlotMigration]
            }
            Kind::Quorum => &[RestartedEmpty, ServerClockBack, MinorityLost],
        };
        [&[ServerFrozen, ScriptsFlushed, OutOfMemory], special].concat()
    }

    /// Injects the fault, lets it last for about `length`, and repairs the servers.
    ///
    /// Only one runs at a time, since fences need not survive a clock that is set back together
    /// with a loss of data.
    pub fn run(self, topology: &Topology, length: Duration, rng: &mut Rng) -> Option<Gap> {
        let mut primaries = topology.primaries();
        rng.shuffle(&mut primaries);
        let key = format!("lock:{}", workload::name(rng.usize(..workload::NAMED)));
        let on_all = |words: &[&str]| primaries.iter().for_each(|server| server.run(words));
        match (self, topology) {
            (ServerFrozen, _) => {
                // A freeze that leads to a failover is a fault of its own, with a gap.
                let fails_over = matches!(topology, Topology::Sentinel(_) | Topology::Cluster(_));
                primaries[0].freeze();
                sleep(if fails_over { length.min(UNNOTICED_FREEZE) } else { length });
                primaries[0].thaw();
            }
            (ScriptsFlushed, _) => {
                for _ in 0..4 {
                    on_all(&["SCRIPT", "FLUSH"]);
                    sleep(length / 4);
                }
            }
            (OutOfMemory, _) => {
                on_all(&["CONFIG", "SET", "maxmemory", "1"]);
                sleep(length);
                on_all(&["CONFIG", "SET", "maxmemory", "0"]);
            }
            (RestartedEmpty, _) => {
                let gap = gap(false, || primaries[0].restart());
                sleep(length);
                return Some(gap);
            }
            (ServerClockBack, _) => return Some(set_clock_back(primaries[0], length, rng)),
            (MinorityLost, _) => {
                let minority = &primaries[..rng.usize(1..=2)];
                minority.iter().for_each(|server| server.kill());
                // Servers that stay away for a lease forget nothing that is still held.
                sleep(length.max(*LEASE));
                minority.iter().for_each(|server| server.restart());
            }
            (
                SentinelFailover | SentinelPrimaryKilled | SentinelPrimaryFrozen,
                Topology::Sentinel(group),
            ) => {
                return Some(replace_primary(group, self, length));
            }
            (ClusterFailover, Topology::Cluster(cluster)) => {
                // The replica catches up before it takes over, so no key is lost.
                let old = cluster.owner(&key);
                cluster.failover(&key);
                old.await_sync();
                sleep(length);
            }
            (ClusterPrimaryKilled, Topology::Cluster(cluster)) => {
                return Some(kill_node(cluster, &key));
            }
            (ClusterPrimaryFrozen, Topology::Cluster(cluster)) => {
                return Some(freeze_node(cluster, &key));
            }
            (SlotMigration, Topology::Cluster(cluster)) => {
                let migration = cluster.begin_migration(&key);
                sleep(length / 2);
                migration.move_key(&key);
                sleep(length / 2);
                migration.finish();
            }
            _ => unreachable!("{self:?} is for another topology"),
        }
        None
    }
}

fn gap(two_primaries: bool, cause: impl FnOnce()) -> Gap {
    let from = Time::now();
    cause();
    Gap { from, until: Time::now(), two_primaries }
}

/// The step back must be harmless. The gap is the step forward that undoes it.
fn set_clock_back(server: &Server, length: Duration, rng: &mut Rng) -> Gap {
    let seconds = [2, 60, 3600][rng.usize(..3)];
    sandbox::set_clock(server.pid(), -seconds);
    // Valkey reads the wall clock at most once a millisecond.
    eventually("the server's clock moves", || {
        let (its_time, _): (u64, u64) = server.cmd(&["TIME"]);
        let lag = SystemTime::now().duration_since(UNIX_EPOCH + Duration::from_secs(its_time));
        lag.is_ok_and(|lag| lag.as_secs() >= seconds as u64)
    });
    sleep(length);
    gap(false, || sandbox::set_clock(server.pid(), 0))
}

/// The old primary takes writes for `length` more, or comes back empty and takes them for a moment.
fn replace_primary(group: &Sentinels, fault: ServerFault, length: Duration) -> Gap {
    let old = group.primary();
    let gap = gap(true, || {
        let new = match fault {
            SentinelPrimaryKilled => group.kill_primary(),
            SentinelPrimaryFrozen => group.stall_primary(),
            _ => group.failover(),
        };
        if fault == SentinelPrimaryKilled {
            old.restart()
        } else {
            sleep(length)
        }
        // The sentinels would do this too, but only after ten seconds or more.
        old.run(&["REPLICAOF", "127.0.0.1", &new.port().to_string()]);
    });
    old.await_sync();
    gap
}

fn kill_node(cluster: &Cluster, key: &str) -> Gap {
    let old = cluster.owner(key);
    let gap = gap(false, || _ = cluster.kill_primary(key));
    old.restart();
    eventually("the old primary steps down", || !old.is_primary());
    old.await_sync();
    cluster.await_agreement();
    gap
}

/// The old primary wakes to a backlog of requests, and serves them until it hears of its successor.
fn freeze_node(cluster: &Cluster, key: &str) -> Gap {
    let old = cluster.owner(key);
    let new = cluster.replica_of(old);
    let gap = gap(true, || {
        old.freeze();
        eventually("the replica takes over", || new.is_primary());
        old.thaw();
        eventually("the old primary steps down", || !old.is_primary());
    });
    old.await_sync();
    cluster.await_agreement();
    gap
}
