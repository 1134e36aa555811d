//! Distributed locks on Redis that are fair, fenced and safe to cancel.
//!
//! Do not use one where the store can do the job alone: a transaction, a unique constraint or an
//! atomic `DECR` is simpler and has no lease to outlive. Use one when the work spans systems, or
//! is too costly to do twice.
//!
//! ```
//! # #[tokio::main] async fn main() -> redlatch::Result<()> {
//! let client = redlatch::Client::in_process(); // or `Client::connect("redis://…").await?`
//! let guard = client.mutex("order:42").lock().await?;
//! println!("charging under fence {}", guard.fence());
//! guard.unlock().await?; // or drop it
//! # Ok(()) }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | let one process at a time work on a thing | [`Mutex`] |
//! | let many read, or one write | [`RwLock`] |
//! | cover any number of keys with a fixed number of locks | [`Segmented`] |
//! | let a limited number in at once | [`Semaphore`] |
//! | keep one process in charge, with standbys | [`Election`] |
//! | run a job once across a fleet | [`Once`] |
//! | change data in the same Redis, only while holding | [`MutexGuard::commit`] |
//! | take several locks with no deadlock | [`Client::lock_many`] |
//! | take a lock again while holding it | [`Owner`] |
//! | release from another request or process | [`Ticket`] |
//! | lock from a thread with no runtime | [`blocking`] |
//!
//! # Leases and fences
//!
//! A hold is a lease, so that a holder that dies does not keep the lock. The client renews it for
//! as long as the guard lives. A holder that is cut off or paused for longer loses it:
//! [`lost`](MutexGuard::lost) says so, and [`run`](MutexGuard::run) stops the work. No check can
//! stop a write that is already on its way, so the store must check too. For data in the same Redis,
//! [`execute`](MutexGuard::execute) and [`commit`](MutexGuard::commit) have it do that. To any other
//! store, pass the [`fence`](MutexGuard::fence), and have it refuse old ones.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `tls` | `rediss://` URLs, with rustls |
//! | `metrics` | wait and hold times, contention, losses and reconnections, through the `metrics` crate |
//! | `testing` | `testing::Server`, a server in memory for tests of outages, lost leases and several clients |
//! | `cli` | the `redlatch` command |

#![forbid(unsafe_code)]
#![deny(missing_docs, missing_debug_implementations)]

mod backend;
mod background;
pub mod blocking;
mod client;
mod clock;
mod driver;
mod election;
mod error;
mod guard;
mod handle;
mod hint;
#[doc(hidden)]
pub mod internal;
mod limits;
mod lock;
mod multi;
mod mutex;
mod once;
mod owner;
mod protocol;
mod runtime;
mod rwlock;
#[cfg(test)]
mod seeded;
mod segmented;
mod semaphore;
mod state;
mod sync;
mod telemetry;
#[cfg(feature = "testing")]
pub mod testing;
#[cfg(all(test, checkout))]
mod tests;
mod waker;

pub use backend::{Credentials, Health, ServerReport};
pub use client::{Client, ClientBuilder, Holder, LockInfo, Waiter};
pub use election::{Election, Leader, LeaderWatch, Leadership};
pub use error::{Error, ErrorKind, Result};
pub use guard::Guard;
pub use hint::{Hint, Setting};
pub use lock::Lock;
pub use multi::MultiGuard;
pub use mutex::{LocalGuard, MaybeLocal, Mutex, MutexGuard, Ticket};
pub use once::{Attempt, Completion, Once, OnceGuard};
pub use owner::Owner;
pub use protocol::command::Command;
pub use protocol::request::Mode;
pub use protocol::value::Value;
pub use rwlock::{RwLock, RwLockReadGuard, RwLockWriteGuard};
pub use segmented::Segmented;
pub use semaphore::{Semaphore, SemaphorePermit};
pub use state::Loss;

/// Has every Rust sample in the manual compiled.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident = $path:literal,)*) => {$(
            #[doc = include_str!(concat!("../", $path))]
            mod $name {}
        )*};
    }

    pages! {
        readme = "README.md",
        choosing = "docs/choosing.md",
        migrating = "docs/migrating.md",
        safety = "docs/safety.md",
        services = "docs/services.md",
    }
    #[cfg(feature = "testing")]
    pages! { testing = "docs/testing.md", }
    #[cfg(feature = "tls")]
    pages! { topologies = "docs/topologies.md", }
}
