//! Mutexes, reader-writer locks and arrays, and their guards.

use std::time::Duration;

use super::{attempt, block_on};
use crate::{LocalGuard, Result, Ticket};

handle!(Mutex, owner, linger);
handle!(RwLock, owner, linger);
handle!(Segmented, owner, linger);
guard!(MutexGuard, name, fence, writes, run);
guard!(RwLockReadGuard, name, fence, run);
guard!(RwLockWriteGuard, name, fence, writes, run);
guard!(MultiGuard, run);

/// The blocking [`crate::MaybeLocal`].
#[derive(Debug)]
#[must_use = "the lock is released when the guard is dropped"]
#[non_exhaustive]
pub enum MaybeLocal {
    /// The lock itself, which excludes every process.
    Distributed(MutexGuard),
    /// A stand-in, which excludes only this client's other guards.
    Local(LocalGuard),
}

impl From<crate::MaybeLocal> for MaybeLocal {
    fn from(held: crate::MaybeLocal) -> Self {
        match held {
            crate::MaybeLocal::Distributed(guard) => Self::Distributed(guard.into()),
            crate::MaybeLocal::Local(guard) => Self::Local(guard),
        }
    }
}

methods!(Mutex {
    fn lock(&self) -> Result<MutexGuard> {
        block_on(self.0.lock()).map(MutexGuard)
    }

    fn try_lock(&self) -> Result<Option<MutexGuard>> {
        attempt(self.0.try_lock())
    }

    fn try_lock_for(&self, wait: Duration) -> Result<Option<MutexGuard>> {
        attempt(self.0.try_lock_for(wait))
    }

    fn try_lock_or_local_for(&self, wait: Duration) -> Result<Option<MaybeLocal>> {
        attempt(self.0.try_lock_or_local_for(wait))
    }

    fn is_locked(&self) -> Result<bool> {
        block_on(self.0.is_locked())
    }
});

methods!(RwLock {
    fn read(&self) -> Result<RwLockReadGuard> {
        block_on(self.0.read()).map(RwLockReadGuard)
    }

    fn try_read(&self) -> Result<Option<RwLockReadGuard>> {
        attempt(self.0.try_read())
    }

    fn try_read_for(&self, wait: Duration) -> Result<Option<RwLockReadGuard>> {
        attempt(self.0.try_read_for(wait))
    }

    fn write(&self) -> Result<RwLockWriteGuard> {
        block_on(self.0.write()).map(RwLockWriteGuard)
    }

    fn try_write(&self) -> Result<Option<RwLockWriteGuard>> {
        attempt(self.0.try_write())
    }

    fn try_write_for(&self, wait: Duration) -> Result<Option<RwLockWriteGuard>> {
        attempt(self.0.try_write_for(wait))
    }

    fn is_locked(&self) -> Result<bool> {
        block_on(self.0.is_locked())
    }
});

methods!(Segmented {
    fn count(&self) -> u32 {
        self.0.count()
    }

    fn segment_of(&self, key: impl AsRef<[u8]>) -> u32 {
        self.0.segment_of(key)
    }

    fn segment(&self, index: u32) -> RwLock {
        RwLock(self.0.segment(index))
    }

    fn mutex(&self, key: impl AsRef<[u8]>) -> Mutex {
        Mutex(self.0.mutex(key))
    }

    fn rwlock(&self, key: impl AsRef<[u8]>) -> RwLock {
        RwLock(self.0.rwlock(key))
    }

    fn lock(&self, key: impl AsRef<[u8]>) -> Result<MutexGuard> {
        self.mutex(key).lock()
    }

    fn try_lock(&self, key: impl AsRef<[u8]>) -> Result<Option<MutexGuard>> {
        self.mutex(key).try_lock()
    }

    fn try_lock_for(&self, key: impl AsRef<[u8]>, wait: Duration) -> Result<Option<MutexGuard>> {
        self.mutex(key).try_lock_for(wait)
    }

    fn lock_many(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<MultiGuard> {
        block_on(self.0.lock_many(keys)).map(MultiGuard)
    }

    fn try_lock_many_for(
        &self,
        keys: impl IntoIterator<Item: AsRef<[u8]>>,
        wait: Duration,
    ) -> Result<Option<MultiGuard>> {
        attempt(self.0.try_lock_many_for(keys, wait))
    }
});

methods!(MutexGuard {
    fn unlock_after(self, hold_for: Duration) -> Result<()> {
        block_on(self.0.unlock_after(hold_for))
    }

    fn detach(self) -> Result<Ticket> {
        block_on(self.0.detach())
    }
});

methods!(RwLockReadGuard {
    fn try_upgrade(self) -> Result<Result<RwLockWriteGuard, Self>> {
        Ok(block_on(self.0.try_upgrade())?.map(RwLockWriteGuard).map_err(Self))
    }
});

methods!(RwLockWriteGuard {
    fn downgrade(self) -> Result<RwLockReadGuard> {
        block_on(self.0.downgrade()).map(RwLockReadGuard)
    }
});

methods!(MultiGuard {
    fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.0.names()
    }

    fn fences(&self) -> impl Iterator<Item = (&[u8], i64)> {
        self.0.fences()
    }

    fn fence(&self, key: impl AsRef<[u8]>) -> Option<i64> {
        self.0.fence(key)
    }
});
