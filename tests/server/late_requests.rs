//! A request that runs after the client has stopped waiting for it leaves no lock behind.

use std::future::pending;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use redlatch::Client;
use testkit::{Direction, Proxy, eventually_async};
use tokio::time::sleep;

use crate::rig::{NAME, Rig, builder};
use crate::support::{is_permanent, ms, secs, within};

/// Ten tasks each lock and unlock while `fault` strikes. Their first requests time out.
async fn lock_and_unlock_through(rig: &Rig, fault: impl AsyncFnOnce(&Proxy)) {
    let cycle = async |client: &Client, index| {
        client.mutex(format!("job-{index}")).lock().await.unwrap().unlock().await.unwrap();
    };
    let cycles = join_all((0..10).map(|index| cycle(&rig.a, index)));
    // The fault is polled first, so that it strikes before any request leaves.
    tokio::join!(biased; fault(&rig.proxy), cycles);
}

/// The lease is far longer than this waits.
async fn assert_nothing_is_left(rig: &Rig) {
    let is_clean = async || rig.server.keys().iter().all(|key| is_permanent(key));
    within(secs(5), "no lock is left", eventually_async("no lock is left", is_clean)).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn requests_that_the_kernel_retransmits_leave_no_lock() {
    let rig = Rig::warm().await;
    lock_and_unlock_through(&rig, async |proxy| {
        proxy.drop_packets();
        sleep(secs(2)).await;
        proxy.heal();
    })
    .await;
    // The kernel's next retransmission comes some 3.3 s after the first attempt. Whether it is
    // delivered or discarded is the client's choice, so there is no condition to wait on.
    sleep(secs(2)).await;
    assert_nothing_is_left(&rig).await;
}

/// No reset can recall bytes that a proxy, or a stalled server's socket, has already taken.
#[tokio::test]
async fn requests_that_a_proxy_held_back_leave_no_lock() {
    const PAST_RESPONSE_TIMEOUT: Duration = secs(3);

    let rig = Rig::warm().await;
    lock_and_unlock_through(&rig, async |proxy| proxy.half_open(Direction::Requests)).await;
    sleep(PAST_RESPONSE_TIMEOUT).await;
    let grants = rig.server.calls("set");
    rig.proxy.heal();
    eventually_async("the late requests run", async || rig.server.calls("set") >= grants + 10)
        .await;
    assert_nothing_is_left(&rig).await;
}

#[tokio::test]
async fn a_late_request_frees_no_lock_under_work_that_outlasts_a_shutdown() {
    let rig = Rig::with(builder().response_timeout(secs(5))).await;
    let rig = Rig::warmed(rig).await;
    rig.proxy.half_open(Direction::Requests);
    let guard = rig.a.mutex(NAME).lock().await.unwrap();
    // Work that is not polled again cannot end.
    let mut work = Box::pin(guard.run(|_| pending::<()>()));
    assert!((&mut work).now_or_never().is_none());
    let late_request = async {
        let scripts = rig.server.calls("set");
        rig.proxy.heal();
        eventually_async("the late request runs", async || rig.server.calls("set") > scripts).await;
        sleep(ms(300)).await;
        assert!(rig.is_taken(), "the lock was released under the work");
        drop(work);
    };
    tokio::join!(biased; rig.a.shutdown(), late_request).0.unwrap();
    assert!(!rig.is_taken());
}
