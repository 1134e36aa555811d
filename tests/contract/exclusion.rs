//! Taking, waiting for and giving back a lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use redlatch::ErrorKind;
use tokio::task::{JoinSet, yield_now};

use crate::backend::Kind;
use crate::case::Case;
use crate::stage::Rivals;
use crate::support::{Cut, await_waiters, failure, ms, secs, within};

pub const CASES: &[Case<Rivals>] = cases![
    excludes_everyone_until_unlocked,
    a_dropped_hold_is_not_in_its_own_clients_way,
    a_timed_try_gives_up_on_time_and_leaves_the_line,
    the_longest_wait_ends_with_the_release,
    contenders_take_turns_with_rising_fences,
    a_cancelled_waiter_does_not_hold_up_the_next,
    a_cycle_cancelled_at_any_await_leaves_the_lock_free,
    a_holder_that_panics_or_is_aborted_releases,
    a_tight_loop_starves_nobody,
    shutdown_ends_holds_waits_and_later_calls,
];

async fn excludes_everyone_until_unlocked(Rivals { a, b, .. }: &Rivals) {
    let guard = a.try_lock().await.unwrap().unwrap();
    assert!(guard.is_held());
    assert!(b.is_busy().await);
    assert!(a.is_busy().await, "the same task is a stranger too");

    let fence = guard.fence();
    guard.unlock().await.unwrap();
    assert!(b.lock().await.unwrap().fence() > fence);
}

async fn a_dropped_hold_is_not_in_its_own_clients_way(Rivals { a, b, .. }: &Rivals) {
    for _ in 0..20 {
        assert!(!a.is_busy().await);
    }
    b.lock().await.unwrap().unlock().await.unwrap();
}

async fn a_timed_try_gives_up_on_time_and_leaves_the_line(Rivals { a, b, .. }: &Rivals) {
    let _guard = a.lock().await.unwrap();
    let start = Instant::now();
    assert!(b.try_lock_for(secs(1)).await.unwrap().is_none());
    assert!((ms(900)..secs(3)).contains(&start.elapsed()));
    await_waiters(&a.client, &a.name(), 0).await;
}

async fn the_longest_wait_ends_with_the_release(Rivals { a, b, .. }: &Rivals) {
    let guard = a.lock().await.unwrap();
    let release = async {
        await_waiters(&a.client, &a.name(), 1).await;
        guard.unlock().await.unwrap();
    };
    let (next, ()) = tokio::join!(b.try_lock_for(Duration::MAX), release);
    assert!(next.unwrap().unwrap().is_held());
}

async fn contenders_take_turns_with_rising_fences(Rivals { a, b, c, .. }: &Rivals) {
    let latest = Arc::new(AtomicI64::new(0));
    let mut tasks = JoinSet::new();
    for lock in [a, a, a, b, b, b, c, c, c] {
        let (lock, latest) = (lock.clone(), latest.clone());
        tasks.spawn(async move {
            for _ in 0..10 {
                let guard = lock.lock().await.unwrap();
                assert!(latest.swap(guard.fence(), SeqCst) < guard.fence());
                yield_now().await;
                assert_eq!(latest.load(SeqCst), guard.fence(), "another task got in");
                guard.unlock().await.unwrap();
            }
        });
    }
    tasks.join_all().await;
}

async fn a_cancelled_waiter_does_not_hold_up_the_next(Rivals { a, b, c, .. }: &Rivals) {
    let guard = a.lock().await.unwrap();
    let (first, second) = (b.wait().await, c.wait().await);
    first.cancel().await;
    guard.unlock().await.unwrap();
    within(secs(2), "the second waiter enters", second.granted()).await;
}

/// The lease is long, so an orphan would keep the others out for the rest of the case.
async fn a_cycle_cancelled_at_any_await_leaves_the_lock_free(Rivals { a, b, .. }: &Rivals) {
    for cut in Cut::all() {
        cut.run(async { a.lock().await.unwrap().unlock().await.unwrap() }).await;
        b.lock().await.unwrap().unlock().await.unwrap();
        if cut.came_too_late() {
            return;
        }
    }
}

async fn a_holder_that_panics_or_is_aborted_releases(Rivals { a, b, .. }: &Rivals) {
    let guard = a.lock().await.unwrap();
    let panicked = tokio::spawn(async move {
        let _guard = guard;
        std::panic::resume_unwind(Box::new("the work failed"));
    });
    assert!(panicked.await.unwrap_err().is_panic());

    let guard = b.lock().await.unwrap();
    let endless = tokio::spawn(async move { guard.lost().await });
    endless.abort();
    assert!(a.lock().await.unwrap().is_held());
}

async fn a_tight_loop_starves_nobody(Rivals { a, b, .. }: &Rivals) {
    let mut loops = JoinSet::new();
    let first = a.lock().await.unwrap();
    for lock in [a.clone(), a.clone()] {
        loops.spawn(async move {
            while let Ok(guard) = lock.lock().await {
                yield_now().await;
                drop(guard);
            }
        });
    }
    drop(first);
    for _ in 0..5 {
        within(secs(5), "the rival enters", b.lock()).await.unwrap();
    }
    assert!(loops.try_join_next().is_none(), "the loops still run");
}

async fn shutdown_ends_holds_waits_and_later_calls(Rivals { a, b, kind, .. }: &Rivals) {
    let guard = a.lock().await.unwrap();
    let waiter = a.wait().await;
    a.client.shutdown().await.unwrap();

    assert!(!guard.is_held());
    guard.lost().await;
    assert_eq!(failure(waiter.outcome().await), ErrorKind::Closed);
    assert_eq!(failure(a.try_lock().await), ErrorKind::Closed);
    if *kind != Kind::InProcess {
        assert!(b.lock().await.unwrap().is_held());
    }
}
