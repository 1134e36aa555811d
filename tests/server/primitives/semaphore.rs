//! The semaphore.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use futures_util::future::{join_all, try_join_all};
use redlatch::{Client, Loss, SemaphorePermit};
use testkit::{Direction, eventually_async, soon};
use tokio::time::sleep;

use crate::rig::{AT_ONCE, NAME, Rig, builder};
use crate::support::{LONG, Waiting, ms, secs, within};

async fn wait_for_permits(client: &Client, weight: u32, limit: u32) -> Waiting<SemaphorePermit> {
    let semaphore = client.semaphore(NAME, limit);
    Waiting::start(client, NAME, async move { semaphore.acquire_many(weight).await }).await
}

#[tokio::test]
async fn nothing_is_set_up_and_nothing_stays() {
    let rig = Rig::warm().await;
    let (keys, semaphore) = (rig.server.keys(), rig.a.semaphore(NAME, 2));
    assert_eq!(rig.proxy.traffic(), Default::default());
    assert_eq!(semaphore.available_permits().await.unwrap(), 2);
    assert_eq!(rig.server.keys(), keys);

    let held = semaphore.with_request_id("first").acquire_many(2).await.unwrap();
    rig.await_silence().await;
    // A process that starts later does not reset the count.
    let waiter = wait_for_permits(&rig.client().await, 1, 2).await;
    drop(held);
    drop(waiter.granted().await);
    rig.await_clean().await;
    let channels = || rig.server.cmd::<Vec<String>>(&["PUBSUB", "CHANNELS"]);
    eventually_async("no subscription is left", async || channels().is_empty()).await;
}

#[tokio::test]
async fn a_holder_that_is_cut_off_loses_its_permits_before_another_gets_them() {
    let rig = Rig::start().await;
    let alive = rig.b.semaphore(NAME, 4).with_lease(ms(1500)).acquire().await.unwrap();
    let cut_off = rig.a.semaphore(NAME, 4).with_lease(secs(1)).acquire_many(3).await.unwrap();
    let waiter = wait_for_permits(&rig.client().await, 3, 4).await;
    rig.proxy.cut();
    let _next = waiter.granted().await;
    assert_eq!((cut_off.loss(), alive.loss()), (Some(Loss::Expired), None));

    // Its late release must not give the permits back a second time.
    rig.proxy.heal();
    drop(cut_off);
    assert!(rig.a.semaphore(NAME, 4).try_acquire_for(secs(1)).await.unwrap().is_none());
}

#[tokio::test]
async fn a_deploy_raises_and_lowers_the_limit_while_permits_are_held() {
    let rig = Rig::start().await;
    let old = rig.a.semaphore(NAME, 2).acquire_many(2).await.unwrap();
    let raised = rig.b.semaphore(NAME, 3).try_acquire().await.unwrap().unwrap();
    let lowered = wait_for_permits(&rig.client().await, 1, 1).await;
    old.unlock().await.unwrap();
    assert_eq!(rig.b.inspect(NAME).await.unwrap().waiters.len(), 1);
    raised.unlock().await.unwrap();
    within(AT_ONCE, "it enters", lowered.granted()).await.unlock().await.unwrap();
    rig.await_clean().await;
}

#[tokio::test]
async fn a_stream_of_light_tasks_does_not_starve_a_heavy_one() {
    let rig = Rig::start().await;
    for heavy in [&rig.a, &rig.b] {
        let (entries, is_over) = (AtomicU32::new(0), AtomicBool::new(false));
        let light = join_all((0..12).map(async |task| {
            while !is_over.load(SeqCst) {
                let _permit = rig.a.semaphore(NAME, 4).acquire().await.unwrap();
                entries.fetch_add(1, SeqCst);
                sleep(ms(2 + task % 3)).await;
            }
        }));
        tokio::join!(light, async {
            for _ in 0..3 {
                let before = entries.load(SeqCst);
                eventually_async("they are busy", async || entries.load(SeqCst) > before + 20)
                    .await;
                let semaphore = heavy.semaphore(NAME, 4);
                let _all = within(secs(5), "it enters", semaphore.acquire_many(4)).await.unwrap();
            }
            is_over.store(true, SeqCst);
        });
    }
}

/// The commands that one release runs to admit three waiters, beside so many other holders.
async fn commands_of_a_release(holders: u32) -> u64 {
    let (rig, limit) = (Rig::without_looks().await, holders + 3);
    let semaphore = rig.b.semaphore(NAME, limit).with_fixed_lease(LONG);
    let _others = try_join_all((0..holders).map(|_| semaphore.acquire())).await.unwrap();
    // The server does not know a script until it has been used.
    semaphore.acquire().await.unwrap().unlock().await.unwrap();
    let heavy = semaphore.acquire_many(3).await.unwrap();
    rig.await_silence().await;
    let mut waiters = Vec::new();
    for _ in 0..3 {
        let client = builder().connect(rig.proxy.url()).await.unwrap();
        waiters.push(wait_for_permits(&client, 1, limit).await);
    }

    // With the waiters silent, all that the server does is for the release.
    rig.proxy.black_hole(Direction::Requests);
    sleep(ms(50)).await;
    rig.server.reset_stats();
    heavy.unlock().await.unwrap();
    let counts = rig.server.command_counts();
    assert_eq!(rig.server.script_calls(), 1);
    let info = rig.b.inspect(NAME).await.unwrap();
    assert_eq!((info.holders.len(), info.waiters.len()), (limit as usize, 0));
    rig.proxy.heal();
    join_all(waiters.into_iter().map(|waiter| waiter.granted())).await;
    let is_background = |name: &str| ["ping", "info"].contains(&name);
    counts.iter().filter(|(name, _)| !is_background(name)).map(|(_, calls)| calls).sum()
}

#[tokio::test]
async fn one_release_admits_all_that_fit_at_a_cost_that_ignores_the_holders() {
    let (few, many) = (commands_of_a_release(2).await, commands_of_a_release(500).await);
    // A waiter that has not yet subscribed is handed the permit in a slightly different way.
    assert!(many <= few + 6, "{few} commands beside 2 holders, and {many} beside 500");
}

#[tokio::test]
async fn tasks_of_mixed_weights_and_ids_enter_in_a_few_round_trips() {
    let rig = Rig::warm().await;
    let semaphore = rig.a.semaphore(NAME, 500);
    semaphore.acquire().await.unwrap().unlock().await.unwrap();
    rig.proxy.delay(Direction::Both, ms(5));
    rig.proxy.take_traffic();
    let permits = join_all((0..200).map(async |task| {
        semaphore.with_request_id(task.to_string()).acquire_many(1 + task % 4).await.unwrap()
    }));
    let _permits = soon("all enter", permits).await;
    let round_trips = rig.proxy.traffic().round_trips;
    assert!(round_trips <= 10, "{round_trips} round trips");
    assert_eq!(rig.b.semaphore(NAME, 501).available_permits().await.unwrap(), 1);
}

#[tokio::test]
async fn a_request_that_is_sent_again_counts_its_weight_once() {
    let rig = Rig::warm().await;
    let [a, b] = [&rig.a, &rig.b].map(|client: &Client| client.semaphore(NAME, 5));
    let _other = b.acquire().await.unwrap();
    b.acquire().await.unwrap().unlock().await.unwrap();
    let permit = rig.resent(a.acquire_many(2)).await;
    b.try_acquire_many(2).await.unwrap().unwrap().unlock().await.unwrap();
    rig.resent(permit.unlock()).await;
    assert!(b.try_acquire_many(5).await.unwrap().is_none());
    assert!(b.try_acquire_many(4).await.unwrap().is_some());
}
