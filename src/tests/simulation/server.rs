//! One server: the real Lua scripts over data in memory, with a clock of its own.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use redis::from_redis_value;

use super::grace::GRACE;
use super::plan::{MILLI, Micros, SECOND};
use super::process::{TokenId, key, names, token_id};
use crate::backend::grace_watch::GraceWatch;
use crate::backend::scripted::{Node, Store};
use crate::protocol::fence::ServerFence;
use crate::protocol::grace::{DEFAULT_GRACE, Gate, Look, Sighting, Stake};
use crate::protocol::id::RequestNumber;
use crate::protocol::keys::SHARES;
use crate::protocol::reply::{Notice, Outcome, Reply};
use crate::protocol::request::{Mode, Op, Request, Wait};
use crate::protocol::snapshot::Snapshot;
use crate::protocol::token::HolderToken;

thread_local! {
    /// To compile the scripts takes longer than a run, so the runs of a thread share interpreters.
    static SPARE_NODES: RefCell<Vec<Node>> = const { RefCell::new(Vec::new()) };
}

pub struct Server {
    node: Option<Node>,
    /// What its clock shows at the true time 0.
    pub epoch: Micros,
    pub down_until: Micros,
    /// Rises with each restart and failover, which end all connections.
    pub run: u64,
    listeners: BTreeSet<String>,
    /// The highest fence that its data shows it to have drawn, and when it did.
    last_grant: (ServerFence, Micros),
}

/// A server's data at some moment.
#[derive(Default)]
pub struct Backup(Store, (ServerFence, Micros));

impl Server {
    pub fn new() -> Self {
        let mut node = SPARE_NODES.with_borrow_mut(Vec::pop).unwrap_or_else(|| Node::new(names()));
        *node.data_mut() = Store::default();
        let epoch = 1_800_000_000 * SECOND;
        Self {
            node: Some(node),
            epoch,
            down_until: 0,
            run: 0,
            listeners: BTreeSet::new(),
            last_grant: (0, 0),
        }
    }

    /// Makes it a server that has been in use for an hour.
    pub fn end_first_grace(&mut self) {
        let look = GraceWatch::new(DEFAULT_GRACE).look(true, Stake::None);
        let clock = self.epoch - 3600 * SECOND;
        self.node().look("operator", look, clock).expect("a look failed");
    }

    pub fn look(&mut self, client_id: &str, look: Look, now: Micros) -> Sighting {
        let clock = self.epoch + now;
        self.node().look(client_id, look, clock).expect("a look failed")
    }

    /// Whether its record shows a grace that is running.
    pub fn is_in_grace(&mut self, now: Micros) -> bool {
        let clock = self.epoch + now;
        self.data().string(&names().grace_record(0), clock).is_some_and(|record| {
            let mut times = str::from_utf8(record).unwrap().split(':').skip(1);
            let mut next = || times.next().unwrap().parse::<u64>().unwrap();
            clock < (next() + GRACE).max(next())
        })
    }

    pub fn begin_new_run(&mut self) {
        self.run += 1;
        self.node().begin_new_run();
    }

    pub fn backup(&mut self) -> Backup {
        Backup(self.data().clone(), self.last_grant)
    }

    pub fn restore(&mut self, backup: Backup) {
        (*self.data(), self.last_grant) = (backup.0, backup.1);
    }

    pub fn evict(&mut self, key: &[u8]) {
        self.data().remove(key);
        self.last_grant.1 *= u64::from(!is_counter(key));
    }

    pub fn note_grant(&mut self, fence: ServerFence, now: Micros) {
        if fence > self.last_grant.0 {
            self.last_grant = (fence, now);
        }
    }

    /// When it made the last grant that it remembers.
    pub fn granted_at(&self) -> Micros {
        self.last_grant.1
    }

    /// Whether the token has an entry in one of the lock's queues, even one that has lapsed.
    pub fn has_queued(&mut self, lock: usize, token: &HolderToken, now: Micros) -> bool {
        let clock = self.epoch + now;
        ["queue", "permit-queue"].into_iter().any(|queue| {
            let words = [b"ZSCORE", &*names().helper(&key(lock), queue), token.as_str().as_bytes()];
            self.node().command(&words, clock) != Ok(redis::Value::Nil)
        })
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
            // A reclaim that raises a counter gives it a fraction.
            (key, count.split('.').next().unwrap().parse().unwrap())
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

    /// The last millisecond of a hold that it has now, and whether that is a write hold. The checker
    /// asks this so often that it reads the keys, and runs no script.
    pub fn hold(&mut self, lock: usize, token: TokenId, now: Micros) -> Option<(Micros, bool)> {
        let (key, clock) = (key(lock), self.epoch + now);
        let is_own =
            |text: &[u8]| token_id(&HolderToken::new(str::from_utf8(text).unwrap())) == token;
        let expiry = self.data().expiry(key.bytes())? as u64;
        let value = self.data().string(key.bytes(), clock)?;
        if value.starts_with(b"rl1:w") {
            return is_own(value.splitn(4, |&byte| byte == b':').last()?).then_some((expiry, true));
        }
        let words = [b"ZRANGE", &*names().helper(&key, SHARES), b"0", b"-1", b"WITHSCORES"];
        let shares: Vec<(Vec<u8>, u64)> =
            from_redis_value(self.node().command(&words, clock).unwrap()).unwrap();
        let (_, end) =
            shares.into_iter().find(|(text, end)| is_own(text) && *end >= clock / MILLI)?;
        Some((end.min(expiry), false))
    }

    /// Whether a hold that it has `now` will still be there at `time`, if no request comes first.
    pub fn has_hold_at(&mut self, lock: usize, token: TokenId, now: Micros, time: Micros) -> bool {
        self.hold(lock, token, now).is_some_and(|(end, _)| (self.epoch + time) / MILLI <= end)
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
        gate: Gate,
        requests: &[Request],
        now: Micros,
    ) -> (Vec<Outcome>, Vec<Notice>) {
        let clock = self.epoch + now;
        self.node().set_gate(client_id, gate);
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
    pub fn force_unlock(&mut self, lock: usize, gate: Gate, now: Micros) -> Vec<Notice> {
        let Snapshot { version, mode, .. } = self.inspect(lock, now);
        let permits = if mode == Some(Mode::Permit) { "*1000000/1000000" } else { "" };
        let token = HolderToken::new(&format!("0-0p{permits}\toperator"));
        let lease = std::time::Duration::from_secs(5);
        let take = Op::ForceUnlock { version, downgraded_from: None, token: token.clone(), lease };
        let release = Op::Release { token, has_details: false, confirmed: None, write_fence: None };
        [take, release].into_iter().flat_map(|op| self.ask(lock, op, gate, now).1).collect()
    }

    fn snapshot(&mut self, lock: usize, now: Micros) -> Snapshot {
        match self.ask(lock, Op::Inspect, Gate::Open, now).0.pop() {
            Some(Ok(Reply::Seen(snapshot))) => *snapshot,
            other => panic!("the lock cannot be inspected: {other:?}"),
        }
    }

    fn ask(&mut self, lock: usize, op: Op, gate: Gate, now: Micros) -> (Vec<Outcome>, Vec<Notice>) {
        let (key, sent) = (key(lock), Instant::now());
        let request =
            Request { id: RequestNumber(0), key, op, sent, stale_after: None, is_urgent: false };
        self.serve("operator", false, gate, &[request], now)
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
