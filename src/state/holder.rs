//! The guards of one hold.

use std::sync::Arc;
use std::time::Instant;

use super::context::{Context, Members};
use super::guard_state::{GuardState, Loss};
use super::id::{HolderId, Serial};
use super::maps::SmallMap;
use crate::owner::{Owner, RequestId};
use crate::protocol::request::{Detail, Mode};

/// One guard's part in a hold.
#[derive(Debug)]
pub(super) struct LocalHolder {
    pub guard: Arc<GuardState>,
    pub mode: Mode,
    pub owner: Option<Owner>,
    pub request_id: Option<RequestId>,
    pub since: Instant,
    pub group: Group,
    pub tenure: Tenure,
    /// Whether `inspect` lists it. Nested guards with the same request id show as one.
    pub is_shown: bool,
    /// With this, it needs renewals only until the hold is known to last so long.
    pub needs_until: Option<Instant>,
}

/// A guard's bearing on the end of its hold's lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tenure {
    /// It found the hold with no guard, so any cap is its own.
    First,
    Joined,
    /// It is nested in a fixed lease, which is renewed for as long as this guard lives.
    Renewing,
}

/// A guard's part in a `lock_many`.
#[derive(Debug)]
pub(super) enum Group {
    None,
    /// The other members are awaited, and until then its fixed lease or cap does not end.
    Forming,
    /// Its loss releases the other members.
    Formed(Members),
}

impl LocalHolder {
    pub(super) fn end(self, loss: Option<Loss>, cx: &mut Context) {
        self.guard.end(cx.now, loss);
        cx.effects.wakes.push(self.guard);
        if let (Group::Formed(members), Some(loss)) = (self.group, loss) {
            cx.effects.broken.push((members, loss));
        }
    }

    pub(super) fn detail(&self, id: HolderId) -> Detail {
        Detail::Guard { serial: id.serial(), request_id: self.request_id.clone() }
    }
}

/// In the order of their admission.
#[derive(Debug, Default)]
pub(super) struct Holders {
    all: SmallMap<HolderId, LocalHolder>,
    writers: usize,
}

impl Holders {
    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn writers(&self) -> usize {
        self.writers
    }

    pub(super) fn get(&self, id: HolderId) -> Option<&LocalHolder> {
        self.all.get(id)
    }

    /// A holder's mode is changed through [`set_first_mode`](Self::set_first_mode).
    pub(super) fn get_mut(&mut self, id: HolderId) -> Option<&mut LocalHolder> {
        self.all.get_mut(id)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &LocalHolder> {
        self.all.values()
    }

    /// Those that `inspect` lists, of the ones that came after `last`.
    pub(super) fn shown_after(
        &self,
        last: Option<HolderId>,
    ) -> impl Iterator<Item = (HolderId, &LocalHolder)> {
        let next = HolderId::new(last.map_or(0, |last| last.serial() + 1));
        self.all.from(next).filter(|(_, holder)| holder.is_shown)
    }

    pub(super) fn insert(&mut self, id: HolderId, holder: LocalHolder) {
        self.writers += usize::from(holder.mode == Mode::Write);
        self.all.insert(id, holder);
    }

    pub(super) fn remove(&mut self, id: HolderId) -> Option<LocalHolder> {
        let holder = self.all.remove(id)?;
        self.writers -= usize::from(holder.mode == Mode::Write);
        Some(holder)
    }

    /// Returns the first holder, if its mode was another.
    pub(super) fn set_first_mode(&mut self, mode: Mode) -> Option<&LocalHolder> {
        let (id, _) = self.all.first().filter(|(_, first)| first.mode != mode)?;
        let holder = self.remove(id)?;
        self.insert(id, LocalHolder { mode, ..holder });
        self.get(id)
    }

    pub(super) fn into_iter(self) -> impl Iterator<Item = LocalHolder> {
        self.all.into_values()
    }
}
