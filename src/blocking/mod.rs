//! The whole library for threads that have no runtime.
//!
//! Each type wraps the async one of the same name, and converts to and from it with `into`. Each
//! call blocks the thread where the async one would wait. Types with nothing to wait for, such as
//! [`Ticket`](crate::Ticket) and [`LockInfo`](crate::LockInfo), are shared.
//!
//! ```
//! # let client = redlatch::blocking::Client::in_process();
//! let guard = client.mutex("order:42").lock()?;
//! println!("working under fence {}", guard.fence());
//! guard.unlock()?;
//! # Ok::<_, redlatch::Error>(())
//! ```
//!
//! A thread's work cannot be dropped when its lock is lost, as a future can. So `run` and `lead`
//! pass it the guard, and long work should check that between its steps:
//!
//! ```
//! # let client = redlatch::blocking::Client::in_process();
//! # let mut jobs = vec!["report"];
//! client.election("scheduler").lead("worker-7", |leadership| {
//!     while let Some(job) = jobs.pop() {
//!         println!("starting {job} in term {}", leadership.fence());
//!         if leadership.lost_within(std::time::Duration::from_millis(10)) {
//!             break;
//!         }
//!     }
//! })?;
//! # Ok::<_, redlatch::Error>(())
//! ```

#[macro_use]
mod macros;

mod client;
mod distribute;
mod election;
mod guard;
mod lock;
mod locks;
mod once;
mod semaphore;

pub use client::{Client, ClientBuilder};
pub use distribute::SegmentGuard;
pub use election::{Election, LeaderWatch, Leadership};
pub use guard::Guard;
pub use lock::Lock;
pub use locks::{
    MaybeLocal, MultiGuard, Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard, Segmented,
};
pub use once::{Attempt, Once, OnceGuard};
pub use semaphore::{Semaphore, SemaphorePermit};

use crate::Result;
pub use crate::runtime::block_on;

fn attempt<G, Twin: From<G>>(
    call: impl Future<Output = Result<Option<G>>>,
) -> Result<Option<Twin>> {
    Ok(block_on(call)?.map(Twin::from))
}
