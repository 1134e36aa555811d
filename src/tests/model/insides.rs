//! Cases that need a whole client, and a look at its insides.

use std::time::Duration;

use testkit::{Server, eventually_async, soon};

use crate::client::Client;
use crate::error::ErrorKind;
use crate::handle::client::Timers;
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
