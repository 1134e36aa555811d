//! Runs the lock states: gives them the time and the backend's answers, and does what they ask.

mod dispatcher;
mod exit;
mod lifecycle;
mod outbox;
mod table;
mod under_way;

use std::convert::Infallible;
use std::mem::take;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

pub(crate) use exit::release_at_exit;
pub(crate) use lifecycle::{EXIT_WAIT, FLUSH_WAIT};
use outbox::{Outbox, Posted};
pub(crate) use table::Table;
use tokio::sync::Notify;

use crate::backend::{Backend, EventSink, RunOn};
use crate::error::{Error, Result};
use crate::protocol::grace::Stake;
use crate::protocol::keys::Key;
use crate::protocol::reply::{Notice, Outcome};
use crate::protocol::request::Request;
use crate::protocol::token::HolderToken;
use crate::state::{Context, LockState};
use crate::sync::{Condvar, Mutex};
use crate::telemetry::Reporter;

/// How many timers fire before the table's lock is let go for others.
const TICKS_AT_ONCE: usize = 512;

/// A timer that fires this late means that the thread was not running.
const STALL: Duration = Duration::from_millis(25);

pub(crate) struct Driver {
    state: Mutex<State>,
    backend: Arc<dyn Backend>,
    reporter: Reporter,
    /// Signalled when a timer is set that is sooner than `State::timer_at`.
    sooner_timer: Notify,
    /// Signalled, for each runtime, when its dispatcher has requests to send or is to end.
    has_requests: [Notify; 2],
    /// Signalled, once the client is ending, whenever a release may have been answered.
    progress: Condvar,
    /// Signalled, once closed, whenever no release waits for work to end.
    work_is_over: Notify,
}

struct State {
    table: Table,
    outbox: Outbox,
    timer_at: Option<Instant>,
    /// Any of these may take a lock that must then be released.
    acquires_in_flight: usize,
    life: Life,
}

enum Life {
    Open,
    /// The process is exiting, and waits for releases. Other threads' calls and guards go on.
    Exiting,
    /// With what calls get.
    Closed(Error),
}

impl Driver {
    /// The backend reports to the driver, and the context depends on the backend.
    pub(crate) fn new(
        reporter: Reporter,
        backend: impl FnOnce(Weak<dyn EventSink>) -> Arc<dyn Backend>,
        context: impl FnOnce(&dyn Backend) -> Context,
    ) -> Arc<Self> {
        Arc::new_cyclic(|driver: &Weak<Self>| {
            let backend = backend(driver.clone());
            let state = State {
                table: Table::new(context(&*backend)),
                outbox: Outbox::default(),
                timer_at: None,
                acquires_in_flight: 0,
                life: Life::Open,
            };
            Self {
                state: Mutex::new(state),
                backend,
                reporter,
                sooner_timer: Notify::new(),
                has_requests: [Notify::new(), Notify::new()],
                progress: Condvar::default(),
                work_is_over: Notify::new(),
            }
        })
    }

    pub(crate) fn backend(&self) -> &Arc<dyn Backend> {
        &self.backend
    }

    pub(crate) fn reporter(&self) -> &Reporter {
        &self.reporter
    }

    /// Applies an event to a lock's state.
    pub(crate) fn apply<T>(
        self: &Arc<Self>,
        key: &Key,
        event: impl FnOnce(&mut LockState, &mut Context) -> T,
    ) -> T {
        self.update(|state| state.table.apply(key, event))
    }

    /// Applies an event that starts something new, unless the client has ended.
    pub(crate) fn begin<T>(
        self: &Arc<Self>,
        key: &Key,
        event: impl FnOnce(&mut LockState, &mut Context) -> T,
    ) -> Result<T> {
        self.update(|state| state.check_open().map(|()| state.table.apply(key, event)))
    }

    /// The same for many locks in one step, so that their requests travel together.
    pub(crate) fn begin_all<T>(
        self: &Arc<Self>,
        keys: &[Key],
        event: impl Fn(&mut LockState, &mut Context) -> T,
    ) -> Result<Vec<T>> {
        self.update(|state| {
            state.check_open()?;
            Ok(keys.iter().map(|key| state.table.apply(key, &event)).collect())
        })
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        self.state.lock().check_open()
    }

    /// Those of the locks that the client is dealing with.
    pub(crate) fn keys(&self) -> Vec<Key> {
        self.state.lock().table.locks().map(|(key, _)| key.clone()).collect()
    }

    /// Makes the error that a call about `key` gives, and has the client's health show an outage.
    pub(crate) fn failure(&self, key: &Key, error: Error) -> Error {
        if error.is_unavailable() {
            self.backend.call_failed(key);
        }
        error.about(key)
    }

    /// Starts from the backend's measure of a round trip, until requests have been timed.
    pub(crate) fn connected(&self) {
        if let Some(round_trip) = self.backend.round_trip() {
            self.state.lock().table.cx.measured(round_trip);
        }
    }

    /// Fires timers for as long as it is polled. Any number of these may run at once.
    pub(crate) async fn keep_time(self: &Arc<Self>) -> Infallible {
        loop {
            self.update(|state| state.table.tick(TICKS_AT_ONCE));
            let sooner = self.sooner_timer.notified();
            let (next, clock) = {
                let mut state = self.state.lock();
                state.timer_at = state.table.next_timer();
                (state.timer_at, state.table.cx.config.backend.clock)
            };
            let Some(next) = next else {
                sooner.await;
                continue;
            };
            if next > clock.now() {
                let _ = tokio::time::timeout_at(clock.wake_for(next), sooner).await;
            } else {
                tokio::task::yield_now().await;
            }
            // Answers that came during a stall go first, or it would be taken for an outage. Each
            // passes from the socket to its connection's task, and from there to the dispatcher.
            for _ in 0..if clock.now() > next + STALL { 2 } else { 0 } {
                tokio::task::yield_now().await;
            }
        }
    }

    /// Takes the backend's answers, one for each request.
    fn answer(self: &Arc<Self>, requests: &[Request], outcomes: Vec<Outcome>) {
        self.update(|state| state.answer(requests, outcomes));
    }

    /// Changes the state under its lock. Whatever may run the application's code comes after.
    fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        state.table.cx.now = state.table.cx.config.backend.clock.now();
        let result = change(&mut state);
        let mut posted = self.dispatch(&mut state);
        let effects = &mut state.table.cx.effects;
        let (wakes, replies, events) =
            (take(&mut effects.wakes), take(&mut effects.replies), take(&mut effects.events));
        let planned = state.timer_at;
        let sooner = state.table.next_timer().filter(|&next| planned.is_none_or(|at| next < at));
        state.timer_at = sooner.or(planned);
        if state.is_ending() {
            self.progress.notify_all();
        }
        let work_is_over = state.is_closed() && state.table.cx.awaited_work == 0;
        drop(state);

        if work_is_over {
            self.work_is_over.notify_waiters();
        }
        if sooner.is_some() {
            self.sooner_timer.notify_waiters();
        }
        wakes.iter().for_each(|guard| guard.wake());
        for (caller, reply) in replies {
            let _ = caller.send(reply);
        }
        posted.start_on.inspect(|runtime| self.start_dispatcher_on(runtime));
        if posted.own_batches.is_some_and(|batches| self.send_at_once(&batches)) {
            posted.wakes[RunOn::Caller as usize] = false;
        }
        let dispatchers = self.has_requests.iter().zip(posted.wakes);
        dispatchers.filter(|(_, wakes)| *wakes).for_each(|(dispatcher, _)| dispatcher.notify_one());
        events.into_iter().for_each(|event| self.reporter.report(event));
        result
    }

    /// Hands on the requests that the lock states have made.
    fn dispatch(&self, state: &mut State) -> Posted {
        loop {
            state.table.follow_up();
            let requests = &mut state.table.cx.effects.requests;
            if requests.is_empty() {
                return Posted::default();
            }
            state.acquires_in_flight += count_acquires(requests);
            let Some(outcomes) = self.backend.call_now(requests) else {
                return state.outbox.post(requests, &*self.backend);
            };
            let requests = take(requests);
            state.answer(&requests, outcomes);
        }
    }
}

impl State {
    fn check_open(&self) -> Result<()> {
        if let Life::Closed(error) = &self.life { Err(error.clone()) } else { Ok(()) }
    }

    fn is_closed(&self) -> bool {
        matches!(self.life, Life::Closed(_))
    }

    fn is_ending(&self) -> bool {
        !matches!(self.life, Life::Open)
    }

    /// A request with no outcome was cut off on its way.
    fn answer(&mut self, requests: &[Request], outcomes: Vec<Outcome>) {
        self.acquires_in_flight -= count_acquires(requests);
        let mut outcomes = outcomes.into_iter();
        for request in requests {
            let cut_off = || Err(Error::unavailable("its runtime was shut down").into());
            let outcome = outcomes.next().unwrap_or_else(cut_off);
            self.table.apply(&request.key, |lock, cx| lock.answered(request, outcome, cx));
        }
    }
}

fn count_acquires(requests: &[Request]) -> usize {
    requests.iter().filter(|request| request.is_acquire()).count()
}

impl EventSink for Driver {
    fn notice(self: Arc<Self>, notice: Notice) {
        self.apply(&notice.key, |lock, cx| lock.noticed(&notice, cx));
    }

    fn missed_notices(self: Arc<Self>) {
        self.update(|state| state.table.apply_to(LockState::listens, LockState::missed_notices));
    }

    fn server_changed(self: Arc<Self>, is_affected: &dyn Fn(&Key) -> bool) {
        self.update(|state| state.table.server_changed(is_affected));
    }

    fn stake(&self) -> Stake {
        let cx = &mut self.state.lock().table.cx;
        cx.now = cx.config.backend.clock.now();
        cx.stake()
    }

    fn late_grant(self: Arc<Self>, key: &Key, token: &HolderToken) {
        self.apply(key, |lock, cx| lock.disown(token, cx));
    }

    fn is_discarding(&self) -> bool {
        self.state.lock().outbox.cancelled.is_some()
    }

    fn caught_up(&self) {
        if self.state.lock().is_ending() {
            self.progress.notify_all();
        }
    }
}
