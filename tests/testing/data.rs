//! The data that guards write, and that a test reads back.

use redlatch::testing::Server;
use redlatch::{Command, ErrorKind, Value};

use crate::{LEASE, failure, lock};

#[tokio::test(start_paused = true)]
async fn a_frozen_holder_changes_nothing() {
    let server = Server::new();
    let set = |stock: i64| Command::new("SET", "stock").arg(stock);
    let stock = || server.execute(Command::new("GET", "stock")).unwrap();
    server.execute(set(10)).unwrap();

    let frozen = lock(&server.client()).await;
    tokio::time::advance(LEASE * 2).await;
    lock(&server.client()).await.commit([set(9)]).await.unwrap();
    assert_eq!(failure(frozen.commit([set(5)]).await), ErrorKind::Lost);

    let wiped = lock(&server.client()).await;
    server.wipe();
    assert_eq!(failure(wiped.commit([set(5)]).await), ErrorKind::Lost);
    assert_eq!(stock().as_int(), Some(9));
    server.restart();
    assert_eq!(stock(), Value::Nil);
}

#[tokio::test]
async fn a_command_that_the_server_lacks_is_unsupported() {
    let (server, add) = (Server::new(), || Command::new("XADD", "log").arg("*").arg("a").arg(1));
    assert_eq!(failure(server.execute(add())), ErrorKind::Unsupported);
    assert_eq!(failure(lock(&server.client()).await.commit([add()]).await), ErrorKind::Unsupported);
}
