//! One server: the real Lua scripts over data in memory, with a clock of its own.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::plan::{MILLI, Micros, SECOND};
use super::process::{TokenId, key, names, token_id};
use crate::backend::scripted::{Node, Store};
use crate::protocol::fence::ServerFence;
use crate::protocol::id::RequestNumber;
use crate::protocol::keys::SHARES;
use crate::protocol::reply::{Notice, Outcome, Reply, Snapshot};
use crate::protocol::request::{Mode, Op, Request, Wait};

thread_local! {
    /// To compile the scripts takes longer than a run, so the runs of a thread share interpreters.
    static SPARE_NODES: RefCell<Vec<Node>> = const { RefCell::new(Vec::new()) };
}

pub struct Server {
    node: Option<Node>,
    /// What its clock shows at the true time 0.
    pub epoch: Micros,
    pub down_until: Micros,
    listeners: BTreeSet<String>,
}

impl Server {
    pub fn new() -> Self {
        let mut node = SPARE_NODES.with_borrow_mut(Vec::pop).unwrap_or_else(|| Node::new(names()));
        *node.data_mut() = Store::default();
        let epoch = 1_800_000_000 * SECOND;
        Self { node: Some(node), epoch, down_until: 0, listeners: BTreeSet::new() }
    }

    pub fn data(&mut self) -> &mut Store {
        self.node().data_mut()
    }

    pub fn keys(&mut self, now: Micros) -> Vec<Vec<u8>> {
        let clock = self.epoch + now;
        let mut keys: Vec<_> = self.data().keys(clock).into_iter().map(|it| it.to_vec()).collect();
        keys.sort();
        keys
    }

    /// The fence counters, by their keys.
    pub fn counters(&mut self, now: Micros) -> BTreeMap<Vec<u8>, u64> {
        let (clock, keys) = (self.epoch + now, self.keys(now));
        let with_count = |key: Vec<u8>| {
            let count = str::from_utf8(self.data().string(&key, clock).unwrap()).unwrap();
            (key, count.parse().unwrap())
        };
        keys.into_iter().filter(|key| is_counter(key)).map(with_count).collect()
    }

    /// The keys that the scripts use for this lock.
    pub fn keys_of(&mut self, lock: usize, now: Micros) -> Vec<Vec<u8>> {
        let mut keys = self.keys(now);
        let stem = names().helper(&key(lock), "");
        keys.retain(|it| it == key(lock).bytes() || it.starts_with(&stem) || is_counter(it));
        keys
    }

    /// Whether the lock's key will still be there at that time, if no request comes first.
    pub fn has_key_at(&mut self, lock: usize, time: Micros) -> bool {
        let clock = (self.epoch + time) / MILLI;
        self.data().expiry(key(lock).bytes()).is_some_and(|expiry| clock as i64 <= expiry)
    }

    /// The same for one of the holds that the lock has `now`.
    pub fn has_hold_at(&mut self, lock: usize, token: TokenId, now: Micros, time: Micros) -> bool {
        let mut holds = self.snapshot(lock, now).holds.into_iter();
        let left = holds.find(|it| token_id(&it.token) == token).and_then(|it| it.lease_left);
        let millis = |time| (self.epoch + time) / MILLI;
        left.is_some_and(|left| millis(time) <= millis(now) + left.as_millis() as u64)
    }

    pub fn is_listening(&self, client_id: &str) -> bool {
        self.listeners.contains(client_id)
    }

    /// Returns whether that is a change.
    pub fn set_listening(&mut self, client_id: &str, is_listening: bool) -> bool {
        if self.is_listening(client_id) == is_listening {
            return false;
        }
        self.node().set_listening(client_id, is_listening);
        match is_listening {
            true => self.listeners.insert(client_id.to_owned()),
            false => self.listeners.remove(client_id),
        }
    }

    /// Runs one batch. Returns the outcomes, and the messages that it published.
    pub fn serve(
        &mut self,
        client_id: &str,
        is_subscribed: bool,
        requests: &[Request],
        now: Micros,
    ) -> (Vec<Outcome>, Vec<Notice>) {
        let clock = self.epoch + now;
        let outcomes = self.node().serve(client_id, is_subscribed, requests, clock);
        for failure in outcomes.iter().filter_map(|outcome| outcome.as_ref().err()) {
            assert!(failure.error.is_unavailable(), "a script failed: {}", failure.error);
        }
        (outcomes, self.node().take_messages().into_iter().map(|(_, notice)| notice).collect())
    }

    pub fn inspect(&mut self, lock: usize, now: Micros) -> Snapshot {
        let mut snapshot = self.snapshot(lock, now);
        // A key whose shares were evicted shows a holder, which is none.
        let has_shares = self.data().expiry(&names().helper(&key(lock), SHARES)).is_some();
        let is_exclusive = snapshot.mode == Some(Mode::Write);
        snapshot.holds.retain(|it| (is_exclusive || has_shares) && !it.token.as_str().is_empty());
        snapshot
    }

    /// The fence that a reader would get by joining the lock's readers, even if they were evicted.
    pub fn read_fence(&mut self, lock: usize, now: Micros) -> Option<ServerFence> {
        let snapshot = self.snapshot(lock, now);
        snapshot.holds.first()?.fence.filter(|_| snapshot.mode == Some(Mode::Read))
    }

    /// Returns the messages that it published.
    pub fn force_unlock(&mut self, lock: usize, now: Micros) -> Vec<Notice> {
        let version = self.inspect(lock, now).version;
        self.ask(lock, Op::ForceUnlock { version }, now).1
    }

    fn snapshot(&mut self, lock: usize, now: Micros) -> Snapshot {
        match self.ask(lock, Op::Inspect, now).0.pop() {
            Some(Ok(Reply::Seen(snapshot))) => *snapshot,
            other => panic!("the lock cannot be inspected: {other:?}"),
        }
    }

    fn ask(&mut self, lock: usize, op: Op, now: Micros) -> (Vec<Outcome>, Vec<Notice>) {
        let (key, sent) = (key(lock), Instant::now());
        let request =
            Request { id: RequestNumber(0), key, op, sent, stale_after: None, is_urgent: false };
        self.serve("operator", false, &[request], now)
    }

    fn node(&mut self) -> &mut Node {
        self.node.as_mut().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            for client_id in std::mem::take(&mut self.listeners) {
                self.node().set_listening(&client_id, false);
            }
            SPARE_NODES.with_borrow_mut(|nodes| nodes.extend(self.node.take()));
        }
    }
}

pub fn is_counter(key: &[u8]) -> bool {
    key.ends_with(b"}fence")
}

/// Whether the client subscribes before it sends this.
pub fn needs_subscription(request: &Request) -> bool {
    matches!(
        request.op,
        Op::Acquire { wait: Wait::Again { .. }, .. } | Op::Acquire { lingers: true, .. }
    )
}
