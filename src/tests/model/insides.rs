//! Cases that need a whole client, and a look at its insides.

use std::time::Duration;

use testkit::{Direction, Proxy, Server, eventually_async, soon};

use crate::backend::EventSink;
use crate::client::Client;
use crate::error::ErrorKind;
use crate::handle::client::Timers;
use crate::protocol::command::Command;
use crate::protocol::token::HolderToken;
use crate::state::Loss;

#[tokio::test]
async fn a_free_lock_leaves_no_entry_in_the_client() {
    let server = Server::start();
    for client in [Client::connect(server.url()).await.unwrap(), Client::in_process()] {
        let lock = client.rwlock("prices");
        let reading = lock.write().await.unwrap().downgrade().await.unwrap();
        assert!(lock.try_write_for(Duration::from_millis(20)).await.unwrap().is_none());
        drop((reading, client.lock_many(["from", "to"]).await.unwrap()));
        let driver = &client.options.client.driver;
        eventually_async("the table is empty", async || driver.keys().is_empty()).await;
    }
}

#[tokio::test]
async fn a_dead_background_thread_loses_the_guards_and_fails_the_calls() {
    let server = Server::start();
    let client = Client::connect(server.url()).await.unwrap();
    let lock = client.mutex("order");
    let guard = lock.lock().await.unwrap();
    let Timers::Background(thread) = &client.options.client.timers else { unreachable!() };
    let kill = async { drop(thread.lock().take()) };
    let both = async { tokio::join!(biased; lock.lock(), guard.lost(), kill) };
    let (waited, ..) = soon("the guard and the waiter are told", both).await;

    assert_eq!(guard.loss(), Some(Loss::Shutdown));
    for error in [waited.unwrap_err(), client.mutex("other").lock().await.unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::Closed);
        assert!(error.to_string().contains("background thread has died"), "{error}");
    }
}

#[tokio::test]
async fn a_late_grant_that_is_heard_of_before_the_answer_to_a_commit_is_released() {
    let server = Server::start();
    let proxy = Proxy::start(server.port());
    let client = Client::connect(proxy.url()).await.unwrap();
    let guard = client.mutex("order").lock().await.unwrap();
    let (key, value) =
        (guard.0.acquisition.key.clone(), server.cmd::<String>(&["GET", "lock:order"]));
    let is_free = async || !server.cmd::<bool>(&["EXISTS", "lock:order"]);
    let late_grant = async {
        eventually_async("the commit has run", is_free).await;
        server.run(&["SET", "lock:order", &value]);
        let token = HolderToken::new(value.splitn(4, ':').last().unwrap());
        client.options.client.driver.clone().late_grant(&key, &token);
        proxy.heal();
    };
    proxy.black_hole(Direction::Replies);
    tokio::join!(guard.commit([Command::new("INCR", "count")]), late_grant).0.unwrap();
    eventually_async("the late grant is released", is_free).await;
}
