//! `check`: each finding, and that its advice mends it.

use testkit::{Proxy, Server, eventually};

use crate::tool::{Finished, Tool, finish, status};

/// Runs each command that the report advises, for the user `app`.
fn follow_advice(server: &Server, report: &Finished) {
    for line in report.stdout.lines() {
        if let Some(start) = line.find("ACL SETUSER").or(line.find("CONFIG SET")) {
            let command = line[start..].split(',').next().unwrap().replace("<user>", "app");
            server.run(&command.split(' ').collect::<Vec<_>>());
        }
    }
}

#[track_caller]
fn assert_healthy(tool: &Tool) {
    let report = tool.run("check").expect(0).says("locking").says("hand-over").stdout;
    assert!(report.lines().all(|line| line.starts_with("ok")), "{report}");
}

fn durable_server() -> Server {
    Server::builder().args(["--appendonly", "yes"]).start()
}

fn as_user(server: &Server, rules: &str) -> Tool {
    let command = format!("ACL SETUSER app on >secret resetchannels {rules}");
    server.run(&command.split(' ').collect::<Vec<_>>());
    Tool::on(server).with("REDLATCH_USER", "app").with("REDLATCH_PASSWORD", "secret")
}

#[test]
fn an_evicting_server_is_a_warning_with_room_and_fails_without() {
    let server = durable_server();
    let tool = Tool::on(&server);
    server.run(&["CONFIG", "SET", "maxmemory", "100mb"]);
    server.run(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]);
    tool.run("check").expect(0).says("warn").says("volatile-lru can evict").says("hand-over");

    server.fill();
    tool.run("run job -- true").expect(77).says("use --allow-eviction");
    tool.run("run --allow-eviction job -- true").expect(0);
    assert!(!tool.run("check --allow-eviction").expect(0).stdout.contains("warn"));
    follow_advice(&server, &tool.run("check").expect(1).says("memory is nearly full"));
    assert_healthy(&tool);
}

#[test]
fn missing_channels_and_info_are_warnings() {
    let server = durable_server();
    let tool = as_user(&server, "~lock:* +@all -info");
    follow_advice(&server, &tool.run("check").expect(0).says("waiters poll").says("denies INFO"));
    assert_healthy(&tool);
}

#[test]
fn an_acl_that_prevents_locking_fails() {
    for rules in ["~other:* +@all", "~lock:* +@connection"] {
        let server = durable_server();
        let tool = as_user(&server, rules);
        follow_advice(&server, &tool.run("check").expect(77).says("FAIL"));
        assert_healthy(&tool);

        let holder = tool.hold("job");
        let reader = tool.script("-s job", "true");
        tool.await_waiters("job", 1);
        tool.run("list").expect(0).says("waiting #1");
        finish(&holder);
        assert_eq!(status(&reader), 0);
    }
}

#[test]
fn replication_is_weighed_against_min_replicas() {
    let primary = durable_server();
    let tool = Tool::on(&primary);
    let _replica = Server::builder().replica_of(&primary).start();
    tool.run("check").expect(0).says("can be a second holder");
    assert!(!tool.run("check --min-replicas 1").expect(0).stdout.contains("warn"));
    tool.run("check --min-replicas 2").expect(69).says("add replicas");
}

#[test]
fn an_absent_server_fails() {
    let server = durable_server();
    server.kill();
    Tool::on(&server).run("check").expect(69).says("FAIL").says("check that the server runs");
}

#[test]
fn a_server_with_no_persistence_is_a_warning() {
    let server = Server::start();
    let tool = Tool::on(&server);
    follow_advice(&server, &tool.run("check").expect(0).says("a restart forgets tickets"));
    assert_healthy(&tool);
    assert!(server.keys().iter().all(|key| testkit::is_permanent(key)));
}

#[test]
fn a_user_who_may_subscribe_but_not_publish_is_a_warning() {
    let server = durable_server();
    let tool = as_user(&server, "~lock:* &lock:* +@all -publish");
    follow_advice(&server, &tool.run("check").expect(0).says("waiters poll").says("hand-over"));
    assert_healthy(&tool);
}

#[test]
fn a_replica_that_takes_writes_fails() {
    let primary = Server::start();
    let writable = Server::builder().args(["--replica-read-only", "no"]);
    let replica = writable.replica_of(&primary).start();
    Tool::on(&replica).run("check").expect(69).says("FAIL").says("a replica, not a primary");
}

#[test]
fn an_address_that_leads_to_two_servers_fails() {
    let (one, other) = (durable_server(), durable_server());
    let balancer = Proxy::start(one.port());
    balancer.delay(testkit::Direction::Both, std::time::Duration::from_millis(50));
    let tool = Tool::default().with("REDIS_URL", balancer.url());
    std::thread::scope(|scope| {
        let check = scope.spawn(|| tool.run("check"));
        // The first client opens two connections, and is some round trips from being done.
        eventually("the first client is connected", || balancer.traffic().connections == 2);
        balancer.retarget(other.port());
        check.join().unwrap().expect(1).says("took a lock that was held");
    });
}
