//! Notices when hand-over messages do not arrive, so that waiters poll for them.
//!
//! A waiter that hears nothing asks again only once a second. There are three ways to find out
//! that it should ask sooner:
//!
//! | What is wrong | How it shows |
//! |---|---|
//! | The server does not deliver a script's messages | the trial message does not arrive |
//! | This client may not publish, so others probably may not | the trial message is denied |
//! | The releasing client's user may not publish | a waiter finds a grant that was made long ago |
//!
//! A writer's fence tells when it was granted. A share has the fence of the first that came, so
//! it counts as unannounced if it was granted before its request, and no message has come lately.

use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use crate::clock::Clock;
use crate::protocol::reply::Reply;
use crate::protocol::request::{Mode, Op, Request, Wait};
use crate::sync::Mutex;

/// A grant that had waited this long when its owner asked cannot have been announced.
const UNANNOUNCED: Duration = Duration::from_millis(250);

/// A message that came this long before a request may be what caused it.
const LATELY: Duration = Duration::from_secs(1);

/// How long waiters poll after such a grant, before they rely on messages again.
const POLLING_SPELL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Polling {
    /// The server does not deliver a script's messages as RESP3 pushes, so nothing may subscribe.
    pub loses_messages: AtomicBool,
    /// The latest trial message was refused.
    pub cannot_publish: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// An instant, and a time in microseconds that the server's clock had reached by then.
    server_clock: Option<(Instant, u64)>,
    polls_until: Option<Instant>,
    /// When a request left that found a share granted. The message may still be on its way.
    share_found_at: Option<Instant>,
}

impl Polling {
    /// Learns from the reply to a subscribed waiter, and has the waiter poll if messages are not to
    /// be relied on. The client stays subscribed, since some releasing clients may publish.
    /// `heard_at` is when the latest message came.
    pub(super) fn review(
        &self,
        request: &Request,
        reply: &mut Reply,
        was_granted_before: bool,
        heard_at: Option<Instant>,
    ) {
        let Op::Acquire { wait, mode, .. } = request.op else { return };
        let was_in_queue = matches!(wait, Wait::Again { place } if place > 0);
        match reply {
            Reply::Busy(busy) => {
                let (mut state, now) = (self.state.lock(), Clock::System.now());
                // A new place in the queue is the server's time, as a fence is.
                if !was_in_queue && busy.place > 0 {
                    state.server_clock = Some((now, busy.place));
                }
                state.share_found_at.take_if(|found| {
                    heard_at.is_some_and(|at| *found < at + LATELY) || *found + POLLING_SPELL <= now
                });
                busy.poll |= state.polls_until > Some(now) || state.share_found_at.is_some();
            }
            // A repeat may find the grant of its own first attempt.
            Reply::Granted(fence, ..)
                if was_in_queue && was_granted_before && request.stale_after.is_none() =>
            {
                let mut state = self.state.lock();
                let asked_at = state.server_time(request.sent).unwrap_or(0);
                if mode != Mode::Write {
                    state.share_found_at = Some(request.sent);
                } else if Duration::from_micros(asked_at.saturating_sub(*fence)) > UNANNOUNCED {
                    state.polls_until = Some(request.sent + POLLING_SPELL);
                }
            }
            _ => {}
        }
    }
}

impl State {
    /// A time that the server's clock had reached at `instant`, even if it runs a little slow.
    fn server_time(&self, instant: Instant) -> Option<u64> {
        let (then, micros) = self.server_clock.filter(|(then, _)| *then <= instant)?;
        let since = instant - then;
        Some(micros.saturating_add((since - since / 1000).as_micros() as u64))
    }
}
