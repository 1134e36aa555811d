//! A guard of any kind.

use std::time::Duration;

use redlatch::{
    Client, Leadership, Mutex, MutexGuard, OnceGuard, Result, RwLock, RwLockReadGuard,
    RwLockWriteGuard, SemaphorePermit,
};

use crate::open_array;

pub enum Held {
    Mutex(MutexGuard),
    Read(RwLockReadGuard),
    Write(RwLockWriteGuard),
    Permit(SemaphorePermit),
    Leader(Leadership),
    Job(OnceGuard),
}

macro_rules! on_guard {
    ($held:expr, |$guard:ident| $call:expr) => {
        on_guard!($held, |$guard| $call, Held::Permit($guard) => $call)
    };
    ($held:expr, |$guard:ident| $call:expr, $permit:pat => $for_permit:expr) => {
        match $held {
            Held::Mutex($guard) => $call,
            Held::Read($guard) => $call,
            Held::Write($guard) => $call,
            Held::Leader($guard) => $call,
            Held::Job($guard) => $call,
            $permit => $for_permit,
        }
    };
}

impl Held {
    /// `how` is `lock`, `linger`, `read` or `write`.
    pub async fn acquire(client: &Client, how: &str, lock: &str) -> Result<Self> {
        let (mutex, rwlock) = handles(client, lock).await?;
        match how {
            "lock" => mutex.lock().await.map(Self::Mutex),
            "linger" => mutex.with_linger(Duration::from_secs(10)).lock().await.map(Self::Mutex),
            "read" => rwlock.read().await.map(Self::Read),
            "write" => rwlock.write().await.map(Self::Write),
            _ => panic!("unknown way to lock: {how}"),
        }
    }

    pub async fn try_acquire(
        client: &Client,
        how: &str,
        lock: &str,
        wait: Duration,
    ) -> Result<Option<Self>> {
        let (mutex, rwlock) = handles(client, lock).await?;
        Ok(match (how, wait.is_zero()) {
            ("lock", true) => mutex.try_lock().await?.map(Self::Mutex),
            ("read", true) => rwlock.try_read().await?.map(Self::Read),
            ("write", true) => rwlock.try_write().await?.map(Self::Write),
            ("lock", false) => mutex.try_lock_for(wait).await?.map(Self::Mutex),
            ("read", false) => rwlock.try_read_for(wait).await?.map(Self::Read),
            ("write", false) => rwlock.try_write_for(wait).await?.map(Self::Write),
            _ => panic!("unknown way to lock: {how}"),
        })
    }

    pub fn fence(&self) -> i64 {
        on_guard!(self, |guard| guard.fence(), Held::Permit(_) => 0)
    }

    pub async fn extend(&self, lease: Duration) -> Result<()> {
        on_guard!(self, |guard| guard.extend(lease).await)
    }

    pub async fn lost(self) {
        on_guard!(self, |guard| guard.lost().await);
    }

    pub async fn unlock(self) -> Result<()> {
        on_guard!(self, |guard| guard.unlock().await)
    }

    /// Upgrades a reader or downgrades a writer, and says whether that worked.
    pub async fn convert(self) -> Result<(Self, bool)> {
        Ok(match self {
            Self::Write(writer) => (Self::Read(writer.downgrade().await?), true),
            Self::Read(reader) => match reader.try_upgrade().await? {
                Ok(writer) => (Self::Write(writer), true),
                Err(reader) => (Self::Read(reader), false),
            },
            _ => panic!("the lock was not taken with `read` or `write`"),
        })
    }

    pub fn into_mutex(self) -> MutexGuard {
        let Self::Mutex(guard) = self else { panic!("the lock was not taken with `lock`") };
        guard
    }
}

async fn handles(client: &Client, lock: &str) -> Result<(Mutex, RwLock)> {
    Ok(match open_array(client, lock).await? {
        Some((array, key)) => (array.mutex(key), array.rwlock(key)),
        None => (client.mutex(lock), client.rwlock(lock)),
    })
}
