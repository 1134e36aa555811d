//! The connections on which a client sends WAIT, and the writes that queue for them.
//!
//! WAIT stalls its connection, so it has connections of its own. It vouches for all that its
//! connection wrote before it, so one *round* takes every write that has queued meanwhile.

use std::sync::Arc;

use tokio::sync::{Semaphore, SemaphorePermit, oneshot};

use super::connection::Connection;
use super::fault::Fault;
use super::wire::Verdicts;
use crate::protocol::request::{Kind, Request};
use crate::sync::Mutex;

/// How many rounds a queue may have under way. With two, a repeat can pass a dead connection.
const ROUNDS_AT_ONCE: usize = 2;

/// One script call whose writes replicas must confirm.
pub(super) struct Write {
    pub kind: Kind,
    pub slot: u16,
    pub requests: Vec<Request>,
    /// A cluster wants ASKING before it.
    pub asking: bool,
    /// It stands for data commands, so its connection must lead to the server that ran them.
    pub needs_look: bool,
    pub caller: oneshot::Sender<Result<Verdicts, Fault>>,
}

#[derive(Default)]
pub(super) struct Waits {
    /// Renewals queue apart, so that no number of new locks delays them.
    renewals: Queue,
    others: Queue,
    pub idle: Mutex<Vec<Arc<Connection>>>,
}

impl Waits {
    /// The queue for confirming a request of this kind.
    pub(super) fn queue(&self, kind: Kind) -> &Queue {
        if kind.is_renewal() { &self.renewals } else { &self.others }
    }

    pub(super) fn take_idle(&self) -> Option<Arc<Connection>> {
        let mut idle = self.idle.lock();
        idle.retain(|connection| connection.is_open());
        idle.pop()
    }
}

pub(super) struct Queue {
    writes: Mutex<Vec<Write>>,
    rounds: Semaphore,
}

impl Default for Queue {
    fn default() -> Self {
        Self { writes: Mutex::default(), rounds: Semaphore::new(ROUNDS_AT_ONCE) }
    }
}

impl Queue {
    /// Returns whether the write is the first of a round, which must then be started.
    pub(super) fn push(&self, write: Write) -> bool {
        let mut writes = self.writes.lock();
        writes.push(write);
        writes.len() == 1
    }

    /// Waits until a round may start, and takes the writes whose callers still wait. The round
    /// lasts until the permit is dropped.
    pub(super) async fn next_round(&self) -> (Vec<Write>, Option<SemaphorePermit<'_>>) {
        let permit = self.rounds.acquire().await.ok();
        let mut writes = std::mem::take(&mut *self.writes.lock());
        writes.retain(|write| !write.caller.is_closed());
        (writes, permit)
    }
}
