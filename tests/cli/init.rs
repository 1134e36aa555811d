//! Orphans and zombies, and the tool as PID 1 of a container.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use testkit::{Process, Server, eventually, eventually_some};

use crate::tool::{PROGRAM, Tool, children, finish, is_alive, signal_pid, spawn_piped, status};

const NEW_NAMESPACE: [&str; 4] = ["--map-root-user", "--pid", "--fork", "--kill-child"];

/// Leaves three orphans, which end at once.
const ORPHANS: &str = "for i in 1 2 3; do (true &); done; echo started; read line";

/// Starts a shell script as PID 1, with the tool in `$0`. Also gives its id outside the namespace.
///
/// Many containers forbid a new namespace. There the script is an ordinary process, which tests
/// the tool as a subreaper.
fn as_init(server: &Server, own_proc: bool, script: &str) -> (Process, String) {
    let unshare = || {
        let mut command = Tool::on(server).command("unshare");
        command.args(NEW_NAMESPACE).args(own_proc.then_some("--mount-proc"));
        command
    };
    let is_allowed = unshare().arg("true").stderr(Stdio::null()).status().unwrap().success();
    let mut command = if is_allowed { unshare() } else { Tool::on(server).command("env") };
    command.args(["sh", "-c", script, PROGRAM]);
    let process = spawn_piped(command);
    let id = if is_allowed {
        eventually_some("the namespace has a process", || children(process.id()).pop())
    } else {
        process.id().to_string()
    };
    (process, id)
}

fn descendants(parent: &str) -> Vec<String> {
    children(parent).into_iter().flat_map(|it| [descendants(&it), vec![it]].concat()).collect()
}

#[test]
fn the_commands_orphans_are_reaped() {
    let server = Server::start();
    let (holder, init) = as_init(&server, true, &format!(r#"exec "$0" run job -c '{ORPHANS}'"#));
    holder.expect_line("started");
    eventually("only the watchdog and the command are left", || descendants(&init).len() == 2);
    finish(&holder);
}

#[test]
fn other_children_are_reaped_during_a_wait_and_a_watch() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let _holder = tool.hold("job");
    for words in ["run job -- true", "list --watch"] {
        let (_process, init) = as_init(&server, true, &format!(r#"sleep 100 & exec "$0" {words}"#));
        signal_pid(&eventually_some("the child starts", || children(&init).pop()), SIGKILL);
        eventually(words, || children(&init).is_empty());
        assert!(is_alive(&init));
    }
}

#[test]
fn term_ends_a_watch() {
    let server = Server::start();
    let (watch, init) = as_init(&server, true, r#"exec "$0" list --watch --json"#);
    watch.expect_line("[]");
    signal_pid(&init, SIGTERM);
    // PID 1 cannot end by a signal of its own.
    let end = watch.wait();
    let is_init = init != watch.id().to_string();
    assert_eq!(
        (end.code(), end.signal()),
        if is_init { (Some(143), None) } else { (None, Some(15)) }
    );
}

#[test]
fn a_loss_stops_the_command_whichever_namespace_proc_belongs_to() {
    let server = Server::start();
    for own_proc in [true, false] {
        let job = r#"trap "echo term; exit" TERM; sleep 100 & echo started; wait"#;
        let script = format!(r#"exec "$0" run --lease 3s job -c '{job}'"#);
        let (holder, _) = as_init(&server, own_proc, &script);
        holder.expect_line("started");
        server.run(&["DEL", "lock:job"]);
        holder.expect_line("term");
        assert_eq!(status(&holder), 75);
    }
}
