//! The semaphore.

mod permit;

use std::time::Duration;

pub use permit::SemaphorePermit;

use crate::error::{Error, Result};
use crate::handle::options::{Access, HandleOptions, option_methods};
use crate::limits::{self, check_count};
use crate::protocol::keys::Key;
use crate::protocol::request::Mode;
use crate::protocol::token::Permits;
use crate::state::WaitPolicy;

/// Lets a limited number of holders in at once, across processes. Made by
/// [`Client::semaphore`](crate::Client::semaphore), with no I/O.
///
/// Pick it to cap the use of something: calls to a partner, GPUs, connections. Each permit is a
/// lease, so those of a holder that dies come back by themselves. A permit has no fence, since its
/// holders have no order.
///
/// Nothing is set up or stored. Each request is judged by the limit of its own handle, so a rolling
/// deploy can change the limit, and meanwhile the larger one is the bound. A lock of the same name
/// and the semaphore exclude each other, in no promised order.
///
/// # Fairness
///
/// First come, first served: a waiter for many permits holds back later ones that want fewer. Within
/// a [turn](crate::ClientBuilder::turn), a client may pass permits among its own tasks.
///
/// ```
/// # #[tokio::main] async fn main() -> redlatch::Result<()> {
/// # let client = redlatch::Client::in_process();
/// let gpus = client.semaphore("gpus", 8);
/// let permit = gpus.acquire_many(6).await?;
/// assert!(gpus.try_acquire_many(3).await?.is_none());
/// assert_eq!(gpus.available_permits().await?, 2);
/// permit.unlock().await?; // or drop it
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// Its calls wait, fail and cancel as a [`Mutex`](crate::Mutex)'s do. They give
/// [`Invalid`](crate::ErrorKind::Invalid) for a weight of 0 or above the limit, and
/// [`Unsupported`](crate::ErrorKind::Unsupported) on a quorum, where majorities do not bound a count.
#[derive(Clone, Debug)]
pub struct Semaphore {
    options: HandleOptions,
    /// A bad name or limit is reported by the first call that can fail.
    key: Result<Key>,
    limit: u32,
}

impl Semaphore {
    pub(crate) fn new(options: &HandleOptions, name: &[u8], limit: u32) -> Self {
        let key = options.client.names.lock(name).and_then(|key| {
            let checked = check_count("a semaphore's limit", limit as usize, limits::PERMITS);
            checked.map_err(|error| error.about(&key))?;
            if !options.client.config.backend.is_atomic {
                return Err(Error::unsupported("a quorum cannot count permits").about(&key));
            }
            Ok(key)
        });
        Self { options: options.without_owner(), key, limit }
    }

    option_methods!();

    /// Waits for one permit, as [`Mutex::lock`](crate::Mutex::lock) waits.
    ///
    /// # Cancel safety
    ///
    /// The place in the queue is given up, and permits that were on their way are released. The
    /// same goes for the other ways to acquire.
    pub async fn acquire(&self) -> Result<SemaphorePermit> {
        self.acquire_many(1).await
    }

    /// Waits for `weight` permits, and takes them all at once.
    pub async fn acquire_many(&self, weight: u32) -> Result<SemaphorePermit> {
        self.options.wait_for(&self.key, self.access(weight)?).await.map(SemaphorePermit)
    }

    /// Takes a permit if one is free and nobody waits, as
    /// [`Mutex::try_lock`](crate::Mutex::try_lock) tries.
    pub async fn try_acquire(&self) -> Result<Option<SemaphorePermit>> {
        self.try_acquire_many(1).await
    }

    /// The same for `weight` permits.
    pub async fn try_acquire_many(&self, weight: u32) -> Result<Option<SemaphorePermit>> {
        self.attempt(weight, WaitPolicy::Try).await
    }

    /// Waits for a permit for up to `wait`, as [`Mutex::try_lock_for`](crate::Mutex::try_lock_for)
    /// does.
    pub async fn try_acquire_for(&self, wait: Duration) -> Result<Option<SemaphorePermit>> {
        self.try_acquire_many_for(1, wait).await
    }

    /// The same for `weight` permits.
    pub async fn try_acquire_many_for(
        &self,
        weight: u32,
        wait: Duration,
    ) -> Result<Option<SemaphorePermit>> {
        self.attempt(weight, WaitPolicy::For(wait)).await
    }

    /// How many of this handle's limit are not taken. It may have changed by the time this returns.
    pub async fn available_permits(&self) -> Result<u32> {
        Ok(match self.options.client.peek(&self.key.clone()?, false).await? {
            None => self.limit,
            Some(held) if held.mode == Some(Mode::Permit) => {
                self.limit.saturating_sub(held.weight.try_into().unwrap_or(u32::MAX))
            }
            Some(_) => 0,
        })
    }

    async fn attempt(&self, weight: u32, policy: WaitPolicy) -> Result<Option<SemaphorePermit>> {
        Ok(self
            .options
            .acquire(&self.key, self.access(weight)?, policy)
            .await?
            .map(SemaphorePermit))
    }

    fn access(&self, weight: u32) -> Result<Access> {
        let key = self.key.as_ref().map_err(Clone::clone)?;
        let checked =
            check_count("the number of permits", weight as usize, 1..=self.limit as usize);
        checked.map_err(|error| error.about(key))?;
        Ok(Access::Permits(Permits { weight, limit: self.limit }))
    }
}
