//! What all the connections of one client have in common.

use std::sync::Weak;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::backend::EventSink;
use crate::background::BackgroundHandle;
use crate::error::{Error, Result};
use crate::protocol::grace::Stake;
use crate::protocol::keys::Namespace;
use crate::sync::Mutex;
use crate::telemetry::Reporter;

pub(crate) struct Shared {
    pub background: BackgroundHandle,
    pub events: Weak<dyn EventSink>,
    pub reporter: Reporter,
    pub names: Namespace,
    pub client_id: String,
    /// Names the servers in messages.
    pub description: String,
    pub response_timeout: Duration,
    /// With zero, the client keeps no grace.
    pub grace: Duration,
    pub min_replicas: u32,
    /// For how long a server that has evicted a key grants nothing. `None` allows eviction.
    pub eviction_remembered: Option<Duration>,
    pub warned_of_eviction: AtomicBool,
    /// The run ids of a quorum's servers.
    pub voters: Mutex<Vec<String>>,
}

impl Shared {
    pub(super) async fn in_time<T>(&self, future: impl Future<Output = T>) -> Result<T> {
        self.background.timeout(self.response_timeout, future).await.ok_or_else(Error::silence)
    }

    pub(super) fn stake(&self) -> Stake {
        self.events.upgrade().map_or(Stake::None, |events| events.stake())
    }

    pub(super) fn missed_notices(&self) {
        if let Some(events) = self.events.upgrade() {
            events.missed_notices();
        }
    }
}
