//! The tasks that keep a counter on the locks' own servers, with data commands.
//!
//! Each commit overwrites the count with one more than it read, and has the server count the commit.
//! The two then differ if an update is lost or doubled, even one whose answer nobody got.

use std::time::Duration;

use redlatch::{Command, ErrorKind, Result};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::history::{Count, Event, Time};
use crate::locks::{COUNTER, counter_key, name};
use crate::task::{Pace, Task};
use crate::topology::Kind;

/// With two, a hold passes between them.
const TASKS: usize = 2;

pub fn spawn(tasks: &mut JoinSet<()>, mut new_task: impl FnMut(Pace) -> Task) {
    for _ in 0..TASKS {
        let mut task = new_task(Pace::Slow);
        tasks.spawn(async move {
            while task.worker.spec.kind != Kind::Quorum && task.begin_step() {
                let outcome = task.count().await;
                task.end_step(outcome).await;
                sleep(Duration::from_millis(task.rng.u64(..20))).await;
            }
        });
    }
}

impl Task {
    /// It never asks whether the lock is still held.
    async fn count(&mut self) -> Result<()> {
        self.pace = if self.one_in(8) { Pace::Slow } else { Pace::Brisk };
        let mutex = self.varied_client().mutex(name(COUNTER)).with_linger(self.linger());
        let bounded = mutex.try_lock_for(self.wait_limit());
        let Some(guard) = self.acquire(mutex.lock(), mutex.try_lock(), bounded).await? else {
            return Ok(());
        };
        let command = |name| Command::new(name, counter_key());
        let read = ["count", "commits", "writer"].map(|field| command("HGET").arg(field));
        let read = guard.execute(read).await?;
        let [count, commits, writer] = [0, 1, 2].map(|at| read[at].as_int().unwrap_or(0) as u64);
        self.worker.log.record(&Event::Count(Count { count, commits, writer, at: Time::now() }));

        self.hold(&guard, &[(COUNTER, guard.fence())]).await;
        // From `commits`, so that a miscount is reported once, and not by every later reader.
        let commit = guard.commit([
            command("HSET").arg("count").arg(commits + 1).arg("writer").arg(self.owner),
            command("HINCRBY").arg("commits").arg(1),
        ]);
        let limit = if self.one_in(8) { Duration::ZERO } else { Duration::MAX };
        let Ok(outcome) = timeout(limit, commit).await else { return Ok(()) };
        match outcome.as_ref().map_err(|error| error.kind()) {
            Ok(_) => self.worker.log.record(&Event::Committed),
            Err(ErrorKind::Unavailable | ErrorKind::NotReplicated) => {}
            Err(_) => self.worker.log.record(&Event::CommitRefused { writer: self.owner }),
        }
        outcome.map(drop)
    }
}
