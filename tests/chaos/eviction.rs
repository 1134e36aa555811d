//! A server that may evict: one that is nearly full, and one that evicts before a client can tell.

use std::thread::sleep;
use std::time::Duration;

use redis::InfoDict;
use testkit::{Server, eventually, eventually_some};

use crate::history::{Cause, Removal, Time};
use crate::{locks, sandbox};

const EVICTED: &str = "__keyevent@0__:evicted";
/// Published after the evictions, to show that all their notices have been read.
const END: &str = "";

/// Large enough that the buffers of connections that come and go change little.
const BALLAST: u64 = 64 << 20;

/// Keeps the server at 93 % of its memory until it has granted nothing for `length`. No key is
/// evicted, so this excuses nothing.
pub fn nearly_fill(server: &Server, length: Duration) {
    let evicted = || server.info("stats")["evicted_keys"].clone();
    let evicted_before = evicted();
    server.run(&["SETRANGE", "ballast", &BALLAST.to_string(), "."]);
    let used: u64 = server.info("memory")["used_memory"].parse().expect("a number");
    server.run(&["CONFIG", "SET", "maxmemory", &(used * 100 / 93).to_string()]);
    server.run(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]);

    let counter = server.keys().into_iter().find(|key| key.ends_with("}fence"));
    let counter = counter.expect("the server has granted a lock");
    let last_fence = || server.cmd::<String>(&["GET", &counter]);
    eventually("a nearly full server grants nothing", || {
        let before = last_fence();
        sleep(length);
        // The released version does not look at the server's memory.
        last_fence() == before || sandbox::released_worker().is_some()
    });
    assert_eq!(evicted(), evicted_before, "a key was evicted");
    server.run(&["CONFIG", "SET", "maxmemory-policy", "noeviction"]);
    server.run(&["CONFIG", "SET", "maxmemory", "0"]);
    server.run(&["DEL", "ballast"]);
}

/// Lowers the memory limit for a moment, further each time, until a few keys have been evicted.
/// Clients look at the memory only now and then, so they cannot prevent this.
pub fn evict(server: &Server) -> [Removal; 2] {
    let mut connection = server.connection().expect("the server is up");
    let mut notices = connection.as_pubsub();
    notices.subscribe(EVICTED).expect("SUBSCRIBE");
    server.run(&["CONFIG", "SET", "notify-keyspace-events", "Ee"]);
    server.run(&["CONFIG", "SET", "maxmemory-policy", "volatile-random"]);

    let mut control = server.connection().expect("the server is up");
    let mut shortfall = 1024_u64;
    let removals = eventually_some("a key is evicted", || {
        // A new connection would count its own buffers, which are larger than all the keys.
        let memory: InfoDict = redis::cmd("INFO").arg("memory").query(&mut control).expect("INFO");
        let bytes = |field: &str| memory.get::<u64>(field).expect("a number");
        let used = bytes("used_memory").saturating_sub(bytes("mem_not_counted_for_evict"));
        let limit = used.saturating_sub(shortfall).max(1);
        shortfall = shortfall.saturating_mul(4);

        let from = Time::now();
        let mut squeeze = redis::pipe();
        squeeze.cmd("CONFIG").arg("SET").arg("maxmemory").arg(limit).cmd("PING");
        squeeze.cmd("CONFIG").arg("SET").arg("maxmemory").arg(0).publish(EVICTED, END);
        squeeze.exec(&mut control).expect("the limit is set and lifted");
        let until = Time::now();

        let mut next = || notices.get_message()?.get_payload::<String>();
        let keys = std::iter::repeat_with(|| next().expect("a notice"));
        let keys: Vec<_> = keys.take_while(|key| key != END).collect();
        let removal = |endings: &[&str], cause| {
            let is_struck = |&lock: &usize| {
                let mut names = endings.iter().map(|ending| locks::name(lock) + ending);
                names.any(|name| keys.iter().any(|key| key.ends_with(&name)))
            };
            Removal { locks: locks::ALL.filter(is_struck).collect(), from, until, cause }
        };
        // The loss of a wait queue excuses nothing.
        (!keys.is_empty()).then(|| {
            [removal(&["", ":readers"], Cause::Evicted), removal(&[":done"], Cause::RecordEvicted)]
        })
    });
    server.run(&["CONFIG", "SET", "maxmemory-policy", "noeviction"]);
    server.run(&["CONFIG", "SET", "notify-keyspace-events", ""]);
    removals
}
