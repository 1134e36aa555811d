//! What a client keeps on the server.

use futures_util::future::join_all;
use testkit::{Server, eventually_async};

use crate::rig::{NAME, Rig, builder};
use crate::support::await_waiters;

fn channels(server: &Server) -> Vec<String> {
    server.cmd(&["PUBSUB", "CHANNELS"])
}

#[tokio::test]
async fn free_locks_leave_the_counter_and_the_records_of_the_grace_and_of_each_array() {
    let rig = Rig::start().await;
    let array = rig.a.segmented("array", 64).await.unwrap();
    join_all((0..300).map(async |number| {
        let name = number.to_string();
        let reader = rig.b.rwlock(&name).read().await.unwrap();
        let lock = rig.a.mutex(&name);
        let (writer, ()) = tokio::join!(lock.lock(), async { drop(reader) });
        array.lock(&name).await.unwrap().unlock().await.unwrap();
        writer.unwrap().unlock().await.unwrap();
    }))
    .await;

    rig.await_clean().await;
    assert_eq!(rig.server.keys().len(), 3);
    eventually_async("no subscription is left", async || channels(&rig.server).is_empty()).await;
    assert!(rig.proxy.open_connections() <= 2);
}

#[tokio::test]
async fn every_key_and_channel_starts_with_the_prefix() {
    let server = Server::builder().with_first_grace().start();
    let connect = async || builder().prefix("app[1]*:").connect(server.url()).await.unwrap();
    let (a, b) = (connect().await, connect().await);
    let _segment = a.segmented("array", 4).await.unwrap().lock("key").await.unwrap();
    let _reader = a.rwlock(NAME).read().await.unwrap();
    let _waiter = tokio::spawn(async move { b.mutex(NAME).lock().await });
    await_waiters(&a, NAME, 1).await;
    eventually_async("the waiter subscribes", async || !channels(&server).is_empty()).await;

    let names = [server.keys(), channels(&server)].concat();
    assert!(names.iter().all(|name| name.starts_with("app[1]*:")), "{names:?}");
}

#[tokio::test]
async fn the_list_scans_its_own_prefix_only() {
    let rig = Rig::start().await;
    let starred = builder().prefix("l*:").connect(rig.server.url()).await.unwrap();
    let _own = starred.mutex(NAME).lock().await.unwrap();
    let _others = rig.a.lock_many((0..3000).map(|number| number.to_string())).await.unwrap();
    assert_eq!(starred.list().await.unwrap().len(), 1);
    assert_eq!(rig.b.list().await.unwrap().len(), 3000);
    assert_eq!(rig.server.calls("keys"), 0);
}

#[tokio::test]
async fn requests_that_wait_together_share_a_call() {
    let rig = Rig::warm().await;
    rig.server.reset_stats();
    let guards = join_all(
        (0..256).map(async |number| rig.a.mutex(number.to_string()).lock().await.unwrap()),
    );
    let unlocked = join_all(guards.await.into_iter().map(|guard| guard.unlock())).await;
    assert!(unlocked.iter().all(Result::is_ok));
    assert!(rig.server.script_calls() < 64);
}
