//! What release bc793b4 stored is read, and its holds are respected.
//!
//! The keys and the ticket were copied from a server on which that release had taken the locks.

use std::time::Duration;

use redlatch::blocking::Client;
use redlatch::{ErrorKind, Mode};
use testkit::Server;

const COUNTER: &str = "lock:~redlatch:{3560}fence";
const READERS: &str = "lock:~redlatch:{13602}:shared:readers";
const READER: &str = "74284ef0aba44cfab42cdfeaf8046a20-2\told";
const HOLDS: [(&str, &str); 4] = [
    ("lock:shared", "rl1:r-:1798558464001392:"),
    (
        "lock:~redlatch:segment{3}stock",
        "rl1:w-:1798558464005514:74284ef0aba44cfab42cdfeaf8046a20-6\told",
    ),
    ("lock:written", "rl1:w+:1798558464007296:74284ef0aba44cfab42cdfeaf8046a20-10\told\trequest-1"),
    ("lock:passed", "rl1:w-:1798558464008064:74284ef0aba44cfab42cdfeaf8046a20-15\told\trequest-1"),
];
const TICKET: &str = "rl1.GY8eGWt-AAAAMTc0Mjg0ZWYwYWJhNDRjZmFiNDJjZGZlYWY4MDQ2YTIwLTE1CW9sZAlyZXF1\
    ZXN0LTFsb2NrOnBhc3NlZCMKgxfMJuES";

const WAIT: Duration = Duration::from_millis(500);

/// A server with those keys, whose leases have ten minutes left.
fn start() -> (Server, Client) {
    let server = Server::start();
    for (key, value) in HOLDS {
        server.run(&["SET", key, value, "EX", "600"]);
    }
    let expiry = server.cmd::<(u64, u64)>(&["TIME"]).0 + 600;
    server.run(&["ZADD", READERS, &format!("{expiry}000"), READER]);
    server.run(&["EXPIRE", READERS, "600"]);
    server.run(&["MSET", COUNTER, "1798558464008064", "lock:~redlatch:array:stock", "rl1:16"]);
    let client = Client::connect(server.url()).unwrap();
    (server, client)
}

#[test]
fn a_writer_keeps_everyone_out_and_is_shown() {
    let (_server, client) = start();
    let lock = client.rwlock("written");
    assert!(lock.try_write_for(WAIT).unwrap().is_none() && lock.try_read().unwrap().is_none());
    assert!(client.semaphore("written", 3).try_acquire().unwrap().is_none());
    assert_eq!(client.election("written").leader().unwrap(), None);

    let [holder] = &client.inspect("written").unwrap().holders[..] else { panic!("one holds") };
    let names = (holder.label.as_deref(), holder.request_id.as_deref());
    assert_eq!(
        (names, holder.fence),
        ((Some("old"), Some("request-1")), Some(1841723867143471104))
    );
    assert_eq!(client.force_unlock_if("written", 1841723867143471104).unwrap().len(), 1);
    assert!(lock.try_write().unwrap().unwrap().fence() > 1841723867143471104);
}

#[test]
fn a_reader_is_joined_and_keeps_writers_out() {
    let (_server, client) = start();
    let lock = client.rwlock("shared");
    let reader = lock.try_read().unwrap().unwrap();
    assert_eq!(reader.fence(), 1841723867137425408);
    reader.try_upgrade().unwrap().unwrap_err().unlock().unwrap();
    assert!(lock.try_write_for(WAIT).unwrap().is_none());

    let info = client.inspect("shared").unwrap();
    let labels: Vec<_> = info.holders.iter().map(|holder| holder.label.as_deref()).collect();
    assert_eq!((info.mode, labels), (Some(Mode::Read), vec![Some("old")]));
}

#[test]
fn an_array_keeps_its_count_and_its_segments() {
    let (_server, client) = start();
    assert_eq!(client.segmented("stock", 4).unwrap_err().kind(), ErrorKind::Conflict);
    assert!(client.segmented("stock", 16).unwrap().try_lock("key").unwrap().is_none());
}

#[test]
fn a_ticket_is_good_once() {
    let (_server, client) = start();
    let ticket = TICKET.parse().unwrap();
    let guard = client.resume(&ticket).unwrap();
    assert_eq!(guard.fence(), 1841723867144257536);
    assert_eq!(client.resume(&ticket).unwrap_err().kind(), ErrorKind::Lost);
    guard.unlock().unwrap();
}

/// Fences follow the server's clock, so the counter is put far ahead of that.
#[test]
fn fences_go_on_from_the_counter() {
    let (server, client) = start();
    let last: i64 = server.cmd(&["INCRBY", COUNTER, "2000000000000000"]);
    assert_eq!(client.mutex("free").lock().unwrap().fence(), (last + 1) << 10);
}
