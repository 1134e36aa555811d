//! The documented ACL line, and users with less.

use std::collections::HashMap;

use redlatch::{Client, ClientBuilder, Credentials, ErrorKind};
use testkit::redis::Value;
use testkit::{Cluster, Server};

use crate::failover::Service;
use crate::support::*;

/// Runs the line in the docs, followed by more rules.
pub fn add_user(server: &Server, more: &[&str]) {
    let mut docs = include_str!("../../docs/topologies.md").lines();
    let line = docs.find(|line| line.starts_with("ACL SETUSER")).expect("the docs have the line");
    server.run(&line.split_whitespace().chain(more.iter().copied()).collect::<Vec<_>>());
}

pub fn as_user() -> ClientBuilder {
    Client::builder().credentials(Credentials::new("redlatch", "PASSWORD"))
}

pub fn assert_nothing_denied(server: &Server) {
    let denials: Vec<HashMap<String, Value>> = server.cmd(&["ACL", "LOG"]);
    let denied: Vec<_> = denials.iter().map(|denial| &denial["object"]).collect();
    assert!(denied.is_empty(), "{denied:?}");
}

/// Runs every script, and every command outside them.
async fn use_everything(a: &Client, b: &Client) {
    assert_primitives_work(a, b).await;
    assert!(a.remove_segmented("stock").await.unwrap());

    let reader = a.rwlock(NAME).write().await.unwrap().downgrade().await.unwrap();
    reader.try_upgrade().await.unwrap().unwrap().unlock().await.unwrap();

    let ticket = a.mutex(NAME).lock().await.unwrap().detach().await.unwrap();
    let _guard = b.resume(&ticket).await.unwrap();
    assert_eq!(a.list().await.unwrap().len(), 1);
    assert_eq!(a.force_unlock(NAME).await.unwrap().len(), 1);

    for report in a.diagnose().await.unwrap() {
        assert!(
            report.error.is_none() && report.can_notify && report.eviction_policy.is_some(),
            "{report:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_documented_line_is_enough_with_replicas_and_a_database() {
    let service = Service::start();
    add_user(&service.primary, &[]);
    let connect = || as_user().min_replicas(1).connect(format!("{}/1", service.url()));
    use_everything(&connect().await.unwrap(), &connect().await.unwrap()).await;
    assert_nothing_denied(&service.primary);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_documented_line_is_enough_on_a_cluster_whose_slots_move() {
    let cluster = Cluster::start();
    cluster.nodes().iter().for_each(|node| add_user(node, &[]));
    let connect = || as_user().connect_cluster(cluster.urls());
    let (a, b) = (connect().await.unwrap(), connect().await.unwrap());
    use_everything(&a, &b).await;

    let guard = a.mutex("moving").lock().await.unwrap();
    let migration = cluster.begin_migration("lock:moving");
    migration.move_keys();
    guard.extend(LONG_LEASE).await.unwrap();
    migration.finish();
    guard.unlock().await.unwrap();
    cluster.nodes().iter().for_each(assert_nothing_denied);
}

#[tokio::test]
async fn the_documented_line_confines_the_user_to_its_prefix() {
    let server = Server::builder().with_first_grace().start();
    add_user(&server, &[]);
    let attempt =
        async { as_user().prefix("other:").connect(server.url()).await?.mutex(NAME).lock().await };
    assert_fails(attempt.await, ErrorKind::Refused);
    assert!(server.keys().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_user_without_channels_or_info_still_locks_and_waits() {
    let server = Server::start();
    add_user(&server, &["resetchannels", "-info"]);
    let limited = as_user().connect(server.url()).await.unwrap();
    let full = Client::connect(server.url()).await.unwrap();
    assert_primitives_work(&full, &limited).await;
    assert_primitives_work(&limited, &full).await;

    let report = &limited.diagnose().await.unwrap()[0];
    assert!(!report.can_notify && report.eviction_policy.is_none(), "{report:?}");
}
