//! A connection on the background thread that is replaced when it ends or falls silent.
//!
//! Silence has two causes: the network has dropped the connection, or the server has stalled. In
//! the second case a new connection may be impossible to get (`maxclients`, no file descriptors).
//! So a silent connection stays until a new one has logged in, and stays for good if it is heard
//! first.

use std::sync::Arc;
use std::time::Duration;

use super::connection::Connection;
use super::endpoint::Endpoint;
use super::fault::Fault;
use super::shared::Shared;
use crate::sync::Mutex;
use crate::telemetry::Event;

pub(super) struct Reconnecting {
    endpoint: Endpoint,
    shared: Arc<Shared>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    current: Option<Arc<Connection>>,
    /// Opened while `current` is silent.
    next: Option<Arc<Connection>>,
}

impl Reconnecting {
    pub(super) fn new(endpoint: &Endpoint, shared: &Arc<Shared>) -> Self {
        Self { endpoint: endpoint.clone(), shared: shared.clone(), state: Mutex::default() }
    }

    /// Starts a connection to the same server on the background thread.
    pub(super) fn open(&self, replaces: Option<&Connection>) -> Arc<Connection> {
        let runtime = self.shared.background.handle();
        Connection::open(self.endpoint.clone(), &self.shared, runtime, replaces)
    }

    pub(super) fn current(&self) -> Option<Arc<Connection>> {
        self.state.lock().current.clone()
    }

    /// The connection to use, which may still be opening. One that has been silent for
    /// `stale_after`, or else for the response timeout, is not used until it is heard again.
    pub(super) async fn get(
        &self,
        stale_after: Option<Duration>,
    ) -> Result<Arc<Connection>, Fault> {
        let (current, next) = self.choose(stale_after);
        let Some(next) = next else {
            return Ok(current);
        };
        Box::pin(async {
            tokio::select! {
                biased;
                () = current.silence_ends(stale_after) => Ok(()),
                opened = next.opened() => opened,
            }
        })
        .await?;
        Ok(self.choose(stale_after).0)
    }

    /// The current connection and, if that is silent, the one that may replace it.
    fn choose(&self, stale_after: Option<Duration>) -> (Arc<Connection>, Option<Arc<Connection>>) {
        let mut state = self.state.lock();
        let State { current, next } = &mut *state;
        if let Some(current) = current.as_ref().filter(|it| !it.is_spent(stale_after)) {
            next.take_if(|next| current.was_heard_during(next));
            if !next.as_ref().is_some_and(|next| next.is_open()) {
                if !current.is_silent(stale_after) {
                    return (current.clone(), None);
                }
                if next.as_ref().is_none_or(|next| next.is_spent(stale_after)) {
                    *next = Some(self.open(next.as_deref()));
                    // Every request on the silent connection may have timed out, and only a
                    // reply shows that the connection works.
                    let silent = current.clone();
                    self.shared.background.spawn(async move { drop(silent.heartbeat().await) });
                }
                return (current.clone(), next.clone());
            }
        }
        let new = next.take().filter(|next| !next.is_spent(stale_after));
        let new = new.unwrap_or_else(|| self.open(current.as_deref()));
        let old = current.replace(new.clone());
        drop(state);
        if let Some(old) = old {
            if old.was_opened() {
                self.shared
                    .reporter
                    .report(Event::Reconnecting { server: self.endpoint.address() });
            }
            old.retire();
        }
        (new, None)
    }
}
