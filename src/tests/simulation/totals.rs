//! What the runs have done, added up.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::excuses::Excuse;
use super::plan::{Fault, Feature, Features};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub runs: u64,
    pub calm_runs: u64,
    pub steps: u64,
    /// Holds that the server granted and a guard used. A resumed ticket is no new one.
    pub server_grants: u64,
    /// Those of them that the server had first refused or queued.
    pub after_wait: u64,
    /// Guards that got a hold which their client already had.
    pub local_passes: u64,
    /// Those that a restart, a flush, a failover or a server's first use called for.
    pub graces: u64,
    /// Holds that a server had forgotten, and took back.
    pub reclaims: u64,
    /// Writes to a counter that were acknowledged.
    pub updates: u64,
    /// Calls of data commands that the server refused, since their hold was gone.
    pub stale_commands: u64,
    pub excused: Excused,
    pub faults: BTreeMap<Fault, u64>,
    pub pairs: BTreeSet<(Feature, Fault)>,
    /// Depends on the time and the fence of every grant.
    pub digest: u64,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Excused {
    /// Guards that were held beside one that they conflict with.
    pub overlaps: Cases,
    /// Guards whose hold the server denied, or that ran out though their client could renew.
    pub losses: Cases,
    /// Fences that fell.
    pub fences: Cases,
    /// Attempts at a job that was done.
    pub jobs: Cases,
    /// Writes to a counter that had changed since it was read.
    pub updates: Cases,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Cases(BTreeMap<Excuse, u64>);

impl Cases {
    pub fn add(&mut self, excuse: Excuse) {
        *self.0.entry(excuse).or_default() += 1;
    }

    fn add_all(&mut self, other: &Self) {
        other.0.iter().for_each(|(&excuse, count)| *self.0.entry(excuse).or_default() += count);
    }
}

impl Totals {
    /// Counts a fault that struck calls or holds with these features.
    pub fn struck(&mut self, fault: Fault, features: Features) {
        *self.faults.entry(fault).or_default() += 1;
        self.pairs.extend(features.iter().map(|feature| (feature, fault)));
    }

    pub fn add(&mut self, other: &Self) {
        self.runs += other.runs;
        self.calm_runs += other.calm_runs;
        self.steps += other.steps;
        self.server_grants += other.server_grants;
        self.after_wait += other.after_wait;
        self.local_passes += other.local_passes;
        self.graces += other.graces;
        self.reclaims += other.reclaims;
        self.updates += other.updates;
        self.stale_commands += other.stale_commands;
        self.excused.updates.add_all(&other.excused.updates);
        self.excused.overlaps.add_all(&other.excused.overlaps);
        self.excused.losses.add_all(&other.excused.losses);
        self.excused.fences.add_all(&other.excused.fences);
        self.excused.jobs.add_all(&other.excused.jobs);
        self.digest ^= other.digest;
        self.pairs.extend(&other.pairs);
        for (&fault, count) in &other.faults {
            *self.faults.entry(fault).or_default() += count;
        }
    }

    pub fn fault_count(&self) -> u64 {
        self.faults.values().sum()
    }

    pub fn missed_pairs(&self) -> Vec<(Feature, Fault)> {
        let with_each_fault = |&feature| Fault::ALL.iter().map(move |&fault| (feature, fault));
        let pairs = Feature::ALL.iter().flat_map(with_each_fault);
        pairs.filter(|pair| !self.pairs.contains(pair)).collect()
    }

    /// Fails if the runs were too easy to show anything.
    pub fn check_coverage(&self) {
        let missed = self.missed_pairs();
        assert!(missed.is_empty(), "these pairs of feature and fault were not reached: {missed:?}");
        assert!(self.reclaims > 0, "no hold was reclaimed");
        assert!(self.updates > 0 && self.stale_commands > 0, "no commands ran, or none came late");
        let is_contended = self.after_wait * 2 >= self.server_grants;
        assert!(is_contended, "fewer than half of the server's grants followed a wait");
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} runs ({} calm), {} steps", self.runs, self.calm_runs, self.steps)?;
        writeln!(f, "{} server grants ({} after a wait)", self.server_grants, self.after_wait)?;
        writeln!(f, "{} local passes", self.local_passes)?;
        writeln!(f, "{} graces, {} holds written back", self.graces, self.reclaims)?;
        writeln!(f, "{} updates, {} stale calls refused", self.updates, self.stale_commands)?;
        writeln!(f, "updates excused: {:?}", self.excused.updates.0)?;
        writeln!(f, "overlaps excused: {:?}", self.excused.overlaps.0)?;
        writeln!(f, "losses excused: {:?}", self.excused.losses.0)?;
        writeln!(f, "fences excused: {:?}", self.excused.fences.0)?;
        writeln!(f, "repeated jobs excused: {:?}", self.excused.jobs.0)?;
        writeln!(f, "{} faults: {:?}", self.fault_count(), self.faults)?;
        let pairs = Feature::ALL.len() * Fault::ALL.len();
        write!(f, "{} of {pairs} pairs of feature and fault", self.pairs.len())
    }
}
