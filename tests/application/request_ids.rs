//! `inspect` shows each guard's own request id, though guards share holds.

use futures_util::future::try_join_all;
use redlatch::{Client, ErrorKind, Owner, RwLock};
use testkit::eventually_async;

use crate::rig::{NAME, Rig, builder};
use crate::support::{Waiting, failure, ms, secs};

async fn holders(client: &Client) -> Vec<String> {
    let holders = client.inspect(NAME).await.unwrap().holders;
    let mut ids: Vec<_> = holders.into_iter().map(|it| it.request_id.unwrap_or_default()).collect();
    ids.sort();
    ids
}

async fn assert_shown(rig: &Rig, ids: &[&str]) {
    assert_eq!(holders(&rig.a).await, ids, "at once on its own client");
    eventually_async("another client sees the same", async || holders(&rig.b).await == ids).await;
}

#[tokio::test]
async fn readers_that_share_a_hold_come_and_go_one_by_one() {
    let rig = Rig::with(builder().lease(secs(2))).await;
    let locks = ["a:1", "b\t\n", "c é"].map(|id| rig.a.rwlock(NAME).with_request_id(id));
    let mut readers = try_join_all(locks.iter().map(RwLock::read)).await.unwrap();
    assert_shown(&rig, &["a:1", "b\t\n", "c é"]).await;
    readers.remove(0).unlock().await.unwrap();
    assert_shown(&rig, &["b\t\n", "c é"]).await;

    rig.b_is_kept_out_for(ms(2500)).await;
    assert_eq!(holders(&rig.b).await, ["b\t\n", "c é"], "the ids last as long as the hold");
    try_join_all(readers.into_iter().map(|reader| reader.unlock())).await.unwrap();
    assert_eq!(rig.server.keys_but_grace().len(), 1, "only the fence counter is left");
}

#[tokio::test]
async fn a_later_guard_of_a_turn_shows_its_own_id_and_so_does_its_ticket() {
    let rig = Rig::with(builder().turn(secs(20))).await;
    let [first, second] = ["first", "second"].map(|id| rig.a.mutex(NAME).with_request_id(id));
    let first = first.lock().await.unwrap();
    let (second, _) = tokio::join!(biased; second.lock(), first.unlock());
    assert_shown(&rig, &["second"]).await;

    let ticket = second.unwrap().detach().await.unwrap();
    assert_eq!(holders(&rig.b).await, ["second"]);
    rig.b.release(&ticket).await.unwrap();
    assert_eq!(rig.server.keys_but_grace().len(), 1, "only the fence counter is left");
}

#[tokio::test]
async fn nested_guards_show_once_for_each_id_until_the_last_has_gone() {
    let rig = Rig::start().await;
    let owned = rig.a.rwlock(NAME).with_owner(&Owner::named("order"));
    let outer = owned.write().await.unwrap();
    let inner = owned.read().await.unwrap();
    let step = owned.with_request_id("step").read().await.unwrap();
    assert_shown(&rig, &["order", "step"]).await;
    drop((outer, step));
    assert_shown(&rig, &["order"]).await;
    drop(inner);
    rig.await_clean().await;
}

#[tokio::test]
async fn a_request_id_lets_nothing_nest_and_has_a_limit() {
    let lock = Client::in_process().with_request_id("same").mutex(NAME);
    let _guard = lock.lock().await.unwrap();
    assert!(lock.try_lock().await.unwrap().is_none());
    assert_eq!(
        failure(lock.with_request_id("x".repeat(1025)).try_lock().await),
        ErrorKind::Invalid
    );
}

#[tokio::test]
async fn a_place_in_the_queue_shows_the_task_that_has_it_now() {
    let rig = Rig::start().await;
    let _held = rig.b_enters().await;
    let [first, second] = ["first", "second"].map(|id| rig.a.mutex(NAME).with_request_id(id));
    let first = Waiting::start(&rig.b, NAME, async move { first.lock().await }).await;
    let _second = tokio::spawn(async move { second.lock().await });
    let _behind = rig.wait(&rig.client().await).await;
    first.cancel().await;
    eventually_async("the next task shows in the same place", async || {
        let waiters = rig.b.inspect(NAME).await.unwrap().waiters;
        waiters.iter().map(|it| it.request_id.as_deref()).eq([Some("second"), None])
    })
    .await;
}

#[tokio::test]
async fn the_ids_of_a_dead_reader_are_swept_up_by_the_living() {
    let rig = Rig::with(builder().lease(secs(1))).await;
    let read = async |client: &Client, ids: [&str; 2]| {
        let locks = ids.map(|id| client.rwlock(NAME).with_request_id(id));
        try_join_all(locks.iter().map(RwLock::read)).await.unwrap()
    };
    let (_dead, mut living) = (read(&rig.a, ["a1", "a2"]).await, read(&rig.b, ["b1", "b2"]).await);
    let details = || rig.server.keys().into_iter().find(|key| key.ends_with(":details"));
    let members = || details().map_or(0, |key| rig.server.cmd(&["ZCARD", &key]));
    eventually_async("both holds are described", async || members() == 6).await;
    rig.proxy.cut();
    eventually_async("the share lapses", async || holders(&rig.b).await == ["b1", "b2"]).await;
    living.pop();
    eventually_async("only the living reader is left", async || members() == 2).await;
}
