//! `hold`.

use std::io::{self, PipeWriter};
use std::process::Stdio;

use nix::sys::signal::Signal::SIGTERM;
use serde_json::{Value, json};
use testkit::{Direction, Process, Server};

use crate::tool::{PROGRAM, Tool, fatal_signal, is_locked, signal, status};

/// Starts `hold WORDS`. Dropping the writer closes its input.
fn start(tool: &Tool, words: &str) -> (Process, PipeWriter) {
    let (reader, writer) = io::pipe().unwrap();
    let mut command = tool.command(PROGRAM);
    command.arg("hold").args(words.split(' ')).stdin(reader).stdout(Stdio::piped());
    (Process::spawn(command), writer)
}

fn held(tool: &Tool, words: &str) -> (Process, PipeWriter) {
    let (holder, input) = start(tool, words);
    assert_eq!(event(&holder)["event"], "held");
    (holder, input)
}

fn event(holder: &Process) -> Value {
    serde_json::from_str(&holder.next_line().unwrap()).unwrap()
}

fn lost(cause: &str) -> Value {
    json!({"event": "lost", "cause": cause})
}

#[test]
fn the_lock_is_held_until_the_input_closes() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let (holder, input) = start(&tool, "job");
    let granted = event(&holder);
    let fence = &tool.json("show job")["holders"][0]["fence"];
    assert!(fence.is_string());
    assert_eq!(granted, json!({"event": "held", "fence": fence}));
    tool.run("hold -n job").expect(1).silently();

    let (next, next_input) = start(&tool, "-s job");
    tool.await_waiters("job", 1);
    drop(input);
    assert_eq!((holder.next_line(), status(&holder)), (None, 0));
    assert!(event(&next)["fence"].as_str() >= fence.as_str());
    drop(next_input);
    assert_eq!(status(&next), 0);
    assert!(!is_locked(&server, "job"));
    tool.run("hold --limit 2 job").expect(0).says(r#"{"event":"held","fence":null}"#);
}

#[test]
fn closing_the_input_ends_a_wait() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let _holder = held(&tool, "job");
    let (waiter, input) = start(&tool, "job");
    tool.await_waiters("job", 1);
    drop(input);
    assert_eq!((waiter.next_line(), status(&waiter)), (None, 1));
    tool.await_waiters("job", 0);
}

#[test]
fn a_silent_server_is_reported_while_the_key_still_stands() {
    let server = Server::builder().proxied().start();
    let (holder, _input) = held(&Tool::on(&server), "--lease 4s job");
    server.proxy().black_hole(Direction::Both);
    assert_eq!(event(&holder), lost("not_renewed"));
    assert!(is_locked(&server, "job"), "another host could have entered by now");
    assert_eq!(status(&holder), 75);
}

#[test]
fn a_removed_lock_is_reported_by_a_renewal_or_by_the_release() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let ((renewing, _input), (idle, input)) =
        (held(&tool, "--lease 3s a"), held(&tool, "--lease 1h b"));
    server.run(&["DEL", "lock:a", "lock:b"]);
    drop(input);
    for holder in [renewing, idle] {
        assert_eq!((event(&holder), status(&holder)), (lost("gone"), 75));
    }
}

#[test]
fn the_maximum_hold_is_reported() {
    let server = Server::start();
    let (holder, _input) = held(&Tool::on(&server), "--max-hold 2s job");
    assert_eq!((event(&holder), status(&holder)), (lost("max_hold"), 75));
}

#[test]
fn after_a_signal_the_caller_has_time_to_stop_before_the_lock_is_freed() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let (holder, input) = held(&tool, "job");
    signal(&holder, SIGTERM);
    assert_eq!(event(&holder), lost("signal"));
    tool.run("run -n job -- true").expect(1);
    drop(input);
    assert_eq!(fatal_signal(&holder), SIGTERM);
    assert!(!is_locked(&server, "job"));
}

#[test]
fn the_manuals_python_sample_takes_the_lock() {
    let manual = include_str!("../../docs/cli.md");
    let sample = manual.split_once("```python\n").unwrap().1.split_once("```").unwrap().0;
    let work =
        "import os\ndef migrate(fence): print(fence, os.system('redlatch run -n db true'))\n";
    let server = Server::start();
    let tool = Tool::on(&server).with("SAMPLE", format!("{work}{sample}"));
    let run = tool.bash(r#"PATH="${0%/*}:$PATH" python3 -c "$SAMPLE""#).expect(0);
    let (fence, other) = run.stdout.trim().split_once(' ').unwrap();
    assert!(fence.parse::<i64>().unwrap() > 1 << 53);
    assert_eq!(other, "256", "the wait status of an exit with 1");
    assert!(!is_locked(&server, "db"));
}
