//! The guards of a reader-writer lock, and the conversions between them.

use crate::error::Result;
use crate::guard::guard_methods;
use crate::handle::guard::RawGuard;
use crate::protocol::fence::full_fence;
use crate::protocol::reply::Reply;

/// A shared hold on an [`RwLock`](crate::RwLock). Dropping it releases the share, on any thread.
#[derive(Debug)]
#[must_use = "the lock is released when the guard is dropped"]
pub struct RwLockReadGuard(pub(crate) RawGuard);

/// An exclusive hold on an [`RwLock`](crate::RwLock). Dropping it releases the lock, on any thread.
#[derive(Debug)]
#[must_use = "the lock is released when the guard is dropped"]
pub struct RwLockWriteGuard(pub(crate) RawGuard);

guard_methods!(RwLockReadGuard, fence, run);
guard_methods!(RwLockWriteGuard, fence, run, execute, commit);

impl RwLockReadGuard {
    /// Becomes the writer, with no gap and a new fence, if this is the only read guard. Otherwise
    /// it gives the read guard back: two readers that waited to upgrade would wait for each other.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_process();
    /// let prices = client.rwlock("prices");
    /// let writing = match prices.read().await?.try_upgrade().await? {
    ///     Ok(writing) => writing,
    ///     Err(reading) => {
    ///         drop(reading);
    ///         prices.write().await? // What was read may have changed.
    ///     }
    /// };
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the hold is gone, and
    /// [`Unsupported`](crate::ErrorKind::Unsupported) on a quorum. The lock is released on any
    /// error.
    ///
    /// # Cancel safety
    ///
    /// The lock is released.
    pub async fn try_upgrade(self) -> Result<Result<RwLockWriteGuard, Self>> {
        let reply =
            self.0.acquisition.request(|lock, guard, caller, cx| lock.upgrade(guard, caller, cx));
        Ok(match reply.await? {
            Reply::Granted(fence, ..) => {
                Ok(RwLockWriteGuard(RawGuard { fence: full_fence(fence, 0), ..self.0 }))
            }
            _ => Err(self),
        })
    }
}

impl RwLockWriteGuard {
    /// Becomes a reader, with no gap in which another writer could enter, and keeps its fence.
    /// Readers at the head of the queue enter too.
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::ErrorKind::Invalid) if its owner has other guards of this lock, and
    /// otherwise as for [`try_upgrade`](RwLockReadGuard::try_upgrade).
    ///
    /// # Cancel safety
    ///
    /// The lock is released.
    pub async fn downgrade(self) -> Result<RwLockReadGuard> {
        self.0
            .acquisition
            .request(|lock, guard, caller, cx| lock.downgrade(guard, caller, cx))
            .await?;
        Ok(RwLockReadGuard(self.0))
    }
}
