//! Many locks at once: in one order everywhere, so with no deadlock, and all or none.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use ahash::AHashMap;
use futures_util::StreamExt;
use futures_util::future::{join_all, try_join_all};
use futures_util::stream::FuturesUnordered;

use crate::error::{Error, ErrorKind, Result};
use crate::guard::{Entry, Held};
use crate::keys::Key;
use crate::lease::FOREVER;
use crate::limits::{self, check_count};
use crate::queue::{LEAST_FOR_SERVER, Members, Patience};
use crate::request::Mode;
use crate::scope::Scope;

/// A hold on many locks, from [`Client::lock_many`](crate::Client::lock_many) or
/// [`Segmented::lock_many`](crate::Segmented::lock_many).
///
/// Dropping it releases them all, and so does the loss of any one.
#[derive(Debug)]
#[must_use = "the locks are released when the guard is dropped"]
pub struct MultiGuard {
    /// In the order of their keys.
    members: Vec<Held>,
    keys: KeysByName,
}

type KeysByName = AHashMap<Box<[u8]>, Key>;

impl MultiGuard {
    /// The [fence](crate::MutexGuard::fence) for one of the names or keys that were asked for.
    pub fn fence(&self, key: impl AsRef<[u8]>) -> Option<i64> {
        let key = self.keys.get(key.as_ref())?;
        let index = self.members.binary_search_by(|member| member.entry.key.cmp(key)).ok()?;
        Some(self.members[index].fence)
    }

    /// Whether all the locks are [known to be held](crate::MutexGuard::is_held).
    pub fn is_held(&self) -> bool {
        self.members.iter().all(Held::is_held)
    }

    /// Until when all the locks are known to be held.
    pub fn valid_until(&self) -> Instant {
        self.members.iter().map(Held::valid_until).min().unwrap_or_else(|| Instant::now() + FOREVER)
    }

    /// Completes when any of the locks is [no longer held](crate::MutexGuard::lost).
    pub fn lost(&self) -> impl Future<Output = ()> + Send + 'static + use<> {
        let mut losses: FuturesUnordered<_> = self.members.iter().map(Held::lost).collect();
        async move {
            if losses.next().await.is_none() {
                std::future::pending().await
            }
        }
    }

    /// [Extends](crate::MutexGuard::extend) all the locks.
    pub async fn extend(&self, lease: Duration) -> Result<()> {
        try_join_all(self.members.iter().map(|member| member.extend(lease))).await.map(drop)
    }

    /// [Unlocks](crate::MutexGuard::unlock) all the locks, and gives the first error if there is
    /// one.
    pub async fn unlock(self) -> Result<()> {
        join_all(self.members.into_iter().map(Held::unlock)).await.into_iter().collect()
    }
}

/// The locks to take.
pub(crate) struct Plan {
    scope: Scope,
    /// Also sorted, without repeats.
    keys: Result<(KeysByName, Vec<Key>)>,
}

impl Plan {
    pub(crate) fn new(
        scope: &Scope,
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
            scope: scope.clone(),
            keys: checked.map(|()| (by_name, sorted.into_iter().collect())),
        }
    }

    pub(crate) async fn lock(self) -> Result<MultiGuard> {
        self.try_lock_for(Duration::MAX).await?.ok_or_else(Error::silence)
    }

    pub(crate) async fn try_lock_for(self, wait: Duration) -> Result<Option<MultiGuard>> {
        let (by_name, keys) = self.keys?;
        self.scope.want(Mode::Write)?;
        let mut attempt =
            Attempt { scope: &self.scope, start: self.scope.session.now(), wait, was_busy: None };
        loop {
            match attempt.take_all(&keys).await {
                Ok(Some(members)) => {
                    return Ok(Some(MultiGuard { members, keys: by_name }));
                }
                Err(error) if error.kind() == ErrorKind::Lost && !attempt.limit().is_zero() => {}
                Err(error)
                    if error.kind() != ErrorKind::Lost && !attempt.merely_ran_out(&error) =>
                {
                    return Err(error);
                }
                Ok(None) | Err(_) => return Ok(None),
            }
        }
    }
}

struct Attempt<'a> {
    scope: &'a Scope,
    start: Instant,
    wait: Duration,
    /// When a wait for a busy member last ended.
    was_busy: Option<Instant>,
}

impl Attempt<'_> {
    /// Gives `Lost` if a member was lost while another was awaited.
    async fn take_all(&mut self, keys: &[Key]) -> Result<Option<Vec<Held>>> {
        let mut members = Vec::with_capacity(keys.len());
        let mut held_through_wait = 0;
        while members.len() < keys.len() {
            self.take_free(&keys[members.len()..], &mut members).await?;
            let Some(busy) = keys.get(members.len()) else {
                break;
            };
            if self.left(self.wait).is_zero() {
                return Ok(None);
            }
            let patience = Patience::Step { busy: self.left(self.wait), limit: self.limit() };
            let Some(member) = self.scope.acquire(&Ok(busy.clone()), Mode::Write, patience).await?
            else {
                return Ok(None);
            };
            (held_through_wait, self.was_busy) = (members.len(), Some(self.scope.session.now()));
            members.push(member);
        }
        self.confirm(&members[..held_through_wait]).await?;
        self.tie(&members);
        if members.iter().all(Held::is_held) { Ok(Some(members)) } else { Err(Error::lost()) }
    }

    /// Tries all of `keys` in one round trip, and keeps those before the first that is busy. To
    /// wait while holding a later one could deadlock.
    async fn take_free(&self, keys: &[Key], members: &mut Vec<Held>) -> Result<()> {
        let (session, want) = (&self.scope.session, self.scope.want(Mode::Write)?);
        let patience = Patience::Step { busy: Duration::ZERO, limit: self.limit() };
        let permits =
            session.engine.begin_all(keys, |queue, cx| queue.enter(want.clone(), patience, cx))?;
        let entries: Vec<_> = keys
            .iter()
            .zip(permits)
            .map(|(key, permit)| Entry::new(session, key, permit))
            .collect();
        for entry in entries {
            let Some(member) = entry.held(Mode::Write, self.start).await? else {
                break;
            };
            members.push(member);
        }
        Ok(())
    }

    /// Asks the server about members that were held for a while, and starts their fixed leases
    /// anew.
    async fn confirm(&self, members: &[Held]) -> Result<()> {
        if members.is_empty() {
            return Ok(());
        }
        let terms = self.scope.terms;
        let lease = if terms.renewed { Duration::ZERO } else { terms.first_lease() };
        let confirmations = try_join_all(members.iter().map(|member| member.confirm(lease)));
        self.scope.session.within(self.limit().min(FOREVER), confirmations).await.map(drop)
    }

    fn tie(&self, members: &[Held]) {
        let entries = || members.iter().map(|member| &member.entry);
        let group = Members::new(
            entries()
                .map(|entry| (entry.key.clone(), entry.permit.clone()))
                .collect::<Vec<_>>()
                .into(),
        );
        for Entry { session, key, permit } in entries() {
            session.engine.apply(key, |queue, cx| queue.tie(permit, group.clone(), cx));
        }
    }

    /// Whether busy members left the server too little of the time, which is no fault of its.
    fn merely_ran_out(&self, error: &Error) -> bool {
        let now = self.scope.session.now();
        error.is_transient() && self.was_busy.is_some_and(|at| now - at < LEAST_FOR_SERVER)
    }

    /// How long the whole call may still take.
    fn limit(&self) -> Duration {
        self.left(self.wait.max(LEAST_FOR_SERVER))
    }

    fn left(&self, of: Duration) -> Duration {
        of.saturating_sub(self.scope.session.now() - self.start)
    }
}
