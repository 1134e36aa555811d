//! The settings that a handle carries, and acquisition under them.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use super::array::OpenArray;
use super::client::ClientInner;
use super::guard::{Acquisition, RawGuard};
use crate::error::{ErrorKind, Result};
use crate::limits::{self, check_count};
use crate::owner::{Owner, RequestId};
use crate::protocol::keys::Key;
use crate::protocol::request::Mode;
use crate::protocol::token::Permits;
use crate::state::{
    AcquireSpec, Context, GuardState, HoldSpec, LeaseOptions, LockState, WaitPolicy,
};

#[derive(Clone)]
pub(crate) struct HandleOptions {
    pub client: Arc<ClientInner>,
    pub lease: LeaseOptions,
    pub owner: Option<Owner>,
    /// Takes the place of the owner's.
    pub request_id: Option<RequestId>,
    /// The array that its locks are segments of.
    pub array: Option<Arc<OpenArray>>,
}

/// What to take of a lock.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    Read,
    Write,
    Permits(Permits),
}

impl Access {
    pub(crate) fn mode(self) -> Mode {
        match self {
            Self::Read => Mode::Read,
            Self::Write => Mode::Write,
            Self::Permits(_) => Mode::Permit,
        }
    }
}

impl HandleOptions {
    /// The same for a primitive that never nests. An owner's name still shows as the request id.
    pub(crate) fn without_owner(&self) -> Self {
        Self { owner: None, request_id: self.request_id().cloned(), ..self.clone() }
    }

    /// The same for a primitive whose every holder needs a grant of its own from the server.
    pub(crate) fn without_turns(&self) -> Self {
        Self { lease: LeaseOptions { takes_turns: false, ..self.lease }, ..self.without_owner() }
    }

    /// What to ask a lock's state for, if the settings are within their limits.
    pub(crate) fn spec(&self, access: Access) -> Result<AcquireSpec> {
        self.client.check()?;
        self.lease.check()?;
        let request_id = self.request_id().cloned();
        let length = request_id.as_ref().map_or(0, |id| id.len());
        check_count("a request id's length in bytes", length, limits::REQUEST_ID_BYTES)?;
        let permits = if let Access::Permits(permits) = access { Some(permits) } else { None };
        let hold = HoldSpec { mode: access.mode(), options: self.lease, permits };
        Ok(AcquireSpec { hold, owner: self.owner.clone(), request_id })
    }

    /// Has the lock's state start an acquisition. Returns that, and the time.
    pub(crate) fn begin(
        &self,
        key: &Key,
        access: Access,
        start: impl FnOnce(&mut LockState, AcquireSpec, &mut Context) -> Arc<GuardState>,
    ) -> Result<(Acquisition, Instant)> {
        let begun = self.spec(access).and_then(|spec| {
            self.client.driver.begin(key, |lock, cx| (start(lock, spec, cx), cx.now))
        });
        let (state, since) = begun.map_err(|error| error.about(key))?;
        Ok((Acquisition::new(&self.client, key, state), since))
    }

    /// Gives `None` if the lock stays busy for longer than `policy` allows.
    pub(crate) async fn acquire(
        &self,
        key: &Result<Key>,
        access: Access,
        policy: WaitPolicy,
    ) -> Result<Option<RawGuard>> {
        let take = || self.take_guard(key, access, policy);
        let Some(array) = &self.array else { return take().await };
        Box::pin(array.vouch_for(&self.client, policy, take(), std::slice::from_ref)).await
    }

    async fn take_guard(
        &self,
        key: &Result<Key>,
        access: Access,
        mut policy: WaitPolicy,
    ) -> Result<Option<RawGuard>> {
        // A lock that is passed on with no I/O must not let a loop starve the runtime.
        tokio::task::coop::consume_budget().await;
        let key = key.as_ref().map_err(Clone::clone)?;
        loop {
            let (acquisition, since) =
                self.begin(key, access, |lock, spec, cx| lock.enter(spec, policy, cx))?;
            match acquisition.granted(access.mode(), since).await {
                Err(error) if error.kind() == ErrorKind::Lost => {
                    policy = policy.less(self.client.now() - since)
                }
                outcome => return outcome,
            }
        }
    }

    /// Waits for as long as the lock is busy.
    pub(crate) async fn wait_for(&self, key: &Result<Key>, access: Access) -> Result<RawGuard> {
        loop {
            if let Some(guard) = self.acquire(key, access, WaitPolicy::Forever).await? {
                return Ok(guard);
            }
        }
    }

    pub(crate) async fn is_locked(&self, key: &Result<Key>) -> Result<bool> {
        Ok(self.client.peek(&key.clone()?, false).await?.is_some())
    }

    fn request_id(&self) -> Option<&RequestId> {
        self.request_id.as_ref().or_else(|| self.owner.as_ref()?.request_id())
    }
}

impl fmt::Debug for HandleOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HandleOptions")
            .field("server", &self.client.description)
            .field("lease", &self.lease)
            .field("owner", &self.owner)
            .field("request_id", &self.request_id)
            .finish()
    }
}

/// The `with_` methods of a handle that has `options`: those of every handle, and any of `owner`
/// and `linger` that are named.
macro_rules! option_methods {
    ($($extra:ident),*) => {
        /// This handle with a lease of 50 ms to 30 days, which is renewed for as long as a guard
        /// lives.
        ///
        /// The lease is how long a holder that dies keeps others out, and how long one that lives
        /// can be cut off from the server.
        #[must_use = "this returns a changed copy of the handle"]
        pub fn with_lease(&self, lease: std::time::Duration) -> Self {
            let mut handle = self.clone();
            (handle.options.lease.lease, handle.options.lease.renewed) = (lease, true);
            handle
        }

        /// This handle with a lease that is not renewed: a hold is lost that long after its grant.
        #[must_use = "this returns a changed copy of the handle"]
        pub fn with_fixed_lease(&self, lease: std::time::Duration) -> Self {
            let mut handle = self.with_lease(lease);
            handle.options.lease.renewed = false;
            handle
        }

        /// This handle with a lease that does not reach past `max_hold` after the grant, so that a
        /// holder that hangs cannot keep the lock for ever. Guards that nest in the hold end with it.
        #[must_use = "this returns a changed copy of the handle"]
        pub fn with_max_hold(&self, max_hold: std::time::Duration) -> Self {
            let mut handle = self.clone();
            handle.options.lease.max_hold = Some(max_hold);
            handle
        }

        /// This handle with an id of at most 1,024 bytes, which
        /// [`inspect`](crate::Client::inspect) shows for its guards and waiters.
        ///
        /// The id is for people to read, and costs next to nothing. Unlike a
        /// [named owner](crate::Owner::named), whose id it replaces, it lets nothing nest.
        #[must_use = "this returns a changed copy of the handle"]
        pub fn with_request_id(&self, id: impl Into<String>) -> Self {
            let mut handle = self.clone();
            handle.options.request_id = Some(std::sync::Arc::new(id.into()));
            handle
        }

        $(option_methods!(@$extra);)*
    };
    (@owner) => {
        /// This handle acting for an [`Owner`](crate::Owner), whose acquisitions nest.
        #[must_use = "this returns a changed copy of the handle"]
        pub fn with_owner(&self, owner: &crate::owner::Owner) -> Self {
            let mut handle = self.clone();
            handle.options.owner = Some(owner.clone());
            handle
        }
    };
    (@linger) => {
        /// This handle with holds that the client keeps for up to `linger`, at most 10 s, after
        /// their last guard goes. Its next acquisition of the same kind then needs no I/O.
        ///
        /// Use it for a lock that one process mostly takes again, or that many read and few write.
        /// Any other client's attempt ends the lingering within two round trips, and a `try_` call
        /// allows for that. Clients other than redlatch cannot ask for the lock back, and may starve.
        ///
        /// It has no effect with a fixed lease, a maximum hold or a quorum, or where the server's
        /// messages do not reach the client.
        #[must_use = "this returns a changed copy of the handle"]
        pub fn with_linger(&self, linger: std::time::Duration) -> Self {
            let mut handle = self.clone();
            handle.options.lease.linger = linger;
            handle
        }
    };
}
pub(crate) use option_methods;
