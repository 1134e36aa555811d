//! Redis Cluster.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use redlatch::{Client, ErrorKind};
use testkit::redis::Value;
use testkit::{Cluster, Server, eventually_async, soon};

use crate::support::*;

async fn connect(cluster: &Cluster) -> Client {
    Client::builder().connect_cluster(cluster.urls()).await.unwrap()
}

/// A contest whose grant has reached the replica.
async fn replicated_contest(cluster: &Cluster) -> Contest {
    let (a, b) = (connect(cluster).await, connect(cluster).await);
    let contest = Contest::start(&a, &b, LONG_LEASE).await;
    let owner = cluster.owner(KEY);
    owner.await_replication(cluster.replica_of(owner));
    contest
}

#[tokio::test(flavor = "multi_thread")]
async fn any_live_node_leads_to_every_shard() {
    let cluster = Cluster::start();
    let [primary, .., replica, dead] = cluster.nodes() else { panic!("too few nodes") };
    dead.kill();
    let plain = Client::connect(primary.url()).await.unwrap();
    let seeded = Client::builder().connect_cluster([dead.url(), replica.url()]).await.unwrap();
    assert_primitives_work(&plain, &seeded).await;

    let array = plain.segmented("wide", 64).await.unwrap();
    let keys: Vec<_> = (0..200).map(|key| key.to_string()).collect();
    let segments: BTreeSet<_> = keys.iter().map(|key| array.segment_of(key)).collect();
    let guard = array.lock_many(&keys).await.unwrap();
    for primary in cluster.primaries() {
        let held = primary.keys().iter().filter(|key| key.contains("segment{")).count();
        assert!(held >= 10, "one shard has {held} of {} segments", segments.len());
    }
    assert_eq!(seeded.list().await.unwrap().len(), segments.len());
    assert_eq!(seeded.diagnose().await.unwrap().len(), 3);
    guard.unlock().await.unwrap();
    assert!(seeded.list().await.unwrap().is_empty());
}

#[test]
fn any_name_works_and_no_two_share_a_helper_key() {
    let cluster = Cluster::start();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (a, b) = runtime.block_on(async { (connect(&cluster).await, connect(&cluster).await) });

    let pieces: &[&[u8]] =
        &[b"{", b"}", b"{}", b"{a}", b"a", b":", b":readers", b":queue", b"\xff"];
    let name =
        prop::collection::vec(prop::sample::select(pieces), 1..5).prop_map(|name| name.concat());
    let config = Config {
        cases: 24,
        max_shrink_iters: 0,
        failure_persistence: None,
        rng_seed: RngSeed::Fixed(1),
        ..Config::default()
    };
    let check = |names| {
        runtime.block_on(assert_names_stay_apart(&cluster, &a, &b, names));
        Ok(())
    };
    TestRunner::new(config).run(&prop::collection::btree_set(name, 2..12), check).unwrap();
}

/// Gives every name a reader and a waiting writer, so that all its helper keys exist at once.
async fn assert_names_stay_apart(
    cluster: &Cluster,
    a: &Client,
    b: &Client,
    names: BTreeSet<Vec<u8>>,
) {
    let mut contests = Vec::new();
    for name in &names {
        let reader = a.rwlock(name).read().await.unwrap();
        let lock = b.rwlock(name);
        contests.push((reader, tokio::spawn(async move { lock.write().await })));
        await_waiter(a, name).await;
    }
    let keys = cluster.keys();
    for helper in [":readers", ":queue", ":waiters"] {
        let is_helper = |key: &&String| key.starts_with("lock:~redlatch:") && key.ends_with(helper);
        assert_eq!(keys.iter().filter(is_helper).count(), names.len(), "{helper} in {keys:?}");
    }
    for (reader, writer) in contests {
        reader.unlock().await.unwrap();
        let writer = soon("the writer gets in", writer).await.unwrap().unwrap();
        writer.unlock().await.unwrap();
    }
}

#[tokio::test]
async fn hand_over_and_batching_work_within_a_shard() {
    let cluster = Cluster::start();
    let (a, b) = (connect(&cluster).await, connect(&cluster).await);
    let owner = cluster.owner(KEY);
    let has_shard_channels =
        owner.cmd::<Vec<Value>>(&["COMMAND", "INFO", "SPUBLISH"]) != [Value::Nil];
    let (used, unused) =
        if has_shard_channels { ("spublish", "publish") } else { ("publish", "spublish") };
    // A waiter polls until its subscription stands, so the first hand-over may need no message.
    eventually_async("a hand-over is published", async || {
        let guard = Contest::start(&a, &b, LONG_LEASE).await.assert_kept().await;
        guard.unlock().await.unwrap();
        owner.calls(used) > 0
    })
    .await;
    assert_eq!(owner.calls(unused), 0);

    let owner = cluster.owner("{batch}");
    owner.reset_stats();
    let locks: Vec<_> = (0..128).map(|index| a.mutex(format!("{{batch}}{index}"))).collect();
    let guards = try_join_all(locks.iter().map(|lock| lock.lock())).await.unwrap();
    let calls = owner.script_calls();
    assert!((1..=32).contains(&calls), "{calls} calls for {} locks", guards.len());
}

#[tokio::test(flavor = "multi_thread")]
async fn holders_and_a_waiter_survive_each_step_of_a_slot_migration() {
    let cluster = Cluster::start();
    let (a, b) = (connect(&cluster).await, connect(&cluster).await);
    let contest = Contest::start(&a, &b, SHORT_LEASE).await;
    let neighbour = a.rwlock(format!("{{{KEY}}}")).with_lease(SHORT_LEASE);
    let reader = neighbour.read().await.unwrap();
    let await_renewals = || {
        await_renewal(SHORT_LEASE, || contest.holder.valid_until().min(reader.valid_until()));
    };

    let migration = cluster.begin_migration(KEY);
    let target = migration.target;
    await_renewals();
    migration.move_key(KEY);
    await_renewals();
    migration.move_keys();
    await_renewals();
    migration.finish();
    await_renewals();

    reader.unlock().await.unwrap();
    let _guard = contest.assert_kept().await;
    assert!(has_lock(target));
}

#[tokio::test(flavor = "multi_thread")]
async fn holder_and_waiter_follow_a_failover_by_command() {
    let cluster = Cluster::start();
    let contest = replicated_contest(&cluster).await;
    let promoted = cluster.failover(KEY);
    let _guard = contest.assert_kept().await;
    assert!(has_lock(promoted));
}

#[tokio::test(flavor = "multi_thread")]
async fn holder_and_waiter_outlive_their_primary() {
    let cluster = Cluster::start();
    let contest = replicated_contest(&cluster).await;
    let promoted = cluster.kill_primary(KEY);
    let _guard = contest.assert_kept().await;
    assert!(has_lock(promoted));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_shard_does_not_hold_up_the_others() {
    let cluster = Cluster::start_with(Server::builder().proxied());
    let client = connect(&cluster).await;
    let silent = cluster.owner(KEY);
    let mut names = (0..).map(|index| format!("other{index}"));
    let elsewhere =
        names.find(|name| cluster.owner(format!("lock:{name}")).port() != silent.port());
    let doomed = client.mutex(NAME).with_lease(SHORT_LEASE).lock().await.unwrap();
    let safe = client.mutex(elsewhere.unwrap()).with_lease(SHORT_LEASE).lock().await.unwrap();

    silent.proxy().black_hole(testkit::Direction::Both);
    soon("the holder is told", doomed.lost()).await;
    await_renewal(SHORT_LEASE, || safe.valid_until());
    safe.unlock().await.unwrap();
}

#[tokio::test]
async fn min_replicas_counts_the_replicas_of_the_locks_own_shard() {
    let cluster = Cluster::start();
    let wanting =
        |replicas| Client::builder().min_replicas(replicas).connect_cluster(cluster.urls());
    let guard = wanting(1).await.unwrap().mutex(NAME).lock().await.unwrap();
    assert_eq!(
        cluster.replica_of(cluster.owner(KEY)).keys().iter().filter(|key| *key == KEY).count(),
        1
    );
    guard.unlock().await.unwrap();
    assert_fails(wanting(2).await.unwrap().mutex(NAME).lock().await, ErrorKind::NotReplicated);
}
