//! One server, and the few connections that a client keeps to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::runtime::{self, Handle};

use super::connection::Connection;
use super::delete::ConditionalDelete;
use super::endpoint::Endpoint;
use super::eviction::Eviction;
use super::fault::Fault;
use super::polling::Polling;
use super::reconnecting::Reconnecting;
use super::shared::Shared;
use super::slots::Slots;
use super::waits::Waits;
use crate::backend::grace_watch::GraceWatch;
use crate::backend::{Health, RunOn};
use crate::sync::Mutex;

/// A server that has owed a reply for this long is blamed for a call that fails.
const SILENCE: Duration = Duration::from_millis(100);

pub(super) struct Node {
    pub address: String,
    pub endpoint: Endpoint,
    pub shared: Arc<Shared>,
    pub status: Status,
    pub polling: Polling,
    /// None until the layout shows it as a primary.
    pub slots: Mutex<Slots>,
    pub grace: Mutex<GraceWatch>,
    /// When the client last learned that the server may have lost data.
    pub changed_at: Mutex<Option<Instant>>,
    /// Whether the server lets a script touch only the keys that its call declares.
    pub needs_declared_keys: AtomicBool,
    pub delete: ConditionalDelete,
    pub background: Reconnecting,
    /// Subscribes on a cluster. Elsewhere `background` does.
    pub cluster_listener: Reconnecting,
    /// The connection that a caller's runtime drives.
    on_caller: Mutex<Option<(runtime::Id, Arc<Connection>)>>,
    pub waits: Waits,
    pub eviction: Arc<Eviction>,
}

impl Node {
    pub(super) fn new(endpoint: Endpoint, shared: &Arc<Shared>) -> Arc<Self> {
        Arc::new(Self {
            address: endpoint.address(),
            shared: shared.clone(),
            status: Status::default(),
            polling: Polling::default(),
            slots: Mutex::default(),
            grace: GraceWatch::new(shared.grace).into(),
            changed_at: Mutex::default(),
            needs_declared_keys: AtomicBool::new(false),
            delete: ConditionalDelete::default(),
            background: Reconnecting::new(&endpoint, shared),
            cluster_listener: Reconnecting::new(&endpoint, shared),
            on_caller: Mutex::default(),
            waits: Waits::default(),
            eviction: Arc::default(),
            endpoint,
        })
    }

    /// The connection for a request. The background connection serves a caller whose own
    /// connection is not ready.
    pub(super) async fn connection(
        self: &Arc<Self>,
        run_on: RunOn,
        stale_after: Option<Duration>,
    ) -> Result<Arc<Connection>, Fault> {
        if stale_after.is_some() {
            self.on_caller.lock().take_if(|(_, connection)| connection.is_silent(stale_after));
        }
        match (run_on == RunOn::Caller).then(|| self.callers_connection()).flatten() {
            Some(connection) => Ok(connection),
            None => self.background.get(stale_after).await,
        }
    }

    /// Waits until the server has shown that it is a primary and runs the scripts rightly. The
    /// trial is repeated after a reconnection, since the address may then lead to another server.
    pub(super) async fn pass_trial(
        self: &Arc<Self>,
        slot: u16,
        stale_after: Option<Duration>,
    ) -> Result<(), Fault> {
        let connection = self.background.get(stale_after).await?;
        self.start_first_look(&connection);
        let findings = connection.pass_trial(slot, &self.eviction).await?;
        self.needs_declared_keys.fetch_or(findings.needs_declared_keys, Relaxed);
        self.delete.found(findings.delete_command);
        self.status.set_up(true);
        Ok(())
    }

    /// A slot whose helper keys and channels are on this node.
    pub(super) fn own_slot(&self) -> Option<u16> {
        self.slots.lock().for_record.first().copied()
    }

    pub(super) fn passed_trial(&self) -> bool {
        self.background.current().is_some_and(|it| it.is_open() && it.handshake.passed_trial())
    }

    /// Counts the server as down, unless it is answering and so was not why a call failed.
    pub(super) fn check_after_failure(&self) {
        let is_silent = self.background.current().is_some_and(|it| it.is_silent(Some(SILENCE)));
        if is_silent || !self.passed_trial() {
            self.status.set_up(false);
        }
    }

    /// Counts it as up again, since it has answered a call. One that `needed_trial` is proof enough,
    /// even if the connection has been replaced meanwhile.
    pub(super) fn check_after_answer(&self, needed_trial: bool) {
        if self.status.health() == Health::Down && (needed_trial || self.passed_trial()) {
            self.status.set_up(true);
        }
    }

    pub(super) fn round_trip(&self) -> Option<Duration> {
        self.background.current()?.handshake.round_trip()
    }

    /// The connection that subscribes.
    pub(super) fn listener(&self, is_cluster: bool) -> &Reconnecting {
        if is_cluster { &self.cluster_listener } else { &self.background }
    }

    /// The open connections that are opened again on demand, and that no hold depends on keeping.
    pub(super) fn spare_connections(&self) -> Vec<Arc<Connection>> {
        let mut connections = self.waits.idle.lock().clone();
        connections.extend(self.on_caller.lock().iter().map(|(_, it)| it.clone()));
        connections.retain(|connection| connection.is_open());
        connections
    }

    /// Drops every connection, so that the next one resolves the name again.
    pub(super) fn hang_up(&self) {
        self.on_caller.lock().take();
        self.waits.idle.lock().clear();
        for connection in [&self.background, &self.cluster_listener] {
            connection.current().inspect(|connection| connection.retire());
        }
    }

    /// The current runtime's connection if it is ready. Opens one for later calls if there is none.
    fn callers_connection(self: &Arc<Self>) -> Option<Arc<Connection>> {
        let here = Handle::try_current().ok()?;
        let mut slot = self.on_caller.lock();
        match &*slot {
            Some((runtime, connection)) if *runtime == here.id() && !connection.is_spent(None) => {
                let is_ready = connection.handshake.found_primary() && !connection.is_silent(None);
                if !self.has_looked_on(connection) {
                    self.start_first_look(connection);
                    return None;
                }
                is_ready.then(|| connection.clone())
            }
            _ => {
                let connection = Connection::open(self.endpoint.clone(), &self.shared, &here, None);
                self.start_first_look(&connection);
                *slot = Some((here.id(), connection));
                None
            }
        }
    }
}

/// What the latest check of a server found.
#[derive(Default)]
pub(super) struct Status {
    pub is_monitored: AtomicBool,
    is_known: AtomicBool,
    is_up: AtomicBool,
}

impl Status {
    pub(super) fn set_up(&self, is_up: bool) {
        self.is_up.store(is_up, Relaxed);
        self.is_known.store(true, Relaxed);
    }

    pub(super) fn health(&self) -> Health {
        match (self.is_up.load(Relaxed), self.is_known.load(Relaxed)) {
            (true, _) => Health::Up,
            (false, true) => Health::Down,
            (false, false) => Health::Connecting,
        }
    }
}
