//! The backend of a client with no server.
//!
//! A lock's state already keeps the client's tasks apart, and there are no other clients, so this
//! grants whatever it is asked. It remembers only what outlives a guard.

use std::time::{Duration, Instant, UNIX_EPOCH};

use ahash::AHashMap;
use async_trait::async_trait;

use super::{Backend, Capabilities, RunOn, Writes};
use crate::clock::Clock;
use crate::error::Result;
use crate::protocol::fence::{FENCE_LIMIT, ServerFence};
use crate::protocol::keys::Key;
use crate::protocol::reply::{Busy, Demand, Outcome, Reply};
use crate::protocol::request::{ArrayAction, Grant, Mode, Op, RecordAction, Request, Transfer};
use crate::protocol::snapshot::{Record, SeenHold, Snapshot};
use crate::protocol::token::HolderToken;
use crate::sync::Mutex;

#[derive(Default)]
pub(crate) struct Memory(Mutex<State>);

#[derive(Default)]
struct State {
    last_fence: ServerFence,
    /// Holds that no guard has, because they were detached or left to run out.
    unguarded: Expiring<Grant>,
    /// With when each was written, and until when its job counts as done.
    records: Expiring<(Grant, Instant, Instant)>,
    /// With the removals that were prepared since each was last used.
    arrays: AHashMap<Key, (u32, Vec<u64>)>,
}

impl State {
    fn serve(&mut self, Request { key, op, .. }: &Request, now: Instant) -> Reply {
        let unguarded = self.unguarded.get(key, now);
        let has =
            |token: &HolderToken| unguarded.as_ref().is_some_and(|(it, _)| it.token == *token);
        match op {
            Op::Acquire { .. } | Op::Convert { .. } => match unguarded {
                Some((_, ends)) => {
                    Reply::Busy(Busy { ask_in: Some(ends - now), ..Busy::default() })
                }
                None => Reply::Granted(self.next_fence(), Demand::None, 0),
            },
            Op::Release { token, .. } => {
                self.unguarded.remove_if(key, has(token));
                Reply::Done
            }
            Op::ReleaseTicket { token }
            | Op::Transfer { grant: Grant { token, .. }, purpose: Transfer::Resume, .. } => {
                if self.unguarded.remove_if(key, has(token)) { Reply::Done } else { Reply::NotHeld }
            }
            Op::Transfer { grant, purpose: Transfer::Renew, .. } if !has(&grant.token) => {
                Reply::NotHeld
            }
            Op::Transfer { grant, to, lease, .. } => {
                let ends = unguarded.map_or(now, |(_, ends)| ends).max(now + *lease);
                self.unguarded.insert(key, Grant { token: to.clone(), ..grant.clone() }, ends, now);
                Reply::Done
            }
            Op::Renew { .. }
            | Op::Reclaim { .. }
            | Op::Roster { .. }
            | Op::RaiseFence { .. }
            | Op::Describe { .. } => Reply::Done,
            Op::Complete { grant, remember, retention, .. } => {
                let record = (grant.clone(), now, now + *remember);
                self.records.insert(key, record, now + *retention.max(remember), now);
                Reply::Confirmed(0)
            }
            Op::Execute { .. } => Reply::NotHeld,
            Op::Record { action, known, .. } => {
                let record = self.record(key, now);
                let is_known = record.as_ref().map(|record| record.fence) == *known;
                self.records.remove_if(key, *action == RecordAction::Remove && is_known);
                Reply::Record(record)
            }
            Op::Inspect | Op::ReadPage { .. } | Op::Glance { .. } | Op::Peek { .. } => {
                Reply::Seen(Box::new(Snapshot {
                    mode: unguarded.is_some().then_some(Mode::Write),
                    holds: unguarded
                        .map(|(grant, ends)| seen(grant, ends - now))
                        .into_iter()
                        .collect(),
                    record: self.record(key, now),
                    ..Snapshot::default()
                }))
            }
            // The client knows every downgrade here, and has found none from that fence.
            Op::ForceUnlock { downgraded_from: Some(_), .. } => Reply::Outdated,
            Op::ForceUnlock { .. } => {
                self.unguarded.remove_if(key, true);
                Reply::Done
            }
            &Op::Array { action, count } => Reply::Count(self.use_array(key, action, count)),
        }
    }

    fn use_array(&mut self, key: &Key, action: ArrayAction, count: u32) -> u32 {
        if action == ArrayAction::Open {
            self.arrays.entry(key.clone()).or_insert((count, Vec::new()));
        }
        let Some((found, removals)) = self.arrays.get_mut(key) else { return 0 };
        match action {
            ArrayAction::Open if *found == count => removals.clear(),
            ArrayAction::Prepare(removal) if *found == count => removals.push(removal),
            ArrayAction::Remove(removal) if removals.contains(&removal) => {
                self.arrays.remove(key);
                return 0;
            }
            _ => {}
        }
        *found
    }

    /// Follows the wall clock as on a server, so that fences keep rising after a restart.
    fn next_fence(&mut self) -> ServerFence {
        let clock = UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64);
        self.last_fence = clock.min(FENCE_LIMIT / 2).max(self.last_fence + 1);
        self.last_fence
    }

    fn record(&self, key: &Key, now: Instant) -> Option<Record> {
        let ((Grant { token, fence, .. }, written, ends), _) = self.records.get(key, now)?;
        Some(Record { token, fence, age: now - written, left: ends - now })
    }
}

fn seen(Grant { token, fence, .. }: Grant, left: Duration) -> SeenHold {
    SeenHold { token, fence: Some(fence), lease_left: Some(left), held_for: None, details: None }
}

/// A map whose entries end by themselves.
struct Expiring<T> {
    entries: AHashMap<Key, (T, Instant)>,
    /// The number of entries at which the expired are next cleared out.
    sweep_at: usize,
}

impl<T> Default for Expiring<T> {
    fn default() -> Self {
        Self { entries: AHashMap::new(), sweep_at: 0 }
    }
}

impl<T: Clone> Expiring<T> {
    fn get(&self, key: &Key, now: Instant) -> Option<(T, Instant)> {
        self.entries.get(key).filter(|(_, ends)| now < *ends).cloned()
    }

    fn insert(&mut self, key: &Key, value: T, ends: Instant, now: Instant) {
        if self.entries.len() >= self.sweep_at {
            self.entries.retain(|_, (_, ends)| now < *ends);
            self.sweep_at = self.entries.len() * 2;
        }
        self.entries.insert(key.clone(), (value, ends));
    }

    /// Returns whether it removed an entry.
    fn remove_if(&mut self, key: &Key, condition: bool) -> bool {
        condition && self.entries.remove(key).is_some()
    }
}

#[async_trait]
impl Backend for Memory {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            clock: Clock::Tokio,
            needs_renewal: false,
            has_queue: false,
            can_recall: false,
            writes: Writes::Unsupported(
                "a client in process has no data to run commands on, but a `testing::Server` has",
            ),
            ..Capabilities::ONE_PRIMARY
        }
    }

    async fn call(&self, requests: &[Request], _: RunOn) -> Vec<Outcome> {
        self.call_now(requests).unwrap_or_default()
    }

    fn call_now(&self, requests: &[Request]) -> Option<Vec<Outcome>> {
        let mut state = self.0.lock();
        Some(requests.iter().map(|request| Ok(state.serve(request, request.sent))).collect())
    }

    async fn scan(&self) -> Result<Vec<Key>> {
        Ok(self.0.lock().unguarded.entries.keys().cloned().collect())
    }
}
