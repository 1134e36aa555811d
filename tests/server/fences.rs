//! Fences keep rising when the server loses its data, or its clock is behind the counter.

use redlatch::Client;

use crate::rig::{NAME, Rig};

async fn next_fence(client: &Client) -> i64 {
    let guard = client.mutex(NAME).lock().await.unwrap();
    let fence = guard.fence();
    guard.unlock().await.unwrap();
    fence
}

#[tokio::test]
async fn fences_rise_after_a_flush_and_after_an_empty_restart() {
    let rig = Rig::start().await;
    let first = next_fence(&rig.a).await;
    rig.server.run(&["FLUSHALL"]);
    let second = next_fence(&rig.b).await;
    rig.server.restart();
    let third = next_fence(&rig.client().await).await;
    assert!(0 < first && first < second && second < third);
}

#[tokio::test]
async fn fences_rise_from_a_counter_that_is_ahead_of_the_clock() {
    const HOUR_IN_MICROS: i64 = 3_600_000_000;
    let rig = Rig::start().await;
    let mut latest = next_fence(&rig.a).await;
    // The state of a server whose clock has just stepped back by an hour.
    let counter = rig.server.keys_but_grace().pop().unwrap();
    rig.server.run(&["INCRBY", &counter, &HOUR_IN_MICROS.to_string()]);
    latest += HOUR_IN_MICROS << 10;
    for client in [&rig.a, &rig.b].repeat(10) {
        let fence = next_fence(client).await;
        assert!(fence > latest);
        latest = fence;
    }
}

#[tokio::test]
async fn a_fence_costs_no_extra_round_trip() {
    let rig = Rig::warm().await;
    let guard = rig.a.mutex(NAME).lock().await.unwrap();
    assert!(guard.fence() > 0);
    assert_eq!(rig.proxy.traffic().round_trips, 1);
}
