//! Runtimes that block or stop, and clients that end.

use std::thread;
use std::time::Instant;

use testkit::{Direction, eventually_async};

use crate::rig::{AT_ONCE, NAME, Rig, builder, runtime};
use crate::support::{ms, secs, within};

#[tokio::test]
async fn a_hold_survives_a_runtime_blocked_for_three_leases() {
    let rig = Rig::warm().await;
    let guard = rig.a_holds(secs(1)).await;
    thread::sleep(secs(3));
    assert!(guard.is_held() && rig.is_taken());
    guard.unlock().await.unwrap();
}

#[tokio::test]
async fn a_dropped_guard_is_released_while_its_runtime_is_blocked() {
    let rig = Rig::warm().await;
    drop(rig.a.mutex(NAME).lock().await.unwrap());
    let dropped = Instant::now();
    testkit::eventually("the key is gone", || !rig.is_taken());
    assert!(dropped.elapsed() < AT_ONCE);
}

#[test]
fn a_client_and_its_guards_outlive_their_runtime() {
    let rig = runtime().block_on(Rig::warm());
    let lock = rig.a.mutex(NAME).with_lease(secs(1));
    let guard = runtime().block_on(lock.lock()).unwrap();
    let rival = runtime().block_on(rig.b.mutex(NAME).try_lock_for(ms(1500)));
    assert!(rival.unwrap().is_none());
    runtime().block_on(guard.unlock()).unwrap();
    assert!(!rig.is_taken());
}

#[test]
fn a_client_works_elsewhere_while_its_first_runtime_stands_still() {
    let idle = runtime();
    let rig = idle.block_on(Rig::warm());
    runtime().block_on(within(secs(5), "twenty cycles", async {
        for _ in 0..20 {
            let guard = rig.a.mutex(NAME).try_lock().await.unwrap();
            guard.unwrap().unlock().await.unwrap();
        }
    }));
}

#[test]
fn a_runtime_that_stops_releases_and_withdraws_for_its_tasks() {
    let stopping = runtime();
    let rig = stopping.block_on(Rig::warm());
    let busy = stopping.block_on(async {
        let held = rig.a.mutex("held").lock().await.unwrap();
        tokio::spawn(async move { held.lost().await });
        let busy = rig.b_enters().await;
        rig.wait(&rig.a).await;
        busy
    });
    drop(stopping);
    runtime().block_on(async {
        busy.unlock().await.unwrap();
        rig.await_clean().await;
    });
}

#[tokio::test]
async fn a_guard_keeps_its_client_alive_and_drops_on_any_thread() {
    let rig = Rig::start().await;
    let lock = rig.client().await.mutex(NAME).with_lease(secs(1));
    let guard = lock.lock().await.unwrap();
    drop(lock);
    rig.b_is_kept_out_for(ms(1500)).await;
    thread::spawn(move || drop(guard)).join().unwrap();
    assert!(!rig.is_taken(), "the last drop waits for the release");
}

#[tokio::test]
async fn only_the_last_drop_waits_for_a_silent_server_and_not_for_long() {
    let rig = Rig::start().await;
    let client = builder().connect(rig.proxy.url()).await.unwrap();
    let mut guards = Vec::new();
    for number in 0..10 {
        guards.push(client.mutex(number.to_string()).lock().await.unwrap());
    }
    rig.proxy.black_hole(Direction::Both);
    let start = Instant::now();
    drop(guards);
    assert!(start.elapsed() < ms(400));
    drop(client);
    assert!((ms(400)..AT_ONCE).contains(&start.elapsed()));
}

#[tokio::test]
async fn shutdown_marks_guards_lost_before_it_releases_them() {
    let rig = Rig::start().await;
    let writer = rig.a.mutex(NAME).lock().await.unwrap();
    let reader = rig.a.rwlock("shared").read().await.unwrap();
    rig.proxy.black_hole(Direction::Requests);
    let deliver_late = async {
        tokio::join!(writer.lost(), reader.lost());
        assert!(rig.is_taken());
        rig.proxy.heal();
    };
    tokio::join!(rig.a.shutdown(), deliver_late).0.unwrap();
    assert!(rig.b.list().await.unwrap().is_empty());
    rig.a.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_dropped_client_closes_its_connections() {
    let Rig { a, proxy, server: _server, .. } = Rig::warm().await;
    drop(a);
    eventually_async("the connections close", async || proxy.open_connections() == 0).await;
}
