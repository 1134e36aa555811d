//! The application's own code, by blocking or by panicking, holds up no renewal and no loss signal.

use std::sync::Arc;
use std::task::{Context, Waker};

use redlatch::{Client, Loss};
use testkit::{Direction, eventually_async, eventually_some, soon};
use tracing::Instrument;

use crate::log::{Behaviour, Log};
use crate::rig::{NAME, Rig, builder};
use crate::support::{ms, secs};

const FAULTS: [Behaviour; 2] = [Behaviour::Blocks, Behaviour::Panics];

async fn rig() -> Rig {
    Rig::with(builder().lease(secs(2))).await
}

/// Loses one lock, which calls into the application, and then needs all of the client to work.
async fn locks_outlast_a_fault_in(rig: &Rig, log: &Log) {
    let kept = rig.a.mutex(NAME).lock().await.unwrap();
    let removed = rig.a.mutex("removed").lock().await.unwrap();
    rig.server.run(&["DEL", "lock:removed"]);
    soon("the loss is signalled", removed.lost()).await;
    eventually_async("the application is called", async || log.calls() > 0).await;

    let later = rig.a.mutex("later").lock().await.unwrap();
    rig.b_is_kept_out_for(ms(2500)).await;
    assert!(kept.is_held() && later.is_held());
    drop(later);
    rig.proxy.cut();
    soon("the expiry is signalled", kept.lost()).await;
    assert_eq!((removed.loss(), kept.loss()), (Some(Loss::Removed), Some(Loss::Expired)));
}

#[tokio::test]
async fn a_subscriber_that_blocks_or_panics_stops_only_itself() {
    for fault in FAULTS {
        let log = Log::default();
        let _subscriber = tracing::subscriber::set_default(log.subscriber());
        log.set(fault);
        let rig = rig().await;
        locks_outlast_a_fault_in(&rig, &log).await;

        log.set(Behaviour::Works);
        drop(rig.b.mutex("afterwards").lock().await.unwrap());
        eventually_async("events flow again", async || log.text().contains("afterwards")).await;
    }
}

#[tokio::test]
async fn a_waker_that_blocks_or_panics_stops_only_itself() {
    for fault in FAULTS {
        let (rig, log) = (rig().await, Log::default());
        log.set(fault);
        let brief = rig.a.mutex("brief").with_fixed_lease(ms(500)).lock().await.unwrap();
        let (mut lost, waker) = (Box::pin(brief.lost()), Waker::from(Arc::new(log.clone())));
        if lost.as_mut().poll(&mut Context::from_waker(&waker)).is_ready() {
            log.set(Behaviour::Works);
            waker.wake(); // The machine stalled for the whole lease.
        }
        locks_outlast_a_fault_in(&rig, &log).await;
        log.set(Behaviour::Works);
    }
}

#[tokio::test]
async fn a_task_that_blocks_its_own_runtime_while_it_waits_is_woken() {
    let rig = rig().await;
    let brief = rig.a.mutex(NAME).with_fixed_lease(ms(500)).lock().await.unwrap();
    let waiter = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let task = runtime.spawn(async move { pollster::block_on(brief.lost()) });
        runtime.block_on(task).unwrap();
    });
    eventually_async("the loss is signalled", async || waiter.is_finished()).await;
    waiter.join().unwrap();
}

#[tokio::test]
async fn a_late_message_does_not_fail_a_shutdown_that_waits_for_the_log() {
    let log = Log::default();
    let _subscriber = tracing::subscriber::set_default(log.subscriber());
    let rig = Rig::with(builder()).await;
    let _guard = rig.b.mutex(NAME).lock().await.unwrap();
    log.set(Behaviour::Blocks);
    let mutex = rig.a.mutex(NAME);
    let _waiter = tokio::spawn(async move { mutex.lock().await.map(drop) });
    let channels = || rig.server.cmd::<Vec<String>>(&["PUBSUB", "CHANNELS"]);
    eventually_async("it listens", async || !channels().is_empty()).await;
    let queue = || rig.server.keys().into_iter().find(|key| key.ends_with(":queue"));
    let entry = || rig.server.cmd::<Vec<String>>(&["ZRANGE", &queue()?, "0", "0"]).pop();
    let (channel, token) = (channels().remove(0), eventually_some("it is queued", entry));

    let hand_over_late = async {
        eventually_async("it has left the queue", async || queue().is_none()).await;
        rig.proxy.delay(Direction::Requests, ms(300));
        rig.server.run(&["PUBLISH", &channel, &format!("n1:1:{}:{token}lock:{NAME}", token.len())]);
    };
    let (outcome, ()) = tokio::join!(rig.a.shutdown(), hand_over_late);
    log.set(Behaviour::Works);
    outcome.unwrap();
}

#[tokio::test]
async fn a_flood_of_events_is_bounded_and_counted_and_hides_no_warning() {
    let log = Log::default();
    let _subscriber = tracing::subscriber::set_default(log.subscriber());
    log.set(Behaviour::Blocks);
    let client = Client::in_process();
    for _ in 0..20_000 {
        drop(client.mutex(NAME).lock().await.unwrap());
    }
    let _guard = client.mutex(NAME).lock().await.unwrap();
    client.force_unlock(NAME).await.unwrap();

    log.set(Behaviour::Works);
    eventually_async("the drops are told", async || log.text().contains("events were dropped"))
        .await;
    assert!(log.text().contains("lock lost"));
    assert!(log.calls() < 40_000);
}

#[tokio::test]
async fn events_show_in_the_span_of_their_call() {
    let log = Log::default();
    let _subscriber = tracing::subscriber::set_default(log.subscriber());
    let client = Client::in_process();
    let cycle = async { client.mutex(NAME).lock().await.unwrap().unlock().await.unwrap() };
    cycle.instrument(tracing::info_span!("checkout")).await;
    eventually_async("the release is logged", async || log.text().contains("released")).await;
    assert_eq!(log.text().lines().filter(|line| line.contains("checkout")).count(), 2);
}

/// A recorder is global, so this runs in a process of its own.
#[cfg(feature = "metrics")]
#[tokio::test]
async fn a_recorder_that_blocks_or_panics_stops_only_itself_and_loses_no_count() {
    use testkit::{Process, child_role};

    let Some(role) = child_role() else {
        let name =
            "foreign_code::a_recorder_that_blocks_or_panics_stops_only_itself_and_loses_no_count";
        let children = ["0", "1"].map(|fault| Process::rerun_test(name, fault));
        return assert!(children.iter().all(|child| child.wait().success()));
    };
    let (log, fault) = (Log::default(), FAULTS[role.parse::<usize>().unwrap()]);
    log.set(fault);
    assert!(metrics::set_global_recorder(log.clone()).is_ok());
    let rig = rig().await;
    locks_outlast_a_fault_in(&rig, &log).await;
    log.set(Behaviour::Works);
    if fault == Behaviour::Blocks {
        let losses = || log.text().matches("redlatch_lost_total").count();
        eventually_async("both losses are counted", async || losses() >= 2).await;
    }
}
