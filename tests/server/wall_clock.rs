//! A client's wall clock has no say.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::SystemTime;

use tokio::time::sleep;

use crate::child;
use crate::rig::{NAME, Rig};
use crate::support::{await_waiters, ms, secs};

static SECONDS_AHEAD: AtomicI32 = AtomicI32::new(0);

/// Takes the place of the C library's function in this program.
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(
    clock: libc::clockid_t,
    time: *mut libc::timespec,
) -> libc::c_int {
    // SAFETY: the caller passes a valid pointer, as the C function requires.
    unsafe {
        let status = libc::syscall(libc::SYS_clock_gettime, clock, time);
        if status == 0 && clock == libc::CLOCK_REALTIME {
            (*time).tv_sec += libc::time_t::from(SECONDS_AHEAD.load(Relaxed));
        }
        status as libc::c_int
    }
}

pub fn set_an_hour_ahead() {
    let before = SystemTime::now();
    SECONDS_AHEAD.store(3600, Relaxed);
    assert!(before.elapsed().unwrap() >= secs(3600));
}

#[tokio::test]
async fn a_client_an_hour_ahead_waits_holds_and_counts_like_any_other() {
    let rig = Rig::start().await;
    let first = rig.b_enters().await;
    let ahead = child::spawn(&rig.server, "write-an-hour-ahead", ms(1500));
    await_waiters(&rig.b, NAME, 1).await;
    let last = rig.wait(&rig.a).await;

    let earlier = first.fence();
    first.unlock().await.unwrap();
    let fence: i64 = ahead.expect_line("fence").parse().unwrap();
    sleep(secs(2)).await;
    assert!(last.is_waiting());
    ahead.send_line("unlock");
    assert_eq!(ahead.expect_line("ended"), "held=true Ok(())");
    assert!(earlier < fence && fence < last.granted().await.fence());
}
