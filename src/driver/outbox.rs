//! Decides from which of two runtimes each request leaves.
//!
//! A hop to the background thread and back costs as much as a round trip on a fast link, so first
//! attempts go from the caller's own runtime. That may be blocked or gone at any moment, so
//! renewals, repeats and urgent requests go from the background thread.

use std::mem::take;
use std::sync::{Arc, Weak};

use tokio::runtime::{self, Handle};

use super::under_way::UnderWay;
use crate::backend::{Backend, RunOn};
use crate::protocol::request::Request;
use crate::sync::Mutex;

/// The requests that wait for each dispatcher.
#[derive(Default)]
pub(super) struct Outbox {
    pub requests: [Vec<Request>; 2],
    caller: CallerRuntime,
    /// The batches under way on that runtime.
    pub callers_batches: Option<Weak<Mutex<UnderWay>>>,
    /// While those are being cancelled, their requests.
    pub cancelled: Option<Vec<Request>>,
}

/// One of the application's runtimes at a time has a dispatcher. Callers on others use the
/// background thread's.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum CallerRuntime {
    #[default]
    None,
    Is(runtime::Id),
    Closed,
}

/// What is left to do for posted requests once the driver's lock is let go.
#[derive(Default)]
pub(super) struct Posted {
    pub wakes: [bool; 2],
    pub start_on: Option<Handle>,
    /// Those of the dispatcher on the poster's own runtime, if that is to be woken.
    pub own_batches: Option<Arc<Mutex<UnderWay>>>,
}

impl Outbox {
    pub(super) fn post(&mut self, requests: &mut Vec<Request>, backend: &dyn Backend) -> Posted {
        let mut posted = Posted::default();
        let was_empty = self.requests.each_ref().map(Vec::is_empty);
        let mut here = backend.direct_runtime();
        // An urgent acquire takes the releases before it along, or it would overtake them.
        if requests.iter().any(|request| request.is_urgent) {
            self.redirect();
            here = None;
        }
        if let (CallerRuntime::None, Some(here)) = (self.caller, &here) {
            self.caller = CallerRuntime::Is(here.id());
            posted.start_on = Some(here.clone());
        }
        let has_dispatcher = here.is_some_and(|here| self.caller == CallerRuntime::Is(here.id()));
        for request in requests.drain(..) {
            let is_routine = request.stale_after.is_none() && !request.op.kind().keeps_hold();
            let run_on =
                if has_dispatcher && is_routine { RunOn::Caller } else { RunOn::Background };
            self.requests[run_on as usize].push(request);
        }
        posted.wakes = [0, 1].map(|index| was_empty[index] && !self.requests[index].is_empty());
        if posted.wakes[RunOn::Caller as usize] {
            posted.own_batches = self.callers_batches.as_ref().and_then(Weak::upgrade);
        }
        posted
    }

    /// Leaves all sending to the background thread. Returns the acquires that have not left, which
    /// now need not.
    pub(super) fn close(&mut self) -> Vec<Request> {
        self.leave_caller();
        self.requests[RunOn::Background as usize].extract_if(.., |it| it.is_acquire()).collect()
    }

    /// Leaves all sending to the background thread.
    pub(super) fn leave_caller(&mut self) {
        self.caller = CallerRuntime::Closed;
        self.redirect();
    }

    /// Lets another runtime have the dispatcher, since the one that had it is done.
    pub(super) fn caller_ended(&mut self) {
        self.redirect();
        if self.caller != CallerRuntime::Closed {
            self.caller = CallerRuntime::None;
        }
    }

    fn redirect(&mut self) {
        let stranded = take(&mut self.requests[RunOn::Caller as usize]);
        self.requests[RunOn::Background as usize].extend(stranded);
    }
}
