//! One contender's turn at one workload.

use std::fmt::Write;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use testkit::Server;

use crate::contenders::{Access, Client, Contender, Result};
use crate::stage::Stage;
use crate::workloads::{Keys, Workload};

/// Opens connections and loads scripts before the clock starts.
const WARM_UP: Duration = Duration::from_millis(30);
/// How long after the window a wait may go on. A longer one is cut short, which flatters its lock.
const OVERTIME: Duration = Duration::from_millis(30);
const KEY_SPACE: u32 = 100_000;
/// What an exclusive holder adds to a lock's occupancy, where a reader adds one.
const EXCLUSIVE: i64 = 1 << 32;

#[derive(Clone)]
pub struct Round {
    pub window: Duration,
    pub tasks: Vec<Tally>,
    pub requests: u64,
    pub server_cpu: Duration,
}

/// What one task did.
#[derive(Clone, Default)]
pub struct Tally {
    /// The cycles that ended in each half of the window.
    pub halves: [u64; 2],
    /// All cycles, with one that ended in overtime.
    pub cycles: u64,
    pub waits: Vec<Wait>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    pub time: Duration,
    pub cut_short: bool,
    pub exclusive: bool,
}

pub fn play(workload: &Workload, contender: Contender, stage: &Stage, window: Duration) -> Round {
    let servers = stage.primaries(contender.topology());
    let urls: Vec<_> = servers.iter().map(|server| server.url()).collect();
    let cpu = || servers.iter().map(|server| server.cpu()).sum::<Duration>();
    // A runtime of its own leaves no task behind to slow the next contender.
    let runtime = tokio::runtime::Runtime::new().expect("a runtime");
    let round: Result<_> = runtime.block_on(async {
        let mut clients = Vec::new();
        for _ in 0..workload.clients {
            clients.push(contender.connect(&urls).await?);
        }
        run_tasks(workload, &clients, WARM_UP).await?;
        servers.iter().for_each(|server| server.reset_stats());
        let cpu_before = cpu();
        let tasks = run_tasks(workload, &clients, window).await?;
        let server_cpu = cpu() - cpu_before;
        let requests = servers.iter().map(|server| requests(server, contender, workload)).sum();
        Ok(Round { window, tasks, requests, server_cpu })
    });
    round.unwrap_or_else(|error| panic!("{contender} failed in {}: {error}", workload.name))
}

fn requests(server: &Server, contender: Contender, workload: &Workload) -> u64 {
    let counts = server.command_counts().into_iter();
    counts
        .filter(|(command, _)| contender.sends(command, workload.reads.is_none()))
        .map(|(_, calls)| calls)
        .sum()
}

async fn run_tasks(
    workload: &Workload,
    clients: &[Client],
    window: Duration,
) -> Result<Vec<Tally>> {
    let race = Arc::new(Race {
        workload: workload.clone(),
        // A peer whose wait is cut short can leave its key behind, so no name is used again.
        stem: format!("{:08x}", fastrand::u32(..)),
        occupancy: (0..KEY_SPACE).map(|_| AtomicI64::new(0)).collect(),
        start: Instant::now(),
        window,
    });
    let tasks: Vec<_> = (0..clients.len() * workload.tasks_per_client)
        .map(|task| tokio::spawn(race.clone().run(clients[task % clients.len()].clone(), task)))
        .collect();
    let mut tallies = Vec::new();
    for task in tasks {
        tallies.push(task.await??);
    }
    Ok(tallies)
}

/// What the tasks of a round share.
struct Race {
    workload: Workload,
    stem: String,
    /// Who is inside each lock, to assert exclusion.
    occupancy: Vec<AtomicI64>,
    start: Instant,
    window: Duration,
}

impl Race {
    async fn run(self: Arc<Self>, client: Client, task: usize) -> Result<Tally> {
        let end = self.start + self.window;
        let mut whistle = pin!(tokio::time::sleep_until((end + OVERTIME).into()));
        let mut random = fastrand::Rng::with_seed(task as u64);
        let mut tally = Tally::default();
        let mut name = String::new();
        let mut now = Instant::now();
        while now < end {
            let (key, slot) = self.draw_key(&mut random, task, tally.cycles);
            name.clear();
            write!(name, "{}-{key}", self.stem)?;
            let slot = match &client {
                Client::Segmented(array) => array.segment_of(&name) as usize,
                _ => slot,
            };
            let access = match self.workload.reads {
                None => Access::Mutex,
                Some(share) if random.f64() < share => Access::Read,
                Some(_) => Access::Write,
            };
            let guard = tokio::select! {
                biased;
                guard = client.lock(&name, access) => Some(guard?),
                () = &mut whistle => None,
            };
            let exclusive = access != Access::Read;
            tally.waits.push(Wait { time: now.elapsed(), cut_short: guard.is_none(), exclusive });
            let Some(guard) = guard else { break };
            self.occupy(slot, exclusive).await;
            guard.unlock().await?;

            now = Instant::now();
            tally.cycles += 1;
            if now < end {
                tally.halves[usize::from(now >= self.start + self.window / 2)] += 1;
            }
        }
        Ok(tally)
    }

    /// The next key, and its place in `occupancy`.
    fn draw_key(&self, random: &mut fastrand::Rng, task: usize, cycle: u64) -> (u64, usize) {
        let key = match self.workload.keys {
            Keys::Fresh => return (cycle << 10 | task as u64, task),
            Keys::One => 0,
            Keys::Uniform => random.u32(..KEY_SPACE),
            Keys::Skewed => f64::from(KEY_SPACE).powf(random.f64()) as u32 - 1,
        };
        (key.into(), key as usize)
    }

    async fn occupy(&self, slot: usize, exclusive: bool) {
        let (weight, room) = if exclusive { (EXCLUSIVE, 1) } else { (1, EXCLUSIVE) };
        let inside = self.occupancy[slot].fetch_add(weight, SeqCst);
        assert!(inside < room, "conflicting holders are inside one lock");
        match self.workload.hold {
            Some(hold) => tokio::time::sleep(hold).await,
            None => tokio::task::yield_now().await,
        }
        self.occupancy[slot].fetch_sub(weight, SeqCst);
    }
}
