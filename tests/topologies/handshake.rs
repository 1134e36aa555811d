//! What a server must show before it is trusted with locks.

use std::time::{Duration, Instant};

use redis::Value;
use redlatch::{Client, ClientBuilder, Credentials, ErrorKind};
use testkit::{Cluster, Direction, Server, eventually_async, soon};

use crate::support::*;

/// The trial's reply from a server that lets a script touch any key.
const PASSED: &str = ":4503599627370497\r\n:1\r\n";

fn writable() -> testkit::ServerBuilder {
    Server::builder().args(["--replica-read-only", "no"])
}

fn follow(replica: &Server, primary: &Server) {
    replica.run(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]);
}

pub fn user_with(server: &Server, name: &str, rules: &[&str]) -> ClientBuilder {
    server.run(&[&["ACL", "SETUSER", name, "on", ">secret", "~*", "&*", "+@all"], rules].concat());
    Client::builder().credentials(Credentials::new(name, "secret"))
}

#[track_caller]
pub fn assert_says(error: &redlatch::Error, words: &str) {
    assert!(error.to_string().contains(words), "{error}");
}

/// Whether a script call since `SLOWLOG RESET` has declared a lock's queue.
fn has_declared_a_queue(server: &Server) -> bool {
    let entries: Vec<Vec<Value>> = server.cmd(&["SLOWLOG", "GET", "128"]);
    entries.into_iter().any(|entry| {
        let words: Vec<Vec<u8>> = redis::from_redis_value_ref(&entry[3]).unwrap();
        words[0].starts_with(b"EVAL") && words.iter().any(|word| word.ends_with(b":queue"))
    })
}

#[tokio::test]
async fn a_replica_that_takes_writes_grants_nothing_until_it_is_promoted() {
    let primary = Server::start();
    let replica = writable().replica_of(&primary).start();
    let error = assert_fails(Client::connect(replica.url()).await, ErrorKind::Unavailable);
    assert_says(&error, "a replica, not a primary: connect to the primary");

    let client = Client::builder().lazy().connect(replica.url()).await.unwrap();
    let error = assert_fails(client.mutex(NAME).try_lock().await, ErrorKind::Unavailable);
    assert_says(&error, "not a primary");
    assert_fails(client.rwlock(NAME).try_read().await, ErrorKind::Unavailable);
    assert_fails(client.list().await, ErrorKind::Unavailable);
    assert!(replica.keys_but_grace().is_empty());

    let mutex = client.mutex(NAME);
    let waiter = tokio::spawn(async move { mutex.lock().await });
    tokio::task::yield_now().await;
    replica.run(&["REPLICAOF", "NO", "ONE"]);
    assert!(soon("the waiter gets in", waiter).await.unwrap().unwrap().is_held());
}

#[tokio::test]
async fn a_replica_that_takes_writes_has_no_vote_in_a_quorum() {
    let (one, two) = (Server::start(), Server::start());
    let replica = writable().replica_of(&one).start();
    let client = Client::builder().connect_quorum([one.url(), two.url(), replica.url()]).await;
    let mutex = client.unwrap().mutex(NAME);
    two.kill();
    assert_fails(mutex.try_lock_for(Duration::from_millis(500)).await, ErrorKind::Unavailable);
}

/// Has the server's proxy put another field in place of the role in the answer to HELLO.
fn replace_role(server: &Server, field: &str, value: &str) {
    let new = format!("${}\r\n{field}\r\n${}\r\n{value}\r\n", field.len(), value.len());
    server.proxy().rewrite_replies("$4\r\nrole\r\n$6\r\nmaster\r\n", &new);
}

#[tokio::test]
async fn a_role_that_is_not_known_to_be_a_primarys_is_refused_by_name() {
    for (field, words) in [("role", "the role \"active-replica\""), ("other", "no role")] {
        let server = Server::builder().proxied().start();
        replace_role(&server, field, "active-replica");
        let error = assert_fails(Client::connect(server.url()).await, ErrorKind::Unsupported);
        assert_says(&error, words);

        let client = Client::builder().lazy().connect(server.url()).await.unwrap();
        assert_says(&assert_fails(client.mutex(NAME).lock().await, ErrorKind::Unsupported), words);
        assert!(!has_lock(&server));
    }
}

#[tokio::test]
async fn a_primary_that_takes_an_unknown_role_stops_grants_and_renewals() {
    let server = Server::builder().proxied().start();
    let client = Client::connect(server.url()).await.unwrap();
    let guard = client.mutex(NAME).with_lease(SHORT_LEASE).lock().await.unwrap();
    replace_role(&server, "role", "active-replica");
    soon("the holder is told", guard.lost()).await;
    assert_says(&client.mutex("other").try_lock().await.unwrap_err(), "active-replica");
}

#[tokio::test]
async fn dragonflys_words_for_full_memory_are_understood_in_the_trial() {
    let server = Server::builder().proxied().start();
    let command = server.conditional_delete().unwrap_or("");
    let passed = format!("*3\r\n{PASSED}${}\r\n{command}\r\n", command.len());
    server.proxy().rewrite_replies(&passed, "$17\r\nERR Out of memory\r\n");
    let client = Client::connect(server.url()).await.unwrap();
    let error = assert_fails(client.mutex(NAME).lock().await, ErrorKind::Refused);
    assert_says(&error, "memory is full");
}

#[tokio::test]
async fn a_demotion_under_open_connections_stops_grants_and_renewals() {
    let (old, new) = (writable().start(), Server::start());
    let client = Client::connect(old.url()).await.unwrap();
    let guard = client.mutex(NAME).with_lease(SHORT_LEASE).lock().await.unwrap();
    // With no primary to copy, the server keeps the key, and would renew it for ever.
    new.kill();
    follow(&old, &new);

    let demoted = Instant::now();
    eventually_async("grants stop", async || client.mutex("other").try_lock().await.is_err()).await;
    assert!(demoted.elapsed() < Duration::from_secs(4));
    soon("the holder is told", guard.lost()).await;
    assert_says(&client.mutex("other").try_lock().await.unwrap_err(), "not a primary");
}

#[tokio::test]
async fn a_demotion_is_noticed_on_a_server_without_ping() {
    let (old, new) = (writable().start(), Server::start());
    let proxy = testkit::Proxy::start(old.port());
    // The test kit needs PING itself, so only this client's replies say that it is unknown.
    proxy.rewrite_replies("+PONG\r\n", "-ERR unknown command 'PING'\r\n");
    let client = Client::connect(proxy.url()).await.unwrap();
    new.kill();
    follow(&old, &new);
    eventually_async("grants stop", async || client.mutex(NAME).try_lock().await.is_err()).await;
    assert_says(&client.mutex(NAME).try_lock().await.unwrap_err(), "not a primary");
}

#[tokio::test]
async fn wait_on_a_demoted_primary_is_an_outage() {
    let (old, new) = (writable().start(), Server::start());
    let client = Client::builder().min_replicas(1).connect(old.url()).await.unwrap();
    follow(&old, &new);
    let error = assert_fails(client.mutex(NAME).try_lock().await, ErrorKind::Unavailable);
    assert_says(&error, "not a primary");
}

#[tokio::test]
async fn the_handshake_takes_one_trial_and_leaves_only_the_grace() {
    let server = Server::builder().proxied().start();
    let client = Client::connect(server.url()).await.unwrap();
    // To log in, to ask what the server is, and for the trial. Replies may come in pieces.
    assert!(server.proxy().traffic().round_trips <= 4, "{:?}", server.proxy().traffic());
    assert!(server.keys_but_grace().is_empty());
    for _ in 0..20 {
        client.mutex(NAME).lock().await.unwrap().unlock().await.unwrap();
    }
    assert_eq!(server.calls("pexpireat"), 1, "only the trial uses that command here");
}

#[tokio::test]
async fn a_full_server_passes_the_trial() {
    let server = Server::builder().args(["--maxmemory", "1"]).start();
    let client = Client::connect(server.url()).await.unwrap();
    assert_eq!(server.calls("pexpireat"), 1);
    assert!(server.keys_but_grace().is_empty());
    let error = assert_fails(client.mutex(NAME).lock().await, ErrorKind::Refused);
    assert_says(&error, "raise maxmemory");
}

#[tokio::test]
async fn a_server_that_lacks_a_command_is_unsupported() {
    for command in ["TIME", "ZRANGE", "EVAL"] {
        let server = Server::builder().args(["--rename-command", command, ""]).start();
        let error = assert_fails(Client::connect(server.url()).await, ErrorKind::Unsupported);
        assert_says(&error, "cannot run the scripts");

        let client = Client::builder().lazy().connect(server.url()).await.unwrap();
        assert_fails(client.mutex(NAME).lock().await, ErrorKind::Unsupported);
        assert!(server.keys_but_grace().is_empty());
    }
}

#[tokio::test]
async fn a_server_that_miscounts_is_unsupported() {
    let server = Server::builder().proxied().start();
    server.proxy().rewrite_replies(PASSED, ":2147483647\r\n:1\r\n");
    let error = assert_fails(Client::connect(server.url()).await, ErrorKind::Unsupported);
    assert_says(&error, "large number");
}

#[tokio::test]
async fn a_failed_trial_stops_new_holds_alone_and_is_repeated() {
    let server = Server::start();
    let client = user_with(&server, "app", &[]).connect(server.url()).await.unwrap();
    let guard = client.mutex(NAME).lock().await.unwrap();
    server.run(&["ACL", "SETUSER", "app", "-zadd"]);
    server.run(&["CLIENT", "KILL", "USER", "app"]);

    guard.extend(LONG_LEASE).await.unwrap();
    let error = assert_fails(client.mutex("other").lock().await, ErrorKind::Refused);
    assert_says(&error, "the ACL denies");
    guard.unlock().await.unwrap();

    server.run(&["ACL", "SETUSER", "app", "+zadd"]);
    let _guard = client.mutex("other").lock().await.unwrap();
}

#[tokio::test]
async fn a_release_on_a_new_connection_does_not_wait_for_the_handshake() {
    let server = Server::builder().proxied().start();
    let client = Client::connect(server.url()).await.unwrap();
    let guard = client.mutex(NAME).lock().await.unwrap();
    server.proxy().delay(Direction::Replies, Duration::from_millis(200));
    server.proxy().reset();
    let release = async {
        eventually_async("the key is gone", async || !has_lock(&server)).await;
        server.proxy().take_traffic()
    };
    server.proxy().take_traffic();
    let (unlocked, traffic) = tokio::join!(guard.unlock(), release);
    unlocked.unwrap();
    assert!(traffic.round_trips <= traffic.connections, "more than logins: {traffic:?}");
}

#[tokio::test]
async fn a_prefix_with_a_hash_tag_leaves_every_node_of_a_cluster_fit() {
    let cluster = Cluster::start();
    let client = Client::builder().prefix("{app}:").connect_cluster(cluster.urls()).await.unwrap();
    client.mutex(NAME).lock().await.unwrap().unlock().await.unwrap();
    for report in client.diagnose().await.unwrap() {
        assert!(report.error.is_none() && report.can_notify, "{report:?}");
    }
    assert!(cluster.keys().iter().all(|key| testkit::is_permanent(key)));
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_are_declared_where_the_trial_finds_that_needed_and_renewal_survives_a_migration() {
    let options = Server::builder().proxied().args(["--slowlog-log-slower-than", "0"]);
    let cluster = Cluster::start_with(options);
    for node in cluster.nodes() {
        node.proxy().rewrite_replies(PASSED, &PASSED.replace(":1", ":0"));
    }
    let connect = || Client::builder().connect_cluster(cluster.urls());
    let (a, b) = (connect().await.unwrap(), connect().await.unwrap());
    assert_primitives_work(&a, &b).await;
    let writer = a.mutex(NAME).lock().await.unwrap();
    assert!(has_declared_a_queue(cluster.owner(KEY)));
    let reader = a.rwlock(format!("{{{KEY}}}")).read().await.unwrap();

    let migration = cluster.begin_migration(KEY);
    for _ in 0..2 {
        writer.extend(LONG_LEASE).await.unwrap();
        reader.extend(LONG_LEASE).await.unwrap();
        migration.move_keys();
    }
    migration.finish();
    writer.unlock().await.unwrap();
}

#[tokio::test]
async fn keys_are_declared_once_a_server_refuses_an_undeclared_one() {
    let server = Server::builder().proxied().args(["--slowlog-log-slower-than", "0"]).start();
    let client = Client::connect(server.url()).await.unwrap();
    client.mutex(NAME).lock().await.unwrap().unlock().await.unwrap();
    assert!(!has_declared_a_queue(&server));

    // Redis has no such refusal, so another of its errors is turned into Dragonfly's.
    server.run(&["RPUSH", KEY, "no lock"]);
    server.proxy().rewrite_replies(
        "$65\r\nWRONGTYPE Operation against a key holding the wrong kind of value",
        "$37\r\nscript tried accessing undeclared key",
    );
    let mend = async {
        eventually_async("keys are declared", async || has_declared_a_queue(&server)).await;
        server.run(&["DEL", KEY]);
    };
    let mutex = client.mutex(NAME);
    assert!(tokio::join!(mutex.lock(), mend).0.unwrap().is_held());
}
