//! What a set of seeds has come to, in all and for each kind of plan.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use super::plan::Kind;
use super::totals::Totals;

#[derive(Default)]
pub struct Report {
    /// Of the seeds that passed.
    pub totals: Totals,
    pub failed_seeds: BTreeSet<u64>,
    /// Each with the time that its runs took.
    kinds: BTreeMap<Kind, (Totals, Duration)>,
}

impl Report {
    pub fn add(&mut self, seed: u64, totals: &Totals, time: Duration) {
        self.totals.add(totals);
        let of_kind = self.kinds.entry(Kind::of(seed)).or_default();
        of_kind.0.add(totals);
        of_kind.1 += time;
    }

    pub fn check(&self) {
        let line = |seed| format!("seed {seed} failed; `scripts/simulate {seed}` replays it");
        let failures: Vec<_> = self.failed_seeds.iter().map(line).collect();
        assert!(failures.is_empty(), "{}", failures.join("\n"));
        self.totals.check_coverage();
    }

    /// One line, for a run that goes on.
    pub fn progress(&self) -> String {
        format!("{}, {} failed seeds", summary(&self.totals), self.failed_seeds.len())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.totals)?;
        for (kind, (totals, time)) in &self.kinds {
            write!(f, "\n{kind:?} plans: {}, {time:.1?}", summary(totals))?;
        }
        Ok(())
    }
}

fn summary(totals: &Totals) -> String {
    let Totals { runs, server_grants, after_wait, .. } = totals;
    let faults = totals.fault_count();
    format!(
        "{runs} runs, {server_grants} server grants ({after_wait} after a wait), {faults} faults"
    )
}
