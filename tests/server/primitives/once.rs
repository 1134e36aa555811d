//! Running a job once, and the tickets that end a hold as it does.

use futures_util::future::join_all;
use redlatch::{Attempt, Client, ErrorKind, OnceGuard};
use testkit::{Direction, eventually_async, soon};
use tokio::time::sleep;

use crate::rig::{KEY, NAME, Rig, builder};
use crate::support::{LONG, Waiting, await_waiters, failure, is_permanent, ms, secs};

async fn due(client: &Client) -> OnceGuard {
    client.once(NAME, LONG).begin().await.unwrap().expect("the job is due")
}

async fn is_done(client: &Client) -> bool {
    matches!(client.once(NAME, LONG).try_begin().await.unwrap(), Attempt::Done)
}

/// A rig whose server has loaded the scripts of a job, so that the next reply is a real one.
async fn warm(rig: Rig) -> Rig {
    due(&rig.a).await.complete().await.unwrap();
    assert!(rig.a.once(NAME, LONG).forget().await.unwrap());
    rig
}

#[tokio::test]
async fn a_completion_that_is_sent_again_succeeds() {
    let rig = warm(Rig::warm().await).await;
    let run = due(&rig.a).await;
    let fence = run.fence();
    rig.resent(run.complete()).await;
    assert_eq!(rig.b.inspect(NAME).await.unwrap().done.unwrap().fence, fence);
    assert!(!rig.is_taken());
}

#[tokio::test]
async fn a_ticket_whose_renewal_and_release_are_sent_again_succeeds() {
    let rig = Rig::warm().await;
    let detached = async || rig.b_enters().await.detach().await.unwrap();
    rig.a.release(&detached().await).await.unwrap();
    let ticket = detached().await;
    rig.resent(rig.a.renew(&ticket, LONG * 2)).await;
    let waiter = rig.wait(&rig.client().await).await;
    rig.resent(rig.a.release(&ticket)).await;
    waiter.granted().await.unlock().await.unwrap();
}

#[tokio::test]
async fn lost_means_that_the_record_is_not_written() {
    let rig = warm(Rig::warm().await).await;
    let run = due(&rig.a).await;
    rig.server.run(&["DEL", KEY]);
    let next = due(&rig.b).await;
    assert_eq!(failure(run.complete().await), ErrorKind::Lost);
    assert!(rig.b.inspect(NAME).await.unwrap().done.is_none());
    next.unlock().await.unwrap();
    rig.await_clean().await;
}

#[tokio::test]
async fn run_gives_the_value_of_finished_work_whose_record_fails() {
    let rig = Rig::with(builder().outage_limit(ms(300))).await;
    let faults: [fn(&Rig); 2] = [|rig| rig.server.run(&["DEL", KEY]), |rig| rig.proxy.cut()];
    for fault in faults {
        let outcome = due(&rig.a).await.run(async |_| {
            fault(&rig);
            Ok::<_, ()>("sent")
        });
        assert_eq!(outcome.await.unwrap(), Ok("sent"));
        assert!(!is_done(&rig.b).await);
    }
}

#[tokio::test]
async fn a_completion_that_gets_no_answer_is_not_called_lost() {
    let rig = warm(Rig::warm().await).await;
    let client = builder().response_timeout(ms(500)).connect(rig.proxy.url()).await.unwrap();
    let run = due(&client.with_lease(secs(1))).await;
    rig.proxy.black_hole(Direction::Replies);
    assert_eq!(failure(run.complete().await), ErrorKind::Unavailable);
    assert!(is_done(&rig.b).await);
}

#[tokio::test]
async fn a_completion_is_delivered_after_an_outage() {
    let rig = Rig::with(builder().outage_limit(ms(300))).await;
    let run = due(&rig.a).await;
    let standby = rig.stand_by(&rig.b).await;
    rig.proxy.cut();
    assert_eq!(failure(run.complete().await), ErrorKind::Unavailable);
    rig.proxy.heal();
    assert!(standby.granted().await.is_none());
}

#[tokio::test]
async fn standbys_find_the_job_done_though_its_time_is_past() {
    let rig = Rig::start().await;
    let run = rig.a.once(NAME, secs(1)).begin().await.unwrap().unwrap();
    let mut standbys = vec![rig.stand_by(&rig.b).await, rig.stand_by(&rig.client().await).await];
    let job = rig.a.once(NAME, secs(1));
    standbys.push(Waiting::start(&rig.a, NAME, async move { job.begin().await }).await);
    sleep(secs(1)).await;
    run.complete().await.unwrap();
    for standby in standbys {
        assert!(standby.granted().await.is_none());
    }
    assert!(due(&rig.b).await.is_held());
}

#[tokio::test]
async fn standbys_learn_of_a_completion_without_waiting_for_the_lock() {
    let rig = Rig::start().await;
    rig.server.run(&["ACL", "SETUSER", "deaf", "on", ">word", "~*", "resetchannels", "+@all"]);
    let deaf = builder().credentials(redlatch::Credentials::new("deaf", "word"));
    let deaf = deaf.connect(rig.server.url()).await.unwrap();
    let run = due(&rig.b).await;
    // It is first in line, and keeps the lock from the standbys.
    let blocker = rig.wait(&rig.client().await).await;
    let jobs = [&rig.a, &rig.b, &rig.client().await, &deaf].map(|it| it.once(NAME, LONG));
    let attempts = join_all(jobs.iter().cycle().take(40).map(|job| job.try_begin_for(LONG)));
    let (attempts, ()) = tokio::join!(soon("all find it done", attempts), async {
        await_waiters(&rig.b, NAME, 5).await;
        run.complete().await.unwrap();
    });
    assert!(attempts.iter().all(|it| matches!(it, Ok(Attempt::Done))), "{attempts:?}");
    assert!(blocker.granted().await.is_held());
    await_waiters(&rig.b, NAME, 0).await;
}

#[tokio::test]
async fn a_standby_that_reaches_the_queue_after_the_completion_learns_of_it_too() {
    let rig = warm(Rig::start().await).await;
    let run = due(&rig.b).await;
    let blocker = rig.wait(&rig.client().await).await;
    rig.await_silence().await;
    rig.proxy.take_traffic();
    rig.proxy.delay(Direction::Replies, ms(200));
    let job = rig.a.once(NAME, LONG);
    let (attempt, ()) = tokio::join!(soon("it finds the job done", job.begin()), async {
        eventually_async("it has read", async || rig.proxy.traffic().round_trips > 0).await;
        run.complete().await.unwrap();
    });
    assert!(attempt.unwrap().is_none() && blocker.granted().await.is_held());
}

#[tokio::test]
async fn a_standby_that_was_away_finds_a_job_done_that_outlasted_its_time() {
    let rig = Rig::start().await;
    let quick = builder().response_timeout(ms(500)).connect(rig.server.url()).await.unwrap();
    let run = quick.once(NAME, secs(1)).begin().await.unwrap().unwrap();
    let standby = rig.stand_by(&rig.a).await;
    rig.proxy.cut();
    sleep(secs(1)).await;
    // This clears the queue of the standby, and so the key of its mark.
    rig.wait(&rig.b).await.cancel().await;
    await_waiters(&rig.b, NAME, 0).await;
    run.complete().await.unwrap();
    sleep(secs(1)).await;
    rig.proxy.heal();
    assert!(standby.granted().await.is_none());
}

#[tokio::test]
async fn the_tasks_in_wait_done_share_their_looks_and_end_with_an_outage_or_a_shutdown() {
    let rig = Rig::with(builder().outage_limit(ms(300))).await;
    let job = rig.a.once(NAME, LONG);
    let mut waits = Box::pin(join_all((0..200).map(|_| job.wait_done())));
    assert!(tokio::time::timeout(ms(300), &mut waits).await.is_err());
    let start = std::time::Instant::now();
    rig.server.reset_stats();
    assert!(tokio::time::timeout(ms(600), &mut waits).await.is_err());
    assert!(rig.server.calls("get") <= start.elapsed().as_millis() as u64 / 250 + 1);
    rig.proxy.cut();
    assert!(waits.await.into_iter().all(|it| failure(it) == ErrorKind::Unavailable));

    let job = rig.b.once(NAME, LONG);
    let (wait, _) = tokio::join!(job.wait_done(), async {
        sleep(ms(100)).await;
        rig.b.shutdown().await
    });
    assert_eq!(failure(wait), ErrorKind::Closed);
}

#[tokio::test]
async fn the_record_counts_from_when_its_writer_began_to_wait() {
    let rig = Rig::start().await;
    let first = due(&rig.b).await;
    let standby = rig.stand_by(&rig.a).await;
    sleep(secs(1)).await;
    drop(first);
    standby.granted().await.unwrap().complete().await.unwrap();
    let done = rig.b.inspect(NAME).await.unwrap().done.unwrap();
    assert!((LONG / 2..LONG - ms(900)).contains(&(done.age + done.remembered_for)), "{done:?}");
}

#[tokio::test]
async fn forget_spares_a_record_that_it_did_not_read() {
    let rig = warm(Rig::without_looks().await).await;
    due(&rig.b).await.complete().await.unwrap();
    rig.await_silence().await;
    rig.proxy.black_hole(Direction::Replies);
    let (job, before) = (rig.a.once(NAME, LONG), rig.server.script_calls());
    let (forgotten, ()) = tokio::join!(job.forget(), async {
        eventually_async("it has read", async || rig.server.script_calls() > before).await;
        assert!(rig.b.once(NAME, LONG).forget().await.unwrap());
        due(&rig.b).await.complete().await.unwrap();
        rig.proxy.heal();
    });
    forgotten.unwrap();
    assert!(is_done(&rig.b).await);
}

#[tokio::test]
async fn only_the_record_stays_and_only_for_its_time() {
    let rig = Rig::with(builder().outage_limit(secs(5))).await;
    let job = rig.a.once(NAME, secs(2)).with_request_id("december");
    let run = job.begin().await.unwrap().unwrap();
    rig.await_silence().await;
    run.complete().await.unwrap();
    let left = || rig.server.keys().into_iter().filter(|key| !is_permanent(key)).count();
    assert_eq!(left(), 1);
    eventually_async("the record expires", async || left() == 0).await;
}
