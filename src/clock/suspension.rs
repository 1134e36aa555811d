//! A clock that runs on while the host is suspended, which [`Instant::now`] does not on Unix.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// A smaller difference between the two clocks is noise. A deadline's margin covers it.
const NOISE: Duration = Duration::from_millis(1);

/// The nanoseconds of suspension that have been noticed.
static SUSPENDED: AtomicU64 = AtomicU64::new(0);

/// A reading of both clocks. A pause between the two would hide as much of a suspension, so this is
/// the quickest of a few.
static START: LazyLock<(Instant, Duration)> = LazyLock::new(|| {
    let read = || {
        let start = (Instant::now(), since_boot().unwrap_or_default());
        (start.0.elapsed(), start)
    };
    read().min(read()).min(read()).1
});

/// [`Instant::now`], plus every suspension since the first call.
pub(super) fn now() -> Instant {
    let (start, start_since_boot) = *START;
    since_boot().map_or_else(Instant::now, |now| start + now.saturating_sub(start_since_boot))
}

/// Takes off the suspensions that [`now`] has added.
pub(super) fn to_std(instant: Instant) -> Instant {
    // In this order, a pause between the two readings cannot pass for a suspension.
    let measured = now() - Instant::now();
    let suspended = || Duration::from_nanos(SUSPENDED.load(SeqCst));
    if measured > suspended() + NOISE {
        SUSPENDED.fetch_max(measured.as_nanos() as u64, SeqCst);
    }
    instant.checked_sub(suspended()).unwrap_or(START.0)
}

#[cfg(unix)]
fn since_boot() -> Option<Duration> {
    use nix::time::ClockId;
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let clock = ClockId::CLOCK_BOOTTIME;
    // It ticks with the clock of `Instant`, and runs on during sleep. The plain one is adjusted.
    #[cfg(target_vendor = "apple")]
    let clock = ClockId::from_raw(nix::libc::CLOCK_MONOTONIC_RAW);
    #[cfg(not(any(target_os = "linux", target_os = "android", target_vendor = "apple")))]
    let clock = ClockId::CLOCK_MONOTONIC;
    clock.now().ok().map(Duration::from)
}

/// On Windows, `Instant` counts suspension itself.
#[cfg(not(unix))]
fn since_boot() -> Option<Duration> {
    None
}
