//! The channels on which a connection hears of hand-overs. Each is left soon after its last use.
//!
//! A connection's first subscription travels with a script that publishes a trial message. Kvrocks
//! delivers that as if it were a reply, after which every reply would go to the wrong request. So
//! until the message has arrived as a push, no reply on the connection is believed.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use ahash::AHashMap;
use tokio::sync::SetOnce;

use super::fault::Fault;
use super::joint::JointTask;
use super::wire::Via;
use crate::clock::Clock;
use crate::error::Error;
use crate::sync::Mutex;

/// Longer than a waiter's refresh, which counts as a use.
const LINGER: Duration = Duration::from_millis(2500);

pub(super) const TRIAL_MESSAGE: &[u8] = b"trial";

#[derive(Default)]
pub(super) struct Subscriptions {
    state: Mutex<State>,
    pub trial: JointTask<()>,
    pub trial_message: SetOnce<()>,
    /// Set while a trial message is under way, and for good if it did not arrive as a push.
    pub replies_may_be_shifted: AtomicBool,
}

#[derive(Default)]
struct State {
    /// With the time of the last use or, for `Polling`, of the refusal.
    channels: AHashMap<Vec<u8>, (Via, Instant)>,
    is_swept: bool,
    notice_heard_at: Option<Instant>,
}

impl Subscriptions {
    /// How `channel` is heard, if that is settled. Counts as a use.
    pub(super) fn touch(&self, channel: &[u8]) -> Option<Via> {
        let mut state = self.state.lock();
        let (via, used) = state.channels.get_mut(channel)?;
        if *via != Via::Polling {
            *used = Instant::now();
        }
        Some(*via)
    }

    /// Returns whether the caller must start a sweep, since none is running.
    pub(super) fn insert(&self, channel: &[u8], via: Via) -> bool {
        let mut state = self.state.lock();
        state.channels.insert(channel.to_vec(), (via, Instant::now()));
        !std::mem::replace(&mut state.is_swept, true)
    }

    /// Removes the idle channels, and says whether the sweep must end, since no other is left.
    pub(super) fn take_idle(&self) -> (Vec<(Vec<u8>, Via)>, bool) {
        let mut state = self.state.lock();
        let idle = state.channels.extract_if(|_, (_, used)| used.elapsed() > LINGER);
        let idle = idle.map(|(channel, (via, _))| (channel, via)).collect();
        state.is_swept = !state.channels.is_empty();
        (idle, !state.is_swept)
    }

    /// Returns whether the channel was in use.
    pub(super) fn remove(&self, channel: &[u8]) -> bool {
        self.state.lock().channels.remove(channel).is_some()
    }

    /// Returns whether any channel was in use.
    pub(super) fn clear(&self) -> bool {
        !std::mem::take(&mut self.state.lock().channels).is_empty()
    }

    pub(super) fn received_notice(&self) {
        self.state.lock().notice_heard_at = Some(Clock::System.now());
    }

    /// When the latest notice came.
    pub(super) fn notice_heard_at(&self) -> Option<Instant> {
        self.state.lock().notice_heard_at
    }

    /// Takes a message that is no notice.
    pub(super) fn received_other(&self, message: &[u8]) {
        if message == TRIAL_MESSAGE {
            let _ = self.trial_message.set(());
        }
    }

    /// Fails if a reply that has just come may be another request's.
    pub(super) async fn check_reply_order(&self) -> Result<(), Fault> {
        while self.replies_may_be_shifted.load(SeqCst) {
            self.trial.result().await;
            if !self.trial.is_running() && self.replies_may_be_shifted.load(SeqCst) {
                return Err(shifted_replies());
            }
        }
        Ok(())
    }
}

pub(super) fn shifted_replies() -> Fault {
    Fault::broken(Error::unavailable("the server's messages are not RESP3 pushes"))
}
