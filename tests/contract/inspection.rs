//! Looking at locks, and mending them.

use std::time::Instant;

use redlatch::{ErrorKind, Mode, Owner};
use testkit::eventually_async;

use crate::backend::Kind;
use crate::case::Case;
use crate::rwlock::{NAME, wait_to_read, wait_to_write};
use crate::stage::Stage;
use crate::support::{LONG, failure, ms, secs};

pub const CASES: &[Case<Stage>] = cases![
    a_free_lock_has_nothing_to_show_or_remove,
    a_holder_shows_its_label_request_and_lease,
    waiters_show_in_order,
    force_unlock_removes_every_reader,
    the_list_has_the_held_locks_by_name,
    a_writer_and_its_waiter_show_their_fence_and_ages,
    a_reader_shows_its_fence_and_age,
    force_unlock_if_removes_only_the_grant_of_that_fence,
];

async fn a_free_lock_has_nothing_to_show_or_remove(Stage { a, .. }: &Stage) {
    let info = a.inspect(NAME).await.unwrap();
    assert_eq!((info.name.as_slice(), info.mode), (NAME.as_bytes(), None));
    assert!(info.holders.is_empty() && info.waiters.is_empty());
    assert!(a.force_unlock(NAME).await.unwrap().is_empty());
    assert!(a.list().await.unwrap().is_empty());
}

async fn a_holder_shows_its_label_request_and_lease(Stage { a, b, .. }: &Stage) {
    let request = "POST /orders: 7 \"é\"\n";
    let lock = a.mutex(NAME).with_owner(&Owner::named(request));
    let _guard = lock.lock().await.unwrap();
    let info = b.inspect(NAME).await.unwrap();
    assert_eq!((info.mode, info.holders.len()), (Some(Mode::Write), 1));
    let holder = &info.holders[0];
    assert_eq!(holder.label.as_deref(), Some("a"));
    assert_eq!(holder.request_id.as_deref(), Some(request));
    assert!((LONG / 2..=LONG).contains(&holder.lease_left.unwrap()));
    assert!(!holder.foreign);
}

async fn waiters_show_in_order(stage @ Stage { a, b, c, .. }: &Stage) {
    let _guard = a.mutex(NAME).lock().await.unwrap();
    let (reader, writer) = (wait_to_read(c).await, wait_to_write(b).await);
    let info = a.inspect(NAME).await.unwrap();
    let line: Vec<_> =
        info.waiters.iter().map(|waiter| (waiter.label.as_str(), waiter.mode)).collect();
    match stage.kind() {
        Kind::InProcess => assert_eq!(line, [("a", Mode::Read), ("a", Mode::Write)]),
        Kind::Quorum => {
            assert!(line.contains(&("c", Mode::Read)) && line.contains(&("b", Mode::Write)))
        }
        _ => assert_eq!(line, [("c", Mode::Read), ("b", Mode::Write)]),
    }
    tokio::join!(reader.cancel(), writer.cancel());
}

async fn force_unlock_removes_every_reader(stage @ Stage { c, .. }: &Stage) {
    let [first, second] = [(&stage.a, "first"), (&stage.b, "second")]
        .map(|(client, id)| client.rwlock(NAME).with_lease(secs(2)).with_owner(&Owner::named(id)));
    let (first, second) = (first.read().await.unwrap(), second.read().await.unwrap());
    let info = c.inspect(NAME).await.unwrap();
    assert_eq!((info.mode, info.holders.len()), (Some(Mode::Read), 2));

    assert_eq!(c.force_unlock(NAME).await.unwrap().len(), 2);
    let _newcomer = c.rwlock(NAME).read().await.unwrap();
    tokio::join!(first.lost(), second.lost());
    assert_eq!(c.inspect(NAME).await.unwrap().holders.len(), 1);
}

async fn the_list_has_the_held_locks_by_name(Stage { a, b, c, .. }: &Stage) {
    let _writer = a.mutex("pear").lock().await.unwrap();
    let _reader = b.rwlock("apple").read().await.unwrap();
    let _segment = b.segmented("fig", 1).await.unwrap().lock("key").await.unwrap();
    a.mutex("freed").lock().await.unwrap().unlock().await.unwrap();

    let list = c.list().await.unwrap();
    let list: Vec<_> =
        list.iter().map(|info| (str::from_utf8(&info.name).unwrap(), info.mode)).collect();
    let (read, write) = (Some(Mode::Read), Some(Mode::Write));
    assert_eq!(list, [("apple", read), ("pear", write), ("~redlatch:segment{0}fig", write)]);
}

async fn a_writer_and_its_waiter_show_their_fence_and_ages(Stage { a, b, c, .. }: &Stage) {
    let start = Instant::now();
    let guard = a.mutex(NAME).lock().await.unwrap();
    let waiter = wait_to_write(b).await;
    for observer in [a, c] {
        eventually_async("both are 300 ms old", async || {
            let info = observer.inspect(NAME).await.unwrap();
            let (holder, waiter) = (&info.holders[0], &info.waiters[0]);
            assert_eq!((holder.fence, holder.weight, waiter.weight), (Some(guard.fence()), 1, 1));
            let ages = [holder.held_for.unwrap(), waiter.waited.unwrap()];
            assert!(ages.iter().all(|&age| age < start.elapsed() + ms(50)), "{ages:?}");
            ages.iter().all(|&age| age > ms(300))
        })
        .await;
    }
    waiter.cancel().await;
}

async fn a_reader_shows_its_fence_and_age(Stage { a, b, .. }: &Stage) {
    let start = Instant::now();
    let reader = a.rwlock(NAME).read().await.unwrap();
    eventually_async("it is 300 ms old", async || {
        let holder = b.inspect(NAME).await.unwrap().holders.remove(0);
        assert_eq!(holder.fence, Some(reader.fence()));
        assert!(holder.held_for < Some(start.elapsed() + ms(50)));
        holder.held_for > Some(ms(300))
    })
    .await;
}

async fn force_unlock_if_removes_only_the_grant_of_that_fence(Stage { a, b, c, .. }: &Stage) {
    let first = a.mutex(NAME).with_fixed_lease(LONG).lock().await.unwrap();
    let old = first.fence();
    first.unlock().await.unwrap();
    assert!(c.force_unlock_if(NAME, old).await.unwrap().is_empty());

    let second = b.mutex(NAME).lock().await.unwrap();
    for fence in [old, 0, -1, i64::MIN, i64::MAX] {
        assert!(c.force_unlock_if(NAME, fence).await.unwrap().is_empty());
    }
    second.extend(LONG * 2).await.unwrap();

    let waiter = wait_to_write(a).await;
    let removed = c.force_unlock_if(NAME, second.fence()).await.unwrap();
    assert_eq!(removed.iter().map(|it| it.fence).collect::<Vec<_>>(), [Some(second.fence())]);
    let third = waiter.granted().await;
    assert!(c.force_unlock_if(NAME, second.fence()).await.unwrap().is_empty());
    let shown = c.inspect(NAME).await.unwrap().holders[0].fence.unwrap();
    assert_eq!(c.force_unlock_if(NAME, shown).await.unwrap().len(), 1);
    assert_eq!(failure(third.unlock().await), ErrorKind::Lost);
}
