//! Credentials, databases and Unix sockets.

use std::convert::Infallible;
use std::sync::Arc;

use parking_lot::Mutex;
use redlatch::{Client, Credentials, ErrorKind};
use testkit::Server;

use crate::support::*;

fn set_password(server: &Server, password: &str) {
    let password = format!(">{password}");
    server.run(&["ACL", "SETUSER", "app", "reset", "on", &password, "~*", "&*", "+@all"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn credentials_come_from_the_url_or_the_builder() {
    let server = Server::builder().password("admin").start();
    set_password(&server, "p@ss/word");
    let by_url =
        Client::connect(format!("redis://app:p%40ss%2Fword@{}", server.address())).await.unwrap();
    let builder = Client::builder().credentials(Credentials::new("app", "p@ss/word"));
    assert_hides(&builder, "p@ss");
    let by_builder = builder.connect(server.url()).await.unwrap();
    assert_primitives_work(&by_url, &by_builder).await;
    assert_hides(&(by_url, by_builder), "word");
}

#[tokio::test]
async fn wrong_or_missing_credentials_are_refused() {
    let server = Server::builder().password("admin").start();
    for user_info in ["", ":hunter2@", "nobody:hunter2@"] {
        let url = format!("redis://{user_info}{}", server.address());
        let error = assert_fails(Client::connect(url).await, ErrorKind::Refused);
        assert!(error.to_string().contains(&server.address()), "{error}");
        assert_hides(&error, "hunter2");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hold_survives_the_rotation_of_its_token() {
    let server = Server::builder().password("admin").start();
    let token = Arc::new(Mutex::new("first"));
    set_password(&server, "first");
    let current = token.clone();
    let provider = move || {
        let token = *current.lock();
        async move { Ok::<_, Infallible>(Credentials::new("app", token)) }
    };
    let client =
        Client::builder().credentials_provider(provider).connect(server.url()).await.unwrap();
    let guard = client.mutex(NAME).with_lease(SHORT_LEASE).lock().await.unwrap();

    *token.lock() = "second";
    set_password(&server, "second");
    assert!(server.cmd::<u32>(&["CLIENT", "KILL", "USER", "app"]) > 0);
    await_renewal(SHORT_LEASE, || guard.valid_until());
    guard.unlock().await.unwrap();
    assert!(!has_lock(&server));
}

#[tokio::test]
async fn a_failing_provider_is_reported() {
    let server = Server::start();
    let builder = Client::builder()
        .credentials_provider(|| async { Err::<Credentials, _>("vault is sealed") });
    let error = builder.connect(server.url()).await.expect_err("there are no credentials");
    assert!(error.to_string().contains("vault is sealed"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_database_has_its_own_locks() {
    let server = Server::builder().with_first_grace().start();
    let connect = |database: u32| Client::connect(format!("{}/{database}", server.url()));
    let contest =
        Contest::start(&connect(2).await.unwrap(), &connect(2).await.unwrap(), LONG_LEASE).await;
    let elsewhere = connect(5).await.unwrap().mutex(NAME).try_lock().await.unwrap();
    assert!(elsewhere.is_some());

    server.run(&["CLIENT", "KILL", "TYPE", "normal"]);
    let _guard = contest.assert_kept().await;
    assert_eq!(server.info("keyspace").into_keys().collect::<Vec<_>>(), ["db2", "db5"]);
    let error = connect(99).await.expect_err("the server has 16 databases");
    assert_eq!(error.kind(), ErrorKind::Refused, "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_unix_socket_reaches_the_same_locks() {
    let server = Server::builder().unix_socket().start();
    let by_socket = Client::connect(server.unix_url()).await.unwrap();
    let by_tcp = Client::connect(server.url()).await.unwrap();
    assert_primitives_work(&by_socket, &by_tcp).await;
    assert_primitives_work(&by_tcp, &by_socket).await;
}
