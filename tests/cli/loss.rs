//! The command does not outlive the lock.

use testkit::{Server, eventually};

use crate::tool::{PROGRAM, Tool, finish, is_alive, is_locked, spawn_piped, status};

/// Notes TERM and goes on, as does a child of its own.
const STUBBORN: &str = "trap '' TERM; sleep 100 & trap 'echo term' TERM; echo child $!; \
                        while kill -0 $!; do wait; done";

#[test]
fn removing_the_key_stops_the_whole_group() {
    let server = Server::start();
    let holder = Tool::on(&server).script("--lease 3s job", "sleep 100 & echo child $!; wait");
    let grandchild = holder.expect_line("child");
    server.run(&["DEL", "lock:job"]);
    assert_eq!(status(&holder), 75);
    eventually("the grandchild ends", || !is_alive(&grandchild));
    assert!(!is_locked(&server, "job"));
}

#[test]
fn a_member_that_ignores_term_is_killed_after_its_leader_has_gone() {
    let server = Server::start();
    let script = "trap '' TERM; sleep 100 & trap - TERM; echo child $!; wait";
    let holder = Tool::on(&server).script("-s --lease 3s job", script);
    let grandchild = holder.expect_line("child");
    server.run(&["DEL", "lock:job"]);
    assert_eq!(status(&holder), 75);
    eventually("the grandchild ends", || !is_alive(&grandchild));
}

#[test]
fn a_silent_server_means_term_then_kill_while_the_key_still_stands() {
    let server = Server::builder().proxied().start();
    let holder = Tool::on(&server).script("--lease 6s job", STUBBORN);
    let grandchild = holder.expect_line("child");
    server.proxy().black_hole(testkit::Direction::Both);
    holder.expect_line("term");
    assert!(is_alive(&grandchild));
    eventually("the grandchild is killed", || !is_alive(&grandchild));
    assert!(is_locked(&server, "job"), "another host could have entered by now");
    assert_eq!(status(&holder), 75);
}

#[test]
fn a_dropped_connection_does_not_disturb_the_command() {
    let server = Server::builder().proxied().start();
    let holder = Tool::on(&server).hold("--lease 4s job");
    server.proxy().reset();
    server.reset_stats();
    eventually("renewals go on", || server.calls("pexpire") >= 3);
    finish(&holder);
}

#[test]
fn a_loss_that_only_the_release_finds_is_reported() {
    let server = Server::start();
    let holder = Tool::on(&server).hold("--lease 1h job");
    server.run(&["DEL", "lock:job"]);
    holder.send_line("");
    assert_eq!(status(&holder), 75);
}

#[test]
fn a_tool_that_was_frozen_past_its_lease_stops_the_command_on_waking() {
    let server = Server::start();
    let holder = Tool::on(&server).script("--lease 2s job", STUBBORN);
    let grandchild = holder.expect_line("child");
    holder.freeze();
    eventually("the lease runs out", || !is_locked(&server, "job"));
    holder.thaw();
    assert_eq!(status(&holder), 75);
    eventually("the grandchild ends", || !is_alive(&grandchild));
}

#[test]
fn a_full_standard_error_does_not_keep_the_command_alive() {
    let server = Server::start();
    let (_unread, stderr) = std::io::pipe().unwrap();
    // The suspension gives the tool something to say.
    let script = "timeout 0.5 yes >&2; kill -TSTP $$; echo pid $$; exec sleep 100";
    let mut command = Tool::on(&server).command(PROGRAM);
    command.args(["run", "--lease", "3s", "job", "-c", script]).stderr(stderr);
    let holder = spawn_piped(command);
    let pid = holder.expect_line("pid");
    server.run(&["DEL", "lock:job"]);
    eventually("the command is stopped", || !is_alive(&pid));
}

#[test]
fn with_close_a_loss_after_the_end_spares_the_background() {
    let server = Server::start();
    let script = "exec 3<&0; echo leader $$; read line; (read line <&3; echo spared) &";
    let holder = Tool::on(&server).script("-o --lease 2s job", script);
    let leader = holder.expect_line("leader");
    holder.freeze();
    holder.send_line("");
    eventually("the command ends and the lease runs out", || {
        !is_alive(&leader) && !is_locked(&server, "job")
    });
    holder.thaw();
    assert_eq!(status(&holder), 75);
    holder.send_line("");
    holder.expect_line("spared");
}
