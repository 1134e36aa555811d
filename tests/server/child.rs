//! Other processes that take the lock, to be frozen or killed.

use std::io::stdin;
use std::sync::OnceLock;
use std::time::Duration;

use redlatch::Client;
use testkit::{Process, Server, child_role};

use crate::rig::{KEY, NAME};
use crate::support::{LONG, ms};

/// Starts a process that does `action`, one of those that `act` knows.
pub fn spawn(server: &Server, action: &str, lease: Duration) -> Process {
    let role = format!("{action} {} {}", server.url(), lease.as_millis());
    Process::rerun_test("child::a_guard_dropped_as_main_returns_is_released", &role)
}

/// [`spawn`], which returns once the process holds the lock.
pub fn holder(server: &Server, action: &str, lease: Duration) -> Process {
    let child = spawn(server, action, lease);
    child.expect_line("fence");
    child
}

/// The child's `main`. It holds the lock until a line of input, and says how the hold ended.
#[tokio::main]
async fn act(action: &str, url: &str, lease: Duration) {
    #[cfg(target_os = "linux")]
    if action == "write-an-hour-ahead" {
        crate::fake_clocks::set_an_hour_ahead();
    }
    let client = Client::builder().lease(lease).connect(url).await.unwrap();
    let lock = client.rwlock(NAME);
    let announce = |fence| println!("fence {fence}");
    let await_input = || stdin().lines().next();
    match action {
        "return" => {
            let guard = lock.write().await.unwrap();
            announce(guard.fence());
        }
        "return-from-a-task" => {
            let guard = lock.write().await.unwrap();
            announce(guard.fence());
            tokio::spawn(async move { guard.lost().await });
        }
        "read" => {
            let guard = lock.read().await.unwrap();
            announce(guard.fence());
            await_input();
        }
        _ => {
            let guard = lock.write().await.unwrap();
            announce(guard.fence());
            await_input();
            let held = guard.is_held();
            let unlocked = guard.unlock().await.map_err(|error| error.kind());
            println!("ended held={held} {unlocked:?}");
        }
    }
}

/// Also the entry point of every child.
#[test]
fn a_guard_dropped_as_main_returns_is_released() {
    if let Some(role) = child_role() {
        let words: Vec<_> = role.split(' ').collect();
        act(words[0], words[1], ms(words[2].parse().unwrap()));
        std::process::exit(0);
    }
    let server = Server::start();
    for action in ["return", "return-from-a-task"] {
        assert!(holder(&server, action, LONG).wait().success());
        assert!(!server.cmd::<bool>(&["EXISTS", KEY]), "{action}");
    }
}

/// A `main` whose client is in a `static`, on a runtime that stops as soon as it returns.
#[tokio::main(flavor = "current_thread")]
async fn act_with_a_static_client(action: &str, url: &str) {
    static CLIENT: OnceLock<Client> = OnceLock::new();
    let client = Client::builder().lease(LONG).connect(url).await.unwrap();
    let lock = CLIENT.get_or_init(|| client).mutex(NAME);
    let lock = if action == "linger" { lock.with_linger(ms(10_000)) } else { lock };
    let guard = lock.lock().await.unwrap();
    match action {
        "exit-while-holding" => std::process::exit(0),
        "drop-and-exit" => {
            drop(guard);
            std::process::exit(0)
        }
        _ => {}
    }
}

#[test]
fn the_exit_releases_what_no_guard_of_a_static_client_needs() {
    if let Some(role) = child_role() {
        let (action, url) = role.split_once(' ').unwrap();
        act_with_a_static_client(action, url);
        std::process::exit(0);
    }
    // The delay keeps a release from getting through by luck.
    let server = Server::builder().proxied().start();
    server.proxy().delay(testkit::Direction::Requests, ms(10));
    for action in ["return", "linger", "drop-and-exit", "exit-while-holding"] {
        let test = "child::the_exit_releases_what_no_guard_of_a_static_client_needs";
        assert!(Process::rerun_test(test, &format!("{action} {}", server.url())).wait().success());
        let is_held = server.cmd::<bool>(&["EXISTS", KEY]);
        assert_eq!(is_held, action == "exit-while-holding", "{action}");
    }
}
