//! The Lua on a real server must answer as the model does, and be in its state after every step.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::TestRunner;

use super::lock::Lock;
use crate::backend::{Access, Backend, Endpoint, EventSink, RunOn, Server, Shared, Topology};
use crate::background::BackgroundRuntime;
use crate::protocol::fence::FENCE_LIMIT;
use crate::protocol::grace::Stake;
use crate::protocol::id::RequestNumber;
use crate::protocol::keys::{Key, Namespace};
use crate::protocol::reply::{News, Notice, Reply};
use crate::protocol::request::{Grant, Mode, Op, Request, Transfer, Wait};
use crate::protocol::snapshot::Snapshot;
use crate::protocol::token::HolderToken;
use crate::runtime::block_on;
use crate::state::usable;
use crate::sync::Mutex;

const CLIENTS: usize = 4;
const LEASE: Duration = Duration::from_secs(60);

/// Entries in the queue lapse in real time, so a case that the machine holds up for this long is void.
const STALL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
enum Action {
    Try(Mode),
    Wait(Mode),
    /// Also cancels a wait.
    Release,
    Renew,
    Convert(Mode),
    /// Makes a ticket and resumes it.
    Transfer,
    Expire,
    Lapse,
    Force,
    /// A grace begins, and the server keeps its data.
    Restart,
    Flush,
    EndGrace,
    /// With whether the hold was confirmed after the last grant.
    Reclaim(bool),
    /// The request that was sent this many before the last arrives again.
    Replay(usize),
}

#[derive(Default)]
struct Notices(Mutex<Vec<Notice>>);

impl EventSink for Notices {
    fn notice(self: Arc<Self>, notice: Notice) {
        self.0.lock().extend(matches!(notice.news, News::HandedOver { .. }).then_some(notice));
    }
    fn missed_notices(self: Arc<Self>) {}
    fn server_changed(self: Arc<Self>, _: &dyn Fn(&Key) -> bool) {}

    fn stake(&self) -> Stake {
        Stake::None
    }

    fn late_grant(self: Arc<Self>, _: &Key, _: &HolderToken) {}
}

/// The model numbers fences and places from 1, and the server by its clock. They must sort alike.
#[derive(Default)]
struct Numbering(BTreeMap<u64, u64>);

impl Numbering {
    fn pair(&mut self, model: u64, real: u64) {
        assert_eq!(
            *self.0.entry(model).or_insert(real),
            real,
            "one number in the model, two on the server"
        );
        assert!(
            self.0.values().is_sorted_by(|a, b| a < b),
            "the numbers do not rise: {:?}",
            self.0
        );
    }

    fn real(&self, model: u64) -> u64 {
        self.0.get(&model).copied().unwrap_or(model)
    }
}

/// What one client knows of its token, in the model's numbers.
struct Party {
    grant: Grant,
    place: u64,
    is_fresh: bool,
}

struct Bench<'a> {
    redis: &'a testkit::Server,
    backend: &'a Server,
    names: &'a Namespace,
    key: Key,
    now: Instant,
    model: Lock,
    fences: Numbering,
    places: Numbering,
    parties: Vec<Party>,
    sent: Vec<Op>,
}

impl Bench<'_> {
    fn party(serial: usize) -> Party {
        Party {
            grant: Grant {
                token: HolderToken::new(&format!("{serial}\tlabel")),
                fence: 1,
                mode: Mode::Write,
            },
            place: 0,
            is_fresh: true,
        }
    }

    fn act(&mut self, client: usize, action: Action) {
        let successor = Self::party(CLIENTS + self.sent.len());
        let party = &mut self.parties[client];
        if let Action::Try(mode) | Action::Wait(mode) = action
            && std::mem::take(&mut party.is_fresh)
        {
            party.grant.mode = mode;
        }
        let (grant, place) = (party.grant.clone(), party.place);
        let acquire = |wait| Op::Acquire {
            token: grant.token.clone(),
            mode: grant.mode,
            lease: LEASE,
            wait,
            lingers: false,
        };
        let op = match action {
            Action::Try(_) if place == 0 => acquire(Wait::No),
            Action::Try(_) | Action::Wait(_) => acquire(Wait::Again { place }),
            Action::Release => Op::Release {
                token: grant.token,
                has_details: false,
                confirmed: None,
                write_fence: None,
            },
            Action::Renew => Op::Renew { grant, lease: LEASE, has_details: false, lingers: false },
            Action::Convert(to) => Op::Convert { grant, to },
            Action::Transfer => Op::Transfer {
                grant,
                to: successor.grant.token.clone(),
                lease: LEASE,
                purpose: Transfer::Resume,
                has_details: false,
            },
            Action::Reclaim(is_recent) if self.fences.0.contains_key(&grant.fence) => {
                let confirmed = if is_recent { FENCE_LIMIT } else { 0 };
                Op::Reclaim { grant, lease: LEASE, confirmed, any_fence: false }
            }
            Action::Force if self.model.hold.is_some() => {
                let (version, token) = (self.inspect().version, successor.grant.token.clone());
                Op::ForceUnlock { version, downgraded_from: None, token, lease: LEASE }
            }
            Action::Replay(age) if age < self.sent.len() => {
                match self.sent[self.sent.len() - 1 - age].clone() {
                    op @ Op::ForceUnlock { .. } => {
                        let reply = self.call(op);
                        return match self.model.is_in_grace {
                            true => assert!(matches!(reply, Reply::Recovering(_)), "{reply:?}"),
                            false => assert!(matches!(reply, Reply::Outdated), "{reply:?}"),
                        };
                    }
                    op => return drop(self.send(op)),
                }
            }
            Action::Expire => return self.expire(&grant.token),
            Action::Lapse => return self.lapse(&grant.token),
            Action::Restart => {
                self.model.is_in_grace = true;
                return self.redis.run(&["DEL", &text(&self.names.grace_record(0))]);
            }
            Action::Flush => {
                self.model.flush();
                return self.redis.run(&["FLUSHALL"]);
            }
            Action::EndGrace => return self.end_grace(),
            Action::Force | Action::Replay(_) | Action::Reclaim(_) => return,
        };
        let reply = self.send(op);
        let party = &mut self.parties[client];
        match (action, reply) {
            (Action::Release, _) => *party = successor,
            (Action::Transfer, Reply::Confirmed(_)) => party.grant.token = successor.grant.token,
            (Action::Convert(to), Reply::Granted(fence, ..)) => {
                (party.grant.fence, party.grant.mode) = (fence, to)
            }
            (_, Reply::Granted(fence, ..)) => (party.grant.fence, party.place) = (fence, 0),
            (Action::Try(_) | Action::Wait(_), Reply::Busy(busy)) => party.place = busy.place,
            _ => {}
        }
    }

    /// Sends a request to both, and returns the model's reply if the server's is the same.
    fn send(&mut self, mut op: Op) -> Reply {
        self.sent.push(op.clone());
        let expected = self.model.serve(&self.request(op.clone()), self.now);
        match &mut op {
            Op::Acquire { wait: Wait::Again { place }, .. } => *place = self.places.real(*place),
            Op::Renew { grant, .. }
            | Op::Reclaim { grant, .. }
            | Op::Convert { grant, .. }
            | Op::Transfer { grant, .. } => grant.fence = self.fences.real(grant.fence),
            _ => {}
        }
        let start = Instant::now();
        let real = self.call(op.clone());
        // The model takes the lock and releases it in one step.
        if let (Op::ForceUnlock { token, .. }, Reply::Done) = (&op, &real) {
            assert!(matches!(self.call(op.clone()), Reply::Done), "a repeat finds its token");
            self.call(Op::Release {
                token: token.clone(),
                has_details: false,
                confirmed: None,
                write_fence: None,
            });
        }
        if let (Op::Acquire { token, lease, .. }, Reply::Granted(..))
        | (Op::Renew { grant: Grant { token, .. }, lease, .. }, Reply::Confirmed(_))
        | (Op::Reclaim { grant: Grant { token, .. }, lease, .. }, Reply::Confirmed(_))
        | (Op::Transfer { to: token, lease, .. }, Reply::Confirmed(_)) = (&op, &real)
        {
            self.check_lease(token, *lease, start);
        }
        match (&expected, real) {
            (Reply::Granted(model, ..), Reply::Granted(real, ..)) => self.fences.pair(*model, real),
            (Reply::Busy(model), Reply::Busy(real)) if model.place > 0 => {
                assert!(real.queued_at > 0, "{real:?} lacks the server's time");
                self.places.pair(model.place, real.place)
            }
            (Reply::Busy(_), Reply::Busy(real)) if real.place == 0 => {}
            (Reply::Done, Reply::Done | Reply::Confirmed(_)) | (Reply::NotHeld, Reply::NotHeld) => {
            }
            (Reply::Recovering(_), Reply::Recovering(left)) if left <= LEASE => {}
            (_, real) => panic!("{op:?} gave {real:?}, and the model {expected:?}"),
        }
        expected
    }

    /// A yes must mean the whole lease from the sending, to a repeat too. The hold is then cut
    /// short, so that the next yes cannot pass on this one's strength.
    fn check_lease(&self, token: &HolderToken, lease: Duration, sent: Instant) {
        let hold = self.inspect().holds.into_iter().find(|hold| hold.token == *token);
        let left = hold.and_then(|hold| hold.lease_left).unwrap_or_default();
        assert!(left + (Instant::now() - sent) >= usable(lease), "{left:?} left of {lease:?}");
        if self.model.hold.is_some_and(|(mode, _)| mode == Mode::Write) {
            self.redis.run(&["PEXPIRE", &text(self.key.bytes()), "30000"]);
        }
    }

    fn end_grace(&mut self) {
        self.model.is_in_grace = false;
        self.redis.run(&["SET", &text(&self.names.grace_record(0)), "rl3:0:0:"]);
    }

    fn expire(&mut self, token: &HolderToken) {
        if self.model.holds(token) {
            self.model.expire(|holder, _| holder == token);
            self.redis.run(&["ZADD", &self.helper("readers"), "XX", "1", token.as_str()]);
            if self.model.hold.is_none() {
                self.redis.run(&["DEL", &text(self.key.bytes()), &self.helper("readers")]);
            }
        }
    }

    fn lapse(&mut self, token: &HolderToken) {
        if let Some(entry) = self.model.queue.iter_mut().find(|entry| entry.token == *token) {
            entry.refreshed = self.now - LEASE;
            self.redis.run(&[
                "HSET",
                &self.helper("waiters"),
                token.as_str(),
                "1 w 60000 1 p channel",
            ]);
        }
    }

    fn compare_state(&mut self) {
        let real = self.inspect();
        let sorted = |mut tokens: Vec<String>| {
            tokens.sort();
            tokens
        };
        assert_eq!(real.mode, self.model.hold.map(|(mode, _)| mode));
        assert_eq!(
            sorted(real.holds.iter().map(|hold| hold.token.as_str().to_owned()).collect()),
            sorted(self.model.holders.iter().map(|(token, _)| token.as_str().to_owned()).collect()),
        );
        let line = self.model.queue.iter().filter(|entry| entry.refreshed == self.now);
        assert_eq!(
            real.waiters.into_iter().map(|it| (it.token, it.mode)).collect::<Vec<_>>(),
            line.map(|entry| (entry.token.clone(), entry.mode)).collect::<Vec<_>>()
        );
        if let Some((_, fence)) = self.model.hold {
            let value: String = self.redis.cmd(&["GET", &text(self.key.bytes())]);
            assert_eq!(value.as_bytes()[5] == b'+', self.model.marked, "the mark of {value}");
            self.fences.pair(fence, value.split(':').nth(2).unwrap().parse().unwrap());
        }
    }

    fn inspect(&self) -> Snapshot {
        let Reply::Seen(snapshot) = self.call(Op::Inspect) else { unreachable!() };
        *snapshot
    }

    fn call(&self, op: Op) -> Reply {
        block_on(self.backend.call(&[self.request(op)], RunOn::Background)).remove(0).unwrap()
    }

    fn request(&self, op: Op) -> Request {
        Request {
            id: RequestNumber(self.sent.len() as u64),
            key: self.key.clone(),
            op,
            sent: self.now,
            stale_after: None,
            is_urgent: false,
        }
    }

    fn helper(&self, name: &str) -> String {
        let mut stem = Vec::new();
        self.names.write_stem(&self.key, &mut stem);
        format!("{}:{name}", text(&stem))
    }

    /// Runs the steps, then releases every token that was ever used.
    fn run(&mut self, steps: &[(usize, Action)], notices: &Notices) {
        self.end_grace();
        for &(client, action) in steps {
            self.act(client, action);
            self.compare_state();
        }
        self.end_grace();
        for serial in 0..CLIENTS + self.sent.len() {
            self.send(Op::Release {
                token: Self::party(serial).grant.token,
                has_details: false,
                confirmed: None,
                write_fence: None,
            });
            self.compare_state();
        }
        assert_eq!(
            self.redis
                .keys()
                .iter()
                .filter(|key| !key.ends_with("}fence") && !key.ends_with("}grace"))
                .count(),
            0,
            "{:?}",
            self.redis.keys()
        );
        // Messages come before the reply to any later request on their connection.
        let addressed = |notices: &[Notice]| {
            let request =
                |news| if let News::HandedOver { request, .. } = news { request.0 } else { 0 };
            notices.iter().map(|it| (it.token.clone(), request(it.news))).collect::<Vec<_>>()
        };
        assert_eq!(addressed(&notices.0.lock()), addressed(&self.model.notices));
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn agrees(key: impl Fn(&Namespace) -> Key, modes: &'static [Mode]) {
    let (redis, background, names) =
        (testkit::Server::start(), BackgroundRuntime::start().unwrap(), Namespace::new(b"lock:"));
    let notices = Arc::new(Notices::default());
    let shared = Shared {
        background: background.runtime().clone(),
        events: Arc::<Notices>::downgrade(&notices),
        reporter: Default::default(),
        names: names.clone(),
        client_id: "client".into(),
        description: redis.address(),
        response_timeout: LEASE,
        // It lasts until the test ends it.
        grace: LEASE,
        min_replicas: 0,
        eviction_remembered: None,
        warned_of_eviction: false.into(),
        voters: Mutex::default(),
    };
    let backend = Server::new(
        Topology::Url(Endpoint::parse(&redis.url(), &Access::default()).unwrap()),
        &Arc::new(shared),
    );

    let mode = || prop::sample::select(modes);
    let action = prop_oneof![
        2 => mode().prop_map(Action::Try),
        6 => mode().prop_map(Action::Wait),
        4 => Just(Action::Release),
        2 => Just(Action::Renew),
        2 => mode().prop_map(Action::Convert),
        3 => (0..20_usize).prop_map(Action::Replay),
        4 => Just(Action::Replay(0)),
        2 => Just(Action::Transfer),
        3 => prop::sample::select(&[Action::Expire, Action::Lapse, Action::Force][..]),
        1 => prop::sample::select(&[Action::Restart, Action::Flush][..]),
        3 => Just(Action::EndGrace),
        4 => any::<bool>().prop_map(Action::Reclaim),
    ];
    let outcome = TestRunner::new(crate::seeded::seeded(64)).run(
        &prop::collection::vec((0..CLIENTS, action), 1..60),
        |steps| {
            redis.run(&["FLUSHALL"]);
            notices.0.lock().clear();
            let mut bench = Bench {
                redis: &redis,
                backend: &backend,
                names: &names,
                key: key(&names),
                now: Instant::now() + LEASE,
                model: Lock::default(),
                fences: Numbering::default(),
                places: Numbering::default(),
                parties: (0..CLIENTS).map(Bench::party).collect(),
                sent: Vec::new(),
            };
            let start = Instant::now();
            if let Err(panic) = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                bench.run(&steps, &notices)
            })) {
                prop_assume!(Instant::now() - start < STALL);
                std::panic::resume_unwind(panic);
            }
            Ok(())
        },
    );
    outcome.unwrap();
}

#[test]
fn a_mutex_agrees_with_the_model() {
    agrees(|names| names.lock(b"order:42").unwrap(), &[Mode::Write]);
}

#[test]
fn a_rwlock_agrees_with_the_model() {
    agrees(|names| names.lock(b"{prices}").unwrap(), &[Mode::Read, Mode::Read, Mode::Write]);
}

#[test]
fn a_segment_agrees_with_the_model() {
    agrees(|names| names.segment(b"stock", 7), &[Mode::Read, Mode::Write]);
}
