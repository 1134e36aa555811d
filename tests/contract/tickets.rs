//! Carrying a hold from one client to another.

use redlatch::{Client, ErrorKind, Owner, Ticket};

use crate::case::Case;
use crate::stage::Stage;
use crate::support::{LONG, Waiting, failure, ms, secs};

pub const CASES: &[Case<Stage>] = cases![
    a_ticket_carries_the_hold_past_waiters,
    a_ticket_is_good_once,
    a_ticket_is_not_renewed,
    a_resumed_hold_is_renewed,
    a_resumed_hold_has_only_its_new_lease,
    a_segment_travels_too,
    a_nested_guard_cannot_detach,
    a_lost_hold_cannot_detach,
    renew_only_lengthens_and_leaves_the_ticket_good,
    release_hands_the_lock_on,
    a_stale_ticket_changes_nothing,
];

pub const ON_A_QUORUM: &[Case<Stage>] = cases![a_ticket_that_only_a_minority_knows_is_lost];

const NAME: &str = "draft";

/// Takes the lock, and gives its fence and a ticket that has been through text.
async fn detached(client: &Client) -> (i64, Ticket) {
    let guard = client.mutex(NAME).lock().await.unwrap();
    let fence = guard.fence();
    let text = guard.detach().await.unwrap().to_string();
    (fence, text.parse().unwrap())
}

async fn a_ticket_carries_the_hold_past_waiters(Stage { a, b, c, .. }: &Stage) {
    let (fence, ticket) = detached(a).await;
    assert!(a.mutex(NAME).try_lock().await.unwrap().is_none());
    let lock = c.mutex(NAME);
    let waiter = Waiting::start(c, NAME, async move { lock.lock().await }).await;

    let resumed = b.resume(&ticket).await.unwrap();
    assert_eq!(resumed.fence(), fence);
    assert!(resumed.is_held() && waiter.is_waiting());
    resumed.unlock().await.unwrap();
    assert!(waiter.granted().await.fence() > fence);
}

async fn a_ticket_is_good_once(Stage { a, b, c, .. }: &Stage) {
    let (_, ticket) = detached(a).await;
    let resumed = b.resume(&ticket).await.unwrap();
    assert_eq!(failure(c.resume(&ticket).await), ErrorKind::Lost);
    assert_eq!(failure(b.resume(&ticket).await), ErrorKind::Lost);

    let next = resumed.detach().await.unwrap();
    assert_eq!(failure(a.resume(&ticket).await), ErrorKind::Lost);
    a.resume(&next).await.unwrap().unlock().await.unwrap();
}

async fn a_resumed_hold_has_only_its_new_lease(Stage { a, b, c, .. }: &Stage) {
    for short in [b.with_fixed_lease(ms(700)), b.with_max_hold(ms(700))] {
        let (_, ticket) = detached(a).await;
        let lock = c.mutex(NAME);
        let waiter = Waiting::start(c, NAME, async move { lock.lock().await }).await;
        let resumed = short.resume(&ticket).await.unwrap();
        let next = waiter.granted().await;
        assert!(!resumed.is_held());
        next.unlock().await.unwrap();
    }
    let _resumed = b.with_lease(secs(5)).resume(&detached(a).await.1).await.unwrap();
    assert!(c.inspect(NAME).await.unwrap().holders[0].lease_left.unwrap() <= secs(5));
}

async fn a_ticket_is_not_renewed(Stage { a, b, c, .. }: &Stage) {
    let (_, ticket) = detached(&a.with_lease(secs(1))).await;
    let next = b.mutex(NAME).lock().await.unwrap();
    assert_eq!(failure(c.resume(&ticket).await), ErrorKind::Lost);
    next.unlock().await.unwrap();
}

async fn a_resumed_hold_is_renewed(Stage { a, b, c, .. }: &Stage) {
    let (_, ticket) = detached(&a.with_lease(ms(1500))).await;
    let resumed = b.with_lease(ms(1500)).resume(&ticket).await.unwrap();
    assert!(c.mutex(NAME).try_lock_for(secs(2)).await.unwrap().is_none());
    resumed.unlock().await.unwrap();
}

async fn a_segment_travels_too(Stage { a, b, .. }: &Stage) {
    let array = a.segmented(NAME, 4).await.unwrap();
    let ticket = array.lock("key").await.unwrap().detach().await.unwrap();
    assert!(array.try_lock("key").await.unwrap().is_none());
    b.resume(&ticket).await.unwrap().unlock().await.unwrap();
    assert!(array.lock("key").await.unwrap().is_held());
}

async fn a_nested_guard_cannot_detach(Stage { a, .. }: &Stage) {
    let lock = a.mutex(NAME).with_owner(&Owner::new());
    let (outer, inner) = (lock.lock().await.unwrap(), lock.lock().await.unwrap());
    assert_eq!(failure(inner.detach().await), ErrorKind::Invalid);
    outer.unlock().await.unwrap();
}

async fn a_lost_hold_cannot_detach(Stage { a, b, .. }: &Stage) {
    let guard = a.mutex(NAME).lock().await.unwrap();
    b.force_unlock(NAME).await.unwrap();
    assert_eq!(failure(guard.detach().await), ErrorKind::Lost);
}

async fn a_ticket_that_only_a_minority_knows_is_lost(stage @ Stage { a, .. }: &Stage) {
    let (_, ticket) = detached(a).await;
    stage.remove_from_a_majority(NAME).await;
    assert_eq!(failure(a.resume(&ticket).await), ErrorKind::Lost);
}

async fn lease_left(client: &Client) -> std::time::Duration {
    client.inspect(NAME).await.unwrap().holders[0].lease_left.unwrap()
}

async fn renew_only_lengthens_and_leaves_the_ticket_good(Stage { a, b, c, .. }: &Stage) {
    let (fence, ticket) = detached(a).await;
    for lease in [LONG * 3, secs(1)] {
        b.renew(&ticket, lease).await.unwrap();
        assert!(lease_left(c).await > LONG * 2);
    }
    assert_eq!(c.resume(&ticket).await.unwrap().fence(), fence);
}

async fn release_hands_the_lock_on(Stage { a, b, c, .. }: &Stage) {
    let (fence, ticket) = detached(a).await;
    let lock = c.mutex(NAME);
    let waiter = Waiting::start(c, NAME, async move { lock.lock().await }).await;
    b.release(&ticket).await.unwrap();
    assert!(waiter.granted().await.fence() > fence);
}

async fn a_stale_ticket_changes_nothing(Stage { a, b, c, .. }: &Stage) {
    let (_, released) = detached(a).await;
    b.release(&released).await.unwrap();
    assert_eq!(failure(b.release(&released).await), ErrorKind::Lost);
    let (_, expired) = detached(&a.with_lease(secs(1))).await;
    let (_, resumed) = detached(b).await;
    let holder = c.resume(&resumed).await.unwrap();
    for ticket in [released, expired, resumed] {
        assert_eq!(failure(a.renew(&ticket, LONG * 3).await), ErrorKind::Lost);
        assert_eq!(failure(a.release(&ticket).await), ErrorKind::Lost);
        assert_eq!(failure(a.resume(&ticket).await), ErrorKind::Lost);
    }
    assert!(lease_left(a).await <= LONG);
    holder.unlock().await.unwrap();
}
