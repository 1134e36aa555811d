//! Runtimes that block or stop, and clients that end.

use std::future::pending;
use std::thread;
use std::time::Instant;

use redlatch::{Client, ErrorKind, blocking};
use testkit::{Direction, eventually_async};

use crate::rig::{AT_ONCE, KEY, NAME, Rig, builder, runtime};
use crate::support::{LONG, failure, ms, secs, within};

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

/// Work that takes a while to stop, and then asserts that its lock has stayed.
struct SlowToStop<'a>(&'a Rig);

impl Drop for SlowToStop<'_> {
    fn drop(&mut self) {
        thread::sleep(ms(100));
        assert!(self.0.is_taken(), "the lock was released under the work");
    }
}

#[tokio::test]
async fn shutdown_lets_work_end_before_it_releases() {
    let rig = Rig::start().await;
    for kind in ["run", "lead", "many", "once"] {
        let (client, started) = (rig.client().await, tokio::sync::Notify::new());
        let work = async || {
            let _work = SlowToStop(&rig);
            started.notify_one();
            pending::<Result<(), ()>>().await
        };
        let running = async {
            match kind {
                "run" => client.mutex(NAME).lock().await?.run(|_| work()).await,
                "lead" => client.election(NAME).lead("a", |_| work()).await,
                "many" => client.lock_many(["cart", NAME]).await?.run(|_| work()).await,
                _ => client.once(NAME, LONG).begin().await?.unwrap().run(|_| work()).await,
            }
        };
        let (ran, shut_down) = tokio::join!(running, async {
            started.notified().await;
            client.shutdown().await
        });
        assert!(ran.is_err() && shut_down.is_ok() && !rig.is_taken(), "{kind}: {shut_down:?}");
    }
}

#[test]
fn shutdown_waits_for_all_the_blocking_work_under_a_shared_hold() {
    let rig = runtime().block_on(Rig::start());
    let client = blocking::Client::from(rig.b.with_owner(&redlatch::Owner::new()));
    let started = std::sync::Barrier::new(3);
    thread::scope(|threads| {
        for delay in [0, 100] {
            let (guard, rig, started) = (client.mutex(NAME).lock().unwrap(), &rig, &started);
            threads.spawn(move || {
                guard.run(|guard| {
                    let _work = SlowToStop(rig);
                    started.wait();
                    guard.lost();
                    thread::sleep(ms(delay));
                })
            });
        }
        started.wait();
        client.shutdown().unwrap();
        assert!(!rig.is_taken());
    });
}

#[test]
fn work_that_outlasts_a_shutdown_keeps_its_lock_and_no_other() {
    let server = testkit::Server::start();
    let client = Client::builder().response_timeout(ms(500)).connect(server.url());
    let client = blocking::Client::from(blocking::block_on(client).unwrap());
    let _idle = client.mutex("idle").lock().unwrap();
    let stuck = client.mutex(NAME).lock().unwrap().run(|_| {
        assert_eq!(failure(client.shutdown()), ErrorKind::Unavailable);
        assert!(!server.cmd::<bool>(&["EXISTS", "lock:idle"]));
        assert!(server.cmd::<bool>(&["EXISTS", KEY]));
    });
    assert_eq!(failure(stuck), ErrorKind::Lost);
}

#[tokio::test]
async fn a_dropped_client_closes_its_connections() {
    let Rig { a, proxy, server: _server, .. } = Rig::warm().await;
    drop(a);
    eventually_async("the connections close", async || proxy.open_connections() == 0).await;
}
