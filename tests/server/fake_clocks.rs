//! Moves this process's clocks. Only a child process may do that, since tests share theirs.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

static WALL_SECONDS_AHEAD: AtomicI32 = AtomicI32::new(0);
static SECONDS_SUSPENDED: AtomicI32 = AtomicI32::new(0);

/// Takes the place of the C library's function in this program.
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(
    clock: libc::clockid_t,
    time: *mut libc::timespec,
) -> libc::c_int {
    let ahead = match clock {
        libc::CLOCK_REALTIME => WALL_SECONDS_AHEAD.load(Relaxed),
        libc::CLOCK_BOOTTIME => SECONDS_SUSPENDED.load(Relaxed),
        _ => 0,
    };
    // SAFETY: the caller passes a valid pointer, as the C function requires.
    unsafe {
        let status = libc::syscall(libc::SYS_clock_gettime, clock, time);
        if status == 0 {
            (*time).tv_sec += libc::time_t::from(ahead);
        }
        status as libc::c_int
    }
}

pub fn set_an_hour_ahead() {
    let before = SystemTime::now();
    WALL_SECONDS_AHEAD.store(3600, Relaxed);
    assert!(before.elapsed().unwrap() >= Duration::from_secs(3600));
}

/// What a process sees of a suspension: the boot clock jumps, while the monotonic one and all
/// timers go on from where they were.
pub fn suspend_for(seconds: i32) {
    SECONDS_SUSPENDED.fetch_add(seconds, Relaxed);
}
