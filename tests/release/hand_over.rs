//! One version holds a lock, and the other waits for it, looks at it or takes it away.

use serde_json::json;
use testkit::Server;

use crate::versions::{Version, both_ways};

#[test]
fn waiters_of_both_versions_are_served_in_order() {
    both_ways(|first, second| {
        let server = Server::start();
        let (mut holder, observer) = (first.worker("0", &server), second.worker("eye", &server));
        let mut fence = holder.fence("lock a");
        let queue = [("1", second), ("2", first), ("3", second)].map(|(label, version)| {
            let waiter = version.worker(label, &server);
            waiter.send("lock a");
            observer.await_waiters("a", label.parse().unwrap());
            (label, waiter)
        });
        assert_eq!(holder.labels("a", "waiters"), ["1", "2", "3"]);

        for (label, waiter) in queue {
            holder.call("unlock a");
            // The release itself passes the lock on, so a newcomer finds no gap.
            assert!(holder.is_kept_out("lock", "a"));
            assert_eq!(observer.labels("a", "holders"), [label]);
            let next = waiter.granted();
            assert!(next > fence);
            (holder, fence) = (waiter, next);
        }
    });
}

/// A waiter that could not read the other version's message would still get the lock, at its
/// next refresh. So the server is frozen after the release, and only the message can grant it.
#[test]
fn a_waiter_understands_the_other_versions_message() {
    let is_granted_by_message = |releasing: Version, waiting: Version| {
        let server = Server::start();
        let (holder, waiter) = (releasing.worker("0", &server), waiting.worker("1", &server));
        holder.call("lock a");
        waiter.send("try 2000 lock a");
        holder.await_waiters("a", 1);
        waiter.process.freeze();
        holder.call("unlock a");
        server.freeze();
        waiter.process.thaw();
        waiter.outcome().is_i64()
    };
    // A waiter rightly ignores a message that crosses one of its requests, so a try can fail.
    both_ways(|first, second| assert!((0..8).any(|_| is_granted_by_message(first, second))));
}

/// A waiter that is not told would ask a second after its last request, and so after the grant.
#[test]
fn a_waiter_asks_again_when_the_other_version_tells_it_to() {
    let enters_before_its_refresh = |holding: Version, waiting: Version| {
        let server = Server::start();
        let (holder, waiter) = (holding.worker("0", &server), waiting.worker("1", &server));
        let fence = holder.fence("lock a");
        // This subscribes, which would also make it ask again.
        waiter.call("try 100 lock a");
        holder.await_waiters("a", 0);
        waiter.send("lock a");
        holder.await_waiters("a", 1);
        holder.call("unlock-after 600 a");
        let is_kept = holder.labels("a", "holders") == ["0"];
        // A fence is the server's clock in microseconds, shifted by ten bits.
        is_kept && (waiter.granted() - fence) >> 10 < 1_000_000
    };
    // A stalled machine can spoil any one try.
    both_ways(|first, second| assert!((0..8).any(|_| enters_before_its_refresh(first, second))));
}

#[test]
fn readers_share_and_a_waiting_writer_holds_back_later_ones() {
    both_ways(|first, second| {
        let server = Server::start();
        let [reader, writer] = ["reader", "writer"].map(|label| first.worker(label, &server));
        let [other, late] = ["other", "late"].map(|label| second.worker(label, &server));
        let read_fence = reader.fence("read a").max(other.fence("try 0 read a"));
        assert!(late.is_kept_out("write", "a") && other.call("upgrade a").is_null());

        writer.send("write a");
        late.await_waiters("a", 1);
        assert!(late.is_kept_out("read", "a"));
        reader.call("unlock a");
        assert_eq!(reader.labels("a", "holders"), ["other"]);
        other.call("unlock a");
        let write_fence = writer.granted();
        assert!(write_fence > read_fence);

        late.send("read a");
        other.await_waiters("a", 1);
        writer.fence("downgrade a");
        assert!(late.granted() >= write_fence);
        writer.call("unlock a");
        assert!(late.fence("upgrade a") > write_fence);
        assert!(reader.is_kept_out("read", "a"));
    });
}

/// A waiter marks the holder's key, which must not get in the way of a renewal.
#[test]
fn a_hold_is_extended_while_the_other_version_waits() {
    both_ways(|first, second| {
        let server = Server::start();
        let (holder, waiter) = (first.worker("0", &server), second.worker("1", &server));
        for how in ["lock", "read"] {
            holder.call(&format!("{how} a"));
            waiter.send("lock a");
            holder.await_waiters("a", 1);
            holder.call("extend 600000 a");
            assert!(server.cmd::<i64>(&["PTTL", "lock:a"]) > 500_000);
            holder.call("unlock a");
            waiter.granted();
            waiter.call("unlock a");
        }
    });
}

#[test]
fn one_version_sees_and_removes_the_others_holders() {
    both_ways(|first, second| {
        let server = Server::start();
        let [holder, waiter] = ["holder", "waiter"].map(|label| first.worker(label, &server));
        let operator = second.worker("operator", &server);
        holder.call("owner request-1");
        waiter.call("owner request-2");
        let fence = holder.fence("lock a");
        waiter.send("read a");
        operator.await_waiters("a", 1);

        let holders = json!([{ "label": "holder", "request_id": "request-1", "foreign": false }]);
        let waiters = json!([{ "label": "waiter", "request_id": "request-2", "mode": "Read" }]);
        let lock = json!({ "name": "a", "mode": "Write", "holders": holders, "waiters": waiters });
        testkit::eventually("the ids show", || operator.call("inspect a") == lock);
        assert_eq!(operator.call("list"), json!([lock]));

        assert_eq!(operator.call("force a"), holders);
        assert!(waiter.granted() > fence);
        assert_eq!(holder.error("extend 60000 a"), "Lost");
        holder.call("await-loss a");
        assert_eq!(operator.labels("a", "holders"), ["waiter"]);
    });
}
