//! The holds of a client that has closed, whose release waits until the work under them has ended.

use std::sync::Arc;

use super::context::Context;
use super::ending::Ending;
use super::guard_state::GuardState;
use super::hold::Hold;
use super::id::HoldId;
use super::lock::LockState;

impl LockState {
    /// Marks a hold's guards lost, and releases it unless one of them has work running.
    pub(super) fn shut_down(&mut self, id: HoldId, cx: &mut Context) {
        let holders = self.holds.get(id).into_iter().flat_map(|hold| hold.holders.iter());
        let guards: Vec<_> = holders.map(|holder| holder.guard.clone()).collect();
        let Some(hold) = self.take_hold(id, &Ending::Shutdown, cx).map(Arc::new) else { return };
        // Work announces itself and then checks its guard, so this looks only after the loss.
        for guard in guards.iter().filter(|guard| guard.has_work()) {
            self.withheld.insert(guard.rank, hold.clone());
            cx.awaited_work += 1;
        }
        self.release_if_last(hold, cx);
    }

    /// Takes note that the work under a guard which has ended is over too.
    pub(crate) fn work_ended(&mut self, guard: &GuardState, cx: &mut Context) {
        if let Some(hold) = self.withheld.remove(&guard.rank) {
            cx.awaited_work -= 1;
            self.release_if_last(hold, cx);
        }
    }

    fn release_if_last(&mut self, hold: Arc<Hold>, cx: &mut Context) {
        if let Some(hold) = Arc::into_inner(hold) {
            self.tell_server(hold, Ending::Shutdown, None, cx);
        }
    }
}
