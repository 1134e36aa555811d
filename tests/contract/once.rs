//! Running a job once. A case that completes its job forgets it again, so as to leave no key.

use std::future::pending;

use futures_util::future::join_all;
use redlatch::{Attempt, Client, ErrorKind, Once, OnceGuard, Owner};
use testkit::{eventually_async, soon};

use crate::case::Case;
use crate::stage::Stage;
use crate::support::{LONG, Waiting, await_waiters, failure, ms, secs};

pub const CASES: &[Case<Stage>] = cases![
    a_job_is_due_then_busy_then_done,
    of_many_callers_one_runs,
    a_standby_takes_over_from_a_failure,
    wait_done_waits_through_failures_and_never_takes_the_job,
    run_completes_only_on_success,
    a_lost_attempt_leaves_no_record,
    the_record_shows_until_it_is_forgotten,
    the_job_is_due_again_when_its_time_is_past,
];

pub const ON_A_QUORUM: &[Case<Stage>] = cases![a_quorum_has_no_once];

const NAME: &str = "invoices";

fn job(client: &Client) -> Once {
    client.once(NAME, LONG)
}

async fn due(client: &Client) -> OnceGuard {
    job(client).begin().await.unwrap().expect("the job is due")
}

async fn stand_by(client: &Client) -> Waiting<Option<OnceGuard>> {
    let job = job(client);
    Waiting::start(client, NAME, async move { job.begin().await }).await
}

async fn assert_was_done(client: &Client) {
    assert!(matches!(job(client).try_begin().await.unwrap(), Attempt::Done));
    assert!(job(client).forget().await.unwrap());
}

async fn a_job_is_due_then_busy_then_done(Stage { a, b, .. }: &Stage) {
    let a = &a.with_owner(&Owner::new());
    let Attempt::Due(run) = job(a).try_begin().await.unwrap() else { panic!("it is not due") };
    for client in [a, b] {
        assert!(matches!(job(client).try_begin().await.unwrap(), Attempt::Busy));
    }
    assert!(matches!(job(b).try_begin_for(ms(600)).await.unwrap(), Attempt::Busy));
    await_waiters(a, NAME, 0).await;
    run.complete().await.unwrap();
    assert!(!b.mutex(NAME).is_locked().await.unwrap());
    assert!(job(a).begin().await.unwrap().is_none());
    assert!(matches!(job(b).try_begin_for(LONG).await.unwrap(), Attempt::Done));
    assert_was_done(b).await;
}

async fn of_many_callers_one_runs(stage: &Stage) {
    let jobs = stage.each(job);
    let runs = join_all(jobs.iter().cycle().take(15).map(async |job| {
        let run = job.begin().await.unwrap()?;
        Some(run.complete().await)
    }));
    let runs: Vec<_> = runs.await.into_iter().flatten().collect();
    assert!(matches!(runs[..], [Ok(())]), "{runs:?}");
    assert_was_done(&stage.a).await;
}

async fn a_standby_takes_over_from_a_failure(Stage { a, b, c, .. }: &Stage) {
    let first = due(a).await;
    let (fence, second, third) = (first.fence(), stand_by(b).await, stand_by(c).await);
    drop(first);
    let second = second.granted().await.unwrap();
    assert!(second.fence() > fence && third.is_waiting());
    second.complete().await.unwrap();
    assert!(third.granted().await.is_none());
    assert_was_done(a).await;
}

async fn wait_done_waits_through_failures_and_never_takes_the_job(stage: &Stage) {
    let jobs = stage.each(job);
    let mut waits = Box::pin(join_all(jobs.iter().map(Once::wait_done)));
    drop(due(&stage.a).await);
    assert!(tokio::time::timeout(ms(400), &mut waits).await.is_err());
    assert!(stage.b.inspect(NAME).await.unwrap().waiters.is_empty());
    due(&stage.b).await.complete().await.unwrap();
    assert!(soon("all find it done", waits).await.iter().all(Result::is_ok));
    job(&stage.c).wait_done().await.unwrap();
    assert_was_done(&stage.a).await;
}

async fn run_completes_only_on_success(Stage { a, b, .. }: &Stage) {
    let failed = due(a).await.run(async |_| Err::<(), _>("no paper")).await;
    assert_eq!(failed.unwrap(), Err("no paper"));
    due(a).await.unlock().await.unwrap();
    let run = due(b).await;
    let fence = run.fence();
    assert_eq!(run.run(async |fence| Ok::<_, ()>(fence)).await.unwrap(), Ok(fence));
    assert_was_done(a).await;
}

async fn a_lost_attempt_leaves_no_record(Stage { a, b, .. }: &Stage) {
    let run = due(a).await;
    b.force_unlock(NAME).await.unwrap();
    assert_eq!(failure(run.complete().await), ErrorKind::Lost);
    let run = due(&b.with_fixed_lease(secs(1))).await;
    assert_eq!(failure(run.run(|_| pending::<Result<(), ()>>()).await), ErrorKind::Lost);
    assert!(due(a).await.is_held());
}

async fn the_record_shows_until_it_is_forgotten(Stage { a, b, .. }: &Stage) {
    assert!(!job(b).forget().await.unwrap());
    let run = due(&a.with_request_id("december")).await;
    let fence = run.fence();
    assert!(b.list().await.unwrap()[0].done.is_none());
    run.complete().await.unwrap();

    let info = b.inspect(NAME).await.unwrap();
    assert!(info.holders.is_empty() && b.list().await.unwrap().is_empty());
    let done = info.done.unwrap();
    assert_eq!(
        (&*done.label, done.request_id.as_deref(), done.fence),
        ("a", Some("december"), fence)
    );
    assert!(done.age < LONG / 2 && (LONG / 2..=LONG).contains(&done.remembered_for));

    assert!(job(b).forget().await.unwrap());
    assert!(a.inspect(NAME).await.unwrap().done.is_none());
    assert!(due(a).await.fence() > fence);
}

async fn the_job_is_due_again_when_its_time_is_past(Stage { a, b, .. }: &Stage) {
    a.once(NAME, secs(1)).begin().await.unwrap().unwrap().complete().await.unwrap();
    let is_past = async || b.inspect(NAME).await.unwrap().done.is_none();
    eventually_async("the record's time is past", is_past).await;
    due(b).await.complete().await.unwrap();
    assert_was_done(a).await;
}

async fn a_quorum_has_no_once(Stage { a, .. }: &Stage) {
    let kinds = [
        failure(job(a).begin().await),
        failure(job(a).try_begin().await),
        failure(job(a).try_begin_for(secs(1)).await),
        failure(job(a).wait_done().await),
        failure(job(a).forget().await),
    ];
    assert_eq!(kinds, [ErrorKind::Unsupported; 5]);
}
