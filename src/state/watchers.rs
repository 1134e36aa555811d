//! The tasks that wait for a job to be completed, and the looks at its record that they share.
//!
//! A watcher is only woken, and then reads the record itself: a look that left before it began could
//! show a record that has since been forgotten.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::context::{Context, ReplyTo};
use super::id::{Rank, Serial};
use super::pending_op::{PendingOp, Purpose};
use super::pending_ops::PendingOps;
use crate::clock::is_due;
use crate::error::Result;
use crate::protocol::fence::ServerFence;
use crate::protocol::reply::{Outcome, Reply};
use crate::protocol::request::{Op, RecordAction};

const POLL: Duration = Duration::from_millis(250);

/// How a task hears of a completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Watch {
    /// It also waits for the lock, and a completion tells the whole queue.
    InQueue,
    Polling,
}

/// The fence of the record that a watcher does not count, and its rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WatcherId(Option<ServerFence>, Rank);

#[derive(Debug, Default)]
pub(super) struct Watchers {
    all: BTreeMap<WatcherId, (Watch, ReplyTo)>,
    polling: u32,
    last_poll: Option<Instant>,
}

impl Watchers {
    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// A backend with no queue has no other clients, whose completions a poll could find.
    pub(super) fn poll_at(&self, cx: &Context) -> Option<Instant> {
        let is_needed = self.polling > 0 && cx.config.backend.has_queue;
        self.last_poll.filter(|_| is_needed).map(|last| last + POLL)
    }

    pub(super) fn tell_all(&mut self, result: &Result<Reply>, cx: &mut Context) {
        let ids = self.all.keys().copied().collect();
        self.tell(ids, result, cx);
    }

    fn tell(&mut self, ids: Vec<WatcherId>, result: &Result<Reply>, cx: &mut Context) {
        ids.into_iter().for_each(|id| cx.reply(self.remove(id), result.clone()));
    }

    pub(super) fn remove(&mut self, id: WatcherId) -> Option<ReplyTo> {
        let (watch, caller) = self.all.remove(&id)?;
        self.polling -= u32::from(watch == Watch::Polling);
        Some(caller)
    }

    /// Wakes those that a request's outcome gives a reason to read the record.
    pub(super) fn answered(&mut self, op: &Op, outcome: &Outcome, cx: &mut Context) {
        let fence = match (op, outcome) {
            (_, Ok(Reply::Record(Some(record)))) => Some(record.fence),
            (Op::Complete { grant, .. }, Ok(Reply::Confirmed(_))) => Some(grant.fence),
            // Their own reads then wait out the outage, or report it.
            (Op::Record { .. }, Err(_)) if self.polling > 0 => {
                return self.tell_all(&Ok(Reply::Done), cx);
            }
            _ => return,
        };
        let below = self.all.range(..WatcherId(fence, Rank::new(0)));
        let above = self.all.range(WatcherId(fence, Rank::LAST)..);
        let ids = below.chain(above).map(|(&id, _)| id).collect();
        self.tell(ids, &Ok(Reply::Done), cx);
    }

    pub(super) fn add(
        &mut self,
        outdated: Option<ServerFence>,
        watch: Watch,
        caller: ReplyTo,
        cx: &mut Context,
    ) -> WatcherId {
        let id = WatcherId(outdated, cx.next());
        if self.polling == 0 {
            self.last_poll = Some(cx.now);
        }
        self.polling += u32::from(watch == Watch::Polling);
        self.all.insert(id, (watch, caller));
        id
    }

    /// Looks at the record if a poll is due, and returns whether one was.
    pub(super) fn poll(&mut self, ops: &mut PendingOps, cx: &mut Context) -> bool {
        let is_due = is_due(self.poll_at(cx), cx.now);
        if is_due {
            self.last_poll = Some(cx.now);
            self.look(ops, cx);
        }
        is_due
    }

    /// Reads the record on behalf of the watchers, if there are any.
    pub(super) fn look(&self, ops: &mut PendingOps, cx: &mut Context) {
        if !self.is_empty() {
            let (action, retention) = (RecordAction::Read, Duration::ZERO);
            let op = PendingOp::new(Op::Record { action, known: None, retention }, None, cx);
            ops.start(PendingOp { purpose: Purpose::Call(cx.now + POLL), ..op });
        }
    }
}
