//! What every guard is made of.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::Instrument;

use super::client::{ClientInner, Pending};
use super::work::{Working, while_held};
use crate::error::{Error, Result};
use crate::limits::check_lease;
use crate::protocol::keys::Key;
use crate::protocol::reply::Reply;
use crate::protocol::request::Mode;
use crate::state::{Context, GuardState, LockState, Loss, ReplyTo, Verdict, padded};
use crate::telemetry::{self, Event, Reporter};

/// One task's wait for a lock, or its hold. Dropping it gives up either, which is all that
/// cancellation needs.
pub(crate) struct Acquisition {
    pub client: Arc<ClientInner>,
    pub key: Key,
    pub state: Arc<GuardState>,
}

impl Acquisition {
    pub(crate) fn new(client: &Arc<ClientInner>, key: &Key, state: Arc<GuardState>) -> Self {
        Self { client: client.clone(), key: key.clone(), state }
    }

    /// Waits for the hold that was asked for at `since`. Gives `None` if the lock is busy, and
    /// `Lost` if the hold ended before the task got to run.
    pub(crate) async fn granted(self, mode: Mode, since: Instant) -> Result<Option<RawGuard>> {
        let verdict = match self.state.verdict() {
            Some(verdict) => verdict,
            None => {
                let verdict = pin!(self.state.until(GuardState::verdict));
                self.client.wait(verdict).instrument(telemetry::waiting(&self.key, mode)).await
            }
        };
        let fence = match verdict {
            Verdict::Granted(fence) => fence,
            Verdict::Busy => return Ok(None),
            Verdict::Failed(error) => return Err(self.client.driver.failure(&self.key, error)),
        };
        if !self.state.is_held() {
            return Err(Error::lost().about(&self.key));
        }
        if Reporter::wants_routine_events() {
            let (key, waited) = (self.key.clone(), self.client.now() - since);
            self.client.driver.reporter().report(Event::Granted { key, fence, waited });
        }
        Ok(Some(RawGuard { acquisition: self, fence }))
    }

    /// Applies an event about this acquisition to its lock's state.
    pub(crate) fn apply(&self, event: impl FnOnce(&mut LockState, &GuardState, &mut Context)) {
        if !self.client.is_forked() {
            self.client.driver.apply(&self.key, |lock, cx| event(lock, &self.state, cx));
        }
    }

    /// The same for an event that has a reply.
    pub(crate) fn call<T>(
        &self,
        start: impl FnOnce(&mut LockState, &GuardState, ReplyTo, &mut Context) -> Result<T>,
    ) -> Result<(T, Pending)> {
        self.client.call(&self.key, |lock, caller, cx| start(lock, &self.state, caller, cx))
    }

    /// The same, and waits for the reply. Gives `Lost` if the hold is gone.
    pub(crate) async fn request(
        &self,
        start: impl FnOnce(&mut LockState, &GuardState, ReplyTo, &mut Context) -> Result<()>,
    ) -> Result<Reply> {
        let ((), pending) = self.call(start)?;
        pending.reply().await
    }
}

impl Drop for Acquisition {
    fn drop(&mut self) {
        if !self.client.is_forked() && !self.state.is_ended() {
            self.apply(|lock, guard, cx| lock.leave(guard, None, cx));
        }
    }
}

/// An acquisition that was granted.
pub(crate) struct RawGuard {
    pub acquisition: Acquisition,
    pub fence: i64,
}

impl RawGuard {
    pub(crate) fn name(&self) -> &[u8] {
        self.acquisition.client.names.name(&self.acquisition.key)
    }

    pub(crate) fn is_held(&self) -> bool {
        self.state().is_some_and(GuardState::is_held)
    }

    pub(crate) fn valid_until(&self) -> Instant {
        let clock = self.acquisition.client.config.backend.clock;
        self.state().map_or_else(Instant::now, |state| clock.to_std(state.valid_until()))
    }

    pub(crate) fn loss(&self) -> Option<Loss> {
        self.state().map_or(Some(Loss::Shutdown), GuardState::loss)
    }

    pub(crate) fn lost(&self) -> impl Future<Output = ()> + Send + use<> {
        self.acquisition.client.ended(self.acquisition.state.clone())
    }

    pub(crate) async fn extend(&self, lease: Duration) -> Result<()> {
        check_lease("an extension", lease).map_err(|error| error.about(&self.acquisition.key))?;
        self.confirm(padded(lease)).await
    }

    /// Has the server confirm the hold, and make it last at least `lease`.
    pub(crate) async fn confirm(&self, lease: Duration) -> Result<()> {
        let extend = |lock: &mut LockState, guard: &_, caller, cx: &mut _| {
            lock.extend(guard, lease, caller, cx)
        };
        self.acquisition.request(extend).await.map(drop)
    }

    pub(crate) async fn unlock(self) -> Result<()> {
        let reply = self.acquisition.request(|lock, guard, caller, cx| {
            lock.leave(guard, Some(caller), cx);
            Ok(())
        });
        reply.await.map(drop)
    }

    /// When the server's grant arrived, which may be long before this guard got the hold.
    pub(crate) fn granted_at(&self) -> Option<Instant> {
        let mut granted = None;
        self.acquisition.apply(|lock, guard, _| granted = lock.granted_at(guard));
        granted
    }

    pub(crate) fn start_work(&self) -> Working {
        Self::start_work_under(std::slice::from_ref(self))
    }

    pub(crate) fn start_work_under(guards: &[Self]) -> Working {
        let acquisitions = guards.iter().map(|guard| &guard.acquisition);
        Working::under(acquisitions.map(|it| (&it.client, &it.key, &it.state)))
    }

    /// Runs `work` for as long as the lock is held.
    pub(crate) async fn while_held<F: Future>(
        &self,
        work: impl FnOnce() -> F,
    ) -> Result<F::Output> {
        let _working = self.start_work();
        while_held(|| self.is_held(), self.lost(), work).await.ok_or_else(|| self.lost_error())
    }

    /// The same, and then releases it. Work that finishes gives its value even if that fails.
    pub(crate) async fn run<F: Future>(self, work: impl FnOnce() -> F) -> Result<F::Output> {
        let value = self.while_held(work).await?;
        let _ = self.unlock().await;
        Ok(value)
    }

    pub(crate) fn lost_error(&self) -> Error {
        Error::lost().about(&self.acquisition.key)
    }

    /// A forked process holds nothing of its parent's.
    fn state(&self) -> Option<&GuardState> {
        (!self.acquisition.client.is_forked()).then_some(&self.acquisition.state)
    }
}

impl fmt::Debug for RawGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawGuard")
            .field("key", &self.acquisition.key)
            .field("fence", &self.fence)
            .field("is_held", &self.is_held())
            .finish()
    }
}
