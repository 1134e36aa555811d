//! Judges a history. It does no I/O, and knows nothing of how the locks work.
//!
//! A hold counts as *removed* if a fault struck its lock after the server granted it, and there is
//! an [`Excuse`] for its not being reclaimed. It has one lease to find out.
//!
//! | Check | For a removed hold |
//! |---|---|
//! | conflicting spans do not overlap | not checked, from the removal on |
//! | a fence is above those of earlier conflicting spans | only those from before the removal |
//! | no two writers have one fence | checked, unless its lock had two primaries |
//! | a register loses no update | checked, unless two primaries issued one fence |
//! | no commit is lost, doubled or wrongly denied | checked |
//! | work resumes, nothing breaks, nothing is left | checked |

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use crate::excuse::Excuse;
use crate::history::{
    Cause, Completion, Count, Healing, History, Mode, Sighting, Span, Time, Update,
};

/// What the checker must know of the workload.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub workers: usize,
    /// The workers from this index on run a release that keeps no grace.
    pub workers_with_grace: usize,
    pub grace: Duration,
    pub locks: usize,
    /// How many segments must all have a worker again after a healing, within `recovery`.
    pub shared_segments: usize,
    /// The longest lease in use.
    pub lease: Duration,
    /// How soon after a healing every worker and every lock must see a grant.
    pub recovery: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Party {
    Worker(usize),
    Lock(usize),
}

#[derive(Debug)]
pub enum Violation<'a> {
    Overlap(&'a Span, &'a Span),
    /// The second span's fence is too low for the first's.
    FenceOrder(&'a Span, &'a Span),
    FenceReused(&'a Span, &'a Span),
    /// The update was overwritten by one that had not seen it, or is missing at the end.
    LostUpdate(&'a Update, Option<&'a Update>),
    /// A commit was lost or doubled, or one that was refused has run.
    Miscount(&'a Count),
    LimitExceeded(Vec<&'a Span>),
    /// The reported leader never campaigned, or this leader's span contradicts the report.
    FalseLeader(&'a Sighting, Option<&'a Span>),
    JobRepeated(&'a Completion, &'a Span),
    Stalled(Time, BTreeSet<Party>),
    Uncovered(Time),
    Broke(&'a str),
    Leftover(&'a str),
    Orphan(&'a str, Time),
}

impl Violation<'_> {
    pub fn at(&self) -> Option<Time> {
        match self {
            Self::Overlap(_, span) | Self::FenceOrder(_, span) | Self::FenceReused(_, span) => {
                Some(span.from)
            }
            Self::LostUpdate(update, _) => Some(update.at),
            Self::Miscount(count) => Some(count.at),
            Self::LimitExceeded(permits) => permits.last().map(|permit| permit.from),
            Self::FalseLeader(seen, _) => Some(seen.at),
            Self::JobRepeated(_, attempt) => Some(attempt.from),
            Self::Stalled(at, _) | Self::Uncovered(at) | Self::Orphan(_, at) => Some(*at),
            Self::Broke(_) | Self::Leftover(_) => None,
        }
    }
}

impl std::fmt::Display for Violation<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Overlap(a, b) => write!(f, "two holders at once\n  {a:?}\n  {b:?}"),
            Self::FenceOrder(a, b) => write!(f, "fences out of order\n  {a:?}\n  {b:?}"),
            Self::FenceReused(a, b) => write!(f, "one fence for two writers\n  {a:?}\n  {b:?}"),
            Self::LostUpdate(a, b) => write!(f, "lost update\n  {a:?}\n  overwritten by {b:?}"),
            Self::Miscount(count) => write!(f, "a commit is lost, doubled or denied\n  {count:?}"),
            Self::LimitExceeded(permits) => {
                write!(f, "permits over the limit")?;
                permits.iter().try_for_each(|permit| write!(f, "\n  {permit:?}"))
            }
            Self::FalseLeader(a, b) => write!(f, "a false leader\n  {a:?}\n  against {b:?}"),
            Self::JobRepeated(a, b) => write!(f, "a job due after it was done\n  {a:?}\n  {b:?}"),
            Self::Stalled(at, idle) => write!(f, "no grant for {idle:?} after healing at {at:?}"),
            Self::Uncovered(at) => write!(f, "a segment has no worker after healing at {at:?}"),
            Self::Broke(how) => write!(f, "{how}"),
            Self::Leftover(name) => write!(f, "left on a server: {name}"),
            Self::Orphan(key, at) => write!(f, "{key} is locked by nobody at {at:?}"),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Checker<'a> {
    pub history: &'a History,
    pub rules: Rules,
}

impl<'a> Checker<'a> {
    pub fn violations(self) -> Vec<Violation<'a>> {
        let history = self.history;
        let mut found = Vec::new();
        for (lock, mut spans) in self.by_lock() {
            let overlaps = self.overlaps(&spans).into_iter();
            found.extend(
                overlaps.filter_map(|(overlap, excuse)| excuse.is_none().then_some(overlap)),
            );
            found.extend(self.exceeded_limits(&spans));
            spans.retain(|span| span.mode != Mode::Permit);
            found.extend(self.misordered_fences(&spans));
            found.extend(self.reused_fences(&spans));
            found.extend(self.false_leaders(lock, &spans));
            found.extend(self.repeated_jobs(lock, &spans));
        }
        found.extend(self.lost_updates());
        let is_wrong =
            |it: &&Count| it.count != it.commits || history.refused_writers.contains(&it.writer);
        found.extend(history.counts.iter().filter(is_wrong).map(Violation::Miscount));
        found.extend(history.healings.iter().filter_map(|&healing| {
            let idle = self.recovery(healing).err()?;
            Some(Violation::Stalled(healing.at, idle))
        }));
        let healings = history.healings.iter().map(|healing| healing.at);
        found.extend(healings.filter(|&at| !self.is_covered_after(at)).map(Violation::Uncovered));
        found.extend(history.breakages.iter().map(|how| Violation::Broke(how)));
        found.extend(history.leftovers.iter().map(|key| Violation::Leftover(key)));
        found.extend(history.orphans.iter().map(|(key, at)| Violation::Orphan(key, *at)));
        found
    }

    /// How long until every worker and lock had a grant, or those that had none in time.
    pub fn recovery(self, healing: Healing) -> Result<Duration, BTreeSet<Party>> {
        let mut first = BTreeMap::<Party, Duration>::new();
        let later = self.history.spans[healing.first_span..].iter();
        for span in later.filter(|span| span.fresh && span.from > healing.at) {
            let wait = span.from.since(healing.at);
            if wait <= self.rules.recovery {
                first.entry(Party::Worker(span.worker)).or_insert(wait);
                first.entry(Party::Lock(span.lock)).or_insert(wait);
            }
            if first.len() == self.rules.workers + self.rules.locks {
                return Ok(first.into_values().max().unwrap_or_default());
            }
        }
        let workers = (0..self.rules.workers).map(Party::Worker);
        let everyone = workers.chain((0..self.rules.locks).map(Party::Lock));
        Err(everyone.filter(|p| !first.contains_key(p)).collect())
    }

    /// The excuse of each overlap that has one.
    pub fn excused_overlaps(self) -> Vec<Excuse> {
        let overlaps = self.by_lock().into_values().flat_map(|spans| self.overlaps(&spans));
        overlaps.filter_map(|(_, excuse)| excuse).collect()
    }

    fn by_lock(self) -> BTreeMap<usize, Vec<&'a Span>> {
        let mut by_lock = BTreeMap::<usize, Vec<&Span>>::new();
        for span in &self.history.spans {
            by_lock.entry(span.lock).or_default().push(span);
        }
        for seen in &self.history.sightings {
            by_lock.entry(seen.lock).or_default();
        }
        by_lock.values_mut().for_each(|spans| spans.sort_by_key(|span| span.from));
        by_lock
    }

    /// The conflicting spans that overlap, each pair with its excuse.
    fn overlaps(self, spans: &[&'a Span]) -> Vec<(Violation<'a>, Option<Excuse>)> {
        let mut found = Vec::new();
        let mut open = Vec::<&Span>::new();
        for &span in spans {
            open.retain(|earlier| earlier.until > span.from);
            for &earlier in &open {
                let conflict = earlier.owner != span.owner
                    && (earlier.mode == Mode::Write || span.mode == Mode::Write);
                let end = earlier.until.min(span.until);
                if conflict {
                    let excuse =
                        [earlier, span].iter().find_map(|it| self.excuse(it, span.from, end));
                    found.push((Violation::Overlap(earlier, span), excuse));
                }
            }
            open.push(span);
        }
        found
    }

    fn misordered_fences(self, spans: &[&'a Span]) -> Vec<Violation<'a>> {
        /// The spans with the highest fence so far.
        #[derive(Clone, Copy, Default)]
        struct Highest<'a> {
            any: Option<&'a Span>,
            writer: Option<&'a Span>,
        }
        let mut found = Vec::new();
        // Entry `n` covers the first `n` spans.
        let mut highest = vec![Highest::default()];
        let mut grants = HashMap::new();
        for (index, &span) in spans.iter().enumerate() {
            // A grant that was made before its key vanished can reach its caller after a newer one,
            // and a lingering hold goes on giving out fences until it finds out. After a failover,
            // a new reader can join older ones whose release nobody repeated.
            let removals = self.removals_over(span.lock, span.from, span.from).filter(|it| {
                let excuses = |worker| self.excuse_from(it, span.lock, worker, span.from).is_some();
                let is_older = matches!(it.cause, Cause::RolledBack | Cause::TwoPrimaries);
                (span.confirmed <= it.until && excuses(span.worker))
                    || (span.mode == Mode::Read && is_older && (0..self.rules.workers).any(excuses))
            });
            // With no grace, the new primary grants while the old one still does. That hold is
            // renewed, and its later guards have fences from before the old primary's last.
            let granted = *grants.entry((span.worker, span.fence >> 10)).or_insert(span.from);
            let splits = self.removals_over(span.lock, granted, granted).filter(|it| {
                it.cause == Cause::TwoPrimaries
                    && granted <= it.until
                    && self.keeps_no_grace(span.worker)
            });
            let horizon = removals.chain(splits).map(|it| it.from).min().unwrap_or(span.from);
            let before = highest[spans.partition_point(|earlier| earlier.from < horizon)];
            let outranked_by = match span.mode {
                Mode::Read | Mode::Permit => before.writer.filter(|top| top.fence > span.fence),
                Mode::Write => before.any.filter(|top| {
                    top.fence > span.fence || (top.fence == span.fence && top.owner != span.owner)
                }),
            };
            found.extend(outranked_by.map(|top| Violation::FenceOrder(top, span)));

            let raise =
                |top: Option<&'a Span>| top.filter(|top| top.fence >= span.fence).or(Some(span));
            let Highest { any, writer } = highest[index];
            highest.push(Highest {
                any: raise(any),
                writer: if span.mode == Mode::Write { raise(writer) } else { writer },
            });
        }
        found
    }

    fn reused_fences(self, spans: &[&'a Span]) -> Vec<Violation<'a>> {
        let mut first_use = HashMap::new();
        let writers = spans.iter().filter(|span| span.mode == Mode::Write);
        writers
            .filter_map(|&span| {
                let first = *first_use.entry(span.fence).or_insert(span);
                (first.owner != span.owner
                    && !self.had_two_primaries(span.lock, span.from, span.from))
                .then_some(Violation::FenceReused(first, span))
            })
            .collect()
    }

    /// Each update adds one to what it read, so two that wrote one value did not see each other.
    fn lost_updates(self) -> Vec<Violation<'a>> {
        let mut found = Vec::new();
        let mut written = HashMap::new();
        for update in &self.history.updates {
            if let Some(other) = written.insert((update.lock, update.value), update) {
                let (from, until) = (other.at.min(update.at), other.at.max(update.at));
                if !(other.fence == update.fence
                    && self.had_two_primaries(update.lock, from, until))
                {
                    found.push(Violation::LostUpdate(other, Some(update)));
                }
            }
            let last = self.history.final_values.get(&update.lock);
            if last.is_some_and(|&last| last < update.value) {
                found.push(Violation::LostUpdate(update, None));
            }
        }
        found
    }
}
