//! The well-known recipes for a lock, called straight through the `redis` crate.

use std::sync::LazyLock;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, IntoConnectionInfo, RedisResult, Script};

const LEASE_MILLIS: u64 = 30_000;

static FENCED_LOCK: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local time, last = redis.call('TIME'), redis.call('GET', KEYS[2])
         local fence = math.max(time[1] * 1000000 + time[2], (tonumber(last) or 0) + 1)
         if not redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2]) then return 0 end
         redis.call('SET', KEYS[2], string.format('%.0f', fence))
         return fence",
    )
});

static UNLOCK: LazyLock<Script> = LazyLock::new(|| {
    Script::new("if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end")
});

/// With TCP_NODELAY, which the `redis` crate leaves off.
pub fn redis_client(url: &str) -> RedisResult<redis::Client> {
    let tcp = TcpSettings::default().set_nodelay(true);
    redis::Client::open(url.into_connection_info()?.set_tcp_settings(tcp))
}

pub async fn connect(url: &str) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    redis_client(url)?.get_multiplexed_async_connection_with_config(&config).await
}

#[derive(Clone, Copy, PartialEq)]
pub enum Grant {
    /// `SET NX PX`.
    Plain,
    /// The least that a fence takes: a script that also reads the clock, and raises a counter.
    Fenced,
}

/// One acquisition.
pub struct Claim {
    connection: MultiplexedConnection,
    name: String,
    token: [u8; 16],
}

impl Claim {
    pub fn new(connection: &MultiplexedConnection, name: &str) -> Self {
        let token = fastrand::u128(..).to_le_bytes();
        Self { connection: connection.clone(), name: name.to_owned(), token }
    }

    pub async fn try_lock(&mut self, grant: Grant) -> RedisResult<bool> {
        let Self { connection, name, token } = self;
        if grant == Grant::Fenced {
            let mut call = FENCED_LOCK.key(&*name);
            return call.key("fence").arg(&*token).arg(LEASE_MILLIS).invoke_async(connection).await;
        }
        let mut set = redis::cmd("SET");
        set.arg(&*name).arg(&*token).arg("NX").arg("PX").arg(LEASE_MILLIS);
        set.query_async(connection).await
    }

    pub async fn unlock(mut self) -> RedisResult<()> {
        UNLOCK.key(&self.name).arg(&self.token).invoke_async(&mut self.connection).await
    }
}
