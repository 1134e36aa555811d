//! `min_replicas`.

use std::time::Duration;

use redlatch::{Client, ErrorKind};
use testkit::{Quorum, Server, eventually, soon};
use tokio::task::JoinSet;

use crate::failover::Service;
use crate::handshake::assert_says;
use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn every_primitive_works_with_confirmation() {
    let service = Service::start();
    assert_primitives_work(&service.connect(1).await, &service.connect(1).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unconfirmed_grant_is_undone() {
    let service = Service::start();
    let lock = service.connect(1).await.rwlock(NAME);
    service.stall_replication();
    assert_fails(lock.try_write().await, ErrorKind::NotReplicated);
    eventually("the write hold is undone", || !has_lock(&service.primary));
    assert_fails(lock.with_lease(LONG_LEASE).read().await, ErrorKind::NotReplicated);
    eventually("the read hold is undone", || !has_lock(&service.primary));

    service.resume_replication();
    let _guard = lock.write().await.unwrap();
    assert!(has_lock(&service.replica));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unconfirmed_hand_over_is_undone() {
    let service = Service::start();
    let contest =
        Contest::start(&service.connect(0).await, &service.connect(1).await, LONG_LEASE).await;
    service.stall_replication();
    contest.holder.unlock().await.unwrap();
    let outcome = soon("the waiter gives up", contest.waiter).await.unwrap();
    assert_fails(outcome, ErrorKind::NotReplicated);
    eventually("the hand-over is undone", || !has_lock(&service.primary));
}

#[tokio::test]
async fn an_unconfirmed_renewal_does_not_count() {
    let service = Service::start();
    let client = service.connect(1).await;
    let renewed = client.mutex(NAME).with_lease(SHORT_LEASE).lock().await.unwrap();
    let fixed = client.mutex("fixed").with_fixed_lease(LONG_LEASE).lock().await.unwrap();
    await_renewal(SHORT_LEASE, || renewed.valid_until());

    service.stall_replication();
    let deadline = fixed.valid_until();
    assert_fails(fixed.extend(2 * LONG_LEASE).await, ErrorKind::NotReplicated);
    assert_eq!(fixed.valid_until(), deadline);
    soon("the holder is told", renewed.lost()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_wait_holds_up_nothing_else() {
    let service = Service::start();
    let builder = Client::builder().min_replicas(1).response_timeout(Duration::from_secs(20));
    let client = builder.connect(service.url()).await.unwrap();
    let earlier = client.mutex("earlier").lock().await.unwrap();

    service.stall_replication();
    let mutex = client.mutex(NAME);
    let stalled = tokio::spawn(async move { mutex.lock().await });
    let is_waiting = || service.primary.info("clients")["blocked_clients"] == "1";
    eventually("the server blocks the WAIT", is_waiting);
    earlier.unlock().await.unwrap();
    assert!(!client.mutex("earlier").is_locked().await.unwrap());
    assert!(is_waiting() && !stalled.is_finished());

    service.resume_replication();
    assert!(soon("the grant is confirmed", stalled).await.unwrap().unwrap().is_held());
}

#[tokio::test(flavor = "multi_thread")]
async fn tickets_and_delayed_unlocks_need_confirmation_too() {
    let service = Service::start();
    let client = service.connect(1).await.with_lease(LONG_LEASE);
    let detached = client.mutex("detached").lock().await.unwrap();
    let parked = client.mutex("parked").lock().await.unwrap();
    service.stall_replication();
    assert_fails(detached.detach().await, ErrorKind::NotReplicated);
    let outcome = parked.unlock_after(LONG_LEASE).await;
    assert_fails(outcome, ErrorKind::NotReplicated);
}

#[tokio::test(flavor = "multi_thread")]
async fn many_new_locks_share_each_wait_and_cost_no_held_lock() {
    const LOCKS: u64 = 1500;
    let service = Service::start();
    service.delay_replication(Duration::from_millis(10));
    let client = service.connect(1).await;
    let held = client.mutex(NAME).with_lease(SHORT_LEASE).lock().await.unwrap();

    let (mut calls, mut pace) = (JoinSet::new(), tokio::time::interval(Duration::from_millis(2)));
    for name in 0..LOCKS {
        pace.tick().await;
        let mutex = client.mutex(name.to_string());
        calls.spawn(async move { mutex.lock().await?.unlock().await });
    }
    calls.join_all().await.into_iter().for_each(Result::unwrap);
    assert!(held.is_held());
    let connections = service.front.traffic().connections;
    assert!(connections <= 8, "{connections} connections");
    assert!(service.primary.calls("wait") < LOCKS / 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_renewal_does_not_queue_behind_new_locks() {
    let service = Service::start();
    let builder = Client::builder().min_replicas(1).response_timeout(Duration::from_secs(60));
    let client = builder.connect(service.url()).await.unwrap();
    let held = client.mutex(NAME).lock().await.unwrap();
    let blocked = || service.primary.info("clients")["blocked_clients"].parse::<u32>().unwrap();

    service.stall_replication();
    let mutexes = (0..20).map(|name| client.mutex(name.to_string()));
    let _stalled: JoinSet<_> = mutexes.map(|mutex| async move { mutex.lock().await }).collect();
    eventually("new locks have taken all the connections that they may", || blocked() == 2);
    let renewal = tokio::spawn(async move { held.extend(LONG_LEASE).await });
    eventually("the renewal has a WAIT of its own", || blocked() > 2);
    service.resume_replication();
    renewal.await.unwrap().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn with_no_replica_a_short_wait_gives_no_local_guard_and_costs_no_connection() {
    let server = Server::builder().proxied().start();
    let connect = async || Client::builder().min_replicas(1).connect(server.url()).await.unwrap();
    let (a, b) = (connect().await.mutex(NAME), connect().await.mutex(NAME));
    for wait in [0, 100, 400].map(Duration::from_millis) {
        assert_fails(a.try_lock_or_local_for(wait).await, ErrorKind::NotReplicated);
        let both = tokio::join!(a.try_lock_or_local_for(wait), b.try_lock_or_local_for(wait));
        // One may find the other's grant before that is undone.
        for outcome in [both.0, both.1].into_iter().filter(|it| !matches!(it, Ok(None))) {
            assert_fails(outcome, ErrorKind::NotReplicated);
        }
        eventually("the grants are undone", || !has_lock(&server));
    }
    // Each client has two for requests and two for WAIT, and may replace one on a busy machine.
    let connections = server.proxy().traffic().connections;
    assert!(connections <= 2 * 5, "{connections} connections");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_wants_replicas_for_writes_is_waited_for_and_gives_no_local_guard() {
    let server = Server::start();
    let mutex = Client::connect(server.url()).await.unwrap().mutex(NAME);
    server.run(&["CONFIG", "SET", "min-replicas-to-write", "1"]);
    let outcome = mutex.try_lock_or_local_for(Duration::from_millis(100)).await;
    assert_says(&assert_fails(outcome, ErrorKind::NotReplicated), "NOREPLICAS");

    server.reset_stats();
    let waiter = tokio::spawn(async move { mutex.lock().await });
    eventually("the waiter asks again and again", || server.script_calls() > 3);
    server.run(&["CONFIG", "SET", "min-replicas-to-write", "0"]);
    assert!(soon("the waiter gets in", waiter).await.unwrap().unwrap().is_held());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_primary_with_no_connection_to_spare_for_wait_gives_no_local_guard() {
    let service = Service::start();
    let mutex = service.connect(1).await.mutex(NAME);
    let mut control = service.primary.connection().unwrap();
    let mut admit = |clients: &str| {
        redis::cmd("CONFIG").arg(&["SET", "maxclients", clients]).exec(&mut control).unwrap();
    };
    admit("1");
    let outcome = mutex.try_lock_or_local_for(Duration::from_millis(500)).await;
    assert_fails(outcome, ErrorKind::NotReplicated);
    admit("100");
    assert!(mutex.lock().await.unwrap().is_held());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_quorum_whose_servers_want_replicas_gives_no_local_guard() {
    let quorum = Quorum::start();
    let client = Client::builder().connect_quorum(quorum.urls()).await.unwrap();
    for server in quorum.iter() {
        server.run(&["CONFIG", "SET", "min-replicas-to-write", "1"]);
    }
    let outcome = client.mutex(NAME).try_lock_or_local_for(Duration::from_millis(500)).await;
    assert_fails(outcome, ErrorKind::NotReplicated);
}
