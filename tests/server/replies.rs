//! Lost and late replies and messages: every request counts once.

use std::time::Instant;

use futures_util::FutureExt;
use redlatch::ErrorKind;
use testkit::{Direction, eventually, eventually_async, soon};
use tokio::time::sleep;

use crate::rig::{AT_ONCE, NAME, Rig, builder};
use crate::support::{LONG, Primitive, failure, ms, secs, within};

/// Awaits `call`, whose first reply is lost after the server has acted.
async fn with_reply_lost<T>(rig: &Rig, call: impl Future<Output = redlatch::Result<T>>) -> T {
    rig.proxy.drop_next_reply();
    let value = within(secs(5), "the call is sent again", call).await.unwrap();
    assert_eq!(rig.proxy.take_traffic().dropped_replies, 1);
    value
}

#[tokio::test]
async fn a_client_never_waits_for_its_own_unanswered_grant() {
    for primitive in Primitive::ALL {
        let rig = Rig::warm().await;
        let lock = primitive.on(&rig.a).await;
        let guard = with_reply_lost(&rig, lock.lock()).await;
        assert!(guard.is_held());
        guard.unlock().await.unwrap();
        rig.await_clean().await;
    }
}

#[tokio::test]
async fn a_repeated_try_finds_its_own_grant() {
    let rig = Rig::warm().await;
    let guard = with_reply_lost(&rig, rig.a.mutex(NAME).try_lock()).await;
    guard.unwrap().unlock().await.unwrap();
}

#[tokio::test]
async fn a_repeated_read_makes_one_share() {
    let rig = Rig::warm().await;
    let reader = with_reply_lost(&rig, rig.a.rwlock(NAME).read()).await;
    assert_eq!(rig.b.inspect(NAME).await.unwrap().holders.len(), 1);
    reader.unlock().await.unwrap();
    assert!(!rig.is_taken());
}

#[tokio::test]
async fn a_repeated_release_is_no_loss_and_spares_the_next_holder() {
    for primitive in Primitive::ALL {
        let rig = Rig::warm().await;
        let guard = primitive.on(&rig.a).await.lock().await.unwrap();
        let waiter = primitive.on(&rig.b).await.wait().await;
        with_reply_lost(&rig, guard.unlock()).await;
        waiter.granted().await.unlock().await.unwrap();
    }
}

#[tokio::test]
async fn repeated_conversions_count_once() {
    let rig = Rig::warm().await;
    let writer = rig.a.rwlock(NAME).write().await.unwrap();
    let reader = with_reply_lost(&rig, writer.downgrade()).await;
    let writer = with_reply_lost(&rig, reader.try_upgrade()).await.unwrap();
    with_reply_lost(&rig, writer.extend(LONG * 2)).await;
    writer.unlock().await.unwrap();
    rig.await_clean().await;
}

#[tokio::test]
async fn a_repeated_transfer_does_not_spend_its_own_ticket() {
    let rig = Rig::warm().await;
    let guard = rig.a.mutex(NAME).lock().await.unwrap();
    let ticket = with_reply_lost(&rig, guard.detach()).await;
    let resumed = with_reply_lost(&rig, rig.a.resume(&ticket)).await;
    resumed.unlock().await.unwrap();
    assert!(!rig.is_taken());
}

#[tokio::test]
async fn a_repeated_force_unlock_removes_one_holder() {
    let rig = Rig::warm().await;
    let _first = rig.b_enters().await;
    let second = rig.wait(&rig.client().await).await;
    rig.proxy.delay(Direction::Replies, ms(100));
    let lose_the_reply = async {
        let second = second.granted().await;
        rig.proxy.reset();
        second
    };
    let (removed, second) = tokio::join!(rig.a.force_unlock(NAME), lose_the_reply);
    removed.unwrap();
    second.unlock().await.unwrap();
}

#[tokio::test]
async fn a_repeated_force_unlock_names_a_holder_only_if_it_removed_it() {
    for holder_leaves in [false, true] {
        let rig = Rig::warm().await;
        let _warm_up = rig.b.mutex("warm-up").lock().await.unwrap();
        rig.a.force_unlock("warm-up").await.unwrap();
        let guard = rig.b_enters().await;
        let next = rig.wait(&rig.client().await).await;
        rig.proxy.take_traffic();
        rig.proxy.delay(Direction::Requests, ms(150));
        let mut guard = Some(guard);
        let (removed, has_left) = tokio::join!(rig.a.force_unlock(NAME), async {
            eventually_async("it has looked", async || rig.proxy.traffic().round_trips > 0).await;
            rig.proxy.drop_next_reply();
            // On a stalled machine the removal can come first.
            let Some(guard) = guard.take_if(|_| holder_leaves) else { return false };
            guard.unlock().await.is_ok()
        });
        assert_eq!(removed.unwrap().len(), usize::from(!has_left));
        next.granted().await.unlock().await.unwrap();
    }
}

#[tokio::test]
async fn a_request_that_was_overtaken_leaves_the_next_holder_alone() {
    let rig = Rig::without_looks().await;
    let guard = rig.a.mutex(NAME).lock().await.unwrap();
    rig.proxy.half_open(Direction::Requests);
    guard.unlock().await.unwrap();
    let next = rig.a.mutex(NAME).lock().await.unwrap();

    let calls = rig.server.script_calls();
    rig.proxy.heal();
    eventually_async("the first copy arrives", async || rig.server.script_calls() > calls).await;
    next.unlock().await.unwrap();
}

#[tokio::test]
async fn a_second_answer_to_the_acquisition_does_not_spoil_the_unlock() {
    let rig = Rig::warm().await;
    // Slow enough for the request to be sent twice, and both copies to be answered.
    rig.proxy.delay(Direction::Replies, ms(400));
    let guard = rig.a_holds(LONG).await;
    rig.proxy.delay(Direction::Replies, ms(0));
    sleep(ms(150)).await;
    let mut unlock = Box::pin(guard.unlock());
    rig.server.freeze();
    assert!((&mut unlock).now_or_never().is_none());
    rig.server.thaw();
    // The second answer comes while this runtime, and the release on it, stand still.
    eventually("the key is gone", || !rig.is_taken());
    unlock.await.unwrap();
}

#[tokio::test]
async fn a_late_copy_that_takes_the_lock_again_is_undone_by_a_failed_detach() {
    let rig = Rig::warm().await;
    rig.proxy.half_open(Direction::Requests);
    let guard = rig.a_holds(LONG).await;
    rig.b.force_unlock(NAME).await.unwrap();
    rig.proxy.heal();
    eventually_async("the first copy arrives", async || rig.is_taken()).await;
    // Its answer must come while the guard lives.
    sleep(ms(100)).await;
    assert_eq!(failure(guard.detach().await), ErrorKind::Lost);
    rig.await_clean().await;
}

#[tokio::test]
async fn a_slow_reply_shortens_the_hold() {
    let rig = Rig::warm().await;
    rig.proxy.delay(Direction::Replies, ms(200));
    let guard = rig.a.mutex(NAME).with_fixed_lease(secs(2)).lock().await.unwrap();
    assert!(guard.valid_until() < Instant::now() + ms(1800));
}

#[tokio::test]
async fn a_grant_that_arrives_expired_is_not_returned() {
    let rig = Rig::warm().await;
    rig.proxy.delay(Direction::Replies, ms(150));
    match rig.a.mutex(NAME).with_fixed_lease(ms(100)).try_lock_for(secs(1)).await {
        Ok(guard) => assert!(guard.is_none()),
        refused => assert_eq!(failure(refused), ErrorKind::Unavailable),
    }
}

#[tokio::test]
async fn a_release_just_after_the_refusal_is_not_missed() {
    let rig = Rig::start().await;
    rig.proxy.delay(Direction::Both, ms(10));
    let enters_before_its_refresh = async |pause| {
        let client = builder().connect(rig.proxy.url()).await.unwrap();
        let (guard, start) = (rig.b_enters().await, Instant::now());
        let waiter = tokio::spawn(async move { client.mutex(NAME).lock().await });
        sleep(ms(pause)).await;
        guard.unlock().await.unwrap();
        let _guard = soon("the waiter enters", waiter).await.unwrap().unwrap();
        start.elapsed() < secs(1)
    };
    // A new client subscribes at its first refusal. The pauses sweep across that exchange.
    for pause in (0..100).step_by(10) {
        // A stalled machine can spoil one try.
        let is_prompt = enters_before_its_refresh(pause).await;
        assert!(is_prompt || enters_before_its_refresh(pause).await, "missed after {pause} ms");
    }
}

#[tokio::test]
async fn a_waiter_enters_though_its_subscription_broke() {
    let faults: [fn(&Rig); 3] = [
        |rig| rig.server.run(&["CLIENT", "KILL", "TYPE", "pubsub"]),
        |rig| rig.proxy.reset(),
        |rig| rig.proxy.half_open(Direction::Both),
    ];
    for fault in faults {
        let rig = Rig::start().await;
        let guard = rig.b_enters().await;
        let waiter = rig.wait(&rig.a).await;
        fault(&rig);
        guard.unlock().await.unwrap();
        let _guard = within(AT_ONCE, "the waiter enters", waiter.granted()).await;
    }
}
