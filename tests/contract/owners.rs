//! Reentrancy through an explicit owner.

use std::time::Instant;

use redlatch::Owner;
use testkit::soon;
use tokio::time::sleep;

use crate::backend::Kind;
use crate::case::Case;
use crate::stage::Rivals;
use crate::support::{LONG, await_waiters, ms, secs};

pub const CASES: &[Case<Rivals>] = cases![
    an_owner_nests_past_waiters_and_the_last_guard_releases,
    only_the_same_owner_on_the_same_client_nests,
    nesting_never_shortens_the_lease,
    nesting_never_lifts_a_cap,
    a_fixed_lease_is_renewed_only_while_a_nested_guard_needs_that,
    queued_tasks_of_one_owner_are_admitted_together,
    nested_guards_are_lost_together,
];

async fn an_owner_nests_past_waiters_and_the_last_guard_releases(Rivals { a, b, .. }: &Rivals) {
    let owner = Owner::new();
    let outer = a.with_owner(&owner).lock().await.unwrap();
    let waiter = b.wait().await;
    let inner = a.with_owner(&owner.clone()).try_lock().await.unwrap().unwrap();
    assert_eq!(inner.fence(), outer.fence());

    outer.unlock().await.unwrap();
    assert!(inner.is_held() && waiter.is_waiting());
    inner.unlock().await.unwrap();
    assert!(waiter.granted().await.is_held());
}

async fn only_the_same_owner_on_the_same_client_nests(Rivals { a, b, kind, .. }: &Rivals) {
    let owner = Owner::new();
    let _guard = a.with_owner(&owner).lock().await.unwrap();
    assert!(a.is_busy().await);
    assert!(a.with_owner(&Owner::new()).is_busy().await);
    if *kind != Kind::InProcess {
        assert!(b.with_owner(&owner).is_busy().await);
    }
}

async fn nesting_never_shortens_the_lease(Rivals { a, b, .. }: &Rivals) {
    let owned = a.with_owner(&Owner::new());
    let outer = owned.lock().await.unwrap();
    let _inner = owned.with_fixed_lease(ms(50)).lock().await.unwrap();
    sleep(ms(150)).await;
    assert!(outer.valid_until() > Instant::now() + LONG / 2);
    assert!(b.is_busy().await);
}

async fn nesting_never_lifts_a_cap(Rivals { a, b, .. }: &Rivals) {
    let owned = a.with_owner(&Owner::new());
    let outer = owned.with_max_hold(secs(1)).lock().await.unwrap();
    let cap = Instant::now() + secs(1);
    drop(owned.lock().await.unwrap());
    let mut inner = Vec::new();
    for nested in [owned.clone(), owned.with_max_hold(LONG), owned.with_fixed_lease(LONG)] {
        inner.push(nested.lock().await.unwrap());
    }
    let _next = soon("the cap is reached", b.lock()).await.unwrap();
    assert!(inner.iter().chain([&outer]).all(|guard| guard.valid_until() <= cap));
}

async fn a_fixed_lease_is_renewed_only_while_a_nested_guard_needs_that(
    Rivals { a, b, .. }: &Rivals,
) {
    let owned = a.with_lease(ms(1200)).with_owner(&Owner::new());
    let outer = owned.with_fixed_lease(secs(1)).lock().await.unwrap();
    let inner = owned.lock().await.unwrap();
    assert!(b.try_lock_for(ms(1500)).await.unwrap().is_none() && inner.is_held());
    drop(inner);
    let _next = soon("the lease runs out", b.lock()).await.unwrap();
    assert!(!outer.is_held());
}

async fn queued_tasks_of_one_owner_are_admitted_together(Rivals { a, b, .. }: &Rivals) {
    let guard = a.lock().await.unwrap();
    let owned = b.with_owner(&Owner::new());
    let release = async {
        while a.client.inspect(a.name()).await.unwrap().waiters.is_empty() {
            sleep(ms(10)).await;
        }
        guard.unlock().await.unwrap();
    };
    let (first, second, ()) = tokio::join!(owned.lock(), owned.lock(), release);
    let (first, second) = (first.unwrap(), second.unwrap());
    assert!(first.is_held() && second.is_held());
    assert_eq!(first.fence(), second.fence());
    await_waiters(&a.client, &a.name(), 0).await;
}

async fn nested_guards_are_lost_together(Rivals { a, b, .. }: &Rivals) {
    let owned = a.with_lease(secs(2)).with_owner(&Owner::new());
    let outer = owned.lock().await.unwrap();
    let inner = owned.lock().await.unwrap();
    b.client.force_unlock(b.name()).await.unwrap();
    tokio::join!(outer.lost(), inner.lost());
    let fresh = owned.lock().await.unwrap();
    assert!(fresh.fence() > outer.fence(), "a lost hold is not nested into");
    assert!(!outer.is_held() && !inner.is_held());
}
