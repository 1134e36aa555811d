//! A worker among those that share an array's segments, and what it is given to work on.

use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use redlatch::{Segmented, internal};

use crate::call::Call;
use crate::convert::{Result, locked};
use crate::handle::Handle;
use crate::process::Unshared;

type Shared = Arc<futures_util::lock::Mutex<Option<internal::Worker>>>;

#[pyclass(frozen)]
pub struct Worker {
    handle: Handle,
    worker: Unshared<Shared>,
    stop: Unshared<Box<dyn Fn() + Send + Sync>>,
}

impl Worker {
    pub fn new(handle: Handle, array: &Segmented) -> Self {
        let worker = internal::Worker::new(array);
        let stopper = worker.stopper();
        Self {
            handle,
            worker: Unshared::new(Arc::new(Some(worker).into())),
            stop: Unshared::new(Box::new(move || stopper.cancel())),
        }
    }

    /// A forked process has no worker.
    fn shared(&self) -> Shared {
        self.worker.get().cloned().unwrap_or_default()
    }
}

#[pymethods]
impl Worker {
    /// Gives `None` once it has stopped.
    fn next(&self, py: Python<'_>) -> Result<Call> {
        let (worker, handle) = (self.shared(), self.handle.clone());
        self.handle.call(py, async move {
            let mut worker = worker.lock().await;
            let Some(worker) = &mut *worker else { return Ok(None) };
            Ok(worker.next().await?.map(|it| Assignment {
                segment: it.segment,
                fence: it.fence(),
                handle,
                assignment: Unshared::new(Mutex::new(Some(it))),
            }))
        })
    }

    /// Ends every assignment.
    fn stop(&self) {
        self.stop.get().inspect(|stop| stop());
    }

    /// It leaves even if the call is never waited for. No other may be under way.
    fn leave(&self, py: Python<'_>) -> Result<Call> {
        let worker = self.shared().try_lock().and_then(|mut worker| worker.take());
        self.handle.call(py, async move {
            if let Some(worker) = worker {
                worker.leave().await;
            }
            Ok(())
        })
    }
}

#[pyclass(frozen)]
pub struct Assignment {
    #[pyo3(get)]
    segment: u32,
    #[pyo3(get)]
    fence: i64,
    handle: Handle,
    assignment: Unshared<Mutex<Option<internal::Assignment>>>,
}

impl Assignment {
    fn with<T>(
        &self,
        act: impl FnOnce(&mut Option<internal::Assignment>) -> Option<T>,
    ) -> Option<T> {
        act(&mut locked(self.assignment.get()?))
    }
}

#[pymethods]
impl Assignment {
    fn is_active(&self) -> bool {
        self.with(|it| Some(it.as_ref()?.is_active())) == Some(true)
    }

    /// Gives `True` when the work must stop.
    fn ended(&self, py: Python<'_>) -> Result<Call> {
        let ended = self.with(|it| Some(it.as_ref()?.ended()));
        self.handle.call(py, async move {
            if let Some(ended) = ended {
                ended.await;
            }
            Ok(true)
        })
    }

    fn release(&self) {
        drop(self.with(Option::take));
    }
}
