//! Which holds a fault has removed, and whether that excuses their guards.
//!
//! A server that loses a hold has broken a promise which had an end. Until then the checker counts
//! the lost copy as if it were there, and afterwards the guard must have found out. That alone
//! excuses no overlap and no loss: each needs one of the cases in [`Excuse`].

use std::time::Duration;

use ahash::{AHashMap, AHashSet};

use super::grace::Span;
use super::plan::{MILLI, Micros, SECOND};
use super::process::{TokenId, token_id};
use super::server::Server;
use super::world::World;
use crate::protocol::fence::{ServerFence, server_fence};
use crate::protocol::request::Mode;
use crate::protocol::snapshot::{SeenHold, Snapshot};

/// The longest lease that a hand-over gives.
const RESERVATION: Micros = 3 * SECOND;

/// A holder is sure to see a step of the server's clock that is this long.
const VISIBLE_STEP: Micros = SECOND;

/// The cases that the library's promises leave open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Excuse {
    /// A key was evicted, or the lock was forced open.
    Removed,
    /// The server's clock stepped forward, and ended a lease or a grace before any holder saw that.
    ClockStep,
    /// The run's clients keep no grace.
    NoGrace,
    /// The client was paused or cut off, or its packets were lost or late, during the grace.
    MissedGrace,
    /// A hold was gone for good, and came back when the server forgot the grants since.
    BetweenTwoLosses,
    /// The client that completed the job has ended, so nobody can write its record again.
    NoLivingClient,
    /// A reader joined a read hold that old data brought back, and got its fence.
    RevivedReaders,
    /// The fence counter was lost, and a clock was also set back or differs from the others.
    CounterAndClock,
    /// The client cannot tell in which mode the server has the hold, and gives it up.
    UnansweredConversion,
    /// Data commands were cancelled, unanswered or forgotten, and the client gives their hold up.
    UnsureCommands,
    /// Data commands were on their way when the server was emptied.
    SentBeforeLoss,
    /// The job was completed with data commands, so its record must not be written again.
    CommittedJob,
}

/// What a fault did to a server's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// A grace makes up for it.
    Forgotten,
    /// With whether holders can see it.
    ClockStep(bool),
    Other(Excuse),
}

/// A server's copy of a hold, or of a job's record, that a fault removed or shortened.
#[derive(Clone, Copy, Debug)]
struct Broken {
    damage: Damage,
    at: Micros,
    /// When it was due to end.
    end: Micros,
}

#[derive(Default)]
pub struct Excuses {
    /// For each hold and server, since the hold was last reclaimed there in time.
    broken: AHashMap<(TokenId, usize), Vec<Broken>>,
    /// Holds that a reclaim or old data brought back, though their guards already had an excuse.
    returned: AHashSet<TokenId>,
    /// What has struck the job's record since it was written.
    record: Vec<Broken>,
    is_record_committed: bool,
    /// The lock and the fence of each read hold that old data brought back.
    revived: AHashSet<(usize, ServerFence)>,
    /// Fences need not rise once both of these have happened.
    pub has_clock_behind: bool,
    has_lost_counter: bool,
}

impl Excuses {
    pub fn note_new_record(&mut self, is_committed: bool) {
        self.is_record_committed = is_committed;
        self.record.clear();
    }
}

impl World {
    /// Changes a server's data, and notes exactly the holds that this removed or set back.
    pub fn change_data(&mut self, server: usize, damage: Damage, change: impl FnOnce(&mut Server)) {
        let (before, counters) = (self.snapshots(server), self.servers[server].counters(self.now));
        change(&mut self.servers[server]);
        if damage == Damage::Forgotten {
            self.checker.counters.note_loss(self.now);
        }
        let left = self.servers[server].counters(self.now);
        self.checker.excuses.has_lost_counter |=
            counters.iter().any(|(key, count)| left.get(key).is_none_or(|left| left < count));
        for (lock, (before, after)) in before.iter().zip(self.snapshots(server)).enumerate() {
            if before.version != after.version {
                let fence = self.servers[server].read_fence(lock, self.now);
                self.checker.excuses.revived.extend(fence.map(|fence| (lock, fence)));
            }
            let is_back = |new: &&SeenHold| before.holds.iter().all(|old| old.token != new.token);
            for token in after.holds.iter().filter(is_back).map(|hold| token_id(&hold.token)) {
                self.note_return(token);
            }
            let stands = |old: &SeenHold| {
                let is_as_good = |new: &SeenHold| {
                    (&new.token, new.fence) == (&old.token, old.fence)
                        && new.lease_left >= old.lease_left
                };
                before.version == after.version && after.holds.iter().any(is_as_good)
            };
            for hold in before.holds.iter().filter(|hold| !stands(hold)) {
                self.note_broken(token_id(&hold.token), server, damage, lease_left(hold));
            }
            if before.record.as_ref().map(|it| it.fence) != after.record.map(|it| it.fence) {
                self.note_broken_record(damage);
            }
        }
    }

    /// Steps a server's clock forward. That shortens its holds, the reservations that those in its
    /// queues are yet to get, and the grace in which others are yet to be reclaimed.
    pub fn step_clock_forward(&mut self, server: usize, length: Micros) {
        let (damage, now) = (Damage::ClockStep(length >= VISIBLE_STEP), self.now);
        for waiter in self.snapshots(server).iter().flat_map(|it| &it.waiters) {
            self.note_broken(
                token_id(&waiter.token),
                server,
                Damage::ClockStep(false),
                RESERVATION,
            );
        }
        if self.servers[server].is_in_grace(now) {
            for ((_, place), copies) in &mut self.checker.excuses.broken {
                let lost = copies.iter().filter(|it| it.damage == Damage::Forgotten);
                let end = lost.map(|it| it.end).max().filter(|_| *place == server);
                copies.extend(end.map(|end| Broken { damage, at: now, end }));
            }
        }
        self.checker.graces.note_step_forward(server, length, now);
        self.change_data(server, damage, |server| server.epoch += length);
        self.note_broken_record(damage);
        self.checker.excuses.has_clock_behind |= self.servers.len() > 1;
    }

    /// Takes note that a server has confirmed a reclaim. That mends a loss, unless others may have
    /// had the lock meanwhile.
    pub fn note_reclaim(&mut self, token: TokenId, server: usize, was_there: bool) {
        if !was_there {
            self.note_return(token);
        }
        if self.excuse_on(token, server).is_none() {
            self.checker.excuses.broken.remove(&(token, server));
        }
    }

    /// Takes note of the holds that reclaims have displaced, though their guards had an excuse.
    pub fn note_displaced(&mut self, server: usize, before: &[Snapshot]) {
        for (before, after) in before.iter().zip(self.snapshots(server)) {
            let is_gone = |old: &&SeenHold| after.holds.iter().all(|new| new.token != old.token);
            for hold in before.holds.iter().filter(is_gone) {
                let token = token_id(&hold.token);
                if self.excuse_anywhere(token).is_some() {
                    let damage = Damage::Other(Excuse::BetweenTwoLosses);
                    self.note_broken(token, server, damage, lease_left(hold));
                }
            }
        }
    }

    /// Whether a majority has the guard's hold, or would have it but for a fault that the guard
    /// cannot be expected to know of yet.
    pub fn is_backed(&mut self, id: u64) -> bool {
        self.has_majority(id, |world, token, server| {
            let mut copies = world.broken(token, server).iter();
            copies.any(|copy| world.now <= copy.end && !world.should_know(token, copy))
        })
    }

    /// Whether it is only because of an excused fault that no majority has the guard's hold.
    pub fn excuses_overlap(&mut self, id: u64) -> bool {
        let is_due_back = |world: &Self, token, server| {
            !world.broken(token, server).is_empty() && world.excuse_on(token, server).is_none()
        };
        let has_returned = |token| self.checker.excuses.returned.contains(&token);
        let has_returned = self.checker.calls[&id].token.is_some_and(has_returned);
        let excuse = self.excuse_of(id);
        let excuse = excuse
            .filter(|_| !self.has_majority(id, is_due_back) && self.is_backed(id))
            .or(has_returned.then_some(Excuse::BetweenTwoLosses));
        let call = self.checker.calls.get_mut(&id).unwrap();
        call.excuse = call.excuse.or(excuse);
        excuse.is_some()
    }

    /// Why the fence of this guard may be below an earlier one.
    pub fn fence_excuse(&self, id: u64, fence: i64) -> Option<Excuse> {
        let (call, excuses) = (&self.checker.calls[&id], &self.checker.excuses);
        let is_revived = excuses.revived.contains(&(call.lock, server_fence(fence)));
        let has_lost_both = excuses.has_clock_behind && excuses.has_lost_counter;
        self.excuse_of(id)
            .or((is_revived && call.mode == Mode::Read).then_some(Excuse::RevivedReaders))
            .or(has_lost_both.then_some(Excuse::CounterAndClock))
    }

    /// Why the record of the job, which this client completed, may be gone.
    pub fn record_excuse(&self, client: usize) -> Option<Excuse> {
        let record = &self.checker.excuses.record;
        let has_ended = !record.is_empty() && !self.clients[client].has_tasks;
        let excuse = record.iter().find_map(|copy| self.excuse_for(client, 0, copy));
        let is_committed = !record.is_empty() && self.checker.excuses.is_record_committed;
        excuse
            .or(has_ended.then_some(Excuse::NoLivingClient))
            .or(is_committed.then_some(Excuse::CommittedJob))
    }

    /// Why some server may lack the guard's hold for good.
    pub fn excuse_of(&self, id: u64) -> Option<Excuse> {
        self.excuse_anywhere(self.checker.calls[&id].token?)
    }

    /// Whether a fault has removed or shortened a copy of the guard's hold, which is not mended.
    pub fn was_struck(&self, id: u64) -> bool {
        let is_broken =
            |token| (0..self.servers.len()).any(|it| !self.broken(token, it).is_empty());
        self.checker.calls[&id].token.is_some_and(is_broken)
    }

    pub fn snapshots(&mut self, server: usize) -> Vec<Snapshot> {
        (0..=self.plan.job()).map(|lock| self.servers[server].inspect(lock, self.now)).collect()
    }

    fn note_return(&mut self, token: TokenId) {
        if self.excuse_anywhere(token).is_some() {
            self.checker.excuses.returned.insert(token);
        }
    }

    fn excuse_anywhere(&self, token: TokenId) -> Option<Excuse> {
        (0..self.servers.len()).find_map(|server| self.excuse_on(token, server))
    }

    fn excuse_on(&self, token: TokenId, server: usize) -> Option<Excuse> {
        self.broken(token, server).iter().find_map(|copy| self.excuse_for(token.0, server, copy))
    }

    fn excuse_for(&self, client: usize, server: usize, copy: &Broken) -> Option<Excuse> {
        match copy.damage {
            Damage::Other(excuse) => Some(excuse),
            Damage::ClockStep(_) => Some(Excuse::ClockStep),
            Damage::Forgotten if !self.plan.keeps_grace => Some(Excuse::NoGrace),
            Damage::Forgotten => {
                self.has_missed_grace(client, server, copy.at).then_some(Excuse::MissedGrace)
            }
        }
    }

    /// Whether the holder has had the time to reclaim the hold, or to learn that it cannot.
    fn should_know(&self, token: TokenId, copy: &Broken) -> bool {
        let can_be_seen = match copy.damage {
            Damage::Forgotten => true,
            Damage::ClockStep(is_visible) => is_visible && self.checker.stepped_back == 0,
            Damage::Other(_) => false,
        };
        can_be_seen
            && self.plan.keeps_grace
            && self.servers.len() == 1
            && self.had_time_to_reclaim(token.0, 0, Span { from: copy.at, until: self.now })
    }

    fn has_majority(&mut self, id: u64, counts: impl Fn(&Self, TokenId, usize) -> bool) -> bool {
        let call = &self.checker.calls[&id];
        let (lock, mode, servers) = (call.lock, call.mode, self.servers.len());
        let Some(token) = call.token else { return false };
        let has_copy = |&server: &usize| {
            // A failover can take an upgrade back and leave the share.
            let copy = self.servers[server].hold(lock, token, self.now);
            copy.is_some_and(|(_, is_write)| is_write || mode != Mode::Write)
                || counts(self, token, server)
        };
        (0..servers).filter(has_copy).count() > servers / 2
    }

    fn broken(&self, token: TokenId, server: usize) -> &[Broken] {
        self.checker.excuses.broken.get(&(token, server)).map_or(&[], Vec::as_slice)
    }

    fn note_broken(&mut self, token: TokenId, server: usize, damage: Damage, left: Micros) {
        // Servers count in whole milliseconds.
        let copy = Broken { damage, at: self.now, end: self.now + left + MILLI };
        self.checker.excuses.broken.entry((token, server)).or_default().push(copy);
    }

    fn note_broken_record(&mut self, damage: Damage) {
        self.checker.excuses.record.push(Broken { damage, at: self.now, end: self.now });
    }
}

fn lease_left(hold: &SeenHold) -> Micros {
    hold.lease_left.unwrap_or(Duration::ZERO).as_micros() as Micros
}
