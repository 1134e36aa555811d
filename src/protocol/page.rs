//! What one step of `lua/inspect.lua` reads, and how steps add up to a [`Snapshot`].

use std::time::Duration;

use ahash::{AHashMap, AHashSet};

use super::fence::ServerFence;
use super::grace::ServerTime;
use super::request::{Cursor, Detail, Mode};
use super::snapshot::{SeenHold, Snapshot};
use super::token::HolderToken;

/// A busy counter runs a little ahead of the clock, and a quorum's clocks differ a little.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub(crate) struct Page {
    /// All but the holds, which are made of the fields below.
    pub snapshot: Snapshot,
    pub fence: Option<ServerFence>,
    pub clock: ServerTime,
    /// The token in the lock's key, and how long that key lasts.
    pub key: (HolderToken, Option<Duration>),
    pub shares: Vec<(HolderToken, Option<Duration>)>,
    /// The members that `lua/lib/details.lua` describes, in the order of their set.
    pub details: Vec<Vec<u8>>,
    /// Where the next step starts, unless this is the last.
    pub next: Option<Cursor>,
}

impl Page {
    /// Adds the next step's. Holders of a later grant are left out.
    pub(crate) fn append(&mut self, next: Self) {
        if next.snapshot.version == self.snapshot.version {
            self.shares.extend(next.shares);
            self.details.extend(next.details);
        }
        self.snapshot.waiters.extend(next.snapshot.waiters);
        (self.clock, self.next) = (next.clock, next.next);
    }

    pub(crate) fn into_snapshot(self) -> Snapshot {
        let Self { mut snapshot, fence, clock, key, mut shares, details, next } = self;
        // Fences follow the server's clock.
        let since = |instant: ServerTime| Some(Duration::from_micros(clock.checked_sub(instant)?));
        let ahead = fence.and_then(|fence| fence.checked_sub(clock)).map(Duration::from_micros);
        let fence_age = match ahead {
            Some(ahead) => (ahead <= CLOCK_TOLERANCE).then_some(Duration::ZERO),
            None => fence.and_then(since),
        };
        // A key whose shares were evicted still keeps writers out, so it shows as a holder too.
        if shares.is_empty() && !snapshot.version.is_empty() {
            shares.push(key.clone());
        }
        let mut reports: AHashMap<_, _> = details
            .chunk_by(|one, other| split_score(one).0 == split_score(other).0)
            .filter_map(read_report)
            .map(|report| (report.token.clone(), report))
            .collect();
        let mut listed = AHashSet::new();
        for (token, lease_left) in shares.into_iter().filter(|it| listed.insert(it.0.clone())) {
            let (granted, details) =
                reports.remove(&token).map(|it| (it.granted, it.details)).unzip();
            // Readers share the fence of the first of them, so it tells only that one's age.
            let held_for = fence_age.filter(|_| token == key.0).or(granted.and_then(since));
            let fence = fence.filter(|_| snapshot.mode != Some(Mode::Permit));
            snapshot.holds.push(SeenHold { token, fence, lease_left, held_for, details });
        }
        let mut queued = AHashSet::new();
        snapshot.waiters.retain(|waiter| queued.insert(waiter.token.clone()));
        snapshot.clock_behind = ahead.filter(|ahead| *ahead > CLOCK_TOLERANCE);
        snapshot.is_partial = next.is_some();
        snapshot
    }
}

/// What a client has stored about one of its holds.
pub(crate) struct Report {
    token: HolderToken,
    granted: ServerTime,
    pub details: Vec<Detail>,
}

/// Reads the members that have one score.
pub(crate) fn read_report(members: &[Vec<u8>]) -> Option<Report> {
    let mut texts = members.iter().filter_map(|member| str::from_utf8(split_score(member).1).ok());
    let mut head = texts.next()?.strip_prefix('#')?.splitn(3, ' ');
    let (granted, token) = (head.nth(1)?.parse().ok()?, HolderToken::new(head.next()?));
    let detail = |text: &str| {
        let (kind, text) = text.split_at_checked(1)?;
        let (number, rest) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b)));
        match kind {
            "g" => Some(Detail::Guard {
                serial: number.parse().ok()?,
                request_id: rest.map(|id| id.to_owned().into()),
            }),
            "l" => Some(Detail::Leader { term: number.parse().ok()?, value: rest?.into() }),
            _ => None,
        }
    };
    let mut details: Vec<_> = texts.filter_map(detail).collect();
    details.sort_by_key(|it| if let Detail::Guard { serial, .. } = it { *serial } else { 0 });
    Some(Report { token, granted, details })
}

fn split_score(member: &[u8]) -> (&[u8], &[u8]) {
    member.split_at(member.iter().take_while(|byte| byte.is_ascii_digit()).count())
}
