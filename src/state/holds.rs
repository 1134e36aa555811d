//! All that a client holds of one lock: one exclusive hold, any number of shares, or a stand-in
//! that it took while the server was away.

use std::collections::HashMap;
use std::hash::BuildHasherDefault;
use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;

use super::context::Context;
use super::guard_state::{GuardState, Loss, Place, SharedValidity, Validity};
use super::hold::{Hold, Standing};
use super::holder::LocalHolder;
use super::id::{HoldId, HolderId};
use super::maps::TimedMap;
use super::spec::HoldSpec;
use super::wait_queue::Waiter;
use crate::clock::FOREVER;
use crate::owner::{Owner, RequestId};
use crate::protocol::request::Mode;
use crate::protocol::token::HolderToken;

/// How many holds of one client may linger with no guard. Each costs a look every half second.
const MOST_IDLE_HOLDS: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Holds {
    /// Boxed, since a hold is nearly as large as all the rest of a lock's state, and is moved often.
    holds: TimedMap<HoldId, Box<Hold>>,
    totals: Totals,
    /// By [`Owner::identity`].
    owners: HashMap<usize, Ownership, BuildHasherDefault<ahash::AHasher>>,
    /// A hold that the server knows nothing of.
    stand_in: Option<Arc<GuardState>>,
    /// The last time at which a hold ended.
    pub ended_at: Option<Instant>,
}

/// What one owner holds.
#[derive(Debug)]
struct Ownership {
    hold: HoldId,
    fence: i64,
    guards: usize,
    /// That of its first guard.
    request_id: Option<RequestId>,
    /// Its guards that show as that one, and some that have gone.
    hidden: Vec<HolderId>,
}

/// Sums over the holds, so that no question needs a walk through them. A hold is taken out of them
/// before each change, and added again after it.
#[derive(Debug, Default)]
struct Totals {
    /// Guards, by [`Mode`]. Permits count by their weight.
    guards: [u64; 3],
    /// The holds that have no guard.
    unused: SmallVec<[HoldId; 2]>,
}

impl Totals {
    fn of(hold: &Hold) -> [u64; 3] {
        let (all, writers) = (hold.holders.len() as u64, hold.holders.writers() as u64);
        match hold.spec.permits {
            Some(_) => [0, 0, all * hold.spec.weight()],
            None => [all - writers, writers, 0],
        }
    }

    fn add(&mut self, hold: &Hold, cx: &mut Context) {
        self.guards.iter_mut().zip(Self::of(hold)).for_each(|(total, part)| *total += part);
        if hold.holders.is_empty() {
            self.unused.push(hold.id);
        }
        cx.idle_holds += usize::from(hold.phase.is_idle());
        cx.recovery.holds += 1;
        cx.recovery.in_doubt += usize::from(hold.standing == Standing::InDoubt);
    }

    fn subtract(&mut self, hold: &Hold, cx: &mut Context) {
        self.guards.iter_mut().zip(Self::of(hold)).for_each(|(total, part)| *total -= part);
        if hold.holders.is_empty() {
            self.unused.retain(|other| *other != hold.id);
        }
        cx.idle_holds -= usize::from(hold.phase.is_idle());
        cx.recovery.holds -= 1;
        cx.recovery.in_doubt -= usize::from(hold.standing == Standing::InDoubt);
    }
}

impl Holds {
    pub(super) fn is_empty(&self) -> bool {
        self.holds.is_empty() && self.stand_in.is_none()
    }

    pub(super) fn get(&self, id: HoldId) -> Option<&Hold> {
        self.holds.get(id).map(Box::as_ref)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Hold> {
        self.holds.values().map(Box::as_ref)
    }

    /// The ids of those that `chosen` picks. It looks at all, so it is for rare events.
    pub(super) fn find(&self, chosen: impl Fn(&Hold) -> bool) -> Vec<HoldId> {
        self.iter().filter(|hold| chosen(hold)).map(|hold| hold.id).collect()
    }

    pub(super) fn newest(&self) -> Option<&Hold> {
        self.holds.last().map(Box::as_ref)
    }

    pub(super) fn with_token(&self, token: &HolderToken) -> Option<&Hold> {
        self.get(HoldId::of(token)).filter(|hold| hold.grant.token == *token)
    }

    /// The hold that an owner has, and the fence of its guards.
    pub(super) fn of_owner(&self, owner: &Owner) -> Option<(&Hold, i64)> {
        let owned = self.owners.get(&owner.identity())?;
        Some((self.get(owned.hold)?, owned.fence))
    }

    /// Those that have no guard.
    pub(super) fn unused(&self) -> impl Iterator<Item = &Hold> {
        self.totals.unused.iter().filter_map(|&id| self.get(id))
    }

    pub(super) fn has_stand_in(&self) -> bool {
        self.stand_in.is_some()
    }

    /// How many guards read or write.
    pub(super) fn guards(&self) -> u64 {
        self.total(Mode::Read) + self.total(Mode::Write)
    }

    /// How much of a semaphore's `limit` this client's guards leave.
    pub(super) fn room_within(&self, limit: u64) -> u64 {
        let is_a_lock = self.guards() > 0 || self.has_stand_in();
        if is_a_lock { 0 } else { limit.saturating_sub(self.total(Mode::Permit)) }
    }

    /// Whether a guard of this client keeps out a task that needs `spec`.
    pub(super) fn exclude(&self, spec: &HoldSpec) -> bool {
        match spec.mode {
            Mode::Permit => self.room_within(spec.limit()) < spec.weight(),
            mode => self.has_stand_in() || self.conflict_with(mode),
        }
    }

    /// The holds that cannot stand beside a grant in `mode`.
    pub(super) fn disproved_by(&self, mode: Mode) -> Vec<HoldId> {
        if !self.conflict_with(mode) && self.totals.unused.is_empty() {
            return Vec::new();
        }
        self.find(|hold| match (hold.grant.mode, mode) {
            (Mode::Write, Mode::Read) => hold.holders.writers() > 0,
            (held, mode) => held != mode || mode == Mode::Write,
        })
    }

    /// A hold that a waiter whom no guard excludes can have, with no word to the server.
    pub(super) fn passable_to(&self, waiter: &Waiter, cx: &Context) -> Option<HoldId> {
        let mut candidates = self.unused().chain(self.newest());
        candidates.find(|hold| hold.can_pass_to(waiter, cx)).map(|hold| hold.id)
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.holds.next_timer()
    }

    /// A hold with something due, which must then be updated or removed.
    pub(super) fn pop_due(&mut self, now: Instant) -> Option<HoldId> {
        self.holds.pop_due(now)
    }

    pub(super) fn insert(&mut self, hold: Hold, cx: &mut Context) {
        self.totals.add(&hold, cx);
        let timer = hold.next_deadline(cx);
        self.holds.insert(hold.id, Box::new(hold), timer);
    }

    /// Changes a hold. Guards come and go through the methods below, which keep track of owners.
    pub(super) fn update<R>(
        &mut self,
        id: HoldId,
        cx: &mut Context,
        change: impl FnOnce(&mut Hold, &mut Context) -> R,
    ) -> Option<R> {
        self.holds.update(id, |hold| {
            self.totals.subtract(hold, cx);
            let result = change(hold, cx);
            self.totals.add(hold, cx);
            (result, hold.next_deadline(cx))
        })
    }

    /// Makes a waiter one of a hold's guards, with the hold's next fence unless one is given.
    pub(super) fn admit(
        &mut self,
        id: HoldId,
        waiter: Box<Waiter>,
        fence: Option<i64>,
        cx: &mut Context,
    ) {
        let owner = waiter.spec.owner.as_ref().map(|it| (it.identity(), &waiter.spec.request_id));
        let owner = owner.map(|(identity, request_id)| (identity, request_id.clone()));
        let is_shown = owner.as_ref().is_none_or(|(identity, request_id)| {
            self.owners.get(identity).is_none_or(|outer| outer.request_id != *request_id)
        });
        let admitted = self.update(id, cx, |hold, cx| {
            let fence = fence.unwrap_or_else(|| hold.next_fence(waiter.spec.hold.mode));
            (hold.add_holder(*waiter, fence, is_shown, cx), fence)
        });
        if let (Some((holder, fence)), Some((identity, request_id))) = (admitted, owner) {
            let new = Ownership { hold: id, fence, guards: 0, request_id, hidden: Vec::new() };
            let owned = self.owners.entry(identity).or_insert(new);
            (owned.fence, owned.guards) = (fence, owned.guards + 1);
            owned.hidden.extend((!is_shown).then_some(holder));
        }
    }

    pub(super) fn remove_holder(&mut self, place: Place, cx: &mut Context) -> Option<LocalHolder> {
        let holder = self.update(place.hold, cx, |it, cx| it.remove_holder(place.holder, cx))??;
        if let Some(owner) = holder.owner.as_ref().map(Owner::identity)
            && let Some(mut owned) = self.owners.remove(&owner).filter(|owned| owned.guards > 1)
        {
            owned.guards -= 1;
            self.update(place.hold, cx, |hold, cx| {
                if holder.is_shown && holder.request_id == owned.request_id {
                    while owned.hidden.pop().is_some_and(|next| !hold.show(next, cx.now)) {}
                } else if owned.hidden.len() > 2 * owned.guards {
                    owned.hidden.retain(|&id| hold.holders.get(id).is_some());
                }
            });
            self.owners.insert(owner, owned);
        }
        Some(holder)
    }

    /// Turns a hold's first guard into a reader, or into a writer with a new fence.
    pub(super) fn set_mode(&mut self, id: HoldId, mode: Mode, cx: &mut Context) {
        let upgraded = self.update(id, cx, |hold, _| {
            let owner = hold.holders.set_first_mode(mode)?.owner.as_ref().map(Owner::identity);
            owner.zip((mode == Mode::Write).then(|| hold.next_fence(mode)))
        });
        if let Some((owner, fence)) = upgraded.flatten() {
            self.owners.entry(owner).and_modify(|owned| owned.fence = fence);
        }
    }

    /// Lets a hold with no guard linger, if it may. Returns whether it does.
    pub(super) fn keep_idle(&mut self, id: HoldId, cx: &mut Context) -> bool {
        let may =
            cx.idle_holds < MOST_IDLE_HOLDS && self.get(id).is_some_and(|it| it.phase.lingers());
        if may {
            self.update(id, cx, |hold, cx| {
                hold.phase.linger_mut().map(|linger| linger.idle_since = Some(cx.now))
            });
        }
        may
    }

    /// Takes a hold out, and ends its guards: with `loss`, or as given up.
    pub(super) fn remove(
        &mut self,
        id: HoldId,
        loss: Option<Loss>,
        cx: &mut Context,
    ) -> Option<Hold> {
        let mut hold = *self.holds.remove(id)?;
        self.totals.subtract(&hold, cx);
        for holder in std::mem::take(&mut hold.holders).into_iter() {
            holder.owner.as_ref().map(|owner| self.owners.remove(&owner.identity()));
            holder.end(loss, cx);
        }
        self.ended_at = Some(cx.now);
        Some(hold)
    }

    pub(super) fn admit_stand_in(&mut self, waiter: Waiter, cx: &mut Context) {
        let validity =
            Validity { deadline: cx.now + FOREVER, horizon: FOREVER, loss: Loss::Expired };
        waiter.guard.admit(0, SharedValidity::new(validity), None);
        cx.effects.wakes.push(waiter.guard.clone());
        self.stand_in = Some(waiter.guard);
    }

    /// Ends the stand-in, if there is one and `chosen` picks it.
    pub(super) fn end_stand_in(&mut self, chosen: impl Fn(&GuardState) -> bool, cx: &mut Context) {
        if let Some(guard) = self.stand_in.take_if(|guard| chosen(guard)) {
            guard.end(cx.now, None);
            cx.effects.wakes.push(guard);
            self.ended_at = Some(cx.now);
        }
    }

    fn total(&self, mode: Mode) -> u64 {
        self.totals.guards[mode as usize]
    }

    fn conflict_with(&self, mode: Mode) -> bool {
        let other = |other| mode != other && self.total(other) > 0;
        self.total(Mode::Write) > 0 || other(Mode::Read) || other(Mode::Permit)
    }
}
