//! The guard of a semaphore.

use crate::error::Result;
use crate::guard::guard_methods;
use crate::handle::guard::RawGuard;

/// One or more permits of a [`Semaphore`](crate::Semaphore). Dropping it releases them, on any
/// thread.
#[derive(Debug)]
#[must_use = "the permits are released when this is dropped"]
pub struct SemaphorePermit(pub(crate) RawGuard);

guard_methods!(SemaphorePermit);

impl SemaphorePermit {
    /// As [`MutexGuard::run`](crate::MutexGuard::run), with no fence to pass.
    pub async fn run<F: Future>(self, work: impl FnOnce() -> F) -> Result<F::Output> {
        self.0.run(work).await
    }
}
