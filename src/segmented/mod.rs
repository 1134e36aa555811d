//! The hash-segmented lock array.

mod distribute;
mod record;
mod worker;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use record::{open, remove};
pub use worker::{Assignment, Worker};
use xxhash_rust::xxh3::xxh3_64;

use crate::error::{Error, Result};
use crate::handle::options::{HandleOptions, option_methods};
use crate::multi::{self, MultiGuard};
use crate::mutex::{Mutex, MutexGuard};
use crate::protocol::keys::Key;
use crate::rwlock::RwLock;

/// A fixed number of locks that any number of keys share by hash. Opened by
/// [`Client::segmented`](crate::Client::segmented).
///
/// Pick it to bound the number of locks: to take all of them, to lock thousands of keys at once,
/// or to [share them out](Self::distribute) among workers. Otherwise a [`Mutex`] for each key is
/// simpler, and unrelated keys never wait for each other.
///
/// Two keys may share a segment, so a task that holds one key and locks another can wait for
/// itself. Take them together with [`lock_many`](Self::lock_many).
///
/// ```
/// # #[tokio::main] async fn main() -> redlatch::Result<()> {
/// # let client = redlatch::Client::in_process();
/// let stock = client.segmented("stock", 64).await?;
/// let guard = stock.lock("sku-1042").await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Segmented {
    options: HandleOptions,
    name: Arc<[u8]>,
    count: u32,
}

impl Segmented {
    option_methods!(owner, linger);

    /// The number of segments.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// The index of a key's segment: `xxh3_64(key) % count`, on every host and in every release.
    pub fn segment_of(&self, key: impl AsRef<[u8]>) -> u32 {
        segment_of(key.as_ref(), self.count)
    }

    /// The lock of a segment, whose write side is the segment's mutex. With an index past the
    /// last, its calls give [`Invalid`](crate::ErrorKind::Invalid).
    pub fn segment(&self, index: u32) -> RwLock {
        RwLock { options: self.options.clone(), key: self.key_at(index) }
    }

    /// The mutex of a key's segment.
    pub fn mutex(&self, key: impl AsRef<[u8]>) -> Mutex {
        Mutex { options: self.options.clone(), key: self.key_at(self.segment_of(key)) }
    }

    /// The reader-writer lock of a key's segment.
    pub fn rwlock(&self, key: impl AsRef<[u8]>) -> RwLock {
        self.segment(self.segment_of(key))
    }

    /// [`Mutex::lock`] on a key's segment.
    pub async fn lock(&self, key: impl AsRef<[u8]>) -> Result<MutexGuard> {
        self.mutex(key).lock().await
    }

    /// [`Mutex::try_lock`] on a key's segment.
    pub async fn try_lock(&self, key: impl AsRef<[u8]>) -> Result<Option<MutexGuard>> {
        self.mutex(key).try_lock().await
    }

    /// [`Mutex::try_lock_for`] on a key's segment.
    pub async fn try_lock_for(
        &self,
        key: impl AsRef<[u8]>,
        wait: Duration,
    ) -> Result<Option<MutexGuard>> {
        self.mutex(key).try_lock_for(wait).await
    }

    /// [`Client::lock_many`](crate::Client::lock_many) on the segments of some keys, each taken
    /// once.
    pub fn lock_many<I>(&self, keys: I) -> impl Future<Output = Result<MultiGuard>> + Send + use<I>
    where
        I: IntoIterator<Item: AsRef<[u8]>>,
    {
        self.plan(keys).lock()
    }

    /// [`Client::try_lock_many_for`](crate::Client::try_lock_many_for) on the segments of some
    /// keys.
    pub fn try_lock_many_for<I>(
        &self,
        keys: I,
        wait: Duration,
    ) -> impl Future<Output = Result<Option<MultiGuard>>> + Send + use<I>
    where
        I: IntoIterator<Item: AsRef<[u8]>>,
    {
        self.plan(keys).try_lock_for(wait)
    }

    fn plan(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> multi::Plan {
        multi::Plan::new(&self.options, keys, |key| self.key_at(self.segment_of(key)))
    }

    fn key_at(&self, index: u32) -> Result<Key> {
        if index >= self.count {
            return Err(Error::invalid(format_args!(
                "there is no segment {index} in an array of {}",
                self.count
            )));
        }
        Ok(self.options.client.names.segment(&self.name, index))
    }
}

/// Not `ahash`, whose result depends on the processor: two hosts would lock different segments.
pub(crate) fn segment_of(key: &[u8], count: u32) -> u32 {
    (xxh3_64(key) % u64::from(count)) as u32
}

#[cfg(test)]
mod tests {
    use super::segment_of;

    /// The expected values come from the reference implementation of XXH3.
    #[test]
    fn segments_are_those_of_format_1() {
        let long = "x".repeat(1000);
        let keys = ["", "a", "sku-1042", "ключ", &long];
        assert_eq!(
            keys.map(|key| segment_of(key.as_bytes(), 65_536)),
            [38082, 19999, 56893, 24286, 47746]
        );
        assert_eq!(keys.map(|key| segment_of(key.as_bytes(), 1000)), [138, 719, 805, 918, 194]);
    }
}
