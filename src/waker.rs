//! Keeps the application's wakers off a client's background thread.
//!
//! A waker is the application's code, and could block or panic, so the background thread has
//! another thread call it. For a waiter in a tokio task, a task on the same runtime does: that
//! runtime's thread has to wake up anyway, so a hand-over takes no extra thread switch. If there is
//! no such runtime, or it does not run, one of a few spare threads does.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem::{replace, take};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use tokio::runtime::Handle;

use crate::sync::Mutex;

/// So many wakers would have to block at once to hold up another.
const THREADS: usize = 8;

/// How long a waiter's runtime has to call a waker. The waiter itself may be blocking it.
const PATIENCE: Duration = Duration::from_millis(5);

static ALL_ARE_TRUSTED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Set on a background thread.
    static DEFERRED: RefCell<Option<Arc<Mutex<Deferred>>>> = const { RefCell::new(None) };
    /// The data of the waker of this crate's `block_on`, while that polls.
    pub(crate) static BLOCKING_WAKER: Cell<Option<*const ()>> = const { Cell::new(None) };
}

#[derive(Default)]
struct Deferred {
    /// Left to their waiters' runtimes, oldest first.
    relayed: Vec<Arc<Foreign>>,
    /// Left to the spare threads.
    queued: VecDeque<Arc<Foreign>>,
    threads: usize,
}

struct Foreign {
    /// Taken by the first thread to call it.
    waker: Mutex<Option<Waker>>,
    runtime: Option<Handle>,
}

impl Foreign {
    fn call(&self) {
        let waker = self.waker.lock().take();
        let _ = catch_unwind(AssertUnwindSafe(move || waker.map(Waker::wake)));
    }
}

impl Wake for Foreign {
    fn wake(self: Arc<Self>) {
        let Ok(Some(deferred)) = DEFERRED.try_with(|deferred| deferred.borrow().clone()) else {
            return self.call();
        };
        let Some(runtime) = &self.runtime else {
            return queue(self, &deferred);
        };
        let this = self.clone();
        runtime.spawn(async move { this.call() });
        let mut state = deferred.lock();
        state.relayed.push(self);
        if state.relayed.len() == 1 {
            drop(state);
            tokio::spawn(queue_overdue(deferred));
        }
    }
}

/// Gives the spare threads each relayed waker that its runtime has not called in time.
async fn queue_overdue(deferred: Arc<Mutex<Deferred>>) {
    loop {
        let count = deferred.lock().relayed.len();
        tokio::time::sleep(PATIENCE).await;
        let due: Vec<_> = deferred.lock().relayed.drain(..count).collect();
        let overdue = due.into_iter().filter(|foreign| foreign.waker.lock().is_some());
        overdue.for_each(|foreign| queue(foreign, &deferred));
        if deferred.lock().relayed.is_empty() {
            return;
        }
    }
}

fn queue(foreign: Arc<Foreign>, deferred: &Arc<Mutex<Deferred>>) {
    let mut state = deferred.lock();
    state.queued.push_back(foreign);
    if state.threads < THREADS {
        state.threads += 1;
        drop(state);
        // This panics if the system has no thread to give, and a late wake beats none.
        let shared = deferred.clone();
        let spawn = || tokio::task::spawn_blocking(move || call_queued(&shared));
        if catch_unwind(AssertUnwindSafe(spawn)).is_err() {
            call_queued(deferred);
        }
    }
}

fn call_queued(deferred: &Mutex<Deferred>) {
    loop {
        let mut state = deferred.lock();
        let Some(foreign) = state.queued.pop_front() else {
            state.threads = state.threads.saturating_sub(1);
            return;
        };
        drop(state);
        foreign.call();
    }
}

/// Runs a background thread's `main` future, and defers the foreign wakers that the thread calls.
pub(crate) async fn deferring(main: impl Future) {
    let deferred = Arc::<Mutex<Deferred>>::default();
    DEFERRED.set(Some(deferred.clone()));
    main.await;
    // The runtime is about to stop, and would drop the jobs that it has not started.
    DEFERRED.take();
    let relayed = take(&mut deferred.lock().relayed);
    relayed.iter().for_each(|foreign| foreign.call());
    call_queued(&deferred);
}

/// Has background threads call every waker themselves.
pub(crate) fn trust_all() {
    ALL_ARE_TRUSTED.store(true, Relaxed);
}

/// Whether this is a client's background thread.
pub(crate) fn is_background_thread() -> bool {
    DEFERRED.try_with(|deferred| deferred.borrow().is_some()).unwrap_or(false)
}

/// Awaits something that a background thread brings about. It is no `async fn`, which would keep
/// two copies of `future`, and make every call's future that much larger to move.
pub(crate) fn shielded<F: Future + Unpin>(mut future: F) -> impl Future<Output = F::Output> {
    let mut has_waited = false;
    poll_fn(move |cx| {
        if BLOCKING_WAKER.get() == Some(cx.waker().data()) || ALL_ARE_TRUSTED.load(Relaxed) {
            return Pin::new(&mut future).poll(cx);
        }
        // A future that has been woken is usually ready, and then needs no waker.
        if replace(&mut has_waited, true)
            && let Poll::Ready(output) =
                Pin::new(&mut future).poll(&mut Context::from_waker(Waker::noop()))
        {
            return Poll::Ready(output);
        }
        let runtime = tokio::task::try_id().and_then(|_| Handle::try_current().ok());
        let foreign = Foreign { waker: Mutex::new(Some(cx.waker().clone())), runtime };
        Pin::new(&mut future).poll(&mut Context::from_waker(&Arc::new(foreign).into()))
    })
}
