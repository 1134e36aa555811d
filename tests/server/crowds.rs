//! What many waiters and guards cost, in counts that do not depend on the machine.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use redlatch::{Client, Result, SemaphorePermit};
use testkit::{eventually_async, soon};
use tokio::task::{JoinSet, unconstrained};
use tokio::time::sleep;

use crate::rig::{NAME, Rig, builder};
use crate::support::{LONG, Waiting, await_waiters, ms, secs};

const LIMIT: u32 = 256;

/// Tasks that wait for a permit, and tell their number when they have it.
fn takers(client: &Client, count: usize) -> JoinSet<Result<(usize, SemaphorePermit)>> {
    let take = |index| {
        let semaphore = client.semaphore(NAME, LIMIT);
        async move { Ok((index, semaphore.acquire().await?)) }
    };
    (0..count).map(take).collect()
}

/// The script calls and the refreshed entries of `time`, and the whole seconds that it took.
async fn cost_of_waiting(rig: &Rig, time: Duration) -> (u64, u64, u64) {
    let start = Instant::now();
    rig.server.reset_stats();
    sleep(time).await;
    (rig.server.script_calls(), rig.server.calls("hset"), start.elapsed().as_secs())
}

#[tokio::test]
async fn waiting_for_permits_costs_one_call_a_second_however_many_tasks_wait() {
    let wait = async |tasks: usize| {
        let rig = Rig::without_looks().await;
        let all = rig.b.semaphore(NAME, LIMIT).acquire_many(LIMIT).await.unwrap();
        // They come one by one, so each entry would have its own time for a refresh.
        let mut waiting = Vec::new();
        for ahead in 0..4 {
            waiting.push(takers(&rig.a, 1));
            await_waiters(&rig.b, NAME, ahead + 1).await;
            sleep(ms(100)).await;
        }
        waiting.push(takers(&rig.a, tasks - 4));
        sleep(secs(1)).await;

        let (calls, entries, seconds) = cost_of_waiting(&rig, secs(2)).await;
        assert!((1..=seconds + 2).contains(&calls), "{calls} calls in {seconds} s");
        assert!(entries <= 4 * (seconds + 2), "{entries} entries refreshed in {seconds} s");
        drop(all);
        for set in waiting {
            assert!(soon("all enter", set.join_all()).await.iter().all(Result::is_ok));
        }
    };
    tokio::join!(wait(25), wait(250));
}

#[tokio::test]
async fn a_line_that_comes_to_a_stand_shrinks_and_keeps_its_order() {
    let rig = Rig::start().await;
    let most = rig.b.semaphore(NAME, LIMIT).acquire_many(LIMIT - 20).await.unwrap();
    let (mut waiting, mut permits) = (takers(&rig.a, 200), Vec::new());
    for _ in 0..20 {
        permits.push(waiting.join_next().await.unwrap().unwrap().unwrap());
    }
    sleep(secs(1)).await;
    await_waiters(&rig.b, NAME, 4).await;
    for expected in 20..30 {
        permits.pop();
        let next = soon("the next enters", waiting.join_next()).await.unwrap().unwrap().unwrap();
        assert_eq!(next.0, expected);
        permits.insert(0, next);
    }
    drop((most, permits));
    assert!(soon("all enter", waiting.join_all()).await.iter().all(Result::is_ok));
    rig.await_clean().await;
}

/// Checks that `a`, while it waits for another lock, asks only once a second.
async fn assert_no_polling(rig: &Rig) {
    let (_held, other) = (rig.b.mutex("other").lock().await.unwrap(), rig.a.mutex("other"));
    let _waiter = Waiting::start(&rig.b, "other", async move { other.lock().await }).await;
    let (_, entries, seconds) = cost_of_waiting(rig, ms(700)).await;
    assert!(entries <= seconds + 2, "{entries} refreshes");
}

#[tokio::test]
async fn a_permit_that_comes_from_an_expiry_makes_nobody_poll() {
    let rig = Rig::start().await;
    let pool = rig.b.semaphore(NAME, 2);
    let _first = pool.acquire().await.unwrap();
    let _expiring = pool.with_fixed_lease(ms(600)).acquire().await.unwrap();
    let _next = rig.a.semaphore(NAME, 2).acquire().await.unwrap();
    assert_no_polling(&rig).await;
}

#[tokio::test]
async fn a_permit_whose_message_only_says_to_ask_makes_nobody_poll() {
    let rig = Rig::start().await;
    let (pool, fixed) = (rig.b.semaphore(NAME, 2), rig.a.semaphore(NAME, 2).with_fixed_lease(LONG));
    let (_first, second) = (pool.acquire().await.unwrap(), pool.acquire().await.unwrap());
    let next = Waiting::start(&rig.b, NAME, async move { fixed.acquire().await }).await;
    sleep(ms(400)).await;
    drop(second);
    let _next = next.granted().await;
    assert_no_polling(&rig).await;
}

#[tokio::test]
async fn one_extension_is_good_for_every_guard_of_a_hold() {
    let rig = Rig::with(builder().lease(secs(30))).await;
    let lock = rig.a.rwlock(NAME);
    // All ask before the first is answered, so they share one hold.
    let readers = unconstrained(try_join_all((0..500).map(|_| lock.read()))).await.unwrap();
    try_join_all(readers.iter().map(|reader| reader.extend(secs(60)))).await.unwrap();
    readers[0].extend(LONG).await.unwrap();
    assert!(readers.iter().all(|it| it.valid_until() > Instant::now() + LONG / 2));

    rig.b.force_unlock(NAME).await.unwrap();
    assert!(try_join_all(readers.iter().map(|reader| reader.extend(LONG))).await.is_err());
    eventually_async("all are lost", async || readers.iter().all(|it| !it.is_held())).await;
}
