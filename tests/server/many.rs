//! The cost of `lock_many`, that it is all or none, and that it always finishes.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use proptest::collection::vec;
use proptest::option;
use redlatch::{MultiGuard, Owner};
use testkit::{Direction, eventually_async};
use tokio::task::yield_now;

use crate::rig::{Rig, for_all, runtime};
use crate::support::{LONG, Waiting, granted, is_permanent, ms};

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

#[tokio::test]
async fn a_lease_too_short_for_two_round_trips_still_gives_a_guard_after_a_wait() {
    let rig = Rig::warm().await;
    let busy = rig.b.mutex("x").lock().await.unwrap();
    rig.proxy.delay(Direction::Replies, ms(400));
    let client = rig.a.with_fixed_lease(ms(750));
    let waiter = Waiting::start(&rig.b, "x", async move { client.lock_many(["x", "y"]).await });
    let waiter = waiter.await;
    busy.unlock().await.unwrap();
    let guard = waiter.granted().await;
    assert!(guard.fence("x").is_some() && guard.fence("y").is_some());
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
        join_all(calls.into_iter().map(async |(client, names, wait)| {
            let wait = wait.map_or(LONG, ms);
            let Ok(guard) = tokio::time::timeout(wait, clients[client].lock_many(&names)).await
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

/// The model is the list of live calls: one succeeds unless a stranger has any of its names, and
/// the server has exactly their keys.
#[test]
fn tries_and_releases_agree_with_a_model() {
    let runtime = runtime();
    let rig = runtime.block_on(Rig::start());
    let parties = [&rig.a, &rig.a, &rig.b].map(|client| client.with_owner(&Owner::new()));
    // A step is a party that tries some names, or with none releases its oldest guard.
    let steps = vec((0..parties.len(), vec("[a-e]", 0..4)), 1..16);

    for_all(&runtime, 24, steps, async |steps| {
        let mut calls: Vec<(usize, Vec<String>, MultiGuard)> = Vec::new();
        let mut last_fences = BTreeMap::new();
        for (party, names) in steps {
            let holder = |name| calls.iter().find(|call| call.1.contains(name)).map(|call| call.0);
            if names.is_empty() {
                if let Some(oldest) = calls.iter().position(|call| call.0 == party) {
                    calls.remove(oldest).2.unlock().await.unwrap();
                }
            } else if names.iter().any(|name| holder(name).is_some_and(|other| other != party)) {
                eventually_async("a try is answered in time", async || {
                    let is_granted = granted(parties[party].try_lock_many_for(&names, ms(0)).await);
                    assert_ne!(is_granted, Some(true));
                    is_granted.is_some()
                })
                .await;
            } else {
                let guard = parties[party].lock_many(&names).await.unwrap();
                for name in BTreeSet::from_iter(&names) {
                    let last = last_fences.insert(name.clone(), guard.fence(name)).flatten();
                    let is_nested = holder(name).is_some();
                    assert!(if is_nested {
                        guard.fence(name) == last
                    } else {
                        guard.fence(name) > last
                    });
                }
                calls.push((party, names, guard));
            }
            let held = calls.iter().flat_map(|call| &call.1);
            let expected: BTreeSet<_> = held.map(|name| format!("lock:{name}")).collect();
            eventually_async("the server has the model's keys", async || {
                rig.server
                    .keys()
                    .into_iter()
                    .filter(|key| !is_permanent(key))
                    .collect::<BTreeSet<_>>()
                    == expected
            })
            .await;
        }
        for (_, _, guard) in calls {
            guard.unlock().await.unwrap();
        }
    });
}
