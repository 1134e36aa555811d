//! The checks that are particular to semaphores, elections and run-once jobs.
//!
//! Leaders and attempts are also exclusive holders with fences, and are checked as such.

use std::collections::HashMap;

use crate::checker::{Checker, Violation};
use crate::history::{Cause, Completion, Sighting, Span};

impl<'a> Checker<'a> {
    /// The permit granted last fitted under its own limit, so the largest among them bounds all.
    pub fn exceeded_limits(self, spans: &[&'a Span]) -> Vec<Violation<'a>> {
        let mut found = Vec::new();
        let mut open = Vec::<&Span>::new();
        for &span in spans.iter().filter(|span| span.share.is_some()) {
            open.retain(|earlier| earlier.until > span.from);
            open.push(span);
            let shares = open.iter().filter_map(|permit| permit.share);
            let largest_limit = shares.map(|(_, limit)| limit).max().unwrap_or(0);
            let counted = open.iter().filter(|it| self.excuse(it, span.from, span.from).is_none());
            let weights = counted.filter_map(|permit| permit.share).map(|(weight, _)| weight);
            if weights.sum::<u32>() > largest_limit {
                found.push(Violation::LimitExceeded(open.clone()));
            }
        }
        found
    }

    /// `spans` are those of `lock`, in the order in which they began.
    pub fn false_leaders(self, lock: usize, spans: &[&'a Span]) -> Vec<Violation<'a>> {
        let sightings = self.history.sightings.iter().filter(|seen| seen.lock == lock);
        let sightings: Vec<_> = sightings.collect();
        if sightings.is_empty() {
            return Vec::new();
        }
        let by_term: HashMap<_, _> = spans.iter().map(|&span| (span.fence, span)).collect();
        let judge = |seen: &'a Sighting| {
            let began = seen.owner.and_then(|owner| self.history.campaigns.get(&owner));
            if began.is_none_or(|&began| began > seen.at) {
                return Some(Violation::FalseLeader(seen, None));
            }
            // A winner that was cancelled or killed before its call returned has left no span.
            let winner = by_term.get(&seen.term).filter(|span| Some(span.owner) != seen.owner);
            let winner = winner.filter(|span| !self.had_two_primaries(lock, span.from, span.from));
            let rival = || {
                let latest =
                    spans[..spans.partition_point(|span| span.from < seen.asked)].last()?;
                let contradicts = latest.fence > seen.term
                    || (latest.fence < seen.term && latest.until > seen.at);
                (contradicts && !self.is_unsettled(latest, seen)).then_some(latest)
            };
            winner.or_else(rival).map(|&span| Violation::FalseLeader(seen, Some(span)))
        };
        sightings.into_iter().filter_map(judge).collect()
    }

    /// Whether the server may have lost `leader`, or gone back to a state from before it.
    fn is_unsettled(self, leader: &Span, seen: &Sighting) -> bool {
        self.removals_over(seen.lock, seen.asked, seen.at).any(|removal| {
            matches!(removal.cause, Cause::RolledBack | Cause::TwoPrimaries)
                || (leader.confirmed <= removal.until
                    && self.excuse_from(removal, seen.lock, leader.worker, seen.at).is_some())
        })
    }

    pub fn repeated_jobs(self, lock: usize, spans: &[&'a Span]) -> Vec<Violation<'a>> {
        let mut found = Vec::new();
        for done in self.history.completions.iter().filter(|done| done.lock == lock) {
            let later = &spans[spans.partition_point(|span| span.from <= done.from)..];
            let remembered = later.iter().take_while(|span| span.from < done.remembered_until);
            let repeats = remembered.filter(|span| !self.could_miss(span, done));
            found.extend(repeats.map(|span| Violation::JobRepeated(done, span)));
        }
        found
    }

    /// Whether a fault took the record for good, or let `attempt` look for it before it was written.
    fn could_miss(self, attempt: &Span, done: &Completion) -> bool {
        let mut removals = self.history.removals.iter().filter(|it| it.locks.contains(&done.lock));
        removals.any(|removal| {
            let excuses =
                |worker| self.excuse_from(removal, done.lock, worker, attempt.from).is_some();
            done.from <= removal.until
                && removal.from <= attempt.from
                && [done.worker, attempt.worker].into_iter().any(excuses)
        }) || self.excuse(attempt, attempt.from, attempt.from).is_some()
    }
}
