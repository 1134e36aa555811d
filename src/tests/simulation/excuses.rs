//! Which holds a fault has removed, and for how long that excuses their guards.
//!
//! A server that loses a hold has broken a promise which had an end. Until then the checker counts
//! the lost copy as if it were there, and afterwards the guard must have found out.

use std::time::Duration;

use ahash::{AHashMap, AHashSet};

use super::plan::{MILLI, Micros, SECOND};
use super::process::{TokenId, token_id};
use super::server::Server;
use super::world::World;
use crate::protocol::fence::{ServerFence, server_fence};
use crate::protocol::reply::{SeenHold, Snapshot};
use crate::protocol::request::Mode;

/// The longest lease that a hand-over gives.
const RESERVATION: Micros = 3 * SECOND;

#[derive(Default)]
pub struct Excuses {
    /// For a hold and a server whose copy a fault removed or shortened: when it was due to end.
    promised: AHashMap<(TokenId, usize), Micros>,
    /// The lock and the fence of each read hold that a failover brought back.
    revived: AHashSet<(usize, ServerFence)>,
    /// Fences need not rise once both of these have happened.
    pub has_clock_behind: bool,
    has_lost_counter: bool,
}

impl World {
    /// Changes a server's data, and notes exactly the holds that this removed or set back.
    pub fn change_data(&mut self, server: usize, change: impl FnOnce(&mut Server)) {
        let (before, counters) = (self.snapshots(server), self.servers[server].counters(self.now));
        change(&mut self.servers[server]);
        let left = self.servers[server].counters(self.now);
        self.checker.excuses.has_lost_counter |=
            counters.iter().any(|(key, count)| left.get(key).is_none_or(|left| left < count));
        for (lock, (before, after)) in before.iter().zip(self.snapshots(server)).enumerate() {
            if before.version != after.version {
                let fence = self.servers[server].read_fence(lock, self.now);
                self.checker.excuses.revived.extend(fence.map(|fence| (lock, fence)));
            }
            let stands = |old: &SeenHold| {
                let is_as_good = |new: &SeenHold| {
                    (&new.token, new.fence) == (&old.token, old.fence)
                        && new.lease_left >= old.lease_left
                };
                before.version == after.version && after.holds.iter().any(is_as_good)
            };
            for hold in before.holds.iter().filter(|hold| !stands(hold)) {
                let left = hold.lease_left.unwrap_or(Duration::ZERO).as_micros() as Micros;
                self.note_broken_promise(token_id(&hold.token), server, left);
            }
            if before.record.as_ref().map(|it| it.fence) != after.record.map(|it| it.fence) {
                self.checker.done_until = 0;
            }
        }
    }

    /// Steps a server's clock forward. That shortens its holds, and also the reservations that
    /// those in its queues are yet to get.
    pub fn step_clock_forward(&mut self, server: usize, length: Micros) {
        for waiter in self.snapshots(server).iter().flat_map(|it| &it.waiters) {
            self.note_broken_promise(token_id(&waiter.token), server, RESERVATION);
        }
        self.change_data(server, |server| server.epoch += length);
        self.checker.done_until = 0;
        self.checker.excuses.has_clock_behind |= self.servers.len() > 1;
    }

    /// Whether a majority has the guard's hold, or would have it but for a fault.
    pub fn is_backed(&mut self, id: u64) -> bool {
        self.has_majority(id, true)
    }

    /// Whether it is only because of a fault that no majority has the guard's hold.
    pub fn excuses(&mut self, id: u64) -> bool {
        let is_excused =
            self.was_struck(id) && !self.has_majority(id, false) && self.has_majority(id, true);
        self.checker.calls.get_mut(&id).unwrap().was_excused |= is_excused;
        is_excused
    }

    /// Whether the fence of this guard may be below an earlier one.
    pub fn excuses_fence(&self, id: u64, fence: i64) -> bool {
        let (call, excuses) = (&self.checker.calls[&id], &self.checker.excuses);
        let is_revived = excuses.revived.contains(&(call.lock, server_fence(fence)));
        self.was_struck(id)
            || (is_revived && call.mode == Mode::Read)
            || (excuses.has_clock_behind && excuses.has_lost_counter)
    }

    /// Whether a fault has ever removed or shortened a copy of the guard's hold.
    pub fn was_struck(&self, id: u64) -> bool {
        (0..self.servers.len()).any(|server| self.promise(id, server).is_some())
    }

    fn has_majority(&mut self, id: u64, counts_promises: bool) -> bool {
        let call = &self.checker.calls[&id];
        let (lock, mode, token, servers) = (call.lock, call.mode, call.token, self.servers.len());
        let has_copy = |&server: &usize| {
            if counts_promises && self.promise(id, server).is_some_and(|end| self.now <= end) {
                return true;
            }
            // A failover can take an upgrade back and leave the share.
            let seen = self.servers[server].inspect(lock, self.now);
            (seen.mode == Some(Mode::Write) || mode != Mode::Write)
                && seen.holds.iter().any(|hold| Some(token_id(&hold.token)) == token)
        };
        (0..servers).filter(has_copy).count() > servers / 2
    }

    fn promise(&self, id: u64, server: usize) -> Option<Micros> {
        let token = self.checker.calls[&id].token?;
        self.checker.excuses.promised.get(&(token, server)).copied()
    }

    fn note_broken_promise(&mut self, token: TokenId, server: usize, left: Micros) {
        let end = self.checker.excuses.promised.entry((token, server)).or_default();
        // Servers count in whole milliseconds.
        *end = (self.now + left + MILLI).max(*end);
    }

    fn snapshots(&mut self, server: usize) -> Vec<Snapshot> {
        (0..=self.plan.job()).map(|lock| self.servers[server].inspect(lock, self.now)).collect()
    }
}
