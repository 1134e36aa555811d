//! Looking at a crowded lock costs the server little, and still sees everybody.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use redlatch::{Client, LockInfo, SemaphorePermit};
use testkit::eventually_async;
use tokio::task::unconstrained;

use crate::rig::{NAME, Rig, builder};
use crate::support::{await_waiters, ms, secs};

const LIMIT: u32 = 10_000;

async fn permits(client: &Client, count: usize) -> Vec<SemaphorePermit> {
    let take = async |id: usize| {
        client.semaphore(NAME, LIMIT).with_request_id(id.to_string()).acquire().await
    };
    try_join_all((0..count).map(take)).await.unwrap()
}

fn request_ids(lock: &LockInfo) -> BTreeSet<usize> {
    lock.holders.iter().filter_map(|it| it.request_id.as_ref()?.parse().ok()).collect()
}

/// The bytes that the server sends to `a` for `look`.
async fn reply_size(rig: &Rig, look: impl AsyncFn()) -> u64 {
    let mut least = u64::MAX;
    // A heartbeat may fall into any one look.
    for _ in 0..5 {
        rig.proxy.take_traffic();
        look().await;
        least = least.min(rig.proxy.traffic().reply_bytes);
    }
    least
}

#[tokio::test]
async fn counting_permits_reads_no_holder() {
    let rig = Rig::warm().await;
    let _permits = permits(&rig.b, 300).await;
    let size = reply_size(&rig, async || {
        assert_eq!(rig.a.semaphore(NAME, 1000).available_permits().await.unwrap(), 700);
        assert!(rig.a.mutex(NAME).is_locked().await.unwrap());
    });
    assert!(size.await < 100);
}

#[tokio::test]
async fn permits_that_have_expired_count_as_available() {
    let rig = Rig::start().await;
    let (ours, theirs) = (rig.a.semaphore(NAME, 8), rig.b.semaphore(NAME, 8));
    let _living = theirs.acquire().await.unwrap();
    let _dead = ours.with_fixed_lease(ms(300)).acquire_many(5).await.unwrap();
    rig.proxy.cut();
    eventually_async("they are back", async || theirs.available_permits().await.unwrap() == 7)
        .await;
}

#[tokio::test]
async fn naming_the_leader_reads_no_candidate() {
    let rig = Rig::warm().await;
    let _leadership = rig.b.election(NAME).campaign("b").await.unwrap();
    let mut candidates = Vec::new();
    for _ in 0..5 {
        let election = rig.client().await.election(NAME);
        candidates.push(tokio::spawn(async move { election.campaign("other").await }));
    }
    await_waiters(&rig.b, NAME, 5).await;
    let size = reply_size(&rig, async || {
        assert_eq!(rig.a.election(NAME).leader().await.unwrap().unwrap().value, "b");
    });
    let whole = reply_size(&rig, async || drop(rig.a.inspect(NAME).await.unwrap()));
    // A candidate's token alone has over 40 bytes.
    assert!(size.await + 5 * 40 < whole.await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crowded_lock_is_read_whole_in_steps_while_it_is_renewed() {
    let rig = Rig::with(builder().lease(secs(6))).await;
    let held = permits(&rig.a, 2500).await;
    let _writer = rig.wait(&rig.client().await).await;
    let observer = rig.client().await;
    let deadline = held[0].valid_until();
    loop {
        let has_been_renewed = held.iter().all(|it| it.valid_until() > deadline + secs(1));
        rig.server.reset_stats();
        let lock = observer.inspect(NAME).await.unwrap();
        assert_eq!((lock.holders.len(), lock.waiters.len()), (2500, 1));
        assert_eq!(request_ids(&lock), (0..2500).collect());
        assert!(rig.server.script_calls() >= 3);
        if has_been_renewed {
            break;
        }
    }
    assert_eq!(observer.list().await.unwrap()[0].holders.len(), 2500);
    assert_eq!(observer.force_unlock(NAME).await.unwrap().len(), 2500);
}

#[tokio::test(flavor = "multi_thread")]
async fn steps_miss_no_guard_of_a_hold_while_others_leave_it() {
    let rig = Rig::start().await;
    let read = async |id: usize| rig.a.rwlock(NAME).with_request_id(id.to_string()).read().await;
    let mut readers = unconstrained(try_join_all((0..4000).map(read))).await.unwrap();
    let seen = async || request_ids(&rig.b.inspect(NAME).await.unwrap());
    eventually_async("all are reported", async || seen().await.len() == 4000).await;

    let _staying = readers.split_off(2000);
    let leaving = tokio::spawn(async move {
        while !readers.is_empty() {
            readers.truncate(readers.len() - 50);
            tokio::time::sleep(ms(10)).await;
        }
    });
    while !leaving.is_finished() {
        assert_eq!(seen().await.range(2000..).count(), 2000);
    }
}
