//! One interface to three granularities.

use std::fmt::Debug;
use std::time::Duration;

use async_trait::async_trait;

use crate::{Client, Mutex, MutexGuard, Result, Segmented};

/// Exclusion by key, where configuration picks how many keys share a lock.
///
/// | Type | Locks |
/// |---|---|
/// | [`Client`] | one for each key |
/// | [`Segmented`] | one for each segment |
/// | [`Mutex`] | one for all keys |
///
/// The trait is sealed.
///
/// ```
/// # use redlatch::Lock;
/// # #[tokio::main] async fn main() -> redlatch::Result<()> {
/// # let (client, segments) = (redlatch::Client::in_process(), Some(64));
/// let stock: Box<dyn Lock> = match segments {
///     Some(count) => Box::new(client.segmented("stock", count).await?),
///     None => Box::new(client),
/// };
/// let guard = stock.lock(b"sku-1042").await?;
/// # Ok(()) }
/// ```
#[async_trait]
pub trait Lock: sealed::MutexOf + Debug + Send + Sync {
    /// [`Mutex::lock`] on the lock that covers `key`.
    async fn lock(&self, key: &[u8]) -> Result<MutexGuard> {
        self.mutex_of(key).lock().await
    }

    /// [`Mutex::try_lock`] on the lock that covers `key`.
    async fn try_lock(&self, key: &[u8]) -> Result<Option<MutexGuard>> {
        self.mutex_of(key).try_lock().await
    }

    /// [`Mutex::try_lock_for`] on the lock that covers `key`.
    async fn try_lock_for(&self, key: &[u8], wait: Duration) -> Result<Option<MutexGuard>> {
        self.mutex_of(key).try_lock_for(wait).await
    }
}

impl Lock for Client {}
impl Lock for Segmented {}
impl Lock for Mutex {}

mod sealed {
    use crate::{Client, Mutex, Segmented};

    pub trait MutexOf {
        fn mutex_of(&self, key: &[u8]) -> Mutex;
    }

    impl MutexOf for Client {
        fn mutex_of(&self, key: &[u8]) -> Mutex {
            self.mutex(key)
        }
    }

    impl MutexOf for Segmented {
        fn mutex_of(&self, key: &[u8]) -> Mutex {
            self.mutex(key)
        }
    }

    impl MutexOf for Mutex {
        fn mutex_of(&self, _: &[u8]) -> Mutex {
            self.clone()
        }
    }
}
