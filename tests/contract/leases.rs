//! How long a hold lasts, and how its end shows.

use std::time::Instant;

use futures_util::FutureExt;
use redlatch::ErrorKind;
use tokio::time::sleep;

use crate::case::Case;
use crate::stage::Rivals;
use crate::support::{LONG, failure, ms, secs, within};

pub const CASES: &[Case<Rivals>] = cases![
    renewal_keeps_a_hold_past_its_lease,
    the_deadline_leaves_room_for_clock_drift,
    a_fixed_lease_ends_before_the_next_holder_enters,
    renewal_stops_at_the_cap,
    a_fixed_lease_stays_fixed_under_a_cap,
    extend_lengthens_and_never_shortens,
    a_handed_over_hold_gets_its_own_lease,
    a_forced_unlock_hands_over_and_tells_the_holder,
    a_lost_guard_that_is_kept_blocks_nobody,
    the_loss_signal_outlives_its_guard,
];

async fn renewal_keeps_a_hold_past_its_lease(Rivals { a, b, .. }: &Rivals) {
    let guard = a.with_lease(ms(1500)).lock().await.unwrap();
    assert!(b.try_lock_for(secs(2)).await.unwrap().is_none());
    assert!(guard.is_held());
    assert!(guard.lost().now_or_never().is_none());
    assert!(guard.valid_until() < Instant::now() + ms(1500));
    guard.unlock().await.unwrap();
}

async fn the_deadline_leaves_room_for_clock_drift(Rivals { a, .. }: &Rivals) {
    let before = Instant::now();
    let guard = a.with_fixed_lease(secs(1000)).lock().await.unwrap();
    assert!(guard.valid_until() <= Instant::now() + secs(990));
    assert!(guard.valid_until() > before + secs(989));
}

async fn a_fixed_lease_ends_before_the_next_holder_enters(Rivals { a, b, c, .. }: &Rivals) {
    let start = Instant::now();
    let expired = a.with_fixed_lease(secs(1)).lock().await.unwrap();
    let next = b.lock().await.unwrap();
    assert!(!expired.is_held());
    assert!(start.elapsed() > ms(950));
    assert!(next.fence() > expired.fence());

    expired.lost().await;
    assert_eq!(failure(expired.extend(LONG).await), ErrorKind::Lost);
    assert_eq!(failure(expired.unlock().await), ErrorKind::Lost);
    assert!(c.is_busy().await, "a late unlock spares the next holder");
    next.unlock().await.unwrap();
}

async fn renewal_stops_at_the_cap(Rivals { a, b, .. }: &Rivals) {
    let start = Instant::now();
    let capped = a.with_lease(ms(1500)).with_max_hold(secs(2));
    let guard = capped.lock().await.unwrap();
    let cap = Instant::now() + secs(2);
    guard.lost().await;
    assert!(start.elapsed() > ms(1900));
    assert!(guard.valid_until() <= cap);
    assert!(b.lock().await.unwrap().is_held());
}

async fn a_fixed_lease_stays_fixed_under_a_cap(Rivals { a, .. }: &Rivals) {
    let lease = ms(600);
    for lock in [
        a.with_fixed_lease(lease).with_max_hold(LONG),
        a.with_max_hold(LONG).with_fixed_lease(lease),
    ] {
        within(secs(5), "the lease runs out", lock.lock().await.unwrap().lost()).await;
    }
}

async fn extend_lengthens_and_never_shortens(Rivals { a, b, .. }: &Rivals) {
    let guard = a.with_fixed_lease(secs(1)).lock().await.unwrap();
    guard.extend(LONG).await.unwrap();
    guard.extend(ms(50)).await.unwrap();
    assert!(guard.valid_until() > Instant::now() + LONG / 2);
    sleep(ms(1100)).await;
    assert!(b.is_busy().await);
    guard.unlock().await.unwrap();
}

async fn a_handed_over_hold_gets_its_own_lease(Rivals { a, b, .. }: &Rivals) {
    let guard = a.lock().await.unwrap();
    let waiter = b.with_fixed_lease(secs(100)).wait().await;
    guard.unlock().await.unwrap();
    let next = waiter.granted().await;
    assert!((secs(90)..secs(100)).contains(&(next.valid_until() - Instant::now())));
}

async fn a_forced_unlock_hands_over_and_tells_the_holder(Rivals { a, b, c, .. }: &Rivals) {
    let evicted = a.with_lease(secs(3)).lock().await.unwrap();
    let waiter = b.wait().await;
    let removed = c.client.force_unlock(c.name()).await.unwrap();
    assert_eq!(removed.len(), 1);
    assert_eq!(removed[0].label.as_deref(), Some("a"));

    within(secs(2), "the next renewal finds out", evicted.lost()).await;
    assert!(!evicted.is_held());
    let next = waiter.granted().await;
    assert!(next.fence() > evicted.fence());
    assert_eq!(failure(evicted.unlock().await), ErrorKind::Lost);
    next.unlock().await.unwrap();
}

async fn a_lost_guard_that_is_kept_blocks_nobody(Rivals { a, .. }: &Rivals) {
    let kept = a.with_fixed_lease(ms(500)).lock().await.unwrap();
    let next = a.lock().await.unwrap();
    assert!(!kept.is_held());
    drop(kept);
    assert!(a.is_busy().await);
    next.unlock().await.unwrap();
}

async fn the_loss_signal_outlives_its_guard(Rivals { a, .. }: &Rivals) {
    let guard = a.lock().await.unwrap();
    let watcher = tokio::spawn(guard.lost());
    guard.unlock().await.unwrap();
    watcher.await.unwrap();
}
