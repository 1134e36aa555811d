//! Faults of the servers. Each says which locks it took keys from, and when.

use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fastrand::Rng;
use testkit::{Server, eventually};

use crate::history::{Cause, Removal, Time};
use crate::locks::{self, LEASE};
use crate::topology::{Kind, Topology};
use crate::{eviction, failover, sandbox};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerFault {
    ServerFrozen,
    ScriptsFlushed,
    OutOfMemory,
    Eviction,
    NearlyFull,
    ServerClockRate,
    RestartedEmpty,
    RestartedFromSnapshot,
    Flushed,
    ServerClockBack,
    SentinelFailover,
    SentinelPrimaryKilled,
    SentinelPrimaryFrozen,
    SentinelPrimaryCutOff,
    ClusterFailover,
    ClusterPrimaryKilled,
    ClusterPrimaryFrozen,
    ClusterPrimaryCutOff,
    SlotMigration,
    MinorityLost,
    MajorityRestarted,
}

use ServerFault::*;

/// Half of the silence after which the test sentinels and clusters replace a primary.
const UNNOTICED_FREEZE: Duration = Duration::from_secs(1);

impl ServerFault {
    pub fn all_for(kind: Kind) -> Vec<Self> {
        let special: &[Self] = match kind {
            Kind::Single => {
                &[RestartedEmpty, RestartedFromSnapshot, Flushed, NearlyFull, ServerClockBack]
            }
            Kind::Sentinel => &[
                SentinelFailover,
                SentinelPrimaryKilled,
                SentinelPrimaryFrozen,
                SentinelPrimaryCutOff,
            ],
            Kind::Cluster => &[
                ClusterFailover,
                ClusterPrimaryKilled,
                ClusterPrimaryFrozen,
                ClusterPrimaryCutOff,
                SlotMigration,
            ],
            Kind::Quorum => &[MinorityLost, MajorityRestarted, ServerClockBack],
        };
        [&[ServerFrozen, ScriptsFlushed, OutOfMemory, Eviction, ServerClockRate], special].concat()
    }

    /// Injects the fault, lets it last for about `length`, and repairs the servers.
    ///
    /// Only one runs at a time, since fences need not survive a clock that is set back together
    /// with a loss of data.
    pub fn run(self, topology: &Topology, length: Duration, rng: &mut Rng) -> Vec<Removal> {
        let mut primaries = topology.primaries();
        rng.shuffle(&mut primaries);
        let key = locks::key(rng.usize(locks::ALL));
        let owner = match topology {
            Topology::Cluster(cluster) => cluster.owner(&key),
            _ => primaries[0],
        };
        let on_all = |words: &[&str]| primaries.iter().for_each(|server| server.run(words));
        match (self, topology) {
            (ServerFrozen, _) => {
                // A freeze that leads to a failover is a fault of its own.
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
                return vec![strike_all(Cause::Emptied, || restart(&primaries[..1], length))];
            }
            (RestartedFromSnapshot, _) => {
                owner.run(&["SAVE"]);
                sleep(length);
                return vec![strike_all(Cause::RolledBack, || owner.restart_from_snapshot())];
            }
            (Flushed, _) => return vec![strike_all(Cause::Emptied, || on_all(&["FLUSHALL"]))],
            (NearlyFull, _) => eviction::nearly_fill(owner, length),
            (Eviction, _) => {
                let evict = |_| {
                    sleep(length / 4);
                    eviction::evict(owner)
                };
                return (0..4).flat_map(evict).collect();
            }
            (ServerClockRate, _) => drift_clocks(&primaries, length.max(*LEASE)),
            (ServerClockBack, _) => return vec![set_clock_back(primaries[0], length, rng)],
            (MinorityLost | MajorityRestarted, _) => {
                let count = rng.usize(if self == MinorityLost { 1..=2 } else { 3..=5 });
                return vec![strike_all(Cause::Emptied, || restart(&primaries[..count], length))];
            }
            (
                SentinelFailover
                | SentinelPrimaryKilled
                | SentinelPrimaryFrozen
                | SentinelPrimaryCutOff,
                Topology::Sentinel(group),
            ) => {
                return vec![failover::by_sentinels(topology, group, self, length)];
            }
            (ClusterFailover, Topology::Cluster(cluster)) => {
                // The replica catches up before it takes over, so no key is lost.
                cluster.failover(&key);
                owner.await_sync();
                sleep(length);
            }
            (
                ClusterPrimaryKilled | ClusterPrimaryFrozen | ClusterPrimaryCutOff,
                Topology::Cluster(cluster),
            ) => {
                return vec![failover::in_cluster(topology, cluster, self, &key)];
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
        Vec::new()
    }
}

/// For a server that has a part in every lock.
fn strike_all(cause: Cause, fault: impl FnOnce()) -> Removal {
    let from = Time::now();
    fault();
    Removal { locks: locks::ALL.collect(), from, until: Time::now(), cause }
}

/// Kills the servers, and brings them back empty after a part of `length`, so that some leases last.
fn restart(servers: &[&Server], length: Duration) {
    servers.iter().for_each(|server| server.kill());
    sleep(length / 4);
    servers.iter().for_each(|server| server.restart());
}

fn clock_of(server: &Server) -> SystemTime {
    let (seconds, micros) = server.cmd(&["TIME"]);
    UNIX_EPOCH + Duration::from_secs(seconds) + Duration::from_micros(micros)
}

/// The step back must be harmless. The step forward that undoes it makes keys expire.
fn set_clock_back(server: &Server, length: Duration, rng: &mut Rng) -> Removal {
    let seconds = [2, 60, 3600][rng.usize(..3)];
    sandbox::set_clock(server.pid(), -seconds);
    // Valkey reads the wall clock at most once a millisecond.
    eventually("the server's clock moves", || {
        let its_time = clock_of(server);
        let lag = SystemTime::now().duration_since(its_time);
        lag.is_ok_and(|lag| lag.as_secs() >= seconds as u64)
    });
    sleep(length);
    strike_all(Cause::ClockStepped, || sandbox::set_clock(server.pid(), 0))
}

/// Each clock runs 0.9 % fast for `length` and 0.9 % slow for as long, every other one in the
/// opposite order. That is within the library's allowance, so it excuses nothing.
fn drift_clocks(servers: &[&Server], length: Duration) {
    for (server, per_mille) in servers.iter().zip([9, -9].into_iter().cycle()) {
        sandbox::drift_clock(server.pid(), per_mille, length);
    }
    let (end, peak) = (Time::now() + 2 * length, SystemTime::now() + length);
    sleep(length);
    // A late reading only shows more. Valkey reads the wall clock at most once a millisecond.
    let least = peak + length * 4 / 1000 - Duration::from_millis(2);
    assert!(clock_of(servers[0]) >= least, "the server's clock has not gained");
    sleep(end.since(Time::now()));
}
