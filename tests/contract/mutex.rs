//! What only a mutex and its guard offer.

use std::future::pending;
use std::sync::Arc;
use std::time::Instant;

use redlatch::{ErrorKind, MaybeLocal};
use tokio::time::sleep;

use crate::case::Case;
use crate::stage::Stage;
use crate::support::{failure, ms, secs};

pub const CASES: &[Case<Stage>] = cases![
    is_locked_follows_the_holder,
    any_bytes_make_a_name_of_its_own,
    run_gives_the_fence_and_releases_afterwards,
    run_drops_its_work_on_loss,
    unlock_after_keeps_the_lock_that_long_from_the_grant,
    unlock_after_a_time_that_has_passed_releases_now,
    a_working_backend_never_falls_back_to_a_local_lock,
];

const NAME: &str = "job";

async fn is_locked_follows_the_holder(stage: &Stage) {
    let [a, b, _] = stage.each(|client| client.mutex(NAME));
    assert!(!b.is_locked().await.unwrap());
    let guard = a.lock().await.unwrap();
    assert!(a.is_locked().await.unwrap() && b.is_locked().await.unwrap());
    guard.unlock().await.unwrap();
    assert!(!b.is_locked().await.unwrap());
}

async fn any_bytes_make_a_name_of_its_own(Stage { a, b, .. }: &Stage) {
    let names: [&[u8]; 11] = [
        b"x",
        b"X",
        b"x:queue",
        b"{x}",
        b"{}",
        b"}{",
        b"x y\r\n",
        b"\0",
        b"\xff\xfe",
        b"*",
        &[b'x'; 4096],
    ];
    let mut guards = Vec::new();
    for name in names {
        guards.push(a.mutex(name).try_lock().await.unwrap().unwrap());
        assert!(b.mutex(name).try_lock().await.unwrap().is_none());
    }
}

async fn run_gives_the_fence_and_releases_afterwards(stage: &Stage) {
    let [a, b, _] = stage.each(|client| client.mutex(NAME));
    let guard = a.lock().await.unwrap();
    let expected = (guard.fence(), true);
    let seen = guard.run(async |fence| (fence, b.is_locked().await.unwrap()));
    assert_eq!(seen.await.unwrap(), expected);
    assert!(!b.is_locked().await.unwrap());
}

async fn run_drops_its_work_on_loss(Stage { a, .. }: &Stage) {
    let guard = a.mutex(NAME).with_fixed_lease(ms(500)).lock().await.unwrap();
    let resource = Arc::new(());
    let in_use = resource.clone();
    let work = guard.run(|_| async move {
        let _in_use = in_use;
        pending::<()>().await;
    });
    assert_eq!(failure(work.await), ErrorKind::Lost);
    assert_eq!(Arc::strong_count(&resource), 1);
}

async fn unlock_after_keeps_the_lock_that_long_from_the_grant(stage: &Stage) {
    let [a, b, _] = stage.each(|client| client.mutex(NAME));
    let start = Instant::now();
    let guard = a.lock().await.unwrap();
    guard.unlock_after(ms(1500)).await.unwrap();
    assert!(a.try_lock().await.unwrap().is_none());
    let _next = b.lock().await.unwrap();
    assert!((ms(1450)..secs(6)).contains(&start.elapsed()));
}

async fn unlock_after_a_time_that_has_passed_releases_now(stage: &Stage) {
    let [a, b, _] = stage.each(|client| client.mutex(NAME));
    let guard = a.lock().await.unwrap();
    sleep(ms(200)).await;
    guard.unlock_after(ms(100)).await.unwrap();
    assert!(!b.is_locked().await.unwrap());
}

async fn a_working_backend_never_falls_back_to_a_local_lock(stage: &Stage) {
    let [a, b, _] = stage.each(|client| client.mutex(NAME));
    let guard = a.try_lock_or_local_for(secs(10)).await.unwrap();
    assert!(matches!(guard, Some(MaybeLocal::Distributed(_))));
    assert!(b.try_lock_or_local_for(secs(1)).await.unwrap().is_none());
}
