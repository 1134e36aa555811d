//! A server that restarts, and its grace.

use testkit::{Server, eventually};

use crate::tool::{HOLD, Tool, finish, is_locked, status};

#[test]
fn a_restart_neither_disturbs_the_primary_nor_starts_its_standby() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let running = server.dir().join("running").display().to_string();
    let work = format!("trap 'exit 9' TERM; touch {running}; {HOLD}; rm {running}");
    let primary = tool.script("job", &work);
    primary.expect_line("started");
    let fence = || tool.json("show job")["holders"][0]["fence"].clone();
    let before = fence();
    let standby = tool.script("job", &format!("test ! -e {running}"));
    tool.await_waiters("job", 1);

    server.restart();
    // A newcomer waits the grace out, and then finds the lock taken.
    tool.run("run -n job -- echo ran").expect(1).silently();
    tool.await_waiters("job", 1);
    assert_eq!(fence(), before);
    assert_eq!((primary.exit_status(), standby.exit_status()), (None, None));
    finish(&primary);
    assert_eq!(status(&standby), 0);
}

#[test]
fn a_grace_is_shown_and_does_not_pass_for_a_busy_or_free_lock() {
    let server = Server::builder().with_first_grace().start();
    let tool = Tool::on(&server).with("REDLATCH_RECOVERY_GRACE", "1h");
    std::thread::scope(|scope| {
        for words in ["run -n -E 0 job -- echo ran", "acquire -w 0.1 job", "unlock --force job"] {
            scope.spawn(|| {
                let refused = tool.run(words).expect(69).says("holders can reclaim");
                assert_eq!(refused.says("try again then").stdout, "");
            });
        }
        scope.spawn(|| tool.run("show job").expect(0).says("grace for another 59m"));
        scope.spawn(|| tool.run("list").expect(0).says("grace for another 59m"));
        scope.spawn(|| tool.run("check").expect(69).says("FAIL  recovery").says("another 59m"));
        let left = tool.json("show job")["grace_left_ms"].as_u64().unwrap();
        assert!((3_500_000..=3_600_000).contains(&left));
    });
    assert!(!is_locked(&server, "job"));
}

#[test]
fn check_waits_out_the_default_grace_and_warns_of_none() {
    let server = Server::builder().with_first_grace().start();
    let tool = Tool::on(&server).with("REDLATCH_RECOVERY_GRACE", "");
    tool.run("check").expect(0).says("ok    recovery").says("took, renewed and released");
    eventually("the grace is over", || tool.json("show job").get("grace_left_ms").is_none());
    tool.run("check").expect(0).says("no grace is running; holders get 2s");
    tool.run("check --recovery-grace 0").expect(0).says("warn  recovery");
}

#[test]
fn the_flag_overrides_the_variable() {
    let server = Server::builder().with_first_grace().start();
    let tool = Tool::on(&server).with("REDLATCH_RECOVERY_GRACE", "1h");
    tool.run("run --recovery-grace 0 -n job -- true").expect(0).silently();
    let tool = tool.with("REDLATCH_RECOVERY_GRACE", "0\r");
    tool.run("run -n job -- true").expect(0).silently();
    for (value, cause) in [("31d", "30 days"), ("2000", "2000ms"), ("off", "as in 0.5")] {
        let tool = tool.clone().with("REDLATCH_RECOVERY_GRACE", value);
        tool.run("list").expect(64).says(cause).says("REDLATCH_RECOVERY_GRACE");
    }
}
