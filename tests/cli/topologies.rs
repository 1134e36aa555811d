//! Every command on every topology.

use testkit::{Cluster, Quorum, Sentinels, Server};

use crate::tool::{HOLD, Tool, finish};

/// `server` holds the flags that choose the server.
fn exercise(tool: &Tool, server: &str, primaries: usize) {
    let holder = tool.hold(&format!("{server} job"));
    let waiter = tool.script(&format!("{server} job"), HOLD);
    tool.run(&format!("{server} run -n job -- true")).expect(1);
    assert_eq!(tool.json(&format!("list {server}"))[0]["name"], "job");
    tool.run(&format!("show {server} job")).expect(0).says(&format!(":{} sh", holder.id()));
    finish(&holder);
    waiter.expect_line("started");
    finish(&waiter);

    tool.run(&format!("run {server} --hold-at-least 1h job -- true")).expect(0);
    tool.run(&format!("unlock {server} --force job")).expect(0).says("removed from job");
    tool.run(&format!("run {server} -s -w 10 job -- true")).expect(0);

    let ticket = tool.run(&format!("acquire {server} job")).expect(0).stdout;
    for (action, status) in [("renew", 0), ("release", 0), ("renew", 75), ("release", 75)] {
        tool.run(&format!("{action} {server} {ticket}")).expect(status);
    }
    tool.run(&format!("hold {server} job")).expect(0).says("fence");
    for words in ["run --limit 2 job true", "run --once 1h job true", "unlock --force --forget job"]
    {
        let status = if server.contains("--quorum") { 64 } else { 0 };
        tool.run(&format!("{server} {words}")).expect(status);
    }
    let report = tool.run(&format!("check {server}")).expect(0).stdout;
    assert_eq!(report.matches(" connection ").count(), primaries, "{report}");
}

fn url_flags(urls: Vec<String>) -> String {
    format!("--url {}", urls.join(" --url "))
}

#[test]
fn a_unix_socket_by_a_flag_that_overrides_the_variable() {
    let (server, other) = (Server::builder().unix_socket().start(), Server::start());
    exercise(&Tool::on(&other), &url_flags(vec![server.unix_url()]), 1);
    assert_eq!(other.script_calls(), 0);
    Tool::on(&other).run("list --cluster").expect(64).says("with no --cluster");
}

#[test]
fn cluster() {
    let cluster = Cluster::start();
    exercise(&Tool::default(), &format!("--cluster {}", url_flags(cluster.urls())), 3);
}

#[test]
fn sentinel_with_a_password_on_the_primary() {
    let group = Sentinels::builder().servers(Server::builder().password("secret")).start();
    let tool = Tool::default().with("REDLATCH_PASSWORD", "secret");
    exercise(&tool, &format!("--sentinel {} {}", Sentinels::NAME, url_flags(group.urls())), 1);
    Tool::default().run(&format!("list --url {}", group.urls()[0])).expect(64).says("--sentinel");
}

#[test]
fn quorum_from_the_variable() {
    let quorum = Quorum::start();
    let tool = Tool::default().with("REDIS_URL", quorum.urls().join(" "));
    exercise(&tool, "--quorum", 5);
    quorum[..2].iter().for_each(Server::kill);
    tool.run("run --quorum job -- true").expect(0);
    quorum[2].kill();
    tool.run("run --quorum -n job -- true").expect(69);
}

#[test]
fn tls_with_a_client_certificate() {
    let server = Server::start();
    let (tool, _, _port) = Tool::over_tls(&server, "127.0.0.1");
    let path = server.dir().join("tls-cert-file").display().to_string();
    exercise(&tool, &format!("--cacert {path} --cert {path} --key {path}"), 1);
    for incomplete in ["list".to_owned(), format!("list --cacert {path}")] {
        tool.run(&incomplete).expect(77);
    }
}

#[test]
fn tls_to_an_address_that_the_certificate_does_not_name() {
    let (server, other) = (Server::start(), Server::start());
    let (tool, _, _port) = Tool::over_tls(&server, "redis.test");
    Tool::over_tls(&other, "redis.test");
    let [path, other] = [&server, &other].map(|it| it.dir().join("tls-cert-file"));
    let (path, other) = (path.display(), other.display());
    let run = |flags: String| tool.run(&format!("run --cert {path} --key {path} {flags} job true"));

    run(format!("--cacert {path} --tls-server-name redis.test")).expect(0).silently();
    run(format!("--tls-pin {path}")).expect(0).silently();
    run(format!("-w 5 --cacert {path}")).expect(77).says("--tls-server-name");
    run(format!("--cacert {path} --tls-server-name other.test")).expect(77);
    run(format!("--tls-pin {other}")).expect(77);
    run(format!("--tls-pin {path} --cacert {path}")).expect(64);
    run(format!("--cacert {path} --tls-server-name=")).expect(64);
    Tool::on(&server).run(&format!("list --tls-pin {path}")).expect(64).says("rediss://");
}
