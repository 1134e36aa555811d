//! The limits on users' input, each checked before any I/O.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::error::{Error, Result};

pub(crate) const NAME_BYTES: RangeInclusive<usize> = 1..=4096;
pub(crate) const PREFIX_BYTES: RangeInclusive<usize> = 0..=1024;
pub(crate) const LABEL_BYTES: RangeInclusive<usize> = 1..=256;
pub(crate) const REQUEST_ID_BYTES: RangeInclusive<usize> = 0..=1024;
pub(crate) const SEGMENTS: RangeInclusive<usize> = 1..=65_536;
pub(crate) const LOCKS_AT_ONCE: RangeInclusive<usize> = 0..=4096;
pub(crate) const PERMITS: RangeInclusive<usize> = 1..=1_000_000;
pub(crate) const LEADER_VALUE_BYTES: RangeInclusive<usize> = 0..=1024;
pub(crate) const COMMANDS: RangeInclusive<usize> = 0..=1000;
pub(crate) const ARGUMENTS: RangeInclusive<usize> = 1..=4096;
pub(crate) const COMMAND_BYTES: RangeInclusive<usize> = 0..=16 << 20;

const DAY: u64 = 24 * 60 * 60;

pub(crate) const MIN_LEASE: Duration = Duration::from_millis(50);
pub(crate) const MAX_LEASE: Duration = Duration::from_secs(30 * DAY);

pub(crate) fn check_count(what: &str, count: usize, limit: RangeInclusive<usize>) -> Result<()> {
    if limit.contains(&count) {
        return Ok(());
    }
    let (min, max) = limit.into_inner();
    Err(Error::invalid(format_args!("{what} must be {min} to {max}, not {count}")))
}

pub(crate) fn check_lease(what: &str, lease: Duration) -> Result<()> {
    if (MIN_LEASE..=MAX_LEASE).contains(&lease) {
        return Ok(());
    }
    Err(Error::invalid(format_args!("{what} must be 50 ms to 30 days, not {lease:?}")))
}

pub(crate) fn check_grace(grace: Duration) -> Result<()> {
    if grace <= MAX_LEASE {
        return Ok(());
    }
    Err(Error::invalid(format_args!("the recovery grace must be at most 30 days, not {grace:?}")))
}

pub(crate) fn check_linger(linger: Duration) -> Result<()> {
    if linger <= Duration::from_secs(10) {
        return Ok(());
    }
    Err(Error::invalid(format_args!("the time to linger must be at most 10 s, not {linger:?}")))
}

pub(crate) fn check_remember(remember: Duration) -> Result<()> {
    if (Duration::from_secs(1)..=Duration::from_secs(400 * DAY)).contains(&remember) {
        return Ok(());
    }
    Err(Error::invalid(format_args!(
        "the time to remember must be 1 s to 400 days, not {remember:?}"
    )))
}
