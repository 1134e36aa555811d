//! Looking at locks, and mending them.

use redlatch::{Mode, Owner};

use crate::backend::Kind;
use crate::case::Case;
use crate::rwlock::{NAME, wait_to_read, wait_to_write};
use crate::stage::Stage;
use crate::support::{LONG, secs};

pub const CASES: &[Case<Stage>] = cases![
    a_free_lock_has_nothing_to_show_or_remove,
    a_holder_shows_its_label_request_and_lease,
    waiters_show_in_order,
    force_unlock_removes_every_reader,
    the_list_has_the_held_locks_by_name,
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
