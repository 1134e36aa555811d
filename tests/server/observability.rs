//! Events and metrics. Their sinks are global, so each test runs in a process of its own.

use redlatch::{Client, ErrorKind};
use testkit::{Process, Server, child_role};
use tracing::Level;

use crate::rig::{KEY, NAME};
use crate::support::{Waiting, failure, secs};

const PASSWORD: &str = "open-sesame";

/// A contended grant, a reconnection and a loss. Returns what the lock's key held.
#[tokio::main]
async fn eventful_life() -> Vec<String> {
    let server = Server::builder().password(PASSWORD).proxied().start();
    let url = format!("redis://:{PASSWORD}@{}", server.address());
    let connect = async || Client::builder().lease(secs(2)).connect(&url).await.unwrap();
    let (a, b) = (connect().await, connect().await);
    let mistyped = Client::connect(url.replace('@', "-mistyped@")).await;
    assert_eq!(failure(mistyped), ErrorKind::Refused);

    let first = a.mutex(NAME).lock().await.unwrap();
    let first_value = server.cmd(&["GET", KEY]);
    let waiter = Waiting::start(&a, NAME, async move { b.mutex(NAME).lock().await }).await;
    println!("{a:?} {:?} {first:?}", a.mutex(NAME));
    first.unlock().await.unwrap();

    let second = waiter.granted().await;
    server.proxy().reset();
    second.extend(secs(3)).await.unwrap();
    let second_value = server.cmd(&["GETDEL", KEY]);
    second.lost().await;
    vec![first_value, second_value]
}

#[test]
fn events_name_the_lock_and_show_no_token_or_password() {
    if child_role().is_some() {
        tracing_subscriber::fmt().with_max_level(Level::TRACE).init();
        for value in eventful_life() {
            let token = value.splitn(4, ':').last().unwrap();
            println!("token {token:.16}");
        }
        return;
    }
    let child = Process::rerun_test(
        "observability::events_name_the_lock_and_show_no_token_or_password",
        "log",
    );
    let (tokens, log): (Vec<_>, Vec<_>) =
        std::iter::from_fn(|| child.next_line()).partition(|line| line.starts_with("token "));
    assert!(child.wait().success());

    let is_loss_warning =
        |line: &String| ["WARN", "redlatch", NAME].iter().all(|word| line.contains(word));
    assert!(log.iter().any(is_loss_warning), "{log:#?}");
    assert_eq!(tokens.len(), 2);
    for secret in tokens.iter().map(|line| &line["token ".len()..]).chain([PASSWORD]) {
        assert!(!log.concat().contains(secret), "{secret} in {log:#?}");
    }
}

#[cfg(feature = "metrics")]
#[test]
fn metrics_count_waits_holds_losses_and_reconnections() {
    use std::collections::HashMap;

    use metrics_util::debugging::{DebugValue, DebuggingRecorder};

    if child_role().is_none() {
        let name = "observability::metrics_count_waits_holds_losses_and_reconnections";
        return assert!(Process::rerun_test(name, "record").wait().success());
    }
    let recorder = DebuggingRecorder::new();
    let snapshotter = recorder.snapshotter();
    recorder.install().unwrap();
    eventful_life();

    let mut counts = HashMap::<String, u64>::new();
    for (key, _, _, value) in snapshotter.snapshot().into_vec() {
        *counts.entry(key.key().name().to_owned()).or_default() += match value {
            DebugValue::Counter(count) => count,
            DebugValue::Histogram(samples) => samples.len() as u64,
            DebugValue::Gauge(_) => 0,
        };
    }
    assert_eq!(counts["redlatch_wait_seconds"], 2);
    assert_eq!(counts["redlatch_hold_seconds"], 1, "one hold was released");
    assert_eq!(counts["redlatch_contended_total"], 1);
    assert_eq!(counts["redlatch_lost_total"], 1);
    assert!(counts["redlatch_reconnects_total"] >= 1);
}

#[cfg(feature = "metrics")]
#[test]
fn metrics_count_a_grace_and_what_became_of_its_holds() {
    use std::collections::HashMap;

    use metrics_util::debugging::{DebugValue, DebuggingRecorder};

    if child_role().is_none() {
        let name = "observability::metrics_count_a_grace_and_what_became_of_its_holds";
        return assert!(Process::rerun_test(name, "record").wait().success());
    }
    let recorder = DebuggingRecorder::new();
    let snapshotter = recorder.snapshotter();
    recorder.install().unwrap();
    let server = Server::builder().proxied().start();
    let client = redlatch::blocking::Client::connect(server.url()).unwrap();
    let _guards = ["kept", "also kept", "beaten"].map(|name| client.mutex(name).lock().unwrap());
    server.proxy().cut();
    server.restart();
    server.run(&["SET", "lock:beaten", "theirs"]);
    server.proxy().heal();

    let mut counts = HashMap::<String, u64>::new();
    testkit::eventually("they are counted", || {
        for (key, _, _, value) in snapshotter.snapshot().into_vec() {
            if let DebugValue::Counter(count) = value {
                *counts.entry(key.key().name().to_owned()).or_default() += count;
            }
        }
        let count = |name| counts.get(&format!("redlatch_{name}_total")).copied();
        ["graces", "reclaimed", "not_reclaimed"].map(count) == [1, 2, 1].map(Some)
    });
}

#[cfg(feature = "metrics")]
#[test]
fn metrics_start_at_zero_and_count_each_loss_once_whatever_finds_it() {
    use metrics_util::debugging::{DebugValue, DebuggingRecorder};
    use redlatch::blocking;
    use testkit::{eventually, eventually_some};

    use crate::support::LONG;

    if child_role().is_none() {
        let name =
            "observability::metrics_start_at_zero_and_count_each_loss_once_whatever_finds_it";
        return assert!(Process::rerun_test(name, "record").wait().success());
    }
    let recorder = DebuggingRecorder::new();
    let snapshotter = recorder.snapshotter();
    recorder.install().unwrap();
    let server = Server::start();
    let client = blocking::Client::connect(server.url()).unwrap().with_lease(LONG);
    // A snapshot resets the counters.
    let new_losses = || {
        let mut metrics = snapshotter.snapshot().into_vec().into_iter();
        match metrics.find(|(key, ..)| key.key().name() == "redlatch_lost_total")? {
            (.., DebugValue::Counter(count)) => Some(count),
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(eventually_some("the counter exists", new_losses), 0);
    eventually("all are described", || {
        snapshotter.snapshot().into_vec().iter().filter(|it| it.2.is_some()).count() == 9
    });

    let endings: [fn(blocking::MutexGuard); 5] = [
        drop,
        |guard| assert_eq!(failure(guard.unlock()), ErrorKind::Lost),
        |guard| assert_eq!(failure(guard.unlock_after(LONG)), ErrorKind::Lost),
        |guard| assert_eq!(failure(guard.detach()), ErrorKind::Lost),
        |guard| assert_eq!(failure(guard.extend(LONG)), ErrorKind::Lost),
    ];
    client.mutex("kept").lock().unwrap().unlock().unwrap();
    for (nth, ending) in endings.iter().enumerate() {
        let guard = client.mutex(nth.to_string()).lock().unwrap();
        server.run(&["DEL", &format!("lock:{nth}")]);
        ending(guard);
    }
    let job = client.once("job", LONG).begin().unwrap().unwrap();
    let permit = client.semaphore("permits", 2).acquire().unwrap();
    let lingering = client.mutex("lingering").with_linger(secs(10)).lock().unwrap();
    server.run(&["DEL", "lock:job", "lock:permits", "lock:lingering"]);
    assert_eq!(failure(job.complete()), ErrorKind::Lost);
    assert_eq!(failure(permit.unlock()), ErrorKind::Lost);
    drop(lingering);

    let mut losses = 0;
    eventually("each is counted", || {
        losses += new_losses().unwrap();
        losses >= 8
    });
    client.shutdown().unwrap();
    assert_eq!(losses + new_losses().unwrap(), 8);
}
