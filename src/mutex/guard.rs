//! The guard of a mutex.

use std::time::Duration;

use super::Ticket;
use crate::error::Result;
use crate::guard::guard_methods;
use crate::handle::guard::{Acquisition, RawGuard};
use crate::limits::{MIN_LEASE, check_lease};
use crate::protocol::token::HolderToken;

/// A hold on a [`Mutex`](crate::Mutex). Dropping it releases the lock, on any thread.
///
/// ```
/// # #[tokio::main] async fn main() -> redlatch::Result<()> {
/// # let client = redlatch::Client::in_process();
/// let guard = client.mutex("order:42").lock().await?;
/// let receipt = guard.run(|fence| async move { format!("paid under {fence}") }).await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "the lock is released when the guard is dropped"]
pub struct MutexGuard(pub(crate) RawGuard);

guard_methods!(MutexGuard, fence, run, execute, commit);

impl MutexGuard {
    /// Gives up the guard, and has the server free the lock `hold_for` after it was granted, or now
    /// if that has passed. The limit is 30 days.
    ///
    /// A job that many hosts start at about the same time thus runs once, however quick it is.
    ///
    /// # Errors
    ///
    /// As for [`unlock`](Self::unlock), and [`Invalid`](crate::ErrorKind::Invalid) for a time past
    /// the limit. The lock is then not freed early: it is left to run out its lease.
    ///
    /// # Cancel safety
    ///
    /// Once polled, it goes on.
    pub async fn unlock_after(self, hold_for: Duration) -> Result<()> {
        let acquisition = &self.0.acquisition;
        if let Err(error) = check_lease("a time to hold", hold_for.max(MIN_LEASE)) {
            acquisition.apply(|lock, guard, cx| lock.leave_after(guard, None, None, cx));
            return Err(error.about(&acquisition.key));
        }
        let reply = acquisition.request(|lock, guard, caller, cx| {
            lock.leave_after(guard, Some(hold_for), Some(caller), cx);
            Ok(())
        });
        reply.await.map(drop)
    }

    /// Turns the guard into a [`Ticket`], with which any client can
    /// [`resume`](crate::Client::resume) the hold, once.
    ///
    /// Until then nothing renews it: it has one lease, or what is left of a fixed one.
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::ErrorKind::Invalid) if its owner has other guards of this lock. The
    /// guard is released on any error.
    ///
    /// # Cancel safety
    ///
    /// The lock is released.
    pub async fn detach(self) -> Result<Ticket> {
        let acquisition = &self.0.acquisition;
        let (token, pending) =
            acquisition.call(|lock, guard, caller, cx| lock.detach(guard, caller, cx))?;
        let mut undelivered = Undelivered { acquisition, token: Some(token.clone()) };
        pending.reply().await?;
        undelivered.token = None;
        Ok(Ticket { key: acquisition.key.bytes().into(), token, fence: self.fence() })
    }
}

/// Releases a detached hold whose ticket nobody got.
struct Undelivered<'a> {
    acquisition: &'a Acquisition,
    token: Option<HolderToken>,
}

impl Drop for Undelivered<'_> {
    fn drop(&mut self) {
        if let Some(token) = &self.token {
            self.acquisition.apply(|lock, _, cx| lock.cancel_detach(token, cx));
        }
    }
}
