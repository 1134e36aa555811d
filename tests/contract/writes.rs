//! Data commands that run only under a hold.

use std::time::Duration;

use futures_util::future::join_all;
use redlatch::{Attempt, Client, Command, ErrorKind, Mutex, Owner, Value};

use crate::case::Case;
use crate::stage::Stage;
use crate::support::{LONG, failure, secs};

pub const CASES: &[Case<Stage>] = cases![
    every_exclusive_guard_writes_and_commit_releases,
    no_update_is_lost_in_turns_or_while_lingering,
    a_holder_that_has_not_heard_of_its_loss_writes_nothing,
    a_nested_commit_leaves_the_lock_held,
    a_failed_command_is_named_and_stops_the_rest,
    a_job_is_done_only_if_all_its_commands_ran,
    arguments_are_data_and_integers_are_exact,
    the_common_commands_give_redis_replies,
];

pub const WITH_NO_DATA: &[Case<Stage>] = cases![commands_are_unsupported];

const NAME: &str = "stock";

/// A command on a key in the lock's slot. The words are separated by spaces.
fn command(stage: &Stage, line: &str) -> Command {
    let mut words = line.split(' ');
    let (name, key) = (words.next().unwrap(), words.next().unwrap());
    words.fold(Command::new(name, stage.data_key(NAME, key)), Command::arg)
}

async fn run(stage: &Stage, line: &str) -> Value {
    let guard = stage.c.mutex(NAME).lock().await.unwrap();
    guard.commit([command(stage, line)]).await.unwrap().remove(0)
}

async fn every_exclusive_guard_writes_and_commit_releases(stage: &Stage) {
    let incr = || [command(stage, "INCR count")];
    let writer = stage.a.rwlock(NAME).write().await.unwrap();
    assert_eq!(writer.execute(incr()).await.unwrap(), [1.into()]);
    assert!(stage.b.mutex(NAME).try_lock().await.unwrap().is_none());
    assert_eq!(writer.commit(incr()).await.unwrap(), [2.into()]);

    let leader = stage.b.election(NAME).campaign("b").await.unwrap();
    assert_eq!(leader.execute([]).await.unwrap(), []);
    assert_eq!(leader.commit(incr()).await.unwrap(), [3.into()]);

    let ticket = stage.a.mutex(NAME).lock().await.unwrap().detach().await.unwrap();
    stage.b.resume(&ticket).await.unwrap().commit(incr()).await.unwrap();
    let reader = stage.a.rwlock(NAME).read().await.unwrap();
    reader.try_upgrade().await.unwrap().unwrap().commit(incr()).await.unwrap();
    assert_eq!(run(stage, "get count").await, "5".into());
}

async fn no_update_is_lost_in_turns_or_while_lingering(stage: &Stage) {
    let add = async |mutex: &Mutex| {
        for _ in 0..5 {
            let guard = mutex.lock().await.unwrap();
            let read = guard.execute([command(stage, "GET count")]).await.unwrap();
            let line = format!("SET count {}", read[0].as_int().unwrap_or(0) + 1);
            guard.commit([command(stage, &line)]).await.unwrap();
        }
    };
    let mutexes = [stage.a.mutex(NAME), stage.b.mutex(NAME).with_linger(Duration::from_millis(50))];
    join_all(mutexes.iter().cycle().take(8).map(add)).await;
    let last = stage.c.mutex(NAME).lock().await.unwrap();
    assert_eq!(last.commit([command(stage, "GET count")]).await.unwrap(), ["40".into()]);
}

async fn a_holder_that_has_not_heard_of_its_loss_writes_nothing(stage: &Stage) {
    let overtaken = async || {
        let guard = stage.a.mutex(NAME).lock().await.unwrap();
        stage.b.force_unlock(NAME).await.unwrap();
        (guard, stage.b.mutex(NAME).lock().await.unwrap())
    };
    let (stale, successor) = overtaken().await;
    assert_eq!(failure(stale.execute([command(stage, "SET a 1")]).await), ErrorKind::Lost);
    assert!(!stale.is_held());
    successor.unlock().await.unwrap();

    let (stale, successor) = overtaken().await;
    assert_eq!(failure(stale.commit([command(stage, "SET a 1")]).await), ErrorKind::Lost);
    assert_eq!(successor.commit([command(stage, "GET a")]).await.unwrap(), [Value::Nil]);
}

async fn a_nested_commit_leaves_the_lock_held(stage: &Stage) {
    let mutex = stage.a.mutex(NAME).with_owner(&Owner::new());
    let (outer, inner) = (mutex.lock().await.unwrap(), mutex.lock().await.unwrap());
    inner.commit([command(stage, "INCR count")]).await.unwrap();
    assert!(stage.b.mutex(NAME).try_lock().await.unwrap().is_none());
    outer.commit([command(stage, "INCR count")]).await.unwrap();
    assert_eq!(run(stage, "GET count").await.as_int(), Some(2));
}

async fn a_failed_command_is_named_and_stops_the_rest(stage: &Stage) {
    let commands = || ["INCR count", "LPUSH count x", "INCR count"].map(|it| command(stage, it));
    let guard = stage.a.mutex(NAME).lock().await.unwrap();
    let error = guard.execute(commands()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Conflict);
    assert!(error.to_string().contains("command 2 (LPUSH "), "{error}");
    assert_eq!(
        failure(guard.execute([command(stage, "INCRBY count x")]).await),
        ErrorKind::Refused
    );
    assert_eq!(failure(guard.commit(commands()).await), ErrorKind::Conflict);
    assert_eq!(run(stage, "GET count").await.as_int(), Some(2));
}

async fn a_job_is_done_only_if_all_its_commands_ran(stage: &Stage) {
    let begin = async |client: &Client| client.once(NAME, LONG).begin().await.unwrap().unwrap();
    let failing = ["SET text a", "INCR text"].map(|it| command(stage, it));
    assert_eq!(failure(begin(&stage.a).await.commit(failing).await), ErrorKind::Refused);

    let replies = begin(&stage.b).await.commit([command(stage, "INCR runs")]).await;
    assert_eq!(replies.unwrap(), [1.into()]);
    let job = stage.a.once(NAME, LONG);
    assert!(matches!(job.try_begin().await.unwrap(), Attempt::Done));
    let record = stage.a.inspect(NAME).await.unwrap().done.unwrap();
    assert!(record.remembered_for > LONG - secs(60), "{record:?}");
    assert!(job.forget().await.unwrap());

    let attempt = begin(&stage.a).await;
    attempt.execute([command(stage, "INCR runs")]).await.unwrap();
    attempt.complete().await.unwrap();
    assert!(job.forget().await.unwrap());
}

async fn arguments_are_data_and_integers_are_exact(stage: &Stage) {
    let (key, bytes) = (stage.data_key(NAME, "') -- \0*"), (0..=255).collect::<Vec<u8>>());
    let guard = stage.a.mutex(NAME).lock().await.unwrap();
    let replies = guard.commit([
        Command::new("SET", &key).arg(&bytes),
        Command::new("GET", &key),
        command(stage, "INCRBY high").arg(i64::MAX),
        command(stage, "DECRBY low").arg((1_i64 << 53) + 1),
        command(stage, "HINCRBY hash field").arg(i64::MIN + 1),
        command(stage, "SET wide").arg(u64::MAX),
        command(stage, "GET wide"),
    ]);
    let expected: [Value; _] = [
        "OK".into(),
        bytes.clone().into(),
        i64::MAX.into(),
        (-(1_i64 << 53) - 1).into(),
        (i64::MIN + 1).into(),
        "OK".into(),
        u64::MAX.to_string().into(),
    ];
    assert_eq!(replies.await.unwrap(), expected);

    let guard = stage.a.mutex(NAME).lock().await.unwrap();
    let far = [command(stage, "PEXPIRE wide").arg(1_i64 << 60), command(stage, "PTTL wide")];
    assert_eq!(failure(guard.commit(far).await), ErrorKind::Unsupported);
}

async fn the_common_commands_give_redis_replies(stage: &Stage) {
    let list = |items: &[&str]| Value::Array(items.iter().map(|&it| it.into()).collect());
    let (ok, nil) = (|| Value::from("OK"), || Value::Nil);
    let script = [
        ("SET s 1 nx EX 100", ok()),
        ("SET s 2 NX", nil()),
        ("SET s 3 XX KEEPTTL GET", "1".into()),
        ("DECR s", 2.into()),
        ("APPEND s 0", 2.into()),
        ("TTL s", 100.into()),
        ("PERSIST s", 1.into()),
        ("SETNX s 9", 0.into()),
        ("GETDEL s", "20".into()),
        ("MGET s", Value::Array(vec![nil()])),
        ("HSET h a 1 b 2", 2.into()),
        ("HSETNX h a 5", 0.into()),
        ("HINCRBY h a -4", (-3).into()),
        ("HMGET h c b", Value::Array(vec![nil(), "2".into()])),
        ("HGETALL h", list(&["a", "-3", "b", "2"])),
        ("HDEL h a b c", 2.into()),
        ("EXISTS h", 0.into()),
        ("RPUSH l b c d", 3.into()),
        ("LPUSH l a", 4.into()),
        ("LRANGE l 1 -2", list(&["b", "c"])),
        ("LRANGE l 9 -9", list(&[])),
        ("LINDEX l -1", "d".into()),
        ("LTRIM l 0 2", ok()),
        ("RPOP l", "c".into()),
        ("LPOP l 5", list(&["a", "b"])),
        ("LPOP l", nil()),
        ("DEL l", 0.into()),
    ];
    let guard = stage.a.mutex(NAME).lock().await.unwrap();
    let replies = guard.commit(script.iter().map(|(line, _)| command(stage, line))).await.unwrap();
    for ((line, expected), reply) in script.iter().zip(replies) {
        assert_eq!(reply, *expected, "{line}");
    }
}

async fn commands_are_unsupported(stage: &Stage) {
    let guard = stage.a.mutex(NAME).lock().await.unwrap();
    assert_eq!(failure(guard.execute([command(stage, "GET a")]).await), ErrorKind::Unsupported);
    guard.unlock().await.unwrap();
}
