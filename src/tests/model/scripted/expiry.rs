//! The scripts on a server whose keys can expire between any two of a script's commands.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::Connection;
use testkit::Server;

use super::send;
use crate::backend::scripted::Codec;
use crate::protocol::id::RequestNumber;
use crate::protocol::keys::{DETAILS, Key, Namespace, SHARES};
use crate::protocol::reply::Reply;
use crate::protocol::request::{Changes, Detail, Grant, Mode, Op, Request, Transfer, Wait};
use crate::protocol::snapshot::Snapshot;
use crate::protocol::token::{Flags, HolderToken, Permits, Tokens};

const EXPIRY: &str = include_str!("expiry.lua");
const LEASE: Duration = Duration::from_secs(600);

/// Two keys by their endings, each with the number of the command before which it expires.
type Expiries = [(&'static str, u32); 2];

const NEVER: Expiries = [("", 0), (SHARES, 0)];

/// What a request meets, besides a grant with details.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Setting {
    NoWaiter,
    Waiter,
    WaiterAfterTheLease,
}

struct Lock {
    server: Connection,
    names: Namespace,
    tokens: Tokens,
    codec: Codec,
    key: Key,
}

impl Lock {
    fn token(&self, serial: u64, mode: Mode) -> HolderToken {
        let permits = (mode == Mode::Permit).then_some(Permits { weight: 1, limit: 2 });
        self.tokens.make(serial, Flags { permits, ..Flags::default() }, None)
    }

    fn name(&self, ending: &str) -> Vec<u8> {
        match ending {
            "" => self.key.bytes().to_vec(),
            _ => self.names.helper(&self.key, ending),
        }
    }

    fn run(&mut self, op: Op, expiries: Expiries) -> Reply {
        let (key, sent) = (self.key.clone(), Instant::now());
        let request =
            Request { id: RequestNumber(1), key, op, sent, stale_after: None, is_urgent: false };
        let last = expiries.map(|(ending, number)| [self.name(ending), number.to_string().into()]);
        let last: Vec<_> = last.iter().flatten().map(Vec::as_slice).collect();
        let mut outcomes = self.codec.call(&[request], true, |script, keys, arguments| {
            let (source, count) = ([EXPIRY, script.source].concat(), keys.len().to_string());
            let head = [b"EVAL", source.as_bytes(), count.as_bytes()];
            send(&mut self.server, &[&head, keys, arguments, &last].concat())
        });
        outcomes.remove(0).unwrap()
    }

    fn query<T: redis::FromRedisValue>(&mut self, words: &[&[u8]]) -> T {
        redis::from_redis_value(send(&mut self.server, words).unwrap()).unwrap()
    }

    fn inspect(&mut self) -> Snapshot {
        let Reply::Seen(seen) = self.run(Op::Inspect, NEVER) else { panic!("no snapshot") };
        *seen
    }

    /// Makes a new grant. Returns each request that can meet it, with the token to which that
    /// gives a new lease, if any.
    fn prepare(&mut self, mode: Mode, setting: Setting) -> Vec<(Op, Option<HolderToken>)> {
        self.query::<()>(&[b"FLUSHALL"]);
        let (token, peer, writer) =
            (self.token(1, mode), self.token(2, mode), self.token(3, Mode::Write));
        let Reply::Granted(fence, ..) = self.run(acquire(&token, mode), NEVER) else { panic!() };
        self.run(describe(&token, 1), NEVER);
        if setting != Setting::NoWaiter {
            self.run(acquire(&writer, Mode::Write), NEVER);
        }
        let (grant, version) =
            (Grant { token: token.clone(), fence, mode }, self.inspect().version);
        if setting == Setting::WaiterAfterTheLease {
            self.query::<()>(&[b"DEL", &self.name(""), &self.name(SHARES)]);
        }

        let (lease, has_details, lingers) = (LEASE, true, false);
        let (retention, taker) = (lease, self.token(5, mode));
        let mut requests = vec![
            (acquire(&token, mode), Some(token.clone())),
            (acquire(&peer, mode), Some(peer)),
            (acquire(&writer, Mode::Write), Some(writer.clone())),
            (Op::Renew { grant: grant.clone(), lease, has_details, lingers }, Some(token.clone())),
            (describe(&token, 2), None),
            (Op::RaiseFence { token: token.clone(), fence: fence + 1 }, None),
            (Op::Release { token, has_details, confirmed: None, write_fence: None }, None),
            (
                Op::Release {
                    token: writer.clone(),
                    has_details,
                    confirmed: None,
                    write_fence: None,
                },
                None,
            ),
            (
                Op::Complete {
                    grant: grant.clone(),
                    remember: lease,
                    retention,
                    has_details,
                    confirmed: 0,
                },
                None,
            ),
            (
                Op::ForceUnlock { version, downgraded_from: None, token: taker.clone(), lease },
                Some(taker),
            ),
            (Op::Inspect, None),
            (Op::Peek { with_leader: true }, None),
        ];
        if mode != Mode::Permit {
            let to = if mode == Mode::Read { Mode::Write } else { Mode::Read };
            requests.push((Op::Convert { grant: grant.clone(), to }, None));
        }
        for purpose in [Transfer::Park, Transfer::Resume] {
            let (grant, to) = (grant.clone(), self.token(4, Mode::Write));
            let holder = Some(to.clone());
            requests.push((Op::Transfer { grant, to, lease, purpose, has_details }, holder));
        }
        requests
    }

    /// Runs the `nth` request against a new grant. Returns how many commands that took.
    fn check(&mut self, mode: Mode, setting: Setting, nth: usize, expiries: Expiries) -> u32 {
        let (op, holder) = self.prepare(mode, setting).remove(nth);
        let case = format!("{op:?} on a {mode:?} hold, {setting:?}, expiries {expiries:?}");
        let reply = self.run(op, expiries);
        let commands = self.query(&[b"GET", b"commands"]);

        for key in self.query::<Vec<Vec<u8>>>(&[b"KEYS", b"lock:*"]) {
            let expires = self.query::<i64>(&[b"PTTL", &key]) != -1;
            assert!(expires || key.ends_with(b"}fence"), "a key never expires: {case}");
        }
        match (reply, holder) {
            (Reply::Seen(seen), _) => {
                assert!(seen.holds.iter().all(|it| it.lease_left.is_some()), "no lease: {case}");
            }
            (Reply::Granted(..) | Reply::Done | Reply::Confirmed(_), Some(holder)) => {
                let Snapshot { holds, mode, .. } = self.inspect();
                assert!(holds.iter().any(|it| it.token == holder), "the hold is gone: {case}");
                let value: String = self.query(&[b"GET", &self.name("")]);
                let has_weight = value.ends_with(&format!(":{}", holds.len()));
                assert!(has_weight || mode != Some(Mode::Permit), "the weight is wrong: {case}");
            }
            _ => {}
        }
        commands
    }
}

fn acquire(token: &HolderToken, mode: Mode) -> Op {
    Op::Acquire { token: token.clone(), mode, lease: LEASE, wait: Wait::First, lingers: false }
}

fn describe(token: &HolderToken, sequence: u64) -> Op {
    let added = vec![Detail::Guard { serial: sequence, request_id: None }];
    let changes = Changes { sequence, age: Duration::ZERO, lease: LEASE, added, removed: vec![] };
    Op::Describe { token: token.clone(), changes: Arc::new(changes) }
}

fn lock_on(server: &Server) -> Lock {
    let (names, tokens) = (Namespace::new(b"lock:"), Tokens::with_id(1, "test"));
    let (codec, key) =
        (Codec::new(&names, tokens.client_id(), Duration::ZERO), names.lock(b"a").unwrap());
    Lock { server: server.connection().unwrap(), names, tokens, codec, key }
}

#[test]
fn an_expiry_within_a_script_leaves_no_lasting_key_and_no_false_answer() {
    let server = Server::start();
    let mut lock = lock_on(&server);
    for mode in [Mode::Write, Mode::Read, Mode::Permit] {
        for setting in [Setting::NoWaiter, Setting::Waiter, Setting::WaiterAfterTheLease] {
            let [one, other] = match setting {
                Setting::WaiterAfterTheLease => [":queue", ":waiters"],
                _ => ["", SHARES],
            };
            for nth in 0..lock.prepare(mode, setting).len() {
                for at in 1..=lock.check(mode, setting, nth, NEVER) {
                    for (first, second) in [(at, 0), (0, at), (at, at + 1)] {
                        lock.check(mode, setting, nth, [(one, first), (other, second)]);
                    }
                    lock.check(mode, setting, nth, [(one, 0), (DETAILS, at)]);
                }
            }
        }
    }
}

#[test]
fn a_key_with_no_expiry_is_not_converted() {
    let server = Server::start();
    let mut lock = lock_on(&server);
    let requests = lock.prepare(Mode::Write, Setting::NoWaiter);
    let (convert, _) = requests.into_iter().find(|it| matches!(it.0, Op::Convert { .. })).unwrap();
    lock.query::<()>(&[b"PERSIST", &lock.name("")]);
    assert!(matches!(lock.run(convert, NEVER), Reply::NotHeld));
}

#[test]
fn details_do_not_outlast_the_longest_share_that_is_left() {
    let server = Server::start();
    let mut lock = lock_on(&server);
    lock.prepare(Mode::Read, Setting::NoWaiter);
    let (long, brief, lease) = (lock.token(1, Mode::Read), lock.token(2, Mode::Read), LEASE / 10);
    let (token, mode) = (brief.clone(), Mode::Read);
    lock.run(Op::Acquire { token, mode, lease, wait: Wait::No, lingers: false }, NEVER);
    lock.run(describe(&brief, 1), NEVER);
    lock.run(
        Op::Release { token: long, has_details: true, confirmed: None, write_fence: None },
        NEVER,
    );
    let left: u128 = lock.query(&[b"PTTL", &lock.name(DETAILS)]);
    assert!(left <= lease.as_millis(), "{left}");
}
