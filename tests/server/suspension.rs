//! A lease runs on while the holder's host is suspended.

use std::time::Instant;

use redlatch::{Client, Loss};
use testkit::{Process, Server, child_role, eventually};

use crate::fake_clocks::suspend_for;
use crate::rig::NAME;
use crate::support::{secs, within};

/// Runs `test` in a process of its own, whose clocks it may move.
fn in_a_child(name: &str, test: impl AsyncFnOnce(Server, Client)) {
    if child_role().is_none() {
        let child = Process::rerun_test(&format!("suspension::{name}"), "sleeper");
        assert_eq!(child.expect_line("verdict"), "passed");
        return assert!(child.wait().success());
    }
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let server = Server::start();
        let client = Client::builder().lease(secs(300)).connect(server.url()).await.unwrap();
        test(server, client).await;
    });
    println!("verdict passed");
}

#[test]
fn a_holder_that_wakes_after_its_lease_knows_at_once() {
    in_a_child("a_holder_that_wakes_after_its_lease_knows_at_once", async |_server, client| {
        let guard = client.mutex(NAME).lock().await.unwrap();
        suspend_for(320);
        assert!(!guard.is_held());
        assert!(guard.valid_until() < Instant::now());
        assert_eq!(guard.loss(), Some(Loss::Expired));

        let next = client.mutex("next").lock().await.unwrap();
        let left = next.valid_until() - Instant::now();
        assert!(next.is_held() && secs(280) < left && left < secs(300), "{left:?}");
    });
}

#[test]
fn the_loss_is_signalled_to_a_holder_that_does_not_ask() {
    in_a_child("the_loss_is_signalled_to_a_holder_that_does_not_ask", async |_server, client| {
        let guard = client.mutex(NAME).lock().await.unwrap();
        // The next timer is then that of a renewal, 100 s away.
        tokio::time::sleep(secs(1)).await;
        suspend_for(320);
        within(secs(2), "the loss is signalled", guard.lost()).await;
    });
}

#[test]
fn a_shorter_suspension_comes_off_the_lease_until_it_is_renewed() {
    let name = "a_shorter_suspension_comes_off_the_lease_until_it_is_renewed";
    in_a_child(name, async |server, client| {
        let guard = client.mutex(NAME).lock().await.unwrap();
        server.freeze();
        suspend_for(200);
        assert!(guard.is_held());
        assert!(guard.valid_until() < Instant::now() + secs(100));
        server.thaw();
        eventually("the hold is renewed", || guard.valid_until() > Instant::now() + secs(280));
        guard.unlock().await.unwrap();
    });
}
