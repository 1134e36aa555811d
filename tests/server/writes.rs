//! Data commands under faults, and bad ones.

use std::iter::repeat_n;

use futures_util::FutureExt;
use futures_util::future::join_all;
use redlatch::{Attempt, Command, ErrorKind, Owner, Value};
use testkit::{Direction, eventually_async};
use tokio::time::{sleep, timeout};

use crate::rig::{AT_ONCE, KEY, NAME, Rig, builder};
use crate::support::{LONG, await_waiters, failure, ms, within};

fn incr() -> [Command; 1] {
    [Command::new("INCR", "count")]
}

fn count(rig: &Rig) -> i64 {
    rig.server.cmd::<Option<i64>>(&["GET", "count"]).unwrap_or(0)
}

#[tokio::test]
async fn a_commit_writes_and_releases_in_one_call() {
    let rig = Rig::warm().await;
    let guard = rig.a_holds(LONG).await;
    rig.proxy.delay(Direction::Replies, LONG);
    tokio::select! {
        outcome = guard.commit(incr()) => panic!("no reply has come: {outcome:?}"),
        () = eventually_async("the commands have run", async || count(&rig) == 1) => {}
    }
    assert!(!rig.is_taken());
}

#[tokio::test]
async fn commands_whose_reply_is_lost_are_not_repeated_and_end_the_hold() {
    let rig = Rig::with(builder().response_timeout(ms(700))).await;
    for done in 1..=2 {
        let guard = rig.a_holds(LONG).await;
        rig.proxy.half_open(Direction::Replies);
        if done == 1 {
            assert_eq!(failure(guard.execute(incr()).await), ErrorKind::Unavailable);
            assert!(!guard.is_held());
        } else {
            assert_eq!(failure(guard.commit(incr()).await), ErrorKind::Unavailable);
        }
        rig.b.mutex(NAME).lock().await.unwrap().unlock().await.unwrap();
        assert_eq!(count(&rig), done);
    }
}

#[tokio::test]
async fn commands_that_were_never_sent_wait_out_a_short_outage() {
    let rig = Rig::warm().await;
    let guard = rig.a_holds(LONG).await;
    rig.proxy.cut();
    let is_down = async || rig.a.health() == redlatch::Health::Down;
    eventually_async("the client knows of the outage", is_down).await;
    let (replies, ()) = tokio::join!(biased; guard.commit(incr()), async { rig.proxy.heal() });
    assert_eq!((replies.unwrap(), count(&rig)), (vec![Value::Int(1)], 1));
}

#[tokio::test]
async fn a_cancelled_call_keeps_its_hold_from_the_next_task() {
    let rig = Rig::with(builder().turn(LONG)).await;
    let (guard, mutex) = (rig.a_holds(LONG).await, rig.a.mutex(NAME));
    let mut next = Box::pin(mutex.lock());
    assert!(next.as_mut().now_or_never().is_none());
    let fence = guard.fence();
    rig.server.freeze();
    assert!(guard.execute([Command::new("SET", "count").arg(7)]).now_or_never().is_none());
    rig.server.thaw();
    assert!(!guard.is_held());

    let next = within(AT_ONCE, "the next task enters", next).await.unwrap();
    assert!(next.fence() > fence + 1, "the hold was passed on");
    next.commit([Command::new("SET", "count").arg(8)]).await.unwrap();
    rig.b_enters().await.unlock().await.unwrap();
    assert_eq!(count(&rig), 8);
}

#[tokio::test]
async fn a_try_after_a_cancelled_commit_does_not_find_its_hold_in_the_way() {
    let rig = Rig::warm().await;
    let (guard, mutex) = (rig.a_holds(LONG).await, rig.a.mutex(NAME));
    rig.proxy.delay(Direction::Requests, ms(300));
    assert!(timeout(ms(50), guard.commit(incr())).await.is_err());
    // A try travels on the other connection, so it now overtakes the commit.
    rig.proxy.delay(Direction::Requests, ms(0));
    let next = mutex.try_lock().await.unwrap().unwrap();
    assert_eq!(next.commit(incr()).await.unwrap(), [2.into()]);
}

#[tokio::test]
async fn commands_beyond_the_clients_room_wait_in_the_client() {
    const ROOM: i64 = 8192;

    let rig = Rig::with(builder().response_timeout(LONG)).await;
    let lock = async |index| rig.a.mutex(format!("{index}")).lock().await.unwrap();
    let guards = join_all((0..ROOM + 100).map(lock)).await;
    rig.proxy.black_hole(Direction::Replies);
    let watch = async {
        eventually_async("the room is used up", async || count(&rig) >= ROOM).await;
        sleep(ms(100)).await;
        assert_eq!(count(&rig), ROOM);
        rig.proxy.heal();
    };
    let (outcomes, ()) =
        tokio::join!(join_all(guards.into_iter().map(|it| it.commit(incr()))), watch);
    assert!(outcomes.iter().all(Result::is_ok) && count(&rig) == ROOM + 100);
}

#[tokio::test]
async fn a_proxys_error_may_hide_commands_that_ran() {
    let rig = Rig::warm().await;
    let guard = rig.a_holds(LONG).await;
    rig.proxy.rewrite_replies("*1\r\n*1\r\n*1\r\n:1\r\n", "-ERR upstream timeout\r\n");
    assert_eq!(failure(guard.execute(incr()).await), ErrorKind::Unavailable);
    assert_eq!((guard.is_held(), count(&rig)), (false, 1));
}

#[tokio::test]
async fn a_commit_hands_the_lock_to_a_waiter() {
    let rig = Rig::start().await;
    let guard = rig.a_holds(LONG).await;
    let waiter = rig.wait(&rig.b).await;
    await_waiters(&rig.b, NAME, 1).await;
    guard.commit(incr()).await.unwrap();
    let next = within(AT_ONCE, "the waiter enters", waiter.granted()).await;
    assert_eq!(next.commit(incr()).await.unwrap(), [2.into()]);
}

#[tokio::test]
async fn a_full_server_refuses_what_needs_memory_and_runs_none_of_it() {
    let rig = Rig::start().await;
    rig.server.run(&["MSET", "count", "1", "other", "1"]);
    let (guard, second) = (rig.a_holds(LONG).await, rig.a.mutex("second").lock().await.unwrap());
    rig.server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    let freeing = || Command::new("DEL", "other");
    let (freed, refused) = tokio::join!(
        second.execute([freeing()]),
        guard.execute([Command::new("DEL", "count"), Command::new("SET", "new").arg(1)]),
    );
    assert_eq!(freed.unwrap(), [1.into()]);
    assert_eq!((failure(refused), count(&rig)), (ErrorKind::Refused, 1));
    assert_eq!(guard.commit([freeing()]).await.unwrap(), [0.into()]);
    assert!(!rig.is_taken());
}

#[tokio::test]
async fn after_a_restart_only_a_guard_that_has_run_nothing_may_write() {
    let rig = Rig::start().await;
    let lock = async |name| rig.a.mutex(name).lock().await.unwrap();
    let (fresh, used, committing) = (lock("fresh").await, lock("used").await, lock("other").await);
    let owned = rig.a.mutex("owned").with_owner(&Owner::new());
    let outer = owned.lock().await.unwrap();
    owned.lock().await.unwrap().commit(incr()).await.unwrap();
    let job = rig.a.once("job", LONG).begin().await.unwrap().unwrap();
    let finished = rig.a.once("finished", LONG).begin().await.unwrap().unwrap();
    finished.commit(incr()).await.unwrap();
    used.execute(incr()).await.unwrap();
    committing.execute(incr()).await.unwrap();
    job.execute(incr()).await.unwrap();

    rig.server.restart();
    let has_reclaimed = async || rig.server.cmd(&["EXISTS", "lock:fresh"]);
    eventually_async("the client has reclaimed", has_reclaimed).await;
    assert_eq!(failure(used.execute(incr()).await), ErrorKind::Lost);
    assert_eq!(fresh.execute(incr()).await.unwrap(), [1.into()]);
    assert_eq!(failure(committing.commit(incr()).await), ErrorKind::Lost);
    assert_eq!(failure(job.complete().await), ErrorKind::Lost);
    assert_eq!(failure(outer.commit(incr()).await), ErrorKind::Lost);
    assert_eq!(count(&rig), 1);
    for name in ["job", "finished"] {
        let attempt = rig.b.once(name, LONG).try_begin_for(AT_ONCE).await.unwrap();
        assert!(matches!(attempt, Attempt::Due(_)), "{name}: {attempt:?}");
    }
}

#[tokio::test]
async fn bad_commands_are_refused_before_any_io() {
    let rig = Rig::warm().await;
    let guard = rig.a_holds(LONG).await;
    let get = || Command::new("GET", "a");
    let with_arguments = |count| (1..count).fold(Command::new("RPUSH", "list"), Command::arg);
    rig.server.reset_stats();
    for (commands, cause) in [
        (vec![get(), Command::new("flushall", "")], "command 2 (FLUSHALL"),
        (vec![Command::new("EVAL", "return 1").arg(0)], "not among"),
        (vec![Command::new("DEL", KEY)], "the lock itself"),
        (vec![Command::new("MSET", "a").arg(1).arg(KEY).arg(1)], "the lock itself"),
        (vec![Command::new("RENAME", "a").key("lock:~redlatch:{3560}fence")], "reserved"),
        (vec![Command::new("SET", "a").arg(Value::Nil)], "text, bytes or an integer"),
        (vec![get(); 1001], "1000"),
        (vec![with_arguments(4097)], "4096"),
        (vec![Command::new("SET", "a").arg(vec![0; 16 << 20])], "bytes"),
    ] {
        let error = guard.execute(commands).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.problem().contains(cause), "{error}");
    }
    assert_eq!(failure(guard.execute(std::iter::repeat_with(get)).await), ErrorKind::Invalid);
    assert_eq!(rig.server.calls("setrange"), 0);

    let largest = [with_arguments(4096), Command::new("SET", "big").arg(vec![0; 15 << 20])];
    let replies = guard.commit(repeat_n(get(), 998).chain(largest)).await.unwrap();
    assert_eq!(replies[997..], [Value::Nil, 4095.into(), "OK".into()]);
}
