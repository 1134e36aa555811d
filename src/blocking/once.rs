//! Running a job once across a fleet.

use std::time::Duration;

use super::{attempt, block_on};
use crate::{Error, Result};

handle!(Once);
guard!(OnceGuard, name, fence, writes);

/// The blocking [`crate::Attempt`].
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

impl From<crate::Attempt> for Attempt {
    fn from(attempt: crate::Attempt) -> Self {
        match attempt {
            crate::Attempt::Due(guard) => Self::Due(guard.into()),
            crate::Attempt::Done => Self::Done,
            crate::Attempt::Busy => Self::Busy,
        }
    }
}

methods!(Once {
    fn begin(&self) -> Result<Option<OnceGuard>> {
        attempt(self.0.begin())
    }

    fn try_begin(&self) -> Result<Attempt> {
        block_on(self.0.try_begin()).map(Attempt::from)
    }

    fn try_begin_for(&self, wait: Duration) -> Result<Attempt> {
        block_on(self.0.try_begin_for(wait)).map(Attempt::from)
    }

    fn wait_done(&self) -> Result<()> {
        block_on(self.0.wait_done())
    }

    fn forget(&self) -> Result<bool> {
        block_on(self.0.forget())
    }
});

methods!(OnceGuard {
    fn complete(self) -> Result<()> {
        block_on(self.0.complete())
    }
});

impl OnceGuard {
    /// Runs `work`, which gets the guard to check between its steps. If it gives `Ok`, the job is
    /// [completed](Self::complete), and otherwise it is left for the next attempt.
    ///
    /// Work that finishes under the lock gives its value even if the record then fails.
    ///
    /// # Errors
    ///
    /// The outer error is [`Lost`](crate::ErrorKind::Lost) if the lock is lost by the time the work
    /// returns. The inner error is the work's own.
    pub fn run<T, E>(self, work: impl FnOnce(&Self) -> Result<T, E>) -> Result<Result<T, E>> {
        let outcome = {
            let _working = self.0.start_work();
            self.is_held().then(|| work(&self))
        };
        let verdict = if matches!(outcome, Some(Ok(_))) { Ok(()) } else { Err(()) };
        let _verdict = block_on(self.0.run(|_| async { verdict }))?;
        outcome.ok_or_else(Error::lost)
    }
}
