//! Choosing the granularity at run time, through the `Lock` trait.

use redlatch::Lock;

use crate::case::Case;
use crate::stage::Stage;
use crate::support::secs;

pub const CASES: &[Case<Stage>] = cases![
    a_client_has_a_lock_for_each_key,
    an_array_has_a_lock_for_each_segment,
    a_mutex_has_one_lock_for_all_keys,
];

/// Whether a hold on `held` through one client keeps the other client from `wanted`.
async fn blocks(ours: &dyn Lock, theirs: &dyn Lock, held: &str, wanted: &str) -> bool {
    let guard = ours.lock(held.as_bytes()).await.unwrap();
    let blocked = theirs.try_lock(wanted.as_bytes()).await.unwrap().is_none();
    guard.unlock().await.unwrap();
    let next = theirs.try_lock_for(wanted.as_bytes(), secs(10)).await;
    next.unwrap().unwrap().unlock().await.unwrap();
    blocked
}

async fn a_client_has_a_lock_for_each_key(Stage { a, b, .. }: &Stage) {
    assert!(blocks(a, b, "x", "x").await);
    assert!(!blocks(a, b, "x", "y").await);
}

async fn an_array_has_a_lock_for_each_segment(Stage { a, b, .. }: &Stage) {
    let ours = a.segmented("array", 2).await.unwrap();
    let theirs = b.segmented("array", 2).await.unwrap();
    for key in ["p", "q", "r", "s", "t", "u"] {
        let shared = ours.segment_of(key) == ours.segment_of("x");
        assert_eq!(blocks(&ours, &theirs, "x", key).await, shared);
    }
}

async fn a_mutex_has_one_lock_for_all_keys(Stage { a, b, .. }: &Stage) {
    assert!(blocks(&a.mutex("all"), &b.mutex("all"), "x", "y").await);
}
