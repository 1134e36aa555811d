//! The Rust locks that redlatch is compared with.
//!
//! Every peer gets one multiplexed connection per client with TCP_NODELAY, which the `redis` crate
//! leaves off, a lease of 30 s, and no limit on its retries.

use std::sync::Arc;
use std::time::Duration;

use ahash::HashMap;
use distkit::lock::{self as dk, LockOptions};
use redis::aio::{ConnectionManager, ConnectionManagerConfig, MultiplexedConnection};
use tokio::sync::{Mutex, RwLock, Semaphore};

use crate::Result;
use crate::clients::{Access, Guard};
use crate::recipe::{self, Claim, Grant, redis_client};

pub const LEASE: Duration = Duration::from_secs(30);

pub fn rslock(urls: &[String], retry: Option<u64>) -> Result<rslock::LockManager> {
    let clients = urls.iter().map(|url| redis_client(url));
    let mut manager =
        rslock::LockManager::from_clients(clients.collect::<redis::RedisResult<_>>()?);
    if let Some(retry) = retry {
        manager.set_retry(u32::MAX, Duration::from_millis(retry));
    }
    Ok(manager)
}

/// tokio's locks, by name.
#[derive(Default)]
pub struct LocalLocks {
    mutexes: Table<Mutex<()>>,
    rwlocks: Table<RwLock<()>>,
    semaphores: Table<Semaphore>,
}

type Table<T> = parking_lot::Mutex<HashMap<String, Arc<T>>>;

fn find<T>(table: &Table<T>, name: &str, create: impl FnOnce() -> T) -> Arc<T> {
    let mut table = table.lock();
    let known = table.get(name).cloned();
    known.unwrap_or_else(|| table.entry(name.to_owned()).or_insert(Arc::new(create())).clone())
}

impl LocalLocks {
    pub async fn lock(&self, name: &str, access: Access) -> Result<Guard> {
        let rwlock = || find(&self.rwlocks, name, RwLock::default);
        Ok(Guard::Local(match access {
            Access::Mutex => Box::new(find(&self.mutexes, name, Mutex::default).lock_owned().await),
            Access::Read => Box::new(rwlock().read_owned().await),
            Access::Write => Box::new(rwlock().write_owned().await),
            Access::Permit(limit) => {
                let semaphore = find(&self.semaphores, name, || Semaphore::new(limit as usize));
                Box::new(semaphore.acquire_owned().await?)
            }
        }))
    }
}

/// A recipe's grant in a loop, and a compare-and-delete script.
#[derive(Clone)]
pub struct Recipe {
    connection: MultiplexedConnection,
    grant: Grant,
    retry: Duration,
    /// Lets only one of the client's tasks poll for each name.
    gates: Option<Arc<LocalLocks>>,
}

pub struct RecipeGuard {
    claim: Claim,
    _gate: Option<Box<Guard>>,
}

impl Recipe {
    pub async fn connect(url: &str, grant: Grant, retry: u64, is_gated: bool) -> Result<Self> {
        let (connection, retry) = (recipe::connect(url).await?, Duration::from_millis(retry));
        Ok(Self { connection, grant, retry, gates: is_gated.then(Arc::default) })
    }

    pub async fn lock(&self, name: &str) -> Result<RecipeGuard> {
        let _gate = match &self.gates {
            Some(gates) => Some(Box::new(gates.lock(name, Access::Mutex).await?)),
            None => None,
        };
        let mut claim = Claim::new(&self.connection, name);
        while !claim.try_lock(self.grant).await? {
            tokio::time::sleep(self.retry).await;
        }
        Ok(RecipeGuard { claim, _gate })
    }
}

impl RecipeGuard {
    pub async fn unlock(self) -> Result<()> {
        Ok(self.claim.unlock().await?)
    }
}

#[derive(Clone)]
pub struct Distkit {
    connection: ConnectionManager,
    retry: Option<Duration>,
    eager: bool,
}

impl Distkit {
    pub async fn connect(url: &str, retry: Option<u64>, eager: bool) -> Result<Self> {
        let config = ConnectionManagerConfig::new().set_response_timeout(None);
        let connection = ConnectionManager::new_with_config(redis_client(url)?, config).await?;
        Ok(Self { connection, retry: retry.map(Duration::from_millis), eager })
    }

    /// A lock object is one owner to distkit, so tasks that shared one would not exclude each
    /// other.
    pub async fn lock(&self, name: &str, access: Access) -> Result<Guard> {
        let mut options = LockOptions::new(name.to_owned().try_into()?, self.connection.clone());
        options.retry_interval = self.retry.unwrap_or(options.retry_interval);
        macro_rules! acquire {
            ($type:ty, $try:ident, $wait:ident) => {{
                let lock = <$type>::new(options);
                let early = if self.eager { lock.$try().await.ok() } else { None };
                match early {
                    Some(guard) => guard,
                    None => lock.$wait().await?,
                }
            }};
        }
        Ok(match access {
            Access::Mutex => Guard::DistkitMutex(acquire!(dk::Mutex, try_lock, lock)),
            Access::Read => Guard::DistkitRead(acquire!(dk::RwLock, try_read, read)),
            Access::Write => Guard::DistkitWrite(acquire!(dk::RwLock, try_write, write)),
            Access::Permit(_) => return Err("distkit has no semaphore".into()),
        })
    }
}
