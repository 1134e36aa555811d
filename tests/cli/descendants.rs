//! Processes that leave the command's group or session do not outlive the lock either.

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use testkit::{Direction, Process, Server, eventually};

use crate::tool::{
    PROGRAM, Tool, children, fatal_signal, finish, is_alive, is_locked, signal, signal_pid, status,
};

/// Scripts that start the work in `$0` outside their own process group.
const ESCAPES: [&str; 5] = [
    r#"timeout 100 sh -c "$0"; echo done"#,
    r#"setsid sh -c "$0"; echo done"#,
    r#"bash -c 'set -m; sh -c "$0" & wait' "$0""#,
    // A daemon, with no parent, environment or open file left to know it by.
    r#"(env -i setsid sh -c "$0" <&- 2>&- &); sleep 100"#,
    r#""$1" run "inner$$" -- setsid --wait sh -c "$0""#,
];

const IGNORES_TERM: &str = "trap '' TERM; echo work $$; exec sleep 100 >&-";

/// Starts every escape under a lock of its own, and gives each tool with the id of its work.
fn start_escapes(server: &Server, lease: &str, work: &str) -> Vec<(Process, String)> {
    let start = |(index, escape)| {
        let words = format!("run --lease {lease} job{index} -- sh -c");
        let holder = Tool::on(server).spawn(&words, &[escape, work, PROGRAM]);
        let work = holder.expect_line("work");
        (holder, work)
    };
    ESCAPES.into_iter().enumerate().map(start).collect()
}

#[test]
fn removing_the_key_stops_them_before_the_tool_exits() {
    let server = Server::start();
    let runs = start_escapes(&server, "3s", IGNORES_TERM);
    (0..runs.len()).for_each(|index| server.run(&["DEL", &format!("lock:job{index}")]));
    for ((holder, work), escape) in runs.iter().zip(ESCAPES) {
        assert_eq!((status(holder), is_alive(work)), (75, false), "{escape}");
    }
}

#[test]
fn a_silent_server_means_term_then_kill_while_the_key_still_stands() {
    let server = Server::builder().proxied().start();
    let work = "trap 'echo term' TERM; echo work $$; while :; do sleep 0.05; done 2>/dev/null";
    let holder = Tool::on(&server).spawn("run --lease 6s job -- sh -c", &[ESCAPES[1], work]);
    let work = holder.expect_line("work");
    server.proxy().black_hole(Direction::Both);
    holder.expect_line("term");
    eventually("the work is killed", || !is_alive(&work));
    assert!(is_locked(&server, "job"), "another host could have entered by now");
    assert_eq!(status(&holder), 75);
}

#[test]
fn a_killed_tool_takes_them_with_it() {
    let server = Server::start();
    for ((holder, work), escape) in start_escapes(&server, "1h", IGNORES_TERM).iter().zip(ESCAPES) {
        let watchdog = children(holder.id()).remove(0);
        holder.kill();
        eventually(escape, || !is_alive(work) && !is_alive(&watchdog));
    }
}

#[test]
fn a_killed_tool_leaves_none_of_a_daemon_that_keeps_forking() {
    let server = Server::start();
    let work = "for i in $(seq 300); do setsid sleep 100 & [ $i = 20 ] && echo forking; done; wait";
    let holder = Tool::on(&server).spawn("run job -- sh -c", &[ESCAPES[3], work]);
    holder.expect_line("forking");
    holder.kill();
    // Each of them has the pipe open.
    assert_eq!(holder.next_line(), None);
}

#[test]
fn term_reaches_them_once_the_group_has_ended_and_the_lock_is_kept_meanwhile() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let work = "trap 'trap \"\" TERM; echo term; read line; exit' TERM; echo started; \
                while :; do sleep 0.05; done 2>/dev/null";
    for escape in &ESCAPES[..2] {
        let holder = tool.spawn("run job -- sh -c", &[escape, work]);
        holder.expect_line("started");
        signal(&holder, SIGTERM);
        holder.expect_line("term");
        tool.run("run -w 0.5 job -- true").expect(1);
        holder.send_line("");
        assert_eq!(fatal_signal(&holder), SIGTERM);
        assert!(!is_locked(&server, "job"));
    }
}

#[test]
fn a_command_that_handles_term_stops_its_workers_in_its_own_way() {
    let server = Server::start();
    let script = "trap 'echo term; read line; kill -USR1 $!; wait $!; echo worker $?; exit' TERM; \
                  setsid sh -c 'echo started; exec sleep 100' & wait";
    let holder = Tool::on(&server).script("job", script);
    holder.expect_line("started");
    signal(&holder, SIGTERM);
    holder.expect_line("term");
    holder.send_line("");
    assert_eq!(holder.expect_line("worker"), "138");
}

#[test]
fn the_lock_is_kept_for_work_in_the_background() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let holders = ["", "setsid"].map(|escape| {
        let script = format!("exec 3<&0; {escape} head -n 1 <&3 & exit 3");
        (escape, tool.spawn_bash(&format!(r#"exec "$0" run job{escape} -c '{script}'"#)))
    });
    for (escape, holder) in holders {
        let line = holder.expect_line("redlatch: keeping the lock while waiting for head (");
        assert!(line.ends_with("-o would release it"), "{line}");
        tool.run(&format!("run -n job{escape} -- true")).expect(1);
        holder.send_line("");
        assert_eq!(status(&holder), 3);
        assert!(!is_locked(&server, &format!("job{escape}")));
    }
}

#[test]
fn work_in_the_background_ends_with_the_lock_or_a_signal_and_is_then_not_done() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let start = || {
        let holder = tool.script("--lease 3s --once 1h job", "setsid sleep 100 & echo pids $$ $!");
        let pids = holder.expect_line("pids");
        let (leader, work) = pids.split_once(' ').unwrap();
        eventually("the leader is reaped", || !std::path::Path::new("/proc").join(leader).exists());
        (holder, work.to_owned())
    };
    let (holder, work) = start();
    server.run(&["DEL", "lock:job"]);
    assert_eq!((status(&holder), is_alive(&work)), (75, false));

    let (holder, work) = start();
    signal(&holder, SIGTERM);
    assert_eq!((fatal_signal(&holder), is_alive(&work)), (SIGTERM, false));
    assert!(tool.json("show job").get("done").is_none());
}

#[test]
fn a_frozen_tool_loses_them_while_the_key_still_stands() {
    let server = Server::start();
    let holder =
        Tool::on(&server).spawn("run --lease 4s job -- sh -c", &[ESCAPES[3], IGNORES_TERM]);
    let work = holder.expect_line("work");
    holder.freeze();
    eventually("the work is killed", || !is_alive(&work));
    assert!(is_locked(&server, "job"), "another host could have entered by now");
    holder.thaw();
    assert_eq!(status(&holder), 75);
}

#[test]
fn with_close_a_daemon_outlives_the_command() {
    let server = Server::start();
    for (end, expected) in [("", 0), ("kill -9 $$", 137)] {
        let script = format!("exec 3<&0; setsid sh -c 'read line; echo spared' <&3 & {end}");
        let holder = Tool::on(&server).script("-o job", &script);
        assert_eq!(status(&holder), expected);
        assert!(!is_locked(&server, "job"));
        holder.send_line("");
        holder.expect_line("spared");
    }
}

#[test]
fn a_killed_watchdog_ends_the_command_and_nothing_else() {
    let server = Server::start();
    let script = r#"sleep 100 & echo unrelated $!
        exec "$0" run job -c '(setsid sleep 100 & echo pids $! $$); read line'"#;
    let holder = Tool::on(&server).spawn_bash(script);
    let (unrelated, pids) = (holder.expect_line("unrelated"), holder.expect_line("pids"));
    let watchdog = children(holder.id()).into_iter().find(|pid| *pid != unrelated).unwrap();
    signal_pid(&watchdog, SIGKILL);
    holder.expect_line("redlatch: the watchdog process has ended");
    assert_eq!(status(&holder), 137);
    assert!(!pids.split(' ').any(is_alive) && !is_locked(&server, "job"));
    assert!(is_alive(&unrelated));
    signal_pid(&unrelated, SIGKILL);
}

#[test]
fn a_signal_to_the_commands_parent_reaches_the_tool() {
    let server = Server::start();
    let script = "trap 'echo usr1; read line; exit 0' USR1; kill -USR1 $PPID; \
                  while :; do sleep 0.05; done 2>/dev/null";
    let holder = Tool::on(&server).script("job", script);
    holder.expect_line("usr1");
    finish(&holder);
}

#[test]
fn the_command_inherits_the_callers_descriptors_and_no_others() {
    let server = Server::start();
    let list =
        |start| Tool::on(&server).bash(&format!("{start} ls /proc/self/fd 7</dev/null")).expect(0);
    assert_eq!(list(r#""$0" run job --"#).says("7").stdout, list("").stdout);
}
