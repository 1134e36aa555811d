//! What a lock's state does when its server may have lost data: it reclaims its holds, repeats its
//! recent endings, and waits out the grace.

use std::time::Duration;

use super::context::Context;
use super::ending::Ending;
use super::guard_state::Loss;
use super::hold::Standing;
use super::id::{HoldId, OpId};
use super::lock::LockState;
use super::pending_op::PendingOp;
use crate::error::Error;
use crate::protocol::request::{Mode, Op};

/// A request that meets a grace is sent again when that ends, but within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) fn pause_in_grace(left: Duration) -> Duration {
    left.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

impl LockState {
    /// Takes note that the lock's server has restarted, was replaced or emptied, or that its clock
    /// has stepped forward. An idle hold is released, and every other is reclaimed.
    pub(crate) fn server_changed(&mut self, cx: &mut Context) {
        self.met_grace_at = Some(cx.now);
        self.missed_notices(cx);
        for id in self.holds.find(|hold| !hold.holders.is_empty()) {
            self.holds.update(id, cx, |hold, _| hold.standing = Standing::InDoubt);
            self.reclaim(id, cx);
        }
        for id in self.ops.find(|_| true) {
            self.ops.update(id, |op| op.retry.send_by(cx.now));
        }
    }

    /// Sends a release or a completion again, which the server may have forgotten.
    pub(crate) fn repeat(&mut self, op: Op, cx: &mut Context) {
        self.ops.start(PendingOp::repeating(op, cx));
    }

    /// Has the server confirm a hold, or in a grace write it back, unless that is under way.
    pub(super) fn reclaim(&mut self, id: HoldId, cx: &mut Context) {
        let Some(hold) = self.holds.get(id) else { return };
        self.met_grace_at = Some(cx.now);
        let is_reclaim =
            |op: OpId| self.ops.get(op).is_some_and(|op| matches!(op.op, Op::Reclaim { .. }));
        // It is among the newest, after any number of extensions.
        if !hold.ops.keys().rev().any(is_reclaim) {
            self.start_for_hold(id, hold.reclaim(cx.now), None, cx);
        }
    }

    /// Goes on with what waited for a hold that the server has again.
    pub(super) fn reclaimed(&mut self, id: HoldId, cx: &mut Context) {
        let ops = self.holds.update(id, cx, |hold, cx| {
            let standing = std::mem::replace(&mut hold.standing, Standing::Trusted);
            cx.recovery.reclaimed += u64::from(standing == Standing::InDoubt);
            hold.details.report_all_again(cx.now);
            hold.ops.keys().collect::<Vec<_>>()
        });
        for op in ops.into_iter().flatten() {
            self.ops.update(op, |op| op.retry.send_by(cx.now));
        }
    }

    /// Puts off an operation that the server will not serve in its grace.
    pub(super) fn op_met_grace(&mut self, id: OpId, left: Duration, cx: &mut Context) {
        let unsure_downgrade = self.ops.update(id, |op| {
            op.possible_runs = op.possible_runs.saturating_sub(1);
            op.retry.postpone(Error::recovering(left), cx.now + pause_in_grace(left));
            let is_downgrade = matches!(op.op, Op::Convert { to: Mode::Read, .. });
            op.hold.filter(|_| is_downgrade && op.possible_runs > 0)
        });
        // Readers may have joined it under a fence that it never heard, and would displace it.
        if let Some(hold) = unsure_downgrade.flatten() {
            let cause = "its downgrade was unanswered when the server lost its data";
            self.end_hold(hold, Ending::Lost(Loss::Removed, cause), None, cx);
        }
    }
}
