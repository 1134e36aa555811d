//! The default turn. Its lengths are tested in virtual time, in `src/tests/model/table.rs`; this shows
//! that the scripts tell a new holder who else waits.

use futures_util::FutureExt;
use futures_util::future::join_all;
use testkit::eventually_async;
use tokio::time::sleep;

use crate::rig::{NAME, Rig};
use crate::support::{LONG, await_waiters, ms, secs};

/// Whether the second of `a`'s tasks has the lock in the first's turn, 4 ms after the grant, while
/// another client waits for `wait`.
async fn passes_on(rig: &Rig, wait: std::time::Duration) -> bool {
    let (held, lock) = (rig.b_enters().await, rig.a.mutex(NAME));
    let mut tasks = Box::pin(join_all([4, 0].map(async |work| {
        let guard = lock.lock().await.unwrap();
        sleep(ms(work)).await;
        guard.fence()
    })));
    assert!((&mut tasks).now_or_never().is_none());
    await_waiters(&rig.b, NAME, 1).await;
    let rival = rig.client().await.mutex(NAME);
    let rival =
        tokio::spawn(async move { while rival.try_lock_for(wait).await.unwrap().is_none() {} });
    await_waiters(&rig.b, NAME, 2).await;
    held.unlock().await.unwrap();
    let fences = tasks.await;
    rival.await.unwrap();
    fences[1] == fences[0] + 1
}

#[tokio::test]
async fn a_turn_is_long_among_patient_waiters() {
    let rig = Rig::start().await;
    // A stalled machine can end any one turn early.
    eventually_async("a turn outlasts 4 ms", async || passes_on(&rig, LONG).await).await;
}

#[tokio::test]
async fn a_turn_is_short_before_a_call_that_waits_under_a_second() {
    let rig = Rig::start().await;
    let mut short = 0;
    for _ in 0..5 {
        short += usize::from(!passes_on(&rig, secs(1) - ms(1)).await);
    }
    // On a stalled machine the rival may be between two of its calls.
    assert!(short >= 4, "{short} of 5 turns were short");
}
