//! The line on the server, and turns within a client.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::FutureExt;
use redlatch::Owner;
use testkit::Direction;
use tokio::task::{JoinSet, yield_now};
use tokio::time::sleep;

use crate::rig::{AT_ONCE, NAME, Rig, builder};
use crate::support::{await_waiters, ms, secs, within};

#[tokio::test]
async fn many_clients_keep_their_places_through_a_long_wait() {
    let rig = Rig::start().await;
    let mut guard = rig.b_enters().await;
    let mut line = Vec::new();
    for _ in 0..8 {
        line.push(rig.wait(&rig.client().await).await);
    }
    // Longer than an entry lasts without a refresh.
    sleep(secs(3)).await;
    for waiter in line {
        assert!(waiter.is_waiting());
        guard.unlock().await.unwrap();
        guard = within(AT_ONCE, "the next in line enters", waiter.granted()).await;
    }
}

#[tokio::test]
async fn a_release_wakes_the_waiter_without_a_poll() {
    let rig = Rig::start().await;
    let mut guard = rig.b_enters().await;
    // A waiter asks again once a second, so polling would need twenty.
    within(secs(5), "twenty hand-overs", async {
        for client in [&rig.a, &rig.b].repeat(10) {
            let waiter = rig.wait(client).await;
            guard.unlock().await.unwrap();
            guard = waiter.granted().await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_handed_over_hold_outlives_its_reservation() {
    let rig = Rig::start().await;
    let guard = rig.b_enters().await;
    let waiter = rig.wait(&rig.a).await;
    guard.unlock().await.unwrap();
    let guard = waiter.granted().await;
    rig.b_is_kept_out_for(ms(3500)).await;
    guard.unlock().await.unwrap();
}

/// Who enters after a task of `a` unlocks, while a second task of `a` and client `b` both wait.
async fn next_after_a_local_unlock(rig: &Rig, pause: Duration) -> &'static str {
    let lock = rig.a.mutex(NAME);
    let guard = lock.lock().await.unwrap();
    let remote = rig.wait(&rig.b).await;
    let mut local = Box::pin(lock.lock());
    assert!((&mut local).now_or_never().is_none());
    sleep(pause).await;
    guard.unlock().await.unwrap();
    tokio::select! {
        _ = local => "a",
        _ = remote.granted() => "b",
    }
}

#[tokio::test]
async fn a_client_keeps_the_lock_for_one_turn_only() {
    for (turn, pause, next) in [(secs(20), 0, "a"), (ms(50), 100, "b"), (ms(0), 0, "b")] {
        let rig = Rig::with(builder().turn(turn)).await;
        assert_eq!(next_after_a_local_unlock(&rig, ms(pause)).await, next, "{turn:?}");
    }
}

#[tokio::test]
async fn a_turn_passes_the_lock_with_no_requests_and_rising_fences() {
    let rig = Rig::with(builder().turn(secs(20))).await;
    let mut tasks = JoinSet::new();
    for _ in 0..8 {
        let lock = rig.a.mutex(NAME);
        tasks.spawn(async move {
            let mut fences = Vec::new();
            for _ in 0..400 {
                let guard = lock.lock().await.unwrap();
                fences.push(guard.fence());
                yield_now().await;
                guard.unlock().await.unwrap();
            }
            fences
        });
    }
    let fences = tasks.join_all().await;
    assert!(fences.iter().all(|own| own.is_sorted()));
    let distinct: BTreeSet<_> = fences.concat().into_iter().collect();
    assert_eq!(distinct.len(), 3200);
    assert!(rig.server.script_calls() < 50);
    assert!(rig.b_enters().await.fence() > *distinct.last().unwrap());
}

#[tokio::test]
async fn a_turn_does_not_pass_one_tasks_lease_to_another() {
    let rig = Rig::with(builder().turn(secs(20))).await;
    let guard = rig.a.mutex(NAME).lock().await.unwrap();
    let brief = rig.a.mutex(NAME).with_fixed_lease(secs(10));
    let (next, unlocked) = tokio::join!(brief.lock(), guard.unlock());
    let (_next, ()) = (next.unwrap(), unlocked.unwrap());
    assert!(rig.b.inspect(NAME).await.unwrap().holders[0].lease_left <= Some(secs(10)));
}

#[tokio::test]
async fn a_clients_tasks_share_one_place_in_line() {
    let rig = Rig::start().await;
    let guard = rig.b_enters().await;
    let mut tasks = JoinSet::new();
    for _ in 0..100 {
        let lock = rig.a.mutex(NAME);
        tasks.spawn(async move { lock.lock().await.unwrap().unlock().await.unwrap() });
    }
    await_waiters(&rig.b, NAME, 1).await;
    guard.unlock().await.unwrap();
    within(secs(10), "every task enters", tasks.join_all()).await;
}

#[tokio::test]
async fn nesting_and_trying_a_lock_held_here_need_no_server() {
    let rig = Rig::warm().await;
    let owned = rig.a.rwlock(NAME).with_owner(&Owner::new());
    let outer = owned.write().await.unwrap();
    rig.proxy.black_hole(Direction::Both);
    within(AT_ONCE, "local answers", async {
        owned.write().await.unwrap().unlock().await.unwrap();
        owned.read().await.unwrap().unlock().await.unwrap();
        assert!(rig.a.mutex(NAME).try_lock().await.unwrap().is_none());
    })
    .await;
    rig.proxy.heal();
    outer.unlock().await.unwrap();
}
