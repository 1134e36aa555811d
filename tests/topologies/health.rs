//! `Client::health` on a client that makes no calls, and after one that fails.

use std::time::{Duration, Instant};

use redlatch::{Client, ClientBuilder, Health};
use testkit::{Cluster, Quorum, Sentinels, Server, eventually};

fn builder() -> ClientBuilder {
    Client::builder().response_timeout(Duration::from_secs(1))
}

#[track_caller]
fn assert_becomes(client: &Client, health: Health) {
    let start = Instant::now();
    eventually("the health follows", || client.health() == health);
    assert!(start.elapsed() < Duration::from_secs(6), "{health:?} took {:?}", start.elapsed());
}

#[tokio::test]
async fn it_follows_a_server_that_is_absent_at_first_and_dies_later() {
    let server = Server::start();
    server.kill();
    let client = builder().lazy().connect(server.url()).await.unwrap();
    assert_becomes(&client, Health::Down);
    server.restart();
    assert_becomes(&client, Health::Up);
    server.kill();
    assert_becomes(&client, Health::Down);
}

#[tokio::test]
async fn it_follows_a_server_that_freezes_and_thaws() {
    let server = Server::start();
    let client = builder().connect(server.url()).await.unwrap();
    assert_eq!(client.health(), Health::Up);
    server.freeze();
    let late = builder().lazy().connect(server.url()).await.unwrap();
    assert_eq!(late.health(), Health::Connecting);
    assert_becomes(&client, Health::Down);
    server.thaw();
    assert_becomes(&client, Health::Up);
    assert_becomes(&late, Health::Up);
}

async fn assert_down_after_a_failed_call(client: &Client) {
    let tried = client.mutex("order").try_lock_for(Duration::from_millis(400)).await;
    assert_eq!(tried.unwrap_err().kind(), redlatch::ErrorKind::Unavailable);
    assert_eq!(client.health(), Health::Down);
}

#[tokio::test]
async fn it_is_down_as_soon_as_a_call_has_failed_and_up_once_one_works() {
    let server = Server::start();
    let client = builder().connect(server.url()).await.unwrap();
    server.freeze();
    assert_down_after_a_failed_call(&client).await;
    server.thaw();
    drop(client.mutex("order").lock().await.unwrap());
    assert_eq!(client.health(), Health::Up);
    server.kill();
    assert_down_after_a_failed_call(&client).await;

    let quorum = Quorum::start();
    let client = builder().connect_quorum(quorum.urls()).await.unwrap();
    quorum[..3].iter().for_each(Server::kill);
    assert_down_after_a_failed_call(&client).await;
}

#[tokio::test]
async fn a_demoted_primary_is_down() {
    let (old, new) = (Server::start(), Server::start());
    let client = builder().connect(old.url()).await.unwrap();
    old.run(&["REPLICAOF", "127.0.0.1", &new.port().to_string()]);
    assert_becomes(&client, Health::Down);
    old.run(&["REPLICAOF", "NO", "ONE"]);
    assert_becomes(&client, Health::Up);
}

#[tokio::test]
async fn a_quorum_is_up_while_a_majority_is() {
    let quorum = Quorum::start();
    quorum[..2].iter().for_each(Server::kill);
    let client = builder().connect_quorum(quorum.urls()).await.unwrap();
    assert_eq!(client.health(), Health::Up);
    quorum[2].kill();
    assert_becomes(&client, Health::Down);
    quorum[0].restart();
    assert_becomes(&client, Health::Up);
}

#[tokio::test]
async fn a_cluster_is_up_while_most_of_its_primaries_are() {
    let cluster = Cluster::start_with(Server::builder().proxied());
    let client = builder().connect_cluster(cluster.urls()).await.unwrap();
    assert_eq!(client.health(), Health::Up);
    let primaries = cluster.primaries();
    primaries[..2].iter().for_each(|primary| primary.proxy().cut());
    assert_becomes(&client, Health::Down);
    primaries[0].proxy().heal();
    assert_becomes(&client, Health::Up);
}

#[tokio::test]
async fn it_follows_the_sentinels_to_a_new_primary() {
    let group = Sentinels::start();
    let client = builder().connect_sentinel(group.urls(), Sentinels::NAME).await.unwrap();
    let promoted = group.kill_primary();
    eventually("the new primary is tried", || promoted.calls("eval") > 0);
    assert_becomes(&client, Health::Up);
}
