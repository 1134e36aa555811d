//! Each fault, and what the clients make of it.

use std::future::pending;
use std::time::Duration;

use redlatch::testing::Server;
use redlatch::{Client, ErrorKind, Health, Loss};
use tokio::time::{Instant, sleep};

use crate::{LEASE, failure, is_free, join_queue, lock, secs};

#[tokio::test(start_paused = true)]
async fn a_second_client_waits_and_is_handed_the_lock_at_once() {
    let server = Server::new();
    let (a, b) = (server.client(), server.client());
    let guard = lock(&a).await;
    assert!(!is_free(&b).await);
    let waiter = join_queue(&b).await;

    let [listed] = &b.list().await.unwrap()[..] else { panic!("one lock is held") };
    assert_eq!(listed.holders[0].label.as_deref(), Some("client-1"));
    assert_eq!(listed.waiters[0].label, "client-2");

    let (fence, released) = (guard.fence(), Instant::now());
    drop(guard);
    assert!(waiter.await.unwrap().unwrap().fence() > fence);
    assert_eq!(released.elapsed(), Duration::ZERO);
    assert!(a.list().await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_is_told_before_the_standby_takes_over() {
    let server = Server::new();
    let (a, b, start) = (server.client(), server.client(), Instant::now());
    let leader = a.election("scheduler").campaign("a").await.unwrap();
    server.cut(&a);
    assert_eq!((a.health(), b.health()), (Health::Down, Health::Up));

    let election = b.election("scheduler");
    let (lost_after, standby) = tokio::join!(
        async {
            leader.lost().await;
            start.elapsed()
        },
        election.campaign("b"),
    );
    assert!((secs(29)..LEASE).contains(&lost_after), "{lost_after:?}");
    assert!((LEASE..secs(31)).contains(&start.elapsed()), "{:?}", start.elapsed());
    assert_eq!(leader.loss(), Some(Loss::Expired));
    assert!(standby.as_ref().unwrap().fence() > leader.fence());

    server.heal(&a);
    assert_eq!(a.election("scheduler").leader().await.unwrap().unwrap().value, "b");
}

#[tokio::test(start_paused = true)]
async fn an_outage_fails_calls_and_a_guard_outlives_a_short_one() {
    let server = Server::new();
    let (a, b) = (server.client(), server.client());
    let guard = lock(&a).await;
    server.stop();

    let start = Instant::now();
    assert_eq!(failure(b.mutex("other").lock().await), ErrorKind::Unavailable);
    assert!((secs(14)..secs(16)).contains(&start.elapsed()), "{:?}", start.elapsed());
    assert_eq!(failure(b.mutex("other").try_lock().await), ErrorKind::Unavailable);
    assert_eq!(failure(b.list().await), ErrorKind::Unavailable);
    assert_eq!(server.client().health(), Health::Down);
    assert!(b.diagnose().await.unwrap()[0].error.is_some());

    server.start();
    sleep(LEASE * 2).await;
    assert!(guard.is_held() && !is_free(&b).await);
    assert_eq!(b.health(), Health::Up);
    let report = b.diagnose().await.unwrap().remove(0);
    assert!(report.error.is_none() && report.can_notify);
}

#[tokio::test(start_paused = true)]
async fn a_long_outage_stops_the_work() {
    let server = Server::new();
    let guard = lock(&server.client()).await;
    server.stop();
    assert_eq!(failure(guard.run(|_| pending::<()>()).await), ErrorKind::Lost);
}

#[tokio::test(start_paused = true)]
async fn a_release_during_a_cut_arrives_after_it() {
    let server = Server::new();
    let (a, b) = (server.client(), server.client());
    let guard = lock(&a).await;
    server.cut(&a);
    drop(guard);
    sleep(secs(1)).await;
    assert!(!is_free(&b).await);
    server.heal(&a);
    sleep(secs(3)).await;
    assert!(is_free(&b).await);
}

#[tokio::test(start_paused = true)]
async fn after_a_wipe_fences_rise_though_no_time_has_passed() {
    let server = Server::new();
    let (a, b, start) = (server.client(), server.client(), Instant::now());
    for _ in 0..20 {
        assert!(is_free(&b).await);
    }
    let old = lock(&a).await;
    server.wipe();
    let new = lock(&b).await;
    assert_eq!(start.elapsed(), Duration::ZERO);
    assert!(old.is_held() && new.fence() > old.fence());

    old.lost().await;
    assert_eq!(old.loss(), Some(Loss::Removed));
    assert!(start.elapsed() <= LEASE / 3);
}

#[tokio::test(start_paused = true)]
async fn a_killed_holder_releases_nothing() {
    let server = Server::new();
    let (a, b, start) = (server.client(), server.client(), Instant::now());
    let guard = lock(&a).await;
    server.kill(&a);
    server.heal(&a);
    guard.lost().await;
    assert_eq!((guard.loss(), a.health()), (Some(Loss::Shutdown), Health::Down));
    assert_eq!(failure(a.mutex("other").lock().await), ErrorKind::Closed);

    drop((guard, a));
    let _next = lock(&b).await;
    assert!((LEASE..secs(31)).contains(&start.elapsed()), "{:?}", start.elapsed());
}

/// How long the waiter behind a struck one goes without a lock that was released.
async fn delay_behind(strike: fn(&Server, &Client), error: ErrorKind) -> Duration {
    let server = Server::new();
    let [a, b, c] = [(); 3].map(|()| server.client());
    let guard = lock(&a).await;
    let (struck, behind) = (join_queue(&b).await, join_queue(&c).await);
    strike(&server, &b);
    let released = Instant::now();
    drop(guard);
    let _next = behind.await.unwrap().unwrap();
    let delay = released.elapsed();
    assert_eq!(failure(struck.await.unwrap()), error);
    delay
}

#[tokio::test(start_paused = true)]
async fn a_killed_waiter_is_skipped_and_one_that_is_cut_off_lapses() {
    assert_eq!(delay_behind(Server::kill, ErrorKind::Closed).await, Duration::ZERO);
    let delay = delay_behind(Server::cut, ErrorKind::Unavailable).await;
    assert!((secs(1)..secs(5)).contains(&delay), "{delay:?}");
}

#[test]
#[should_panic = "not made by this"]
fn a_fault_for_another_servers_client_is_a_mistake_in_the_test() {
    let (server, other) = (Server::new(), Server::new());
    let _same_number = server.client();
    server.cut(&other.client());
}

#[tokio::test(start_paused = true)]
async fn holders_reclaim_after_a_restart_unless_they_are_cut_off() {
    let server = Server::new();
    let (holder, absent, rival) = (server.client(), server.client(), server.client());
    let kept = holder.mutex("kept").lock().await.unwrap();
    let missed = absent.mutex("missed").lock().await.unwrap();
    server.cut(&absent);
    server.restart();

    let brief = rival.mutex("free").try_lock_for(Duration::from_secs(1)).await;
    assert_eq!(brief.unwrap_err().kind(), ErrorKind::Recovering);
    assert!(rival.mutex("free").try_lock().await.unwrap().is_some());
    assert!(rival.mutex("kept").try_lock().await.unwrap().is_none());
    kept.unlock().await.unwrap();

    server.heal(&absent);
    tokio::time::timeout(Duration::from_secs(1), missed.lost()).await.expect("it is told at once");
}
