//! Many waiters or readers on one lock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use redlatch::{Client, Mutex, MutexGuard, Owner, RwLockReadGuard};
use testkit::{Server, eventually_async};
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::sleep;

use crate::gauges::{Gauges, Limit, Reading, reading};
use crate::scenarios::{REST, Result};

/// Longer than any scenario.
const LONG: Duration = Duration::from_secs(600);

/// Queues tasks behind a holder, lets them idle, then lets each take the lock once.
pub async fn waiters(
    server: &Server,
    clients: usize,
    tasks_per_client: usize,
) -> Result<Vec<Reading>> {
    // With no grace it makes no calls while it holds, so all that are counted are the waiters'.
    let holder = Client::builder().recovery_grace(Duration::ZERO).connect(server.url()).await?;
    let guards = block(&holder, 1).await?;
    sleep(REST / 10).await;

    let empty = Gauges::read(server);
    let mut tasks = JoinSet::new();
    // The handles outlive the hand-overs, so that closing connections is no part of their cost.
    let mut handles = Vec::new();
    for _ in 0..clients {
        let mutex = Client::connect(server.url()).await?.mutex(name(0));
        for _ in 0..tasks_per_client {
            tasks.spawn(cycle(mutex.clone()));
        }
        handles.push(mutex);
    }
    eventually_async("every client is in the queue", async || {
        holder.inspect(name(0)).await.is_ok_and(|lock| lock.waiters.len() == clients)
    })
    .await;
    sleep(REST / 4).await;

    let queued = Gauges::read(server);
    sleep(REST).await;
    let (idle, waiting) = (queued.growth(server), empty.growth(server));

    let released = Gauges::read(server);
    drop(guards);
    while let Some(task) = tasks.join_next().await {
        task??;
    }
    let drained = released.growth(server);

    let waiters = (clients * tasks_per_client) as f64;
    let idle_calls = idle.script_calls / clients as f64 / (idle.micros / 1e6);
    // Each client has a thread, which wakes every second to keep its place in the queue.
    let cores = std::thread::available_parallelism()?.get();
    let timed = || match clients > 100 * cores {
        true => Limit::Unjudged("so many clients' threads share the server's cores"),
        false => Limit::Flat,
    };
    let mut readings = vec![
        reading("Client heap per waiter, bytes", waiting.heap / waiters, Limit::Flat),
        reading("Calls a second per waiting client", idle_calls, Limit::AtMost(2.0)),
        reading("Time per hand-over, µs", drained.micros / waiters, timed()),
        reading("Script calls per hand-over", drained.script_calls / waiters, Limit::Flat),
        reading("Server commands per hand-over", drained.commands / waiters, Limit::Flat),
        reading("Server CPU per hand-over, µs", drained.server_micros / waiters, timed()),
    ];
    readings.extend(waiting.per_client(clients));
    Ok(readings)
}

async fn cycle(mutex: Mutex) -> redlatch::Result<()> {
    mutex.lock().await?.unlock().await
}

async fn block(holder: &Client, locks: usize) -> redlatch::Result<Vec<MutexGuard>> {
    let lock = async |index| holder.mutex(name(index)).with_fixed_lease(LONG).lock().await;
    try_join_all((0..locks).map(lock)).await
}

fn name(index: usize) -> String {
    format!("lock-{index}")
}

fn owner(index: usize) -> Owner {
    Owner::named(format!("request-{index}"))
}

/// Spawns the tasks, and returns once each has begun.
async fn start_tasks<F>(
    count: usize,
    task: impl Fn(usize) -> F,
) -> Result<Vec<JoinHandle<F::Output>>>
where
    F: Future<Output: Send> + Send + 'static,
{
    let begun = Arc::new(Semaphore::new(0));
    let spawn = |index| {
        let (begun, task) = (begun.clone(), task(index));
        tokio::spawn(async move {
            begun.add_permits(1);
            task.await
        })
    };
    let tasks = (0..count).map(spawn).collect();
    begun.acquire_many(count.try_into()?).await?.forget();
    Ok(tasks)
}

/// Takes that many read guards at once. The readers that `is_named` picks have owners.
async fn read(
    client: &Client,
    count: usize,
    locks: usize,
    is_named: impl Fn(usize) -> bool,
) -> Result<Vec<RwLockReadGuard>> {
    let reader = |index| {
        let lock = client.rwlock(name(index % locks));
        let lock = if is_named(index) { lock.with_owner(&owner(index)) } else { lock };
        async move { lock.read().await }
    };
    let mut guards = Vec::new();
    for task in start_tasks(count, reader).await? {
        guards.push(task.await??);
    }
    Ok(guards)
}

/// The fastest of three runs, since one at a tenth of the size lasts only milliseconds.
pub async fn best_time(run: impl AsyncFn() -> Result<Duration>) -> Result<Vec<Reading>> {
    let best = run().await?.min(run().await?).min(run().await?);
    Ok(vec![reading("Time, ms", best.as_secs_f64() * 1e3, Limit::Linear)])
}

/// Times work that mostly waits for memory. `run` spreads its tasks over the given number of locks.
///
/// The two sizes cannot be compared, because only the larger outgrows the processor's caches: even
/// cancelling waits for tokio's own mutex takes over 15 times as long. Ten locks with a tenth of
/// the tasks each need the same memory as one with all.
pub async fn growth(run: impl AsyncFn(usize) -> Result<Duration>) -> Result<Vec<Reading>> {
    let (mut on_one, mut on_ten) = (Duration::MAX, Duration::MAX);
    for _ in 0..5 {
        (on_one, on_ten) = (on_one.min(run(1).await?), on_ten.min(run(10).await?));
    }
    let unjudged = Limit::Unjudged("only the full size outgrows the processor's caches");
    let ratio = on_one.div_duration_f64(on_ten);
    Ok(vec![
        reading("Time, ms", on_one.as_secs_f64() * 1e3, unjudged),
        reading("Against the same tasks on ten locks", ratio, Limit::AtMost(1.5)),
    ])
}

/// Queues tasks with named owners behind a holder, and lets each take the lock once.
pub async fn owner_waiters(server: &Server, size: usize) -> Result<Duration> {
    let guards = block(&Client::connect(server.url()).await?, 1).await?;
    let mutex = Client::connect(server.url()).await?.mutex(name(0));
    let start = Instant::now();
    let tasks = start_tasks(size, |index| cycle(mutex.with_owner(&owner(index)))).await?;
    drop(guards);
    for task in tasks {
        task.await??;
    }
    Ok(start.elapsed())
}

/// Lets readers with named owners all enter.
pub async fn owner_readers(server: &Server, size: usize, locks: usize) -> Result<Duration> {
    let client = Client::connect(server.url()).await?;
    let start = Instant::now();
    let _guards = read(&client, size, locks, |_| true).await?;
    Ok(start.elapsed())
}

pub async fn cancel_waits(server: &Server, size: usize, locks: usize) -> Result<Duration> {
    let _guards = block(&Client::connect(server.url()).await?, locks).await?;
    let client = Client::connect(server.url()).await?;
    let waiter = |index| {
        let mutex = client.mutex(name(index % locks));
        async move { mutex.try_lock_for(LONG).await }
    };
    let mut tasks = start_tasks(size, waiter).await?;
    fastrand::Rng::with_seed(0).shuffle(&mut tasks);
    let start = Instant::now();
    tasks.iter().for_each(JoinHandle::abort);
    for task in tasks {
        assert!(task.await.is_err_and(|end| end.is_cancelled()), "a wait ended by itself");
    }
    Ok(start.elapsed())
}

/// Drops readers, of which half have owners, until another client's writers can enter.
pub async fn drop_readers(server: &Server, size: usize, locks: usize) -> Result<Duration> {
    let (client, writer) =
        (Client::connect(server.url()).await?, Client::connect(server.url()).await?);
    let mut guards = read(&client, size, locks, |index| (index / locks).is_multiple_of(2)).await?;
    fastrand::Rng::with_seed(0).shuffle(&mut guards);
    // By then the server has been told every reader's id.
    sleep(REST / 4).await;
    let start = Instant::now();
    drop(guards);
    let _guards = block(&writer, locks).await?;
    Ok(start.elapsed())
}

/// Keeps named readers and an unrelated mutex for three leases.
pub async fn leased_readers(server: &Server, size: usize, lease: Duration) -> Result<Vec<Reading>> {
    let client = Client::builder().lease(lease).connect(server.url()).await?;
    let unrelated = client.mutex("unrelated").lock().await?;
    let readers = read(&client, size, 1, |_| true).await?;
    sleep(3 * lease).await;
    let lost = readers.iter().filter(|reader| !reader.is_held()).count();
    Ok(vec![
        reading("Readers lost", lost as f64, Limit::AtMost(0.0)),
        reading("Unrelated mutexes lost", (!unrelated.is_held()).into(), Limit::AtMost(0.0)),
    ])
}
