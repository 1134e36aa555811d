//! How a server's errors are classified and explained.

use std::error::Error as _;
use std::io::Read;
use std::net::TcpListener;

use redis::Value;
use redlatch::{Client, ErrorKind};
use testkit::{Server, eventually};

use crate::handshake::assert_says;
use crate::support::*;

#[tokio::test]
async fn a_name_that_looks_like_an_error_code_changes_no_verdict() {
    let server = Server::start();
    let client = Client::connect(server.url()).await.unwrap();
    for name in ["ACL", "READONLY", "OOM NOPERM", "unknown command"] {
        server.run(&["RPUSH", &format!("lock:{name}"), "no lock"]);
        let error = assert_fails(client.mutex(name).lock().await, ErrorKind::Conflict);
        assert!(error.source().unwrap().to_string().contains("WRONGTYPE"), "{error:?}");
    }
}

#[tokio::test]
async fn a_server_that_is_busy_with_a_script_is_an_outage_whatever_the_database() {
    let server = Server::builder().args(["--lua-time-limit", "1"]).start();
    let mut spinning = server.connection().unwrap();
    let script = redis::cmd("EVAL").arg("while true do end").arg(0).get_packed_command();
    spinning.send_packed_command(&script).unwrap();
    eventually("the server is busy", || {
        server.try_cmd::<Value>(&["GET", KEY]).is_err_and(|it| it.code() == Some("BUSY"))
    });
    for database in [0, 1] {
        let url = format!("{}/{database}", server.url());
        let attempt = async { Client::connect(url).await?.mutex(NAME).try_lock().await };
        assert_fails(attempt.await, ErrorKind::Unavailable);
    }
}

#[tokio::test]
async fn a_server_that_cannot_save_says_so() {
    let server = Server::start();
    let client = Client::connect(server.url()).await.unwrap();
    // A snapshot cannot take the place of a directory.
    std::fs::create_dir(server.dir().join("dump.rdb")).unwrap();
    server.run(&["CONFIG", "SET", "save", "3600 1"]);
    server.run(&["BGSAVE"]);
    eventually("saving fails", || server.info("persistence")["rdb_last_bgsave_status"] == "err");
    let error = assert_fails(client.mutex(NAME).lock().await, ErrorKind::Refused);
    assert_says(&error, "cannot save to its disk");
}

#[tokio::test]
async fn a_proxy_with_no_resp3_is_named_as_the_cause() {
    // One kind closes the connection at a command that it does not know.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://:hunter2@{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|mut client| drop(client.read(&mut [0; 256])));
    });
    let error = assert_fails(Client::connect(url).await, ErrorKind::Unavailable);
    assert_says(&error, "no RESP3");
    assert_hides(&error, "hunter2");

    // Another accepts HELLO 3, and answers it with RESP2's flat list.
    let server = Server::builder().proxied().start();
    server.proxy().rewrite_replies("%7\r\n$6\r\nserver", "*14\r\n$6\r\nserver");
    let error = assert_fails(Client::connect(server.url()).await, ErrorKind::Unsupported);
    assert_says(&error, "does not speak RESP3");

    let server = Server::builder().args(["--rename-command", "HELLO", ""]).start();
    let url = format!("redis://:hunter2@{}", server.address());
    let error = assert_fails(Client::connect(url).await, ErrorKind::Unsupported);
    assert_says(&error, "does not speak RESP3");
    assert_hides(&error, "hunter2");
}
