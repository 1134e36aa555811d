//! Where locks live. The layers above know a backend only by its [`Capabilities`].
//!
//! A backend makes one attempt at each request. Repeats, deadlines and clean-up belong to the
//! lock's state.

pub(crate) mod grace_watch;
pub(crate) mod look_schedule;
mod memory;
pub(crate) mod quorum;
#[cfg(feature = "testing")]
pub(crate) mod scripted;
mod server;
mod steps;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
pub(crate) use memory::Memory;
pub(crate) use quorum::Quorum;
pub use server::Credentials;
pub(crate) use server::{Access, Endpoint, Server, Shared, Topology};
use tokio::runtime::Handle;

use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::protocol::grace::Stake;
use crate::protocol::keys::Key;
use crate::protocol::reply::{Notice, Outcome};
use crate::protocol::request::Request;
use crate::protocol::snapshot::Snapshot;
use crate::protocol::token::HolderToken;

/// Which runtime a call runs on, and so which connection suits it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RunOn {
    /// That of the client's own thread.
    Background,
    /// The application's.
    Caller,
}

/// Whether a client can reach its servers, from [`Client::health`](crate::Client::health).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Health {
    /// The first attempt to connect has yet to end.
    Connecting,
    /// The servers are answering.
    Up,
    /// They are not, and the client keeps trying; or the client is shut down.
    Down,
}

/// The state of one primary, from [`Client::diagnose`](crate::Client::diagnose).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerReport {
    /// Its host and port, or the path of its socket.
    pub address: String,
    /// Why it could not be examined. The fields below then say nothing.
    pub error: Option<Error>,
    /// Whether a message that a script sent to this client arrived. If not, its waiters poll.
    pub can_notify: bool,
    /// Why INFO failed, from which the fields below are read. Locks work without it.
    pub info_error: Option<Error>,
    /// Its `maxmemory-policy`, if INFO gives it.
    pub eviction_policy: Option<String>,
    /// Whether that policy removes held locks once a memory limit is set and reached.
    pub may_evict: bool,
    /// Whether it uses 90 % of its memory limit or more. If it also may evict, it grants no lock
    /// without [`allow_eviction`](crate::ClientBuilder::allow_eviction).
    pub is_nearly_full: bool,
    /// How many replicas are connected to it, if INFO says.
    pub replicas: Option<u32>,
    /// Whether it keeps an append-only file, without which a restart forgets held locks. It is
    /// `None` if INFO is denied or does not say.
    pub append_only: Option<bool>,
    /// How much is left of its [grace](crate::ClientBuilder::recovery_grace), if one is running.
    pub grace_left: Option<Duration>,
}

/// How backends differ.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capabilities {
    /// The clock by which its leases run out.
    pub clock: Clock,
    /// A hold ends unless it is renewed.
    pub needs_renewal: bool,
    /// It orders waiters. One that does not is asked only for what no local guard stands against.
    pub has_queue: bool,
    /// A hand-over message is a grant. Otherwise it is a hint to ask again.
    pub trusts_hand_over: bool,
    /// It can ask a holder to stop lingering.
    pub can_recall: bool,
    /// Each lock lives in one place, which conversions, permits and records of jobs rely on.
    pub is_atomic: bool,
    pub writes: Writes,
}

/// How a backend runs a guard's data commands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Writes {
    Immediate,
    /// It answers once replicas have them.
    Replicated,
    /// It cannot, for this reason.
    Unsupported(&'static str),
}

impl Capabilities {
    /// Those of a deployment in which each lock has one primary.
    pub(crate) const ONE_PRIMARY: Self = Self {
        clock: Clock::System,
        needs_renewal: true,
        has_queue: true,
        trusts_hand_over: true,
        can_recall: true,
        is_atomic: true,
        writes: Writes::Immediate,
    };
}

#[async_trait]
pub(crate) trait Backend: Send + Sync {
    fn capabilities(&self) -> Capabilities;

    /// Tries requests of one kind and shard once, and gives an outcome for each.
    async fn call(&self, requests: &[Request], run_on: RunOn) -> Vec<Outcome>;

    /// Serves any requests on the spot, if that needs no waiting. It is called under the driver's
    /// lock.
    fn call_now(&self, _requests: &[Request]) -> Option<Vec<Outcome>> {
        None
    }

    /// Requests can share a call only if this is the same for their keys.
    fn shard(&self, _key: &Key) -> u16 {
        0
    }

    /// Whether one call can reach only the keys of one hash slot.
    fn is_sharded(&self) -> bool {
        false
    }

    /// The current runtime, if calls are better made on it than on the background thread.
    fn direct_runtime(&self) -> Option<Handle> {
        None
    }

    /// Whether a server that seems to be up has yet to answer, perhaps a call that was decided
    /// without it. It is called under the driver's lock.
    fn has_stragglers(&self) -> bool {
        false
    }

    /// Connects, to find out now whether calls can work.
    async fn connect(&self) -> Result<()> {
        Ok(())
    }

    /// Does no I/O.
    fn health(&self) -> Health {
        Health::Up
    }

    /// Takes note that a call about `key` has ended as `Unavailable`, which `health` should show
    /// before the next heartbeat does.
    fn call_failed(&self, _key: &Key) {}

    /// How long the latest plain command took to be answered, if one has been timed.
    fn round_trip(&self) -> Option<Duration> {
        None
    }

    /// The keys that may be held locks, in any order and perhaps repeated.
    async fn scan(&self) -> Result<Vec<Key>>;

    /// All of a lock that is too crowded for one request.
    async fn read_in_steps(&self, key: &Key) -> Result<Snapshot> {
        let call = |request| async move { self.call(&[request], RunOn::Background).await };
        steps::read(key, self.capabilities().clock, call).await
    }

    async fn diagnose(&self) -> Result<Vec<ServerReport>> {
        Ok(Vec::new())
    }

    /// Lets go of every connection.
    fn disconnect(&self) {}
}

/// Where a backend reports what no call is waiting for.
pub(crate) trait EventSink: Send + Sync {
    fn notice(self: Arc<Self>, notice: Notice);

    /// A subscription broke or a server changed, so waiters should ask again, and no hold may linger.
    fn missed_notices(self: Arc<Self>);

    /// The server of the locks that `is_affected` picks may have lost data, so holds are reclaimed.
    fn server_changed(self: Arc<Self>, is_affected: &dyn Fn(&Key) -> bool);

    fn stake(&self) -> Stake;

    /// A server may have granted or queued `token` after its request was decided without it.
    fn late_grant(self: Arc<Self>, key: &Key, token: &HolderToken);

    /// Whether the client is cancelling requests so that those not yet written never are.
    fn is_discarding(&self) -> bool {
        false
    }

    /// [`Backend::has_stragglers`] may have turned false.
    fn caught_up(&self) {}
}
