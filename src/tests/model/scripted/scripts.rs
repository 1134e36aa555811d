//! Every script, on both servers at the same made-up times, so that all answers match exactly.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use redis::{Connection, Value};
use testkit::Server;

use super::{code, pick, seeds, send};
use crate::backend::scripted::{Codec, Node};
use crate::protocol::command::Command;
use crate::protocol::grace::{DEFAULT_GRACE, Look};
use crate::protocol::id::RequestNumber;
use crate::protocol::keys::{Key, Namespace};
use crate::protocol::reply::{Failure, Outcome, Reply};
use crate::protocol::request::{
    ArrayAction, Changes, Detail, Grant, Kind, Mode, Op, RecordAction, Request, Then, Transfer,
    Wait,
};
use crate::protocol::token::{Flags, HolderToken, Permits, Tokens, WaitClass};

const CLOCK: &str = include_str!("clock.lua");

/// In the year 2100.
const START_MICROS: u64 = 4_102_444_800_000_000;

/// The first client keeps no grace, and the last does not listen.
const CLIENTS: usize = 3;

/// Makes requests that are mostly about holds that were granted, whether or not they still stand.
struct Requests {
    random: Rng,
    clients: Vec<Tokens>,
    keys: Vec<Key>,
    /// For each key, the latest grants, and the version that `inspect` last saw.
    grants: BTreeMap<Key, Vec<Grant>>,
    versions: BTreeMap<Key, String>,
    made: u64,
}

impl Requests {
    /// A client has a few tokens for each mode, so that waiters ask again and requests repeat.
    fn token(&mut self, client: usize, mode: Mode) -> HolderToken {
        let serial = self.random.u32(..3);
        let permits = (mode == Mode::Permit).then_some(Permits { weight: serial + 1, limit: 4 });
        let wait = WaitClass::of(Duration::from_millis(100)).filter(|_| serial == 1);
        let flags = Flags { wait, lingers: serial == 2, permits };
        self.clients[client].make(u64::from(serial) * 3 + mode as u64, flags, None)
    }

    fn next(&mut self, client: usize, choice: u8, clock: u64) -> Request {
        let key = pick(&mut self.random, &self.keys);
        let mode = pick(&mut self.random, &[Mode::Write, Mode::Write, Mode::Read, Mode::Permit]);
        let token = self.token(client, mode);
        let random = &mut self.random;
        let recent =
            self.grants.get(&key).and_then(|it| it.iter().rev().nth(random.usize(..4) / 3));
        let grant = recent.cloned().unwrap_or(Grant { token: token.clone(), fence: 1, mode });
        let lease = Duration::from_millis(pick(random, &[50, 2_000, 30_000]));
        let retention = pick(random, &[lease / 2, lease * 2]);
        let (has_details, lingers) = (random.bool(), random.bool());
        let confirmed = pick(random, &[grant.fence, clock, clock]);
        self.made += 1;
        let op = match choice {
            0..=7 => {
                let again = Wait::Again { place: pick(random, &[0, START_MICROS]) };
                let wait = pick(random, &[Wait::No, Wait::First, Wait::First, again]);
                Op::Acquire { token, mode, lease, wait, lingers }
            }
            8 => Op::Release { token, has_details, confirmed: None, write_fence: None },
            9..=11 => Op::Release {
                token: grant.token,
                has_details,
                confirmed: Some(confirmed),
                write_fence: None,
            },
            12 | 13 => Op::Renew { grant, lease, has_details, lingers },
            14 => Op::Convert { grant, to: pick(random, &[Mode::Read, Mode::Write]) },
            15 => {
                let purpose = pick(random, &[Transfer::Park, Transfer::Detach, Transfer::Resume]);
                Op::Transfer { grant, to: token, lease, purpose, has_details }
            }
            16 => Op::RaiseFence { token: grant.token, fence: grant.fence + 5 },
            17 => {
                let guard = |serial| Detail::Guard { serial, request_id: None };
                let added =
                    vec![guard(random.u64(..3)), Detail::Leader { term: 7, value: "é".into() }];
                let removed = vec![guard(random.u64(..3))];
                let changes = Changes { sequence: self.made, age: lease, lease, added, removed };
                Op::Describe { token: grant.token, changes: Arc::new(changes) }
            }
            18 => Op::Complete { grant, remember: lease, retention, has_details, confirmed },
            19 => {
                let actions = [RecordAction::Read, RecordAction::Keep, RecordAction::Remove];
                Op::Record { action: pick(random, &actions), known: Some(grant.fence), retention }
            }
            20 => Op::Inspect,
            21 => match random.u8(..4) {
                0 => Op::Glance { waiter: Some(token) },
                1 => Op::Peek { with_leader: random.bool() },
                _ => Op::Roster { token: grant.token, place: pick(random, &[0, START_MICROS]) },
            },
            22 => {
                let version = self.versions.get(&key).cloned().unwrap_or_default();
                let downgraded_from = (random.u8(..4) == 0).then_some(grant.fence);
                Op::ForceUnlock { version, downgraded_from, token, lease }
            }
            23..=25 => Op::Reclaim { grant, lease, confirmed, any_fence: random.bool() },
            26..=28 => {
                let job = Then::Complete { remember: lease, retention };
                let then = pick(random, &[Then::Stay, Then::Release, job]);
                // The hash's command fails.
                let names = ["INCR", pick(random, &["GET", "GET", "HLEN"]), "INCR"];
                let commands = names.map(|name| Command::new(name, "lock:count")).into();
                Op::Execute { grant, commands, then, has_details }
            }
            _ => {
                let (prepare, remove) = (ArrayAction::Prepare(1), ArrayAction::Remove(1));
                let actions = [ArrayAction::Open, ArrayAction::Read, prepare, remove];
                Op::Array { action: pick(random, &actions), count: random.u32(1..3) }
            }
        };
        Request {
            id: RequestNumber(self.made),
            key,
            op,
            sent: Instant::now(),
            stale_after: None,
            is_urgent: false,
        }
    }

    fn learn(&mut self, Request { key, op, .. }: &Request, outcome: &Outcome) {
        match (op, outcome) {
            (Op::Acquire { token, mode, .. }, Ok(Reply::Granted(fence, ..))) => {
                let grant = Grant { token: token.clone(), fence: *fence, mode: *mode };
                self.grants.entry(key.clone()).or_default().push(grant);
            }
            (_, Ok(Reply::Seen(seen))) => {
                _ = self.versions.insert(key.clone(), seen.version.clone())
            }
            _ => {}
        }
    }
}

/// Runs `source` on the real server at `clock`.
fn eval(
    real: &mut Connection,
    source: &str,
    keys: &[&[u8]],
    arguments: &[&[u8]],
    clock: u64,
) -> Result<Value, String> {
    let (source, count, clock) =
        ([CLOCK, source].concat(), keys.len().to_string(), clock.to_string());
    let head = [b"EVAL", source.as_bytes(), count.as_bytes()];
    send(real, &[&head, keys, arguments, &[clock.as_bytes()]].concat())
}

/// The text of an error differs between versions, so only its kind counts.
fn shown(outcomes: &[Outcome]) -> String {
    let kinds = outcomes.iter().map(|outcome| match outcome {
        Ok(Reply::Executed(Err(error))) | Err(Failure { error, .. }) => Err(error.kind()),
        Ok(reply) => Ok(reply),
    });
    format!("{:?}", kinds.collect::<Vec<_>>())
}

fn assert_same_data(node: &mut Node, real: &mut Connection, clock: u64, seed: u64) {
    let mut ask =
        |words: &[&[u8]]| eval(real, "return redis.call(unpack(ARGV))", &[], words, clock);
    let mut keys: Vec<Vec<u8>> =
        redis::from_redis_value(ask(&[b"KEYS", b"lock:*"]).unwrap()).unwrap();
    keys.sort();
    assert_eq!(node.data().keys(clock), keys, "seed {seed}");
    for key in &keys {
        let kind: String = redis::from_redis_value(ask(&[b"TYPE", key]).unwrap()).unwrap();
        let fields: Vec<Vec<u8>> = match kind.as_str() {
            "hash" => redis::from_redis_value(ask(&[b"HKEYS", key]).unwrap()).unwrap(),
            _ => Vec::new(),
        };
        let mut reads: Vec<Vec<&[u8]>> = vec![vec![b"PTTL", key]];
        match kind.as_str() {
            "string" => reads.push(vec![b"GET", key]),
            "zset" => reads.push(vec![b"ZRANGE", key, b"0", b"-1", b"WITHSCORES"]),
            _ => reads.extend(fields.iter().map(|field| vec![&b"HGET"[..], key, field])),
        }
        for words in reads {
            assert_eq!(node.command(&words, clock), ask(&words), "seed {seed}: {:?}", node.data());
        }
    }
}

/// Removes the record of the grace from both servers, and with it about half of the other keys.
fn lose_data(
    node: &mut Node,
    real: &mut Connection,
    names: &Namespace,
    random: &mut Rng,
    clock: u64,
) {
    let mut keys = node.data().keys(clock);
    keys.retain(|key| *key == names.grace_record(0) || (key != b"lock:foreign" && random.bool()));
    for key in keys {
        node.data_mut().remove(&key);
        send(real, &[b"DEL", &key]).unwrap();
    }
}

#[test]
fn scripts_agree_with_a_real_server() {
    let (server, names) = (Server::start(), Namespace::new(b"lock:"));
    let clients: Vec<_> = (1..=CLIENTS).map(|id| Tokens::with_id(id as u128, "test")).collect();
    let grace_of = |client: &Tokens| match client.client_id() == clients[0].client_id() {
        true => Duration::ZERO,
        false => DEFAULT_GRACE,
    };
    let codecs: Vec<_> =
        clients.iter().map(|it| Codec::new(&names, it.client_id(), grace_of(it))).collect();
    let (mut real, mut subscriber) = (server.connection().unwrap(), server.connection().unwrap());
    let mut subscriber = subscriber.as_pubsub();
    codecs[..CLIENTS - 1].iter().for_each(|codec| subscriber.subscribe(codec.channel()).unwrap());
    let (mut succeeded, mut message_count, mut error_count) = (BTreeSet::<Kind>::new(), 0, 0);
    let mut in_grace = BTreeSet::new();

    for seed in seeds(12) {
        let (mut node, mut clock) = (Node::new(names.clone()), START_MICROS);
        clients.iter().for_each(|it| node.add_client(it.client_id(), &names, grace_of(it)));
        clients[..CLIENTS - 1].iter().for_each(|it| node.set_listening(it.client_id(), true));
        let keys =
            ["a", "b", "a", "b", "a", "foreign"].map(|it| names.lock(it.as_bytes()).unwrap());
        send(&mut real, &[b"FLUSHALL"]).unwrap();
        let foreign: [&[&[u8]]; 2] =
            [&[b"SET", b"lock:foreign", b"theirs"], &[b"HSET", b"lock:foreign", b"a", b"b"]];
        let foreign = foreign[seed as usize % 2];
        assert_eq!(node.command(foreign, clock).map_err(code), send(&mut real, foreign));
        let (random, (grants, versions, made)) = (Rng::with_seed(seed), Default::default());
        let mut requests = Requests {
            random,
            clients: clients.clone(),
            keys: keys.into(),
            grants,
            versions,
            made,
        };

        let (mut began, mut grace_ends) = (None, 0);

        for step in 0..200 {
            let random = &mut requests.random;
            if step % 25 == 10 {
                lose_data(&mut node, &mut real, &names, random, clock);
            }
            if step % 25 == 10 || random.u8(..10) == 0 {
                let (length, identifies) = (DEFAULT_GRACE, random.bool());
                let prolongs = Duration::from_secs(random.u64(..2));
                let look = Look {
                    length,
                    replaces: began.filter(|_| random.u8(..4) == 0),
                    prolongs,
                    identifies,
                };
                let found = node.look(clients[1].client_id(), look, clock).unwrap();
                let expected = codecs[1].look(look, |script, keys, arguments| {
                    eval(&mut real, script.source, keys, arguments, clock)
                });
                assert_eq!(format!("{:?}", Some(found)), format!("{expected:?}"), "{seed}/{step}");
                (began, grace_ends) = (Some(found.began), found.ends);
            }
            clock += pick(random, &[0, 0, 1, 999, 1_000, 50_000, 50_000, 1_000_000, 2_500_000]);
            let (client, choice, size) =
                (random.usize(..CLIENTS), random.u8(..30), random.u8(1..4));
            let mut batch: Vec<_> =
                (0..size).map(|_| requests.next(client, choice, clock)).collect();
            let kind = batch[0].op.kind();
            batch.retain(|request| request.op.kind() == kind);

            let found = node.serve(clients[client].client_id(), true, &batch, clock);
            let expected = codecs[client].call(&batch, true, |script, keys, arguments| {
                eval(&mut real, script.source, keys, arguments, clock)
            });
            assert_eq!(shown(&found), shown(&expected), "{seed}/{step}: {batch:?}");
            for (request, outcome) in batch.iter().zip(&found) {
                requests.learn(request, outcome);
                match outcome {
                    Ok(Reply::Recovering(_)) => _ = in_grace.insert(kind),
                    Ok(Reply::Confirmed(_)) if kind == Kind::Reclaim && clock < grace_ends => {
                        in_grace.insert(kind);
                        succeeded.insert(kind);
                    }
                    Ok(Reply::NotHeld | Reply::Outdated | Reply::Busy(_) | Reply::Record(None)) => {
                    }
                    Ok(_) => _ = succeeded.insert(kind),
                    Err(_) => error_count += 1,
                }
            }
            if step % 50 == 49 {
                assert_same_data(&mut node, &mut real, clock, seed);
            }
        }

        let published: Vec<(Vec<u8>, Vec<u8>)> = server.cmd(&["LRANGE", "messages", "0", "-1"]);
        let expected = published.iter().map(|(channel, message)| {
            let client = codecs.iter().position(|codec| codec.channel() == channel).unwrap();
            (clients[client].client_id(), codecs[client].notice(message).unwrap())
        });
        let expected = format!("{:?}", expected.collect::<Vec<_>>());
        assert_eq!(format!("{:?}", node.take_messages()), expected, "seed {seed}");
        message_count += published.len();
    }
    assert_eq!(succeeded.len(), Kind::Array as usize + 1, "only {succeeded:?} ever succeeded");
    let expected = [
        Kind::Reclaim,
        Kind::Release,
        Kind::Execute,
        Kind::Transfer,
        Kind::Convert,
        Kind::Acquire,
        Kind::Record,
        Kind::Roster,
        Kind::Peek,
        Kind::ForceUnlock,
    ];
    assert_eq!(in_grace, expected.into(), "these kinds met a grace");
    assert!(message_count > 0 && error_count > 0);
}
