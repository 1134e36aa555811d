//! Many names.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use redlatch::{Client, ErrorKind, MutexGuard};
use testkit::{Direction, Proxy, Server};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::gauges::{self, Gauges, Limit, Reading, reading};
use crate::scenarios::{REST, Result};

/// How many tasks share the work of going through many names.
const WORKERS: usize = 250;

/// A client remembers its releases for 5 s, to repeat them if the server loses data.
const RELEASES_FORGOTTEN: Duration = Duration::from_secs(8);

pub async fn held_locks(server: &Server, size: usize, lease: Duration) -> Result<Vec<Reading>> {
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
        reading("Client heap per lock, bytes", holding.heap / locks, Limit::AtMost(1600.0)),
        reading("Server memory per lock, bytes", holding.server_memory / locks, Limit::None),
        reading("Calls per 100 locks and renewal round", calls, Limit::AtMost(1.0)),
        reading("Server CPU per renewed lock, µs", renewals.server_micros / renewed, Limit::None),
        reading("Time to take a lock, µs", taken.micros / locks, Limit::Flat),
    ];
    readings.extend(holding.per_client(1));
    Ok(readings)
}

/// Kills the server and starts it empty, with default settings, while a rival wants the locks.
pub async fn restart(server: &Server, size: usize) -> Result<Vec<Reading>> {
    let (client, rival) =
        (Client::connect(server.url()).await?, Client::connect(server.url()).await?);
    let guards = each_name(&client, size, true).await?;
    server.restart();
    let start = Instant::now();
    let mut attempts = JoinSet::new();
    for index in (0..size).step_by(size.div_ceil(100)) {
        let mutex = rival.mutex(format!("name-{index}"));
        attempts.spawn(async move { mutex.try_lock_for(3 * REST).await });
    }
    while server.cmd::<usize>(&["DBSIZE"]) < size && start.elapsed() < 3 * REST {
        sleep(Duration::from_millis(10)).await;
    }
    let reclaiming = start.elapsed();
    let taken = attempts.join_all().await.into_iter().flatten().flatten().count();
    let lost = guards.iter().flatten().filter(|guard| !guard.is_held()).count();
    let on_server = server.keys().iter().filter(|key| key.starts_with("lock:name-")).count();
    Ok(vec![
        reading("Time until the server has them again, s", reclaiming.as_secs_f64(), Limit::None),
        reading("Guards that lost their lock", lost as f64, Limit::AtMost(0.0)),
        reading("Keys missing on the server", (size - on_server) as f64, Limit::AtMost(0.0)),
        reading("Locks that a rival got, of 100", taken as f64, Limit::AtMost(0.0)),
    ])
}

/// Tries to hold more locks than the client can renew, and then keeps what it got.
pub async fn overload(server: &Server, size: usize, lease: Duration) -> Result<Vec<Reading>> {
    let client = Client::builder().lease(lease).connect(server.url()).await?;
    let (start, heap_before) = (Instant::now(), gauges::heap());
    let mut workers = JoinSet::new();
    for first in 0..WORKERS {
        let client = client.clone();
        workers.spawn(async move {
            let names = (first..size).step_by(WORKERS).take_while(|_| start.elapsed() < 8 * lease);
            let (mut guards, mut refusals) = (Vec::new(), Vec::new());
            for index in names {
                match client.mutex(format!("name-{index}")).try_lock_for(lease / 3).await {
                    Ok(Some(guard)) => guards.push(guard),
                    refusal => refusals.push(refusal.err().map(|error| error.kind())),
                }
            }
            (guards, refusals)
        });
    }
    let (guards, refusals): (Vec<_>, Vec<_>) = workers.join_all().await.into_iter().unzip();
    let (taking, heap_when_full) = (start.elapsed(), gauges::heap() - heap_before);

    let mut peak = heap_when_full;
    for _ in 0..30 {
        sleep(lease / 10).await;
        peak = peak.max(gauges::heap() - heap_before);
    }
    let held = guards.iter().flatten().count() as f64;
    let lost = guards.iter().flatten().filter(|guard| !guard.is_held()).count();
    let (overloaded, other): (Vec<_>, Vec<_>) =
        refusals.into_iter().flatten().partition(|kind| *kind == Some(ErrorKind::Overloaded));
    Ok(vec![
        reading("Locks taken within eight leases", held, Limit::None),
        reading("Time to take a lock, µs", taking.as_secs_f64() * 1e6 / held, Limit::None),
        reading("Calls refused as overloaded", overloaded.len() as f64, Limit::None),
        reading("Calls that failed otherwise", other.len() as f64, Limit::AtMost(0.0)),
        reading("Guards lost three leases later", lost as f64, Limit::AtMost(0.0)),
        reading("Peak client heap per lock, bytes", peak / held, Limit::None),
        reading(
            "That peak, against when the last was taken",
            peak / heap_when_full,
            Limit::AtMost(1.5),
        ),
    ])
}

/// Lists a thousand locks among `size` other keys, on a link with a round trip of 50 ms.
pub async fn list(server: &Server, size: usize) -> Result<Vec<Reading>> {
    const LOCKS: usize = 1000;
    const FILL: &str = "for i = ARGV[1], ARGV[2] - 1 do redis.call('SET', 'data:' .. i, '') end";
    for first in (0..size).step_by(50_000) {
        let end = size.min(first + 50_000);
        server.run(&["EVAL", FILL, "0", &first.to_string(), &end.to_string()]);
    }
    let _guards = each_name(&Client::connect(server.url()).await?, LOCKS, true).await?;
    let proxy = Proxy::start(server.port());
    proxy.delay(Direction::Both, Duration::from_millis(25));
    let client = Client::connect(proxy.url()).await?;

    let start = Instant::now();
    let listed = client.list().await?.len();
    Ok(vec![
        reading("Time, s", start.elapsed().as_secs_f64(), Limit::None),
        reading("Locks missing", LOCKS.abs_diff(listed) as f64, Limit::AtMost(0.0)),
    ])
}

pub async fn used_names(server: &Server, size: usize) -> Result<Vec<Reading>> {
    let empty = Gauges::read(server);
    let client = Client::connect(server.url()).await?;
    // Buffers, scripts and the fence counter come once, whatever the number of names.
    each_name(&client, 4 * WORKERS, false).await?;
    sleep(RELEASES_FORGOTTEN).await;

    let before = Gauges::read(server);
    each_name(&client, size, false).await?;
    let work = before.growth(server);
    sleep(RELEASES_FORGOTTEN).await;
    let left = before.growth(server);

    let mut readings = vec![
        reading("Time per name, µs", work.micros / size as f64, Limit::Flat),
        reading("Keys left behind", left.keys, Limit::AtMost(0.0)),
        reading("Growth of the client's heap at first, kB", work.heap / 1e3, Limit::None),
        reading("The same 8 s later", left.heap / 1e3, Limit::AtMost(256.0)),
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
