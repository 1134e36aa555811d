//! What a client reports.

use std::time::Duration;

use crate::error::Error;
use crate::protocol::keys::Key;

#[derive(Clone, Debug)]
pub(crate) enum Event {
    Contended {
        key: Key,
    },
    Granted {
        key: Key,
        fence: i64,
        waited: Duration,
    },
    Released {
        key: Key,
        held: Duration,
    },
    /// A call for many locks ran out of time while it waited for this one.
    GaveUp {
        key: Key,
    },
    RenewalFailed {
        key: Key,
        error: Error,
    },
    Lost {
        key: Key,
        cause: &'static str,
    },
    /// A job's work is done, and its caller is not told that the record may be missing.
    NotRecorded {
        key: Key,
        error: Error,
    },
    Reconnecting {
        server: String,
    },
    GraceBegan {
        server: String,
        left: Duration,
    },
    /// Every hold that was in doubt after a server's change has been reclaimed, lost or released.
    Recovered {
        reclaimed: u64,
        lost: u64,
    },
    MayEvict {
        server: String,
        policy: String,
    },
    /// The client's background thread has died.
    Broken,
}

/// How many events were dropped because the subscriber or the recorder fell behind.
pub(super) fn count_dropped(_count: u64) {
    #[cfg(feature = "metrics")]
    metrics::counter!("redlatch_events_dropped_total").increment(_count);
}
