//! What all the handles and guards of one client share. The last of them ends it.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{Shared, select};
use tokio::sync::oneshot;

use crate::background::{BackgroundHandle, BackgroundRuntime};
use crate::driver::{Driver, EXIT_WAIT, FLUSH_WAIT};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::keys::{Key, Namespace};
use crate::protocol::reply::Reply;
use crate::protocol::request::Op;
use crate::protocol::snapshot::{Snapshot, Summary};
use crate::runtime::callers_runtime;
use crate::state::{Config, Context, GuardState, LockState, ReplyTo};
use crate::sync::Mutex;
use crate::waker::shielded;

/// How many locks a call that looks at many has under way.
pub(crate) const INSPECTED_AT_ONCE: usize = 4096;

pub(crate) struct ClientInner {
    pub driver: Arc<Driver>,
    pub names: Namespace,
    pub config: Config,
    /// Names the servers in messages.
    pub description: String,
    /// Whether the builder's options were good, where it had no way to say so.
    pub options: Result<()>,
    pub timers: Timers,
    pub process: forkguard::Guard,
}

/// Who fires a client's timers.
pub(crate) enum Timers {
    /// Its own thread, until the client ends.
    Background(Mutex<Option<BackgroundRuntime>>),
    /// Each task that waits, on its own runtime, so that a paused clock is obeyed.
    WaitingTasks,
}

impl ClientInner {
    pub(crate) fn now(&self) -> Instant {
        self.config.backend.clock.now()
    }

    /// Whether this is a child of the process that made the client. The child has no background
    /// thread, shares its parent's sockets, and may have inherited any mutex locked.
    pub(crate) fn is_forked(&self) -> bool {
        matches!(self.timers, Timers::Background(_)) && self.process.clone().detected_fork()
    }

    /// Whether calls can work at all.
    pub(crate) fn check(&self) -> Result<()> {
        if self.is_forked() {
            let cause = "the client was made before a fork: make a new one in the child process";
            return Err(Error::new(ErrorKind::Closed, cause));
        }
        self.options.clone()
    }

    /// Waits for something that the driver brings about.
    pub(crate) fn wait<F: Future + Unpin>(&self, event: F) -> impl Future<Output = F::Output> {
        wait(self.unattended_driver(), event)
    }

    /// Completes when `guard` no longer holds. It does not keep the client alive.
    pub(crate) fn ended(&self, guard: Arc<GuardState>) -> impl Future<Output = ()> + Send + use<> {
        let (driver, is_forked) = (self.unattended_driver(), self.is_forked());
        async move {
            if !is_forked {
                wait(driver, pin!(guard.until(|guard| guard.is_ended().then_some(())))).await;
            }
        }
    }

    /// Has a lock's state start something that has a reply.
    pub(crate) fn call<T>(
        &self,
        key: &Key,
        start: impl FnOnce(&mut LockState, ReplyTo, &mut Context) -> Result<T>,
    ) -> Result<(T, Pending)> {
        let (caller, reply) = oneshot::channel();
        let started =
            self.check().and_then(|()| self.driver.apply(key, |lock, cx| start(lock, caller, cx)));
        Ok((started.map_err(|error| error.about(key))?, self.pending(key, reply)))
    }

    /// Sends a request that needs no hold.
    pub(crate) fn request(&self, key: &Key, op: Op) -> Result<Pending> {
        self.request_within(key, op, None)
    }

    /// The same, with another `limit` than the usual on how long an absent server is waited for.
    pub(crate) fn request_within(
        &self,
        key: &Key,
        op: Op,
        limit: Option<Duration>,
    ) -> Result<Pending> {
        Ok(self.begin(key, |lock, caller, cx| lock.request_within(op, limit, caller, cx))?.1)
    }

    /// As [`call`](Self::call), for something new, which a client that has ended refuses.
    pub(crate) fn begin<T>(
        &self,
        key: &Key,
        start: impl FnOnce(&mut LockState, ReplyTo, &mut Context) -> T,
    ) -> Result<(T, Pending)> {
        self.check()?;
        let (caller, reply) = oneshot::channel();
        let started = self.driver.begin(key, |lock, cx| start(lock, caller, cx));
        Ok((started.map_err(|error| error.about(key))?, self.pending(key, reply)))
    }

    /// A lock as the backend sees it, with what this client knows of its own guards.
    pub(crate) async fn inspect(&self, key: &Key) -> Result<Snapshot> {
        let mut seen = snapshot(self.request(key, Op::Inspect)?.reply().await?);
        if seen.is_partial {
            let (backend, crowded) = (self.driver.backend().clone(), key.clone());
            let whole = self.run(async move { backend.read_in_steps(&crowded).await }).await;
            seen = Snapshot { grace_left: seen.grace_left, ..whole.map_err(|it| it.about(key))? };
        }
        Ok(self.with_own_guards(key, seen))
    }

    /// The same with only a few holders, and of the queue only this client's place.
    pub(crate) async fn glance(&self, key: &Key) -> Result<Snapshot> {
        self.check()?;
        let waiter = self.driver.apply(key, |lock, _| lock.first_in_line());
        let reply = self.request(key, Op::Glance { waiter })?.reply().await?;
        Ok(self.with_own_guards(key, snapshot(reply)))
    }

    /// How a lock is held, or `None` if it is free. It costs the server the same for any lock.
    pub(crate) async fn peek(&self, key: &Key, with_leader: bool) -> Result<Option<Summary>> {
        Ok(match self.request(key, Op::Peek { with_leader })?.reply().await? {
            Reply::Summary(summary) => summary.map(|it| *it),
            reply => self.with_own_guards(key, snapshot(reply)).summary(),
        })
    }

    fn with_own_guards(&self, key: &Key, mut seen: Snapshot) -> Snapshot {
        self.driver.apply(key, |lock, cx| lock.describe(&mut seen, cx));
        seen
    }

    /// Runs a task that talks to the backend, on the background thread if there is one.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        task: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.check()?;
        self.driver.check_open()?;
        match self.background() {
            Some(background) => shielded(pin!(background.run(task))).await,
            None => task.await,
        }
    }

    /// Gives `Unavailable` if servers take longer than `limit` over `future`.
    pub(crate) async fn within<T>(
        &self,
        limit: Duration,
        future: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let Some(background) = self.background() else {
            return future.await;
        };
        let timed = shielded(pin!(background.timeout(limit, future))).await;
        timed.unwrap_or_else(|| Err(Error::silence().at(&self.description)))
    }

    /// Sleeps on the client's clock, with or without a runtime.
    pub(crate) async fn sleep(&self, time: Duration) {
        match self.background() {
            Some(background) => {
                shielded(pin!(background.timeout(time, std::future::pending::<()>()))).await;
            }
            None => with_a_runtime(async move { tokio::time::sleep(time).await }).await,
        }
    }

    pub(crate) async fn shutdown(&self) -> Result<()> {
        if self.is_forked() {
            return self.check();
        }
        self.driver.close();
        let timeout = self.config.response_timeout;
        if self.driver.awaits_work() {
            select(shielded(pin!(self.driver.work_ended())), pin!(self.sleep(timeout))).await;
        }
        let (mut was_settled, work_goes_on) = (false, self.driver.awaits_work());
        if let Some(background) = self.background() {
            let deadline = Instant::now() + if work_goes_on { Duration::ZERO } else { timeout };
            let driver = self.driver.clone();
            let settle = move || {
                let is_settled = driver.settle(deadline);
                driver.reporter().flush(Instant::now() + FLUSH_WAIT);
                is_settled
            };
            let settled = shielded(background.handle().spawn_blocking(settle)).await;
            was_settled = settled.unwrap_or(false);
        }
        // A late message may since have started the release of a token that is already gone.
        let is_settled = was_settled || self.driver.settle(Instant::now());
        self.stop();
        if is_settled {
            return Ok(());
        }
        let cause = match work_goes_on {
            true => "some work has not ended, and its locks last until their leases end",
            false => {
                "some releases were not confirmed, and those locks last until their leases end"
            }
        };
        Err(Error::unavailable(cause).at(&self.description))
    }

    fn pending(&self, key: &Key, reply: oneshot::Receiver<Result<Reply>>) -> Pending {
        Pending { driver: self.driver.clone(), key: key.clone(), reply }
    }

    fn background(&self) -> Option<BackgroundHandle> {
        match &self.timers {
            Timers::Background(_) if self.is_forked() => None,
            Timers::Background(thread) => thread.lock().as_ref().map(|it| it.runtime().clone()),
            Timers::WaitingTasks => None,
        }
    }

    /// The driver, if a task that waits must fire its timers.
    fn unattended_driver(&self) -> Option<Arc<Driver>> {
        matches!(self.timers, Timers::WaitingTasks).then(|| self.driver.clone())
    }

    fn stop(&self) {
        if let Timers::Background(thread) = &self.timers {
            thread.lock().take();
        }
        self.driver.stop();
    }
}

impl Drop for ClientInner {
    fn drop(&mut self) {
        if self.is_forked() {
            // The locks and the sockets are the parent's, so nothing of them may be touched.
            let timers = std::mem::replace(&mut self.timers, Timers::WaitingTasks);
            return std::mem::forget((timers, self.driver.clone()));
        }
        let deadline = Instant::now() + EXIT_WAIT;
        self.driver.close();
        if self.background().is_some_and(|background| !background.is_current()) {
            self.driver.settle_without_caller(deadline);
        }
        self.stop();
        self.driver.reporter().flush(deadline.min(Instant::now() + FLUSH_WAIT));
    }
}

/// A reply that is yet to come. The request goes on if this is dropped.
pub(crate) struct Pending {
    driver: Arc<Driver>,
    key: Key,
    reply: oneshot::Receiver<Result<Reply>>,
}

/// A reply that many tasks can wait for.
pub(crate) type SharedReply = Shared<oneshot::Receiver<Result<Reply>>>;

impl Pending {
    pub(crate) fn shared(self) -> SharedReply {
        self.reply.shared()
    }

    pub(crate) async fn reply(self) -> Result<Reply> {
        let reply = shielded(self.reply).await.unwrap_or_else(|_| Err(Error::closed()));
        reply.map_err(|error| self.driver.failure(&self.key, error))
    }
}

fn snapshot(reply: Reply) -> Snapshot {
    if let Reply::Seen(snapshot) = reply { *snapshot } else { Snapshot::default() }
}

/// Awaits `event`, and meanwhile fires the timers of `driver`, if one is given.
async fn wait<F: Future + Unpin>(driver: Option<Arc<Driver>>, event: F) -> F::Output {
    let Some(driver) = driver else {
        return shielded(event).await;
    };
    // Boxed, so that the futures of a client with a thread do not carry room for it.
    let timers = Box::pin(async {
        with_a_runtime(async move { match driver.keep_time().await {} }).await;
        std::future::pending().await
    });
    select(event, timers).await.factor_first().0
}

/// Runs a task that needs timers. A thread with no runtime gets one for as long as that takes.
async fn with_a_runtime(task: impl Future<Output = ()> + Send + 'static) {
    if callers_runtime().is_some() {
        return task.await;
    }
    if let Ok(thread) = BackgroundRuntime::start() {
        let _ = thread.runtime().handle().spawn(task).await;
    }
}
