//! What the runs have done, added up.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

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
    /// Guards that overlapped with others after a fault had removed their hold.
    pub excused: u64,
    /// Fences that fell after a fault: see `excuses_fence`.
    pub excused_fences: u64,
    pub faults: BTreeMap<Fault, u64>,
    pub pairs: BTreeSet<(Feature, Fault)>,
    /// Depends on the time and the fence of every grant.
    pub digest: u64,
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
        self.excused += other.excused;
        self.excused_fences += other.excused_fences;
        self.digest ^= other.digest;
        self.pairs.extend(&other.pairs);
        for (&fault, count) in &other.faults {
            *self.faults.entry(fault).or_default() += count;
        }
    }

    pub fn fault_count(&self) -> u64 {
        self.faults.values().sum()
    }

    /// Fails if the runs were too easy to show anything.
    pub fn check_coverage(&self) {
        let with_each_fault = |&feature| Fault::ALL.iter().map(move |&fault| (feature, fault));
        let pairs = Feature::ALL.iter().flat_map(with_each_fault);
        let missed: Vec<_> = pairs.filter(|pair| !self.pairs.contains(pair)).collect();
        assert!(missed.is_empty(), "these pairs of feature and fault were not reached: {missed:?}");
        let is_contended = self.after_wait * 2 >= self.server_grants;
        assert!(is_contended, "fewer than half of the server's grants followed a wait");
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} runs ({} calm), {} steps", self.runs, self.calm_runs, self.steps)?;
        writeln!(f, "{} server grants ({} after a wait)", self.server_grants, self.after_wait)?;
        writeln!(f, "{} local passes", self.local_passes)?;
        writeln!(f, "{} guards and {} fences excused", self.excused, self.excused_fences)?;
        writeln!(f, "{} faults: {:?}", self.fault_count(), self.faults)?;
        let pairs = Feature::ALL.len() * Fault::ALL.len();
        write!(f, "{} of {pairs} pairs of feature and fault", self.pairs.len())
    }
}
