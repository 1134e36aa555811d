//! `distribute` against a model of workers that join, leave and die.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::{Arc, Mutex};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use redlatch::testing::Server;
use redlatch::{Client, ErrorKind, Result};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::{LEASE, NAME, failure, secs};

/// The worker and the fence of each segment that has a future.
type Work = BTreeMap<u32, (usize, i64)>;

#[derive(Default)]
struct Board {
    work: Work,
    last_fences: BTreeMap<u32, i64>,
    starts: usize,
    faults: Vec<String>,
}

/// Stands for a segment's future, from when that is made until it is dropped.
struct Running(Arc<Mutex<Board>>, u32);

impl Running {
    fn start(shared: &Arc<Mutex<Board>>, worker: usize, segment: u32, fence: i64) -> Self {
        let mut board = shared.lock().unwrap();
        board.starts += 1;
        if board.work.insert(segment, (worker, fence)).is_some() {
            board.faults.push(format!("segment {segment} has two workers"));
        }
        if board.last_fences.insert(segment, fence) >= Some(fence) {
            board.faults.push(format!("the fence of segment {segment} did not rise"));
        }
        Self(shared.clone(), segment)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.lock().unwrap().work.remove(&self.1);
    }
}

struct Fleet {
    server: Server,
    segments: u32,
    /// By the order in which they joined.
    workers: BTreeMap<usize, (Client, JoinHandle<Result<()>>)>,
    joined: usize,
    board: Arc<Mutex<Board>>,
}

impl Fleet {
    async fn of(workers: usize, segments: u32) -> Self {
        let (server, board) = Default::default();
        let mut fleet = Self { server, segments, workers: BTreeMap::new(), joined: 0, board };
        for _ in 0..workers {
            fleet.join().await;
        }
        sleep(secs(3)).await;
        fleet
    }

    async fn join(&mut self) {
        let (client, board, worker) = (self.server.client(), self.board.clone(), self.joined);
        let array = client.segmented(NAME, self.segments).await.unwrap();
        let work = move |segment, fence| {
            let running = Running::start(&board, worker, segment, fence);
            async move {
                let _running = running;
                pending().await
            }
        };
        let task = tokio::spawn(async move { array.distribute(work).await });
        self.workers.insert(worker, (client, task));
        self.joined += 1;
    }

    fn remove(&mut self, nth: usize) -> Option<(usize, Client, JoinHandle<Result<()>>)> {
        let worker = *self.workers.keys().nth(nth % self.workers.len().max(1))?;
        self.workers.remove(&worker).map(|(client, task)| (worker, client, task))
    }

    /// Checks that all is shared out evenly. Returns how, and how many futures were ever made.
    #[track_caller]
    fn settled(&self) -> (Work, usize) {
        let board = self.board.lock().unwrap();
        assert_eq!(board.faults, [""; 0]);
        let shares: Vec<_> = self.workers.keys().map(|&it| share(&board.work, it)).collect();
        let covered = if shares.is_empty() { 0 } else { self.segments as usize };
        assert_eq!((shares.iter().sum(), board.work.len()), (covered, covered), "{shares:?}");
        let spread = shares.iter().max().zip(shares.iter().min()).map(|(most, least)| most - least);
        assert!(spread <= Some(1), "{shares:?}");
        (board.work.clone(), board.starts)
    }
}

fn share(work: &Work, worker: usize) -> usize {
    work.values().filter(|(its_worker, _)| *its_worker == worker).count()
}

#[derive(Clone, Copy, Debug)]
enum Change {
    Join,
    Leave(usize),
    Die(usize),
    /// One leaves as another joins, so that their number stays.
    Replace(usize),
    Restart,
    Outage,
}

/// Makes a change and waits for as long as it may take. Returns how many segments must move, if
/// the model knows.
async fn apply(fleet: &mut Fleet, change: Change) -> Option<usize> {
    let (work, _) = fleet.settled();
    let moves = match change {
        Change::Join => {
            fleet.join().await;
            Some(fleet.segments as usize / fleet.workers.len())
        }
        Change::Leave(nth) | Change::Die(nth) | Change::Replace(nth) => {
            let (worker, client, task) = fleet.remove(nth)?;
            if let Change::Die(_) = change {
                fleet.server.kill(&client);
                assert_eq!(failure(task.await.unwrap()), ErrorKind::Closed);
                sleep(LEASE - secs(1)).await;
            } else {
                task.abort();
            }
            if let Change::Replace(_) = change {
                fleet.join().await;
            }
            let is_known = !fleet.workers.is_empty() && !matches!(change, Change::Replace(_));
            is_known.then(|| share(&work, worker))
        }
        Change::Restart => {
            fleet.server.restart();
            Some(0)
        }
        Change::Outage => {
            fleet.server.stop();
            sleep(secs(8)).await;
            fleet.server.start();
            Some(0)
        }
    };
    sleep(secs(3)).await;
    moves
}

fn changes() -> impl Strategy<Value = Vec<Change>> {
    let change = prop_oneof![
        4 => Just(Change::Join),
        2 => (0..9_usize).prop_map(Change::Leave),
        1 => (0..9_usize).prop_map(Change::Die),
        1 => (0..9_usize).prop_map(Change::Replace),
        1 => Just(Change::Restart),
        1 => Just(Change::Outage),
    ];
    prop::collection::vec(change, 1..8)
}

proptest! {
    #![proptest_config(Config {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_time: 10_000,
        ..Config::default()
    })]

    #[test]
    fn each_change_settles_in_time_and_moves_only_what_it_must(
        workers in 0..7_usize,
        segments in 1..30_u32,
        changes in changes(),
    ) {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
            let mut fleet = Fleet::of(workers, segments).await;
            for change in changes {
                let (_, before) = fleet.settled();
                let moves = apply(&mut fleet, change).await;
                let settled = fleet.settled();
                assert!(moves.is_none_or(|moves| settled.1 - before == moves), "{change:?}");
                sleep(secs(3)).await;
                assert_eq!(fleet.settled(), settled, "it stays settled after {change:?}");
            }
        });
    }
}

#[tokio::test(start_paused = true)]
async fn a_fourth_worker_takes_sixteen_of_sixty_four() {
    let mut fleet = Fleet::of(3, 64).await;
    let (before, starts) = fleet.settled();
    apply(&mut fleet, Change::Join).await;
    let (after, all_starts) = fleet.settled();
    assert_eq!((share(&after, 3), all_starts - starts), (16, 16));
    assert!(after.iter().all(|(segment, work)| work.0 == 3 || before[segment] == *work));
}

#[tokio::test(start_paused = true)]
async fn more_segments_than_one_search_looks_at_are_covered() {
    let mut fleet = Fleet::of(2, 1100).await;
    apply(&mut fleet, Change::Leave(0)).await;
    assert_eq!(share(&fleet.settled().0, 1), 1100);
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_is_cut_off_stops_in_time_and_joins_again() {
    let fleet = Fleet::of(2, 6).await;
    let (cut_off, _) = &fleet.workers[&0];
    fleet.server.cut(cut_off);
    sleep(LEASE + secs(3)).await;
    assert_eq!(share(&fleet.board.lock().unwrap().work, 1), 6);
    fleet.server.heal(cut_off);
    sleep(secs(3)).await;
    fleet.settled();
}

#[tokio::test(start_paused = true)]
async fn losing_its_place_in_the_roster_costs_a_lone_worker_nothing() {
    let fleet = Fleet::of(1, 4).await;
    let (before, operator) = (fleet.settled(), fleet.server.client());
    let roster = format!("~redlatch:segment{{workers}}{NAME}");
    assert_eq!(operator.force_unlock(&roster).await.unwrap().len(), 1);
    sleep(secs(3)).await;
    assert_eq!(operator.inspect(&roster).await.unwrap().holders.len(), 1);
    assert_eq!(fleet.settled(), before);
}
