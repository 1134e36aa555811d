//! The states of all the locks that a client is dealing with, and when each is next to be advanced.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::mem::{replace, take};
use std::time::{Duration, Instant};

use ahash::AHashMap;
use hashlink::LinkedHashSet;

use crate::clock::earliest;
use crate::protocol::keys::Key;
use crate::state::{Class, Context, LockState};

/// Below this, a map that has emptied is not worth shrinking.
const SMALL_TABLE: usize = 1024;

/// Room mostly comes with an answer, but also with time, so locks that wait for it are looked at so often.
const ROOM_POLL: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(crate) struct Table {
    /// Boxed, since a map has up to twice as many places as entries.
    locks: AHashMap<Key, Box<Slot>>,
    timers: BTreeSet<(Instant, Key)>,
    /// For each [`Class`], the locks with a request that found no room, in the order that they did.
    awaiting_room: [LinkedHashSet<Key>; 3],
    pub cx: Context,
}

#[derive(Debug)]
struct Slot {
    lock: LockState,
    /// No later than the lock's next deadline. Moving it later at each event would cost more
    /// than the odd early tick.
    timer: Option<Instant>,
}

impl Table {
    pub(crate) fn new(mut cx: Context) -> Self {
        // The map's order follows the client's seed, so that a test with a fixed one repeats exactly.
        let [a, b, c, d] = [(); 4].map(|()| cx.random.u64(..));
        let locks = AHashMap::with_hasher(ahash::RandomState::with_seeds(a, b, c, d));
        Self { locks, timers: BTreeSet::new(), awaiting_room: Default::default(), cx }
    }

    pub(crate) fn len(&self) -> usize {
        self.locks.len()
    }

    pub(crate) fn locks(&self) -> impl Iterator<Item = (&Key, &LockState)> {
        self.locks.iter().map(|(key, slot)| (key, &slot.lock))
    }

    pub(crate) fn next_timer(&self) -> Option<Instant> {
        let poll =
            self.awaiting_room.iter().any(|keys| !keys.is_empty()).then(|| self.cx.now + ROOM_POLL);
        earliest([self.timers.first().map(|(at, _)| *at), poll])
    }

    /// Applies an event to a lock's state, which exists only while it has something to remember.
    pub(crate) fn apply<T>(
        &mut self,
        key: &Key,
        event: impl FnOnce(&mut LockState, &mut Context) -> T,
    ) -> T {
        let mut entry = match self.locks.entry(key.clone()) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => {
                let lock = LockState::new(key.clone());
                entry.insert_entry(Box::new(Slot { lock, timer: None }))
            }
        };
        let Slot { lock, timer } = &mut **entry.get_mut();
        let result = lock.apply(&mut self.cx, event);

        for (class, keys) in Class::ALL.into_iter().zip(&mut self.awaiting_room) {
            if lock.awaits_room(class) {
                keys.replace(key.clone());
            } else if !keys.is_empty() && keys.remove(key) && keys.is_empty() {
                keys.shrink_to_fit();
            }
        }
        let is_idle = lock.is_idle();
        let deadline = if is_idle { None } else { lock.next_deadline(&self.cx) };
        let is_sooner = deadline.is_some_and(|deadline| timer.is_none_or(|timer| deadline < timer));
        if is_idle || is_sooner {
            if let Some(old) = replace(timer, deadline) {
                self.timers.remove(&(old, key.clone()));
            }
            self.timers.extend(deadline.map(|deadline| (deadline, key.clone())));
        }
        if is_idle {
            entry.remove();
            if self.locks.capacity() > SMALL_TABLE.max(self.locks.len() * 8) {
                self.locks.shrink_to(SMALL_TABLE / 2);
            }
        }
        result
    }

    /// Applies an event to the locks that `chosen` picks.
    pub(crate) fn apply_to(
        &mut self,
        chosen: impl Fn(&LockState) -> bool,
        event: impl Fn(&mut LockState, &mut Context),
    ) {
        let keys: Vec<_> =
            self.locks().filter(|(_, lock)| chosen(lock)).map(|(key, _)| key.clone()).collect();
        for key in keys {
            self.apply(&key, &event);
        }
    }

    /// Takes note that the server of the locks that `is_affected` picks may have lost data.
    pub(crate) fn server_changed(&mut self, is_affected: &dyn Fn(&Key) -> bool) {
        self.cx.recovery.changed_at = Some(self.cx.now);
        let keys: Vec<_> = self.locks.keys().filter(|key| is_affected(key)).cloned().collect();
        for key in keys {
            self.apply(&key, LockState::server_changed);
        }
        for (key, op) in self.cx.recovery.recent.repeats(is_affected, self.cx.now) {
            self.apply(&key, |lock, cx| lock.repeat(op, cx));
        }
    }

    /// Advances up to `limit` locks whose timers are due.
    pub(crate) fn tick(&mut self, limit: usize) {
        for _ in 0..limit {
            let is_due = self.timers.first().is_some_and(|(at, _)| *at <= self.cx.now);
            let Some((_, key)) = is_due.then(|| self.timers.pop_first()).flatten() else {
                return;
            };
            if let Some(slot) = self.locks.get_mut(&key) {
                slot.timer = None;
            }
            self.apply(&key, |_, _| ());
        }
    }

    /// Does what events on some locks mean for others: releases the rest of each group that lost a
    /// member, and gives the room that has come free to those that wait for it.
    pub(crate) fn follow_up(&mut self) {
        Class::ALL.into_iter().for_each(|class| self.give_room(class));
        while let Some((group, loss)) = self.cx.effects.broken.pop() {
            let members = take(&mut *group.lock());
            for (key, guard) in members {
                self.apply(&key, |lock, cx| lock.leave_group(&guard, loss, cx));
            }
        }
        self.cx.report_recovery();
    }

    fn give_room(&mut self, class: Class) {
        while let Some(key) = self.awaiting_room[class as usize].front().cloned()
            && self.cx.load.has_room(class, false, self.cx.now)
        {
            self.apply(&key, |_, _| ());
            // A lock with more to send than there is room for must not keep the others waiting.
            self.awaiting_room[class as usize].to_back(&key);
        }
        if class == Class::Renewal {
            let renewals_wait = !self.awaiting_room[class as usize].is_empty();
            self.cx.load.set_renewals_wait(renewals_wait, self.cx.now);
        }
    }
}
