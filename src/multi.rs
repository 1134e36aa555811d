//! Many locks at once: in one order everywhere, so with no deadlock, and all or none.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use ahash::AHashMap;
use futures_util::future::{join_all, try_join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use crate::clock::FOREVER;
use crate::error::{Error, ErrorKind, Result};
use crate::guard::impl_guard;
use crate::handle::guard::RawGuard;
use crate::handle::options::HandleOptions;
use crate::handle::steps::{Held, Steps};
use crate::handle::work::{Working, while_held};
use crate::limits::{self, check_count};
use crate::protocol::keys::Key;
use crate::state::{LEAST_FOR_SERVER, LeaseOptions, Loss, Members, WaitPolicy};
use crate::telemetry::Event;

/// A hold on many locks, from [`Client::lock_many`](crate::Client::lock_many) or
/// [`Segmented::lock_many`](crate::Segmented::lock_many).
///
/// Dropping it releases them all, and so does the loss of any one.
#[derive(Debug)]
#[must_use = "the locks are released when the guard is dropped"]
pub struct MultiGuard {
    /// In the order of their keys.
    pub(crate) members: Vec<RawGuard>,
    keys: KeysByName,
}

type KeysByName = AHashMap<Box<[u8]>, Key>;

impl_guard!(MultiGuard);

impl MultiGuard {
    /// The names or keys that were asked for, each once, in the order in which their locks are taken.
    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        let sorted: BTreeSet<_> = self.keys.iter().map(|(name, key)| (key, &**name)).collect();
        sorted.into_iter().map(|(_, name)| name)
    }

    /// Each of the [`names`](Self::names) with its [`fence`](Self::fence).
    pub fn fences(&self) -> impl Iterator<Item = (&[u8], i64)> {
        self.names().filter_map(|name| Some((name, self.fence(name)?)))
    }

    /// The [fence](crate::MutexGuard::fence) for one of the names or keys that were asked for.
    pub fn fence(&self, key: impl AsRef<[u8]>) -> Option<i64> {
        let key = self.keys.get(key.as_ref())?;
        let index = self.members.binary_search_by(|member| member.acquisition.key.cmp(key)).ok()?;
        Some(self.members[index].fence)
    }

    /// Whether all the locks are [known to be held](crate::MutexGuard::is_held).
    pub fn is_held(&self) -> bool {
        self.members.iter().all(RawGuard::is_held)
    }

    /// Until when all the locks are known to be held.
    pub fn valid_until(&self) -> Instant {
        self.members
            .iter()
            .map(RawGuard::valid_until)
            .min()
            .unwrap_or_else(|| Instant::now() + FOREVER)
    }

    /// Completes when any of the locks is [no longer held](crate::MutexGuard::lost).
    pub fn lost(&self) -> impl Future<Output = ()> + Send + 'static + use<> {
        let mut losses: FuturesUnordered<_> = self.members.iter().map(RawGuard::lost).collect();
        async move {
            if losses.next().await.is_none() {
                std::future::pending().await
            }
        }
    }

    /// Why the first of the locks to be lost was, or `None` while all are held.
    pub fn loss(&self) -> Option<Loss> {
        self.members.iter().find_map(RawGuard::loss)
    }

    /// As [`MutexGuard::run`](crate::MutexGuard::run), with the [`fences`](Self::fences) by name.
    pub async fn run<F: Future>(
        self,
        work: impl FnOnce(BTreeMap<Vec<u8>, i64>) -> F,
    ) -> Result<F::Output> {
        let fences = self.fences().map(|(name, fence)| (name.to_vec(), fence)).collect();
        let value = {
            let _working = self.start_work();
            while_held(|| self.is_held(), self.lost(), || work(fences)).await
        };
        let Some(value) = value else {
            let lost = self.members.iter().find(|member| !member.is_held());
            return Err(lost.map_or_else(Error::lost, RawGuard::lost_error));
        };
        let _ = self.unlock().await;
        Ok(value)
    }

    /// [Extends](crate::MutexGuard::extend) all the locks.
    pub async fn extend(&self, lease: Duration) -> Result<()> {
        try_join_all(self.members.iter().map(|member| member.extend(lease))).await.map(drop)
    }

    /// [Unlocks](crate::MutexGuard::unlock) all the locks, and gives the first error if there is
    /// one.
    pub async fn unlock(self) -> Result<()> {
        join_all(self.members.into_iter().map(RawGuard::unlock)).await.into_iter().collect()
    }

    pub(crate) fn start_work(&self) -> Working {
        RawGuard::start_work_under(&self.members)
    }
}

/// The locks to take.
pub(crate) struct Plan {
    options: HandleOptions,
    /// Also sorted, without repeats.
    keys: Result<(KeysByName, Vec<Key>)>,
}

impl Plan {
    pub(crate) fn new(
        options: &HandleOptions,
        names: impl IntoIterator<Item: AsRef<[u8]>>,
        key_of: impl Fn(&[u8]) -> Result<Key>,
    ) -> Self {
        let (mut by_name, mut sorted) = (KeysByName::new(), BTreeSet::new());
        let checked = names.into_iter().try_for_each(|name| {
            let key = key_of(name.as_ref())?;
            sorted.insert(key.clone());
            by_name.insert(name.as_ref().into(), key);
            check_count("the number of locks taken at once", sorted.len(), limits::LOCKS_AT_ONCE)
        });
        Self {
            options: options.clone(),
            keys: checked.map(|()| (by_name, sorted.into_iter().collect())),
        }
    }

    pub(crate) async fn lock(self) -> Result<MultiGuard> {
        self.try_lock_for(Duration::MAX).await?.ok_or_else(Error::silence)
    }

    pub(crate) async fn try_lock_for(self, wait: Duration) -> Result<Option<MultiGuard>> {
        let (by_name, keys) = self.keys?;
        let mut taking = Taking::new(&self.options, self.options.lease, wait);
        let taken = match &self.options.array {
            Some(array) => {
                let (client, policy) = (&self.options.client, WaitPolicy::For(wait));
                Box::pin(array.vouch_for(client, policy, taking.run(&keys), Vec::as_slice)).await?
            }
            None => taking.run(&keys).await?,
        };
        if let (None, Some(key)) = (&taken, taking.busy) {
            self.options.client.driver.reporter().report(Event::GaveUp { key });
        }
        Ok(taken.map(|members| MultiGuard { members, keys: by_name }))
    }
}

/// The steps of one call that takes many locks.
pub(crate) struct Taking<'a, S> {
    steps: &'a S,
    options: LeaseOptions,
    start: Instant,
    wait: Duration,
    /// When a member was last known to be busy.
    was_busy: Option<Instant>,
    /// The member that was last found busy.
    busy: Option<Key>,
}

impl<'a, S: Steps> Taking<'a, S> {
    pub(crate) fn new(steps: &'a S, options: LeaseOptions, wait: Duration) -> Self {
        Self { steps, options, start: steps.now(), wait, was_busy: None, busy: None }
    }

    /// Gives a guard for each of the sorted `keys`, or `None` if the wait runs out.
    pub(crate) async fn run(&mut self, keys: &[Key]) -> Result<Option<Vec<S::Guard>>> {
        match self.take_all(keys).await {
            Err(error) if self.merely_ran_out(&error) => Ok(None),
            taken => taken,
        }
    }

    async fn take_all(&mut self, keys: &[Key]) -> Result<Option<Vec<S::Guard>>> {
        let mut members: Vec<_> = keys.iter().map(|_| None).collect();
        let mut held_through_wait = 0;
        loop {
            if let Some(busy) = self.take_free(keys, &mut members).await? {
                // To wait while holding a later lock could deadlock.
                members[busy..].fill_with(|| None);
                (self.busy, self.was_busy) = (Some(keys[busy].clone()), Some(self.steps.now()));
                for member in members[..busy].iter().flatten() {
                    member.apply(|lock, guard, cx| lock.suspend_end(guard, cx));
                }
                members[busy] = self.wait_for(&keys[busy]).await?;
                if members[busy].is_none() {
                    return Ok(None);
                }
                held_through_wait = busy;
            } else if held_through_wait > 0 {
                self.confirm(&members[..std::mem::take(&mut held_through_wait)]).await?;
            } else if members.iter().all(is_held) {
                let all: Vec<_> = members.iter_mut().filter_map(Option::take).collect();
                tie(&all);
                if all.iter().all(Held::is_held) {
                    return Ok(Some(all));
                }
            } else if self.limit().is_zero() {
                return Ok(None);
            } else {
                // Under a lease shorter than a few round trips, one member can run out while another
                // is taken again, for ever. Taken in one request, they all start together.
                members.fill_with(|| None);
            }
        }
    }

    /// Tries the members that are missing or lost, in one round trip. Returns the first that is busy.
    async fn take_free(
        &self,
        keys: &[Key],
        members: &mut [Option<S::Guard>],
    ) -> Result<Option<usize>> {
        let missing: Vec<_> = (0..keys.len()).filter(|&index| !is_held(&members[index])).collect();
        let keys = missing.iter().map(|&index| keys[index].clone()).collect();
        let policy = WaitPolicy::Step { busy: Duration::ZERO, limit: self.limit() };
        let takes = self.steps.take_each(keys, policy, self.start)?;
        for (index, take) in missing.into_iter().zip(takes) {
            members[index] = match unless_lost(take.await)? {
                Some(None) => return Ok(Some(index)),
                taken => taken.flatten(),
            };
        }
        Ok(None)
    }

    async fn wait_for(&mut self, key: &Key) -> Result<Option<S::Guard>> {
        let (busy, limit) = (self.left(self.wait), self.limit());
        if busy.is_zero() {
            return Ok(None);
        }
        let member = self.steps.take(key, WaitPolicy::Step { busy, limit }).await?;
        self.was_busy = Some(self.steps.now());
        Ok(member)
    }

    /// Asks the server about members that were held through a wait, and starts their fixed leases or
    /// caps anew. Those that are gone end up not held.
    async fn confirm(&self, members: &[Option<S::Guard>]) -> Result<()> {
        let mut confirmations = Vec::new();
        for member in members.iter().flatten() {
            let mut lease = None;
            member.apply(|lock, guard, cx| lease = lock.restart_span(guard, &self.options, cx));
            confirmations.push(member.confirm(lease.unwrap_or_default()).map(unless_lost));
        }
        let confirmed = try_join_all(confirmations);
        self.steps.within(self.limit().min(FOREVER), confirmed).await.map(drop)
    }

    /// Whether busy members left the server too little of the time, which is no fault of its.
    fn merely_ran_out(&self, error: &Error) -> bool {
        let now = self.steps.now();
        use ErrorKind::{NotReplicated, Overloaded, Unavailable};
        matches!(error.kind(), Unavailable | Overloaded | NotReplicated)
            && self.was_busy.is_some_and(|at| now - at < LEAST_FOR_SERVER)
    }

    /// How long the whole call may still take.
    fn limit(&self) -> Duration {
        self.left(self.wait.max(LEAST_FOR_SERVER))
    }

    fn left(&self, of: Duration) -> Duration {
        of.saturating_sub(self.steps.now() - self.start)
    }
}

/// Makes the loss of any member release the rest.
fn tie(members: &[impl Held]) {
    let group = Members::new(members.iter().map(Held::key_and_state).collect::<Vec<_>>().into());
    for member in members {
        member.apply(|lock, guard, cx| lock.tie(guard, group.clone(), cx));
    }
}

fn is_held(member: &Option<impl Held>) -> bool {
    member.as_ref().is_some_and(Held::is_held)
}

/// A lost member is no failure: it is taken again.
fn unless_lost<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Lost => Ok(None),
        result => result.map(Some),
    }
}
