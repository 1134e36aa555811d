//! What all guards have in common.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use crate::error::Result;
use crate::state::Loss;

/// Any guard with a lease, so that a function can take them all. Each guard also has these methods
/// as its own, so they need no import. The trait is sealed.
///
/// ```
/// async fn charge(guard: &impl redlatch::Guard) -> Option<&'static str> {
///     tokio::select! {
///         () = guard.lost() => None,
///         receipt = async { "paid" } => Some(receipt),
///     }
/// }
/// # #[tokio::main] async fn main() -> redlatch::Result<()> {
/// # let client = redlatch::Client::in_process();
/// charge(&client.mutex("order:42").lock().await?).await;
/// charge(&client.semaphore("partner", 8).acquire().await?).await;
/// # Ok(()) }
/// ```
pub trait Guard: Sealed + Debug + Send + Sync + 'static {
    /// As [`MutexGuard::is_held`](crate::MutexGuard::is_held).
    fn is_held(&self) -> bool;

    /// As [`MutexGuard::valid_until`](crate::MutexGuard::valid_until).
    fn valid_until(&self) -> Instant;

    /// As [`MutexGuard::lost`](crate::MutexGuard::lost).
    fn lost(&self) -> impl Future<Output = ()> + Send + 'static + use<Self>;

    /// As [`MutexGuard::loss`](crate::MutexGuard::loss).
    fn loss(&self) -> Option<Loss>;

    /// As [`MutexGuard::extend`](crate::MutexGuard::extend).
    fn extend(&self, lease: Duration) -> impl Future<Output = Result<()>> + Send;

    /// As [`MutexGuard::unlock`](crate::MutexGuard::unlock).
    fn unlock(self) -> impl Future<Output = Result<()>> + Send;
}

/// No other crate can name this.
pub trait Sealed {}

/// Implements [`Guard`] by a type's own methods.
macro_rules! impl_guard {
    ($guard:ident) => {
        impl crate::guard::Sealed for $guard {}

        impl crate::guard::Guard for $guard {
            fn is_held(&self) -> bool {
                Self::is_held(self)
            }

            fn valid_until(&self) -> std::time::Instant {
                Self::valid_until(self)
            }

            fn lost(&self) -> impl Future<Output = ()> + Send + 'static + use<> {
                Self::lost(self)
            }

            fn loss(&self) -> Option<crate::state::Loss> {
                Self::loss(self)
            }

            fn extend(
                &self,
                lease: std::time::Duration,
            ) -> impl Future<Output = crate::error::Result<()>> + Send {
                Self::extend(self, lease)
            }

            fn unlock(self) -> impl Future<Output = crate::error::Result<()>> + Send {
                Self::unlock(self)
            }
        }
    };
}
pub(crate) use impl_guard;

/// The methods of a guard whose first field is a `RawGuard`: those of every such guard, and any of
/// `fence`, `run`, `execute` and `commit` that are named.
macro_rules! guard_methods {
    ($guard:ident $(, $extra:ident)*) => {
        crate::guard::impl_guard!($guard);

        impl $guard {
            /// The name of its lock, without the prefix, as [`inspect`](crate::Client::inspect) takes it.
            pub fn name(&self) -> &[u8] {
                self.0.name()
            }

            /// Whether the lock is known to be held now. It reads the clock and does no I/O, and
            /// once `false` it stays so.
            pub fn is_held(&self) -> bool {
                self.0.is_held()
            }

            /// Until when the lock is known to be held. Each renewal moves it on.
            ///
            /// An `Instant` may stand still while the host is suspended. This call allows for that
            /// and a value that was kept does not, so ask again each time.
            pub fn valid_until(&self) -> std::time::Instant {
                self.0.valid_until()
            }

            /// Completes when this guard no longer holds the lock, because it was lost or released.
            ///
            /// That is by [`valid_until`](Self::valid_until) even if the server is silent, and for
            /// a renewed lease within a third of it if the key is removed.
            pub fn lost(&self) -> impl Future<Output = ()> + Send + 'static + use<> {
                self.0.lost()
            }

            /// Why the lock was lost, or `None` while it [is held](Self::is_held).
            pub fn loss(&self) -> Option<crate::state::Loss> {
                self.0.loss()
            }

            /// Makes the hold last at least `lease` from now, past a fixed lease or a maximum hold
            /// too.
            ///
            /// # Errors
            ///
            /// [`Lost`](crate::ErrorKind::Lost) if the hold is gone. After any other error the
            /// guard is as good as it was.
            ///
            /// # Cancel safety
            ///
            /// The extension may still take effect.
            pub async fn extend(&self, lease: std::time::Duration) -> crate::error::Result<()> {
                self.0.extend(lease).await
            }

            /// Releases the lock as dropping the guard does, and says how that went.
            ///
            /// During an outage this waits for two and a half
            /// [response timeouts](crate::ClientBuilder::response_timeout), 5 s unless set, or for
            /// the outage limit if that is shorter. A drop does not wait, so where a request must
            /// not be held up, drop the guard.
            ///
            /// # Errors
            ///
            /// [`Lost`](crate::ErrorKind::Lost) if the hold was gone before the call, so the work
            /// done under it may have overlapped with another holder's.
            /// [`Unavailable`](crate::ErrorKind::Unavailable) if the server did not answer in that
            /// time; the client then keeps trying in the background.
            ///
            /// # Cancel safety
            ///
            /// The release goes on.
            pub async fn unlock(self) -> crate::error::Result<()> {
                self.0.unlock().await
            }

            #[allow(dead_code, reason = "only a guard with a blocking `run` needs it")]
            pub(crate) fn start_work(&self) -> crate::handle::work::Working {
                self.0.start_work()
            }

            $(guard_methods!(@$extra);)*
        }
    };
    (@fence) => {
        /// The fencing token: above that of every earlier writer of this lock, and below that of
        /// every later one. A reader's may equal the last writer's.
        ///
        /// A process can be paused between any check and the write that follows. A store that
        /// refuses a fence below the highest it has seen is safe from that.
        ///
        /// Fences exceed 2⁵³, so pass them as strings through JSON, JavaScript and Lua.
        pub fn fence(&self) -> i64 {
            self.0.fence
        }
    };
    (@execute) => {
        /// Runs `commands` on the lock's server in one step, if this guard's hold stands there, and
        /// gives a reply for each. So a holder that was paused past its lease changes nothing.
        ///
        /// They run at most once, and never after those of a later guard. On a cluster, their keys
        /// must be in the lock's hash slot. [`Command`](crate::Command) lists what is accepted.
        ///
        /// ```
        /// # #[cfg(feature = "testing")]
        /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
        /// # let client = redlatch::testing::Server::new().client();
        /// use redlatch::Command;
        ///
        /// let guard = client.mutex("stock:7").lock().await?;
        /// let read = guard.execute([Command::new("GET", "stock:7")]).await?;
        /// let stock = read[0].as_int().unwrap_or(0);
        /// guard.commit([Command::new("SET", "stock:7").arg(stock + 10)]).await?;
        /// # Ok(()) }
        /// # #[cfg(not(feature = "testing"))] fn main() {}
        /// ```
        ///
        /// # Errors
        ///
        /// - [`Lost`](crate::ErrorKind::Lost): nothing ran. The hold is gone, or the server may have
        ///   forgotten its earlier commands, or its owner's, in a restart or a failover.
        /// - [`Unavailable`](crate::ErrorKind::Unavailable): they may have run, and the hold has
        ///   ended. Take the lock again and read, to find out.
        /// - [`NotReplicated`](crate::ErrorKind::NotReplicated): too few replicas have them.
        /// - [`Invalid`](crate::ErrorKind::Invalid) before any I/O, and
        ///   [`Unsupported`](crate::ErrorKind::Unsupported) on a quorum or in process.
        /// - A command that fails stops the rest, and does not undo those before it. The error names
        ///   it, and is [`Conflict`](crate::ErrorKind::Conflict) for a key of the wrong type, or else
        ///   [`Refused`](crate::ErrorKind::Refused). The guard is as good as it was.
        ///
        /// # Cancel safety
        ///
        /// The commands may have run, and the hold ends.
        pub async fn execute(
            &self,
            commands: impl IntoIterator<Item = crate::protocol::command::Command>,
        ) -> crate::error::Result<Vec<crate::protocol::value::Value>> {
            self.0.execute(commands).await
        }
    };
    (@commit) => {
        /// As [`execute`](Self::execute), and ends the guard however that goes. If the lock is to be
        /// released, the same round trip does that.
        ///
        /// # Errors
        ///
        /// Those of `execute`.
        ///
        /// # Cancel safety
        ///
        /// The commands may still run, though not after those of a later guard.
        pub async fn commit(
            self,
            commands: impl IntoIterator<Item = crate::protocol::command::Command>,
        ) -> crate::error::Result<Vec<crate::protocol::value::Value>> {
            self.0.commit(commands, crate::protocol::request::Then::Release).await
        }
    };
    (@run) => {
        /// Runs `work` with the fence for as long as the lock is held, and then releases it.
        ///
        /// Work that finishes gives its value even if the release then fails.
        ///
        /// # Errors
        ///
        /// [`Lost`](crate::ErrorKind::Lost) if the lock is lost first. The work is then dropped
        /// where it waits.
        ///
        /// # Cancel safety
        ///
        /// The work is dropped, and then the lock is released.
        pub async fn run<F: Future>(self, work: impl FnOnce(i64) -> F) -> crate::error::Result<F::Output> {
            let fence = self.fence();
            self.0.run(|| work(fence)).await
        }
    };
}
pub(crate) use guard_methods;
