//! An error names its own cause, and its cure in the tool's words.

use std::io::Write;
use std::net::TcpListener;

use testkit::{Sentinels, Server};

use crate::files::save;
use crate::tool::{Finished, Tool};

#[track_caller]
fn assert_omits(run: Finished, texts: &[&str]) {
    for text in texts {
        assert!(!run.stdout.contains(text) && !run.stderr.contains(text), "{text:?}: {run:?}");
    }
}

#[test]
fn tls_to_a_plain_port_names_tls() {
    let server = Server::start();
    // Redis waits, answers or hangs up, depending on the random bytes of the handshake.
    let ports = [None, Some(""), Some("-ERR unknown command\r\n")].map(|answer| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            let mut open = Vec::new();
            for mut socket in listener.incoming().flatten() {
                let _ = socket.write_all(answer.unwrap_or_default().as_bytes());
                open.extend((answer != Some("")).then_some(socket));
            }
        });
        port
    });
    std::thread::scope(|scope| {
        for port in ports.into_iter().chain([server.port()]) {
            for action in ["list", "check"] {
                scope.spawn(move || {
                    let run =
                        Tool::default().run(&format!("{action} --url rediss://127.0.0.1:{port}"));
                    let run = run.expect(69).says("if this port has no TLS, use redis://");
                    assert_omits(run, &["--response-timeout", "HELLO"]);
                });
            }
        }
    });
}

#[test]
fn a_url_that_is_none_gets_its_right_spelling_and_no_password_is_shown() {
    let server = Server::start();
    let address = server.address();
    let tls = format!("write rediss://:PASSWORD@{address},");
    for (url, cure) in [
        (format!("{address},password=hunter2=,ssl=True,abortConnect=False"), &*tls),
        (format!("{address}, password=hunter2 x, ssl=true"), &tls),
        (format!("rediss://{address},password=hunter2"), &tls),
        (format!("{address},password=hunter2,ssl=False"), "write redis://:PASSWORD@"),
        (format!("{address},user=app,password=hunter2,defaultDatabase=2"), "USER:PASSWORD@"),
        (format!("redis://:hunter2 x@{address}"), "percent-encoded: write %20"),
        (format!("redis://:a hunter2\tb@{address}/0"), "percent-encoded: write %20"),
        (format!("redis://{address} {address}"), "begin each address with redis://"),
        (format!("\"redis://:hunter2@{address}\""), "has quotes around it"),
        (address.clone(), "it has no scheme"),
        (format!("redis://{address}?password=hunter2"), "--password-file"),
        (format!("redis://{address}?keyPrefix=app"), "use --prefix"),
    ] {
        let run = Tool::default().with("REDIS_URL", url).run("list").expect(64).says(cure);
        assert_omits(run, &["hunter2", "--cluster", "`"]);
    }
    let several = Tool::default().with("REDIS_URL", format!("redis://{address},{address}"));
    several.run("list").expect(64).says("--cluster, --sentinel or --quorum");
}

#[test]
fn the_wrong_topology_names_the_flag_to_leave_out() {
    let server = Server::start();
    for flag in ["--cluster", "--sentinel main"] {
        let run = Tool::on(&server).run(&format!("list {flag}")).expect(64);
        run.says("--url with no --cluster or --sentinel");
    }
}

#[test]
fn a_damaged_pem_file_names_its_flag_and_its_fault() {
    let server = Server::start();
    let (tool, pem, _port) = Tool::over_tls(&server, "127.0.0.1");
    let (certificate, key) = pem.split_at(pem.find("-----BEGIN PRIVATE").unwrap());
    let good = save(&server, "good", &pem);
    let (with_key, with_cert) = (format!("--key {good} --cert"), format!("--cert {good} --key"));
    for (flags, text, other) in [
        ("--cacert", certificate, key),
        ("--tls-pin", certificate, key),
        (&with_key, certificate, key),
        (&with_cert, key, certificate),
    ] {
        let lines: Vec<_> = text.lines().collect();
        for (damaged, fault) in [
            (format!("  {}", text.replace('\n', "\n  ")), "is indented"),
            (lines[..3].join("\n"), "is cut short"),
            (lines.join(" "), "has lost its line breaks"),
            (lines.join("\\n"), "has lost its line breaks"),
            (text.replace(lines[1], "!?"), "is damaged"),
            (text.replace(&format!("{}\n", lines[2]), ""), "cannot be decoded"),
            (other.to_owned(), "has no block of that kind"),
        ] {
            let run = tool.run(&format!("list {flags} {}", save(&server, "damaged", damaged)));
            let flag = flags.rsplit(' ').next().unwrap();
            let run = run.expect(64).says(fault).says(&format!("give {flag} "));
            assert_omits(run, &["not its path", lines[1], lines[2]]);
        }
    }
    for (key, fault) in [
        (rcgen::KeyPair::generate().unwrap().serialize_pem(), "is not the certificate's"),
        (key.replace("PRIVATE KEY", "ENCRYPTED PRIVATE KEY"), "has a passphrase"),
    ] {
        let words = format!("list {with_cert} {}", save(&server, "key", key));
        tool.run(&words).expect(64).says(fault).says("give --key ");
    }
}

#[test]
fn check_names_the_command_that_is_missing() {
    let renamed = ["--rename-command", "WAIT", "W", "--rename-command", "INFO", "I"];
    let server = Server::builder().args(renamed).start();
    let run = Tool::on(&server).run("check --min-replicas 1").expect(64);
    let run =
        run.says("has no WAIT command").says("which --min-replicas needs").says("INFO failed");
    assert_omits(run, &["6.2", "ACL"]);
}

#[test]
fn check_names_what_info_lacks() {
    for field in ["maxmemory_policy", "connected_slaves"] {
        let server = Server::builder().proxied().start();
        server.proxy().rewrite_replies(field, &"x".repeat(field.len()));
        let run = Tool::on(&server).run("check").expect(0).says(&format!("INFO has no {field}"));
        assert_omits(run, &["ACL"]);
    }
}

#[test]
fn check_gives_each_refusal_its_own_cure() {
    let server = Server::builder().password("right").start();
    let with = |password| Tool::on(&server).with("REDLATCH_PASSWORD", password);
    let wrong = with("wrong").run("check").expect(77).says("--password-file");
    assert_omits(wrong, &["SETUSER", "memory"]);
    with("'right'").run("list").expect(77).says("has quotes around it");

    server.run(&["ACL", "SETUSER", "default", "-wait"]);
    with("right").run("check --min-replicas 1").expect(77).says("grant +wait");
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    let full = with("right").run("check").expect(77).says("raise maxmemory");
    assert_omits(full, &["SETUSER", "password"]);
}

#[test]
fn a_sentinels_refusal_is_not_blamed_on_the_primarys_settings() {
    let group = Sentinels::builder().sentinel_password("secret").start();
    let sentinel = &group.sentinels()[0];
    sentinel.run(&["ACL", "SETUSER", "app", "on", ">secret", "-@all", "+hello"]);
    for (login, cure) in [("", "the sentinel's own user"), ("app:secret@", "+sentinel|master")] {
        let (name, address) = (Sentinels::NAME, sentinel.address());
        let run =
            Tool::default().run(&format!("check --sentinel {name} --url redis://{login}{address}"));
        assert_omits(run.expect(77).says(cure), &["--password-file", "SETUSER"]);
    }
}

#[test]
fn a_server_with_no_room_for_a_client_names_its_limit() {
    let server = Server::start();
    let mut only = server.connection().unwrap();
    redis::cmd("CONFIG").arg(&["SET", "maxclients", "1"]).exec(&mut only).unwrap();
    let run = Tool::on(&server).run("list").expect(69);
    // The server may hang up before its answer is read.
    assert!(run.stderr.contains("maxclients"), "{run:?}");
}
