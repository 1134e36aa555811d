//! A server restarts under clients of both versions, which have only the released ACL line.

use serde_json::json;
use testkit::{Proxy, Server, eventually};

use crate::acl;
use crate::versions::{Version, Worker};

fn worker(version: Version, label: &str, address: &str) -> Worker {
    version.worker_on(label, "single", &[format!("redis://app:secret@{address}")])
}

fn start() -> Server {
    let server = Server::start();
    acl::add_user(&server);
    server
}

/// Leaves `link` cut, so that the test decides when its client reaches the empty server.
fn restart(server: &Server, link: &Proxy) {
    link.cut();
    server.restart();
    acl::add_user(server);
}

fn address_of(link: &Proxy) -> String {
    format!("127.0.0.1:{}", link.port())
}

#[test]
fn the_release_respects_reclaimed_holds_and_is_handed_them_in_turn() {
    let server = start();
    let link = Proxy::start(server.port());
    let holder = worker(Version::New, "new", &address_of(&link));
    let fence = holder.fence("lock a");
    holder.call("read r");
    holder.call("permits 2 3 s");
    let term = holder.fence("campaign here e");
    holder.fence("begin job");
    holder.call("complete job");

    restart(&server, &link);
    link.heal();
    // A grant shows that the grace is over.
    assert!(holder.fence("lock free") > term);

    let old = worker(Version::Old, "old", &server.address());
    assert!(old.is_kept_out("lock", "a") && old.is_kept_out("write", "r"));
    assert!(!old.is_kept_out("read", "r"));
    assert_eq!(old.labels("a", "holders"), ["new"]);
    assert_eq!(old.call("available 3 s"), 1);
    assert_eq!(old.call("leader e"), json!({ "value": "here", "term": term }));
    assert!(old.call("begin job").is_null());

    old.send("lock a");
    holder.await_waiters("a", 1);
    for lock in ["a", "r", "s", "e"] {
        holder.call(&format!("unlock {lock}"));
    }
    assert!(old.granted() > fence);
    assert_eq!(server.cmd::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
}

/// The release keeps no grace, so it can take a forgotten lock before its holder is back.
#[test]
fn a_reclaim_does_not_displace_what_the_release_was_granted_since() {
    let server = start();
    let link = Proxy::start(server.port());
    let holder = worker(Version::New, "new", &address_of(&link));
    let fence = holder.fence("lock a");

    restart(&server, &link);
    let old = worker(Version::Old, "old", &server.address());
    assert!(old.fence("lock a") > fence);
    link.heal();
    holder.call("await-loss a");
    assert_eq!(old.labels("a", "holders"), ["old"]);
    old.call("unlock a");
}

#[test]
fn a_hold_of_the_release_lasts_through_a_grace() {
    let server = Server::builder().with_first_grace().start();
    acl::add_user(&server);
    let old = worker(Version::Old, "old", &server.address());
    let fence = old.fence("lock a");

    let new = worker(Version::New, "new", &server.address());
    eventually("a grace begins", || server.keys().iter().any(|key| key.ends_with("}grace")));
    old.call("extend 30000 a");
    new.send("lock a");
    old.await_waiters("a", 1);
    assert_eq!(old.call("list").as_array().map(Vec::len), Some(1));
    old.call("unlock a");
    assert!(new.granted() > fence);
}
