//! The tasks of one client that wait for one lock, in order.
//!
//! | A waiter past its | gives up if |
//! |---|---|
//! | [`Limit::Busy`] | the lock is known to be busy |
//! | [`Limit::Fault`] | the server is known to be failing |
//! | [`Limit::Last`] | it is still waiting |

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ahash::AHashSet;
use smallvec::SmallVec;

use super::context::Context;
use super::guard_state::{Denial, GuardState};
use super::id::{HoldId, Rank, Serial};
use super::maps::SmallMap;
use super::spec::{AcquireSpec, HoldSpec, LEAST_FOR_SERVER, SHORTEST_BORROWED_LEASE, WaitPolicy};
use crate::clock::{FOREVER, earliest};
use crate::owner::Owner;
use crate::protocol::request::Mode;
use crate::protocol::token::WaitClass;

/// The server is asked on behalf of at most this many of a lock's waiters at once.
pub(super) const FRONT: usize = 256;

/// The likelier comes first.
const LANES: [Lane; 2] = [Lane::Server, Lane::Local];

#[derive(Debug)]
pub(super) struct Waiter {
    pub guard: Arc<GuardState>,
    pub spec: AcquireSpec,
    pub since: Instant,
    pub until_busy: Option<Instant>,
    pub until_fault: Option<Instant>,
    pub until: Option<Instant>,
    pub lane: Lane,
    /// It waits for one answer from the server, and for that it waits out a short grace.
    pub is_try: bool,
    wait: Option<WaitClass>,
}

/// What a waiter wants. One that wants a stand-in must not wait behind tasks that need the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    Local,
    Server,
}

impl Waiter {
    pub(super) fn new(spec: AcquireSpec, policy: WaitPolicy, cx: &mut Context) -> Box<Self> {
        let after = |wait: Duration| (wait < FOREVER).then(|| cx.now + wait);
        let at_least = |wait: Duration| after(wait.max(LEAST_FOR_SERVER));
        let (until_busy, until_fault, until) = match policy {
            WaitPolicy::Forever => (None, None, None),
            WaitPolicy::Try => {
                (Some(cx.now), after(LEAST_FOR_SERVER), at_least(cx.config.response_timeout))
            }
            WaitPolicy::For(wait) | WaitPolicy::LocallyFor(wait) => {
                (after(wait), None, at_least(wait))
            }
            WaitPolicy::Step { busy, limit } => (after(busy), None, after(limit)),
            WaitPolicy::WhileServerWorks(wait) => {
                (after(wait), after(LEAST_FOR_SERVER), at_least(wait))
            }
        };
        Box::new(Self {
            guard: Arc::new(GuardState::new(cx.next(), cx.config.backend.clock)),
            spec,
            since: cx.now,
            until_busy,
            until_fault,
            until,
            lane: if let WaitPolicy::LocallyFor(_) = policy { Lane::Local } else { Lane::Server },
            is_try: matches!(policy, WaitPolicy::Try),
            wait: policy.class(),
        })
    }

    pub(super) fn rank(&self) -> Rank {
        self.guard.rank
    }

    /// The owner into whose hold it may nest.
    pub(super) fn owner(&self) -> Option<&Owner> {
        self.spec.owner.as_ref().filter(|_| self.lane == Lane::Server)
    }

    pub(super) fn deny(self, denial: Denial, cx: &mut Context) {
        self.guard.deny(denial);
        cx.effects.wakes.push(self.guard);
    }

    fn limits(&self) -> impl Iterator<Item = (Limit, Instant, Rank)> {
        let limits = [self.until_busy, self.until_fault, self.until];
        Limit::ALL.into_iter().zip(limits).filter_map(|(limit, at)| Some((limit, at?, self.rank())))
    }

    fn ownership(&self) -> Option<(usize, Rank)> {
        Some((self.owner()?.identity(), self.rank()))
    }
}

/// The three times at which a waiter may give up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Limit {
    Busy,
    Fault,
    Last,
}

impl Limit {
    const ALL: [Self; 3] = [Self::Busy, Self::Fault, Self::Last];
}

#[derive(Debug, Default)]
pub(super) struct WaitQueue {
    waiters: SmallMap<(Lane, Rank), Box<Waiter>>,
    /// With the rank of the waiter whose limit each is.
    limits: BTreeSet<(Limit, Instant, Rank)>,
    /// Each owner's identity, with the ranks of its waiters.
    owners: BTreeSet<(usize, Rank)>,
    /// How many waiters have each time limit.
    waits: BTreeMap<WaitClass, usize>,
    /// The shortest lease that any waiter has asked for since the queue was last empty.
    shortest_lease: Option<Duration>,
    /// Whether the waiters since then have needed different kinds of hold.
    is_mixed: bool,
}

impl WaitQueue {
    pub(super) fn first(&self) -> Option<&Waiter> {
        self.waiters.first().map(|(_, waiter)| &**waiter)
    }

    pub(super) fn last(&self) -> Option<&Waiter> {
        self.waiters.last().map(|waiter| &**waiter)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Waiter> {
        self.waiters.values().map(|waiter| &**waiter)
    }

    pub(super) fn has_limits(&self) -> bool {
        !self.limits.is_empty()
    }

    pub(super) fn has_hurried(&self) -> bool {
        self.shortest_wait().is_some_and(WaitClass::is_hurried)
    }

    pub(super) fn shortest_wait(&self) -> Option<WaitClass> {
        self.waits.keys().next().copied()
    }

    pub(super) fn push(&mut self, waiter: Box<Waiter>) {
        self.limits.extend(waiter.limits());
        self.owners.extend(waiter.ownership());
        if let Some(wait) = waiter.wait {
            *self.waits.entry(wait).or_default() += 1;
        }
        let lease = waiter.spec.hold.options.lease;
        self.shortest_lease = Some(self.shortest_lease.map_or(lease, |other| other.min(lease)));
        self.is_mixed |= self.last().is_some_and(|last| last.spec.hold != waiter.spec.hold);
        self.waiters.insert((waiter.lane, waiter.rank()), waiter);
    }

    pub(super) fn remove(&mut self, rank: Rank) -> Option<Box<Waiter>> {
        let waiter = LANES.into_iter().find_map(|lane| self.waiters.remove((lane, rank)))?;
        if self.is_empty() {
            *self = Self::default();
            return Some(waiter);
        }
        for limit in waiter.limits() {
            self.limits.remove(&limit);
        }
        waiter.ownership().map(|ownership| self.owners.remove(&ownership));
        if let Some(Entry::Occupied(mut count)) = waiter.wait.map(|wait| self.waits.entry(wait)) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        Some(waiter)
    }

    /// Removes the first waiter of an owner.
    pub(super) fn pop_of(&mut self, owner: &Owner) -> Option<Box<Waiter>> {
        let ranks = (owner.identity(), Rank::new(0))..=(owner.identity(), Rank::LAST);
        let &(_, rank) = self.owners.range(ranks).next()?;
        self.remove(rank)
    }

    /// The waiters on whose behalf the server should be asked now, each with a request of its own:
    /// a writer; or for the readers at the head, the first with each set of options; or as many
    /// takers of permits as could hold together, up to `window` of those that can wait a second.
    pub(super) fn front(&self, window: usize) -> SmallVec<[&Waiter; 2]> {
        let Some(first) = self.first().filter(|first| first.lane == Lane::Server) else {
            return SmallVec::new();
        };
        let run = self.run().take(FRONT);
        match first.spec.hold.mode {
            Mode::Read if self.is_mixed => {
                let mut others = AHashSet::new();
                let differs = |next: &&Waiter| next.spec.hold != first.spec.hold;
                let rest = run.filter(differs).filter(|next| others.insert(next.spec.hold));
                [first].into_iter().chain(rest).collect()
            }
            Mode::Read | Mode::Write => SmallVec::from_slice(&[first]),
            Mode::Permit => {
                let (mut count, mut weight) = (0, 0);
                let fits = |next: &&Waiter| {
                    (count, weight) = (count + 1, weight + next.spec.hold.weight());
                    weight <= next.spec.hold.limit()
                        && (count <= window
                            || next.wait.is_some_and(WaitClass::is_hurried)
                            || next.is_try)
                };
                run.take_while(fits).collect()
            }
        }
    }

    /// The kind of hold to ask for on behalf of `waiter`. A writer asks for the shortest lease in
    /// the queue, so that the others can have the hold after it.
    pub(super) fn spec_for(&self, waiter: &Waiter) -> HoldSpec {
        let wanted = waiter.spec.hold;
        let shortest = self.shortest_lease.unwrap_or(FOREVER).max(SHORTEST_BORROWED_LEASE);
        Some(wanted.with_lease(shortest)).filter(|it| it.serves(&wanted)).unwrap_or(wanted)
    }

    /// The ranks of the waiters that a new hold was asked for. That is one, or for a read hold all
    /// the readers at the head that were there when its token was made.
    pub(super) fn served_by(&self, spec: &HoldSpec, hold: HoldId) -> SmallVec<[Rank; 2]> {
        let (mut ranks, mut skipped) = (SmallVec::new(), 0);
        for waiter in self.run() {
            let joins = spec.mode == Mode::Read && waiter.rank().is_older_than(hold);
            if skipped == FRONT || !(ranks.is_empty() || joins) {
                break;
            } else if spec.serves(&waiter.spec.hold) {
                ranks.push(waiter.rank());
            } else {
                skipped += if spec.mode == Mode::Write { FRONT } else { 1 };
            }
        }
        ranks
    }

    /// Those that have reached a limit.
    pub(super) fn past(&self, limit: Limit, now: Instant) -> impl Iterator<Item = &Waiter> {
        let reached = self.limits.range(..=(limit, now, Rank::LAST)).rev();
        let reached = reached.take_while(move |(kind, ..)| *kind == limit);
        let get = |rank| LANES.into_iter().find_map(|lane| self.waiters.get((lane, rank)));
        reached.filter_map(move |&(.., rank)| Some(&**get(rank)?))
    }

    pub(super) fn next_limit(&self, now: Instant) -> Option<Instant> {
        self.limits.first()?;
        earliest(Limit::ALL.map(|limit| {
            let next = self.limits.range((limit, now, Rank::LAST)..).next();
            next.filter(|(kind, ..)| *kind == limit).map(|&(_, at, _)| at)
        }))
    }

    /// The waiters from the head up to the first that wants another mode.
    fn run(&self) -> impl Iterator<Item = &Waiter> {
        let mode = self
            .first()
            .filter(|first| first.lane == Lane::Server)
            .map(|first| first.spec.hold.mode);
        self.iter().take_while(move |waiter| Some(waiter.spec.hold.mode) == mode)
    }
}
