//! The tool on a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::Arc;
use std::thread;

use nix::sys::signal::Signal::SIGINT;
use parking_lot::Mutex;
use testkit::{Process, Server, eventually_some};

use crate::tool::{PROGRAM, Tool, fatal_signal, finish, is_locked, status};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

/// A shell script, in a session with a terminal of its own. It has the tool in `$0`.
struct Session {
    shell: Process,
    keyboard: File,
    unread: Arc<Mutex<String>>,
}

impl Session {
    fn start(server: &Server, script: &str) -> Self {
        let pty = nix::pty::openpty(None, None).unwrap();
        let mut command = Tool::on(server).command("env");
        // A test run in the background has inherited SIGINT as ignored.
        command.args(["--default-signal", "setsid", "--ctty", "sh", "-c", script, PROGRAM]);
        let device = || pty.slave.try_clone().unwrap();
        command.stdin(device()).stdout(device()).stderr(device());

        let keyboard = File::from(pty.master);
        let unread = Arc::new(Mutex::new(String::new()));
        let (mut screen, text) = (keyboard.try_clone().unwrap(), unread.clone());
        thread::spawn(move || {
            let mut buffer = [0; 1024];
            while let Ok(length @ 1..) = screen.read(&mut buffer) {
                text.lock().push_str(&String::from_utf8_lossy(&buffer[..length]));
            }
        });
        Self { shell: Process::spawn(command), keyboard, unread }
    }

    fn press(&self, keys: &str) {
        (&self.keyboard).write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for `text` to appear, and skips past it.
    fn see(&self, text: &str) {
        let start = eventually_some(text, || self.unread.lock().find(text));
        self.unread.lock().drain(..start + text.len());
    }
}

#[test]
fn the_command_reads_the_terminal_and_then_the_caller_does() {
    let server = Server::start();
    // In a pipeline, the command is given the terminal only when it tries to use it.
    for pipe in ["", "| cat"] {
        let ask = r#"'echo name?; read name; echo "hello $name"'"#;
        let script = format!(r#""$0" run job -c {ask} {pipe}; echo next?; read x; echo "got $x""#);
        let session = Session::start(&server, &script);
        session.see("name?");
        session.press("Ada\n");
        session.see("hello Ada");
        session.see("next?");
        session.press("more\n");
        session.see("got more");
    }
}

#[test]
fn ctrl_z_is_refused_and_ctrl_c_ends_the_command() {
    let server = Server::start();
    let session = Session::start(&server, r#"exec "$0" run job -- sed 's/^/read /'"#);
    session.press("one\n");
    session.see("read one");
    session.press(CTRL_Z);
    session.see("cannot be suspended");
    session.press("two\n");
    session.see("read two");
    session.press(CTRL_C);
    assert_eq!(fatal_signal(&session.shell), SIGINT);
    assert!(!is_locked(&server, "job"));
}

#[test]
fn the_terminal_echoes_again_after_a_command_was_stopped() {
    let server = Server::start();
    let job = "stty -echo; echo started; sleep 100";
    let script = format!(r#""$0" run --lease 3s job -c '{job}'; stty -a"#);
    let session = Session::start(&server, &script);
    session.see("started");
    server.run(&["DEL", "lock:job"]);
    session.see(" echo ");
}

#[test]
fn a_background_job_leaves_the_terminal_alone_until_it_is_brought_forward() {
    let server = Server::start();
    let job = r#""$0" run job -c 'echo started; read x; echo "job got $x"'"#;
    let session =
        Session::start(&server, &format!(r#"set -m; {job} & read x; echo "shell got $x"; fg"#));
    session.see("started");
    session.press("one\n");
    session.see("shell got one");
    session.press("two\n");
    session.see("job got two");
    assert_eq!(status(&session.shell), 0);
}

#[test]
fn a_wait_shows_the_holder_and_the_place_and_ctrl_c_leaves_the_queue() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let holder = tool.hold("job");
    let ahead = tool.script("job", "true");
    tool.await_waiters("job", 1);

    let session = Session::start(&server, r#"exec "$0" run job -- true"#);
    session.see("waiting for job, held by ");
    session.see(&format!(":{} sh; place 2 of 2 in line", holder.id()));
    ahead.kill();
    session.see("place 1 of 1 in line");
    session.press(CTRL_C);
    assert_eq!(fatal_signal(&session.shell), SIGINT);
    assert_eq!(tool.waiters("job"), 0);
    finish(&holder);
}

#[test]
fn a_second_ctrl_c_reaches_what_the_first_left_outside_the_group() {
    let server = Server::start();
    let job = r#"timeout 100 sh -c "echo started; exec sleep 100" & wait"#;
    let session = Session::start(&server, &format!(r#"exec "$0" run job -c '{job}'"#));
    session.see("started");
    session.press(CTRL_C);
    session.see("keeping the lock while waiting for timeout (");
    assert!(is_locked(&server, "job"));
    session.press(CTRL_C);
    assert_eq!(fatal_signal(&session.shell), SIGINT);
}

#[test]
fn the_terminal_comes_back_from_a_group_that_the_command_passed_it_to() {
    let server = Server::start();
    let job = r#"set -m; sh -c "echo started; exec sleep 100"; true"#;
    let script = format!(r#""$0" run --lease 3s job -c '{job}'; read x; echo "got $x""#);
    let session = Session::start(&server, &script);
    session.see("started");
    server.run(&["DEL", "lock:job"]);
    session.see("lost the lock");
    session.press("more\n");
    session.see("got more");
}
