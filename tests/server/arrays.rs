//! An open array and its record.

use redlatch::{ErrorKind, Owner};
use testkit::{eventually_async, soon};
use tokio::time::sleep;

use crate::rig::{NAME, Rig};
use crate::support::{Waiting, failure, ms};

const RECORD: &str = "lock:~redlatch:array:order";

/// Longer than a handle trusts the count.
async fn outwait_trust() {
    sleep(ms(2100)).await;
}

#[tokio::test]
async fn a_use_during_the_removal_works_and_stops_it() {
    let rig = Rig::start().await;
    let array = rig.a.segmented(NAME, 4).await.unwrap();
    let (removed, ()) = tokio::join!(rig.b.remove_segmented(NAME), async {
        let has_begun = async || rig.server.keys().iter().any(|key| key.ends_with(":removals"));
        eventually_async("the removal has begun", has_begun).await;
        sleep(ms(1100)).await;
        array.lock("key").await.unwrap().unlock().await.unwrap();
    });
    assert_eq!(failure(removed), ErrorKind::Conflict);
    assert_eq!(failure(rig.b.segmented(NAME, 8).await), ErrorKind::Conflict);
}

#[tokio::test]
async fn every_way_to_lock_finds_another_count_even_after_a_wait() {
    let rig = Rig::start().await;
    let open = async || rig.a.segmented(NAME, 1).await.unwrap();
    let (many, busy, waiting) = (open().await, open().await, open().await);
    let guard = rig.b.segmented(NAME, 1).await.unwrap().lock("key").await.unwrap();
    let segment = "~redlatch:segment{0}order";
    let waiter = Waiting::start(&rig.b, segment, async move { waiting.lock("key").await }).await;
    outwait_trust().await;
    rig.server.run(&["SET", RECORD, "rl1:8"]);
    assert_eq!(failure(soon("it is refused", busy.lock("key")).await), ErrorKind::Conflict);
    guard.unlock().await.unwrap();
    assert_eq!(failure(waiter.outcome().await), ErrorKind::Conflict);
    assert_eq!(failure(many.lock_many(["key"]).await), ErrorKind::Conflict);
    rig.await_clean().await;
}

#[tokio::test]
async fn a_lost_record_is_written_back_and_a_nested_guard_needs_no_server() {
    let rig = Rig::start().await;
    let array = rig.a.segmented(NAME, 4).await.unwrap().with_owner(&Owner::new());
    let other = rig.b.segmented(NAME, 4).await.unwrap();
    let _outer = array.segment(0).write().await.unwrap();
    rig.server.run(&["DEL", RECORD]);
    rig.proxy.cut();
    outwait_trust().await;
    assert!(array.segment(0).try_write().await.unwrap().is_some());
    assert!(other.segment(1).try_write().await.unwrap().is_some());
    assert_eq!(rig.server.cmd::<String>(&["GET", RECORD]), "rl1:4");
}
