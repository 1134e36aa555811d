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
