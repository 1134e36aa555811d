//! The two versions share semaphores, elections, jobs and lingering holds.

use serde_json::json;
use testkit::Server;

use crate::versions::{Version, Worker, both_ways};

fn start(first: Version, second: Version) -> (Server, Worker, Worker) {
    let server = Server::start();
    let (first, second) = (first.worker("first", &server), second.worker("second", &server));
    (server, first, second)
}

#[test]
fn permits_count_together_and_are_handed_over() {
    both_ways(|first, second| {
        let (_server, first, second) = start(first, second);
        first.call("permits 2 3 a");
        assert!(second.is_kept_out("read", "a"));
        second.call("permits 1 3 a");
        assert_eq!(first.call("available 3 a"), 0);
        second.call("unlock a");

        second.send("permits 3 3 a");
        first.await_waiters("a", 1);
        first.call("unlock a");
        assert_eq!(first.labels("a", "holders"), ["second"]);
        second.answer();
    });
}

#[test]
fn one_version_sees_and_follows_the_others_leader() {
    both_ways(|first, second| {
        let (_server, first, second) = start(first, second);
        let term = first.fence("campaign one a");
        assert_eq!(second.call("leader a"), json!({ "value": "one", "term": term }));

        second.send("campaign two a");
        first.await_waiters("a", 1);
        first.call("unlock a");
        let next = second.granted();
        assert!(next > term);
        assert_eq!(first.call("leader a"), json!({ "value": "two", "term": next }));
    });
}

#[test]
fn a_job_that_one_version_completes_is_done_for_the_other() {
    both_ways(|first, second| {
        let (_server, first, second) = start(first, second);
        let fence = first.fence("begin a");
        second.send("begin a");
        first.await_waiters("a", 1);
        first.call("complete a");
        assert!(second.answer().is_null() && second.call("begin a").is_null());
        assert_eq!(second.call("forget a"), true);
        assert!(first.fence("begin a") > fence);
    });
}

/// The holder would also stop at the key's mark, so that is taken off and only the message is left.
#[test]
fn one_version_recalls_the_others_lingering_hold() {
    both_ways(|first, second| {
        let (server, first, second) = start(first, second);
        let fence = first.fence("linger a");
        first.call("unlock a");
        first.process.freeze();
        assert!(second.is_kept_out("lock", "a"));
        server.run(&["SETRANGE", "lock:a", "5", "-"]);
        first.process.thaw();
        let start = std::time::Instant::now();
        testkit::eventually("it is free", || !server.cmd::<bool>(&["EXISTS", "lock:a"]));
        assert!(start.elapsed().as_secs() < 5, "it lingered to its end");
        assert!(second.fence("try 0 lock a") > fence);
    });
}
