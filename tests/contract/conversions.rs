//! From writing to reading and back, with no gap.

use redlatch::{ErrorKind, Owner};

use crate::case::Case;
use crate::rwlock::{NAME, wait_to_read, wait_to_write};
use crate::stage::Stage;
use crate::support::{failure, ms, secs};

pub const CASES: &[Case<Stage>] = cases![
    a_downgrade_leaves_no_gap_for_a_writer,
    a_downgrade_admits_waiting_readers,
    a_downgraded_guard_is_known_by_its_fence,
    a_sole_reader_upgrades_ahead_of_a_waiting_writer,
    two_readers_that_upgrade_at_once_both_keep_reading,
    a_converted_hold_is_still_renewed,
    a_nested_guard_cannot_convert,
    a_lost_hold_cannot_convert,
];

pub const ON_A_QUORUM: &[Case<Stage>] = cases![conversions_are_unsupported];

async fn a_downgrade_leaves_no_gap_for_a_writer(Stage { a, b, .. }: &Stage) {
    let writer = a.rwlock(NAME).write().await.unwrap();
    let (written, rival) = (writer.fence(), wait_to_write(b).await);
    let reader = writer.downgrade().await.unwrap();
    let read = reader.fence();
    assert!(reader.is_held() && rival.is_waiting());
    reader.unlock().await.unwrap();
    assert!((written..rival.granted().await.fence()).contains(&read));
}

async fn a_downgrade_admits_waiting_readers(Stage { a, b, .. }: &Stage) {
    let writer = a.rwlock(NAME).write().await.unwrap();
    let waiter = wait_to_read(b).await;
    let reader = writer.downgrade().await.unwrap();
    assert!(waiter.granted().await.is_held() && reader.is_held());
}

async fn a_downgraded_guard_is_known_by_its_fence(Stage { a, b, c, .. }: &Stage) {
    for operator in [a, c] {
        let reader = a.rwlock(NAME).write().await.unwrap().downgrade().await.unwrap();
        let fence = reader.fence();
        assert!(operator.force_unlock_if(NAME, fence / 2).await.unwrap().is_empty());
        assert_eq!(operator.force_unlock_if(NAME, fence).await.unwrap().len(), 1);
        assert_eq!(failure(reader.unlock().await), ErrorKind::Lost);

        let later = b.rwlock(NAME).read().await.unwrap();
        assert!(operator.force_unlock_if(NAME, fence).await.unwrap().is_empty());
        later.unlock().await.unwrap();
    }
}

async fn a_sole_reader_upgrades_ahead_of_a_waiting_writer(Stage { a, b, c, .. }: &Stage) {
    let reader = a.rwlock(NAME).read().await.unwrap();
    let (read, rival) = (reader.fence(), wait_to_write(b).await);
    let writer = reader.try_upgrade().await.unwrap().unwrap();
    let written = writer.fence();
    assert!(written > read && rival.is_waiting());
    assert!(c.rwlock(NAME).try_read().await.unwrap().is_none());
    writer.unlock().await.unwrap();
    assert!(rival.granted().await.fence() > written);
}

async fn two_readers_that_upgrade_at_once_both_keep_reading(Stage { a, b, .. }: &Stage) {
    for other in [b, a] {
        let first = a.rwlock(NAME).read().await.unwrap();
        let second = other.rwlock(NAME).read().await.unwrap();
        let (first, second) = tokio::join!(first.try_upgrade(), second.try_upgrade());
        let (first, second) = (first.unwrap().unwrap_err(), second.unwrap().unwrap_err());
        assert!(first.is_held() && second.is_held());

        second.unlock().await.unwrap();
        let writer = first.try_upgrade().await.unwrap().unwrap();
        writer.unlock().await.unwrap();
    }
}

async fn a_converted_hold_is_still_renewed(stage: &Stage) {
    let [a, b, _] = stage.each(|client| client.rwlock(NAME).with_lease(ms(1500)));
    let reader = a.write().await.unwrap().downgrade().await.unwrap();
    assert!(b.try_write_for(secs(2)).await.unwrap().is_none());
    let writer = reader.try_upgrade().await.unwrap().unwrap();
    assert!(b.try_read_for(secs(2)).await.unwrap().is_none());
    writer.unlock().await.unwrap();
}

async fn a_nested_guard_cannot_convert(Stage { a, .. }: &Stage) {
    let lock = a.rwlock(NAME).with_owner(&Owner::new());
    let (outer, inner) = (lock.write().await.unwrap(), lock.write().await.unwrap());
    assert_eq!(failure(inner.downgrade().await), ErrorKind::Invalid);

    let outer = outer.downgrade().await.unwrap();
    let inner = lock.read().await.unwrap();
    assert!(inner.try_upgrade().await.unwrap().unwrap_err().is_held());
    outer.unlock().await.unwrap();
}

async fn a_lost_hold_cannot_convert(Stage { a, b, .. }: &Stage) {
    let writer = a.rwlock(NAME).write().await.unwrap();
    b.force_unlock(NAME).await.unwrap();
    assert_eq!(failure(writer.downgrade().await), ErrorKind::Lost);

    let reader = a.rwlock(NAME).read().await.unwrap();
    b.force_unlock(NAME).await.unwrap();
    assert_eq!(failure(reader.try_upgrade().await), ErrorKind::Lost);
}

async fn conversions_are_unsupported(Stage { a, .. }: &Stage) {
    let writer = a.rwlock(NAME).write().await.unwrap();
    assert_eq!(failure(writer.downgrade().await), ErrorKind::Unsupported);
    let reader = a.rwlock(NAME).read().await.unwrap();
    assert_eq!(failure(reader.try_upgrade().await), ErrorKind::Unsupported);
}
