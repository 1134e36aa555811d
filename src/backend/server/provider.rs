//! Runs the application's credentials provider on a thread of its own.
//!
//! The provider may block, hang or panic, so the client's other threads never call, poll or drop
//! any part of it. They ask for a call, and wait for its answer.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::sync::{SetOnce, mpsc};

use super::credentials::Credentials;
use crate::background::BackgroundHandle;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::Mutex;

/// A call that takes longer is dropped, so that one lost request does not end all connecting. The
/// limit then doubles, so that a provider of any usual speed comes to work.
const FIRST_LIMIT: Duration = Duration::from_secs(10);
const LONGEST_LIMIT: Duration = Duration::from_secs(160);

type Function = Box<dyn Fn() -> BoxFuture<'static, Result<Credentials>> + Send + Sync>;

/// One provider, with at most one call running. Its thread ends when this is dropped.
pub(crate) struct Provider {
    calls: mpsc::UnboundedSender<Arc<Call>>,
    /// What the thread takes when it starts.
    unstarted: Mutex<Option<(Function, mpsc::UnboundedReceiver<Arc<Call>>)>>,
    latest: Mutex<Option<Arc<Call>>>,
}

struct Call {
    started: Instant,
    limit: Duration,
    /// With how long it took, or with `None` for a call that was dropped at its limit.
    answer: SetOnce<(Option<Result<Credentials>>, Duration)>,
}

impl Provider {
    pub(super) fn new(function: Function) -> Self {
        let (calls, receiver) = mpsc::unbounded_channel();
        Self { calls, unstarted: Some((function, receiver)).into(), latest: Mutex::default() }
    }

    /// Starts the thread, unless an earlier client of the same builder has.
    pub(super) fn start(&self) -> Result<()> {
        let Some((function, calls)) = self.unstarted.lock().take() else {
            return Ok(());
        };
        let thread = std::thread::Builder::new().name("redlatch-credentials".into());
        thread.spawn(|| serve(function, calls)).map(drop).map_err(|_| no_thread())
    }

    /// A slow provider's answer is used again for as long as it took to get, so that the
    /// connections that a client opens one after another do not each wait for it.
    pub(super) fn recent(&self) -> Option<Credentials> {
        let call = self.latest.lock().clone()?;
        let (answer, took) = call.answer.get()?;
        answer.clone()?.ok().filter(|_| call.started.elapsed() < *took * 2)
    }

    pub(super) fn is_running(&self) -> bool {
        self.latest.lock().as_ref().is_some_and(|call| !call.answer.initialized())
    }

    /// Waits for the call that is running, or else for a new one.
    pub(super) async fn ask(&self, background: &BackgroundHandle) -> Result<Credentials> {
        let call = self.running_call()?;
        // A provider that blocks its thread also stops the timer there.
        let answer = background.timeout(call.limit, call.answer.wait()).await;
        answer.and_then(|(answer, _)| answer.clone()).unwrap_or_else(|| {
            Err(Error::unavailable(format_args!(
                "the credentials provider gave no answer in {:?}",
                call.limit
            )))
        })
    }

    fn running_call(&self) -> Result<Arc<Call>> {
        if self.calls.is_closed() {
            return Err(no_thread());
        }
        let mut latest = self.latest.lock();
        let limit = match latest.as_ref().map(|call| (call, call.answer.get())) {
            Some((call, None)) => return Ok(call.clone()),
            Some((call, Some((None, _)))) => (call.limit * 2).min(LONGEST_LIMIT),
            Some((call, Some(_))) => call.limit,
            None => FIRST_LIMIT,
        };
        let call = Arc::new(Call { started: Instant::now(), limit, answer: SetOnce::new() });
        self.calls.send(call.clone()).map_err(|_| no_thread())?;
        Ok(latest.insert(call).clone())
    }
}

/// One runtime serves all calls, since a provider may keep connections or tasks between them.
fn serve(function: Function, mut calls: mpsc::UnboundedReceiver<Arc<Call>>) {
    let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_all().build() else {
        return;
    };
    let function = Arc::new(function);
    runtime.block_on(async move {
        while let Some(call) = calls.recv().await {
            // A task catches every panic, also one in a drop.
            let (function, limit) = (function.clone(), call.limit);
            let task = tokio::spawn(async move { tokio::time::timeout(limit, function()).await.ok() });
            let answer = tokio::select! {
                ended = task => ended.unwrap_or_else(|error| Some(Err(panicked(error.try_into_panic().ok())))),
                // No call is sent while one runs, so the provider was dropped.
                _ = calls.recv() => return,
            };
            let _ = call.answer.set((answer, call.started.elapsed()));
        }
    });
    runtime.shutdown_background();
}

fn panicked(payload: Option<Box<dyn Any + Send>>) -> Error {
    let text = payload.as_ref().and_then(|payload| {
        payload.downcast_ref::<&str>().copied().or(payload.downcast_ref().map(String::as_str))
    });
    let error = Error::new(
        ErrorKind::Refused,
        format_args!("the credentials provider panicked: {}", text.unwrap_or("no message")),
    );
    // The payload is the application's too, and its drop may panic in turn.
    tokio::spawn(async move { drop(payload) });
    error
}

fn no_thread() -> Error {
    Error::unavailable("cannot start the thread for the credentials provider")
}
