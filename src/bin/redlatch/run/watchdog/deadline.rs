//! When the command must have ended, on a clock that the tool and the watchdog share.

use std::time::{Duration, Instant};

use nix::time::ClockId;

/// Milliseconds since the host booted, with any suspension counted where the system can.
#[derive(Clone, Copy)]
pub struct Deadline(pub u64);

impl Deadline {
    pub fn at(instant: Instant) -> Self {
        // In this order, a pause between the two readings makes it earlier.
        let since_boot = since_boot();
        Self((since_boot + instant.saturating_duration_since(Instant::now())).as_millis() as u64)
    }

    pub fn left(self) -> Duration {
        Duration::from_millis(self.0).saturating_sub(since_boot())
    }
}

fn since_boot() -> Duration {
    #[cfg(target_os = "linux")]
    let clock = ClockId::CLOCK_BOOTTIME;
    #[cfg(not(target_os = "linux"))]
    let clock = ClockId::CLOCK_MONOTONIC;
    clock.now().map_or(Duration::ZERO, Duration::from)
}
