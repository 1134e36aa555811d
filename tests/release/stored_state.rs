//! What one version leaves on the server or in a ticket, the other reads.

use testkit::Server;

use crate::versions::both_ways;

#[test]
fn tickets_cross_and_are_good_once() {
    both_ways(|first, second| {
        let server = Server::start();
        let (giver, taker) = (first.worker("giver", &server), second.worker("taker", &server));
        giver.call("owner request-1");
        for lock in ["order:42", "{tag}é\u{1}", "stock/16/key"] {
            let fence = giver.fence(&format!("lock {lock}"));
            let ticket = giver.call(&format!("detach {lock}"));
            let resume = format!("resume {lock} {}", ticket.as_str().unwrap());
            assert!(taker.is_kept_out("lock", lock));

            assert_eq!(taker.fence(&resume), fence);
            assert_eq!(giver.error(&resume), "Lost");
            assert!(giver.is_kept_out("lock", lock));
            taker.call(&format!("unlock {lock}"));
            assert!(giver.fence(&format!("try 0 lock {lock}")) > fence);
        }
    });
}

/// Fences follow the server's clock, so they would rise even if the counter were ignored. Here the
/// counter is a day ahead, as it is after the clock has stepped back.
#[test]
fn the_fence_counter_carries_over() {
    both_ways(|first, second| {
        let server = Server::start();
        let (before, after) = (first.worker("0", &server), second.worker("1", &server));
        before.call("lock a");
        before.call("unlock a");
        let keys = server.keys_but_grace();
        let [counter] = &keys[..] else { panic!("only the counter stays: {keys:?}") };
        server.run(&["INCRBY", counter, "86400000000"]);

        let mut last = 0;
        for worker in [&before, &after, &before] {
            let fence = worker.fence("lock a");
            assert!(fence > last);
            worker.call("unlock a");
            last = fence;
        }
        assert_eq!(server.keys_but_grace(), keys);
    });
}

#[test]
fn an_arrays_record_and_segments_carry_over() {
    both_ways(|first, second| {
        let server = Server::start();
        let (before, after) = (first.worker("0", &server), second.worker("1", &server));
        before.call("lock stock/65536/key");
        assert_eq!(after.error("segment stock/16/key"), "Conflict");
        assert!(after.is_kept_out("read", "stock/65536/key"));
        assert_eq!(after.error("remove stock"), "Conflict");

        // XXH3 has a different method for each of several ranges of length.
        for length in [1, 3, 4, 8, 9, 16, 17, 128, 129, 240, 241, 2000] {
            let segment = format!("segment stock/65536/{}", "k".repeat(length));
            assert_eq!(before.call(&segment), after.call(&segment));
        }
        before.call("unlock stock/65536/key");

        before.call("segment small/4/key");
        assert_eq!(after.call("remove small"), true);
        before.call("segment small/8/key");
    });
}

#[test]
fn holds_outlive_the_process_that_took_them() {
    both_ways(|first, second| {
        let server = Server::start();
        let (before, after) = (first.worker("dead", &server), second.worker("1", &server));
        for command in ["lock written", "read shared", "lock kept", "unlock-after 60000 kept"] {
            before.call(command);
        }
        before.process.kill();

        for lock in ["written", "shared", "kept"] {
            assert!(after.is_kept_out("lock", lock));
            assert_eq!(after.labels(lock, "holders"), ["dead"]);
        }
        after.fence("try 0 read shared");
    });
}
