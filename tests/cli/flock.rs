//! What users of flock(1) type.

use testkit::Server;

use crate::tool::{Tool, finish, status};

#[test]
fn verbose_tells_of_the_wait_on_standard_error() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let run = tool.run("run --verbose job -- echo ran").expect(0);
    assert_eq!(run.says("getting lock took 0.").says("executing echo").stdout, "ran\n");

    let holder = tool.hold("job");
    tool.run("run --verbose -n job -- true").expect(1).says("job is busy");
    let waiter = tool.spawn_bash(r#"exec "$0" run --verbose job -- true"#);
    let line = waiter.expect_line("redlatch: waiting for job, held by");
    assert!(line.contains(&format!(":{} sh", holder.id())), "{line}");
    finish(&holder);
    assert_eq!(status(&waiter), 0);
}

#[test]
fn flags_about_the_descriptor_are_accepted_or_explained() {
    let server = Server::start();
    let tool = Tool::on(&server);
    for flags in ["-o", "--close", "-xno"] {
        tool.run(&format!("run {flags} job -- true")).expect(0).silently();
    }
    for words in ["run -u job", "run --unlock job -- echo ran"] {
        assert_eq!(tool.run(words).expect(64).says("unlock --force NAME").stdout, "");
    }
    for words in ["run -F job -- echo ran", "run --no-fork job -c true"] {
        assert_eq!(tool.run(words).expect(64).says("renew the lock").stdout, "");
    }
}

#[test]
fn a_program_in_place_of_the_name_is_refused() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let refused = tool.run("run -- true echo ran").expect(64).says("run NAME -- true echo");
    assert_eq!((&*refused.stdout, server.script_calls()), ("", 0));
    tool.run("run -n -- /bin/sh --version").expect(64).says(r#"lock the name "/bin/sh""#);
    for meant in ["run echo -- true", "run echo true -- a b", "run -- -job true", "run -- job true"]
    {
        tool.run(meant).expect(0).silently();
    }
}

#[test]
fn a_script_with_no_interpreter_line_runs_in_the_shell() {
    let server = Server::start();
    let script = format!(
        r#"cd {}; echo 'echo "$1|$2"; exit 4' >'my job'; chmod +x 'my job'
        "$0" run job './my job' '$HOME' 'a b'; PATH=$PWD "$0" run job 'my job' '; x'"#,
        server.dir().display()
    );
    assert_eq!(Tool::on(&server).bash(&script).expect(4).stdout, "$HOME|a b\n; x|\n");
}
