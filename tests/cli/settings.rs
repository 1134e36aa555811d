//! Variables and durations that could be misread.

use testkit::Server;

use crate::tool::Tool;

#[test]
fn an_empty_prefix_must_be_asked_for_with_the_flag() {
    let server = Server::start();
    server.skip_grace("");
    let tool = Tool::on(&server).with("REDLATCH_PREFIX", "");
    server.run(&["SET", "job", "foreign"]);
    for words in ["run -n job -- true", "show job", "unlock --force job"] {
        tool.run(words).expect(64).says("REDLATCH_PREFIX is empty").says("--prefix ''");
    }
    assert_eq!(server.script_calls(), 0);

    tool.run("--prefix= run -n job -- true").expect(1).silently();
    tool.run("run --prefix= -n job -- true").expect(1).silently();
    tool.run("run --prefix lock: -n job -- true").expect(0).silently();
    assert_eq!(tool.run("completions bash").expect(0).stderr, "");
}

#[test]
fn what_an_env_file_leaves_around_a_prefix_is_refused() {
    let server = Server::start();
    let run = |prefix| Tool::on(&server).with("REDLATCH_PREFIX", prefix).run("run job -- true");
    for prefix in ["lock:\r", "lock: ", "\"lock:\"", "'lock:'\r", "lock:\"", "\u{feff}lock:"] {
        run(prefix).expect(64).says("write REDLATCH_PREFIX=lock:,");
    }
    run("\"\"").expect(64).says("is empty");
    run("lock:").expect(0).silently();
}

#[test]
fn urls_on_both_sides_of_the_subcommand_are_refused() {
    let servers = [Server::start(), Server::start()];
    let [a, b] = servers.each_ref().map(Server::url);
    for words in [
        format!("--quorum --url {a} run --url {b} job true"),
        format!("--url={a} show job --url={b}"),
    ] {
        Tool::default().run(&words).expect(64).says("put every --url on one side");
    }
    assert!(servers.iter().all(|server| server.script_calls() == 0));
    Tool::default().run(&format!("--url {a} run --url {a} job true")).expect(0);
    Tool::default().run(&format!("--url {a} run job echo --url {b}")).expect(0).says(&b);
    Tool::on(&servers[0]).run(&format!("run --url {b} job true")).expect(0);
}

#[test]
fn other_empty_variables_count_as_unset() {
    let (open, guarded) = (Server::start(), Server::builder().password("secret").start());
    let empty =
        ["REDIS_URL", "REDLATCH_USER", "REDLATCH_PASSWORD", "REDLATCH_PASSWORD_FILE", "SHELL"]
            .into_iter()
            .fold(Tool::default(), |tool, variable| tool.with(variable, ""));
    for url in [open.url(), format!("redis://:secret@{}", guarded.address())] {
        empty.run(&format!("run --url {url} job -c true")).expect(0).silently();
    }
    let tool = empty.with("REDIS_URL", guarded.url()).with("REDLATCH_PASSWORD", "secret");
    tool.run("run job -c true").expect(0).silently();
}

#[test]
fn an_empty_password_still_logs_in_a_user_who_needs_none() {
    let server = Server::builder().password("secret").start();
    server.run(&["ACL", "SETUSER", "alice", "on", "nopass", "~*", "&*", "+@all"]);
    let tool = Tool::on(&server).with("REDLATCH_PASSWORD", "");
    tool.run("run --user alice job -- true").expect(0);
    tool.run(&format!("run --url redis://alice@{} job -- true", server.address())).expect(0);
}

#[test]
fn the_command_does_not_inherit_the_password() {
    let server = Server::builder().password("secret").start();
    let nested = r#""$0" run outer -- "$0" run inner -- env"#;
    let tool = Tool::on(&server).with("REDLATCH_PASSWORD", "secret");
    let environments = tool.run_with("run job -c", &["env; cat /proc/$PPID/environ"]).expect(0);
    assert!(!environments.says("REDLATCH_FENCE").stdout.contains("secret"));
    tool.bash(nested).expect(77).says("set REDLATCH_PASSWORD_FILE");
    let named = tool.clone().with("REDLATCH_USER", "default");
    named.bash(nested).expect(64).says("set REDLATCH_PASSWORD_FILE");

    let path = server.dir().join("password");
    std::fs::write(&path, "secret\n").unwrap();
    let tool = tool.with("REDLATCH_PASSWORD_FILE", path.display().to_string());
    assert!(!tool.bash(nested).expect(0).stdout.contains("secret"));
}

#[test]
fn a_slip_in_a_duration_is_refused_with_the_right_spelling() {
    let server = Server::start();
    let tool = Tool::on(&server);
    for (flag, value, cure) in [
        ("--once", "5M", "write 5m, or 5months"),
        ("-w", "1h30M", "write 1h30m,"),
        ("--lease", "0.5M", "M means months"),
        ("--hold-at-least", "5M", "M means months"),
        ("-w", "500ns", "write 500ms, or 500nsec"),
        ("--response-timeout", "2000", "write 2000ms, or 2000s"),
        ("-w", "18446744073709551615s 1000000000ns", "the limit is"),
        ("-w", "1844674407 3709551615s 1000ms", "the limit is"),
        ("-w", "1e30", "the limit is"),
    ] {
        tool.run_with("run", &[flag, value, "job", "true"]).expect(64).says(cure);
    }
    assert_eq!(server.script_calls(), 0);
    for value in ["5m", "5mins", "5months", "500nsec", " 3600\r", "1e19", "9999999999y"] {
        tool.run_with("run", &["-w", value, "job", "true"]).expect(0).silently();
    }
    tool.run("run --response-timeout 2000s job true").expect(0).silently();
}

#[test]
fn an_unquoted_list_of_urls_is_refused_and_shows_no_password() {
    let server = Server::builder().password("secret").start();
    let url = format!("redis://:secret@{}", server.address());
    for words in [
        format!("run --url {url} {url} true"),
        format!("run --url={url} {url} {url} job true"),
        format!("--quorum --url {url} {url} run job true"),
    ] {
        let run = Tool::default().run(&words);
        assert!(!run.expect(64).says("put quotes around the list").stderr.contains("secret"));
    }
    assert_eq!(server.script_calls(), 0);
}
