//! The default turn. Its lengths are tested in virtual time, in `src/tests/model/table.rs`; this shows
//! that the scripts tell a new holder who else waits.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use redlatch::Client;
use testkit::eventually_async;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::rig::{NAME, Rig};
use crate::support::{LONG, await_waiters, ms, secs};

/// Whether the second of `a`'s tasks has the lock in the first's turn, 4 ms after the grant, while
/// another client waits for `wait`.
async fn passes_on(rig: &Rig, wait: Duration) -> bool {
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
async fn a_turn_is_as_long_as_the_shortest_wait_in_line_allows() {
    let rig = Rig::start().await;
    let rivals = join_all((0..10).map(|_| rig.client())).await;
    for (wait, demand) in
        [(LONG, 'p'), (secs(2), 'p'), (secs(1), 'c'), (ms(999), 'b'), (ms(300), 'a')]
    {
        // On a stalled machine the timed rival may be between two of its calls.
        let is_told = async || demand_with(&rig, &rivals, wait).await == demand;
        eventually_async(&format!("{wait:?} gives {demand}"), is_told).await;
    }
}

/// The demand in the message that hands the lock to a client, behind which the `rivals` wait, the
/// last of them for `wait`.
async fn demand_with(rig: &Rig, rivals: &[Client], wait: Duration) -> char {
    let held = rig.b_enters().await;
    let mut tasks = JoinSet::new();
    for (ahead, client) in [&rig.a].into_iter().chain(rivals).enumerate() {
        let (lock, wait) = (client.mutex(NAME), if ahead == rivals.len() { wait } else { LONG });
        tasks.spawn(
            async move { while lock.try_lock_for(wait).await.is_ok_and(|it| it.is_none()) {} },
        );
        await_waiters(&rig.b, NAME, ahead + 1).await;
    }
    let mut connection = rig.server.connection().unwrap();
    let mut messages = connection.as_pubsub();
    messages.psubscribe("lock:*").unwrap();
    held.unlock().await.unwrap();
    let message: String = messages.get_message().unwrap().get_payload().unwrap();
    tasks.join_all().await;
    message.chars().next().unwrap()
}
