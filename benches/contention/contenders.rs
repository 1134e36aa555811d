//! The locks that are compared, behind one face.
//!
//! Every peer gets one multiplexed connection per client with TCP_NODELAY, which the `redis` crate
//! leaves off, a lease of 30 s, and no limit on its retries. redlatch runs with its defaults.

use std::error::Error;
use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use distkit::lock::{self as dk, LockOptions};
use redis::aio::{ConnectionManager, ConnectionManagerConfig, MultiplexedConnection};
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, IntoConnectionInfo, Script};

use crate::stage::Topology;

pub type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const LEASE: Duration = Duration::from_secs(30);

/// Numbers are retry delays in milliseconds, with `None` for the crate's default.
#[derive(Clone, Copy)]
pub enum Contender {
    Redlatch(Topology),
    /// redlatch with `turn(ZERO)`.
    NoTurns,
    /// redlatch's lock array of this size.
    Segments(u32),
    /// `SET NX PX`, and a compare-and-delete script.
    Plain(u64),
    Rslock(Topology, Option<u64>),
    Distkit(Option<u64>),
    /// distkit's waiting calls sleep until a timer tick before their first try. This one calls
    /// `try_lock` first, and then retries every millisecond.
    DistkitEager,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Mutex,
    Read,
    Write,
}

impl Contender {
    pub fn is_peer(self) -> bool {
        !matches!(self, Self::Redlatch(_) | Self::NoTurns | Self::Segments(_))
    }

    pub fn topology(self) -> Topology {
        match self {
            Self::Redlatch(topology) | Self::Rslock(topology, _) => topology,
            _ => Topology::Single,
        }
    }

    /// Whether this command comes from the client: the server also counts those of scripts.
    pub fn sends(self, command: &str, on_mutex: bool) -> bool {
        match command {
            "eval" | "evalsha" | "wait" | "subscribe" | "ssubscribe" => true,
            "set" => self.is_peer() && on_mutex,
            _ => false,
        }
    }

    pub async fn connect(self, urls: &[String]) -> Result<Client> {
        let (builder, url) = (redlatch::Client::builder(), &urls[0]);
        Ok(match self {
            Self::Redlatch(topology) => Client::Redlatch(match topology {
                Topology::Single => builder.connect(url).await?,
                Topology::Cluster => builder.connect_cluster(urls).await?,
                Topology::Quorum => builder.connect_quorum(urls).await?,
                Topology::Replicated => builder.min_replicas(1).connect(url).await?,
            }),
            Self::NoTurns => Client::Redlatch(builder.turn(Duration::ZERO).connect(url).await?),
            Self::Segments(count) => {
                let client = builder.connect(url).await?;
                Client::Segmented(client.segmented(format!("array-{count}"), count).await?)
            }
            Self::Plain(retry) => {
                let config = AsyncConnectionConfig::new().set_response_timeout(None);
                let redis = redis_client(url)?;
                let connection =
                    redis.get_multiplexed_async_connection_with_config(&config).await?;
                Client::Plain(connection, Duration::from_millis(retry))
            }
            Self::Rslock(_, retry) => {
                let clients = urls.iter().map(|url| redis_client(url));
                let mut manager =
                    rslock::LockManager::from_clients(clients.collect::<Result<_>>()?);
                if let Some(retry) = retry {
                    manager.set_retry(u32::MAX, Duration::from_millis(retry));
                }
                Client::Rslock(manager)
            }
            Self::Distkit(retry) => Client::Distkit(Distkit::connect(url, retry, false).await?),
            Self::DistkitEager => Client::Distkit(Distkit::connect(url, Some(1), true).await?),
        })
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Redlatch(Topology::Single) => write!(f, "redlatch"),
            Self::Redlatch(Topology::Cluster) => write!(f, "redlatch, Cluster"),
            Self::Redlatch(Topology::Quorum) => write!(f, "redlatch, quorum of 5"),
            Self::Redlatch(Topology::Replicated) => write!(f, "redlatch, min_replicas(1)"),
            Self::NoTurns => write!(f, "redlatch, turn(ZERO)"),
            Self::Segments(1) => write!(f, "redlatch, 1 segment"),
            Self::Segments(count) => write!(f, "redlatch, {count} segments"),
            Self::Plain(retry) => write!(f, "SET NX, retry {retry} ms"),
            Self::Rslock(_, None) => write!(f, "rslock"),
            Self::Rslock(_, Some(retry)) => write!(f, "rslock, retry {retry} ms"),
            Self::Distkit(None) => write!(f, "distkit"),
            Self::Distkit(Some(retry)) => write!(f, "distkit, retry {retry} ms"),
            Self::DistkitEager => write!(f, "distkit, try first"),
        }
    }
}

fn redis_client(url: &str) -> Result<redis::Client> {
    let tcp = TcpSettings::default().set_nodelay(true);
    Ok(redis::Client::open(url.into_connection_info()?.set_tcp_settings(tcp))?)
}

#[derive(Clone)]
pub enum Client {
    Redlatch(redlatch::Client),
    Segmented(redlatch::Segmented),
    Plain(MultiplexedConnection, Duration),
    Rslock(rslock::LockManager),
    Distkit(Distkit),
}

impl Client {
    /// Every contender makes its lock object anew for each acquisition.
    pub async fn lock(&self, name: &str, access: Access) -> Result<Guard> {
        Ok(match self {
            Self::Redlatch(client) => match access {
                Access::Mutex => Guard::Mutex(client.mutex(name).lock().await?),
                Access::Read => Guard::Read(client.rwlock(name).read().await?),
                Access::Write => Guard::Write(client.rwlock(name).write().await?),
            },
            Self::Segmented(array) => Guard::Mutex(array.lock(name).await?),
            Self::Plain(connection, retry) => plain_lock(connection.clone(), name, *retry).await?,
            Self::Rslock(manager) => Guard::Rslock(manager.acquire(name, LEASE).await?),
            Self::Distkit(distkit) => distkit.lock(name, access).await?,
        })
    }
}

async fn plain_lock(
    mut connection: MultiplexedConnection,
    name: &str,
    retry: Duration,
) -> Result<Guard> {
    let token = fastrand::u128(..).to_le_bytes();
    let mut set = redis::cmd("SET");
    set.arg(name).arg(&token).arg("NX").arg("PX").arg(LEASE.as_millis() as u64);
    while !set.query_async::<bool>(&mut connection).await? {
        tokio::time::sleep(retry).await;
    }
    Ok(Guard::Plain(connection, name.to_owned(), token))
}

static PLAIN_UNLOCK: LazyLock<Script> = LazyLock::new(|| {
    Script::new("if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end")
});

#[derive(Clone)]
pub struct Distkit {
    connection: ConnectionManager,
    retry: Option<Duration>,
    eager: bool,
}

impl Distkit {
    async fn connect(url: &str, retry: Option<u64>, eager: bool) -> Result<Self> {
        let config = ConnectionManagerConfig::new().set_response_timeout(None);
        let connection = ConnectionManager::new_with_config(redis_client(url)?, config).await?;
        Ok(Self { connection, retry: retry.map(Duration::from_millis), eager })
    }

    /// A lock object is one owner to distkit, so tasks that shared one would not exclude each
    /// other.
    async fn lock(&self, name: &str, access: Access) -> Result<Guard> {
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
        })
    }
}

pub enum Guard {
    Mutex(redlatch::MutexGuard),
    Read(redlatch::RwLockReadGuard),
    Write(redlatch::RwLockWriteGuard),
    Plain(MultiplexedConnection, String, [u8; 16]),
    Rslock(rslock::LockGuard),
    DistkitMutex(dk::MutexGuard),
    DistkitRead(dk::RwLockReadGuard),
    DistkitWrite(dk::RwLockWriteGuard),
}

impl Guard {
    pub async fn unlock(self) -> Result<()> {
        match self {
            Self::Mutex(guard) => guard.unlock().await?,
            Self::Read(guard) => guard.unlock().await?,
            Self::Write(guard) => guard.unlock().await?,
            Self::Plain(mut connection, name, token) => {
                PLAIN_UNLOCK.key(name).arg(&token).invoke_async::<()>(&mut connection).await?;
            }
            Self::Rslock(guard) => guard.release().await,
            Self::DistkitMutex(guard) => _ = guard.release().await?,
            Self::DistkitRead(guard) => _ = guard.release().await?,
            Self::DistkitWrite(guard) => _ = guard.release().await?,
        }
        Ok(())
    }
}
