//! What locks cost the server, in counts that do not depend on the machine.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use redlatch::{Client, Mutex, MutexGuard, Result};
use testkit::{Server, eventually_async};
use tokio::task::JoinSet;
use tokio::time::sleep;

/// A lease that needs no renewal during a test.
const LONG: Duration = Duration::from_secs(600);

async fn connect(server: &Server) -> Client {
    Client::builder().lease(LONG).connect(server.url()).await.unwrap()
}

async fn cycle(mutex: Mutex) -> Result<()> {
    let guard = mutex.lock().await?;
    tokio::task::yield_now().await;
    guard.unlock().await
}

async fn lock_names(client: &Client, count: usize) -> Vec<MutexGuard> {
    let locks = (0..count).map(|name| async move { client.mutex(name.to_string()).lock().await });
    try_join_all(locks).await.unwrap()
}

async fn await_queue(observer: &Client, length: usize) {
    eventually_async("the waiters are in the queue", async || {
        observer.inspect("busy").await.unwrap().waiters.len() == length
    })
    .await;
}

/// Loading a script, a request that a stall made late, and a waiter's periodic refresh can each
/// add to a count. None can take from it, so the least of a few is the cost itself.
async fn least<T: Ord>(mut count: impl AsyncFnMut() -> T) -> T {
    let mut least = count().await;
    for _ in 0..5 {
        least = least.min(count().await);
    }
    least
}

#[tokio::test]
async fn an_uncontended_cycle_is_two_round_trips() {
    let server = Server::builder().proxied().start();
    let client = connect(&server).await;
    let array = client.segmented("array", 8).await.unwrap();
    let rwlock = client.rwlock("free");
    let cost = least(async || {
        server.reset_stats();
        server.proxy().take_traffic();
        cycle(client.mutex("free")).await.unwrap();
        cycle(array.mutex("key")).await.unwrap();
        rwlock.read().await.unwrap().unlock().await.unwrap();
        rwlock.write().await.unwrap().unlock().await.unwrap();
        (server.script_calls(), server.proxy().traffic().round_trips)
    });
    assert_eq!(cost.await, (4 * 2, 4 * 2));
}

/// The script calls and all commands from one client's unlock until the next has its guard.
async fn hand_over_cost(queue: usize) -> (u64, u64) {
    let server = Server::start();
    let holder = connect(&server).await;
    let waiters = futures_util::future::join_all((0..queue).map(|_| connect(&server))).await;
    least(async || {
        let guard = holder.mutex("busy").lock().await.unwrap();
        let mut waiting = JoinSet::new();
        for mutex in waiters.iter().map(|waiter| waiter.mutex("busy")) {
            waiting.spawn(async move { mutex.lock().await.unwrap() });
        }
        await_queue(&holder, queue).await;
        server.reset_stats();
        guard.unlock().await.unwrap();
        let next = waiting.join_next().await.unwrap().unwrap();
        let mut counts = server.command_counts();
        counts.retain(|command, _| !command.starts_with("client"));
        waiting.shutdown().await;
        await_queue(&holder, 0).await;
        next.unlock().await.unwrap();
        let scripts = counts.iter().filter(|(command, _)| command.starts_with("eval"));
        (scripts.map(|(_, calls)| calls).sum(), counts.values().sum())
    })
    .await
}

#[tokio::test]
async fn a_hand_over_is_one_call_however_long_the_queue() {
    let (short, long) = (hand_over_cost(2).await, hand_over_cost(16).await);
    assert_eq!(short.0, 1);
    assert_eq!(long, short);
}

#[tokio::test]
async fn tasks_within_a_turn_share_one_acquisition() {
    let server = Server::start();
    let client = Client::builder().turn(Duration::from_secs(5)).connect(server.url());
    let mutex = client.await.unwrap().mutex("busy");
    let calls = least(async || {
        server.reset_stats();
        try_join_all((0..100).map(|_| cycle(mutex.clone()))).await.unwrap();
        server.script_calls()
    });
    assert_eq!(calls.await, 2);
}

#[tokio::test]
async fn requests_that_wait_together_go_in_batches() {
    let server = Server::start();
    let client = connect(&server).await;
    let calls = least(async || {
        server.reset_stats();
        let guards = lock_names(&client, 256).await;
        try_join_all(guards.into_iter().map(MutexGuard::unlock)).await.unwrap();
        server.script_calls()
    })
    .await;
    assert!(calls <= 2 * 256 / 32, "{calls} calls to take and release 256 locks");
}

#[tokio::test]
async fn a_renewal_round_takes_at_most_one_call_per_hundred_locks() {
    let server = Server::start();
    let lease = Duration::from_secs(3);
    let client = connect(&server).await.with_lease(lease);
    let guards = lock_names(&client, 1000).await;
    let start = Instant::now();
    server.reset_stats();
    sleep(lease + lease / 6).await;

    // The one EVAL repeats an EVALSHA that found no script.
    let calls = server.calls("evalsha");
    let rounds = start.elapsed().as_secs();
    assert!(guards.iter().all(MutexGuard::is_held));
    assert!(calls <= 10 * rounds, "{calls} calls in {rounds} rounds");
}

#[tokio::test]
async fn idle_waiters_cost_one_call_a_second_per_client() {
    let server = Server::start();
    let holder = Client::builder().recovery_grace(Duration::ZERO).connect(server.url()).await;
    let (holder, waiter) = (holder.unwrap(), connect(&server).await);
    let _guard = holder.mutex("busy").lock().await.unwrap();
    let _waiting: JoinSet<_> = (0..100).map(|_| cycle(waiter.mutex("busy"))).collect();
    await_queue(&holder, 1).await;
    let start = Instant::now();
    server.reset_stats();
    sleep(Duration::from_secs(3)).await;

    // One more for the edge of the window, and one for the request that follows subscribing.
    let calls = server.script_calls();
    let seconds = start.elapsed().as_secs();
    // Every client also looks at the record of the grace, at every other second.
    let looks = seconds / 2 + 1;
    assert!((1..=seconds + 2 + looks).contains(&calls), "{calls} calls in {seconds} s");
}

#[tokio::test]
async fn a_holder_looks_at_the_grace_twice_a_second_however_much_it_holds() {
    let server = Server::start();
    let client = connect(&server).await;
    let mut guards = Vec::new();
    for name in 0..100 {
        guards.push(client.mutex(name.to_string()).lock().await.unwrap());
    }
    let start = Instant::now();
    server.reset_stats();
    sleep(Duration::from_secs(2)).await;

    let (calls, millis) = (server.script_calls(), start.elapsed().as_millis() as u64);
    assert!((1..=millis / 500 + 2).contains(&calls), "{calls} calls in {millis} ms");
}
