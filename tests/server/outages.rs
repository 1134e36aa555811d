//! A server that is down, silent or unwilling never looks like a busy lock.

use std::time::Instant;

use futures_util::future::join_all;
use redlatch::{ErrorKind, MaybeLocal};
use testkit::Server;
use tokio::time::sleep;

use crate::rig::{AT_ONCE, NAME, Rig, builder};
use crate::support::{Primitive, failure, ms, secs, within};

const OUTAGES: [fn(&Server); 2] = [Server::kill, Server::freeze];

#[tokio::test]
async fn every_try_fails_on_time() {
    for outage in OUTAGES {
        let rig = Rig::with(builder().response_timeout(secs(1))).await;
        let locks = join_all(Primitive::ALL.map(|primitive| primitive.on(&rig.a))).await;
        outage(&rig.server);
        let tries = locks.iter().map(async |lock| {
            // The second of each pair waits in the local queue.
            let (first, second) =
                tokio::join!(lock.try_lock_for(ms(0)), lock.try_lock_for(ms(300)));
            [failure(first), failure(second), failure(lock.try_lock().await)]
        });
        let kinds = within(secs(3), "the tries fail", join_all(tries)).await;
        assert_eq!(kinds.concat(), [ErrorKind::Unavailable; 9]);
    }
}

#[tokio::test]
async fn a_timed_try_keeps_its_time_under_a_longer_response_timeout() {
    let rig = Rig::with(builder().response_timeout(secs(20))).await;
    rig.server.freeze();
    let lock = rig.a.rwlock(NAME);
    let outcome = within(AT_ONCE, "the try ends", lock.try_read_for(ms(500))).await;
    assert_eq!(failure(outcome), ErrorKind::Unavailable);
}

#[tokio::test]
async fn lock_waits_for_an_absent_server_up_to_the_outage_limit() {
    for outage in OUTAGES {
        let rig = Rig::with(builder().outage_limit(secs(1))).await;
        outage(&rig.server);
        let (lock, start) = (rig.a.mutex(NAME), Instant::now());
        let (first, second) =
            within(secs(5), "both fail", async { tokio::join!(lock.lock(), lock.lock()) }).await;
        assert!(start.elapsed() > ms(900));
        assert_eq!(failure(second), ErrorKind::Unavailable);
        let message = first.unwrap_err().to_string();
        assert!(
            message.contains(NAME) && message.contains(&rig.proxy.port().to_string()),
            "{message}"
        );
    }
}

#[tokio::test]
async fn the_outage_limit_spares_a_busy_lock_until_the_server_goes() {
    let rig = Rig::with(builder().outage_limit(secs(1))).await;
    let _guard = rig.b_enters().await;
    let waiter = rig.wait(&rig.a).await;
    sleep(ms(1500)).await;
    assert!(waiter.is_waiting());
    rig.server.kill();
    assert_eq!(failure(waiter.outcome().await), ErrorKind::Unavailable);
}

#[tokio::test]
async fn a_changed_password_is_refused_at_once() {
    let server = Server::builder().password("first-secret").start();
    let url = format!("redis://:first-secret@{}", server.address());
    let client = builder().connect(&url).await.unwrap();
    let mut change = redis::pipe();
    change.cmd("CONFIG").arg(&["SET", "requirepass", "second-secret"]);
    change.cmd("CLIENT").arg(&["KILL", "TYPE", "normal"]);
    change.exec(&mut server.connection().unwrap()).unwrap();

    let locked = within(AT_ONCE, "the refusal", client.mutex(NAME).lock()).await;
    for error in [locked.unwrap_err(), builder().connect(&url).await.unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::Refused);
        assert!(!format!("{error} {error:?} {client:?}").contains("secret"));
    }
}

#[tokio::test]
async fn a_waiter_rides_out_a_restart() {
    let rig = Rig::start().await;
    let before = rig.b.mutex(NAME).lock().await.unwrap();
    let (fence, waiter) = (before.fence(), rig.wait(&rig.a).await);
    rig.server.restart();
    rig.a.mutex("other").lock().await.unwrap().unlock().await.unwrap();
    assert!(waiter.is_waiting());
    before.unlock().await.unwrap();
    assert!(within(secs(3), "the waiter enters", waiter.granted()).await.fence() > fence);
}

#[tokio::test]
async fn the_first_call_after_a_long_outage_works() {
    let rig = Rig::warm().await;
    let lock = rig.a.mutex(NAME);
    rig.server.kill();
    // Long enough for any back-off to grow.
    let start = Instant::now();
    while start.elapsed() < secs(3) {
        assert_eq!(failure(lock.try_lock().await), ErrorKind::Unavailable);
    }
    rig.server.restart();
    assert!(lock.try_lock().await.unwrap().is_some());
}

#[tokio::test]
async fn connections_closed_while_idle_cost_no_error() {
    let rig = Rig::warm().await;
    for _ in 0..5 {
        rig.proxy.reset();
        let guard = rig.a.mutex(NAME).try_lock().await.unwrap();
        guard.unwrap().unlock().await.unwrap();
    }
}

#[tokio::test]
async fn only_a_lazy_client_starts_without_its_server() {
    let server = Server::start();
    server.kill();
    let eager = within(secs(5), "connecting fails", builder().connect(server.url())).await;
    assert_eq!(failure(eager), ErrorKind::Unavailable);

    let lock = builder().lazy().connect(server.url()).await.unwrap().mutex(NAME);
    assert_eq!(failure(lock.try_lock().await), ErrorKind::Unavailable);
    server.restart();
    assert!(lock.try_lock().await.unwrap().is_some());
}

#[tokio::test]
async fn the_local_fallback_is_explicit_and_excludes_the_clients_own_tasks() {
    let rig = Rig::start().await;
    let lock = rig.a.mutex(NAME);
    rig.proxy.cut();
    let local = lock.try_lock_or_local_for(ms(300)).await.unwrap();
    assert!(matches!(local, Some(MaybeLocal::Local(_))));
    assert!(lock.try_lock_or_local_for(ms(300)).await.unwrap().is_none());

    rig.proxy.heal();
    assert!(rig.a.rwlock(NAME).try_read().await.unwrap().is_none());
    rig.b_enters().await.unlock().await.unwrap();
    drop(local);
    let distributed = lock.try_lock_or_local_for(secs(5)).await.unwrap();
    assert!(matches!(distributed, Some(MaybeLocal::Distributed(_))));
}

#[tokio::test]
async fn a_refusal_does_not_fall_back() {
    let server = Server::builder().password("secret").start();
    let lock = builder().lazy().connect(server.url()).await.unwrap().mutex(NAME);
    assert_eq!(failure(lock.try_lock_or_local_for(secs(5)).await), ErrorKind::Refused);
}
