//! Running a job once across a fleet: a mutex, and a record that the job is done.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::guard::guard_methods;
use crate::handle::guard::RawGuard;
use crate::handle::options::{Access, HandleOptions, option_methods};
use crate::handle::steps::{Held, Steps};
use crate::limits::check_remember;
use crate::protocol::command::Command;
use crate::protocol::fence::{ServerFence, full_fence};
use crate::protocol::grace::DEFAULT_GRACE;
use crate::protocol::keys::Key;
use crate::protocol::reply::Reply;
use crate::protocol::request::{Op, RecordAction, Then};
use crate::protocol::snapshot::Record;
use crate::protocol::value::Value;
use crate::state::{Config, LEAST_FOR_SERVER, WaitPolicy, Watch};
use crate::telemetry::Event;

/// A job that one process of many should do, with the others as standbys. Made by
/// [`Client::once`](crate::Client::once), with no I/O.
///
/// Attempts at it never overlap. One that [completes](OnceGuard::complete) leaves a record, and the
/// others then find the job done. If it fails or its process dies, the next attempt is due.
///
/// So the job runs **at least once**, not exactly once: a process can die between the work and its
/// record, and a failover can lose an older record. Make the work safe to repeat, or have
/// the store check the fence. Work that is all in this Redis can be [committed](OnceGuard::commit)
/// with the record, and so runs exactly once.
///
/// The record is remembered from when the completing caller *began to wait*, so a standby that takes
/// over late does not push it into the next run of a periodic job. Callers that were already waiting
/// when it was written find the job done even if that time is past.
///
/// ```
/// # #[tokio::main] async fn main() -> redlatch::Result<()> {
/// # let client = redlatch::Client::in_process();
/// let invoices = client.once("invoices:2026-12", std::time::Duration::from_secs(40 * 86_400));
/// if let Some(run) = invoices.begin().await? {
///     println!("sending invoices under fence {}", run.fence());
///     run.complete().await?;
/// }
/// assert!(invoices.begin().await?.is_none());
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// Its calls fail as a [`Mutex`](crate::Mutex)'s do, and give
/// [`Unsupported`](crate::ErrorKind::Unsupported) on a quorum.
#[derive(Clone, Debug)]
pub struct Once {
    options: HandleOptions,
    /// A bad name or time is reported by the first call that can fail.
    key: Result<Key>,
    remember: Duration,
}

/// What [`Once::try_begin`] found.
#[derive(Debug)]
#[must_use = "the attempt is given up when its guard is dropped"]
#[non_exhaustive]
pub enum Attempt {
    /// The job is not done, and it is this caller's turn to do it.
    Due(OnceGuard),
    /// The job is done.
    Done,
    /// Another attempt is under way.
    Busy,
}

/// An attempt at a [`Once`] job. Dropping or unlocking it leaves the job undone, for the next attempt.
#[derive(Debug)]
#[must_use = "the attempt is given up when the guard is dropped"]
pub struct OnceGuard(pub(crate) RawGuard, Terms);

/// What a completion asks of the server.
#[derive(Clone, Copy, Debug)]
struct Terms {
    remembered_until: Instant,
    retention: Duration,
}

/// The record that a [`Once`] job is done, from [`Client::inspect`](crate::Client::inspect).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The [label](crate::ClientBuilder::label) of the client that did it.
    pub label: String,
    /// The request id of that attempt, if it had one.
    pub request_id: Option<String>,
    /// The fence of that attempt.
    pub fence: i64,
    /// How long ago it was completed.
    pub age: Duration,
    /// For how much longer the job counts as done.
    pub remembered_for: Duration,
}

impl Once {
    pub(crate) fn new(options: &HandleOptions, name: &[u8], remember: Duration) -> Self {
        let key = options.client.names.lock(name).and_then(|key| {
            check_remember(remember).map_err(|error| error.about(&key))?;
            if !options.client.config.backend.is_atomic {
                return Err(Error::unsupported("a quorum cannot record a job as done").about(&key));
            }
            Ok(key)
        });
        Self { options: options.without_turns(), key, remember }
    }

    option_methods!();

    /// Waits while another attempt runs. Gives a guard if the job is then still to be done, and
    /// `None` if it is done.
    ///
    /// # Cancel safety
    ///
    /// The place in the queue is given up, and an attempt that had just become due is passed on.
    /// The same goes for the other ways to begin.
    pub async fn begin(&self) -> Result<Option<OnceGuard>> {
        loop {
            match self.attempt(WaitPolicy::Forever).await? {
                Attempt::Due(guard) => return Ok(Some(guard)),
                Attempt::Done => return Ok(None),
                Attempt::Busy => {}
            }
        }
    }

    /// As [`begin`](Self::begin), but does not wait for another attempt.
    pub async fn try_begin(&self) -> Result<Attempt> {
        self.attempt(WaitPolicy::Try).await
    }

    /// As [`begin`](Self::begin), but waits for another attempt for up to `wait`.
    ///
    /// It reads the record, takes the lock, and reads the record again. Each of those steps gets at
    /// least 250 ms, so a slow server can make the call outlast `wait` by that much for each.
    pub async fn try_begin_for(&self, wait: Duration) -> Result<Attempt> {
        self.attempt(WaitPolicy::For(wait)).await
    }

    /// Waits until the job is done, and never takes it. If nobody completes it, that is for ever.
    ///
    /// The client looks at the record four times a second, however many of its tasks wait.
    ///
    /// # Cancel safety
    ///
    /// It leaves nothing behind.
    pub async fn wait_done(&self) -> Result<()> {
        self.job()?.wait_done().await
    }

    /// Removes the record, so that the job is due again, and returns whether there was one. It
    /// waits out a grace, and removes only the record that it then reads, so a later one stays.
    pub async fn forget(&self) -> Result<bool> {
        let job = self.job()?;
        // Unlike a plain read, this waits out a grace, in which a lost record may be written again.
        let wait = WaitPolicy::For(self.options.client.config.response_timeout + DEFAULT_GRACE);
        let Some(record) = job.record(RecordAction::Keep, None, wait).await? else {
            return Ok(false);
        };
        job.record(RecordAction::Remove, Some(record.fence), WaitPolicy::Try).await?;
        Ok(!record.left.is_zero())
    }

    async fn attempt(&self, policy: WaitPolicy) -> Result<Attempt> {
        self.options.spec(Access::Write)?;
        let began = self.options.now();
        Ok(match self.job()?.begin(began, policy).await? {
            Found::Due(guard) => {
                let retention = retention(&self.options.client.config).max(self.remember);
                let terms = Terms { remembered_until: began + self.remember, retention };
                Attempt::Due(OnceGuard(guard, terms))
            }
            Found::Done => Attempt::Done,
            Found::Busy => Attempt::Busy,
        })
    }

    fn job(&self) -> Result<Job<'_, HandleOptions>> {
        Ok(Job { steps: &self.options, key: self.key.clone()? })
    }
}

/// The steps that a [`Once`] takes.
pub(crate) struct Job<'a, S> {
    pub steps: &'a S,
    pub key: Key,
}

/// An [`Attempt`] with any kind of guard.
pub(crate) enum Found<G> {
    Due(G),
    Done,
    Busy,
}

impl<S: Steps> Job<'_, S> {
    pub(crate) async fn begin(
        &self,
        began: Instant,
        policy: WaitPolicy,
    ) -> Result<Found<S::Guard>> {
        let left = || policy.less(self.steps.now() - began);
        let Continue(outdated) = self.first_look(began, policy).await? else {
            return Ok(Found::Done);
        };
        loop {
            // Without the watch, standbys would take the lock one by one to learn that it is done.
            let guard = tokio::select! {
                biased;
                Ok(()) = self.completion(outdated, Watch::InQueue) => return Ok(Found::Done),
                taken = self.steps.take(&self.key, left()) => taken?,
            };
            let Some(guard) = guard else { return Ok(Found::Busy) };
            let record = self.record(RecordAction::Keep, outdated, left()).await?;
            if record.is_some_and(|record| Some(record.fence) != outdated) {
                return Ok(Found::Done);
            } else if guard.is_held() {
                return Ok(Found::Due(guard));
            } else if matches!(left(), WaitPolicy::Try | WaitPolicy::For(Duration::ZERO)) {
                let cause = "the hold was lost while the record was read; is the lease too short for the link?";
                return Err(Error::unavailable(cause).about(&self.key));
            }
        }
    }

    async fn wait_done(&self) -> Result<()> {
        match self.first_look(self.steps.now(), WaitPolicy::Forever).await? {
            Continue(outdated) => self.completion(outdated, Watch::Polling).await,
            Break(()) => Ok(()),
        }
    }

    /// Breaks if the job is done. Otherwise it gives the fence of any record that is from before the
    /// call and has run out, and any other record then means "done".
    async fn first_look(
        &self,
        began: Instant,
        policy: WaitPolicy,
    ) -> Result<ControlFlow<(), Option<ServerFence>>> {
        let record = self.record(RecordAction::Read, None, policy).await?;
        // If the read was held up, the record may have been written during this call.
        let waited = (self.steps.now() - began).saturating_sub(LEAST_FOR_SERVER);
        Ok(match record {
            Some(record) if !record.left.is_zero() || record.age < waited => Break(()),
            record => Continue(record.map(|record| record.fence)),
        })
    }

    /// Waits for a record other than the `outdated` one.
    async fn completion(&self, outdated: Option<ServerFence>, watch: Watch) -> Result<()> {
        loop {
            self.steps.watch(&self.key, outdated, watch).await?;
            let record = self.record(RecordAction::Read, None, WaitPolicy::Forever).await?;
            if record.is_some_and(|record| Some(record.fence) != outdated) {
                return Ok(());
            }
        }
    }

    /// Sends a request about the record, and bears with an absent server as `policy` would.
    async fn record(
        &self,
        action: RecordAction,
        known: Option<ServerFence>,
        policy: WaitPolicy,
    ) -> Result<Option<Record>> {
        let config = self.steps.config();
        let limit = match policy {
            WaitPolicy::Try => config.response_timeout,
            WaitPolicy::For(wait) => wait.min(config.outage_limit),
            _ => config.outage_limit,
        };
        let op = Op::Record { action, known, retention: retention(&config) };
        match self.steps.request(&self.key, op, limit.max(LEAST_FOR_SERVER)).await? {
            Reply::Record(record) => Ok(record),
            _ => Ok(None),
        }
    }
}

guard_methods!(OnceGuard, fence, execute);

impl OnceGuard {
    /// Records that the job is done and releases the lock, in one step.
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the hold was gone, so the record was not written.
    /// [`Unavailable`](crate::ErrorKind::Unavailable) or
    /// [`NotReplicated`](crate::ErrorKind::NotReplicated) if it may have been; the client then keeps
    /// trying in the background, for as long as the lease would have lasted. After an
    /// [`execute`](Self::execute), it fails as a [`commit`](Self::commit) with no commands would.
    ///
    /// # Cancel safety
    ///
    /// Once polled, it goes on.
    pub async fn complete(self) -> Result<()> {
        let Terms { remembered_until, retention } = self.1;
        let reply = self.0.acquisition.request(|lock, guard, caller, cx| {
            lock.complete(guard, remembered_until - cx.now, retention, caller, cx)
        });
        reply.await.map(drop)
    }

    /// As [`execute`](Self::execute), and in the same step records that the job is done and releases
    /// the lock. So the server has both the job's writes and its record, or neither.
    ///
    /// # Errors
    ///
    /// Those of `execute`. If a command fails, the lock is released and the job is not done.
    ///
    /// # Cancel safety
    ///
    /// Once polled, it goes on.
    pub async fn commit(self, commands: impl IntoIterator<Item = Command>) -> Result<Vec<Value>> {
        let Terms { remembered_until, retention } = self.1;
        let remember = remembered_until - self.0.acquisition.client.now();
        self.0.commit(commands, Then::Complete { remember, retention }).await
    }

    /// Runs `work` with the fence for as long as the lock is held. If it gives `Ok`, the job is
    /// [completed](Self::complete), and otherwise it is left for the next attempt.
    ///
    /// Work that finishes gives its value even if the record then fails. That is logged, and the job
    /// may run again. To act on such a failure, call `complete` yourself.
    ///
    /// # Errors
    ///
    /// The outer error is [`Lost`](crate::ErrorKind::Lost) if the lock is lost first, and the work
    /// is then dropped where it waits. The inner error is the work's own.
    ///
    /// # Cancel safety
    ///
    /// The work is dropped, and then the lock is released.
    pub async fn run<T, E, F>(self, work: impl FnOnce(i64) -> F) -> Result<Result<T, E>>
    where
        F: Future<Output = Result<T, E>>,
    {
        let outcome = self.0.while_held(|| work(self.fence())).await?;
        let (client, key) = (self.0.acquisition.client.clone(), self.0.acquisition.key.clone());
        if outcome.is_err() {
            let _ = self.unlock().await;
        } else if let Err(error) = self.complete().await {
            client.driver.reporter().report(Event::NotRecorded { key, error });
        }
        Ok(outcome)
    }
}

impl Completion {
    /// `None` for a record that is kept only for those who waited for it.
    pub(crate) fn of(record: &Record) -> Option<Self> {
        (!record.left.is_zero()).then(|| Self {
            label: record.token.label().to_owned(),
            request_id: record.token.request_id().map(str::to_owned),
            fence: full_fence(record.fence, 0),
            age: record.age,
            remembered_for: record.left,
        })
    }
}

/// How long the server keeps even a record that has run out, for a standby that was paused or cut
/// off when it was written, and so may not be in the queue.
pub(crate) fn retention(config: &Config) -> Duration {
    config.outage_limit.clamp(Duration::from_secs(5), Duration::from_secs(60))
}
