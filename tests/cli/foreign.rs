//! The tool and redis-py's `Lock` exclude each other.

use std::process::Command;

use testkit::{Process, Server};

use crate::tool::{HOLD, Tool, finish, spawn_piped};

/// Starts the Python client, and gives its answer: `held` or `busy`.
fn python(server: &Server) -> (Process, String) {
    let interpreter = std::env::var("REDLATCH_PYTHON").unwrap_or("/usr/bin/python3".to_owned());
    let mut command = Command::new(interpreter);
    command.args(["-c", include_str!("redis_py_lock.py"), &server.url(), "lock:job"]);
    let process = spawn_piped(command);
    let answer = process.next_line().expect("redis-py runs; scripts/test installs it");
    (process, answer)
}

#[test]
fn redis_py_keeps_the_tool_out() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let (python, answer) = python(&server);
    assert_eq!(answer, "held");
    let waiter = tool.script("job", HOLD);
    tool.run("run -w 0.3 job -- true").expect(1);
    tool.run("run -n -s job -- true").expect(1);
    tool.run("show job").expect(0).says("a foreign client");
    // Its release fails if its token was touched.
    finish(&python);
    waiter.expect_line("started");
    finish(&waiter);
}

#[test]
fn the_tool_keeps_redis_py_out() {
    let server = Server::start();
    for words in ["-x job", "-s job"] {
        let holder = Tool::on(&server).hold(words);
        assert_eq!(python(&server).1, "busy");
        finish(&holder);
    }
    assert_eq!(python(&server).1, "held");
}
