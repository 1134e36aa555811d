//! `min_replicas`.

use std::time::Duration;

use redlatch::{Client, ErrorKind};
use testkit::{eventually, soon};

use crate::failover::Service;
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
