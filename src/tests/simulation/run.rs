//! Runs seeds: one from start to end, and many side by side.

use std::cell::RefCell;
use std::panic::catch_unwind;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Mutex;
use std::task::{Context, Waker};
use std::thread;
use std::time::Instant;

use super::plan::{Micros, SECOND};
use super::report::Report;
use super::task::Task;
use super::totals::Totals;
use super::workload::work;
use super::world::World;

/// Longer than any hold, lease, record or fault, so a run in which no call ends for this long hangs.
const LONGEST_STANDSTILL: Micros = 90 * SECOND;

/// Far more steps than a run takes, unless its traffic never ends.
const MOST_STEPS: u64 = 1_000_000;

type Tasks = Vec<Pin<Box<dyn Future<Output = ()>>>>;

/// Runs one seed, and panics if an invariant is broken.
pub fn run(seed: u64, is_traced: bool) -> Totals {
    let world = Rc::new(RefCell::new(World::new(seed, is_traced)));
    let mut tasks: Vec<Tasks> = Vec::new();
    let mut progress = (0, 0);
    loop {
        start_tasks(&world, &mut tasks);
        if tasks.iter().all(Vec::is_empty) && world.borrow().is_at_rest() {
            break;
        }
        let ready = world.borrow_mut().step();
        ready.into_iter().for_each(|client| poll(&world, &mut tasks[client]));

        let World { now, ref totals, ref checker, .. } = *world.borrow();
        let grants = totals.server_grants + totals.local_passes;
        if grants > progress.0 {
            progress = (grants, now);
        }
        let limit = progress.1 + checker.stepped_back + LONGEST_STANDSTILL;
        assert!(now < limit, "a waiter is never served, or a client never comes to rest");
        assert!(totals.steps < MOST_STEPS, "the traffic does not end");
    }
    world.borrow_mut().check_leftovers();
    std::mem::take(&mut world.borrow_mut().totals)
}

/// Runs seeds until `is_enough`, which is told the next seed.
pub fn run_many(
    seeds: impl Iterator<Item = u64> + Send,
    threads: usize,
    is_enough: impl FnMut(u64, &Report) -> bool + Send,
) -> Report {
    let (seeds, report) = (Mutex::new((seeds, is_enough)), Mutex::new(Report::default()));
    let take_seed = || {
        let (seeds, is_enough) = &mut *seeds.lock().unwrap();
        seeds.next().filter(|&seed| !is_enough(seed, &report.lock().unwrap()))
    };
    let run_seeds = || {
        while let Some(seed) = take_seed() {
            let start = Instant::now();
            match catch_unwind(|| run(seed, false)) {
                Ok(totals) => report.lock().unwrap().add(seed, &totals, start.elapsed()),
                Err(_) => {
                    eprintln!("seed {seed} failed");
                    report.lock().unwrap().failed_seeds.insert(seed);
                }
            }
        }
    };
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(run_seeds))));
    report.into_inner().unwrap()
}

/// Gives each new client its tasks, and drops those of the clients that ended.
fn start_tasks(world: &Rc<RefCell<World>>, tasks: &mut Vec<Tasks>) {
    while tasks.len() < world.borrow().clients.len() {
        let (client, count) = (tasks.len(), world.borrow().plan.tasks_per_client);
        let start = |_| {
            let rng = world.borrow_mut().rng.fork();
            Box::pin(work(Task { world: world.clone(), client }, rng)) as _
        };
        tasks.push((0..count).map(start).collect());
        for dead in (0..client).filter(|&other| !world.borrow().clients[other].has_tasks) {
            tasks[dead].clear();
        }
    }
}

/// Polls a client's tasks until none of them does anything more.
fn poll(world: &RefCell<World>, tasks: &mut Tasks) {
    let cx = &mut Context::from_waker(Waker::noop());
    loop {
        let changes = world.borrow().changes;
        tasks.retain_mut(|task| task.as_mut().poll(cx).is_pending());
        if world.borrow().changes == changes {
            return;
        }
    }
}
