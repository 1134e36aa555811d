//! The settings that a handle carries, and acquisition under them.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use crate::error::{ErrorKind, Result};
use crate::guard::{Entry, Held};
use crate::keys::Key;
use crate::lease::{Permit, Terms};
use crate::limits::{self, check_count};
use crate::owner::Owner;
use crate::queue::{Context, Patience, Queue, Want};
use crate::request::Mode;
use crate::session::Session;

#[derive(Clone)]
pub(crate) struct Scope {
    pub session: Arc<Session>,
    pub terms: Terms,
    pub owner: Option<Owner>,
}

impl Scope {
    /// What to ask the queue for, if the settings are within their limits.
    pub(crate) fn want(&self, mode: Mode) -> Result<Want> {
        self.session.options.clone()?;
        self.terms.check()?;
        let request_id = self.owner.as_ref().and_then(Owner::request_id).unwrap_or_default();
        check_count("a request id's length in bytes", request_id.len(), limits::REQUEST_ID_BYTES)?;
        Ok(Want { mode, terms: self.terms, owner: self.owner.clone() })
    }

    /// Has the lock's queue start an acquisition. Returns its entry, and the time.
    pub(crate) fn begin(
        &self,
        key: &Key,
        mode: Mode,
        start: impl FnOnce(&mut Queue, Want, &mut Context) -> Arc<Permit>,
    ) -> Result<(Entry, Instant)> {
        let begun = self.want(mode).and_then(|want| {
            self.session.engine.begin(key, |queue, cx| (start(queue, want, cx), cx.now))
        });
        let (permit, since) = begun.map_err(|error| error.about(key))?;
        Ok((Entry::new(&self.session, key, permit), since))
    }

    /// Gives `None` if the lock stays busy for longer than `patience`.
    pub(crate) async fn acquire(
        &self,
        key: &Result<Key>,
        mode: Mode,
        mut patience: Patience,
    ) -> Result<Option<Held>> {
        // A lock that is passed on with no I/O must not let a loop starve the runtime.
        tokio::task::coop::consume_budget().await;
        let key = key.as_ref().map_err(Clone::clone)?;
        loop {
            let (entry, since) =
                self.begin(key, mode, |queue, want, cx| queue.enter(want, patience, cx))?;
            match entry.held(mode, since).await {
                Err(error) if error.kind() == ErrorKind::Lost => {
                    patience = patience.less(self.session.now() - since)
                }
                outcome => return outcome,
            }
        }
    }

    /// Waits for as long as the lock is busy.
    pub(crate) async fn wait_for(&self, key: &Result<Key>, mode: Mode) -> Result<Held> {
        loop {
            if let Some(held) = self.acquire(key, mode, Patience::Forever).await? {
                return Ok(held);
            }
        }
    }

    pub(crate) async fn is_locked(&self, key: &Result<Key>) -> Result<bool> {
        Ok(!self.session.inspect(&key.clone()?).await?.holders.is_empty())
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope")
            .field("server", &self.session.description)
            .field("terms", &self.terms)
            .field("owner", &self.owner)
            .finish()
    }
}

/// The `with_` methods of a handle that has a `scope`.
macro_rules! scope_methods {
    () => {
        /// This handle with a lease of 50 ms to 30 days, which is renewed for as long as a guard
        /// lives.
        ///
        /// The lease is how long a holder that dies keeps others out, and how long one that lives
        /// can be cut off from the server.
        #[must_use = "this returns a changed copy of the handle"]
        pub fn with_lease(&self, lease: std::time::Duration) -> Self {
            let mut handle = self.clone();
            (handle.scope.terms.lease, handle.scope.terms.renewed) = (lease, true);
            handle
        }

        /// This handle with a lease that is not renewed: a hold is lost that long after its grant.
        #[must_use = "this returns a changed copy of the handle"]
        pub fn with_fixed_lease(&self, lease: std::time::Duration) -> Self {
            let mut handle = self.with_lease(lease);
            handle.scope.terms.renewed = false;
            handle
        }

        /// This handle with a lease that is renewed, but not past `max_hold` after the grant, so
        /// that a holder that hangs cannot keep the lock for ever.
        #[must_use = "this returns a changed copy of the handle"]
        pub fn with_max_hold(&self, max_hold: std::time::Duration) -> Self {
            let mut handle = self.with_lease(self.scope.terms.lease);
            handle.scope.terms.max_hold = Some(max_hold);
            handle
        }

        /// This handle acting for an [`Owner`](crate::Owner), whose acquisitions nest.
        #[must_use = "this returns a changed copy of the handle"]
        pub fn with_owner(&self, owner: &crate::Owner) -> Self {
            let mut handle = self.clone();
            handle.scope.owner = Some(owner.clone());
            handle
        }
    };
}
pub(crate) use scope_methods;
