//! A dropped future leaves nothing held, queued or renewing.

use redlatch::{ErrorKind, Owner};
use testkit::{Direction, eventually_async};
use tokio::time::{sleep, timeout};

use crate::rig::{AT_ONCE, NAME, Rig, builder};
use crate::support::{Cut, LONG, Primitive, await_waiters, ms, secs, within};

/// The named locks that the scenarios use. Rivals hold the second.
const NAMES: [&str; 2] = ["cart", NAME];

/// Runs `scenario` with each cut in turn, until its call runs to the end.
async fn at_every_await(rig: &Rig, scenario: impl AsyncFn(&Cut)) {
    rig.proxy.delay(Direction::Both, ms(2));
    for cut in Cut::all() {
        scenario(&cut).await;
        // A request may still be on its way, so an empty server alone would prove nothing.
        for client in [&rig.a, &rig.b] {
            let array = client.segmented("array", 1).await.unwrap();
            let all = async { (client.lock_many(NAMES).await, array.lock("key").await) };
            let (named, segment) = within(AT_ONCE, &format!("free after {cut:?}"), all).await;
            named.unwrap().unlock().await.unwrap();
            segment.unwrap().unlock().await.unwrap();
        }
        rig.await_clean().await;
        if cut.came_too_late() {
            return;
        }
    }
}

/// [`at_every_await`] of an acquisition: on a free lock, then behind a task of the same client,
/// then behind another client.
async fn at_every_await_of_acquiring<T>(rig: &Rig, acquire: impl AsyncFn() -> T) {
    at_every_await(rig, async |cut| drop(cut.run(acquire()).await)).await;
    for rival in [&rig.a, &rig.b] {
        let array = rival.segmented("array", 1).await.unwrap();
        at_every_await(rig, async |cut| {
            let guards =
                (rival.mutex(NAME).lock().await.unwrap(), array.lock("key").await.unwrap());
            let rival = tokio::spawn(async move {
                sleep(ms(30)).await;
                drop(guards);
            });
            drop(cut.run(acquire()).await);
            rival.await.unwrap();
        })
        .await;
    }
}

#[tokio::test]
async fn every_await_of_a_mutex() {
    let rig = Rig::start().await;
    let lock = rig.a.mutex(NAME);
    at_every_await_of_acquiring(&rig, async || lock.lock().await.unwrap()).await;
    at_every_await_of_acquiring(&rig, async || lock.try_lock().await.unwrap()).await;
    at_every_await_of_acquiring(&rig, async || lock.try_lock_for(LONG).await.unwrap()).await;
    at_every_await_of_acquiring(&rig, async || lock.try_lock_or_local_for(LONG).await.unwrap())
        .await;
    at_every_await_of_acquiring(&rig, async || lock.with_fixed_lease(LONG).lock().await.unwrap())
        .await;
    at_every_await_of_acquiring(&rig, async || {
        lock.with_owner(&Owner::new()).lock().await.unwrap()
    })
    .await;
}

#[tokio::test]
async fn every_await_of_a_rwlock() {
    let rig = Rig::start().await;
    let lock = rig.a.rwlock(NAME);
    at_every_await_of_acquiring(&rig, async || lock.read().await.unwrap()).await;
    at_every_await_of_acquiring(&rig, async || lock.try_read().await.unwrap()).await;
    at_every_await_of_acquiring(&rig, async || lock.try_read_for(LONG).await.unwrap()).await;
    at_every_await_of_acquiring(&rig, async || lock.write().await.unwrap()).await;
    at_every_await_of_acquiring(&rig, async || lock.try_write().await.unwrap()).await;
    at_every_await_of_acquiring(&rig, async || lock.try_write_for(LONG).await.unwrap()).await;
}

#[tokio::test]
async fn every_await_of_segments_and_of_many_locks() {
    let rig = Rig::start().await;
    let (a, names) = (&rig.a, NAMES);
    let array = a.segmented("array", 1).await.unwrap();
    at_every_await_of_acquiring(&rig, async || array.lock("key").await.unwrap()).await;
    at_every_await_of_acquiring(&rig, async || array.lock_many(names).await.unwrap()).await;
    at_every_await_of_acquiring(&rig, async || a.lock_many(names).await.unwrap()).await;
    at_every_await_of_acquiring(&rig, async || a.try_lock_many_for(names, LONG).await.unwrap())
        .await;
    at_every_await(&rig, async |cut| {
        drop(cut.run(a.lock_many(names).await.unwrap().unlock()).await)
    })
    .await;
    at_every_await(&rig, async |cut| {
        drop(cut.run(a.lock_many(names).await.unwrap().extend(LONG * 2)).await)
    })
    .await;
}

#[tokio::test]
async fn every_await_of_a_guard() {
    let rig = Rig::start().await;
    let guard = async || rig.a.mutex(NAME).lock().await.unwrap();
    at_every_await(&rig, async |cut| drop(cut.run(guard().await.unlock()).await)).await;
    at_every_await(&rig, async |cut| drop(cut.run(guard().await.extend(LONG * 2)).await)).await;
    at_every_await(&rig, async |cut| drop(cut.run(guard().await.run(|_| sleep(ms(5)))).await))
        .await;
    at_every_await(&rig, async |cut| drop(cut.run(guard().await.unlock_after(ms(100))).await))
        .await;
}

#[tokio::test]
async fn every_await_of_a_conversion() {
    let rig = Rig::start().await;
    let lock = rig.a.rwlock(NAME);
    at_every_await(&rig, async |cut| drop(cut.run(lock.write().await.unwrap().downgrade()).await))
        .await;
    at_every_await(&rig, async |cut| drop(cut.run(lock.read().await.unwrap().try_upgrade()).await))
        .await;
    at_every_await(&rig, async |cut| drop(cut.run(lock.read().await.unwrap().unlock()).await))
        .await;
}

#[tokio::test]
async fn every_await_of_a_ticket() {
    let rig = Rig::start().await;
    let lock = rig.a.mutex(NAME);
    at_every_await(&rig, async |cut| {
        if let Some(ticket) = cut.run(lock.lock().await.unwrap().detach()).await {
            rig.b.resume(&ticket.unwrap()).await.unwrap().unlock().await.unwrap();
        }
    })
    .await;
    at_every_await(&rig, async |cut| {
        let ticket = lock.lock().await.unwrap().detach().await.unwrap();
        drop(cut.run(rig.a.resume(&ticket)).await);
        // Either the cancelled call used the ticket and released, or the ticket is still good.
        if let Err(error) = rig.a.resume(&ticket).await {
            assert_eq!(error.kind(), ErrorKind::Lost);
        }
    })
    .await;
}

#[tokio::test]
async fn every_await_of_a_client() {
    let rig = Rig::start().await;
    let connect = || builder().connect(rig.proxy.url());
    at_every_await(&rig, async |cut| drop(cut.run(connect()).await)).await;
    at_every_await(&rig, async |cut| drop(cut.run(rig.a.segmented("array", 1)).await)).await;
    at_every_await(&rig, async |cut| drop(cut.run(rig.a.inspect(NAME)).await)).await;
    at_every_await(&rig, async |cut| drop(cut.run(rig.a.list()).await)).await;
    at_every_await(&rig, async |cut| drop(cut.run(rig.a.force_unlock(NAME)).await)).await;
    at_every_await(&rig, async |cut| {
        let client = connect().await.unwrap();
        let _guard = client.mutex(NAME).lock().await.unwrap();
        drop(cut.run(client.shutdown()).await);
    })
    .await;
    eventually_async("only a is still connected", async || rig.proxy.open_connections() <= 2).await;
}

#[tokio::test]
async fn a_grant_whose_reply_comes_after_the_cancellation_is_given_back() {
    for primitive in Primitive::ALL {
        let rig = Rig::warm().await;
        let (a, b) = (primitive.on(&rig.a).await, primitive.on(&rig.b).await);
        rig.proxy.black_hole(Direction::Replies);
        let is_granted = async || rig.server.cmd(&["EXISTS", &a.key()]);
        tokio::select! {
            _ = a.lock() => panic!("no reply can have come"),
            () = eventually_async("the server grants", is_granted) => {}
        }
        rig.proxy.heal();
        within(AT_ONCE, "b enters", b.lock()).await.unwrap();
    }
}

#[tokio::test]
async fn nothing_is_sent_once_cancelled_calls_have_settled() {
    let rig = Rig::without_looks().await;
    let lock = rig.a.mutex(NAME).with_lease(secs(1));
    rig.proxy.delay(Direction::Replies, ms(200));
    assert!(timeout(ms(50), lock.lock()).await.is_err());
    let guard = rig.b_enters().await;
    let waiter = rig.wait(&rig.a).await;
    waiter.cancel().await;
    await_waiters(&rig.b, NAME, 0).await;
    guard.unlock().await.unwrap();

    // Longer than the intervals of renewal and of a waiter's refresh.
    eventually_async("the client falls silent", async || {
        let before = rig.server.script_calls();
        sleep(ms(1200)).await;
        rig.server.script_calls() == before
    })
    .await;
    rig.await_clean().await;
}
