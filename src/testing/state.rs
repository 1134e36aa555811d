//! What a server and its clients share: the data, the clock, and who can reach whom.
//!
//! Drivers call into this under their own locks, so nothing here may call a driver.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::backend::grace_watch::{Finding, GraceWatch};
use crate::backend::scripted::{Node, Store};
use crate::driver::Driver;
use crate::error::{Error, Result};
use crate::protocol::command::Command;
use crate::protocol::grace::Stake;
use crate::protocol::keys::{Key, Namespace, is_reserved};
use crate::protocol::reply::{Notice, Outcome};
use crate::protocol::request::Request;
use crate::protocol::value::Value;

/// The server's clock starts at 2026-01-01, so that every run draws the same fences.
const FIRST_MICROS: u64 = 1_767_225_600_000_000;

pub(super) struct State {
    node: Node,
    is_running: bool,
    started: Instant,
    /// What the server's clock read at `started`.
    started_micros: u64,
    calls_since_wipe: u64,
    clients_made: u64,
    /// Until then, no client has a grace to wait for.
    has_restarted: bool,
    /// By their ids.
    peers: BTreeMap<String, Peer>,
}

/// The server's side of one client.
pub(super) struct Peer {
    pub driver: Weak<Driver>,
    pub reach: Reach,
    names: Namespace,
    /// `None` if the client keeps no grace.
    grace: Option<GraceWatch>,
    pub inbox: Vec<Notice>,
    pub has_notices: Arc<Notify>,
    /// The task that fires the client's timers and hands it the inbox.
    pub task: Option<JoinHandle<()>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    Connected,
    Cut,
    /// It was killed, shut down or dropped.
    Ended,
}

impl Default for State {
    fn default() -> Self {
        Self {
            node: Node::new(Namespace::new(b"")),
            is_running: true,
            started: Instant::now(),
            started_micros: FIRST_MICROS,
            calls_since_wipe: 0,
            clients_made: 0,
            has_restarted: false,
            peers: BTreeMap::new(),
        }
    }
}

impl State {
    pub(super) fn next_client_number(&mut self) -> u64 {
        self.clients_made += 1;
        self.clients_made
    }

    pub(super) fn add_client(
        &mut self,
        id: String,
        names: &Namespace,
        grace: Duration,
        driver: &Arc<Driver>,
    ) {
        self.peers.retain(|_, peer| peer.driver.strong_count() > 0);
        self.node.add_client(&id, names, grace);
        if !self.has_restarted {
            self.node.skip_grace(names);
        }
        self.node.set_listening(&id, true);
        let (driver, (inbox, has_notices, task)) = (Arc::downgrade(driver), Default::default());
        let (reach, names) = (Reach::Connected, names.clone());
        let grace = (!grace.is_zero()).then(|| GraceWatch::new(grace));
        self.peers
            .insert(id.clone(), Peer { driver, reach, names, grace, inbox, has_notices, task });
        self.look(&id);
    }

    pub(super) fn peer(&mut self, id: &str) -> Option<&mut Peer> {
        self.peers.get_mut(id)
    }

    /// Its holds and its places in queues stay, but the server sees that it no longer listens.
    pub(super) fn end_client(&mut self, id: &str) {
        self.node.remove_client(id);
        if let Some(peer) = self.peer(id) {
            peer.reach = Reach::Ended;
            peer.task.take().inspect(|task| task.abort());
        }
    }

    /// Returns whether that changed anything, or `None` for a client of another server.
    pub(super) fn set_reach(&mut self, driver: &Arc<Driver>, reach: Reach) -> Option<bool> {
        let driver = Arc::downgrade(driver);
        let peer = self.peers.values_mut().find(|peer| peer.driver.ptr_eq(&driver))?;
        let changes = peer.reach != reach && peer.reach != Reach::Ended;
        if changes {
            peer.reach = reach;
        }
        Some(changes)
    }

    /// Returns the clients whose connections that breaks or restores.
    pub(super) fn set_running(&mut self, is_running: bool) -> Vec<Arc<Driver>> {
        if self.is_running == is_running {
            return Vec::new();
        }
        self.is_running = is_running;
        let connected = self.peers.values().filter(|peer| peer.reach == Reach::Connected);
        connected.filter_map(|peer| peer.driver.upgrade()).collect()
    }

    /// Removes the locks, in a way that no client takes for a reason to begin a grace.
    pub(super) fn wipe(&mut self) {
        let clock = self.clock_micros();
        self.remove(|data, key| {
            is_reserved(key) || matches!(data.string(key, clock), Some([b'r', b'l', _, b':', ..]))
        });
        self.has_restarted = false;
        self.peers.values().for_each(|peer| self.node.skip_grace(&peer.names));
    }

    pub(super) fn restart(&mut self) {
        self.remove(|_, _| true);
        self.node.begin_new_run();
        self.has_restarted = true;
    }

    /// Has every client that can reach the server look at the record of the grace. Returns each
    /// with what it found, and how much is left of the grace.
    pub(super) fn let_all_look(&mut self) -> Vec<(Arc<Driver>, Finding, Option<Duration>)> {
        let ids: Vec<_> = self.peers.keys().cloned().collect();
        ids.iter().filter_map(|id| self.look(id)).collect()
    }

    fn look(&mut self, id: &str) -> Option<(Arc<Driver>, Finding, Option<Duration>)> {
        self.check_reachable(id).ok()?;
        let (clock, now) = (self.clock_micros(), Instant::now().into_std());
        let Peer { driver, grace: Some(watch), .. } = self.peers.get_mut(id)? else { return None };
        let sighting = self.node.look(id, watch.look(true, Stake::None), clock)?;
        let finding = watch.observe(sighting, (now, now), Stake::None);
        Some((driver.upgrade()?, finding, watch.left(now)))
    }

    pub(super) fn run(&mut self, command: &Command) -> Result<Value> {
        self.node.run(command, self.clock_micros())
    }

    fn remove(&mut self, chosen: impl Fn(&Store, &[u8]) -> bool) {
        for key in self.node.data().keys(self.clock_micros()) {
            if chosen(self.node.data(), &key) {
                self.node.data_mut().remove(&key);
            }
        }
        // With the counter gone, only the clock keeps fences rising, and a paused one would not.
        // Each call can have put the counter a microsecond ahead of it.
        self.started_micros += take(&mut self.calls_since_wipe);
    }

    pub(super) fn check_reachable(&self, id: &str) -> Result<()> {
        match self.peers.get(id).map(|peer| peer.reach) {
            Some(Reach::Connected) if self.is_running => Ok(()),
            Some(Reach::Connected) => Err(Error::unavailable("the server is stopped")),
            _ => Err(Error::unavailable("the client is cut off from the server")),
        }
    }

    /// Serves requests of one kind, and puts each message that they cause in its client's inbox.
    pub(super) fn serve(&mut self, id: &str, requests: &[Request]) -> Vec<Outcome> {
        self.calls_since_wipe += 1;
        let outcomes = self.node.serve(id, true, requests, self.clock_micros());
        for (id, notice) in self.node.take_messages() {
            if let Some(peer) = self.peer(&id).filter(|peer| peer.reach == Reach::Connected) {
                peer.inbox.push(notice);
                peer.has_notices.notify_one();
            }
        }
        outcomes
    }

    /// The keys that may be locks.
    pub(super) fn scan(&self, names: &Namespace) -> Vec<Key> {
        let keys = self.node.data().keys(self.clock_micros());
        keys.iter().filter_map(|key| names.recognise(key)).collect()
    }

    fn clock_micros(&self) -> u64 {
        self.started_micros + self.started.elapsed().as_micros() as u64
    }
}
