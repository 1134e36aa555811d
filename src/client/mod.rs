//! The client, from which all locks are made.

mod access;
mod builder;
mod connect;
mod inspect;

use std::time::Duration;

pub use builder::ClientBuilder;
pub use inspect::{Holder, LockInfo, Waiter};

use crate::backend::Health;
use crate::election::Election;
use crate::error::Result;
use crate::handle::options::{HandleOptions, option_methods};
use crate::multi::{self, MultiGuard};
use crate::mutex::{Mutex, MutexGuard, Ticket};
use crate::once::Once;
use crate::rwlock::RwLock;
use crate::segmented::{self, Segmented};
use crate::semaphore::Semaphore;

/// A connection to the servers that keep the locks. Make one for the process, and clone it.
///
/// It has a thread of its own, which renews leases even while the application's runtime is
/// blocked, and it reconnects by itself. It works from any runtime and from none, and outlives
/// the one that made it. A tokio runtime that uses it should have I/O enabled.
///
/// The drop of its last handle or guard, or else the exit of the process, waits up to 500 ms for
/// pending releases. So locks are freed as `main` returns, with a client in a `static` too. No other
/// drop blocks.
///
/// It does not survive a `fork`: in the child its calls give [`Closed`](crate::ErrorKind::Closed),
/// and its guards neither hold nor release anything.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) options: HandleOptions,
}

impl Client {
    /// Connects with the default options: see [`ClientBuilder::connect`].
    pub async fn connect(url: impl AsRef<str>) -> Result<Self> {
        Self::builder().connect(url).await
    }

    /// A client with no server and the default options: see [`ClientBuilder::in_process`].
    pub fn in_process() -> Self {
        Self::builder().in_process()
    }

    /// Starts a client with other options, or for another topology.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    option_methods!(owner);

    /// The mutex of a name: 1 to 4,096 bytes that do not start with `~redlatch:`. With any other,
    /// its calls give [`Invalid`](crate::ErrorKind::Invalid).
    pub fn mutex(&self, name: impl AsRef<[u8]>) -> Mutex {
        Mutex { options: self.options.clone(), key: self.options.client.names.lock(name.as_ref()) }
    }

    /// The reader-writer lock of a name, whose write side is the [`mutex`](Self::mutex) of that
    /// name.
    pub fn rwlock(&self, name: impl AsRef<[u8]>) -> RwLock {
        let Mutex { options, key } = self.mutex(name);
        RwLock { options, key }
    }

    /// The semaphore of a name, with a `limit` of 1 to 1,000,000 permits.
    pub fn semaphore(&self, name: impl AsRef<[u8]>, limit: u32) -> Semaphore {
        Semaphore::new(&self.options, name.as_ref(), limit)
    }

    /// The leader election of a name.
    pub fn election(&self, name: impl AsRef<[u8]>) -> Election {
        Election::new(&self.options, name.as_ref())
    }

    /// The job of a name, which once completed counts as done for `remember`: 1 s to 400 days.
    pub fn once(&self, name: impl AsRef<[u8]>, remember: Duration) -> Once {
        Once::new(&self.options, name.as_ref(), remember)
    }

    /// Opens an array of 1 to 65,536 locks. The first to open it puts the count on record.
    ///
    /// # Errors
    ///
    /// [`Conflict`](crate::ErrorKind::Conflict) if the array has another count, with which the
    /// same key would take another lock.
    pub async fn segmented(&self, name: impl AsRef<[u8]>, count: u32) -> Result<Segmented> {
        segmented::open(&self.options, name.as_ref(), count).await
    }

    /// Removes an array's record, and returns whether it had one.
    ///
    /// To change the count, stop using the array, call this, and open it with the new count. A
    /// handle with the old count then gets `Conflict`, or, if it is used first, puts that count back
    /// on record. This takes 2 s, which is how long a handle trusts the count.
    ///
    /// # Errors
    ///
    /// [`Conflict`](crate::ErrorKind::Conflict) while a segment is held, or if one is taken meanwhile.
    pub async fn remove_segmented(&self, name: impl AsRef<[u8]>) -> Result<bool> {
        segmented::remove(&self.options.client, name.as_ref()).await
    }

    /// Waits for up to 4,096 mutexes, and holds all or none.
    ///
    /// The names may come in any order and may repeat: every caller takes each lock once and in the
    /// same order, so calls that overlap cannot deadlock. If all are free on one server, it takes
    /// one round trip. If one is lost while another is awaited, it is taken again.
    ///
    /// While it waits for one lock, those that it has are renewed. A fixed lease or a maximum hold
    /// counts from when it has them all.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_process();
    /// let accounts = client.lock_many(["account:7", "account:3"]).await?;
    /// assert!(accounts.fence("account:3").is_some());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Mutex::lock`].
    ///
    /// # Cancel safety
    ///
    /// The locks taken so far are released.
    pub fn lock_many<I>(&self, names: I) -> impl Future<Output = Result<MultiGuard>> + Send + use<I>
    where
        I: IntoIterator<Item: AsRef<[u8]>>,
    {
        self.plan(names).lock()
    }

    /// As [`lock_many`](Self::lock_many), but waits as [`Mutex::try_lock_for`] does.
    pub fn try_lock_many_for<I>(
        &self,
        names: I,
        wait: Duration,
    ) -> impl Future<Output = Result<Option<MultiGuard>>> + Send + use<I>
    where
        I: IntoIterator<Item: AsRef<[u8]>>,
    {
        self.plan(names).try_lock_for(wait)
    }

    /// Takes over a [detached](MutexGuard::detach) hold. It keeps its fence, and from now on has
    /// this handle's lease.
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the ticket was used or has expired.
    ///
    /// # Cancel safety
    ///
    /// Either the ticket is still good, or the lock is released.
    pub async fn resume(&self, ticket: &Ticket) -> Result<MutexGuard> {
        ticket.resume(&self.options).await.map(MutexGuard)
    }

    /// Makes a [detached](MutexGuard::detach) hold last at least `lease` from now. It never shortens
    /// the hold, and the ticket stays good.
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the ticket was used or has expired.
    ///
    /// # Cancel safety
    ///
    /// The renewal may still take effect.
    pub async fn renew(&self, ticket: &Ticket, lease: Duration) -> Result<()> {
        ticket.renew(&self.options.client, lease).await
    }

    /// Releases a [detached](MutexGuard::detach) hold, which uses up its ticket.
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the ticket was used or has expired. A request that had
    /// to be sent again gives `Ok`, since the first may have done it.
    ///
    /// # Cancel safety
    ///
    /// The release may still take effect.
    pub async fn release(&self, ticket: &Ticket) -> Result<()> {
        ticket.release(&self.options.client).await
    }

    /// Whether the client can reach its servers, as far as it knows. It does no I/O, so it suits a
    /// readiness probe, or failing fast during an outage.
    pub fn health(&self) -> Health {
        let client = &self.options.client;
        match client.check().and_then(|()| client.driver.check_open()) {
            Ok(()) => client.driver.backend().health(),
            Err(_) => Health::Down,
        }
    }

    /// Marks every live guard of this client lost, lets the work of `run` and `lead` end, releases
    /// the locks, and disconnects. Waiters and later calls get
    /// [`Closed`](crate::ErrorKind::Closed).
    ///
    /// # Errors
    ///
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if some work does not end within the response
    /// timeout, or a release is not confirmed within another. That lock lasts until its lease ends.
    ///
    /// # Cancel safety
    ///
    /// The releases go on.
    pub async fn shutdown(&self) -> Result<()> {
        self.options.client.shutdown().await
    }

    fn plan(&self, names: impl IntoIterator<Item: AsRef<[u8]>>) -> multi::Plan {
        multi::Plan::new(&self.options, names, |name| self.options.client.names.lock(name))
    }
}
