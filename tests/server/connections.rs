//! Slow networks, idle connections, and servers that let no new connection in.

use std::thread;
use std::time::Duration;

use redlatch::ErrorKind;
use testkit::{Direction, eventually_async};
use tokio::time::sleep;

use crate::rig::{NAME, Rig, builder};
use crate::support::{LONG, failure, ms, secs};

/// A NAT's patience with an idle connection, which is above the interval of heartbeats.
const NAT_LIMIT: Duration = secs(3);

#[tokio::test]
async fn a_guard_dropped_at_exit_is_released_over_a_slow_network() {
    for has_released_before in [false, true] {
        let rig = Rig::start().await;
        rig.proxy.delay(Direction::Both, ms(150));
        let client = builder().connect(rig.proxy.url()).await.unwrap();
        if has_released_before {
            // This thread has no runtime, so the release goes where the last one will.
            let guard = client.mutex(NAME).lock().await.unwrap();
            thread::spawn(|| redlatch::blocking::block_on(guard.unlock())).join().unwrap().unwrap();
        }
        let guard = client.mutex(NAME).lock().await.unwrap();
        rig.server.run(&["SCRIPT", "FLUSH"]);
        drop((guard, client));
        // Whatever the client had yet to send is lost with its process.
        rig.proxy.cut();
        assert!(!rig.is_taken());
    }
}

/// This try has no time to give up on a dead connection and use another.
async fn assert_no_connection_is_dead(rig: &Rig) {
    let guard = rig.a.mutex(NAME).try_lock_for(ms(0)).await.unwrap().unwrap();
    guard.extend(LONG * 2).await.unwrap();
    guard.unlock().await.unwrap();
}

#[tokio::test]
async fn heartbeats_keep_a_nat_from_forgetting_an_idle_client() {
    let rig = Rig::warm().await;
    rig.proxy.forget_idle_after(NAT_LIMIT);
    sleep(NAT_LIMIT + ms(500)).await;
    assert_no_connection_is_dead(&rig).await;
    assert_eq!(rig.proxy.traffic().connections, 0);
}

#[tokio::test]
async fn a_connection_that_a_blocked_runtime_left_idle_is_not_used() {
    let rig = Rig::warm().await;
    rig.proxy.forget_idle_after(NAT_LIMIT);
    thread::sleep(NAT_LIMIT + ms(500));
    assert_no_connection_is_dead(&rig).await;
}

#[tokio::test]
async fn an_idle_client_replaces_dead_connections_before_it_needs_them() {
    let rig = Rig::warm().await;
    rig.server.reset_stats();
    rig.proxy.half_open(Direction::Both);
    eventually_async("a new connection has had its trial", async || rig.server.calls("eval") > 0)
        .await;
    assert_no_connection_is_dead(&rig).await;
}

/// Stalls the server over a renewal, while `bar` keeps new connections out.
async fn assert_survives_stall(stall: Duration, bar: impl Fn(&Rig)) {
    let rig = Rig::with(builder().response_timeout(ms(700))).await;
    let guard = rig.a_holds(secs(3)).await;
    sleep(ms(800)).await;
    bar(&rig);
    rig.server.freeze();
    sleep(stall).await;
    rig.server.thaw();
    // Past the end of the lease that the stalled renewal gave.
    sleep(ms(3500) - stall).await;
    assert!(guard.is_held());
    guard.unlock().await.unwrap();
}

#[tokio::test]
async fn a_stall_costs_no_hold_while_the_server_is_at_maxclients() {
    assert_survives_stall(ms(600), |rig| rig.server.run(&["CONFIG", "SET", "maxclients", "1"]))
        .await;
}

#[tokio::test]
async fn a_stall_past_the_response_timeout_costs_no_hold_while_connections_are_refused() {
    assert_survives_stall(ms(1200), |rig| rig.proxy.refuse()).await;
}

#[tokio::test]
async fn a_stall_during_the_first_subscription_costs_no_hold_while_connections_are_refused() {
    let rig = Rig::with(builder().response_timeout(ms(700))).await;
    let guard = rig.a.mutex("held").lock().await.unwrap();
    rig.proxy.refuse();
    rig.server.freeze();
    // A hold that may linger subscribes before it asks.
    let lingering = rig.a.mutex("other").with_linger(secs(1));
    assert_eq!(failure(lingering.try_lock_for(ms(1200)).await), ErrorKind::Unavailable);
    rig.server.thaw();
    guard.extend(secs(60)).await.unwrap();
}

#[tokio::test]
async fn a_list_takes_large_steps_over_a_slow_network() {
    let rig = Rig::start().await;
    rig.server.run(&["EVAL", "for i = 1, 50000 do redis.call('SET', i, '') end", "0"]);
    let _guard = rig.b_enters().await;
    rig.proxy.delay(Direction::Both, ms(10));
    assert_eq!(rig.a.list().await.unwrap().len(), 1);
    assert!(rig.server.calls("scan") <= 7, "{} steps", rig.server.calls("scan"));
}
