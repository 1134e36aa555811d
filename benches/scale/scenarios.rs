//! The four ways to be large.

use std::error::Error;
use std::time::Duration;

use futures_util::future::try_join_all;
use redlatch::{Client, Mutex, MutexGuard};
use testkit::{Server, eventually_async};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::gauges::{Gauges, Limit, Reading, reading};

pub type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// How many tasks share the work of going through many names.
const WORKERS: usize = 250;
/// Long enough for a client to do its housekeeping.
const REST: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Scenario {
    HeldLocks,
    WaitingTasks,
    WaitingClients,
    UsedNames,
}

/// Each with its name, title and full size.
pub const ALL: [(Scenario, &str, &str, usize); 4] = [
    (Scenario::HeldLocks, "held-locks", "Locks held by one client for three leases", 100_000),
    (Scenario::WaitingTasks, "waiting-tasks", "Tasks waiting on one lock", 10_000),
    (Scenario::WaitingClients, "waiting-clients", "Clients waiting on one lock", 1_000),
    (Scenario::UsedNames, "used-names", "Names used once", 1_000_000),
];

impl Scenario {
    pub async fn run(self, server: &Server, size: usize, lease: Duration) -> Result<Vec<Reading>> {
        match self {
            Self::HeldLocks => held_locks(server, size, lease).await,
            Self::WaitingTasks => waiters(server, 1, size).await,
            Self::WaitingClients => waiters(server, size, 1).await,
            Self::UsedNames => used_names(server, size).await,
        }
    }
}

async fn held_locks(server: &Server, size: usize, lease: Duration) -> Result<Vec<Reading>> {
    let empty = Gauges::read(server);
    let client = Client::builder().lease(lease).connect(server.url()).await?;
    let connected = Gauges::read(server);
    let guards = each_name(&client, size, true).await?;
    let taken = connected.growth(server);

    let resting = Gauges::read(server);
    sleep(3 * lease).await;
    let (renewals, holding) = (resting.growth(server), empty.growth(server));
    let lost = guards.iter().flatten().filter(|guard| !guard.is_held()).count();
    let on_server = server.keys().iter().filter(|key| key.starts_with("lock:name-")).count();
    client.shutdown().await?;

    // A lease is renewed three times in its length.
    let (locks, renewed) = (size as f64, 9.0 * size as f64);
    let calls = 100.0 * renewals.script_calls / renewed;
    let mut readings = vec![
        reading("Guards that lost their lock", lost as f64, Limit::AtMost(0.0)),
        reading("Keys missing on the server", locks - on_server as f64, Limit::AtMost(0.0)),
        reading("Client heap per lock, bytes", holding.heap / locks, Limit::AtMost(1000.0)),
        reading("Server memory per lock, bytes", holding.server_memory / locks, Limit::None),
        reading("Calls per 100 locks and renewal round", calls, Limit::AtMost(1.0)),
        reading("Server CPU per renewed lock, µs", renewals.server_micros / renewed, Limit::None),
        reading("Time to take a lock, µs", taken.micros / locks, Limit::Flat),
    ];
    readings.extend(holding.per_client(1));
    Ok(readings)
}

/// Queues tasks behind a holder, lets them idle, then lets each take the lock once.
async fn waiters(server: &Server, clients: usize, tasks_per_client: usize) -> Result<Vec<Reading>> {
    let holder = Client::connect(server.url()).await?;
    let guard = holder.mutex("busy").with_fixed_lease(Duration::from_secs(600)).lock().await?;
    sleep(REST / 10).await;

    let empty = Gauges::read(server);
    let mut tasks = JoinSet::new();
    // The handles outlive the hand-overs, so that closing connections is no part of their cost.
    let mut handles = Vec::new();
    for _ in 0..clients {
        let mutex = Client::connect(server.url()).await?.mutex("busy");
        for _ in 0..tasks_per_client {
            tasks.spawn(cycle(mutex.clone()));
        }
        handles.push(mutex);
    }
    eventually_async("every client is in the queue", async || {
        holder.inspect("busy").await.is_ok_and(|lock| lock.waiters.len() == clients)
    })
    .await;
    sleep(REST / 4).await;

    let queued = Gauges::read(server);
    sleep(REST).await;
    let (idle, waiting) = (queued.growth(server), empty.growth(server));

    let released = Gauges::read(server);
    guard.unlock().await?;
    while let Some(task) = tasks.join_next().await {
        task??;
    }
    let drained = released.growth(server);

    let waiters = (clients * tasks_per_client) as f64;
    let idle_calls = idle.script_calls / clients as f64 / (idle.micros / 1e6);
    let mut readings = vec![
        reading("Client heap per waiter, bytes", waiting.heap / waiters, Limit::Flat),
        reading("Calls a second per waiting client", idle_calls, Limit::AtMost(2.0)),
        reading("Time per hand-over, µs", drained.micros / waiters, Limit::Flat),
        reading("Script calls per hand-over", drained.script_calls / waiters, Limit::Flat),
        reading("Server commands per hand-over", drained.commands / waiters, Limit::Flat),
        reading("Server CPU per hand-over, µs", drained.server_micros / waiters, Limit::Flat),
    ];
    readings.extend(waiting.per_client(clients));
    Ok(readings)
}

async fn cycle(mutex: Mutex) -> redlatch::Result<()> {
    mutex.lock().await?.unlock().await
}

async fn used_names(server: &Server, size: usize) -> Result<Vec<Reading>> {
    let empty = Gauges::read(server);
    let client = Client::connect(server.url()).await?;
    // Buffers, scripts and the fence counter come once, whatever the number of names.
    each_name(&client, 4 * WORKERS, false).await?;
    sleep(REST).await;

    let before = Gauges::read(server);
    each_name(&client, size, false).await?;
    let work = before.growth(server);
    sleep(REST).await;
    let left = before.growth(server);

    let mut readings = vec![
        reading("Time per name, µs", work.micros / size as f64, Limit::Flat),
        reading("Keys left behind", left.keys, Limit::AtMost(0.0)),
        reading("Growth of the client's heap, kB", left.heap / 1e3, Limit::AtMost(256.0)),
        reading(
            "Growth of the server's memory, kB",
            left.server_memory / 1e3,
            Limit::AtMost(256.0),
        ),
    ];
    readings.extend(empty.growth(server).per_client(1));
    Ok(readings)
}

/// Locks `count` names, and either keeps each guard or unlocks at once.
async fn each_name(client: &Client, count: usize, keep: bool) -> Result<Vec<Vec<MutexGuard>>> {
    let workers = (0..WORKERS).map(|first| {
        let client = client.clone();
        tokio::spawn(async move {
            let mut guards = Vec::new();
            for index in (first..count).step_by(WORKERS) {
                let guard = client.mutex(format!("name-{index}")).lock().await?;
                if keep {
                    guards.push(guard);
                } else {
                    guard.unlock().await?;
                }
            }
            Ok(guards)
        })
    });
    try_join_all(workers).await?.into_iter().collect()
}
