//! Judges a history. It does no I/O, and knows nothing of how the locks work.
//!
//! A *doubtful* time is a [`Gap`] and the lease after it, which a holder whose key has vanished
//! may need to find out.
//!
//! | Check | In doubtful times |
//! |---|---|
//! | conflicting spans do not overlap | not checked |
//! | a fence is above those of earlier conflicting spans | only those from before the gap |
//! | no two writers have one fence | checked, unless there were two primaries |
//! | a register loses no update | checked, unless two primaries issued one fence |
//! | work resumes, nothing breaks, nothing is left | checked |

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use crate::history::{Gap, Healing, History, Mode, Span, Time, Update};

/// What the checker must know of the workload.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub workers: usize,
    pub locks: usize,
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
    Stalled(Time, BTreeSet<Party>),
    Broke(&'a str),
    Leftover(&'a str),
}

impl Violation<'_> {
    pub fn at(&self) -> Option<Time> {
        match self {
            Self::Overlap(_, span) | Self::FenceOrder(_, span) | Self::FenceReused(_, span) => {
                Some(span.from)
            }
            Self::LostUpdate(update, _) => Some(update.at),
            Self::Stalled(healed, _) => Some(*healed),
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
            Self::Stalled(at, idle) => write!(f, "no grant for {idle:?} after healing at {at:?}"),
            Self::Broke(how) => write!(f, "{how}"),
            Self::Leftover(name) => write!(f, "left on a server: {name}"),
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
        let mut by_lock = BTreeMap::<usize, Vec<&Span>>::new();
        for span in &history.spans {
            by_lock.entry(span.lock).or_default().push(span);
        }
        let mut found = Vec::new();
        for spans in by_lock.values_mut() {
            spans.sort_by_key(|span| span.from);
            found.extend(self.overlaps(spans));
            found.extend(self.misordered_fences(spans));
            found.extend(self.reused_fences(spans));
        }
        found.extend(self.lost_updates());
        found.extend(history.healings.iter().filter_map(|&healing| {
            let idle = self.recovery(healing).err()?;
            Some(Violation::Stalled(healing.at, idle))
        }));
        found.extend(history.breakages.iter().map(|how| Violation::Broke(how)));
        found.extend(history.leftovers.iter().map(|key| Violation::Leftover(key)));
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

    pub fn is_doubtful(self, at: Time) -> bool {
        self.gaps_over(at, at).next().is_some()
    }

    /// The gaps that make some of `from..=until` doubtful.
    fn gaps_over(self, from: Time, until: Time) -> impl Iterator<Item = &'a Gap> {
        let gaps = self.history.gaps.iter();
        gaps.filter(move |gap| gap.from <= until && from <= gap.until + self.rules.lease)
    }

    fn had_two_primaries(self, from: Time, until: Time) -> bool {
        self.gaps_over(from, until).any(|gap| gap.two_primaries)
    }

    fn overlaps(self, spans: &[&'a Span]) -> Vec<Violation<'a>> {
        let mut found = Vec::new();
        let mut open = Vec::<&Span>::new();
        for &span in spans {
            open.retain(|earlier| earlier.until > span.from);
            for &earlier in &open {
                let conflict = earlier.owner != span.owner
                    && (earlier.mode == Mode::Write || span.mode == Mode::Write);
                let end = earlier.until.min(span.until);
                if conflict && !(self.is_doubtful(span.from) && self.is_doubtful(end)) {
                    found.push(Violation::Overlap(earlier, span));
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
        for (index, &span) in spans.iter().enumerate() {
            // A grant that was made before its key vanished can reach its caller after a newer one.
            let gaps = self.gaps_over(span.asked, span.from);
            let horizon = gaps.map(|gap| gap.from).min().unwrap_or(span.from);
            let before = highest[spans.partition_point(|earlier| earlier.from < horizon)];
            let outranked_by = match span.mode {
                Mode::Read => before.writer.filter(|top| top.fence > span.fence),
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
                (first.owner != span.owner && !self.had_two_primaries(span.asked, span.from))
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
                if !(other.fence == update.fence && self.had_two_primaries(from, until)) {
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
