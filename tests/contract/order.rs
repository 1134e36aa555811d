//! First come, first served. A quorum does not keep this order.

use futures_util::FutureExt;
use redlatch::Owner;

use crate::case::Case;
use crate::rwlock::{NAME, wait_to_read, wait_to_write};
use crate::stage::{Rivals, Stage};

pub const CASES: &[Case<Rivals>] = cases![
    clients_enter_in_the_order_they_came,
    tasks_of_one_client_enter_in_the_order_they_came,
    a_try_does_not_jump_the_line,
];

pub const OF_READERS: &[Case<Stage>] = cases![
    a_waiting_writer_holds_back_later_readers,
    a_nested_read_passes_a_waiting_writer,
    a_cancelled_writer_lets_in_the_readers_behind_it,
];

async fn clients_enter_in_the_order_they_came(Rivals { a, b, c, .. }: &Rivals) {
    for (first, second) in [(b, c), (c, b)] {
        let guard = a.lock().await.unwrap();
        let (first, second) = (first.wait().await, second.wait().await);
        guard.unlock().await.unwrap();
        let guard = first.granted().await;
        assert!(second.is_waiting());
        guard.unlock().await.unwrap();
        second.granted().await.unlock().await.unwrap();
    }
}

async fn tasks_of_one_client_enter_in_the_order_they_came(Rivals { a, b, .. }: &Rivals) {
    let guard = a.lock().await.unwrap();
    let mut line: Vec<_> =
        (0..10).map(|_| Box::pin(async { b.lock().await.unwrap().fence() })).collect();
    for waiter in &mut line {
        assert!(waiter.now_or_never().is_none());
    }
    guard.unlock().await.unwrap();
    // Polling back to front shows that a place depends on arrival alone.
    let fences = futures_util::future::join_all(line.into_iter().rev()).await;
    assert!(fences.is_sorted_by(|later, earlier| later > earlier), "{fences:?}");
}

async fn a_try_does_not_jump_the_line(Rivals { a, b, c, .. }: &Rivals) {
    let guard = a.lock().await.unwrap();
    let waiter = b.wait().await;
    guard.unlock().await.unwrap();
    assert!(a.is_busy().await);
    assert!(c.is_busy().await);
    assert!(waiter.granted().await.is_held());
}

async fn a_waiting_writer_holds_back_later_readers(Stage { a, b, c, .. }: &Stage) {
    let early = a.rwlock(NAME).read().await.unwrap();
    let writer = wait_to_write(b).await;
    assert!(c.rwlock(NAME).try_read().await.unwrap().is_none());
    let late = wait_to_read(c).await;

    early.unlock().await.unwrap();
    let written = writer.granted().await;
    assert!(late.is_waiting());
    written.unlock().await.unwrap();
    assert!(late.granted().await.is_held());
}

async fn a_nested_read_passes_a_waiting_writer(Stage { a, b, .. }: &Stage) {
    let lock = a.rwlock(NAME).with_owner(&Owner::new());
    let outer = lock.read().await.unwrap();
    let writer = wait_to_write(b).await;
    let inner = lock.try_read().await.unwrap().unwrap();
    outer.unlock().await.unwrap();
    assert!(inner.is_held() && writer.is_waiting());
    inner.unlock().await.unwrap();
    assert!(writer.granted().await.is_held());
}

async fn a_cancelled_writer_lets_in_the_readers_behind_it(Stage { a, b, c, .. }: &Stage) {
    let early = a.rwlock(NAME).read().await.unwrap();
    let (writer, late) = (wait_to_write(b).await, wait_to_read(c).await);
    writer.cancel().await;
    assert!(late.granted().await.is_held() && early.is_held());
}
