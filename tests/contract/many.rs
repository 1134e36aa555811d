//! Several locks, held all or none.

use redlatch::{ErrorKind, Owner};
use tokio::task::JoinSet;

use crate::case::Case;
use crate::stage::Stage;
use crate::support::{Waiting, failure, ms, secs, within};

pub const CASES: &[Case<Stage>] = cases![
    holds_every_name_once_and_frees_them_all,
    keys_that_share_a_segment_do_not_wait_for_each_other,
    opposite_orders_do_not_deadlock,
    a_timeout_leaves_nothing_held,
    cancelling_on_a_busy_member_frees_the_earlier_ones,
    a_member_that_expires_during_the_wait_is_not_returned,
    the_loss_of_one_member_frees_the_rest,
    extend_covers_every_member,
    an_owner_nests_into_a_member_it_holds,
];

async fn holds_every_name_once_and_frees_them_all(Stage { a, b, .. }: &Stage) {
    let guard = a.lock_many(["z", "x", "y", "x"]).await.unwrap();
    assert!(guard.is_held());
    assert_eq!(guard.fence("other"), None);
    let fences = ["x", "y", "z"].map(|name| (name, guard.fence(name).unwrap()));
    for (name, _) in fences {
        assert!(b.mutex(name).try_lock().await.unwrap().is_none());
    }
    guard.unlock().await.unwrap();
    for (name, fence) in fences {
        assert!(b.mutex(name).lock().await.unwrap().fence() > fence);
    }
}

async fn keys_that_share_a_segment_do_not_wait_for_each_other(Stage { a, b, .. }: &Stage) {
    let keys = ["ann", "bob", "cy", "di", "ed"];
    let guard = a.segmented("users", 2).await.unwrap().lock_many(keys).await.unwrap();
    let rival = b.segmented("users", 2).await.unwrap();
    for key in keys {
        assert!(guard.fence(key).is_some());
        assert!(rival.try_lock(key).await.unwrap().is_none());
    }
    assert!(rival.try_lock_many_for(keys, secs(1)).await.unwrap().is_none());
}

async fn opposite_orders_do_not_deadlock(Stage { a, b, c, .. }: &Stage) {
    let mut tasks = JoinSet::new();
    for (client, names) in [(a, ["x", "y"]), (b, ["y", "x"]), (b, ["y", "z"]), (c, ["z", "x"])] {
        let client = client.clone();
        tasks.spawn(async move {
            for _ in 0..15 {
                client.lock_many(names).await.unwrap().unlock().await.unwrap();
            }
        });
    }
    tasks.join_all().await;
}

async fn a_timeout_leaves_nothing_held(Stage { a, b, c, .. }: &Stage) {
    let _busy = a.mutex("y").lock().await.unwrap();
    assert!(b.try_lock_many_for(["x", "y", "z"], secs(1)).await.unwrap().is_none());
    assert!(c.try_lock_many_for(["x", "z"], secs(2)).await.unwrap().is_some());
}

async fn cancelling_on_a_busy_member_frees_the_earlier_ones(Stage { a, b, c, .. }: &Stage) {
    let _busy = a.mutex("y").lock().await.unwrap();
    let client = b.clone();
    let waiter = Waiting::start(c, "y", async move { client.lock_many(["y", "x"]).await }).await;
    assert!(c.mutex("x").is_locked().await.unwrap());
    waiter.cancel().await;
    assert!(c.mutex("x").try_lock_for(secs(2)).await.unwrap().is_some());
}

async fn a_member_that_expires_during_the_wait_is_not_returned(Stage { a, b, c, .. }: &Stage) {
    let _slow = a.mutex("y").with_fixed_lease(secs(2)).lock().await.unwrap();
    let guard = b.with_fixed_lease(ms(1500)).lock_many(["x", "y"]).await.unwrap();
    assert!(guard.is_held() && c.mutex("x").is_locked().await.unwrap());
}

async fn the_loss_of_one_member_frees_the_rest(Stage { a, b, .. }: &Stage) {
    let guard = a.with_lease(secs(2)).lock_many(["x", "y"]).await.unwrap();
    b.force_unlock("y").await.unwrap();
    let _freed = within(secs(5), "the other member is freed", b.mutex("x").lock()).await.unwrap();
    assert!(!guard.is_held());
    guard.lost().await;
    assert_eq!(failure(guard.unlock().await), ErrorKind::Lost);
}

async fn extend_covers_every_member(Stage { a, b, .. }: &Stage) {
    let guard = a.with_fixed_lease(secs(10)).lock_many(["x", "y"]).await.unwrap();
    let before = guard.valid_until();
    guard.extend(secs(100)).await.unwrap();
    assert!(guard.valid_until() > before + secs(80));
    for name in ["x", "y"] {
        assert!(b.inspect(name).await.unwrap().holders[0].lease_left > Some(secs(80)));
    }
}

async fn an_owner_nests_into_a_member_it_holds(Stage { a, b, .. }: &Stage) {
    let owned = a.with_owner(&Owner::new());
    let single = owned.mutex("y").lock().await.unwrap();
    let both = owned.lock_many(["x", "y"]).await.unwrap();
    assert_eq!(both.fence("y"), Some(single.fence()));
    both.unlock().await.unwrap();
    assert!(single.is_held() && b.mutex("y").is_locked().await.unwrap());
    assert!(!b.mutex("x").is_locked().await.unwrap());
}
