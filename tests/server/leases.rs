//! Renewal and loss when the network fails.

use std::time::Instant;

use redlatch::ErrorKind;
use testkit::{Direction, eventually_async};
use tokio::time::sleep;

use crate::rig::{KEY, NAME, Rig};
use crate::support::{LONG, Primitive, failure, ms, secs, within};

#[tokio::test]
async fn a_holder_that_is_cut_off_knows_before_the_next_enters() {
    let cut_off = Primitive::ALL.map(async |primitive| {
        let rig = Rig::start().await;
        let guard = primitive.on(&rig.a).await.with_lease(secs(1)).lock().await.unwrap();
        rig.proxy.black_hole(Direction::Both);
        let next = primitive.on(&rig.b).await.lock().await.unwrap();
        assert!(!guard.is_held());
        within(ms(500), "the loss is signalled", guard.lost()).await;

        // The renewals that were held back arrive now.
        rig.proxy.heal();
        assert_eq!(failure(guard.unlock().await), ErrorKind::Lost);
        assert!(primitive.on(&rig.a).await.is_busy().await);
        next.unlock().await.unwrap();
        rig.await_clean().await;
    });
    futures_util::future::join_all(cut_off).await;
}

#[tokio::test]
async fn loss_is_final_even_if_the_server_did_renew() {
    let rig = Rig::start().await;
    let guard = rig.a.rwlock(NAME).with_lease(secs(1)).read().await.unwrap();
    rig.proxy.black_hole(Direction::Replies);
    guard.lost().await;
    rig.proxy.heal();
    rig.await_clean().await;
    assert!(!guard.is_held());
    assert_eq!(failure(guard.extend(LONG).await), ErrorKind::Lost);
}

#[tokio::test]
async fn a_hold_survives_refused_connections() {
    let rig = Rig::start().await;
    let guard = rig.a_holds(secs(3)).await;
    // The first renewal falls due in the middle of the outage.
    sleep(ms(750)).await;
    rig.proxy.cut();
    sleep(ms(500)).await;
    rig.proxy.heal();
    rig.b_is_kept_out_for(ms(2250)).await;
    guard.unlock().await.unwrap();
}

#[tokio::test]
async fn a_hold_survives_half_open_connections() {
    let rig = Rig::warm().await;
    let guard = rig.a_holds(secs(3)).await;
    rig.proxy.half_open(Direction::Both);
    rig.b_is_kept_out_for(ms(3500)).await;
    guard.unlock().await.unwrap();
}

#[tokio::test]
async fn renewals_come_every_third_of_the_lease_and_in_batches() {
    let rig = Rig::start().await;
    let names: Vec<_> = (0..500).map(|number| number.to_string()).collect();
    let guard = rig.a.with_lease(secs(3)).lock_many(&names).await.unwrap();
    let first_deadline = guard.valid_until();
    rig.server.reset_stats();
    eventually_async("all are renewed", async || guard.valid_until() > first_deadline + ms(500))
        .await;
    assert!(first_deadline > Instant::now() + secs(1));
    assert!(rig.server.script_calls() < 50);
}

#[tokio::test]
async fn a_removed_or_replaced_key_is_a_loss_and_is_not_written_again() {
    let rig = Rig::start().await;
    for meddling in [&["DEL", KEY][..], &["SET", KEY, "another's"]] {
        let guard = rig.a_holds(secs(3)).await;
        rig.server.run(meddling);
        within(secs(2), "the next renewal finds out", guard.lost()).await;
        assert_eq!(failure(guard.unlock().await), ErrorKind::Lost);
        assert_eq!(
            rig.server.cmd::<Option<String>>(&["GET", KEY]).as_deref(),
            meddling.get(2).copied()
        );
    }
}

#[tokio::test]
async fn unlock_reports_a_loss_that_no_renewal_has_found_yet() {
    let rig = Rig::start().await;
    let guard = rig.a.mutex(NAME).lock().await.unwrap();
    rig.server.run(&["DEL", KEY]);
    assert_eq!(failure(guard.unlock().await), ErrorKind::Lost);
}

#[tokio::test]
async fn a_failed_release_does_not_hide_finished_work() {
    let rig = Rig::start().await;
    let guard = rig.a.mutex(NAME).lock().await.unwrap();
    let work = guard.run(async |_| {
        rig.proxy.cut();
        "done"
    });
    assert_eq!(work.await.unwrap(), "done");
    // The release is still owed, and is delivered when the server is back.
    rig.proxy.heal();
    let _guard = rig.b_enters().await;
}
