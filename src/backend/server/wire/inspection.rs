//! The replies of the scripts that only look at a lock.

use std::time::Duration;

use redis::{Value, from_redis_value};

use super::envelope::letter;
use crate::protocol::fence::checked_fence;
use crate::protocol::page::{Page, read_report};
use crate::protocol::request::{Cursor, Detail, Mode};
use crate::protocol::snapshot::{Record, SeenWaiter, Snapshot, Summary};
use crate::protocol::token::HolderToken;

type Bytes = Vec<u8>;

pub(super) fn read_page(reply: Value) -> Option<Page> {
    let [head, entries, place] = reply.into_sequence().ok()?.try_into().ok()?;
    let (version, mode, fence, clock, value, token, left, record): (
        String,
        String,
        i64,
        u64,
        Bytes,
        Bytes,
        i64,
        Value,
    ) = from_redis_value(head).ok()?;
    let (shares, details, waiters, next, share_count): (
        Vec<Value>,
        Vec<Bytes>,
        Vec<Value>,
        Value,
        usize,
    ) = from_redis_value(entries).ok()?;
    let share = |share| {
        let (token, left): (Bytes, i64) = from_redis_value(share).ok()?;
        Some((read_token(&token), millis(left)))
    };
    let waiter = |waiter| {
        let (token, mode, place): (Bytes, String, u64) = from_redis_value(waiter).ok()?;
        // Places in the queue follow the server's clock.
        let waited = clock.checked_sub(place).map(Duration::from_micros);
        Some(SeenWaiter { token: read_token(&token), mode: read_mode(&mode)?, waited })
    };
    let mode = read_mode(&mode);
    let snapshot = Snapshot {
        foreign_value: (mode.is_none() && !version.is_empty()).then_some(value),
        version,
        mode,
        waiters: waiters.into_iter().map(waiter).collect::<Option<_>>()?,
        record: read_record(record)?,
        unread_holds: share_count.saturating_sub(shares.len()),
        place: unless_empty(place)?,
        ..Snapshot::default()
    };
    Some(Page {
        snapshot,
        fence: checked_fence(fence),
        clock,
        key: (read_token(&token), millis(left)),
        shares: shares.into_iter().map(share).collect::<Option<_>>()?,
        details,
        next: unless_empty(next)?.map(|(set, score, member)| Cursor { set, score, member }),
    })
}

/// Gives `Some(None)` if the lock is free.
pub(super) fn read_summary(reply: Value) -> Option<Option<Summary>> {
    let summary = |(mode, writer, weight, members): (String, Bytes, u64, Vec<Bytes>)| {
        let mut details = read_report(&members).into_iter().flat_map(|report| report.details);
        let leader = details.find(Detail::is_leader);
        Summary { mode: read_mode(&mode), writer: read_token(&writer), weight, leader }
    };
    Some(unless_empty(reply)?.map(summary))
}

/// Gives `Some(None)` if there is no record.
pub(super) fn read_record(reply: Value) -> Option<Option<Record>> {
    let Some((fence, age, left, token)) = unless_empty::<(u64, i64, i64, Bytes)>(reply)? else {
        return Some(None);
    };
    let (token, fence) = (read_token(&token), checked_fence(fence)?);
    Some(Some(Record { token, fence, age: millis(age)?, left: millis(left)? }))
}

/// Gives `None` for a malformed reply, and `Some(None)` for an empty list.
fn unless_empty<T: redis::FromRedisValue>(reply: Value) -> Option<Option<T>> {
    if reply.as_sequence()?.is_empty() {
        Some(None)
    } else {
        from_redis_value(reply).ok().map(Some)
    }
}

fn read_mode(text: &str) -> Option<Mode> {
    [Mode::Read, Mode::Write, Mode::Permit].into_iter().find(|&mode| letter(mode) == text)
}

fn read_token(bytes: &[u8]) -> HolderToken {
    HolderToken::new(&String::from_utf8_lossy(bytes))
}

pub(super) fn millis(count: i64) -> Option<Duration> {
    u64::try_from(count).ok().map(Duration::from_millis)
}
