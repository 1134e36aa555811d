//! Slow links, exits, and calls that are refused.

use std::time::Instant;

use futures_util::FutureExt;
use redlatch::{Client, ErrorKind};
use testkit::{Direction, Proxy, Server, eventually_async, soon};
use tokio::task::{JoinSet, yield_now};
use tokio::time::sleep;

use crate::rig::{KEY, NAME, Rig, builder, runtime};
use crate::support::{LONG, failure, ms, secs};

#[tokio::test]
async fn a_wait_shorter_than_a_round_trip_says_so() {
    let server = Server::start();
    let proxy = Proxy::start(server.port());
    proxy.delay(Direction::Both, ms(150));
    let lock = builder().response_timeout(secs(10)).connect(proxy.url()).await.unwrap().mutex(NAME);
    let error = lock.try_lock_for(ms(0)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("shorter than a round trip"), "{error}");
}

#[test]
fn an_acquire_cancelled_just_before_the_last_drop_leaves_no_orphan() {
    let (server, runtime) = (Server::start(), runtime());
    let mut slow_drops = 0;
    // Each yield takes the request one step further: to the dispatcher, the connection, the socket.
    for yields in (0..6).cycle().take(30) {
        runtime.block_on(async {
            let client = builder().connect(server.url()).await.unwrap();
            for _ in 0..3 {
                client.mutex("warm-up").lock().await.unwrap().unlock().await.unwrap();
            }
            let lock = client.mutex(NAME);
            let mut acquire = Box::pin(lock.lock());
            // The background thread may have the answer even before this poll ends.
            drop((&mut acquire).now_or_never());
            for _ in 0..yields {
                yield_now().await;
            }
            drop(acquire);
            let since = Instant::now();
            drop((lock, client));
            slow_drops += usize::from(since.elapsed() >= ms(480));
            let clients = || server.info("clients")["connected_clients"].clone();
            eventually_async("the connections end", async || clients() == "1").await;
        });
        assert!(!server.cmd::<bool>(&["EXISTS", KEY]), "after {yields} yields");
    }
    assert!(slow_drops < 3, "{slow_drops} drops waited for their whole limit");
}

#[tokio::test]
async fn a_refused_unlock_after_leaves_the_hold_to_run_out_its_lease() {
    let rig = Rig::start().await;
    let in_process = Client::in_process();
    for (client, rival) in [(&rig.a, &rig.b), (&in_process, &in_process)] {
        let since = Instant::now();
        let guard = client.mutex(NAME).with_lease(secs(1)).lock().await.unwrap();
        assert_eq!(failure(guard.unlock_after(secs(31 * 86_400)).await), ErrorKind::Invalid);
        drop(soon("the lease runs out", rival.mutex(NAME).lock()).await.unwrap());
        assert!(since.elapsed() >= secs(1));
    }
}

#[tokio::test]
async fn many_locks_on_a_fixed_lease_are_not_starved_by_longer_holds() {
    let rig = Rig::start().await;
    let mut rivals = JoinSet::<()>::new();
    for name in ["x", "x", "y", "y", "z", "z"] {
        let lock = rig.client().await.mutex(name);
        rivals.spawn(async move {
            loop {
                let _guard = lock.lock().await.unwrap();
                sleep(ms(700)).await;
            }
        });
    }
    let is_awaited = async || !rig.b.inspect("z").await.unwrap().waiters.is_empty();
    eventually_async("the rivals have started", is_awaited).await;
    let group = rig.a.with_fixed_lease(ms(500)).lock_many(["x", "y", "z"]);
    assert!(soon("it has them all", group).await.unwrap().valid_until() < Instant::now() + ms(500));
}

#[tokio::test]
async fn a_short_prefix_lists_no_counter_or_record_of_a_longer_one() {
    let rig = Rig::start().await;
    let _segment = rig.a.segmented("stock", 1).await.unwrap().lock("key").await.unwrap();
    rig.server.run(&["SET", "foreign", "token", "PX", &LONG.as_millis().to_string()]);
    let list = builder().prefix("").connect(rig.server.url()).await.unwrap().list().await.unwrap();
    let names: Vec<_> = list.iter().map(|lock| str::from_utf8(&lock.name).unwrap()).collect();
    assert_eq!(names, ["foreign", "lock:~redlatch:segment{0}stock"]);
    assert_eq!(list[0].holders[0].value.as_deref(), Some(&b"token"[..]));
}

#[tokio::test]
async fn a_short_wait_for_many_locks_on_a_slow_link_finds_one_busy() {
    let rig = Rig::warm().await;
    let _held = rig.b_enters().await;
    rig.proxy.delay(Direction::Replies, ms(400));
    // The first answer leaves less than a round trip of the wait. A stalled machine may miss it.
    eventually_async("busy is not called an outage", async || {
        matches!(rig.a.try_lock_many_for(["cart", NAME], ms(600)).await, Ok(None))
    })
    .await;
}

#[tokio::test]
async fn a_try_at_a_job_ends_when_its_lease_is_too_short_for_the_link() {
    let rig = Rig::warm().await;
    rig.proxy.delay(Direction::Replies, ms(200));
    let job = rig.a.once(NAME, LONG).with_fixed_lease(ms(350));
    assert_eq!(failure(soon("it ends", job.try_begin()).await), ErrorKind::Unavailable);
}
