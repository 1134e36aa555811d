//! The cost of `lock_many`, and that it always finishes.

use std::cell::RefCell;
use std::collections::BTreeSet;

use futures_util::future::join_all;
use proptest::collection::vec;
use proptest::option;
use testkit::Direction;
use tokio::task::yield_now;

use crate::rig::{Rig, for_all, runtime};
use crate::support::{LONG, ms};

#[tokio::test]
async fn free_locks_are_taken_in_one_round_trip() {
    let rig = Rig::warm().await;
    // With a delay, a pipeline is out in full before its first reply is back.
    rig.proxy.delay(Direction::Replies, ms(100));
    for count in [2, 50, 200] {
        rig.proxy.take_traffic();
        let guard = rig.a.lock_many((0..count).map(|number| number.to_string())).await.unwrap();
        assert_eq!(rig.proxy.traffic().round_trips, 1, "{count} locks");
        guard.unlock().await.unwrap();
    }
}

#[test]
fn overlapping_calls_always_finish_and_never_share_a_lock() {
    let runtime = runtime();
    let rig = runtime.block_on(Rig::start());
    let clients = [rig.a.clone(), rig.b.clone(), runtime.block_on(rig.client())];
    // A call is a client, the names, and perhaps a time after which it is cancelled.
    let calls = vec((0..3_usize, vec("[a-f]", 1..6), option::weighted(0.25, 0..5_u64)), 2..12);

    for_all(&runtime, 100, calls, async |calls| {
        let held = RefCell::new(BTreeSet::new());
        join_all(calls.into_iter().map(async |(client, names, patience)| {
            let patience = patience.map_or(LONG, ms);
            let Ok(guard) = tokio::time::timeout(patience, clients[client].lock_many(&names)).await
            else {
                return;
            };
            let names = BTreeSet::from_iter(names);
            assert!(held.borrow().is_disjoint(&names));
            held.borrow_mut().extend(names.clone());
            yield_now().await;
            held.borrow_mut().retain(|name| !names.contains(name));
            guard.unwrap().unlock().await.unwrap();
        }))
        .await;
    });
    runtime.block_on(rig.await_clean());
}
