//! Generated input, from callers and from the server: an error or no effect, and never a panic,
//! a hang or a false grant.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use redlatch::{Client, ErrorKind, Owner, Ticket};
use testkit::{Server, eventually_async};

use crate::rig::{AT_ONCE, KEY, NAME, Rig, builder, for_all, runtime};
use crate::support::{failure, ms, secs, within};

/// Bytes, often with the pieces that mean something in a key, a value or a message.
fn awkward_bytes() -> impl Strategy<Value = Vec<u8>> {
    const PIECES: &[&str] = &[
        "{",
        "}",
        ":",
        " ",
        "*",
        "%s",
        "\r\n",
        "\0",
        "0",
        "-1",
        "99999999999999999999",
        "1e999",
        "nan",
        "rl1:w+:",
        "rl1:r-:",
        "~redlatch:",
        ":queue",
        KEY,
    ];
    let piece = prop_oneof![
        3 => select(PIECES).prop_map(|piece| piece.as_bytes().to_vec()),
        1 => vec(any::<u8>(), 0..8),
    ];
    vec(piece, 0..7).prop_map(|pieces| pieces.concat())
}

fn any_duration() -> impl Strategy<Value = Duration> {
    prop_oneof![
        Just(Duration::ZERO),
        Just(Duration::MAX),
        (any::<u64>(), 0..64).prop_map(|(nanos, shift)| Duration::from_nanos(nanos >> shift)),
        (any::<u64>(), 0..64).prop_map(|(seconds, shift)| secs(seconds >> shift)),
    ]
}

fn run_bytes(server: &Server, words: &[&[u8]]) {
    server.try_cmd::<()>(words).unwrap();
}

#[test]
fn any_name_is_a_lock_of_its_own_or_invalid() {
    let runtime = runtime();
    let rig = runtime.block_on(Rig::start());
    for_all(
        &runtime,
        200,
        (awkward_bytes(), awkward_bytes(), ".{0,20}"),
        async |(name, other, request)| {
            let is_valid = |name: &[u8]| !name.is_empty() && !name.starts_with(b"~redlatch:");
            let outcome = rig.a.rwlock(&name).with_owner(&Owner::named(&request)).try_read().await;
            if !is_valid(&name) {
                return assert_eq!(failure(outcome), ErrorKind::Invalid);
            }
            let reader = outcome.unwrap().unwrap();
            let info = rig.b.inspect(&name).await.unwrap();
            assert_eq!(info.name, name);
            assert_eq!(info.holders[0].request_id.as_deref().unwrap_or_default(), request);
            assert!(rig.b.mutex(&name).try_lock().await.unwrap().is_none());
            if is_valid(&other) && other != name {
                let guard = rig.b.mutex(&other).try_lock().await.unwrap();
                guard.unwrap().unlock().await.unwrap();
            }
            reader.unlock().await.unwrap();
        },
    );
    runtime.block_on(rig.await_clean());
}

#[test]
fn a_garbled_ticket_never_takes_the_hold() {
    let runtime = runtime();
    let rig = runtime.block_on(Rig::start());
    let ticket = runtime.block_on(async { rig.b_enters().await.detach().await.unwrap() });
    let text = ticket.to_string();
    for_all(
        &runtime,
        500,
        (any::<Index>(), prop_oneof![3 => 0..2_usize, 1 => 2..60_usize], "[ -~é]{0,3}"),
        async |(at, removed, inserted)| {
            let start = at.index(text.len() + 1);
            let mut garbled = text.clone();
            garbled.replace_range(start..text.len().min(start + removed), &inserted);
            if garbled.trim() != text {
                let resumed = async { rig.a.resume(&garbled.parse::<Ticket>()?).await };
                assert_eq!(failure(resumed.await), ErrorKind::Invalid);
            }
        },
    );
    assert!(runtime.block_on(rig.a.resume(&ticket)).unwrap().is_held());
}

#[test]
fn any_url_connects_or_fails_without_showing_its_password() {
    let server = Server::start();
    // The host is always this server's: nothing before it can end the authority early.
    let scheme = select(&["redis://", "redis://", "REDIS://", "http://", "://"]);
    let parts = (
        scheme,
        "(%[0-9a-z]{0,2}|[a-z]){0,3}",
        "[0-9]{0,3}|-1|[ -~]{0,12}|\\?protocol=[a-z0-9]{0,5}",
    );
    for_all(
        &runtime(),
        100,
        (parts, any::<bool>()),
        async |((scheme, user, tail), with_password)| {
            let login = if with_password { format!("{user}:hunter2@") } else { String::new() };
            match builder().connect(format!("{scheme}{login}{}/{tail}", server.address())).await {
                Ok(client) => assert!(!client.mutex(NAME).is_locked().await.unwrap()),
                Err(error) => {
                    assert!(
                        matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Refused),
                        "{error}"
                    );
                    assert!(!format!("{error} {error:?}").contains("hunter2"));
                }
            }
        },
    );
}

#[test]
fn any_durations_work_or_fail_cleanly() {
    let runtime = runtime();
    let server = Server::start();
    for_all(&runtime, 100, proptest::array::uniform8(any_duration()), async |durations| {
        let [turn, timeout, outage, lease, cap, wait, extension, delay] = durations;
        let options = Client::builder().turn(turn).response_timeout(timeout).outage_limit(outage);
        let mut outcomes = Vec::new();
        for client in [options.connect(server.url()).await, Ok(Client::in_process())] {
            let client = match client {
                Ok(client) => client,
                Err(error) => {
                    outcomes.push(Err(error));
                    continue;
                }
            };
            let [leased, capped, plain] =
                ["leased", "capped", "plain"].map(|name| client.mutex(name));
            outcomes.push(leased.with_lease(lease).try_lock_for(wait).await.map(drop));
            outcomes.push(capped.with_max_hold(cap).try_lock().await.map(drop));
            if let Ok(guard) = plain.lock().await {
                outcomes.push(guard.extend(extension).await);
                outcomes.push(guard.unlock_after(delay).await);
            }
        }
        for error in outcomes.into_iter().filter_map(Result::err) {
            let expected = [ErrorKind::Invalid, ErrorKind::Unavailable];
            assert!(expected.contains(&error.kind()), "{error}");
        }
        server.run(&["FLUSHALL"]);
        server.skip_grace("lock:");
    });
}

#[test]
fn a_corrupt_value_never_admits_a_writer() {
    let runtime = runtime();
    let rig = runtime.block_on(Rig::start());
    let values = prop_oneof![
        awkward_bytes(),
        "rl[12]:[wr][-+]:[0-9]{0,25}:.{0,8}".prop_map(String::into_bytes)
    ];
    for_all(&runtime, 200, values, async |value| {
        run_bytes(&rig.server, &[b"SET", KEY.as_bytes(), &value, b"PX", b"600000"]);
        assert!(rig.a.mutex(NAME).try_lock().await.unwrap().is_none());
        rig.a.inspect(NAME).await.unwrap();
        rig.a.list().await.unwrap();
        rig.a.force_unlock(NAME).await.unwrap();
        rig.b_enters().await.unlock().await.unwrap();
    });
}

/// The value of a call that may fail with `Conflict`, and in no other way.
#[track_caller]
fn unless_conflict<T>(outcome: redlatch::Result<T>) -> Option<T> {
    outcome.map_err(|error| assert_eq!(error.kind(), ErrorKind::Conflict, "{error}")).ok()
}

#[test]
fn corrupt_helper_keys_never_admit_a_second_holder() {
    let runtime = runtime();
    let rig = runtime.block_on(Rig::start());
    // A reader and a waiter bring every helper key to life, to learn their names.
    let helpers = runtime.block_on(async {
        let reader = rig.b.rwlock(NAME).read().await.unwrap();
        let waiter = rig.wait(&rig.a).await;
        let keys = rig.server.keys_but_grace();
        reader.unlock().await.unwrap();
        waiter.granted().await.unlock().await.unwrap();
        keys.into_iter().filter(|key| key != KEY).collect::<Vec<_>>()
    });
    assert_eq!(helpers.len(), 4);

    let damage = (select(helpers), select(&["SET", "ZADD", "HSET"]), awkward_bytes());
    for_all(&runtime, 100, vec(damage, 1..4), async |damage| {
        let guard = rig.b_enters().await;
        for (key, command, bytes) in &damage {
            rig.server.run(&["DEL", key]);
            let middle: &[&[u8]] = if *command == "SET" { &[] } else { &[b"1"] };
            run_bytes(
                &rig.server,
                &[&[command.as_bytes(), key.as_bytes()], middle, &[bytes]].concat(),
            );
        }
        let lock = rig.a.rwlock(NAME);
        assert!(unless_conflict(lock.try_read().await).flatten().is_none());
        let waited = tokio::time::timeout(ms(10), lock.write()).await;
        assert!(waited.ok().and_then(unless_conflict).is_none());
        unless_conflict(rig.a.inspect(NAME).await);
        assert!(guard.is_held() && rig.is_taken());

        unless_conflict(guard.unlock().await);
        rig.server.run(&["FLUSHALL"]);
        rig.server.skip_grace("lock:");
        within(AT_ONCE, "the client still works", lock.write())
            .await
            .unwrap()
            .unlock()
            .await
            .unwrap();
    });
}

#[test]
fn stray_messages_grant_nothing() {
    let runtime = runtime();
    let rig = runtime.block_on(Rig::start());
    let guard = runtime.block_on(rig.b_enters());
    let waiter = runtime.block_on(rig.wait(&rig.a));
    let channels = || rig.server.cmd::<Vec<String>>(&["PUBSUB", "CHANNELS"]);
    runtime.block_on(eventually_async("the waiter subscribes", async || !channels().is_empty()));
    let channel = channels().remove(0);

    // Noise, and hand-overs that are well formed but name some other token.
    let hand_over =
        ("[0-9]{1,20}", "[0-9]{1,20}", "[a-z]{0,30}").prop_map(|(request, fence, token)| {
            format!("n{request}:{fence}:{}:{token}{KEY}", token.len()).into_bytes()
        });
    for_all(&runtime, 300, prop_oneof![awkward_bytes(), hand_over], async |message| {
        run_bytes(&rig.server, &[b"PUBLISH", channel.as_bytes(), &message]);
        assert!(rig.a.mutex(NAME).is_locked().await.unwrap());
        assert!(waiter.is_waiting());
    });
    runtime.block_on(async {
        guard.unlock().await.unwrap();
        let _guard = within(AT_ONCE, "the waiter enters", waiter.granted()).await;
    });
}
