//! Tells the server which guards share a hold, so that `inspect` can show each one's request id.
//!
//! A hold's token never changes, and carries the id of the task that it was made for. Most guards
//! are gone before anybody looks, so only those that last are reported, after the fact.

use std::time::{Duration, Instant};

use super::holder::{Holders, LocalHolder};
use super::id::HolderId;
use crate::protocol::request::{Changes, Detail, Grant, Mode};

/// A guard is reported when it is this old, together with any that are nearly so.
const REPORT_AGE: Duration = Duration::from_millis(50);
const NEARLY: Duration = Duration::from_millis(10);

/// A leader stores its value again this often, since a server may lose it and keep the hold.
const LEADER_REPEAT: Duration = Duration::from_secs(1);

/// The most additions, and the most removals, in one request.
const CHANGES_AT_ONCE: usize = 2048;

#[derive(Debug, Default)]
pub(super) struct Details {
    /// When there may be something to report.
    due: Option<Instant>,
    /// Most holds end before their first report.
    reports: Option<Box<Reports>>,
}

#[derive(Debug, Default)]
struct Reports {
    /// How many were made.
    sequence: u64,
    /// They go one at a time, since the server ignores any that a later one has overtaken.
    is_under_way: bool,
    /// The guards up to this one have been reported.
    through: Option<HolderId>,
    /// Guards from among those that are to be shown after all, and reported guards that have gone.
    added: Vec<Detail>,
    removed: Vec<Detail>,
    leader: Option<Detail>,
}

impl Details {
    pub(super) fn leader(&self) -> Option<&Detail> {
        self.reports.as_ref()?.leader.as_ref()
    }

    pub(super) fn set_leader(&mut self, leader: Detail) {
        self.reports.get_or_insert_default().leader = Some(leader);
    }

    /// Whether the server may have any details of the hold.
    pub(super) fn exist(&self) -> bool {
        self.reports.as_ref().is_some_and(|reports| reports.sequence > 0)
    }

    /// Whether the server may have any of its guards.
    pub(super) fn have_guards(&self) -> bool {
        self.reports.as_ref().is_some_and(|reports| reports.through.is_some())
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.due.filter(|_| self.reports.as_ref().is_none_or(|reports| !reports.is_under_way))
    }

    /// Takes note that the token, or the last report, no longer says all there is.
    pub(super) fn changed(&mut self, now: Instant) {
        self.due.get_or_insert(now + REPORT_AGE);
    }

    /// Takes note that a guard is to be shown from now on, or no longer.
    pub(super) fn show(
        &mut self,
        id: HolderId,
        holder: &LocalHolder,
        is_shown: bool,
        now: Instant,
    ) {
        if let Some(reports) = self.reports.as_mut().filter(|it| Some(id) <= it.through) {
            if is_shown { &mut reports.added } else { &mut reports.removed }
                .push(holder.detail(id));
            self.changed(now);
        }
    }

    /// Takes note that the server may have lost what was reported.
    pub(super) fn report_all_again(&mut self, now: Instant) {
        if let Some(reports) = &mut self.reports {
            (reports.through, self.due) = (None, Some(now));
            reports.added.clear();
        }
    }

    pub(super) fn answered(&mut self) {
        self.reports.get_or_insert_default().is_under_way = false;
    }

    /// The next report, if there is news. A share's age is news by itself.
    pub(super) fn report(
        &mut self,
        grant: &Grant,
        holders: &Holders,
        age: Duration,
        lease: Duration,
        now: Instant,
    ) -> Option<Changes> {
        let reports = self.reports.get_or_insert_default();
        let is_leader = reports.leader.is_some();
        let ids = holders
            .shown_after(None)
            .map(|(_, holder)| holder.request_id.as_ref().map(|id| id.as_str()));
        let token_says_all =
            reports.through.is_none() && !is_leader && ids.eq([grant.token.request_id()]);
        // A leader's report may overtake another, so it has everything.
        let unreported = holders.shown_after(reports.through.filter(|_| !is_leader));
        let mut added: Vec<_> =
            reports.leader.iter().cloned().chain(reports.added.drain(..)).collect();
        self.due = is_leader.then(|| now + LEADER_REPEAT);
        for (id, holder) in unreported.take_while(|_| !token_says_all) {
            let due = holder.since + REPORT_AGE;
            if (due > now + NEARLY && !is_leader) || added.len() >= CHANGES_AT_ONCE {
                self.due = Some(due.max(now));
                break;
            }
            added.push(holder.detail(id));
            reports.through = Some(id);
        }
        let removed =
            reports.removed.split_off(reports.removed.len().saturating_sub(CHANGES_AT_ONCE));
        if !reports.removed.is_empty() {
            self.due = Some(now);
        }
        if added.is_empty()
            && removed.is_empty()
            && (reports.sequence > 0 || grant.mode == Mode::Write)
        {
            return None;
        }
        (reports.sequence, reports.is_under_way) = (reports.sequence + 1, true);
        Some(Changes { sequence: reports.sequence, age, lease, added, removed })
    }
}
