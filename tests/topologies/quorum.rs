//! A majority of independent servers.

use std::time::{Duration, Instant};

use redlatch::{Client, ErrorKind};
use testkit::{Direction, Proxy, Quorum, Server, eventually, eventually_async, soon};

use crate::support::*;

async fn connect(quorum: &Quorum) -> Client {
    Client::builder().connect_quorum(quorum.urls()).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hold_survives_two_dead_servers_and_is_lost_with_the_third() {
    let quorum = Quorum::start();
    let (a, b) = (connect(&quorum).await, connect(&quorum).await);
    let contest = Contest::start(&a, &b, SHORT_LEASE).await;
    eventually("every server has the lock", || quorum.iter().all(has_lock));

    quorum[..2].iter().for_each(Server::kill);
    await_renewal(SHORT_LEASE, || contest.holder.valid_until());
    quorum[2].kill();
    soon("the holder is told", contest.holder.lost()).await;
    assert_fails(a.mutex("another").try_lock().await, ErrorKind::Unavailable);
    assert!(!contest.waiter.is_finished(), "two of five are no majority");

    quorum[0].restart();
    contest.assert_told().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_or_frozen_minority_adds_no_latency() {
    let (healthy, damaged) = (Quorum::start(), Quorum::start());
    damaged[0].kill();
    damaged[1].freeze();

    // A call that waited for the frozen server's timeout would outlast the test.
    let connect = async |quorum: &Quorum| {
        let client = Client::builder().response_timeout(LONG_LEASE).connect_quorum(quorum.urls());
        soon("the client connects", client).await.unwrap()
    };
    let (a, b) = (connect(&damaged).await, connect(&damaged).await);
    soon("every primitive works", assert_primitives_work(&a, &b)).await;

    // A shorter wait shows beside a healthy quorum. Taking turns, both meet the same load.
    let mut runs = [a, connect(&healthy).await].map(|client| (client.mutex(NAME), Vec::new()));
    for _ in 0..51 {
        for (mutex, times) in &mut runs {
            let start = Instant::now();
            soon("a cycle ends", async { mutex.lock().await?.unlock().await }).await.unwrap();
            times.push(start.elapsed());
        }
    }
    let [damaged, healthy] = runs.map(|(_, mut times)| *times.select_nth_unstable(25).1);
    assert!(damaged < healthy * 2 + Duration::from_millis(20), "{damaged:?} against {healthy:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shutdown_leaves_no_key_on_a_slow_minority() {
    let quorum = Quorum::start_with(Server::builder().proxied());
    let builder = Client::builder().response_timeout(Duration::from_secs(30));
    let client = builder.connect_quorum(quorum.urls()).await.unwrap();
    let _guard = client.mutex(NAME).lock().await.unwrap();
    eventually("every server has the lock", || quorum.iter().all(has_lock));

    quorum[0].proxy().delay(Direction::Both, Duration::from_millis(200));
    client.shutdown().await.unwrap();
    assert!(!quorum.iter().any(has_lock));
}

#[tokio::test]
async fn fences_rise_across_majorities_whose_clocks_differ() {
    let quorum = Quorum::start_with(Server::builder().proxied());
    // A server that is cut off before it hears of a release keeps the lock for one lease.
    let mutex = connect(&quorum).await.mutex(NAME).with_lease(SHORT_LEASE);
    mutex.lock().await.unwrap().unlock().await.unwrap();

    // As if the first server's clock had been a day ahead.
    let counter = || quorum[0].keys().into_iter().find(|key| key.ends_with("fence"));
    let counter = testkit::eventually_some("the server has a counter", counter);
    let ahead: i64 = quorum[0].cmd(&["INCRBY", &counter, "86400000000"]);

    let mut last = ahead << 10;
    for absent in [[3, 4], [0, 1], [0, 2], [1, 3], [0, 4]] {
        absent.iter().for_each(|&index| quorum[index].proxy().cut());
        let guard = soon("a majority grants", mutex.lock()).await.unwrap();
        assert!(guard.fence() > last, "without {absent:?}, {} follows {last}", guard.fence());
        last = guard.fence();
        guard.unlock().await.unwrap();
        absent.iter().for_each(|&index| quorum[index].proxy().heal());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_grants_of_a_minority_are_undone() {
    let quorum = Quorum::start();
    let mutex = connect(&quorum).await.mutex(NAME).with_lease(LONG_LEASE);
    let (taken, free) = quorum.split_at(3);
    taken.iter().for_each(|server| server.run(&["SET", KEY, "foreign"]));
    assert!(mutex.try_lock().await.unwrap().is_none());
    eventually("the minority is free again", || {
        free.iter().all(|server| server.calls("set") > 0 && !has_lock(server))
    });

    taken[0].run(&["DEL", KEY]);
    assert!(mutex.try_lock().await.unwrap().is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grant_that_comes_after_the_release_is_undone() {
    let quorum = Quorum::start();
    let mutex = connect(&quorum).await.mutex(NAME).with_lease(LONG_LEASE);
    let late = &quorum[0];
    mutex.lock().await.unwrap().unlock().await.unwrap();
    eventually("the server has seen it all", || late.calls("del") > 0 && !has_lock(late));

    late.reset_stats();
    late.freeze();
    mutex.lock().await.unwrap().unlock().await.unwrap();
    late.thaw();
    eventually("the late grant is undone", || late.calls("set") > 0 && !has_lock(late));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_ticket_that_is_resumed_after_the_release_is_undone() {
    let quorum = Quorum::start();
    let maker = connect(&quorum).await;
    let guard = maker.mutex(NAME).with_lease(LONG_LEASE).lock().await.unwrap();
    eventually("every server has the lock", || quorum.iter().all(has_lock));
    let ticket = guard.detach().await.unwrap();
    maker.shutdown().await.unwrap();

    let late = &quorum[0];
    late.freeze();
    let builder = Client::builder().lease(LONG_LEASE).response_timeout(LONG_LEASE / 4);
    let client = builder.connect_quorum(quorum.urls()).await.unwrap();
    client.resume(&ticket).await.unwrap().unlock().await.unwrap();
    late.thaw();
    eventually("the late server is free", || !has_lock(late));
}

#[tokio::test]
async fn the_time_spent_asking_comes_off_the_lease() {
    let quorum = Quorum::start_with(Server::builder().proxied());
    let mutex = connect(&quorum).await.mutex(NAME).with_fixed_lease(LONG_LEASE);
    for server in quorum.iter() {
        server.proxy().delay(Direction::Replies, Duration::from_millis(100));
    }
    let guard = mutex.lock().await.unwrap();
    let left = guard.valid_until() - Instant::now();
    assert!(left <= LONG_LEASE.mul_f64(0.99) - Duration::from_millis(100), "{left:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn inspect_shows_the_lease_that_a_majority_has() {
    let quorum = Quorum::start();
    let client = connect(&quorum).await;
    let _guard = client.mutex(NAME).with_fixed_lease(LONG_LEASE).lock().await.unwrap();
    eventually("every server has the lock", || quorum.iter().all(has_lock));
    for (server, seconds) in quorum.iter().zip(["1000", "5000", "3000", "4000", "2000"]) {
        server.run(&["EXPIRE", KEY, seconds]);
    }
    // A server that answers late is left out, which lowers the result.
    eventually_async("the third longest lease is shown", async || {
        let left = client.inspect(NAME).await.unwrap().holders[0].lease_left.unwrap();
        (2900..=3000).contains(&left.as_secs())
    })
    .await;
}

#[tokio::test]
async fn a_server_cannot_vote_twice() {
    let [a, b] = [Server::start(), Server::start()];
    let alias = Proxy::start(a.port());
    for twin in [a.url(), format!("{}/1", a.url()), alias.url()] {
        let outcome = Client::builder().connect_quorum([a.url(), b.url(), twin]).await;
        assert_fails(outcome, ErrorKind::Invalid);
    }
}

#[tokio::test]
async fn a_minority_is_not_enough_to_connect() {
    let quorum = Quorum::start();
    quorum[..3].iter().for_each(Server::kill);
    assert_fails(Client::builder().connect_quorum(quorum.urls()).await, ErrorKind::Unavailable);
}

#[tokio::test]
async fn conversions_are_unsupported() {
    let quorum = Quorum::start();
    let client = connect(&quorum).await;
    let writer = client.rwlock("written").write().await.unwrap();
    assert_fails(writer.downgrade().await, ErrorKind::Unsupported);
    let reader = client.rwlock("read").read().await.unwrap();
    assert_fails(reader.try_upgrade().await, ErrorKind::Unsupported);
}

#[tokio::test]
async fn a_clusters_node_cannot_vote() {
    let cluster = testkit::Cluster::single_node();
    let outcome = Client::builder().connect_quorum(cluster.urls()).await;
    assert_fails(outcome, ErrorKind::Invalid);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_is_named_only_if_a_majority_has_its_hold() {
    let quorum = Quorum::start_with(Server::builder().proxied());
    let (leader, observer) = (connect(&quorum).await, connect(&quorum).await);
    let _leadership = leader.election(NAME).with_lease(LONG_LEASE).campaign("a").await.unwrap();
    eventually("every server has the lock", || quorum.iter().all(has_lock));
    let election = observer.election(NAME);
    let remove = |server: &Server| server.run(&["DEL", &format!("lock:{NAME}")]);

    // A bare majority has it, of which one is slow.
    quorum[..2].iter().for_each(remove);
    quorum[2].proxy().delay(Direction::Both, Duration::from_millis(100));
    assert_eq!(election.leader().await.unwrap().unwrap().value, "a");

    // As after a resignation that two servers missed.
    remove(&quorum[2]);
    assert_eq!(election.leader().await.unwrap(), None);
    assert_eq!(observer.inspect(NAME).await.unwrap().leader, None);
    quorum[2].kill();
    assert_eq!(election.leader().await.unwrap(), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crowded_lock_is_read_whole() {
    let quorum = Quorum::start();
    let (a, b) = (connect(&quorum).await, connect(&quorum).await);
    let lock = a.rwlock(NAME);
    let _readers =
        futures_util::future::try_join_all((0..1500).map(|_| lock.read())).await.unwrap();
    quorum[0].kill();
    eventually_async("all show", async || b.inspect(NAME).await.unwrap().holders.len() == 1500)
        .await;
}
