//! The in-process client under tokio's paused clock.

use futures_util::FutureExt;
use redlatch::{Client, ErrorKind};
use tokio::time::{Instant, advance, sleep};

use crate::rig::NAME;
use crate::support::{failure, secs};

#[tokio::test(start_paused = true)]
async fn a_fixed_lease_follows_the_paused_clock() {
    let lock = Client::in_process().mutex(NAME);
    let start = Instant::now();
    let guard = lock.with_fixed_lease(secs(3600)).lock().await.unwrap();
    advance(secs(3500)).await;
    assert!(guard.is_held());
    let _next = lock.lock().await.unwrap();
    assert!(!guard.is_held());
    assert!((secs(3560)..secs(3610)).contains(&start.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn a_renewed_lease_survives_sleeps_and_jumps() {
    let guard = Client::in_process().mutex(NAME).lock().await.unwrap();
    sleep(secs(3600)).await;
    advance(secs(3600)).await;
    assert!(guard.is_held());
    guard.unlock().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn waits_and_caps_follow_the_paused_clock() {
    let lock = Client::in_process().mutex(NAME);
    let start = Instant::now();
    let guard = lock.with_max_hold(secs(3600)).lock().await.unwrap();
    assert!(lock.try_lock_for(secs(600)).await.unwrap().is_none());
    assert!((secs(600)..secs(601)).contains(&start.elapsed()));
    assert_eq!(failure(guard.run(|_| sleep(secs(7200))).await), ErrorKind::Lost);
    assert!((secs(3560)..secs(3610)).contains(&start.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn unlock_after_follows_the_paused_clock() {
    let lock = Client::in_process().mutex(NAME);
    lock.lock().await.unwrap().unlock_after(secs(3600)).await.unwrap();
    sleep(secs(3590)).await;
    assert!(lock.is_locked().await.unwrap());
    sleep(secs(20)).await;
    assert!(lock.try_lock().await.unwrap().is_some());
}

#[tokio::test]
async fn force_unlock_signals_the_loss_at_once() {
    let client = Client::in_process();
    let guard = client.mutex(NAME).lock().await.unwrap();
    client.force_unlock(NAME).await.unwrap();
    assert!(!guard.is_held());
    assert!(guard.lost().now_or_never().is_some());
}

#[tokio::test]
async fn separate_clients_share_nothing() {
    let _guard = Client::in_process().mutex(NAME).lock().await.unwrap();
    assert!(Client::in_process().mutex(NAME).try_lock().await.unwrap().is_some());
}
