//! The tool's flags, exit codes and JSON fields stay. New flags and fields may be added.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;
use testkit::{Port, Server};

use crate::versions::Version::{self, New, Old};
use crate::versions::both_ways;

fn tool(version: Version, words: &str) -> Command {
    let mut command = version.command("redlatch");
    command.args(words.split_whitespace());
    command
}

fn output(mut command: Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Every subcommand that a help page lists.
fn subcommands(help: &str) -> impl Iterator<Item = &str> {
    let rows = help.lines().skip_while(|row| *row != "Commands:").skip(1);
    rows.map_while(|row| row.split_whitespace().next()).filter(|name| *name != "help")
}

/// Every flag of a help page, alone and with each fact about it: its short form, that it takes a
/// value, its default and its variable.
fn flags(help: &str) -> BTreeSet<String> {
    let (mut facts, mut flag) = (BTreeSet::new(), "");
    for row in help.lines().map(str::trim) {
        if row.starts_with('-') {
            let usage = row.split("  ").next().unwrap();
            flag = usage.split(' ').find(|word| word.starts_with("--")).unwrap_or(usage);
            let short = usage.split_once(',').map(|(short, _)| format!("{flag} is {short}"));
            facts.extend(short);
            facts.insert(format!("{flag} takes a value: {}", usage.contains('<')));
        }
        let notes = row.split('[').filter_map(|rest| Some(rest.split_once(']')?.0));
        let notes = notes.filter(|note| note.starts_with("default:") || note.starts_with("env:"));
        facts.extend(notes.map(|note| format!("{flag} has {note}")));
    }
    facts
}

#[test]
fn subcommands_and_flags_stay() {
    let overview = output(tool(Old, "--help"));
    assert!(subcommands(&overview).count() >= 10, "{overview}");
    for subcommand in subcommands(&overview).chain([""]) {
        let [old, new] =
            [Old, New].map(|version| flags(&output(tool(version, &format!("{subcommand} -h")))));
        assert!(old.contains("--url has env: REDIS_URL"), "{old:?}");
        let gone: Vec<_> = old.difference(&new).collect();
        assert!(gone.is_empty(), "`redlatch {subcommand}` no longer has: {gone:?}");
    }
}

/// Command lines and their exit codes. The lock `held` is held, `shared` is read, and the key of
/// `hash` is no lock. Some flags here are aliases that the help does not show.
const EXIT_CODES: &[(&str, i32)] = &[
    ("redlatch run free -- true", 0),
    ("redlatch run free true", 0),
    ("redlatch run -c 'exit 7' free", 7),
    ("redlatch run --command 'test $REDLATCH_FENCE -gt 0' free", 0),
    ("redlatch run -c 'kill -TERM $$' free; exit $?", 143),
    ("redlatch run -x -e --exclusive --lease 1m --wait '1h 30m' free -- true", 0),
    ("redlatch run -n held -- true", 1),
    ("redlatch run --nb -E 0 held -- false", 0),
    ("redlatch run --nonblocking --conflict-exit-code 9 held -- true", 9),
    ("redlatch run -w 0.05 held -- true", 1),
    ("redlatch run --timeout 50ms held -- true", 1),
    ("redlatch run -n -s shared -- true", 0),
    ("redlatch run --nonblock --shared -x shared -- true", 1),
    ("redlatch run --hold-at-least 5m kept -- true && redlatch run -n kept -- true", 1),
    ("redlatch --prefix other: run -n held -- true", 0),
    ("REDLATCH_PREFIX=other: redlatch run -n held -- true", 0),
    ("redlatch run --limit 3 --weight 2 pool -- redlatch run -n --limit 3 pool -- true", 0),
    ("redlatch run --limit 3 --weight 3 pool -- redlatch run -n --limit 3 pool -- true", 1),
    ("redlatch run --once 1h job -- true && redlatch run --once 1h job -- false", 0),
    ("redlatch run --max-hold 1m --label text --request-id id --verbose free -- true", 0),
    ("t=$(redlatch acquire passed) && redlatch renew $t && redlatch release $t", 0),
    ("redlatch acquire -n held", 1),
    ("redlatch hold free </dev/null", 0),
    ("redlatch unlock --force free", 0),
    ("redlatch list 'h*' && redlatch show held && redlatch check", 0),
    ("redlatch --min-replicas 1 check", 69),
    ("redlatch --version && redlatch completions bash", 0),
    ("redlatch run free", 64),
    ("redlatch run --lease 1ms free -- true", 64),
    ("redlatch unlock held", 64),
    ("REDIS_URL= redlatch list", 64),
    ("redlatch run hash -- true", 65),
    ("redlatch --url $CLOSED_URL run -n free -- true", 69),
    ("redlatch show held >/dev/full", 71),
    ("redlatch run stolen -- redlatch unlock --force stolen", 75),
    ("REDLATCH_PASSWORD=right redlatch --user app list", 0),
    ("REDLATCH_USER=app REDLATCH_PASSWORD=wrong redlatch list", 77),
    ("redlatch run free -- /dev/null", 126),
    ("redlatch run free -- /no/such/program", 127),
];

#[test]
fn exit_codes_stay() {
    both_ways(|version, other| {
        let (server, closed) = (Server::start(), Port::reserve());
        server.run(&["HSET", "lock:hash", "field", "value"]);
        server.run(&["ACL", "SETUSER", "app", "on", ">right", "~*", "&*", "+@all"]);
        let holder = other.worker("holder", &server);
        holder.call("lock held");
        holder.call("read shared");

        let program = version.command("redlatch");
        let directory = std::path::Path::new(program.get_program()).parent().unwrap();
        let path = format!("{}:{}", directory.display(), std::env::var("PATH").unwrap());
        for (script, code) in EXIT_CODES {
            let mut shell = Command::new("/bin/sh");
            shell.args(["-c", script]).env_clear().env("PATH", &path);
            shell.env("REDIS_URL", server.url());
            shell.env("CLOSED_URL", format!("redis://127.0.0.1:{}", closed.number()));
            let output = shell.output().unwrap();
            assert_eq!(output.status.code(), Some(*code), "{version:?}: {script}: {output:?}");
        }

        server.fill();
        server.run(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
        let check = tool(version, &format!("--url {} check", server.url())).output().unwrap();
        assert_eq!(check.status.code(), Some(1), "{version:?}: {check:?}");
    });
}

/// Asserts that `new` has every field of `old`, with the same value unless that is a time.
fn assert_includes(new: &Value, old: &Value, path: &str) {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            for (field, old) in old {
                let new = new.get(field).unwrap_or_else(|| panic!("{path}.{field} is gone"));
                assert_includes(new, old, &format!("{path}.{field}"));
            }
        }
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            new.iter().zip(old).for_each(|(new, old)| assert_includes(new, old, path));
        }
        _ if path.ends_with("_ms") && new.is_u64() && old.is_u64() => {}
        _ => assert_eq!(new, old, "{path}"),
    }
}

#[test]
fn json_fields_stay() {
    both_ways(|first, second| {
        let server = Server::start();
        let (holder, waiter) = (first.worker("holder", &server), second.worker("waiter", &server));
        for command in ["read shared", "lock stock/4/key", "owner request-1", "lock held"] {
            holder.call(command);
        }
        for command in ["permits 2 3 pool", "campaign me chair", "begin job", "complete job"] {
            holder.call(command);
        }
        waiter.call("owner request-2");
        waiter.send("read held");
        holder.await_waiters("held", 1);
        server.run(&["SET", "lock:foreign", "token"]);
        server.try_cmd::<()>(&[&b"SET"[..], b"lock:\xff", b"token", b"EX", b"60"]).unwrap();

        let json = |version, words: &str| -> Value {
            let command = tool(version, &format!("--url {} {words} --json", server.url()));
            serde_json::from_str(&output(command)).unwrap()
        };
        assert_eq!(json(Old, "list").as_array().unwrap().len(), 7);
        let shown = ["show held", "show foreign", "show free", "show job"];
        for words in ["list", "list h?l*", "list none"].into_iter().chain(shown) {
            assert_includes(&json(New, words), &json(Old, words), words);
        }
    });
}
