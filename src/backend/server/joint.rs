//! A task whose result any number of requests wait for.

use std::sync::Arc;

use tokio::sync::SetOnce;

use super::fault::Fault;
use super::shared::Shared;
use crate::error::Error;
use crate::sync::Mutex;

type Run<T> = Arc<SetOnce<Result<T, Fault>>>;

/// Runs until it has succeeded once, and at most once at a time. It runs on the background thread,
/// so that a caller whose runtime is blocked holds up nobody else.
pub(super) struct JointTask<T>(Mutex<Option<Run<T>>>);

impl<T> Default for JointTask<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone + Send + Sync + 'static> JointTask<T> {
    pub(super) fn has_succeeded(&self) -> bool {
        self.0.lock().as_ref().is_some_and(|run| matches!(run.get(), Some(Ok(_))))
    }

    pub(super) fn is_running(&self) -> bool {
        self.0.lock().as_ref().is_some_and(|run| !run.initialized())
    }

    /// Starts `task` unless a run is under way or has succeeded. Returns whether it did.
    pub(super) fn start(
        &self,
        shared: &Shared,
        task: impl Future<Output = Result<T, Fault>> + Send + 'static,
    ) -> bool {
        let mut latest = self.0.lock();
        if latest.as_ref().is_some_and(|run| !matches!(run.get(), Some(Err(_)))) {
            return false;
        }
        let run = latest.insert(Run::default()).clone();
        drop(latest);
        let run = Unfinished(run);
        shared.background.spawn(async move { drop(run.0.set(task.await)) });
        true
    }

    /// The result of the latest run, if one was started.
    pub(super) async fn result(&self) -> Option<Result<T, Fault>> {
        let run = self.0.lock().clone()?;
        Some(run.wait().await.clone())
    }
}

/// Fails a run that is dropped with the background thread, so that nobody waits for it for ever.
struct Unfinished<T>(Run<T>);

impl<T> Drop for Unfinished<T> {
    fn drop(&mut self) {
        let _ = self.0.set(Err(Fault::unsent(Error::closed())));
    }
}
