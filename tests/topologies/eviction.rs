//! A server that may evict locks: the warning, and the refusal once it is nearly full.

use std::io;
use std::sync::Once;
use std::time::Duration;

use parking_lot::Mutex;
use redlatch::{Client, ErrorKind};
use testkit::{
    Cluster, Quorum, Sentinels, Server, ServerBuilder, eventually, eventually_async, soon,
};

use crate::handshake::{assert_says, user_with};
use crate::support::*;

/// The warnings of the whole process, since a client logs from its own thread.
static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct LogWriter;

impl io::Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        LOG.lock().push(String::from_utf8_lossy(line).into());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Uses a server through two reconnections. Returns the warnings about eviction that name it,
/// and what `diagnose` says.
async fn observe(max_memory: &str, policy: &str) -> (Vec<String>, bool) {
    static CAPTURE: Once = Once::new();
    CAPTURE.call_once(|| {
        tracing_subscriber::fmt()
            .with_max_level(tracing::Level::WARN)
            .with_writer(|| LogWriter)
            .init();
    });
    let server =
        Server::builder().args(["--maxmemory", max_memory, "--maxmemory-policy", policy]).start();
    // An earlier test's server may have had the same port.
    let earlier = LOG.lock().len();

    let client = Client::connect(server.url()).await.unwrap();
    let guard = client.mutex(NAME).lock().await.unwrap();
    for _ in 0..2 {
        eventually("a connection is closed", || {
            server.cmd::<u32>(&["CLIENT", "KILL", "TYPE", "normal"]) > 0
        });
        guard.extend(LONG_LEASE).await.unwrap();
    }
    let report = client.diagnose().await.unwrap().remove(0);
    assert_eq!(report.eviction_policy.as_deref(), Some(policy));

    let is_ours = |line: &&String| line.contains(&server.address()) && line.contains("evict");
    (LOG.lock()[earlier..].iter().filter(is_ours).cloned().collect(), report.may_evict)
}

#[tokio::test]
async fn a_policy_that_can_remove_locks_gets_one_warning() {
    // A memory limit can be set at any time, so the policy alone counts.
    for (max_memory, policy) in [("64mb", "volatile-lru"), ("0", "allkeys-random")] {
        let (warnings, may_evict) = observe(max_memory, policy).await;
        assert!(may_evict);
        assert_eq!(warnings.len(), 1, "{warnings:?}");
        assert!(warnings[0].contains(policy), "{warnings:?}");
    }
}

#[tokio::test]
async fn a_server_that_never_evicts_gets_none() {
    assert_eq!(observe("64mb", "noeviction").await, (vec![], false));
}

/// As most hosted services are set up.
pub fn cache() -> ServerBuilder {
    Server::builder().args(["--maxmemory", "200mb", "--maxmemory-policy", "volatile-lru"])
}

async fn assert_refuses(client: &Client) {
    let error = assert_fails(client.mutex(NAME).lock().await, ErrorKind::Refused);
    for words in ["% of its memory", "volatile-lru", "service's settings", "allow_eviction"] {
        assert_says(&error, words);
    }
    assert_fails(client.rwlock(NAME).try_read().await, ErrorKind::Refused);
    assert_fails(client.mutex(NAME).try_lock_or_local_for(SHORT_LEASE).await, ErrorKind::Refused);
}

async fn await_grant(client: &Client) {
    let is_granted = async || client.mutex("other").try_lock().await.is_ok_and(|it| it.is_some());
    eventually_async("locks are granted again", is_granted).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn with_room_to_spare_the_policy_changes_nothing() {
    let server = cache().start();
    let connect = async || Client::connect(server.url()).await.unwrap();
    assert_primitives_work(&connect().await, &connect().await).await;
}

#[tokio::test]
async fn a_nearly_full_server_refuses_the_first_lock_unless_eviction_is_allowed() {
    let server = cache().start();
    server.fill();
    let client = Client::connect(server.url()).await.unwrap();
    assert_refuses(&client).await;
    assert_refuses(&Client::builder().lazy().connect(server.url()).await.unwrap()).await;
    assert!(!has_lock(&server));
    assert!(client.diagnose().await.unwrap()[0].is_nearly_full);

    let careless = Client::builder().allow_eviction().connect(server.url()).await.unwrap();
    assert!(careless.mutex(NAME).lock().await.unwrap().is_held());
    server.run(&["CONFIG", "SET", "maxmemory-policy", "noeviction"]);
    await_grant(&client).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_fills_turns_waiters_away_and_keeps_holds_until_it_has_room() {
    let server = cache().start();
    let connect = async || Client::connect(server.url()).await.unwrap();
    let (holder, waiter) = (connect().await, connect().await);
    let contest = Contest::start(&holder, &waiter, SHORT_LEASE).await;
    server.fill();
    assert_fails(soon("the waiter is told", contest.waiter).await.unwrap(), ErrorKind::Refused);
    let is_refused = async || holder.mutex("other").try_lock().await.is_err();
    eventually_async("the holder's client knows too", is_refused).await;

    await_renewal(SHORT_LEASE, || contest.holder.valid_until());
    contest.holder.unlock().await.unwrap();
    eventually("nobody is handed the lock", || !has_lock(&server));
    assert_refuses(&waiter).await;
    server.run(&["CONFIG", "SET", "maxmemory", "200mb"]);
    await_grant(&waiter).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hold_on_a_server_that_fills_goes_on_but_neither_grows_nor_is_reused() {
    let server = cache().start();
    let client = Client::connect(server.url()).await.unwrap();
    let lingering = client.mutex(NAME).with_linger(Duration::from_secs(10));
    let idle_soon = lingering.lock().await.unwrap();
    let reader = client.rwlock("read").read().await.unwrap();
    let writer = client.rwlock("written").write().await.unwrap();
    let ticket = client.mutex("carried").lock().await.unwrap().detach().await.unwrap();
    server.fill();
    let is_refused = async || client.mutex("other").try_lock().await.is_err();
    eventually_async("the client knows", is_refused).await;

    let (upgraded, downgraded) = tokio::join!(reader.try_upgrade(), writer.downgrade());
    assert_fails(upgraded, ErrorKind::Refused);
    downgraded.unwrap().unlock().await.unwrap();
    client.resume(&ticket).await.unwrap().unlock().await.unwrap();
    idle_soon.unlock().await.unwrap();
    assert_fails(lingering.lock().await, ErrorKind::Refused);
    eventually("all are released", || server.cmd::<u32>(&["EXISTS", KEY, "lock:read"]) == 0);
}

#[tokio::test]
async fn a_server_that_has_just_evicted_refuses_though_it_has_room_again() {
    let server = cache().start();
    let client = Client::builder().lease(SHORT_LEASE).connect(server.url()).await.unwrap();
    server.run(&["SET", "cached", "page", "EX", "600"]);
    let mut squeeze = redis::pipe();
    squeeze.cmd("CONFIG").arg(&["SET", "maxmemory", "1"]).cmd("PING");
    squeeze.cmd("CONFIG").arg(&["SET", "maxmemory", "200mb"]);
    squeeze.exec(&mut server.connection().unwrap()).unwrap();
    assert_ne!(server.info("stats")["evicted_keys"], "0");

    eventually_async("grants stop", async || client.mutex(NAME).try_lock().await.is_err()).await;
    let error = assert_fails(client.mutex(NAME).lock().await, ErrorKind::Refused);
    assert_says(&error, "has evicted keys");
    await_grant(&client).await;
}

#[tokio::test]
async fn where_info_is_denied_locks_work_and_it_is_not_asked_for_again() {
    let server = cache().start();
    let client = user_with(&server, "app", &["-info"]).connect(server.url()).await.unwrap();
    let guard = client.mutex(NAME).lock().await.unwrap();
    server.reset_stats();
    eventually("a heartbeat has come", || server.calls("ping") > 0);
    guard.unlock().await.unwrap();
    await_grant(&client).await;
    assert!(!server.info("errorstats").contains_key("errorstat_NOPERM"));
}

#[tokio::test]
async fn a_cluster_refuses_the_locks_of_its_full_shard_alone() {
    let cluster = Cluster::start_with(cache());
    let full = cluster.owner(KEY);
    full.fill();
    let client = Client::builder().connect_cluster(cluster.urls()).await.unwrap();
    assert_refuses(&client).await;
    let is_elsewhere = |name: &u32| cluster.owner(format!("lock:{name}")).port() != full.port();
    let name = (0..).find(is_elsewhere).unwrap().to_string();
    assert!(client.mutex(name).lock().await.unwrap().is_held());
}

#[tokio::test]
async fn a_full_primary_behind_sentinels_refuses() {
    let sentinels = Sentinels::builder().servers(cache()).start();
    sentinels.primary().fill();
    let client = Client::builder().connect_sentinel(sentinels.urls(), Sentinels::NAME).await;
    assert_refuses(&client.unwrap()).await;
}

#[tokio::test]
async fn a_full_server_has_no_vote_in_a_quorum() {
    let quorum = Quorum::start_with(cache());
    let connect = async || Client::builder().connect_quorum(quorum.urls()).await.unwrap();
    quorum[0].fill();
    let guard = connect().await.mutex(NAME).lock().await.unwrap();
    assert!(!has_lock(&quorum[0]));
    guard.unlock().await.unwrap();
    quorum[1..3].iter().for_each(Server::fill);
    assert_refuses(&connect().await).await;
}
