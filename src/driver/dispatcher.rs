//! Sends the requests for one runtime to the backend, in batches.

use std::future::poll_fn;
use std::mem::take;
use std::pin::pin;
use std::sync::Arc;
use std::task::Context;

use tokio::runtime::Handle;

use super::Driver;
use super::under_way::UnderWay;
use crate::backend::{Backend, RunOn};
use crate::protocol::reply::Outcome;
use crate::protocol::request::Request;
use crate::sync::Mutex;

/// Sends the requests for one runtime, for as long as it is polled.
pub(super) async fn run(driver: &Arc<Driver>, run_on: RunOn) {
    let under_way = Arc::new(Mutex::new(UnderWay::default()));
    if run_on == RunOn::Caller {
        let batches = Arc::downgrade(&under_way);
        driver.state.lock().outbox.callers_batches = Some(batches);
    }
    loop {
        let mut posted = pin!(driver.has_requests[run_on as usize].notified());
        poll_fn(|cx| {
            let _ = under_way.lock().poll(cx);
            posted.as_mut().poll(cx)
        })
        .await;
        // The task that posted is rarely the only one that is ready. Let the others post too.
        if driver.state.lock().table.len() > 1 {
            tokio::task::yield_now().await;
        }
        driver.take_posted(&mut under_way.lock(), run_on);
        if run_on == RunOn::Caller && driver.state.lock().is_closed() {
            return poll_fn(|cx| under_way.lock().poll(cx)).await;
        }
    }
}

/// Dropped with the dispatcher on the caller's runtime, so that another runtime can have one.
struct OnCaller(Arc<Driver>);

impl OnCaller {
    fn driver(&self) -> &Arc<Driver> {
        &self.0
    }
}

impl Drop for OnCaller {
    fn drop(&mut self) {
        self.0.state.lock().outbox.caller_ended();
        self.0.has_requests[RunOn::Background as usize].notify_one();
    }
}

impl Driver {
    pub(super) fn start_dispatcher_on(self: &Arc<Self>, runtime: &Handle) {
        let on_caller = OnCaller(self.clone());
        runtime.spawn(async move { run(on_caller.driver(), RunOn::Caller).await });
    }

    /// Sends from the task that posted, if the dispatcher on its runtime is idle, and returns whether
    /// it did. One more task between a reply and the next request would make tokio wake a thread.
    pub(super) fn send_at_once(self: &Arc<Self>, under_way: &Mutex<UnderWay>) -> bool {
        let Some(mut under_way) = under_way.try_lock() else { return false };
        let Some(dispatcher) = under_way.idle_dispatcher() else { return false };
        self.take_posted(&mut under_way, RunOn::Caller);
        let _ = under_way.poll(&mut Context::from_waker(&dispatcher));
        true
    }

    fn take_posted(self: &Arc<Self>, under_way: &mut UnderWay, run_on: RunOn) {
        let requests = take(&mut self.state.lock().outbox.requests[run_on as usize]);
        for requests in batches(requests, &*self.backend) {
            let batch = Batch { driver: self.clone(), requests, outcomes: Vec::new(), run_on };
            under_way.push(Box::pin(batch.send()));
        }
    }

    /// Stops the requests under way on the caller's runtime, and returns them unanswered.
    pub(super) fn cancel_callers_requests(&self) -> Vec<Request> {
        let batches = {
            let outbox = &mut self.state.lock().outbox;
            outbox.cancelled = Some(Vec::new());
            outbox.callers_batches.take()
        };
        // If the dispatcher has them, its runtime is running, and will get them answered.
        drop(batches.and_then(|batches| Some(take(&mut *batches.upgrade()?.try_lock()?))));
        self.state.lock().outbox.cancelled.take().unwrap_or_default()
    }
}

/// Answers its requests when it is dropped, so that none is forgotten with a runtime.
struct Batch {
    driver: Arc<Driver>,
    requests: Vec<Request>,
    outcomes: Vec<Outcome>,
    run_on: RunOn,
}

impl Batch {
    async fn send(mut self) {
        self.outcomes = self.driver.backend.call(&self.requests, self.run_on).await;
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        if self.outcomes.is_empty()
            && self.run_on == RunOn::Caller
            && let Some(cancelled) = &mut self.driver.state.lock().outbox.cancelled
        {
            return cancelled.append(&mut self.requests);
        }
        self.driver.answer(&self.requests, take(&mut self.outcomes));
    }
}

/// Groups requests that one script call can serve, with renewals first and releases before acquires.
fn batches(mut requests: Vec<Request>, backend: &dyn Backend) -> Vec<Vec<Request>> {
    if requests.len() == 1 {
        return vec![requests];
    }
    let group = |request: &Request| (request.op.kind(), backend.shard(&request.key));
    requests.sort_by_cached_key(group);
    let mut rest = requests.into_iter();
    let mut batches = Vec::new();
    while let Some(first) = rest.as_slice().first() {
        let (first, most) = (group(first), first.op.kind().batch_size());
        let size =
            rest.as_slice().iter().take(most).take_while(|next| group(next) == first).count();
        // The shards can become known between two looks.
        batches.push(rest.by_ref().take(size.max(1)).collect());
    }
    batches
}
