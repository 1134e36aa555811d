//! A hold that the client keeps after its last guard, until another client wants the lock.

use std::time::Duration;

use redlatch::{Client, ErrorKind, RwLock};
use testkit::{Direction, Quorum, eventually_async, soon};

use crate::rig::{AT_ONCE, KEY, NAME, Rig, builder};
use crate::support::{failure, granted, ms, secs, within};

/// Outlasts [`AT_ONCE`], so that its end passes no test.
const LINGER: Duration = secs(10);

fn lingering(client: &Client) -> RwLock {
    client.rwlock(NAME).with_linger(LINGER)
}

async fn write(lock: &RwLock) -> i64 {
    let guard = lock.write().await.unwrap();
    let fence = guard.fence();
    guard.unlock().await.unwrap();
    fence
}

async fn await_free(rig: &Rig) {
    within(AT_ONCE, "it is released", eventually_async("it is free", async || !rig.is_taken()))
        .await;
}

/// Takes the mark off the key, which would end the lingering even if the message were ignored.
fn unmark(rig: &Rig) {
    let script =
        "if redis.call('EXISTS', KEYS[1]) == 1 then redis.call('SETRANGE', KEYS[1], 5, '-') end";
    rig.server.run(&["EVAL", script, "1", KEY]);
}

#[tokio::test]
async fn a_returning_writer_needs_no_request_and_its_fences_rise() {
    let rig = Rig::start().await;
    let (lock, mut fences) = (lingering(&rig.a), Vec::new());
    for _ in 0..3000 {
        fences.push(write(&lock).await);
    }
    assert!(rig.is_taken() && rig.server.script_calls() < 50);
    assert!(fences.is_sorted_by(|earlier, later| earlier < later));
    assert!(rig.b_enters().await.fence() > fences[2999]);
}

#[tokio::test]
async fn lingering_readers_share_and_all_yield_to_a_writer() {
    let rig = Rig::start().await;
    let readers = [lingering(&rig.a), lingering(&rig.client().await)];
    for _ in 0..3 {
        rig.server.reset_stats();
        for reader in readers.iter().cycle().take(200) {
            drop(reader.read().await.unwrap());
        }
        assert!(rig.server.script_calls() < 50);
        assert_eq!(rig.b.inspect(NAME).await.unwrap().holders.len(), 2);
        rig.b_enters().await.unlock().await.unwrap();
    }
}

#[tokio::test]
async fn a_try_gets_a_lock_that_lingers_with_no_guard() {
    let rig = Rig::start().await;
    let (lock, rival) = (lingering(&rig.a), rig.b.rwlock(NAME));
    // Each may come too late on a stalled machine.
    for wait in [None, Some(ms(0)), Some(ms(1))] {
        eventually_async("the try gets it", async || {
            write(&lock).await;
            let tried = match wait {
                None => rival.try_read().await,
                Some(wait) => rival.try_read_for(wait).await,
            };
            granted(tried) == Some(true)
        })
        .await;
    }
    eventually_async("a try for many gets it", async || {
        drop(lock.read().await.unwrap());
        granted(rig.b.try_lock_many_for(["cart", NAME], ms(0)).await) == Some(true)
    })
    .await;
}

#[tokio::test]
async fn only_the_first_try_waits_for_a_holder_that_may_linger() {
    let rig = Rig::start().await;
    let _guard = lingering(&rig.a).write().await.unwrap();
    assert!(rig.b.mutex(NAME).try_lock().await.unwrap().is_none());
    eventually_async("a try is one request", async || {
        let recalls = rig.server.calls("publish");
        assert!(rig.b.mutex(NAME).try_lock().await.unwrap().is_none());
        rig.server.calls("publish") == recalls + 1
    })
    .await;
}

#[tokio::test]
async fn a_try_during_the_guard_keeps_it_from_starting() {
    let rig = Rig::start().await;
    let guard = lingering(&rig.a).read().await.unwrap();
    assert!(rig.b.mutex(NAME).try_lock().await.unwrap().is_none());
    unmark(&rig);
    drop(guard);
    await_free(&rig).await;
}

#[tokio::test]
async fn a_mark_with_no_message_ends_it_too() {
    let rig = Rig::start().await;
    write(&lingering(&rig.a)).await;
    rig.server.run(&["SETRANGE", KEY, "5", "+"]);
    await_free(&rig).await;
}

#[tokio::test]
async fn a_hold_that_is_handed_over_while_others_wait_does_not_linger() {
    let rig = Rig::start().await;
    let (held, lock) = (rig.b_enters().await, rig.a.mutex(NAME).with_linger(LINGER));
    let first =
        crate::support::Waiting::start(&rig.b, NAME, async move { lock.lock().await }).await;
    let second = rig.wait(&rig.client().await).await;
    held.unlock().await.unwrap();
    first.granted().await.unlock().await.unwrap();
    assert!(rig.b.inspect(NAME).await.unwrap().waiters.is_empty(), "the unlock handed it on");
    assert!(second.granted().await.is_held());
}

#[tokio::test]
async fn it_ends_after_its_time_and_at_exit() {
    let rig = Rig::start().await;
    write(&rig.a.rwlock(NAME).with_linger(ms(100))).await;
    await_free(&rig).await;

    write(&lingering(&rig.client().await)).await;
    await_free(&rig).await;
}

#[tokio::test]
async fn it_yields_at_once_to_the_clients_other_modes_and_settings() {
    let rig = Rig::start().await;
    let lock = lingering(&rig.a);
    drop(lock.read().await.unwrap());
    drop(lock.try_write().await.unwrap().unwrap());
    drop(rig.a.mutex(NAME).with_fixed_lease(secs(5)).try_lock().await.unwrap().unwrap());
    write(&lock).await;
    drop(rig.a.semaphore(NAME, 2).try_acquire().await.unwrap().unwrap());
    await_free(&rig).await;
}

#[tokio::test]
async fn a_broken_or_silent_connection_ends_reuse() {
    let faults: [fn(&Rig); 2] =
        [|rig| rig.proxy.cut(), |rig| rig.proxy.black_hole(Direction::Both)];
    for fault in faults {
        let rig = Rig::start().await;
        let lock = lingering(&rig.a);
        write(&lock).await;
        fault(&rig);
        let fails = async || granted(lock.try_write_for(ms(0)).await).is_none();
        within(AT_ONCE, "reuse ends", eventually_async("a call needs the server", fails)).await;
    }
}

#[tokio::test]
async fn a_forced_unlock_ends_reuse() {
    let rig = Rig::start().await;
    let lock = lingering(&rig.a);
    write(&lock).await;
    assert_eq!(rig.b.force_unlock(NAME).await.unwrap().len(), 1);
    let _rival = rig.b_enters().await;
    let is_refused = async || lock.try_write().await.unwrap().is_none();
    within(AT_ONCE, "reuse ends", eventually_async("it is refused", is_refused)).await;
}

#[tokio::test]
async fn it_has_no_effect_where_it_would_not_be_safe() {
    let rig = Rig::start().await;
    rig.server.run(&["ACL", "SETUSER", "deaf", "on", ">word", "~*", "resetchannels", "+@all"]);
    let deaf = builder().credentials(redlatch::Credentials::new("deaf", "word"));
    let deaf = lingering(&deaf.connect(rig.server.url()).await.unwrap());
    let lock = lingering(&rig.a);
    for lock in [lock.with_fixed_lease(secs(60)), lock.with_max_hold(secs(60)), deaf] {
        write(&lock).await;
        assert!(!rig.is_taken(), "{lock:?}");
    }
    assert_eq!(failure(lock.with_linger(LINGER + ms(1)).read().await), ErrorKind::Invalid);

    let quorum = Quorum::start();
    let lock = lingering(&builder().connect_quorum(quorum.urls()).await.unwrap());
    write(&lock).await;
    assert!(!lock.is_locked().await.unwrap());
}

#[tokio::test]
async fn idle_holds_are_capped() {
    let rig = Rig::with(builder().response_timeout(secs(10))).await;
    let locks: Vec<_> =
        (0..4200).map(|nth| rig.a.mutex(nth.to_string()).with_linger(LINGER)).collect();
    let guards = futures_util::future::try_join_all(locks.iter().map(|lock| lock.lock()));
    drop(soon("all are taken", guards).await.unwrap());
    let held = || rig.server.keys().iter().filter(|key| !key.contains('~')).count();
    within(
        LINGER / 2,
        "the excess is released",
        eventually_async("capped", async || held() <= 4096),
    )
    .await;
}
