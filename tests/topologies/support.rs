//! What the topics share.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use redlatch::{Client, Error, ErrorKind, MutexGuard, Result};
use testkit::{Server, eventually, eventually_async, soon};
use tokio::task::JoinHandle;

/// The lock that most tests use, and its key.
pub const NAME: &str = "job";
pub const KEY: &str = "lock:job";

/// Short enough to watch it run out, long enough to survive a busy machine.
pub const SHORT_LEASE: Duration = Duration::from_secs(2);
/// Longer than any test.
pub const LONG_LEASE: Duration = Duration::from_secs(120);

#[track_caller]
pub fn assert_fails<T>(result: Result<T>, kind: ErrorKind) -> Error {
    let Err(error) = result else { panic!("expected {kind:?}, but the call succeeded") };
    assert_eq!(error.kind(), kind, "{error}");
    error
}

#[track_caller]
pub fn assert_hides(shown: &impl Debug, secret: &str) {
    assert!(!format!("{shown:?}").contains(secret), "{shown:?}");
}

pub fn has_lock(server: &Server) -> bool {
    server.cmd(&["EXISTS", KEY])
}

/// Waits until a renewal that was sent after this call has been confirmed.
pub fn await_renewal(lease: Duration, valid_until: impl Fn() -> Instant) {
    let unrenewed = Instant::now() + lease;
    eventually("the hold is renewed", || {
        assert!(valid_until() > Instant::now(), "the hold ran out");
        valid_until() > unrenewed
    });
}

pub async fn await_waiter(client: &Client, name: impl AsRef<[u8]>) {
    let queued = async || client.inspect(&name).await.is_ok_and(|lock| !lock.waiters.is_empty());
    eventually_async("the waiter is in line", queued).await;
}

/// One client holds [`NAME`], and another is in line for it.
pub struct Contest {
    pub holder: MutexGuard,
    pub waiter: JoinHandle<Result<MutexGuard>>,
}

impl Contest {
    pub async fn start(holder: &Client, waiter: &Client, lease: Duration) -> Self {
        let guard = holder.mutex(NAME).with_lease(lease).lock().await.unwrap();
        let mutex = waiter.mutex(NAME);
        let contest =
            Self { holder: guard, waiter: tokio::spawn(async move { mutex.lock().await }) };
        await_waiter(holder, NAME).await;
        contest
    }

    /// The server still honours the hold, and its release lets the waiter in.
    pub async fn assert_kept(self) -> MutexGuard {
        self.holder.extend(LONG_LEASE).await.expect("the hold stands");
        assert!(self.holder.is_held());
        assert!(!self.waiter.is_finished(), "the waiter did not wait");
        let fence = self.holder.fence();
        self.holder.unlock().await.unwrap();
        assert_enters(self.waiter, fence).await
    }

    /// The holder hears of its loss without asking, and the waiter gets in.
    pub async fn assert_told(self) {
        soon("the holder is told", self.holder.lost()).await;
        assert!(!self.holder.is_held());
        drop(assert_enters(self.waiter, self.holder.fence()).await);
    }
}

async fn assert_enters(waiter: JoinHandle<Result<MutexGuard>>, last_fence: i64) -> MutexGuard {
    let guard = soon("the waiter gets in", waiter).await.unwrap().unwrap();
    assert!(guard.fence() > last_fence, "{} follows {last_fence}", guard.fence());
    guard
}

/// Takes each of the three primitives with one client, and sees the other kept out and let in.
pub async fn assert_primitives_work(a: &Client, b: &Client) {
    let guard = Contest::start(a, b, LONG_LEASE).await.assert_kept().await;
    guard.unlock().await.unwrap();

    let (ours, theirs) = (a.rwlock("table"), b.rwlock("table"));
    let readers = [ours.read().await.unwrap(), theirs.read().await.unwrap()];
    for reader in readers {
        assert!(ours.try_write().await.unwrap().is_none());
        reader.extend(LONG_LEASE).await.unwrap();
        reader.unlock().await.unwrap();
    }
    let writer = soon("the writer gets in", ours.write()).await.unwrap();
    assert!(theirs.try_read().await.unwrap().is_none());
    writer.unlock().await.unwrap();

    let ours = a.segmented("stock", 16).await.unwrap();
    let theirs = b.segmented("stock", 16).await.unwrap();
    let keys = ["apples", "pears", "plums", "figs"];
    let guard = ours.lock_many(keys).await.unwrap();
    for key in keys {
        assert!(theirs.try_lock(key).await.unwrap().is_none());
    }
    guard.unlock().await.unwrap();
}
