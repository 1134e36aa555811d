//! The semaphore, elections and run-once jobs under an ACL, with replicas, and on a moving slot.

use std::collections::HashMap;

use redlatch::{Client, Credentials, ErrorKind};
use testkit::redis::Value;
use testkit::{Cluster, Server, eventually_async, soon};

use crate::failover::Service;
use crate::support::*;

#[path = "../release/acl.rs"]
mod released;

#[tokio::test(flavor = "multi_thread")]
async fn everything_works_under_the_releases_acl() {
    let server = Server::start();
    released::add_user(&server);
    let connect =
        || Client::builder().credentials(Credentials::new("app", "secret")).connect(server.url());
    let (a, b) = (connect().await.unwrap().with_request_id("a"), connect().await.unwrap());

    let (ours, theirs) = (a.semaphore(NAME, 3), b.semaphore(NAME, 3));
    let _dead = ours.with_fixed_lease(SHORT_LEASE / 2).acquire().await.unwrap();
    let permit = ours.acquire_many(2).await.unwrap();
    let next = theirs.acquire().await.unwrap();
    let (all, ()) = tokio::join!(theirs.acquire_many(3), async {
        await_waiter(&a, NAME).await;
        permit.extend(LONG_LEASE).await.unwrap();
        assert_eq!(a.list().await.unwrap()[0].holders.len(), 2);
        drop((permit, next));
    });
    all.unwrap().unlock().await.unwrap();

    let leadership = a.election(NAME).campaign("a").await.unwrap();
    leadership.extend(LONG_LEASE).await.unwrap();
    let term = b.election(NAME).watch().next().await.unwrap().unwrap().term;
    assert_eq!(b.force_unlock_if(NAME, term).await.unwrap().len(), 1);

    let (job, standby) = (a.once("once", LONG_LEASE), b.once("once", LONG_LEASE));
    let run = job.begin().await.unwrap().unwrap();
    let (waited, ()) = tokio::join!(standby.begin(), async {
        await_waiter(&a, "once").await;
        run.complete().await.unwrap();
    });
    assert!(waited.unwrap().is_none() && standby.forget().await.unwrap());

    let ticket = a.mutex("ticket").lock().await.unwrap().detach().await.unwrap();
    b.renew(&ticket, LONG_LEASE).await.unwrap();
    b.release(&ticket).await.unwrap();
    let denials: Vec<HashMap<String, Value>> = server.cmd(&["ACL", "LOG"]);
    assert!(denials.is_empty(), "{denials:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_confirm_a_record_and_a_permit() {
    let service = Service::start();
    let client = service.connect(1).await.with_lease(LONG_LEASE);
    let due = async |name| client.once(name, LONG_LEASE).begin().await.unwrap().unwrap();
    due("confirmed").await.complete().await.unwrap();
    assert!(service.replica.keys().iter().any(|key| key.ends_with(":done")));

    let (run, semaphore) = (due("unconfirmed").await, client.semaphore(NAME, 2));
    service.stall_replication();
    let (completed, permit) = tokio::join!(run.complete(), semaphore.try_acquire());
    assert!(assert_fails(completed, ErrorKind::NotReplicated).is_transient());
    assert_fails(permit, ErrorKind::NotReplicated);
    eventually_async("the permit is undone", async || !has_lock(&service.primary)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn permits_a_leader_and_a_record_survive_a_slot_migration() {
    let cluster = Cluster::start();
    let connect = || Client::builder().lease(SHORT_LEASE).connect_cluster(cluster.urls());
    let (a, b) = (connect().await.unwrap(), connect().await.unwrap());
    let in_slot = |name| format!("{{{KEY}}}{name}");
    let permit = a.semaphore(NAME, 3).acquire_many(2).await.unwrap();
    let semaphore = b.semaphore(NAME, 3);
    let waiter = tokio::spawn(async move { semaphore.acquire_many(2).await });
    await_waiter(&a, NAME).await;
    let leadership = a.election(in_slot("election")).campaign("a").await.unwrap();
    let job = a.once(in_slot("once"), LONG_LEASE);
    job.begin().await.unwrap().unwrap().complete().await.unwrap();
    let await_renewals = || {
        await_renewal(SHORT_LEASE, || permit.valid_until().min(leadership.valid_until()));
        assert!(!waiter.is_finished());
    };

    let migration = cluster.begin_migration(KEY);
    await_renewals();
    migration.move_keys();
    await_renewals();
    migration.finish();
    await_renewals();

    assert!(job.begin().await.unwrap().is_none());
    assert_eq!(b.election(in_slot("election")).leader().await.unwrap().unwrap().value, "a");
    permit.unlock().await.unwrap();
    let _next = soon("the waiter gets in", waiter).await.unwrap().unwrap();
    assert_eq!(a.semaphore(NAME, 3).available_permits().await.unwrap(), 1);
}

/// The semaphore's own key moves first, so the target has the count but not the permits.
#[tokio::test(flavor = "multi_thread")]
async fn a_slot_that_is_split_between_two_nodes_admits_no_more_than_the_limit() {
    let cluster = Cluster::start();
    let connect = || Client::builder().lease(LONG_LEASE).connect_cluster(cluster.urls());
    let (a, b) = (connect().await.unwrap(), connect().await.unwrap());
    let permit = a.semaphore(NAME, 3).acquire_many(2).await.unwrap();
    cluster.begin_migration(KEY).move_key(KEY);
    let second = b.semaphore(NAME, 3).try_acquire_many(2).await;
    assert_fails(second, ErrorKind::Unavailable);
    assert!(permit.is_held());
}
