//! Calls that end just as something else does: a lease, a wait, a group or the client.

use std::time::Instant;

use futures_util::FutureExt;
use redlatch::{Client, ErrorKind, Owner};
use testkit::{Direction, Server, eventually, eventually_async, eventually_some, soon};

use crate::rig::{KEY, NAME, Rig, builder, runtime};
use crate::support::{LONG, Waiting, failure, granted, ms, secs};

#[tokio::test]
async fn a_wait_that_follows_a_withdrawn_one_finds_the_lock_busy() {
    let rig = Rig::warm().await;
    let _held = rig.b_enters().await;
    let lock = rig.a.mutex(NAME);
    rig.wait(&rig.a).await.cancel().await;
    let mut first = Box::pin(lock.lock());
    assert!((&mut first).now_or_never().is_none());
    let second = lock.try_lock_or_local_for(ms(700)).await.unwrap();
    assert!(second.is_none(), "{second:?}");
}

#[tokio::test]
async fn the_loss_of_the_largest_group_spares_other_locks() {
    let rig = Rig::start().await;
    let other = rig.a_holds(secs(3)).await;
    let names = (0..4096).map(|index| format!("member-{index}"));
    let group = rig.a.with_fixed_lease(secs(4)).lock_many(names).await.unwrap();
    soon("the group is lost", group.lost()).await;
    other.extend(secs(3)).await.unwrap();
}

#[tokio::test]
async fn a_grant_that_expires_before_its_task_runs_is_not_returned() {
    let rig = Rig::start().await;
    let held = rig.b_enters().await;
    let lock = rig.a.mutex(NAME).with_fixed_lease(secs(1));
    let waiter = Waiting::start(&rig.b, NAME, async move { lock.lock().await }).await;
    // From here the runtime stands still, while the background thread takes the grant and sees it expire.
    redlatch::blocking::block_on(held.unlock()).unwrap();
    eventually("the grant expires", || !rig.is_taken());
    assert!(waiter.granted().await.is_held());
}

#[tokio::test]
async fn unlock_after_reports_a_hold_that_ended_before_it_arrived() {
    let rig = Rig::warm().await;
    let guard = rig.a_holds(secs(1)).await;
    rig.proxy.cut();
    let heal = async {
        eventually_async("the lease ends", async || !rig.is_taken()).await;
        rig.proxy.heal();
    };
    let (outcome, ()) = tokio::join!(guard.unlock_after(LONG), heal);
    assert_eq!(failure(outcome), ErrorKind::Lost);
}

#[tokio::test]
async fn a_shutdown_that_times_out_ends_the_calls_under_way() {
    let rig = Rig::with(builder().response_timeout(secs(1))).await;
    let guard = rig.a_holds(LONG).await;
    rig.server.freeze();
    let both = async { tokio::join!(biased; guard.run(async |_| 7), rig.a.shutdown()) };
    let (value, shutdown) = soon("both end", both).await;
    assert_eq!((value.unwrap(), failure(shutdown)), (7, ErrorKind::Unavailable));
}

#[tokio::test]
async fn an_extension_that_failed_but_ran_ends_with_the_hold() {
    let rig = Rig::with(builder().outage_limit(secs(1))).await;
    let lock = rig.a.mutex(NAME).with_fixed_lease(secs(3));
    let guard = lock.lock().await.unwrap();
    guard.extend(secs(1)).await.unwrap(); // Loads the script.
    rig.proxy.black_hole(Direction::Replies);
    assert_eq!(failure(guard.extend(LONG).await), ErrorKind::Unavailable);
    rig.proxy.reset();
    rig.proxy.heal();
    assert!(rig.b.inspect(NAME).await.unwrap().holders[0].lease_left > Some(LONG / 2));
    guard.lost().await;
    rig.await_clean().await;
}

#[test]
fn a_release_left_on_an_idle_runtime_is_not_in_the_way() {
    let is_granted = eventually_some("a try is answered in time", || {
        let (server, idle) = (Server::start(), runtime());
        let lock = idle.block_on(builder().connect(server.url())).unwrap().mutex(NAME);
        idle.block_on(async { drop(lock.lock().await.unwrap()) });
        granted(runtime().block_on(lock.try_lock_for(ms(200))))
    });
    assert!(is_granted);
}

#[tokio::test]
async fn a_resumed_hold_admits_its_owners_waiting_tasks() {
    let rig = Rig::start().await;
    let ticket = rig.b_enters().await.detach().await.unwrap();
    let owned = rig.a.with_owner(&Owner::new());
    let sibling = rig.wait(&owned.with_request_id("sibling")).await;
    let resumed = owned.resume(&ticket).await.unwrap();
    assert_eq!(owned.inspect(NAME).await.unwrap().holders.len(), 2, "it nests at once");
    let nested = sibling.granted().await;
    assert_eq!(nested.fence(), resumed.fence());
}

#[tokio::test]
async fn in_process_fences_rise_from_one_client_to_the_next() {
    let fence = async || Client::in_process().mutex(NAME).lock().await.unwrap().fence();
    let (before, since) = (fence().await, Instant::now());
    eventually("the clock moves on", || since.elapsed() > ms(1));
    assert!(fence().await > before);
}

#[tokio::test]
async fn a_server_that_quotes_the_handshake_does_not_reveal_the_password() {
    let server = Server::builder().args(["--rename-command", "HELLO", ""]).start();
    let url = format!("redis://:{}@{}", "hunter2".repeat(30), server.address());
    let error = Client::connect(url).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(!error.to_string().contains("hunter2"), "{error}");
}

#[tokio::test]
async fn a_clock_that_stepped_back_does_not_shorten_a_hand_over() {
    let rig = Rig::warm().await;
    let held = rig.b_enters().await;
    let _waiter = rig.wait(&rig.a).await;
    // Neither a refresh nor a renewal may mend what the release is about to read and write.
    rig.proxy.black_hole(Direction::Requests);
    let waiters = rig.server.keys().into_iter().find(|key| key.ends_with(":waiters")).unwrap();
    let (token, entry): (String, String) =
        rig.server.cmd(&["HRANDFIELD", &waiters, "1", "WITHVALUES"]);
    let ((seconds, micros), since): ((u64, u64), _) = (rig.server.cmd(&["TIME"]), Instant::now());
    let two_seconds_ahead = (seconds + 2) * 1000 + micros / 1000;
    let entry = format!("{two_seconds_ahead} {}", entry.split_once(' ').unwrap().1);
    rig.server.run(&["HSET", &waiters, &token, &entry]);
    held.unlock().await.unwrap();
    let reserved: u64 = rig.server.cmd(&["PTTL", KEY]);
    assert!(ms(reserved) + since.elapsed() > ms(2990), "{reserved} ms");
}

#[tokio::test]
async fn an_unlock_after_that_never_arrived_is_released_once_its_time_has_passed() {
    let rig = Rig::with(builder().response_timeout(ms(400))).await;
    let guard = rig.a_holds(LONG).await;
    rig.proxy.cut();
    assert_eq!(failure(guard.unlock_after(ms(800)).await), ErrorKind::Unavailable);
    rig.proxy.heal();
    eventually_async("the lock is freed", async || !rig.is_taken()).await;
}

#[tokio::test]
async fn a_group_that_outwaits_its_lease_keeps_its_locks_and_then_has_one_lease() {
    for client in [Client::with_fixed_lease, Client::with_max_hold] {
        let rig = Rig::start().await;
        let held = rig.b_enters().await;
        let client = client(&rig.a, secs(1));
        let group =
            Waiting::start(&rig.b, NAME, async move { client.lock_many(["cart", NAME]).await })
                .await;
        let behind = rig.wait(&rig.b).await;
        assert!(rig.b.mutex("cart").try_lock_for(ms(1500)).await.unwrap().is_none());
        held.unlock().await.unwrap();
        let group = group.granted().await;
        assert!(group.valid_until() < Instant::now() + secs(1));
        assert!(group.fence(NAME) < Some(behind.granted().await.fence()));
        eventually_async("the other member expires too", async || {
            !rig.server.cmd::<bool>(&["EXISTS", "lock:cart"])
        })
        .await;
    }
}

#[tokio::test]
async fn a_nested_group_does_not_move_the_outer_guards_cap() {
    let rig = Rig::start().await;
    let held = rig.b_enters().await;
    let client = rig.a.with_owner(&Owner::new()).with_max_hold(secs(10));
    let outer = client.mutex("cart").lock().await.unwrap();
    let cap = Instant::now() + secs(10);
    let group =
        Waiting::start(&rig.b, NAME, async move { client.lock_many(["cart", NAME]).await }).await;
    eventually_async("time passes", async || cap - Instant::now() < ms(9500)).await;
    held.unlock().await.unwrap();
    let _group = group.granted().await;
    assert!(outer.valid_until() <= cap);
}

#[tokio::test]
async fn a_groups_cap_counts_from_when_it_is_complete() {
    let rig = Rig::start().await;
    let held = rig.b_enters().await;
    let client = rig.a.with_max_hold(secs(10));
    let group =
        Waiting::start(&rig.b, NAME, async move { client.lock_many(["cart", NAME]).await }).await;
    let waiting_since = Instant::now();
    eventually_async("time passes", async || waiting_since.elapsed() > ms(500)).await;
    held.unlock().await.unwrap();
    let _group = group.granted().await;
    let left = rig.b.inspect("cart").await.unwrap().holders[0].lease_left.unwrap();
    assert!(Instant::now() + left > waiting_since + ms(10_400));
}
