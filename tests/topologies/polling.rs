//! Servers and users whose hand-over messages do not arrive.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use redlatch::Client;
use testkit::Server;

use crate::handshake::user_with;
use crate::support::*;

/// A waiter that neither hears nor polls needs nearly a second.
const PROMPT: Duration = Duration::from_millis(500);

/// The time from the holder's unlock until the waiter has its guard.
async fn hand_over(holder: &Client, waiter: &Client) -> Duration {
    let contest = Contest::start(holder, waiter, LONG_LEASE).await;
    tokio::time::sleep(Duration::from_millis(50)).await;
    let start = Instant::now();
    let guard = contest.assert_kept().await;
    let took = start.elapsed();
    guard.unlock().await.unwrap();
    took
}

async fn assert_prompt(holder: &Client, waiter: &Client) {
    let mut times = Vec::new();
    for _ in 0..3 {
        times.push(hand_over(holder, waiter).await);
    }
    times.sort();
    assert!(times[1] < PROMPT, "{times:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn waiters_poll_where_publishing_is_denied() {
    let server = Server::start();
    let connect = || user_with(&server, "app", &["-publish"]).connect(server.url());
    let (a, b) = (connect().await.unwrap(), connect().await.unwrap());
    assert!(hand_over(&a, &b).await < PROMPT);
    assert_prompt(&b, &a).await;
    assert!(!a.diagnose().await.unwrap()[0].can_notify);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_waiter_learns_from_one_silent_hand_over_that_the_holder_may_not_publish() {
    let server = Server::start();
    let mute = user_with(&server, "mute", &["-publish"]).connect(server.url()).await.unwrap();
    let waiter = Client::connect(server.url()).await.unwrap();
    hand_over(&mute, &waiter).await;
    assert_prompt(&mute, &waiter).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_a_hand_over_nor_an_expiry_makes_waiters_poll_on_a_healthy_server() {
    let server = Server::start();
    // Looks at the record of the grace would count as scripts too.
    let connect = || Client::builder().recovery_grace(Duration::ZERO).connect(server.url());
    let (a, b) = (connect().await.unwrap(), connect().await.unwrap());
    hand_over(&a, &b).await;
    let _expiring = a.mutex(NAME).with_fixed_lease(Duration::from_millis(600)).lock().await;
    b.mutex(NAME).lock().await.unwrap().unlock().await.unwrap();

    let _contest = Contest::start(&a, &b, LONG_LEASE).await;
    server.reset_stats();
    let start = Instant::now();
    tokio::time::sleep(Duration::from_millis(700)).await;
    assert!(server.script_calls() <= start.elapsed().as_secs() + 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_that_come_as_replies_confuse_no_request() {
    let server = Server::builder().proxied().start();
    // This is how Kvrocks 2.14 sends them, even after HELLO 3.
    server.proxy().rewrite_replies(">3\r\n$7\r\nmessage", "*3\r\n$7\r\nmessage");
    let connect = || Client::connect(server.url());
    let (a, b) = (connect().await.unwrap(), connect().await.unwrap());

    // Renewals share the connection that subscribes, and are under way as it does.
    let kept = b.mutex("kept").lock().await.unwrap();
    let renewals = try_join_all((0..50).map(async |pause| {
        tokio::time::sleep(Duration::from_millis(pause)).await;
        kept.extend(LONG_LEASE).await
    }));
    let (renewed, took) = tokio::join!(renewals, hand_over(&a, &b));
    renewed.unwrap();
    assert!(took < PROMPT, "{took:?}");

    assert_prompt(&a, &b).await;
    assert_primitives_work(&b, &a).await;
    assert!(!b.diagnose().await.unwrap()[0].can_notify);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_hand_over_of_a_permit_teaches_the_same() {
    let server = Server::start();
    let mute = user_with(&server, "mute", &["-publish"]).connect(server.url()).await.unwrap();
    let waiter = Client::connect(server.url()).await.unwrap();
    let (permit, pool) =
        (mute.semaphore("pool", 1).acquire().await.unwrap(), waiter.semaphore("pool", 1));
    let (next, ()) = tokio::join!(pool.acquire(), async {
        // Its second request comes after it has subscribed.
        testkit::eventually_async("it has subscribed", async || server.calls("hset") >= 2).await;
        permit.unlock().await.unwrap();
    });
    next.unwrap().unlock().await.unwrap();
    assert_prompt(&mute, &waiter).await;
}
