//! One face for the three ways to hold a lock alone, so that a test can run on each.

use std::pin::Pin;
use std::time::{Duration, Instant};

use redlatch::{Client, Mutex, MutexGuard, Owner, Result, RwLock, RwLockWriteGuard, Segmented};

use super::Waiting;

const NAME: &str = "subject";
const KEY: &str = "some key";

#[derive(Clone, Copy, Debug)]
pub enum Primitive {
    Mutex,
    WriteLock,
    Segment,
}

impl Primitive {
    pub const ALL: [Self; 3] = [Self::Mutex, Self::WriteLock, Self::Segment];

    pub async fn on(self, client: &Client) -> Exclusive {
        let handle = match self {
            Self::Mutex => Handle::Mutex(client.mutex(NAME)),
            Self::WriteLock => Handle::WriteLock(client.rwlock(NAME)),
            Self::Segment => Handle::Segment(client.segmented(NAME, 16).await.unwrap()),
        };
        let client = client.clone();
        Exclusive { client, handle }
    }
}

#[derive(Clone)]
enum Handle {
    Mutex(Mutex),
    WriteLock(RwLock),
    Segment(Segmented),
}

/// One client's handle on the lock under test.
#[derive(Clone)]
pub struct Exclusive {
    pub client: Client,
    handle: Handle,
}

macro_rules! options {
    ($($option:ident($type:ty)),*) => {$(
        pub fn $option(&self, value: $type) -> Self {
            let handle = match &self.handle {
                Handle::Mutex(lock) => Handle::Mutex(lock.$option(value)),
                Handle::WriteLock(lock) => Handle::WriteLock(lock.$option(value)),
                Handle::Segment(lock) => Handle::Segment(lock.$option(value)),
            };
            Self { client: self.client.clone(), handle }
        }
    )*};
}

impl Exclusive {
    options!(
        with_lease(Duration),
        with_fixed_lease(Duration),
        with_max_hold(Duration),
        with_owner(&Owner)
    );

    /// The name that `inspect` and `force_unlock` know the lock by.
    pub fn name(&self) -> String {
        match &self.handle {
            Handle::Segment(array) => {
                format!("~redlatch:segment{{{}}}{NAME}", array.segment_of(KEY))
            }
            _ => NAME.to_owned(),
        }
    }

    /// The lock's key under the default prefix.
    pub fn key(&self) -> String {
        format!("lock:{}", self.name())
    }

    pub async fn lock(&self) -> Result<Guard> {
        Ok(match &self.handle {
            Handle::Mutex(lock) => Guard::Mutex(lock.lock().await?),
            Handle::WriteLock(lock) => Guard::Write(lock.write().await?),
            Handle::Segment(lock) => Guard::Mutex(lock.lock(KEY).await?),
        })
    }

    pub async fn try_lock(&self) -> Result<Option<Guard>> {
        Ok(match &self.handle {
            Handle::Mutex(lock) => lock.try_lock().await?.map(Guard::Mutex),
            Handle::WriteLock(lock) => lock.try_write().await?.map(Guard::Write),
            Handle::Segment(lock) => lock.try_lock(KEY).await?.map(Guard::Mutex),
        })
    }

    pub async fn try_lock_for(&self, wait: Duration) -> Result<Option<Guard>> {
        Ok(match &self.handle {
            Handle::Mutex(lock) => lock.try_lock_for(wait).await?.map(Guard::Mutex),
            Handle::WriteLock(lock) => lock.try_write_for(wait).await?.map(Guard::Write),
            Handle::Segment(lock) => lock.try_lock_for(KEY, wait).await?.map(Guard::Mutex),
        })
    }

    pub async fn is_busy(&self) -> bool {
        self.try_lock().await.unwrap().is_none()
    }

    /// Joins the line of a busy lock.
    pub async fn wait(&self) -> Waiting<Guard> {
        let lock = self.clone();
        Waiting::start(&self.client, &self.name(), async move { lock.lock().await }).await
    }
}

pub enum Guard {
    Mutex(MutexGuard),
    Write(RwLockWriteGuard),
}

macro_rules! either {
    ($value:expr, $guard:ident => $call:expr) => {
        match $value {
            Guard::Mutex($guard) => $call,
            Guard::Write($guard) => $call,
        }
    };
}

impl Guard {
    pub fn fence(&self) -> i64 {
        either!(self, guard => guard.fence())
    }

    pub fn is_held(&self) -> bool {
        either!(self, guard => guard.is_held())
    }

    pub fn valid_until(&self) -> Instant {
        either!(self, guard => guard.valid_until())
    }

    pub fn lost(&self) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        either!(self, guard => Box::pin(guard.lost()))
    }

    pub async fn extend(&self, lease: Duration) -> Result<()> {
        either!(self, guard => guard.extend(lease).await)
    }

    pub async fn unlock(self) -> Result<()> {
        either!(self, guard => guard.unlock().await)
    }
}
