//! How a waiter becomes a guard.

use super::context::Context;
use super::ending::Ending;
use super::guard_state::Loss;
use super::hold::Hold;
use super::id::HoldId;
use super::lock::LockState;
use super::spec::HoldSpec;
use super::wait_queue::{Lane, Waiter};
use crate::error::{Error, ErrorKind};
use crate::protocol::request::Mode;

impl LockState {
    /// Admits the head of the wait queue, if that needs no word to the server.
    pub(super) fn admit_first_waiter(&mut self, cx: &mut Context) -> bool {
        let Some(first) = self.queue.first().filter(|it| !self.holds.exclude(&it.spec.hold)) else {
            return false;
        };
        let hold = match first.lane {
            Lane::Local => None,
            Lane::Server => match self.holds.passable_to(first, cx) {
                None => return false,
                hold => hold,
            },
        };
        match (self.queue.remove(first.rank()), hold) {
            (Some(waiter), Some(hold)) => self.admit(hold, waiter, None, cx),
            (Some(waiter), None) => self.holds.admit_stand_in(*waiter, cx),
            (None, _) => return false,
        }
        true
    }

    /// Makes a waiter a guard of a hold, and with it the other waiters of its owner.
    pub(super) fn admit(
        &mut self,
        hold: HoldId,
        waiter: Box<Waiter>,
        fence: Option<i64>,
        cx: &mut Context,
    ) {
        let owner = waiter.spec.owner.clone();
        self.holds.admit(hold, waiter, fence, cx);
        while let Some(owner) = &owner
            && self.holds.of_owner(owner).is_some()
            && let Some(sibling) = self.queue.pop_of(owner)
        {
            self.nest_or_queue(sibling, cx);
        }
    }

    /// Lets a waiter into the hold that its owner has, if any. Returns whether its owner had none.
    pub(super) fn nest_or_queue(&mut self, waiter: Box<Waiter>, cx: &mut Context) -> bool {
        let Some((hold, fence)) = waiter.owner().and_then(|it| self.holds.of_owner(it)) else {
            self.queue.push(waiter);
            return true;
        };
        let (id, HoldSpec { mode, options, .. }) = (hold.id, waiter.spec.hold);
        // A writer excludes strangers, so any writer of this hold is the owner's.
        if mode == Mode::Write && hold.holders.writers() == 0 {
            let cause = "its owner holds it for reading, and would wait for itself";
            waiter.deny(Error::new(ErrorKind::Deadlock, cause).into(), cx);
        } else if self.holds.update(id, cx, |hold, cx| hold.cover(&options, cx)) == Some(true) {
            self.holds.admit(id, waiter, Some(fence), cx);
        } else {
            self.end_hold(id, Ending::Lost(Loss::Expired, "its lease ran out"), None, cx);
            self.queue.push(waiter);
        }
        false
    }

    /// Adds a hold that the server granted, which proves that any in conflict with it are gone.
    pub(super) fn install(&mut self, hold: Hold, cx: &mut Context) {
        for id in self.holds.disproved_by(hold.grant.mode) {
            self.end_hold(id, Ending::DISPLACED, None, cx);
        }
        self.holds.insert(hold, cx);
    }
}
