//! Reads a crowded lock in steps, between which the server serves others.

use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::protocol::id::RequestNumber;
use crate::protocol::keys::Key;
use crate::protocol::page::Page;
use crate::protocol::reply::{Outcome, Reply};
use crate::protocol::request::{Cursor, Op, Request};
use crate::protocol::snapshot::Snapshot;

/// A renewal moves a share to the end of its set, so a slow reader might never get there. It
/// goes on to the next set once it has read this many times as many shares as there were.
const MOST_ROUNDS: usize = 4;

/// Sends each step once, and the next when that is answered.
pub(super) async fn read<F: Future<Output = Vec<Outcome>>>(
    key: &Key,
    clock: Clock,
    call: impl Fn(Request) -> F,
) -> Result<Snapshot> {
    let step = |after| {
        call(Request {
            id: RequestNumber(0),
            key: key.clone(),
            op: Op::ReadPage { after },
            sent: clock.now(),
            stale_after: None,
            is_urgent: false,
        })
    };
    let mut whole = page_of(step(None).await)?;
    let version = whole.snapshot.version.clone();
    let mut shares_left = (whole.shares.len() + whole.snapshot.unread_holds) * MOST_ROUNDS;
    while let Some(mut cursor) = whole.next.take() {
        if cursor.set == Cursor::SHARES && shares_left == 0 {
            cursor = Cursor { set: Cursor::SHARES + 1, score: 0, member: Vec::new() };
        }
        let page = page_of(step(Some(cursor)).await)?;
        let is_same_grant = page.snapshot.version == version;
        shares_left = if is_same_grant { shares_left.saturating_sub(page.shares.len()) } else { 0 };
        whole.append(page);
    }
    Ok(Snapshot { unread_holds: 0, ..whole.into_snapshot() })
}

fn page_of(mut outcomes: Vec<Outcome>) -> Result<Page> {
    match outcomes.pop() {
        Some(Ok(Reply::Page(page))) => Ok(*page),
        Some(Err(failure)) => Err(failure.error),
        _ => Err(Error::silence()),
    }
}
