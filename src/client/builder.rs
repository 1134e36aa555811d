//! A client's options.

use std::fmt::{self};
use std::time::Duration;

use crate::backend::Access;
use crate::clock::FOREVER;
use crate::error::{Error, Result};
use crate::limits::{self, check_count};
use crate::protocol::grace::DEFAULT_GRACE;
use crate::protocol::keys::Namespace;
use crate::state::LeaseOptions;

/// The options of a [`Client`](crate::Client). A bad one gives
/// [`Invalid`](crate::ErrorKind::Invalid) when it connects.
///
/// ```no_run
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> redlatch::Result<()> {
/// let client = redlatch::Client::builder()
///     .prefix("shop:lock:")
///     .lease(Duration::from_secs(10))
///     .connect("redis://cache.internal")
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "a builder does nothing until it connects"]
pub struct ClientBuilder {
    pub(super) names: Namespace,
    pub(super) lease_options: LeaseOptions,
    pub(super) turn: Option<Duration>,
    pub(super) response_timeout: Duration,
    pub(super) outage_limit: Duration,
    pub(crate) grace: Duration,
    pub(super) min_replicas: u32,
    pub(super) allows_eviction: bool,
    pub(super) label: String,
    pub(super) lazy: bool,
    pub(super) access: Access,
    pub(super) sentinel_access: Access,
}

impl Default for ClientBuilder {
    fn default() -> Self {
        Self {
            names: Namespace::new(b"lock:"),
            lease_options: LeaseOptions::renewed(Duration::from_secs(30)),
            turn: None,
            response_timeout: Duration::from_secs(2),
            outage_limit: Duration::from_secs(15),
            grace: DEFAULT_GRACE,
            min_replicas: 0,
            allows_eviction: false,
            label: format!("{}:{}", gethostname::gethostname().display(), std::process::id()),
            lazy: false,
            access: Access::default(),
            sentinel_access: Access::default(),
        }
    }
}

impl ClientBuilder {
    /// What every key and channel starts with: `lock:` unless set, and at most 1,024 bytes.
    /// Clients share locks only if they share the prefix.
    ///
    /// A hash tag in it, as in `{app}:`, puts all locks in one slot of a cluster.
    pub fn prefix(mut self, prefix: impl AsRef<[u8]>) -> Self {
        self.names = Namespace::new(prefix.as_ref());
        self
    }

    /// The [lease](crate::Mutex::with_lease) of handles that set none: 30 s unless set.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease_options.lease = lease;
        self
    }

    /// For how long after a grant the client may pass a lock among its own tasks, with no I/O and
    /// ahead of other clients. Zero gives strict order between clients, at one round trip for each
    /// grant.
    ///
    /// Unless this is set, a turn admits anyone for 2 ms, and after that, up to 50 ms, only the
    /// tasks that were already waiting at the grant. If other clients' calls have time limits, it is
    /// shortened so that the whole queue's turns take a quarter of the shortest limit. It stays at
    /// 2 ms if the server's queue has more than 128 entries.
    pub fn turn(mut self, turn: Duration) -> Self {
        self.turn = Some(turn.min(FOREVER));
        self
    }

    /// How long a connection may take to open or to answer before it is replaced: 2 s unless set,
    /// and at least 1 ms.
    pub fn response_timeout(mut self, timeout: Duration) -> Self {
        self.response_timeout = timeout.min(FOREVER);
        self
    }

    /// How long a waiting call bears with a server that is away: 15 s unless set, and at least 1
    /// ms.
    pub fn outage_limit(mut self, limit: Duration) -> Self {
        self.outage_limit = limit.min(FOREVER);
        self
    }

    /// For how long a server grants nothing after it has restarted, been replaced or been emptied,
    /// so that living holders can reclaim their locks: 2 s unless set, and at most 30 days. The
    /// first use of a server looks the same.
    ///
    /// [`lock`](crate::Mutex::lock) waits a grace out. Connecting and
    /// [`try_lock`](crate::Mutex::try_lock) wait out one of the default length, and any other wait
    /// that ends in it gives [`Recovering`](crate::ErrorKind::Recovering).
    ///
    /// A holder that is frozen or cut off for the whole grace cannot reclaim. A grace as long as
    /// the longest lease keeps others out until such a holder's deadline too.
    ///
    /// Zero turns the grace and reclaiming off. That suits a test suite that starts a server for
    /// each test, and is unsafe elsewhere, also for the other clients of the same locks.
    pub fn recovery_grace(mut self, grace: Duration) -> Self {
        self.grace = grace;
        self
    }

    /// How many replicas must have a grant or a renewal before it counts, so that a failover to
    /// one of them keeps the lock: none unless set.
    ///
    /// A grant that they do not confirm within half the response timeout is undone, and gives
    /// [`NotReplicated`](crate::ErrorKind::NotReplicated).
    pub fn min_replicas(mut self, replicas: u32) -> Self {
        self.min_replicas = replicas;
        self
    }

    /// Takes locks even on a server that is about to evict keys, which can give a lock two holders.
    /// It is for locks that only save work.
    ///
    /// Otherwise a new lock is [`Refused`](crate::ErrorKind::Refused) by a server whose policy may
    /// evict, if that uses 90 % of its memory or has evicted a key within the last
    /// [`lease`](Self::lease).
    pub fn allow_eviction(mut self) -> Self {
        self.allows_eviction = true;
        self
    }

    /// How [`inspect`](crate::Client::inspect) shows this client: its host and process id unless
    /// set. It is 1 to 256 bytes with no control characters.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.label = label.into();
        self
    }

    /// Makes connecting succeed while the server is down. Calls fail until it is up.
    pub fn lazy(mut self) -> Self {
        self.lazy = true;
        self
    }

    pub(super) fn check(&self) -> Result<()> {
        self.names.check()?;
        self.lease_options.check()?;
        limits::check_grace(self.grace)?;
        check_count("the label's length in bytes", self.label.len(), limits::LABEL_BYTES)?;
        if self.label.contains(char::is_control) {
            return Err(Error::invalid("the label must have no control characters"));
        }
        if self.response_timeout.min(self.outage_limit) < Duration::from_millis(1) {
            return Err(Error::invalid(
                "the response timeout and the outage limit must be at least 1 ms",
            ));
        }
        Ok(())
    }
}

/// Leaves out credentials and keys.
impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("prefix", &String::from_utf8_lossy(self.names.prefix()))
            .field("lease", &self.lease_options.lease)
            .field("label", &self.label)
            .finish_non_exhaustive()
    }
}
