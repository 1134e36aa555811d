//! Data commands on a cluster, under an ACL, and through a failover.

use std::time::Duration;

use redlatch::{Client, Command, ErrorKind, Value};
use testkit::{Cluster, Direction, Server, eventually, eventually_async};

use crate::acl::{add_user, as_user};
use crate::failover::Service;
use crate::support::*;

fn incr() -> [Command; 1] {
    [Command::new("INCR", "count")]
}

#[tokio::test]
async fn a_key_in_another_slot_is_refused_with_a_spelling_that_works() {
    let cluster = Cluster::single_node();
    let client = Client::builder().connect_cluster(cluster.urls()).await.unwrap();
    let segment = client.segmented("stock", 4).await.unwrap().mutex("sku");
    for mutex in [client.mutex(NAME), client.mutex("{a}b"), client.mutex("a}b"), segment] {
        let guard = mutex.lock().await.unwrap();
        let error = assert_fails(guard.execute(incr()).await, ErrorKind::Invalid).to_string();
        let spelling = error.rsplit('"').nth(1).unwrap();
        let second = Command::new("MGET", spelling).arg("count");
        assert_fails(guard.execute([second]).await, ErrorKind::Invalid);
        assert_eq!(guard.commit([Command::new("INCR", spelling)]).await.unwrap(), [1.into()]);
    }
}

#[tokio::test]
async fn a_command_or_a_key_that_the_acl_denies_is_named() {
    let server = Server::start();
    add_user(&server, &["~count", "+incr"]);
    let client = as_user().connect(server.url()).await.unwrap();
    let guard = client.mutex(NAME).lock().await.unwrap();
    for (denied, named) in [
        (Command::new("LPUSH", "count").arg(1), r#"command 2 (LPUSH "count")"#),
        (Command::new("INCR", "secret"), r#"command 2 (INCR "secret")"#),
    ] {
        let outcome = guard.execute(incr().into_iter().chain([denied])).await;
        let error = assert_fails(outcome, ErrorKind::Refused);
        assert!(error.problem().contains(named), "{error}");
    }
    assert_eq!(guard.commit(incr()).await.unwrap(), [3.into()]);
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_confirm_commands() {
    let service = Service::start();
    let guard = service.connect(1).await.mutex(NAME).lock().await.unwrap();
    guard.execute(incr()).await.unwrap();
    assert_eq!(service.replica.cmd::<i64>(&["GET", "count"]), 1);
    service.stall_replication();
    assert_fails(guard.commit(incr()).await, ErrorKind::NotReplicated);
    eventually("the lock is released", || !has_lock(&service.primary));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_primary_does_not_vouch_for_commands_that_it_lacks() {
    let (old, new) = (Service::start(), Service::start());
    let guard = old.connect(1).await.mutex(NAME).lock().await.unwrap();
    for key in old.primary.keys() {
        new.primary.run(&["SET", &key, &old.primary.cmd::<String>(&["GET", &key]), "EX", "60"]);
    }

    // Only the connection that asks the replicas is replaced, and so leads to the new primary.
    old.front.retarget(new.primary.port());
    let (clients, open) =
        (old.primary.cmd::<String>(&["CLIENT", "LIST"]), old.front.open_connections());
    let waiter = clients.lines().find(|client| client.contains("cmd=wait")).unwrap();
    old.primary.run(&["CLIENT", "KILL", "ID", waiter.split([' ', '=']).nth(1).unwrap()]);
    eventually_async("it is closed", async || old.front.open_connections() < open).await;

    old.front.delay(Direction::Replies, Duration::from_millis(100));
    let error = assert_fails(guard.execute(incr()).await, ErrorKind::Unavailable);
    assert!(error.problem().contains("the server changed"), "{error}");
}

/// The replica has the hold, and its grace is over before the holder hears of it.
#[tokio::test(flavor = "multi_thread")]
async fn a_guard_does_not_build_on_commands_that_a_failover_has_lost() {
    let service = Service::start();
    let guard = service.connect(0).await.mutex(NAME).lock().await.unwrap();
    service.stall_replication();
    guard.execute(incr()).await.unwrap();
    service.front.cut();
    service.crash();
    let other = Client::connect(service.replica.url()).await.unwrap();
    other.mutex("free").lock().await.unwrap().unlock().await.unwrap();
    assert!(has_lock(&service.replica));

    let (outcome, ()) = tokio::join!(biased; guard.execute(incr()), async { service.front.heal() });
    assert_fails(outcome, ErrorKind::Lost);
    let next = other.mutex(NAME).lock().await.unwrap();
    assert_eq!(next.commit([Command::new("GET", "count")]).await.unwrap(), [Value::Nil]);
}
