//! The start of a client, and its end: by a shutdown, by the drop of its last handle, or by a dead thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Driver, Life, State, count_acquires, dispatcher};
use crate::backend::RunOn;
use crate::background::BackgroundHandle;
use crate::error::{Error, ErrorKind};
use crate::protocol::reply::Failure;
use crate::state::LockState;
use crate::telemetry::Event;

/// How long the end of a client or of the process waits in all, and for the delivery of events.
pub(crate) const EXIT_WAIT: Duration = Duration::from_millis(480);
pub(crate) const FLUSH_WAIT: Duration = Duration::from_millis(100);

/// How long requests on the application's runtime get to end by themselves, when the client is dropped.
const CALLER_WAIT: Duration = Duration::from_millis(10);

impl Driver {
    /// Starts the tasks that fire timers and send requests. If one of them ends, so does the client.
    pub(crate) fn start(self: &Arc<Self>, background: &BackgroundHandle) {
        let (timers, requests) = (Vital(self.clone()), Vital(self.clone()));
        background.spawn(async move { match timers.driver().keep_time().await {} });
        background
            .spawn(async move { dispatcher::run(requests.driver(), RunOn::Background).await });
    }

    /// Refuses new work, marks every guard lost, and sends the releases from the background thread.
    pub(crate) fn close(self: &Arc<Self>) {
        self.update(|state| {
            if !state.is_closed() {
                let error = Error::closed();
                state.life = Life::Closed(error.clone());
                let unsent = state.outbox.close();
                let failure = Failure::before_running(error.clone());
                state.table.apply_to(|_| true, |lock, cx| lock.close(&error, cx));
                state.answer(&unsent, vec![Err(failure); unsent.len()]);
            }
        });
        self.has_requests.iter().for_each(|dispatcher| dispatcher.notify_one());
    }

    /// Whether a release of a closed client waits for work to end.
    pub(crate) fn awaits_work(&self) -> bool {
        self.state.lock().table.cx.awaited_work > 0
    }

    /// Waits until none does.
    pub(crate) async fn work_ended(&self) {
        loop {
            let is_over = self.work_is_over.notified();
            if !self.awaits_work() {
                return;
            }
            is_over.await;
        }
    }

    /// Has the releases of a process that exits sent, those of idle holds too. Live guards keep
    /// their locks, since their threads work on until the process is gone.
    pub(super) fn begin_exit(self: &Arc<Self>) {
        self.update(|state| {
            if !state.is_closed() {
                state.life = Life::Exiting;
                state.outbox.leave_caller();
                state.table.apply_to(|_| true, LockState::exit);
            }
        });
        self.has_requests[RunOn::Background as usize].notify_one();
    }

    /// Blocks until nothing of a closed client is left on the server, or until `deadline`. Returns
    /// whether nothing is. The slower servers of a quorum get that time too, since they would keep
    /// the key for a whole lease, but only the majority must succeed.
    pub(crate) fn settle(&self, deadline: Instant) -> bool {
        let is_pending = |state: &mut State| {
            state.acquires_in_flight > 0 || state.table.locks().any(|(_, lock)| lock.owes_release())
        };
        let is_worth_a_wait =
            |state: &mut State| is_pending(state) || self.backend.has_stragglers();
        !is_pending(&mut self.progress.wait_while(self.state.lock(), deadline, is_worth_a_wait))
    }

    /// The same on a thread that the application's runtime may need, so that the requests under way
    /// on that runtime may never be answered.
    ///
    /// They are cancelled, which discards those that are not yet written. An acquire that was written
    /// could still be overtaken by its release, so once that is answered, a second follows.
    pub(crate) fn settle_without_caller(self: &Arc<Self>, deadline: Instant) {
        if !self.settle(deadline.min(Instant::now() + CALLER_WAIT)) {
            let cancelled = self.cancel_callers_requests();
            let acquires = count_acquires(&cancelled);
            self.state.lock().acquires_in_flight -= acquires;
            self.settle(deadline);
            self.update(|state| {
                state.acquires_in_flight += acquires;
                state.answer(&cancelled, Vec::new());
            });
        }
        self.settle(deadline);
    }

    /// Ends a closed client's last waits and connections.
    pub(crate) fn stop(self: &Arc<Self>) {
        let dismiss = |lock: &mut LockState, cx: &mut _| lock.dismiss_callers(&Error::closed(), cx);
        self.update(|state| state.table.apply_to(LockState::owes_release, dismiss));
        self.backend.disconnect();
    }

    /// With nothing left to renew leases or fire timers, no guard may go on believing in its hold,
    /// and no call may wait.
    fn abort(self: &Arc<Self>) {
        let error = Error::new(ErrorKind::Closed, "the client's background thread has died");
        self.update(|state| {
            let error = state.check_open().err().unwrap_or(error);
            state.life = Life::Closed(error.clone());
            for key in state.table.locks().map(|(key, _)| key.clone()).collect::<Vec<_>>() {
                // Whatever ended the task may happen again, and must not spare the other locks.
                let _ = catch_unwind(AssertUnwindSafe(|| {
                    state.table.apply(&key, |lock, cx| {
                        lock.close(&error, cx);
                        lock.dismiss_callers(&error, cx);
                    });
                }));
            }
        });
        self.reporter.report(Event::Broken);
    }
}

/// Held by each task that a client cannot do without. However the task ends, this ends the client.
struct Vital(Arc<Driver>);

impl Vital {
    fn driver(&self) -> &Arc<Driver> {
        &self.0
    }
}

impl Drop for Vital {
    fn drop(&mut self) {
        if self.0.check_open().is_ok() {
            self.0.abort();
        }
    }
}
