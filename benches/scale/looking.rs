//! Looking at a crowded lock, and waiting for one, beside a bystander who must not suffer.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use redlatch::Client;
use testkit::{Server, eventually_async};
use tokio::task::{JoinSet, unconstrained};
use tokio::time::sleep;

use crate::gauges::{Gauges, Limit, Reading, reading};
use crate::scenarios::{REST, Result};

const NAME: &str = "crowded";

/// Longer than any scenario.
const LONG: Duration = Duration::from_secs(600);

/// Runs `load` while another client holds a mutex on a short lease, and keeps trying a second one.
async fn beside_a_bystander(
    server: &Server,
    load: impl Future<Output = Result<Vec<Reading>>>,
) -> Result<Vec<Reading>> {
    let client = Client::builder().lease(Duration::from_secs(3)).connect(server.url()).await?;
    let held = client.mutex("held").lock().await?;
    let mut slowest = Duration::ZERO;
    let probe = async {
        loop {
            let start = Instant::now();
            drop(client.mutex("tried").try_lock().await);
            slowest = slowest.max(start.elapsed());
            sleep(Duration::from_millis(100)).await;
        }
    };
    let mut readings = tokio::select! { readings = load => readings?, never = probe => never };
    readings.extend([
        reading("A bystander's slowest try_lock, ms", slowest.as_secs_f64() * 1e3, Limit::None),
        reading("Its mutexes lost", (!held.is_held()).into(), Limit::AtMost(0.0)),
    ]);
    Ok(readings)
}

/// What the server does in some seconds.
pub async fn at_rest(server: &Server) -> Gauges {
    sleep(REST).await;
    let start = Gauges::read(server);
    sleep(3 * REST).await;
    start.growth(server)
}

async fn connect(server: &Server, count: usize) -> Result<Vec<Client>> {
    let mut clients = Vec::new();
    for _ in 0..count {
        clients.push(Client::connect(server.url()).await?);
    }
    Ok(clients)
}

/// Each client watches an election. Then each also campaigns in it.
pub async fn watchers(server: &Server, size: usize) -> Result<Vec<Reading>> {
    let leader = Client::builder().lease(Duration::from_secs(5)).connect(server.url()).await?;
    let leadership = leader.election(NAME).campaign("leader").await?;
    let clients = connect(server, size).await?;
    let idle = at_rest(server).await;

    let mut tasks = JoinSet::new();
    for mut watch in clients.iter().map(|client| client.election(NAME).watch()) {
        tasks.spawn(async move { while watch.next().await.is_ok() {} });
    }
    let watching = at_rest(server).await;
    for election in clients.iter().map(|client| client.election(NAME)) {
        tasks.spawn(async move { drop(election.campaign("candidate").await) });
    }
    beside_a_bystander(server, async {
        let campaigning = at_rest(server).await;
        let failed = std::iter::from_fn(|| tasks.try_join_next()).count();
        Ok(vec![
            reading("Server's cores while the clients are idle", idle.cores(), Limit::None),
            reading("While each watches", watching.cores(), Limit::AtMost(0.1)),
            reading("While each also campaigns", campaigning.cores(), Limit::Linear),
            reading("Watches and campaigns that ended", failed as f64, Limit::AtMost(0.0)),
            reading("Leads lost", (!leadership.is_held()).into(), Limit::AtMost(0.0)),
        ])
    })
    .await
}

/// Processes of the tool wait for one lock, and show their progress.
pub async fn progress_lines(server: &Server, size: usize) -> Result<Vec<Reading>> {
    let holder = Client::connect(server.url()).await?;
    let guard = holder.mutex(NAME).lock().await?;
    let mut run = Command::new(env!("CARGO_BIN_EXE_redlatch"));
    run.args(["run", "--url", &server.url(), "--verbose", "-w", "120", NAME, "--", "true"]);
    run.stderr(Stdio::null());
    let tools = (0..size).map(|_| run.spawn()).collect::<std::io::Result<Vec<_>>>()?;
    eventually_async("every process is in the queue", async || {
        holder.inspect(NAME).await.is_ok_and(|lock| lock.waiters.len() == size)
    })
    .await;
    let waiting = at_rest(server).await;

    let start = Instant::now();
    guard.unlock().await?;
    let failed = tools.into_iter().map(|mut tool| tool.wait().is_ok_and(|it| it.success()));
    let failed = failed.filter(|has_run| !has_run).count();
    Ok(vec![
        reading("Server's cores while they wait", waiting.cores(), Limit::Linear),
        reading("Time until all have run, s", start.elapsed().as_secs_f64(), Limit::None),
        reading("Commands that did not run", failed as f64, Limit::AtMost(0.0)),
    ])
}

/// Counts and lists the permits of a semaphore that has `size` holders.
pub async fn permit_holders(server: &Server, size: usize) -> Result<Vec<Reading>> {
    const LOOKS: usize = 1000;
    let limit = u32::try_from(size)? + 1;
    let pool = Client::connect(server.url()).await?.semaphore(NAME, limit).with_lease(LONG);
    let mut permits = Vec::new();
    while permits.len() < size {
        let more = (size - permits.len()).min(200);
        permits.extend(try_join_all((0..more).map(|_| pool.acquire())).await?);
    }
    sleep(REST).await;

    let observer = Client::connect(server.url()).await?;
    beside_a_bystander(server, async {
        let (start, mut wrong) = (Gauges::read(server), 0);
        for _ in 0..LOOKS {
            wrong += u32::from(observer.semaphore(NAME, limit).available_permits().await? != 1);
        }
        let (counting, start) = (start.growth(server), Instant::now());
        let missing = size.abs_diff(observer.inspect(NAME).await?.holders.len());
        Ok(vec![
            reading("Time for available_permits, µs", counting.micros / LOOKS as f64, Limit::Flat),
            reading("Wrong counts", wrong.into(), Limit::AtMost(0.0)),
            reading("Time for inspect, ms", start.elapsed().as_secs_f64() * 1e3, Limit::Linear),
            reading("Holders missing", missing as f64, Limit::AtMost(0.0)),
        ])
    })
    .await
}

/// Clients of 256 tasks each wait for one semaphore.
pub async fn permit_waiters(server: &Server, size: usize) -> Result<Vec<Reading>> {
    const TASKS: u32 = 256;
    let all =
        Client::connect(server.url()).await?.semaphore(NAME, TASKS).acquire_many(TASKS).await?;
    let mut tasks = JoinSet::new();
    for client in connect(server, size).await? {
        for pool in (0..TASKS).map(|_| client.semaphore(NAME, TASKS)) {
            tasks.spawn(async move { pool.acquire().await?.unlock().await });
        }
    }
    let waiting = at_rest(server).await;
    beside_a_bystander(server, async {
        sleep(2 * REST).await;
        let start = Instant::now();
        drop(all);
        tasks.join_all().await.into_iter().collect::<redlatch::Result<()>>()?;
        let calls = waiting.script_calls / (waiting.micros / 1e6) / size as f64;
        Ok(vec![
            reading("Calls a second per waiting client", calls, Limit::AtMost(2.0)),
            reading("Server's cores while they wait", waiting.cores(), Limit::Linear),
            reading("Time until all have passed, s", start.elapsed().as_secs_f64(), Limit::None),
        ])
    })
    .await
}

/// A client gets one permit from an expiry, and then waits for `size` other locks.
pub async fn expired_permit(server: &Server, size: usize) -> Result<Vec<Reading>> {
    let (holder, client) =
        (Client::connect(server.url()).await?, Client::connect(server.url()).await?);
    let pool = holder.semaphore(NAME, 2);
    let _permits = (pool.acquire().await?, pool.with_fixed_lease(REST / 2).acquire().await?);
    let _next = client.semaphore(NAME, 2).acquire().await?;

    let names = || (0..size).map(|index| format!("lock-{index}"));
    let _guards = holder.with_lease(LONG).lock_many(names()).await?;
    let wait = |mutex: redlatch::Mutex| async move { mutex.lock().await };
    let _tasks: JoinSet<_> = names().map(|name| wait(client.mutex(name))).collect();
    sleep(REST).await;
    let (start, before) = (Instant::now(), server.calls("hset"));
    sleep(2 * REST).await;
    let rate = (server.calls("hset") - before) as f64 / start.elapsed().as_secs_f64();
    Ok(vec![reading("Requests a second per lock", rate / size as f64, Limit::AtMost(1.5))])
}

/// Each guard of one shared hold extends it.
pub async fn extensions(server: &Server, size: usize) -> Result<Duration> {
    let lock = Client::connect(server.url()).await?.rwlock(NAME);
    // All ask before the first is answered, so they share one hold.
    let readers = unconstrained(try_join_all((0..size).map(|_| lock.read()))).await?;
    let start = Instant::now();
    for readers in readers.chunks(250) {
        try_join_all(readers.iter().map(|reader| reader.extend(LONG))).await?;
    }
    Ok(start.elapsed())
}
