//! Readers and writers.

use redlatch::{Client, ErrorKind, Owner, RwLockReadGuard, RwLockWriteGuard};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::backend::Kind;
use crate::case::Case;
use crate::stage::Stage;
use crate::support::{Waiting, failure, ms, secs, within};

pub const CASES: &[Case<Stage>] = cases![
    readers_share_and_the_last_one_out_admits_a_writer,
    a_mutex_is_the_write_side,
    waiting_readers_enter_together,
    a_read_fence_lies_between_those_of_the_writers,
    each_reader_has_its_own_lease,
    a_long_share_that_left_does_not_delay_the_writer,
    a_reader_can_extend_its_share,
    a_racing_reader_and_writer_never_both_win,
    two_futures_of_one_task_exclude_each_other,
    overlapping_readers_do_not_starve_a_writer,
    a_read_nests_inside_a_write,
    a_write_inside_a_read_is_a_deadlock,
];

pub const NAME: &str = "catalog";

pub async fn wait_to_read(client: &Client) -> Waiting<RwLockReadGuard> {
    let lock = client.rwlock(NAME);
    Waiting::start(client, NAME, async move { lock.read().await }).await
}

pub async fn wait_to_write(client: &Client) -> Waiting<RwLockWriteGuard> {
    let lock = client.rwlock(NAME);
    Waiting::start(client, NAME, async move { lock.write().await }).await
}

async fn readers_share_and_the_last_one_out_admits_a_writer(stage: &Stage) {
    let [a, b, c] = stage.each(|client| client.rwlock(NAME));
    let first = a.read().await.unwrap();
    let second = a.try_read().await.unwrap().unwrap();
    let third = b.try_read_for(secs(10)).await.unwrap().unwrap();
    for reader in [first, third, second] {
        assert!(c.try_write().await.unwrap().is_none());
        reader.unlock().await.unwrap();
    }
    assert!(c.write().await.unwrap().is_held());
}

async fn a_mutex_is_the_write_side(Stage { a, b, .. }: &Stage) {
    let guard = a.mutex(NAME).lock().await.unwrap();
    assert!(b.rwlock(NAME).try_write().await.unwrap().is_none());
    assert!(b.rwlock(NAME).try_read().await.unwrap().is_none());
    assert!(b.rwlock(NAME).try_read_for(secs(1)).await.unwrap().is_none());
    guard.unlock().await.unwrap();

    let _reader = b.rwlock(NAME).read().await.unwrap();
    assert!(a.mutex(NAME).try_lock().await.unwrap().is_none());
}

async fn waiting_readers_enter_together(Stage { a, b, c, .. }: &Stage) {
    let writer = a.rwlock(NAME).write().await.unwrap();
    let (first, second) = (wait_to_read(b).await, wait_to_read(c).await);
    writer.unlock().await.unwrap();
    let (first, second) = (first.granted().await, second.granted().await);
    assert!(first.is_held() && second.is_held());
}

async fn a_read_fence_lies_between_those_of_the_writers(stage: &Stage) {
    let [a, b, c] = stage.each(|client| client.rwlock(NAME));
    let earlier = a.write().await.unwrap().fence();
    let readers = [a.read().await.unwrap(), b.read().await.unwrap()];
    let fences = readers.map(|reader| reader.fence());
    let later = c.write().await.unwrap().fence();
    assert!(fences.iter().all(|fence| (earlier..later).contains(fence)));
}

async fn each_reader_has_its_own_lease(stage: &Stage) {
    let [a, b, c] = stage.each(|client| client.rwlock(NAME));
    let renewed = a.with_lease(ms(1500)).read().await.unwrap();
    let fixed = b.with_fixed_lease(secs(1)).read().await.unwrap();
    assert!(c.try_write_for(secs(2)).await.unwrap().is_none());
    assert!(renewed.is_held() && !fixed.is_held());
    assert_eq!(failure(fixed.unlock().await), ErrorKind::Lost);
    renewed.unlock().await.unwrap();
    assert!(c.write().await.unwrap().is_held());
}

async fn a_long_share_that_left_does_not_delay_the_writer(stage: &Stage) {
    let [a, b, c] = stage.each(|client| client.rwlock(NAME));
    let long = a.read().await.unwrap();
    let brief = b.with_fixed_lease(secs(1)).read().await.unwrap();
    long.unlock().await.unwrap();
    let _writer = within(secs(5), "the brief share lapses", c.write()).await.unwrap();
    assert!(!brief.is_held());
}

async fn a_reader_can_extend_its_share(stage: &Stage) {
    let [a, b, _] = stage.each(|client| client.rwlock(NAME));
    let reader = a.with_fixed_lease(secs(1)).read().await.unwrap();
    reader.extend(secs(100)).await.unwrap();
    assert!(b.try_write_for(ms(1200)).await.unwrap().is_none());
    reader.unlock().await.unwrap();
}

async fn a_racing_reader_and_writer_never_both_win(stage: &Stage) {
    let [a, b, _] = stage.each(|client| client.rwlock(NAME));
    for _ in 0..200 {
        let (reader, writer) = tokio::join!(a.try_read(), b.try_write());
        let (reader, writer) = (reader.unwrap(), writer.unwrap());
        assert!(reader.is_none() || writer.is_none());
        // A quorum can be split between the two.
        assert!(reader.is_some() || writer.is_some() || stage.kind() == Kind::Quorum);
        if let Some(reader) = reader {
            reader.unlock().await.unwrap();
        }
        if let Some(writer) = writer {
            writer.unlock().await.unwrap();
        }
    }
}

async fn two_futures_of_one_task_exclude_each_other(Stage { a, .. }: &Stage) {
    let lock = a.rwlock(NAME);
    let (first, second) = tokio::join!(lock.try_write(), lock.try_write());
    assert_ne!(first.unwrap().is_some(), second.unwrap().is_some());
}

async fn overlapping_readers_do_not_starve_a_writer(Stage { a, b, c, .. }: &Stage) {
    let mut readers = JoinSet::new();
    for (client, pause) in [(a, 11), (a, 17), (b, 13), (b, 19)] {
        let lock = client.rwlock(NAME);
        let mut share = lock.read().await.unwrap();
        readers.spawn(async move {
            while share.is_held() {
                sleep(ms(pause)).await;
                drop(share);
                share = lock.read().await.unwrap();
            }
        });
    }
    for _ in 0..5 {
        within(secs(5), "the writer enters", c.rwlock(NAME).write())
            .await
            .unwrap()
            .unlock()
            .await
            .unwrap();
    }
    assert!(readers.try_join_next().is_none(), "the readers still run");
}

async fn a_read_nests_inside_a_write(Stage { a, b, .. }: &Stage) {
    let lock = a.rwlock(NAME).with_owner(&Owner::new());
    let writer = lock.write().await.unwrap();
    let reader = lock.try_read().await.unwrap().unwrap();
    assert_eq!(reader.fence(), writer.fence());
    writer.unlock().await.unwrap();
    assert!(reader.is_held());
    assert!(b.rwlock(NAME).try_write().await.unwrap().is_none());
}

async fn a_write_inside_a_read_is_a_deadlock(Stage { a, .. }: &Stage) {
    let lock = a.rwlock(NAME).with_owner(&Owner::new());
    let reader = lock.read().await.unwrap();
    assert_eq!(failure(lock.write().await), ErrorKind::Deadlock);
    assert_eq!(failure(lock.try_write().await), ErrorKind::Deadlock);
    reader.unlock().await.unwrap();
}
