//! Finds the probes that living workers have left on the servers.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use crate::history::Time;
use crate::probe;
use crate::topology::Topology;

/// How long a probe may stay once all faults have ended. It covers a grace and a few retries.
const PATIENCE: Duration = Duration::from_secs(5);

/// Returns the probes of the processes `to_blame` that stay locked, and removes all that is left.
pub fn sweep(topology: &Topology, to_blame: &[u64]) -> Vec<String> {
    let primaries = topology.primaries();
    let is_blamed = |key: &str| {
        to_blame.iter().any(|&it| key.starts_with(&format!("lock:{}", probe::stem_of(it))))
    };
    let pattern = format!("lock:*{}*", probe::STEM);
    let keys = primaries.iter().flat_map(|it| it.cmd::<Vec<String>>(&["KEYS", &pattern]));
    let keys: BTreeSet<_> = keys.collect();

    // On a quorum, a minority's copies lock nothing. A cluster's other nodes answer with an error.
    let needed = if let Topology::Quorum(_) = topology { primaries.len() / 2 + 1 } else { 1 };
    let is_locked = |key: &String| {
        let copies = primaries.iter().filter(|it| it.try_cmd(&["EXISTS", key]).unwrap_or(false));
        copies.count() >= needed
    };
    let mut orphans: Vec<_> = keys.iter().filter(|key| is_blamed(key)).cloned().collect();
    let deadline = Time::now() + PATIENCE;
    while !orphans.is_empty() && Time::now() < deadline {
        sleep(Duration::from_millis(50));
        orphans.retain(is_locked);
    }
    for key in &keys {
        primaries.iter().for_each(|server| drop(server.try_cmd::<u64>(&["DEL", key])));
    }
    orphans
}
