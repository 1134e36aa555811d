//! A Rust future that a Python thread, greenlet or asyncio task waits for.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use redlatch::ErrorKind;

use crate::convert::{Failure, Result, duration, locked};
use crate::process::Unshared;
use crate::wakeups::Wakeups;

/// How often a waiting main thread runs Python's signal handlers.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(20);

/// What a future gave, to be converted once the GIL is held.
type Outcome = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

/// The mutex is only there because a Python object must be `Sync`.
#[pyclass]
pub struct Call(Unshared<Option<Mutex<BoxFuture<'static, Outcome>>>>);

impl Call {
    pub fn new<T>(future: impl Future<Output = Result<T>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let future = future.map(|result| -> Outcome { Box::new(|py| result?.into_py_any(py)) });
        Self::of(future.boxed())
    }

    fn of(future: BoxFuture<'static, Outcome>) -> Self {
        Self(Unshared::new(Some(Mutex::new(future))))
    }

    fn poll_with(&mut self, waker: &Waker) -> Poll<Outcome> {
        let Some(Some(future)) = self.0.get_mut() else {
            let failure = Failure::new(ErrorKind::Closed, "the call was started before a fork");
            return Poll::Ready(Box::new(|_| Err(failure.into())));
        };
        let poll = locked(future).poll_unpin(&mut Context::from_waker(waker));
        if poll.is_ready() {
            self.cancel();
        }
        poll
    }

    fn block(&mut self, waker: &Waker, until: Option<Instant>) -> Option<Outcome> {
        loop {
            match until {
                Some(until) => thread::park_timeout(until - Instant::now()),
                None => thread::park(),
            }
            if let Poll::Ready(outcome) = self.poll_with(waker) {
                return Some(outcome);
            } else if until.is_some_and(|until| until <= Instant::now()) {
                return None;
            }
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

#[pymethods]
impl Call {
    /// Waits without the GIL. Gives `None` if `timeout` passes first.
    #[pyo3(signature = (handles_signals, timeout=None))]
    fn wait(
        &mut self,
        py: Python<'_>,
        handles_signals: bool,
        timeout: Option<f64>,
    ) -> PyResult<Py<PyAny>> {
        let deadline = timeout.and_then(|it| Instant::now().checked_add(duration(it)));
        let waker = Arc::new(Unpark(thread::current())).into();
        loop {
            // A call that needs no I/O ends here, and is spared the wait to get the GIL back. This
            // also finds a wake-up that a signal handler's own wait has used up.
            if let Poll::Ready(outcome) = self.poll_with(&waker) {
                return outcome(py);
            } else if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return Ok(py.None());
            }
            let pause = handles_signals.then(|| Instant::now() + SIGNAL_INTERVAL);
            let until = pause.into_iter().chain(deadline).min();
            let outcome = py.detach(|| self.block(&waker, until));
            // An exception from a handler drops the outcome, and so releases a grant.
            py.check_signals()?;
            if let Some(outcome) = outcome {
                return outcome(py);
            }
        }
    }

    /// Gives the value in a tuple. Otherwise `wakeups` gets `id` when it is time to poll again.
    fn poll(
        &mut self,
        py: Python<'_>,
        wakeups: &Wakeups,
        id: u64,
    ) -> PyResult<Option<(Py<PyAny>,)>> {
        match self.poll_with(&wakeups.waker(id)) {
            Poll::Ready(outcome) => Ok(Some((outcome(py)?,))),
            Poll::Pending => Ok(None),
        }
    }

    /// Takes the first step now, for a call that may never be waited for.
    fn start(&mut self) {
        if let Poll::Ready(outcome) = self.poll_with(Waker::noop()) {
            *self = Self::of(std::future::ready(outcome).boxed());
        }
    }

    /// Drops the future, which releases what it was granted and withdraws what it had queued.
    fn cancel(&mut self) {
        self.0.get_mut().and_then(Option::take);
    }
}
