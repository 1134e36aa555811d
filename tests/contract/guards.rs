//! What every guard has, checked on each kind.

use std::future::pending;

use futures_util::future::join_all;
use redlatch::{Client, ErrorKind, Guard, Loss};
use testkit::eventually_async;

use crate::backend::Kind;
use crate::case::Case;
use crate::stage::Stage;
use crate::support::{LONG, failure, secs};

pub const CASES: &[Case<Stage>] = cases![
    a_guard_extends_and_unlocks,
    a_fixed_lease_is_lost_as_expired,
    a_capped_hold_is_lost_at_its_maximum,
    a_hold_taken_by_force_is_lost_as_removed,
    a_shutdown_is_the_cause_of_its_losses,
    a_guard_knows_its_name,
    run_passes_the_fence_and_releases,
    run_drops_its_work_on_loss,
    many_locks_have_their_names_and_fences,
];

/// Calls a generic function with one guard of each kind, and its name, all at once.
macro_rules! on_each_guard {
    ($stage:expr, $client:expr, $check:ident($($argument:expr),*)) => {{
        let client: &Client = &$client;
        tokio::join!(
            async { $check(client.mutex("m").lock().await.unwrap(), "m", $($argument),*).await },
            async { $check(client.rwlock("r").read().await.unwrap(), "r", $($argument),*).await },
            async { $check(client.rwlock("w").write().await.unwrap(), "w", $($argument),*).await },
            async { $check(client.lock_many(["x", "y"]).await.unwrap(), "y", $($argument),*).await },
            async {
                $check(client.election("e").campaign("").await.unwrap(), "e", $($argument),*).await
            },
            async {
                if $stage.kind() != Kind::Quorum {
                    let permit = client.semaphore("s", 2).acquire().await.unwrap();
                    let run = client.once("o", LONG).begin().await.unwrap().unwrap();
                    tokio::join!($check(permit, "s", $($argument),*), $check(run, "o", $($argument),*));
                }
            },
        );
    }};
}

async fn is_locked(client: &Client, name: &str) -> bool {
    client.mutex(name).is_locked().await.unwrap()
}

/// On a slow link an acquire is sent twice, and the late copy may hold the lock until it is answered.
async fn await_free(client: &Client, name: &str) {
    eventually_async("the lock is free", async || !is_locked(client, name).await).await;
}

async fn assert_lost(guard: impl Guard, name: &str, cause: Loss) {
    guard.lost().await;
    assert_eq!((guard.is_held(), guard.loss()), (false, Some(cause)), "{name}");
    assert_eq!(failure(guard.extend(LONG).await), ErrorKind::Lost, "{name}");
    assert_eq!(guard.loss(), Some(cause), "{name}");
    let error = guard.unlock().await.unwrap_err();
    assert_eq!((error.kind(), error.is_transient()), (ErrorKind::Lost, false), "{name}");
}

async fn a_guard_extends_and_unlocks(stage: &Stage) {
    async fn check(guard: impl Guard, name: &str, observer: &Client) {
        assert_eq!((guard.is_held(), guard.loss()), (true, None));
        let (before, lost) = (guard.valid_until(), guard.lost());
        guard.extend(LONG * 3).await.unwrap();
        assert!(guard.valid_until() > before + LONG, "{name}");
        assert!(is_locked(observer, name).await);
        guard.unlock().await.unwrap();
        lost.await;
        await_free(observer, name).await;
    }
    on_each_guard!(stage, stage.a.with_fixed_lease(LONG), check(&stage.b));
}

async fn a_fixed_lease_is_lost_as_expired(stage: &Stage) {
    on_each_guard!(stage, stage.a.with_fixed_lease(secs(1)), assert_lost(Loss::Expired));
}

async fn a_capped_hold_is_lost_at_its_maximum(stage: &Stage) {
    on_each_guard!(stage, stage.a.with_max_hold(secs(1)), assert_lost(Loss::MaxHold));
}

async fn a_hold_taken_by_force_is_lost_as_removed(stage: &Stage) {
    async fn check(guard: impl Guard, name: &str, remover: &Client) {
        assert_eq!(remover.force_unlock(name).await.unwrap().len(), 1);
        assert_eq!(failure(guard.extend(LONG * 2).await), ErrorKind::Lost);
        assert_lost(guard, name, Loss::Removed).await;
    }
    on_each_guard!(stage, stage.a, check(&stage.b));
}

async fn a_shutdown_is_the_cause_of_its_losses(stage: &Stage) {
    let guards = if stage.kind() == Kind::Quorum { 5 } else { 7 };
    let all_held = tokio::sync::Barrier::new(guards);
    async fn check(guard: impl Guard, name: &str, all_held: &tokio::sync::Barrier, a: &Client) {
        if all_held.wait().await.is_leader() {
            a.shutdown().await.unwrap();
        }
        assert_lost(guard, name, Loss::Shutdown).await;
    }
    on_each_guard!(stage, stage.a, check(&all_held, &stage.a));
}

async fn a_guard_knows_its_name(stage @ Stage { a, b, .. }: &Stage) {
    assert_eq!(a.mutex(b"m\xff").lock().await.unwrap().name(), b"m\xff");
    assert_eq!(a.rwlock("r").read().await.unwrap().name(), b"r");
    assert_eq!(a.rwlock("w").write().await.unwrap().name(), b"w");
    assert_eq!(a.election("e").campaign("").await.unwrap().name(), b"e");
    let segment = a.segmented("array", 8).await.unwrap().lock("key").await.unwrap();
    assert_eq!(b.inspect(segment.name()).await.unwrap().holders.len(), 1);
    if stage.kind() != Kind::Quorum {
        assert_eq!(a.semaphore("s", 2).acquire().await.unwrap().name(), b"s");
        assert_eq!(a.once("o", LONG).begin().await.unwrap().unwrap().name(), b"o");
    }
}

async fn run_passes_the_fence_and_releases(stage @ Stage { a, b, .. }: &Stage) {
    macro_rules! check {
        ($($acquire:expr),*) => {$(
            let guard = $acquire.await.unwrap();
            let expected = (guard.fence(), true);
            let seen = guard.run(async |fence| (fence, is_locked(b, "n").await)).await;
            assert_eq!(seen.unwrap(), expected);
            await_free(b, "n").await;
        )*};
    }
    let (mutex, rwlock, election) = (a.mutex("n"), a.rwlock("n"), a.election("n"));
    check!(mutex.lock(), rwlock.read(), rwlock.write(), election.campaign(""));
    if stage.kind() != Kind::Quorum {
        let permit = a.semaphore("n", 2).acquire().await.unwrap();
        assert!(permit.run(|| is_locked(b, "n")).await.unwrap());
        await_free(b, "n").await;
    }
}

async fn run_drops_its_work_on_loss(stage: &Stage) {
    let a = stage.a.with_fixed_lease(secs(1));
    let outcomes = tokio::join!(
        async { a.rwlock("r").read().await?.run(|_| pending::<()>()).await },
        async { a.rwlock("w").write().await?.run(|_| pending()).await },
        async { a.lock_many(["x", "y"]).await?.run(|_| pending()).await },
        async { a.election("e").campaign("").await?.run(|_| pending()).await },
        async { a.semaphore("s", 2).acquire().await?.run(pending).await },
    );
    let kinds = <[_; 5]>::from(outcomes).map(failure);
    let permit =
        if stage.kind() == Kind::Quorum { ErrorKind::Unsupported } else { ErrorKind::Lost };
    assert_eq!((&kinds[..4], kinds[4]), (&[ErrorKind::Lost; 4][..], permit));
}

async fn many_locks_have_their_names_and_fences(Stage { a, b, .. }: &Stage) {
    let guard = a.lock_many(["pear", "apple", "pear"]).await.unwrap();
    assert!(guard.names().eq([&b"apple"[..], b"pear"]));
    let expected = ["apple", "pear"].map(|name| (name.into(), guard.fence(name).unwrap()));
    assert!(guard.fences().map(|(name, fence)| (name.to_vec(), fence)).eq(expected.clone()));
    assert_eq!(guard.run(async |fences| fences).await.unwrap(), expected.into());
    join_all(["apple", "pear"].map(|name| await_free(b, name))).await;

    let one_segment = a.segmented("array", 1).await.unwrap().lock_many(["b", "a"]).await.unwrap();
    let fence = one_segment.fence("a").unwrap();
    assert!(one_segment.fences().eq([(&b"a"[..], fence), (b"b", fence)]));
}
