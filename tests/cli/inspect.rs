//! `list`, `show` and `unlock`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::json;
use testkit::Server;

use crate::tool::{HOLD, PROGRAM, Tool, finish, status};

#[test]
fn show_gives_the_holder_its_lease_and_the_waiters() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let free = json!({"name": "job", "mode": null, "holders": [], "waiters": []});
    assert_eq!(tool.json("show job"), free);
    tool.run("show job").expect(0).says("job   free");

    let holder = tool.hold("--lease 1h job");
    let waiter = tool.script("-s job", HOLD);
    tool.await_waiters("job", 1);
    let host = gethostname::gethostname().into_string().unwrap();
    let [holder, waiter] = [&holder, &waiter].map(|run| format!("{host}:{} sh", run.id()));

    let lock = tool.json("show job");
    assert_eq!(lock["mode"], "write");
    assert_eq!(lock["holders"][0]["label"], holder);
    assert!(
        (3_500_000..=3_600_000).contains(&lock["holders"][0]["lease_left_ms"].as_u64().unwrap())
    );
    let waited = lock["waiters"][0]["waited_ms"].as_u64().unwrap();
    assert!(waited <= lock["holders"][0]["held_for_ms"].as_u64().unwrap());
    assert_eq!(
        lock["waiters"],
        json!([{"label": waiter, "request_id": null, "mode": "read", "waited_ms": waited, "weight": 1}])
    );

    let table = tool.run("show job").expect(0).stdout;
    let rows: Vec<_> = table.lines().collect();
    assert!(
        rows[1].starts_with("job   held        write  59m") && rows[1].ends_with(&holder),
        "{table}"
    );
    assert!(rows[2].starts_with("job   waiting #1  read") && rows[2].ends_with(&waiter), "{table}");
}

#[test]
fn list_filters_by_pattern() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let _holders = ["job:b", "-s job:a", "other"].map(|words| tool.hold(words));
    let names = |words| -> Vec<_> {
        tool.json(words).as_array().unwrap().iter().map(|lock| lock["name"].clone()).collect()
    };
    assert_eq!(names("list"), ["job:a", "job:b", "other"]);
    assert_eq!(names("list job:*"), ["job:a", "job:b"]);
    assert_eq!(names("list ?ther"), ["other"]);
    assert!(names("list job").is_empty());
    assert_eq!(
        tool.run("list job:*").expect(0).says("job:a  held   read").stdout.lines().count(),
        3
    );
}

#[test]
fn watch_follows_changes() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let watch = tool.spawn("list --watch --json", &[]);
    watch.expect_line("[]");
    let holder = tool.hold("job");
    assert!(watch.expect_line("[{").contains(r#""name":"job""#));
    finish(&holder);
    watch.expect_line("[]");
}

#[test]
fn a_name_cannot_act_on_the_terminal() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let name = b"a\x1b[2J\t\n\xe2\x80\xae\xff";
    let mut run = tool.command(PROGRAM);
    run.args(["run", "--hold-at-least", "1h"]).arg(OsStr::from_bytes(name)).arg("true");
    assert!(run.status().unwrap().success());
    tool.run("list").expect(0).says(r"a\u{1b}[2J\t\n\u{202e}\xff  held");
    assert_eq!(tool.json("list")[0]["name_bytes"], json!(name));
}

#[test]
fn unlock_names_whom_it_removed_and_lets_the_next_in() {
    let server = Server::start();
    let tool = Tool::on(&server);
    tool.run("unlock --force job").expect(0).says("job was not held");
    let holder = tool.hold("--lease 3s job");
    let waiter = tool.script("job", "true");
    tool.await_waiters("job", 1);
    let removed = tool.run("unlock --force job").expect(0).says("removed from job: ");
    removed.says(&format!(":{} sh", holder.id()));
    assert_eq!((status(&holder), status(&waiter)), (75, 0));
}

#[test]
fn unlock_removes_a_foreign_key_only_when_asked_and_only_if_it_has_a_ttl() {
    let server = Server::start();
    let tool = Tool::on(&server);
    server.run(&["SET", "lock:key", "{\"café\":1}\x1b[2J"]);
    tool.run("unlock --force key").expect(64).says("no TTL");
    tool.run("unlock --force --foreign key").expect(65).says("no TTL").says("DEL");
    server.run(&["EXPIRE", "lock:key", "600"]);
    tool.run("unlock --force key").expect(64).says("add --foreign");
    tool.run("unlock --force --if-fence 1 key").expect(1);

    let unlock = || tool.run("unlock --force --foreign key").expect(0);
    unlock().says("its value was: {\"café\":1}\\u{1b}[2J\n");
    server.run(&["SET", "lock:key", &"x".repeat(100_000), "EX", "60"]);
    unlock().says(&format!("its value began with: {}\n", "x".repeat(256)));

    tool.run("run --hold-at-least 1h key -- true").expect(0);
    let own = unlock();
    assert_eq!((own.stdout.lines().count(), &*own.stderr), (1, ""));
}

#[test]
fn a_clock_that_stepped_back_is_pointed_out_with_the_cure() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let fence = tool.run("run --hold-at-least 1h sound -- printenv REDLATCH_FENCE").stdout;
    let sound = tool.json("show sound");
    assert_eq!(sound["holders"][0]["fence"], fence.trim());
    assert!(sound["holders"][0]["held_for_ms"].is_u64() && sound.get("clock_behind_ms").is_none());
    assert!(!tool.run("list").expect(0).stdout.contains("clock"));

    // A fence counter that is an hour ahead is what a step back of an hour leaves.
    let counter = server.keys().into_iter().find(|key| testkit::is_permanent(key)).unwrap();
    server.run(&["INCRBY", &counter, "3600000000"]);
    tool.hold("--lease 1h job").kill();
    for words in ["show job", "list"] {
        let shown = tool.run(words).expect(0).says("clock has stepped back: it is 59m");
        shown.says("behind the grant of job.").says("unlock --force");
    }
    let behind = tool.json("list job")[0]["clock_behind_ms"].as_u64().unwrap();
    assert!((3_540_000..=3_600_000).contains(&behind));
}
