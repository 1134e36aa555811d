//! What the `redlatch` command and the Python package need beyond the API. They are built from the
//! same checkout as the library, so nothing here is stable.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::client::{Client, LockInfo};
use crate::election::Leadership;
use crate::error::Result;
use crate::handle::guard::RawGuard;
pub use crate::handle::work::Working;
use crate::multi::MultiGuard;
use crate::mutex::{LocalGuard, MutexGuard, Ticket};
use crate::once::OnceGuard;
use crate::rwlock::{RwLockReadGuard, RwLockWriteGuard};
pub use crate::segmented::{Assignment, Worker};
use crate::semaphore::SemaphorePermit;
use crate::state::Loss;

/// Lets clients call wakers on their own threads, for a program in which none can block or panic.
pub fn trust_wakers() {
    crate::waker::trust_all();
}

/// [`Segmented::segment_of`](crate::Segmented::segment_of), with no array open.
pub fn segment_of(key: &[u8], count: NonZeroU32) -> u32 {
    crate::segmented::segment_of(key, count.get())
}

/// The name of a ticket's lock, if the ticket is for this client's prefix.
pub fn name_of_ticket(client: &Client, ticket: &Ticket) -> Option<Vec<u8>> {
    let client = &client.options.client;
    Some(client.names.name(&ticket.key(client).ok()?).to_vec())
}

/// What a waiter can learn of its lock, at a cost that hardly grows with the crowd.
#[derive(Debug)]
pub struct Glance {
    /// With the first few holders, and no waiters.
    pub lock: LockInfo,
    /// How many holds it leaves out.
    pub more_holds: usize,
    /// This client's place in the queue, from 1, and the queue's length.
    pub place: Option<(usize, usize)>,
}

/// [`Client::inspect`] for a waiter that shows its progress.
pub async fn glance(client: &Client, name: &[u8]) -> Result<Glance> {
    let key = client.options.client.names.listed(name)?;
    let seen = client.options.client.glance(&key).await?;
    let lock = client.lock_info(&key, &seen);
    Ok(Glance { lock, more_holds: seen.unread_holds, place: seen.place })
}

macro_rules! any_guard {
    ($($variant:ident($guard:ident),)*) => {
        /// A guard of any kind. Its methods are those of [`MutexGuard`]; match on it for the rest.
        #[derive(Debug)]
        #[allow(missing_docs)]
        pub enum AnyGuard { $($variant($guard),)* }

        $(impl From<$guard> for AnyGuard {
            fn from(guard: $guard) -> Self {
                Self::$variant(guard)
            }
        })*
    };
}

any_guard! {
    Mutex(MutexGuard),
    Read(RwLockReadGuard),
    Write(RwLockWriteGuard),
    Permit(SemaphorePermit),
    Leader(Leadership),
    Once(OnceGuard),
    Multi(MultiGuard),
    Local(LocalGuard),
}

macro_rules! each {
    ($guard:expr, $it:ident => $call:expr) => {
        match $guard {
            AnyGuard::Mutex($it) => $call,
            AnyGuard::Read($it) => $call,
            AnyGuard::Write($it) => $call,
            AnyGuard::Permit($it) => $call,
            AnyGuard::Leader($it) => $call,
            AnyGuard::Once($it) => $call,
            AnyGuard::Multi($it) => $call,
            AnyGuard::Local(LocalGuard($it)) => $call,
        }
    };
}

#[allow(missing_docs)]
impl AnyGuard {
    pub fn is_held(&self) -> bool {
        each!(self, it => it.is_held())
    }

    pub fn valid_until(&self) -> Instant {
        each!(self, it => it.valid_until())
    }

    pub fn loss(&self) -> Option<Loss> {
        each!(self, it => it.loss())
    }

    pub fn lost(&self) -> BoxFuture<'static, ()> {
        each!(self, it => it.lost().boxed())
    }

    pub async fn extend(&self, lease: Duration) -> Result<()> {
        each!(self, it => it.extend(lease).await)
    }

    pub async fn unlock(self) -> Result<()> {
        match self {
            Self::Local(_) => Ok(()),
            leased => each!(leased, it => it.unlock().await),
        }
    }

    /// `None` for permits and local holds, which have none, and for many locks, which have several.
    pub fn fence(&self) -> Option<i64> {
        match self {
            Self::Permit(_) | Self::Local(_) | Self::Multi(_) => None,
            single => single.members().first().map(|guard| guard.fence),
        }
    }

    /// The names that it holds, each with its fence if it has one.
    pub fn grants(&self) -> Vec<(&[u8], Option<i64>)> {
        match self {
            Self::Multi(many) => many.fences().map(|(name, fence)| (name, Some(fence))).collect(),
            single => single.members().iter().map(|it| (it.name(), single.fence())).collect(),
        }
    }

    /// Stops the renewals that only this guard needs, and returns how long its lease still lasts,
    /// if it has one. Other guards may keep the hold renewed, so drop this one after that time.
    pub fn stop_renewing(&self) -> Option<Duration> {
        let mut longest = None;
        for member in self.members() {
            let acquisition = &member.acquisition;
            acquisition
                .apply(|lock, guard, cx| longest = longest.max(lock.stop_renewing(guard, cx)));
        }
        longest
    }

    /// Has a shutdown wait for the work that is about to run, as it does for that of `run`.
    pub fn start_work(&self) -> Working {
        RawGuard::start_work_under(self.members())
    }

    fn members(&self) -> &[RawGuard] {
        match self {
            Self::Mutex(MutexGuard(guard))
            | Self::Read(RwLockReadGuard(guard))
            | Self::Write(RwLockWriteGuard(guard))
            | Self::Permit(SemaphorePermit(guard))
            | Self::Leader(Leadership(guard))
            | Self::Local(LocalGuard(guard)) => std::slice::from_ref(guard),
            Self::Once(attempt) => std::slice::from_ref(&attempt.0),
            Self::Multi(many) => &many.members,
        }
    }
}
