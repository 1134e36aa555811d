//! Arrays of locks.

use redlatch::ErrorKind;

use crate::case::Case;
use crate::stage::Stage;
use crate::support::failure;

pub const CASES: &[Case<Stage>] = cases![
    keys_contend_only_within_their_segment,
    a_segment_is_one_lock_by_key_and_by_index,
    an_array_shares_nothing_with_other_names,
    the_count_changes_only_by_removing_an_idle_array,
];

const NAME: &str = "accounts";

async fn keys_contend_only_within_their_segment(Stage { a, b, .. }: &Stage) {
    let ours = a.segmented(NAME, 4).await.unwrap();
    let theirs = b.segmented(NAME, 4).await.unwrap();
    assert_eq!(theirs.count(), 4);
    let _guard = ours.lock("0").await.unwrap();
    for key in (0..20).map(|number| number.to_string()) {
        let guard = theirs.try_lock(&key).await.unwrap();
        assert_eq!(guard.is_none(), theirs.segment_of(&key) == ours.segment_of("0"));
    }
}

async fn a_segment_is_one_lock_by_key_and_by_index(Stage { a, b, .. }: &Stage) {
    let ours = a.segmented(NAME, 4).await.unwrap();
    let theirs = b.segmented(NAME, 4).await.unwrap();
    let _reader = ours.rwlock("key").read().await.unwrap();
    let by_index = theirs.segment(theirs.segment_of("key"));
    assert!(by_index.try_read().await.unwrap().is_some());
    assert!(by_index.try_write().await.unwrap().is_none());
    assert!(theirs.mutex("key").try_lock().await.unwrap().is_none());
}

async fn an_array_shares_nothing_with_other_names(Stage { a, b, .. }: &Stage) {
    let _guard = a.segmented(NAME, 1).await.unwrap().lock("key").await.unwrap();
    let other = b.segmented("other", 1).await.unwrap();
    assert!(other.try_lock("key").await.unwrap().is_some());
    assert!(b.mutex(NAME).try_lock().await.unwrap().is_some());
}

async fn the_count_changes_only_by_removing_an_idle_array(Stage { a, b, .. }: &Stage) {
    let array = a.segmented(NAME, 4).await.unwrap();
    assert_eq!(failure(b.segmented(NAME, 8).await), ErrorKind::Conflict);

    let reader = array.segment(3).read().await.unwrap();
    assert_eq!(failure(b.remove_segmented(NAME).await), ErrorKind::Conflict);
    reader.unlock().await.unwrap();

    assert!(b.remove_segmented(NAME).await.unwrap());
    assert!(!b.remove_segmented(NAME).await.unwrap());
    let new = b.segmented(NAME, 8).await.unwrap();
    assert_eq!(new.count(), 8);

    assert_eq!(failure(array.try_lock("key").await), ErrorKind::Conflict);
    assert_eq!(failure(array.segment(0).read().await), ErrorKind::Conflict);
    assert_eq!(failure(array.lock_many(["a", "b"]).await), ErrorKind::Conflict);
    assert!(new.lock("key").await.unwrap().is_held());
}
