//! `run`: arguments, statuses and exclusion.

use std::time::{Duration, Instant};

use testkit::{Server, eventually};

use crate::tool::{HOLD, Tool, finish, is_locked, status};

#[test]
fn arguments_reach_the_command_untouched() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let words = ["$HOME", "a b", "; false", "-n", "--url"];
    for start in ["run job -- printf %s|", "run job printf %s|"] {
        let run = tool.run_with(start, &words).expect(0);
        assert_eq!((&*run.stdout, &*run.stderr), ("$HOME|a b|; false|-n|--url|", ""));
    }
    assert_eq!(tool.run_with("run job -c", &["echo $((6 * 7))"]).expect(0).stdout, "42\n");
}

#[test]
fn the_status_is_the_commands_and_the_lock_is_released() {
    let server = Server::start();
    let tool = Tool::on(&server);
    for (line, status) in
        [("exit 0", 0), ("exit 42", 42), ("kill -9 $$", 137), ("ulimit -c 0; kill -SEGV $$", 139)]
    {
        tool.run_with("run job -c", &[line]).expect(status).silently();
        assert!(!is_locked(&server, "job"));
    }
    tool.run("run job -- /no/such/program").expect(127).says("/no/such/program");
    tool.run("run job -- /dev/null").expect(126);
    assert!(!is_locked(&server, "job"));
}

#[test]
fn each_run_gets_a_higher_fence() {
    let server = Server::start();
    let fence = || -> i64 {
        let run = Tool::on(&server).run("run job -- printenv REDLATCH_FENCE").expect(0);
        run.stdout.trim().parse().unwrap()
    };
    assert!(fence() < fence());
}

#[test]
fn a_busy_lock_gives_the_conflict_status_silently() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let holder = tool.hold("job");
    tool.run("run -n job -- echo ran").expect(1).silently();
    tool.run("run -w 0 -E 9 job -- echo ran").expect(9).silently();
    tool.run("run -n -E 8 job -n -E 9 -- echo ran").expect(9).silently();
    tool.run("run -sn -E 0 job -- echo ran").expect(0).silently();
    for wait in ["0.7", "700ms"] {
        let start = Instant::now();
        tool.run(&format!("run -w {wait} job -- echo ran")).expect(1).silently();
        assert!(start.elapsed() >= Duration::from_millis(700));
    }
    tool.run("run -n --prefix other: job -- echo ran").expect(0).says("ran");
    finish(&holder);
}

#[test]
fn shared_runs_overlap_and_exclude_a_writer() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let readers = [tool.hold("-s job"), tool.hold("-s job")];
    tool.run("run -n -s -x job -- true").expect(1);
    readers.iter().for_each(finish);
    tool.run("run -n -x job -- true").expect(0);
}

#[test]
fn waiters_run_in_order_of_arrival() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let holder = tool.hold("job");
    let waiters = [1, 2].map(|place| {
        let waiter = tool.script("-w 1h job", HOLD);
        tool.await_waiters("job", place);
        waiter
    });
    finish(&holder);
    for waiter in &waiters {
        waiter.expect_line("started");
        finish(waiter);
    }
}

#[test]
fn the_lock_is_renewed_beyond_its_lease() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let holder = tool.hold("--lease 3s job");
    assert!((1..=3000).contains(&server.cmd::<i64>(&["PTTL", "lock:job"])));
    tool.run("run -w 4 job -- true").expect(1);
    finish(&holder);
}

#[test]
fn hold_at_least_keeps_the_lock_after_the_tool_has_gone() {
    let server = Server::start();
    let tool = Tool::on(&server);
    tool.run("run --hold-at-least 5m report -- false").expect(1).silently();
    assert!((240_000..=300_000).contains(&server.cmd::<i64>(&["PTTL", "lock:report"])));
    tool.run("run -n -E 0 report -- echo again").expect(0).silently();

    tool.run("run --lease 5m --hold-at-least 0.5 short -- true").expect(0);
    eventually("the server frees the lock", || !is_locked(&server, "short"));
}

#[test]
fn wrong_usage_gives_64() {
    for words in ["run job -- true", "list", "show job", "unlock --force job", "check"] {
        Tool::default().run(words).expect(64).says("--url or set REDIS_URL");
    }
    Tool::default().with("REDIS_URL", "").run("list").expect(64);

    let server = Server::start();
    let (tool, url) = (Tool::on(&server), server.url());
    for words in [
        "",
        "run job",
        "run --bogus job -- true",
        "run -w soon job -- true",
        "run -w nan job -- true",
        "run -w=-1 job -- true",
        "run -E 256 job -- true",
        "run --lease 1ms job -- true",
        "run -s --hold-at-least 1s job -- true",
        "run --hold-at-least 31d job -- true",
        "run -c true job -- true",
        "unlock job",
        "list --url nonsense",
        "list --cluster --quorum",
        "list --user alice",
        "list --cacert /no/such/file",
        &format!("list --url {url} --url {url}"),
    ] {
        let run = tool.run(words);
        assert_eq!((run.status, run.stderr.is_empty()), (64, false), "{words}: {run:?}");
    }
    tool.run("run -w 0,5 job -- true").expect(64).says("as in 0.5");
    tool.run_with("run", &["", "true"]).expect(64);
}

#[test]
fn help_and_completions_need_no_server() {
    let tool = Tool::default().with("REDIS_URL", "secret");
    assert!(!tool.run("run --help").expect(0).says("--hold-at-least").stdout.contains("secret"));
    for shell in ["bash", "zsh", "fish"] {
        Tool::default().run(&format!("completions {shell}")).expect(0).says("hold-at-least");
    }
}

#[test]
fn faults_do_not_look_like_a_busy_lock() {
    let server = Server::builder().password("right").start();
    let wrong = Tool::on(&server).with("REDLATCH_PASSWORD", "hunter2");
    assert!(!wrong.run("run -n job -- true").expect(77).stderr.contains("hunter2"));

    let tool = Tool::on(&server).with("REDLATCH_PASSWORD", "right");
    server.run(&["RPUSH", "lock:list", "item"]);
    tool.run("run -n list -- true").expect(65);
    server.freeze();
    tool.run("run -n job -- true").expect(69);
    server.kill();
    tool.run("run job -- true").expect(69).says(&server.address());
}

#[test]
fn a_failed_release_keeps_the_commands_status() {
    let server = Server::start();
    let holder = Tool::on(&server).script("--lease 5m job", "echo started; read line; exit 3");
    holder.expect_line("started");
    server.kill();
    holder.send_line("");
    assert_eq!(status(&holder), 3);
}
