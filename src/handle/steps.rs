//! What a call of several steps needs of its client. A call that uses nothing else does no I/O of
//! its own, so the simulation runs it as it is.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::client::ClientInner;
use super::guard::{Acquisition, RawGuard};
use super::options::{Access, HandleOptions};
use crate::error::Result;
use crate::protocol::fence::ServerFence;
use crate::protocol::keys::Key;
use crate::protocol::reply::Reply;
use crate::protocol::request::{Mode, Op};
use crate::state::{Config, Context, GuardState, LockState, WaitPolicy, Watch, WatcherId};

pub(crate) trait Steps {
    type Guard: Held;

    fn now(&self) -> Instant;

    fn config(&self) -> Config;

    /// Takes a lock for writing. Gives `None` if it stays busy for longer than `policy` allows.
    async fn take(&self, key: &Key, policy: WaitPolicy) -> Result<Option<Self::Guard>>;

    /// Starts to take many locks, whose requests travel together, for a call that began at `since`.
    /// A lock that was lost again before it is awaited gives `Lost`.
    fn take_each(
        &self,
        keys: Vec<Key>,
        policy: WaitPolicy,
        since: Instant,
    ) -> Result<impl Iterator<Item = impl Future<Output = Result<Option<Self::Guard>>>>>;

    /// Sends a request that needs no hold, and waits for an absent server for up to `limit`.
    async fn request(&self, key: &Key, op: Op, limit: Duration) -> Result<Reply>;

    /// Waits until a job may have a record other than the `outdated` one.
    async fn watch(&self, key: &Key, outdated: Option<ServerFence>, watch: Watch) -> Result<()>;

    /// Gives `Unavailable` if `step` takes longer than `limit`.
    async fn within<T>(&self, limit: Duration, step: impl Future<Output = Result<T>>) -> Result<T>;
}

/// A guard, as such a call uses it.
pub(crate) trait Held {
    fn is_held(&self) -> bool;

    fn key_and_state(&self) -> (Key, Arc<GuardState>);

    /// Applies an event about this guard to its lock's state.
    fn apply(&self, event: impl FnOnce(&mut LockState, &GuardState, &mut Context));

    /// Has the server confirm the hold, and make it last at least `lease`.
    async fn confirm(&self, lease: Duration) -> Result<()>;
}

impl Steps for HandleOptions {
    type Guard = RawGuard;

    fn now(&self) -> Instant {
        self.client.now()
    }

    fn config(&self) -> Config {
        self.client.config
    }

    async fn take(&self, key: &Key, policy: WaitPolicy) -> Result<Option<RawGuard>> {
        self.acquire(&Ok(key.clone()), Access::Write, policy).await
    }

    fn take_each(
        &self,
        keys: Vec<Key>,
        policy: WaitPolicy,
        since: Instant,
    ) -> Result<impl Iterator<Item = impl Future<Output = Result<Option<RawGuard>>>>> {
        let (client, spec) = (&self.client, self.spec(Access::Write)?);
        let states =
            client.driver.begin_all(&keys, |lock, cx| lock.enter(spec.clone(), policy, cx))?;
        // Collected, so that each is given up even if it is never awaited.
        let begun: Vec<_> =
            keys.iter().zip(states).map(|(key, it)| Acquisition::new(client, key, it)).collect();
        Ok(begun.into_iter().map(move |it| it.granted(Mode::Write, since)))
    }

    async fn request(&self, key: &Key, op: Op, limit: Duration) -> Result<Reply> {
        self.client.request_within(key, op, Some(limit))?.reply().await
    }

    async fn watch(&self, key: &Key, outdated: Option<ServerFence>, watch: Watch) -> Result<()> {
        let client = &*self.client;
        let (id, woken) =
            client.begin(key, |lock, caller, cx| lock.watch(outdated, watch, caller, cx))?;
        let _watching = Watching { client, key, id };
        client.wait(pin!(woken.reply())).await.map(drop)
    }

    async fn within<T>(&self, limit: Duration, step: impl Future<Output = Result<T>>) -> Result<T> {
        self.client.within(limit, step).await
    }
}

/// Ends a watch, also one that is cancelled.
struct Watching<'a> {
    client: &'a ClientInner,
    key: &'a Key,
    id: WatcherId,
}

impl Drop for Watching<'_> {
    fn drop(&mut self) {
        if !self.client.is_forked() {
            self.client.driver.apply(self.key, |lock, _| lock.unwatch(self.id));
        }
    }
}

impl Held for RawGuard {
    fn is_held(&self) -> bool {
        self.is_held()
    }

    fn key_and_state(&self) -> (Key, Arc<GuardState>) {
        (self.acquisition.key.clone(), self.acquisition.state.clone())
    }

    fn apply(&self, event: impl FnOnce(&mut LockState, &GuardState, &mut Context)) {
        self.acquisition.apply(event);
    }

    async fn confirm(&self, lease: Duration) -> Result<()> {
        self.confirm(lease).await
    }
}
