//! Unlocking by force. The client takes the lock from its holders and then releases it, so that a
//! request which is sent again knows whether it was the one that removed them.

use super::context::{Context, ReplyTo};
use super::ending::Ending;
use super::guard_state::Loss;
use super::lease::padded;
use super::lock::LockState;
use super::pending_op::{Caller, PendingOp};
use crate::limits;
use crate::protocol::fence::ServerFence;
use crate::protocol::reply::Reply;
use crate::protocol::request::{Mode, Op};
use crate::protocol::snapshot::Snapshot;
use crate::protocol::token::{Flags, HolderToken, Permits};

impl LockState {
    /// Removes the grant that was `seen`. With `downgraded_from`, it does so only if that grant
    /// had this fence as a writer's.
    pub(crate) fn force_unlock(
        &mut self,
        seen: &Snapshot,
        downgraded_from: Option<ServerFence>,
        caller: ReplyTo,
        cx: &mut Context,
    ) {
        let own = || seen.holds.iter().filter_map(|hold| self.holds.with_token(&hold.token));
        let downgraded_from =
            downgraded_from.filter(|&fence| own().all(|hold| hold.former_fence != Some(fence)));
        // Only a permit's release hands a semaphore on, and this one leaves room for no other.
        let all = *limits::PERMITS.end() as u32;
        let permits =
            (seen.mode == Some(Mode::Permit)).then_some(Permits { weight: all, limit: all });
        let token = cx.token(Flags { permits, ..Flags::default() }, None);
        let (version, lease) = (seen.version.clone(), padded(cx.callers_patience()));
        let op = Op::ForceUnlock { version, downgraded_from, token, lease };
        self.request_within(op, None, caller, cx);
    }

    /// Releases what `op` took with `token`. If it removed the holders, its caller waits for that.
    pub(super) fn forced(
        &mut self,
        op: &mut PendingOp,
        token: &HolderToken,
        reply: &Reply,
        cx: &mut Context,
    ) {
        let caller = match op.caller.take_if(|_| matches!(reply, Reply::Done)) {
            Some(Caller::Waits(caller)) => Some(Caller::Succeeded(caller)),
            other => other,
        };
        let release = Op::Release {
            token: token.clone(),
            has_details: false,
            confirmed: None,
            write_fence: None,
        };
        let release = PendingOp::freeing(release, cx.callers_patience(), None, cx);
        self.ops.start(PendingOp { caller, ..release });
    }

    /// Takes note that these holds were removed by force.
    pub(crate) fn evict(&mut self, removed: &Snapshot, cx: &mut Context) {
        for seen in &removed.holds {
            if let Some(id) = self.holds.with_token(&seen.token).map(|hold| hold.id) {
                let ending = Ending::Lost(Loss::Removed, "it was unlocked by force");
                self.end_hold(id, ending, None, cx);
            }
        }
        self.acquires.iter_mut().for_each(|acquire| acquire.ask_again(cx.now));
    }
}
