//! Signals to the tool.

use std::os::unix::process::ExitStatusExt;

use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGWINCH};
use nix::sys::signal::killpg;
use nix::unistd::Pid;
use testkit::{Server, eventually};

use crate::tool::{
    HOLD, PROGRAM, Tool, children, fatal_signal, finish, is_alive, is_locked, signal, signal_pid,
    spawn_piped, status,
};

#[test]
fn signals_are_forwarded_and_the_lock_is_kept_until_the_command_ends() {
    let server = Server::start();
    let script = "trap 'echo usr1' USR1; trap 'echo term; read line; exit 7' TERM; \
                  echo started; while :; do sleep 0.05; done 2>/dev/null";
    let holder = Tool::on(&server).script("job", script);
    holder.expect_line("started");
    signal(&holder, SIGUSR1);
    holder.expect_line("usr1");
    signal(&holder, SIGTERM);
    holder.expect_line("term");
    Tool::on(&server).run("run -w 0.3 job -- true").expect(1);
    holder.send_line("");
    assert_eq!(status(&holder), 7);
    assert!(!is_locked(&server, "job"));
}

#[test]
fn the_lock_is_kept_for_a_program_that_outlives_its_signalled_shell() {
    // Orphans that came to this process would stay zombies, as in a container with no init.
    nix::sys::prctl::set_child_subreaper(true).unwrap();
    let server = Server::start();
    let tool = Tool::on(&server);
    let work = "trap 'echo term; read line; exit' TERM; echo started; \
                while :; do sleep 0.05; done 2>/dev/null";
    let dies = r#"sh -c "$0"; echo unreachable"#;
    let exits = r#"trap 'exit 3' TERM; exec 3<&0; sh -c "$0" <&3 & wait"#;
    for (wrapper, expected) in [(dies, (None, Some(15))), (exits, (Some(3), None))] {
        let holder = tool.spawn("run job -- sh -c", &[wrapper, work]);
        holder.expect_line("started");
        signal(&holder, SIGTERM);
        holder.expect_line("term");
        tool.run("run -w 0.5 job -- true").expect(1);
        holder.send_line("");
        let end = holder.wait();
        assert_eq!((end.code(), end.signal()), expected);
        assert!(!is_locked(&server, "job"));
    }
}

#[test]
fn the_lock_is_kept_when_a_service_manager_signals_the_group_and_the_tool() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let wrapper = r#"trap 'exit 3' TERM; exec 3<&0; sh -c "$0" <&3 & wait"#;
    let work = "trap 'trap \"\" TERM; read line; exit' TERM; echo leader $PPID; \
                while :; do sleep 0.05; done 2>/dev/null";
    let holder = tool.spawn("run job -- sh -c", &[wrapper, work]);
    let leader = holder.expect_line("leader");

    // The tool learns of the leader's exit and of its own signal together.
    holder.freeze();
    killpg(Pid::from_raw(leader.parse().unwrap()), SIGTERM).unwrap();
    eventually("the leader exits", || !is_alive(&leader));
    signal(&holder, SIGTERM);
    holder.thaw();

    tool.run("run -w 1 job -- true").expect(1);
    holder.send_line("");
    assert_eq!(status(&holder), 3);
}

#[test]
fn a_long_wait_for_the_group_is_mentioned_once_whatever_the_lease() {
    let server = Server::start();
    for lease in ["2s", "4s"] {
        let words = format!("run --lease {lease} job -- sh -c");
        let finished = Tool::on(&server).run_with(&words, &["sleep 6 & kill -9 $$"]).expect(137);
        assert_eq!(finished.stderr.matches("keeping the lock").count(), 1, "{lease}");
    }
}

#[test]
fn the_tool_ends_by_the_signal_that_ended_the_command() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let obeys = "trap 'exit 143' TERM; echo started; while :; do sleep 0.05; done 2>/dev/null";
    for (script, sent) in [(HOLD, SIGTERM), (HOLD, SIGHUP), (obeys, SIGTERM)] {
        let holder = tool.script("job", script);
        holder.expect_line("started");
        signal(&holder, sent);
        assert_eq!(fatal_signal(&holder), sent);
        assert!(!is_locked(&server, "job"));
    }
    assert_eq!(fatal_signal(&tool.script("job", "kill $$")), SIGTERM);
    assert_eq!(status(&tool.script("job", "exit 143")), 143);
}

/// Prints a line for each TERM and USR1.
const COUNTS: &str = "trap 'echo term' TERM; trap 'echo usr1' USR1; echo pid $$; \
                      while :; do sleep 0.05; done 2>/dev/null";

#[test]
fn a_signal_to_every_process_reaches_the_command_once() {
    let server = Server::start();
    let orders = [[0, 1, 2], [2, 1, 0], [1, 2, 0]];
    for (index, order) in orders.into_iter().enumerate() {
        let holder = Tool::on(&server).script(&format!("job{index}"), COUNTS);
        let command = holder.expect_line("pid");
        let all = [holder.id().to_string(), children(holder.id()).remove(0), command];
        order.into_iter().for_each(|which| signal_pid(&all[which], SIGTERM));
        assert_eq!(holder.next_line().unwrap(), "term");
        // Signals are passed on in order, so a second TERM would come before this.
        signal(&holder, SIGUSR1);
        assert_eq!(holder.next_line().unwrap(), "usr1");
        signal(&holder, SIGUSR1);
        assert_eq!(holder.next_line().unwrap(), "usr1");
    }
}

#[test]
fn a_repeated_term_to_the_tool_and_the_watchdog_alone_reaches_the_command() {
    let server = Server::start();
    let holder = Tool::on(&server).script("job", COUNTS);
    holder.expect_line("pid");
    let both = [holder.id().to_string(), children(holder.id()).remove(0)];
    both.iter().for_each(|pid| signal_pid(pid, SIGTERM));
    signal(&holder, SIGUSR1);
    holder.expect_line("usr1");
    both.iter().for_each(|pid| signal_pid(pid, SIGTERM));
    holder.expect_line("term");
}

#[test]
fn the_signals_that_images_stop_with_are_passed_on() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let send = |name, id: u32| tool.bash(&format!("kill -{name} {id}")).expect(0);
    for name in ["WINCH", "PWR", "RTMIN+3", "RTMAX"] {
        let script = format!("trap 'exit 7' {name}; echo started; while :; do sleep 0.05; done");
        let holder = tool.spawn("run job -- bash -c", &[&format!("exec 2>&-; {script}")]);
        holder.expect_line("started");
        send(name, holder.id());
        assert_eq!(status(&holder), 7, "{name}");
        assert!(!is_locked(&server, "job"));
    }
    let holder = tool.hold("job");
    let waiter = tool.script("job", "true");
    tool.await_waiters("job", 1);
    signal(&waiter, SIGWINCH);
    send("RTMIN+3", holder.id());
    assert_eq!(holder.wait().signal(), Some(libc::SIGRTMIN() + 3));
    assert_eq!(status(&waiter), 0, "a resized window does not end a wait");
}

#[test]
fn an_interrupted_wait_leaves_the_queue() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let holder = tool.hold("job");
    let waiter = tool.script("job", "echo ran");
    tool.await_waiters("job", 1);
    signal(&waiter, SIGTERM);
    assert_eq!(fatal_signal(&waiter), SIGTERM);
    assert_eq!(waiter.next_line(), None);
    assert_eq!(tool.waiters("job"), 0);
    finish(&holder);
}

#[test]
fn a_killed_tool_takes_the_whole_group_with_it() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let script = "trap '' TERM; trap 'echo ready' USR1; sleep 100 & echo pids $$ $!; wait; wait";
    let holder = tool.script("job", script);
    let pids = holder.expect_line("pids");
    // A forwarded signal shows that the tool has finished starting the command.
    signal(&holder, SIGUSR1);
    holder.expect_line("ready");
    holder.kill();
    eventually("the group ends", || !pids.split(' ').any(is_alive));
}

#[test]
fn ignored_signals_stay_ignored() {
    let server = Server::start();
    let mut shell = Tool::on(&server).command("sh");
    shell.args(["-c", r#"trap '' HUP INT; exec "$0" run job -c "$1""#, PROGRAM, HOLD]);
    let holder = spawn_piped(shell);
    holder.expect_line("started");
    signal(&holder, SIGHUP);
    signal(&holder, SIGINT);
    Tool::on(&server).run("run -w 0.3 job -- true").expect(1);
    finish(&holder);
}

#[test]
fn the_commands_end_is_noticed_whatever_the_caller_did_to_sigchld() {
    let server = Server::start();
    for flag in ["--block-signal", "--ignore-signal"] {
        let script = format!(r#"exec env {flag}=CHLD "$0" run --lease 1h job -- false"#);
        assert_eq!(status(&Tool::on(&server).spawn_bash(&script)), 1, "{flag}");
    }
}
