//! What the contract and server suites share.

#![allow(dead_code, unused_imports, reason = "each suite uses a part")]

mod cut;
mod exclusive;

use std::time::Duration;

pub use cut::Cut;
pub use exclusive::{Exclusive, Primitive};
use redlatch::{Client, ErrorKind, Result};
pub use testkit::is_permanent;
use testkit::{eventually_async, soon};
use tokio::task::JoinHandle;

/// A lease that outlasts any test, so that expiry never hides a missed release.
pub const LONG: Duration = secs(600);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// The kind of error of a call that must fail.
#[track_caller]
pub fn failure<T>(result: Result<T>) -> ErrorKind {
    result.err().expect("the call fails").kind()
}

/// Whether a try gave a guard, or `None` if its time ran out, as it may on a stalled machine.
#[track_caller]
pub fn granted<G>(outcome: Result<Option<G>>) -> Option<bool> {
    if let Err(error) = &outcome {
        let is_late = matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Overloaded);
        assert!(is_late, "{error}");
    }
    outcome.ok().map(|guard| guard.is_some())
}

/// Awaits `future`, and panics if that takes longer than `limit`.
pub async fn within<T>(limit: Duration, what: &str, future: impl Future<Output = T>) -> T {
    let result = tokio::time::timeout(limit, future).await;
    result.unwrap_or_else(|_| panic!("took more than {limit:?}: {what}"))
}

pub async fn await_waiters(observer: &Client, name: &str, count: usize) {
    eventually_async(&format!("{name} has {count} waiters"), async || {
        observer.inspect(name).await.unwrap().waiters.len() == count
    })
    .await;
}

/// A task that waits for a lock.
pub struct Waiting<G>(JoinHandle<Result<G>>);

impl<G: Send + 'static> Waiting<G> {
    /// Starts `acquire`, and returns once it shows in the line of `name`.
    pub async fn start(
        observer: &Client,
        name: &str,
        acquire: impl Future<Output = Result<G>> + Send + 'static,
    ) -> Self {
        let ahead = observer.inspect(name).await.unwrap().waiters.len();
        let task = tokio::spawn(acquire);
        await_waiters(observer, name, ahead + 1).await;
        Self(task)
    }

    pub fn is_waiting(&self) -> bool {
        !self.0.is_finished()
    }

    pub async fn outcome(self) -> Result<G> {
        soon("the wait ends", self.0).await.unwrap()
    }

    pub async fn granted(self) -> G {
        self.outcome().await.unwrap()
    }

    pub async fn cancel(self) {
        self.0.abort();
        assert!(self.0.await.is_err_and(|error| error.is_cancelled()));
    }
}
