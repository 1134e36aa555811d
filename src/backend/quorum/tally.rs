//! Counts the servers' answers to one request.

use ahash::AHashMap;

use crate::error::{Error, ErrorKind};
use crate::protocol::reply::{Busy, Failure, Outcome, Reply, took_effect};
use crate::protocol::request::{ArrayAction, Op};
use crate::protocol::snapshot::{SeenHold, Snapshot, Summary};

/// A quorum's version of a lock is its servers' versions, joined by this.
pub(super) const VERSION_SEPARATOR: &str = ",";

/// Of the servers that are configured, not of those that can be reached.
pub(super) fn majority(servers: usize) -> usize {
    servers / 2 + 1
}

/// The error for too few good answers: the servers' own, if it alone rules out a majority.
pub(super) fn no_majority<'a>(errors: impl Iterator<Item = &'a Error>, servers: usize) -> Error {
    let (passing, lasting): (Vec<_>, Vec<_>) = errors.partition(|error| error.is_unavailable());
    if lasting.len() > servers - majority(servers) {
        return lasting[0].clone();
    }
    let cause = passing.into_iter().chain(lasting).next().cloned().unwrap_or_else(Error::silence);
    let message = format_args!("no majority of {servers} servers: {}", cause.problem());
    Error::new(ErrorKind::Unavailable, message).with_hint(cause.hint().cloned())
}

/// Each server's outcome, or `None` where it has not answered.
pub(super) struct Votes<'a>(Vec<Option<&'a Outcome>>);

impl<'a> Votes<'a> {
    /// The votes on the `nth` request of a batch.
    pub(super) fn on(nth: usize, ballots: &'a [Option<Vec<Outcome>>]) -> Self {
        Self(ballots.iter().map(|ballot| ballot.as_ref()?.get(nth)).collect())
    }

    /// Whether the servers that have not answered can no longer change the outcome.
    pub(super) fn is_decided(&self, op: &Op) -> bool {
        let is_hopeless = self.failures().count() > self.0.len() - self.majority();
        match op {
            _ if is_hopeless => true,
            // Versions are needed from all, so that forcing a lock leaves nothing on a minority.
            Op::Inspect | Op::Glance { .. } => false,
            Op::Peek { .. } => {
                let agreeing = self.holder().len();
                let unknown = self.0.iter().filter(|it| it.is_none()).count() + self.in_grace();
                let is_ruled_out = agreeing + unknown < self.majority();
                agreeing >= self.majority()
                    || self.in_grace() >= self.majority()
                    || (is_ruled_out && self.replies().count() >= self.majority())
            }
            _ => self.ayes() >= self.majority() || self.is_defeated(),
        }
    }

    pub(super) fn outcome(&self, op: &Op) -> Outcome {
        let has_quorum = self.replies().count() >= self.majority();
        let reply = match op {
            _ if !has_quorum => None,
            Op::Acquire { .. } if self.ayes() >= self.majority() => self.grant(),
            Op::Acquire { .. } if self.ayes() + self.noes() < self.majority() => self.recovering(),
            Op::Acquire { .. } => Some(Reply::Busy(self.busy())),
            Op::Inspect | Op::Glance { .. } => Some(Reply::Seen(Box::new(self.snapshot()))),
            Op::Peek { .. } if self.holder_may_reclaim() => self.recovering(),
            Op::Peek { .. } => Some(Reply::Summary(self.summary().map(Box::new))),
            Op::Array { action: ArrayAction::Remove(_), .. } => Some(Reply::Count(self.count(0))),
            Op::Array { count, .. } => Some(Reply::Count(self.count(*count))),
            Op::ForceUnlock { .. } if self.recovering().is_some() => self.recovering(),
            Op::ForceUnlock { .. } if self.is_defeated() => Some(Reply::Outdated),
            _ if self.is_defeated() => Some(Reply::NotHeld),
            // Nothing is left on a majority, whether or not all of that had it.
            Op::Release { .. } | Op::ReleaseTicket { .. } | Op::ForceUnlock { .. } => {
                Some(Reply::Done)
            }
            _ if self.ayes() >= self.majority() => Some(self.confirmation()),
            _ => self.recovering(),
        };
        reply.ok_or_else(|| Failure {
            error: no_majority(self.failures().map(|failure| &failure.error), self.0.len()),
            may_have_run: self.0.iter().any(|vote| vote.is_none_or(took_effect)),
        })
    }

    fn majority(&self) -> usize {
        majority(self.0.len())
    }

    fn replies(&self) -> impl Iterator<Item = &'a Reply> {
        self.0.iter().filter_map(|vote| (*vote)?.as_ref().ok())
    }

    fn failures(&self) -> impl Iterator<Item = &'a Failure> {
        self.0.iter().filter_map(|vote| (*vote)?.as_ref().err())
    }

    fn ayes(&self) -> usize {
        let is_aye =
            |it: &&Reply| matches!(it, Reply::Granted(..) | Reply::Done | Reply::Confirmed(_));
        self.replies().filter(is_aye).count()
    }

    fn noes(&self) -> usize {
        let is_no = |it: &&Reply| matches!(it, Reply::Busy(_) | Reply::NotHeld | Reply::Outdated);
        self.replies().filter(is_no).count()
    }

    /// Whether so many said no that the rest are no majority. Silence or a grace is not a no.
    fn is_defeated(&self) -> bool {
        self.noes() > self.0.len() - self.majority() && self.replies().count() >= self.majority()
    }

    /// The largest fence that any server drew, and the keenest demand that any saw.
    fn grant(&self) -> Option<Reply> {
        let grants = self.replies().filter_map(|reply| match *reply {
            Reply::Granted(fence, demand, at) => Some((fence, demand, at)),
            _ => None,
        });
        let (fence, demand, at) = grants
            .reduce(|one, other| (one.0.max(other.0), one.1.max(other.1), one.2.max(other.2)))?;
        Some(Reply::Granted(fence, demand, at))
    }

    /// With the latest of the servers' times, if they gave any.
    fn confirmation(&self) -> Reply {
        let time = |reply: &Reply| if let Reply::Confirmed(at) = reply { Some(*at) } else { None };
        self.replies().filter_map(time).max().map_or(Reply::Done, Reply::Confirmed)
    }

    fn in_grace(&self) -> usize {
        self.replies().filter(|reply| matches!(reply, Reply::Recovering(_))).count()
    }

    /// Whether a hold that no majority names may have one once the servers' graces are over.
    fn holder_may_reclaim(&self) -> bool {
        let (agreeing, silent) = (self.holder().len(), self.0.len() - self.replies().count());
        self.in_grace() > 0
            && agreeing < self.majority()
            && agreeing + silent + self.in_grace() >= self.majority()
    }

    /// The grace that ends first, if any server is in one.
    fn recovering(&self) -> Option<Reply> {
        let left = |it: &Reply| if let Reply::Recovering(left) = it { Some(*left) } else { None };
        self.replies().filter_map(left).min().map(Reply::Recovering)
    }

    fn busy(&self) -> Busy {
        let answers =
            || {
                self.replies().filter_map(|reply| {
                    if let Reply::Busy(busy) = reply { Some(busy) } else { None }
                })
            };
        let place = answers().map(|busy| busy.place).max().unwrap_or(0);
        let places_differ = answers().any(|busy| busy.place != place);
        Busy {
            ask_in: answers().filter_map(|busy| busy.ask_in).min(),
            place,
            // A quorum's grant is always confirmed by a request.
            queued_at: 0,
            // Asking again soon gives every server the same place.
            poll: places_differ || answers().any(|busy| busy.poll),
            has_recalled: false,
            split: self.ayes() > 0,
            // A server that has not answered may yet queue or grant.
            uncertain: self.replies().count() < self.0.len(),
        }
    }

    /// `wanted` if a majority has it on record, else whichever count stands in its way.
    fn count(&self, wanted: u32) -> u32 {
        let counts = || {
            self.replies().filter_map(|reply| {
                if let Reply::Count(count) = reply { Some(*count) } else { None }
            })
        };
        if wanted > 0 && counts().filter(|&count| count == wanted).count() >= self.majority() {
            return wanted;
        }
        counts().filter(|&count| count != wanted).max().unwrap_or(0)
    }

    /// The answers that name the holder which most servers name.
    fn holder(&self) -> Vec<&'a Summary> {
        let summaries = || {
            self.replies().filter_map(|reply| {
                if let Reply::Summary(summary) = reply { summary.as_deref() } else { None }
            })
        };
        let like = |one: &Summary| -> Vec<_> {
            summaries().filter(|it| (it.mode, &it.writer) == (one.mode, &one.writer)).collect()
        };
        summaries().map(like).max_by_key(Vec::len).unwrap_or_default()
    }

    /// A lock is held if a majority may have it. A leader counts only if a majority does, since a
    /// minority can keep a hold for a whole lease after its release.
    fn summary(&self) -> Option<Summary> {
        let (copies, unknown) = (self.holder(), self.0.len() - self.replies().count());
        let first = *copies.first().filter(|_| copies.len() + unknown >= self.majority())?;
        let leader = copies.iter().find_map(|copy| copy.leader.clone());
        Some(Summary {
            leader: leader.filter(|_| copies.len() >= self.majority()),
            ..first.clone()
        })
    }

    /// The holds that a majority may have, and the longest of the queues.
    fn snapshot(&self) -> Snapshot {
        let seen = |vote: &Option<&'a Outcome>| {
            if let Some(Ok(Reply::Seen(snapshot))) = vote { Some(&**snapshot) } else { None }
        };
        let snapshots: Vec<_> = self.0.iter().filter_map(seen).collect();
        let unknown = self.0.len() - snapshots.len();
        let mut copies = AHashMap::<_, Vec<&SeenHold>>::new();
        for hold in snapshots.iter().flat_map(|snapshot| &snapshot.holds) {
            copies.entry(&hold.token).or_default().push(hold);
        }
        copies.retain(|_, copies| copies.len() + unknown >= self.majority());

        let versions: Vec<_> =
            self.0.iter().map(|vote| seen(vote).map_or("", |it| &it.version)).collect();
        let longest = snapshots.iter().map(|it| &it.waiters).rev().max_by_key(|it| it.len());
        let waiters = longest.into_iter().flatten().filter(|it| !copies.contains_key(&it.token));
        let (version, waiters) = (versions.join(VERSION_SEPARATOR), waiters.cloned().collect());
        let grace_left = snapshots.iter().filter_map(|it| it.grace_left).max();
        let mut merged = Snapshot { version, waiters, grace_left, ..Snapshot::default() };
        merged.is_partial = snapshots.iter().any(|it| it.is_partial);
        merged.unread_holds = snapshots.iter().map(|it| it.unread_holds).max().unwrap_or(0);
        merged.place = snapshots.iter().filter_map(|it| it.place).max();
        for snapshot in snapshots {
            for copies in snapshot.holds.iter().filter_map(|hold| copies.remove(&hold.token)) {
                merged.holds.push(merge(&copies, self.majority()));
                (merged.mode, merged.clock_behind) = (snapshot.mode, snapshot.clock_behind);
                merged.foreign_value.clone_from(&snapshot.foreign_value);
            }
        }
        merged
    }
}

/// One hold from several servers' copies. The guard's fence is on a majority, and a server that
/// answered late may have a larger one. The hold lasts for as long as a majority keeps it.
fn merge(copies: &[&SeenHold], majority: usize) -> SeenHold {
    let support = |fence: &_| copies.iter().filter(|copy| copy.fence == *fence).count();
    let fence = copies.iter().map(|copy| copy.fence).max_by_key(|it| (support(it), *it)).flatten();
    let fullest = copies.iter().rev().max_by_key(|copy| copy.details.as_ref().map(Vec::len));
    let mut leases: Vec<_> = copies.iter().map(|copy| copy.lease_left).collect();
    leases.sort_by_key(|left| (left.is_none(), *left));
    let lease_left = leases[leases.len().saturating_sub(majority)];
    let mut hold = SeenHold { fence, lease_left, ..(*fullest.unwrap_or(&copies[0])).clone() };
    if let Some(details) = hold.details.as_mut().filter(|_| copies.len() < majority) {
        details.retain(|detail| !detail.is_leader());
    }
    hold
}
