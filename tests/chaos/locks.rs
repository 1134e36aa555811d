//! The locks of a run, which the history knows by number, and the times that all processes share.

use std::ops::Range;
use std::sync::LazyLock;
use std::time::Duration;

/// The longest lease in use. Faults last up to two. A short one allows many; only one above 3 s
/// has hand-overs that are shorter than the lease, and holds that outlast a grace unrenewed.
pub static LEASE: LazyLock<Duration> =
    LazyLock::new(|| Duration::from_millis(setting("CHAOS_LEASE_MS", 500)));
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(1);
/// The library's default, which the workers leave as it is.
pub const GRACE: Duration = Duration::from_secs(2);

pub const SLOW: Range<usize> = 0..2;
pub const BRISK: Range<usize> = 2..5;
pub const RELAY: Range<usize> = 5..6;
pub const STICKY: Range<usize> = 6..10;
pub const SEGMENTS: Range<usize> = 10..12;
pub const ELECTION: usize = 12;
/// This and the rest come last, because a quorum has none of them.
pub const SEMAPHORE: usize = 13;
pub const JOB: usize = 14;
pub const COUNTER: usize = 15;
/// The segments that the workers share out among them.
pub const SHARED: Range<usize> = 16..22;
pub const ALL: Range<usize> = 0..SHARED.end;

pub const ARRAY: &str = "array";
pub const SHARED_ARRAY: &str = "shared";

pub fn name(lock: usize) -> String {
    if SEGMENTS.contains(&lock) {
        format!("~redlatch:segment{{{}}}{ARRAY}", lock - SEGMENTS.start)
    } else if SHARED.contains(&lock) {
        format!("~redlatch:segment{{{}}}{SHARED_ARRAY}", lock - SHARED.start)
    } else {
        format!("chaos-{lock}")
    }
}

pub fn key(lock: usize) -> String {
    format!("lock:{}", name(lock))
}

/// The data under [`COUNTER`], in that lock's hash slot.
pub fn counter_key() -> String {
    format!("{{{}}}counter", key(COUNTER))
}

/// A number from the environment.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name)
        .map_or(default, |text| text.parse().unwrap_or_else(|error| panic!("{name}: {error}")))
}
