//! Waits that meet a server which is down or slow, or a lock held by an ancestor.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal::SIGTERM;
use testkit::{Direction, Server};

use crate::tool::{Tool, fatal_signal, finish, signal, status};

const ANCESTOR: &str = "redlatch: warning: waiting for job, which is held by this process's own \
                        ancestor (pid";

#[test]
fn a_timed_wait_outlasts_a_server_that_is_down_at_the_start() {
    let server = Server::builder().password("secret").proxied().start();
    server.proxy().refuse();
    // The pipe can be read only once, however many attempts it takes.
    let script = r#"exec "$0" run --verbose --password-file <(echo secret) -w 1h job -- echo ran"#;
    let waiter = Tool::on(&server).spawn_bash(script);
    waiter.expect_line("redlatch: still trying");
    server.proxy().heal();
    waiter.expect_line("ran");
    assert_eq!(status(&waiter), 0);
}

#[test]
fn a_server_that_stays_down_gives_69_when_the_wait_is_over() {
    let server = Server::start();
    let tool = Tool::on(&server);
    server.kill();
    let start = Instant::now();
    tool.run("run -w 1 -E 9 job -- true").expect(69).says(&server.address());
    assert!(start.elapsed() >= Duration::from_secs(1));
    tool.run("run -n -w 1h job -- true").expect(69);

    let waiter = tool.spawn_bash(r#"exec "$0" run --verbose -w 1e18 job -- true"#);
    waiter.expect_line("redlatch: still trying");
    signal(&waiter, SIGTERM);
    assert_eq!(fatal_signal(&waiter), SIGTERM);
}

#[test]
fn a_refusal_is_not_waited_out() {
    let server = Server::builder().password("secret").start();
    Tool::on(&server).with("REDLATCH_PASSWORD", "wrong").run("run -w 1h job -- true").expect(77);
}

#[test]
fn a_timed_wait_outlasts_a_long_outage_in_its_middle() {
    let server = Server::builder().proxied().start();
    let tool = Tool::on(&server);
    server.run(&["SET", "lock:job", "foreign"]);
    let [timed, untimed] = [("-w 1h job", 1), ("job", 2)].map(|(words, place)| {
        let waiter = tool.script(words, "true");
        tool.await_waiters("job", place);
        waiter
    });
    server.proxy().cut();
    assert_eq!(status(&untimed), 69);
    // This one starts later, so the first has been without a server for longer than the limit.
    tool.run("run -w 2 job -- true").expect(69);
    server.run(&["DEL", "lock:job"]);
    server.proxy().heal();
    assert_eq!(status(&timed), 0);
}

#[test]
fn a_slow_link_needs_a_longer_response_timeout() {
    let server = Server::builder().proxied().start();
    server.proxy().delay(Direction::Both, Duration::from_millis(400));
    let tool = Tool::on(&server);
    tool.run("show --response-timeout 0.5 job").expect(69).says("raise --response-timeout");
    assert_eq!(tool.run("run -n --response-timeout 10s job -- echo ran").expect(0).stdout, "ran\n");
    tool.run("show --response-timeout 0 job").expect(64);
}

#[test]
fn a_wait_for_an_ancestor_is_pointed_out() {
    let server = Server::start();
    let tool = Tool::on(&server);
    for (outer, inner) in [
        ("job", r#""$0" run job"#),
        ("job", r#""$0" run -s -w 1h job"#),
        ("-s job", r#""$0" run job"#),
        ("job", r#""$0" run other -- "$0" run job"#),
        ("job", r#"env -i "$0" run --url "$REDIS_URL" job"#),
    ] {
        let holder = tool.spawn_bash(&format!(r#"exec "$0" run {outer} -- {inner} -- /bin/true"#));
        assert!(holder.expect_line(ANCESTOR).starts_with(&format!("{})", holder.id())), "{inner}");
        signal(&holder, SIGTERM);
        assert_eq!(fatal_signal(&holder), SIGTERM);
    }
}

#[test]
fn a_reader_waits_for_its_reading_ancestor_only_behind_a_writer() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let nested = r#"exec "$0" run -s job -- sh -c '
        "$0" run -s job -- echo entered; read line; "$0" run -s job -- true' "$0""#;
    let holder = tool.spawn_bash(nested);
    assert_eq!(holder.next_line().unwrap(), "entered");
    let _writer = tool.script("job", "true");
    tool.await_waiters("job", 1);
    holder.send_line("");
    holder.expect_line(ANCESTOR);
}

#[test]
fn other_nested_calls_are_silent() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let stranger = tool.hold("other");
    for inner in ["-n job", "-w 0.5 other"] {
        tool.bash(&format!(r#""$0" run job -- "$0" run {inner} -- true"#)).expect(1).silently();
    }
    finish(&stranger);
    tool.bash(r#""$0" run job -- "$0" run --prefix other: job -- true"#).expect(0).silently();
}

#[test]
fn the_progress_line_counts_the_holders_that_it_does_not_read() {
    let server = Server::start();
    let pool = redlatch::blocking::Client::connect(server.url()).unwrap().semaphore("job", 40);
    let _permits: Vec<_> = (0..40).map(|_| pool.acquire().unwrap()).collect();
    let waiter = Tool::on(&server).spawn_bash(r#"exec "$0" run --verbose --limit 40 job -- true"#);
    let line = waiter.expect_line("redlatch: waiting for job, held by ");
    assert!(line.ends_with(" and 35 more; place 1 of 1 in line"), "{line}");
}
