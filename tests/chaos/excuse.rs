//! The only reasons for which the checker lets two holders pass. Each is a limit that the docs state.
//!
//! A restart, a flush or a failover is not among them. It only counts together with one of these.

use std::time::Duration;

use crate::checker::Checker;
use crate::history::{Cause, Removal, Span, Time};

/// How long after its network heals a worker may still be waiting on a dead connection.
const TIME_TO_NOTICE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Excuse {
    /// The server evicted the key.
    Evicted,
    /// The server's clock stepped forward, so the key expired early.
    ClockStepped,
    /// A worker of a release that keeps no grace took the lock, or could not reclaim it.
    NoGrace,
    /// The holder was frozen, dead or cut off for the whole grace.
    MissedGrace,
}

impl Excuse {
    pub const ALL: [Self; 4] =
        [Self::Evicted, Self::ClockStepped, Self::NoGrace, Self::MissedGrace];
}

impl<'a> Checker<'a> {
    /// Why the server may not have had this hold, with its holder unaware, all of `from..=until`.
    pub fn excuse(self, span: &Span, from: Time, until: Time) -> Option<Excuse> {
        self.removals_over(span.lock, from, from)
            .filter(|it| span.confirmed <= it.until && until <= it.until + self.rules.lease)
            .find_map(|removal| self.excuse_from(removal, span.lock, span.worker, from))
    }

    /// Why, at `at`, the server may still lack what `removal` took from a worker.
    pub fn excuse_from(
        self,
        removal: &Removal,
        lock: usize,
        worker: usize,
        at: Time,
    ) -> Option<Excuse> {
        match removal.cause {
            Cause::Evicted | Cause::RecordEvicted => Some(Excuse::Evicted),
            Cause::ClockStepped => Some(Excuse::ClockStepped),
            _ if self.keeps_no_grace(worker) || self.was_used_without_grace(removal, lock, at) => {
                Some(Excuse::NoGrace)
            }
            _ => self.missed_grace(removal, worker, at).then_some(Excuse::MissedGrace),
        }
    }

    /// The removals of holds from `lock` that, with the lease after them, touch `from..=until`.
    pub fn removals_over(
        self,
        lock: usize,
        from: Time,
        until: Time,
    ) -> impl Iterator<Item = &'a Removal> {
        let of_holds = self.history.removals.iter().filter(|it| it.cause != Cause::RecordEvicted);
        of_holds.filter(move |it| {
            it.from <= until && from <= it.until + self.rules.lease && it.locks.contains(&lock)
        })
    }

    /// Whether two primaries could both grant `lock` at some time in `from..=until`. The new one
    /// grants nothing in its grace, so that takes a worker that keeps none, or misses it.
    pub fn had_two_primaries(self, lock: usize, from: Time, until: Time) -> bool {
        let is_excused = |removal| {
            (0..self.rules.workers).any(|it| self.excuse_from(removal, lock, it, until).is_some())
        };
        self.removals_over(lock, from, until)
            .filter(|it| it.cause == Cause::TwoPrimaries)
            .any(is_excused)
    }

    pub fn keeps_no_grace(self, worker: usize) -> bool {
        worker >= self.rules.workers_with_grace
    }

    /// Such a worker's grant keeps holders from reclaiming, and its release hands the lock on.
    fn was_used_without_grace(self, removal: &Removal, lock: usize, at: Time) -> bool {
        self.rules.workers > self.rules.workers_with_grace
            && self.history.spans.iter().any(|span| {
                self.keeps_no_grace(span.worker)
                    && span.lock == lock
                    && removal.from <= span.until
                    && span.from <= at
            })
    }

    /// A grace begins no earlier than the fault, and nobody else is let in before it ends.
    fn missed_grace(self, removal: &Removal, worker: usize, at: Time) -> bool {
        let earliest_end = removal.from + self.rules.grace;
        let mut absences = self.history.absences.iter().filter(|it| it.worker == worker);
        earliest_end <= at
            && absences
                .any(|it| it.from <= removal.until && earliest_end <= it.until + TIME_TO_NOTICE)
    }
}
