//! The tasks of one round. `benches/redisson` has the same loop in Java.

use std::fmt::Write;
use std::iter;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use tokio::task::{spawn_blocking, yield_now};
use tokio::time::sleep_until;

use crate::Result;
use crate::clients::{Access, Client};
use crate::counter::add_one;
use crate::workloads::{KEY_SPACE, Keys, Kind, Workload};

/// How long after the window a wait may go on. A longer one is cut short, which flatters its lock.
pub const OVERTIME: Duration = Duration::from_millis(30);
/// What an exclusive holder adds to a lock's occupancy, where any other adds one.
const EXCLUSIVE: i64 = 1 << 32;

/// What one task did.
#[derive(Clone, Default)]
pub struct Tally {
    /// The cycles that ended in each half of the window.
    pub halves: [u64; 2],
    /// All cycles, with those that ended before the window or after it.
    pub cycles: u64,
    pub waits: Vec<Wait>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    pub time: Duration,
    pub cut_short: bool,
    pub exclusive: bool,
}

/// A client, and the connection that its application has for data.
pub type Process = (Client, MultiplexedConnection);

/// Returns each task's tally. A periodic writer comes last, and has the last client.
pub async fn run(workload: &Workload, clients: &[Process]) -> Result<Vec<Tally>> {
    let race = Arc::new(Race {
        workload: workload.clone(),
        // A peer whose wait is cut short can leave its key behind, so no name is used again.
        stem: format!("{:08x}", fastrand::u32(..)),
        occupancy: (0..KEY_SPACE).map(|_| AtomicI64::new(0)).collect(),
        start: Instant::now(),
    });
    let tasks = (clients.iter().zip(&workload.tasks))
        .flat_map(|(client, &tasks)| iter::repeat_n((client, None), tasks));
    let writer = workload.write_every.map(|period| (&clients[clients.len() - 1], Some(period)));
    let tasks: Vec<_> = (tasks.chain(writer).enumerate())
        .map(|(task, (client, period))| {
            tokio::spawn(race.clone().play(client.clone(), task, period))
        })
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
    /// Who is inside each lock, or how many have been for a counter, to assert exclusion.
    occupancy: Vec<AtomicI64>,
    start: Instant,
}

impl Race {
    async fn play(
        self: Arc<Self>,
        (client, data): Process,
        task: usize,
        write_every: Option<Duration>,
    ) -> Result<Tally> {
        let window_start = self.start + self.workload.lead_in;
        let (middle, end) =
            (window_start + self.workload.window / 2, window_start + self.workload.window);
        let mut cut_off = pin!(sleep_until((end + OVERTIME).into()));
        let mut random = fastrand::Rng::with_seed(task as u64);
        let mut tally = Tally::default();
        let mut name = String::new();
        let mut now = Instant::now();
        loop {
            if let Some(period) = write_every {
                let next = (now - self.start).div_duration_f64(period) as u32 + 1;
                sleep_until(end.min(self.start + next * period).into()).await;
                now = Instant::now();
            }
            if now >= end {
                return Ok(tally);
            }
            let (key, slot) = self.draw_key(&mut random, task, tally.cycles);
            name.clear();
            write!(name, "{}-{key}", self.stem)?;
            let slot = match &client {
                Client::Segmented(array) => array.segment_of(&name) as usize,
                _ => slot,
            };
            let access = match self.workload.kind {
                Kind::Mutex | Kind::Counter => Access::Mutex,
                Kind::RwLock(reads) if write_every.is_none() && random.f64() < reads => {
                    Access::Read
                }
                Kind::RwLock(_) => Access::Write,
                Kind::Semaphore(limit) => Access::Permit(limit),
            };
            let guard = tokio::select! {
                biased;
                guard = client.lock(&name, access) => Some(guard?),
                () = &mut cut_off => None,
            };
            let exclusive = matches!(access, Access::Mutex | Access::Write);
            tally.waits.push(Wait { time: now.elapsed(), cut_short: guard.is_none(), exclusive });
            let Some(guard) = guard else { return Ok(tally) };
            if let Kind::Counter = self.workload.kind {
                let updates = self.occupancy[slot].fetch_add(1, SeqCst);
                let read = add_one(guard, &data, &format!("{name}:count")).await?;
                assert_eq!(read, updates, "an update was lost");
            } else {
                self.occupy(slot, access).await?;
                guard.unlock().await?;
            }

            now = Instant::now();
            tally.cycles += 1;
            if (window_start..end).contains(&now) {
                tally.halves[usize::from(now >= middle)] += 1;
            }
        }
    }

    /// The next key, and its place in `occupancy`.
    fn draw_key(&self, random: &mut fastrand::Rng, task: usize, cycle: u64) -> (u64, usize) {
        let key = match self.workload.keys {
            Keys::Fresh => return (cycle << 10 | task as u64, task),
            Keys::One => 0,
            Keys::Own => task as u32,
            Keys::Uniform => random.u32(..KEY_SPACE),
            Keys::Skewed => f64::from(KEY_SPACE).powf(random.f64()) as u32 - 1,
        };
        (key.into(), key as usize)
    }

    async fn occupy(&self, slot: usize, access: Access) -> Result<()> {
        let (weight, room) = match access {
            Access::Mutex | Access::Write => (EXCLUSIVE, 1),
            Access::Read => (1, EXCLUSIVE),
            Access::Permit(limit) => (1, limit.into()),
        };
        let inside = self.occupancy[slot].fetch_add(weight, SeqCst);
        assert!(inside < room, "conflicting holders are inside one lock");
        match self.workload.work {
            // tokio's own sleep ends on a tick, so it would be shorter after a hand-over.
            Some(work) => spawn_blocking(move || std::thread::sleep(work)).await?,
            None => yield_now().await,
        }
        self.occupancy[slot].fetch_sub(weight, SeqCst);
        Ok(())
    }
}
