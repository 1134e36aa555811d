//! The resource that the locks protect: a fenced counter for each, on a server that no fault hits.

use std::sync::LazyLock;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Script};

use crate::history::{Event, Time, Update};

/// Stamps the fence, then reads. Fences are padded text, since a Lua number would round them.
static READ: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if ARGV[1] < (redis.call('HGET', KEYS[1], 'fence') or '') then return false end
         redis.call('HSET', KEYS[1], 'fence', ARGV[1])
         return redis.call('HGET', KEYS[1], 'value') or 0",
    )
});

static WRITE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if ARGV[1] ~= redis.call('HGET', KEYS[1], 'fence') then return false end
         redis.call('HSET', KEYS[1], 'value', ARGV[2])
         return ARGV[2]",
    )
});

#[derive(Clone)]
pub struct Register(MultiplexedConnection);

/// Connects with no timeouts, which a paused worker would run into.
pub async fn connect(url: &str) -> MultiplexedConnection {
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let client = redis::Client::open(url).expect("a URL");
    let connection = client.get_multiplexed_async_connection_with_config(&config);
    connection.await.expect("the server is up")
}

impl Register {
    pub async fn connect(url: &str) -> Self {
        Self(connect(url).await)
    }

    /// Reads the counter, does `work`, and writes one more, without asking if the lock is still
    /// held: the fence alone must keep the update safe.
    pub async fn increment(
        &self,
        lock: usize,
        fence: i64,
        work: impl Future<Output = ()>,
    ) -> Event {
        let read = self.call(&READ, lock, fence, 0).await;
        work.await;
        let written = match read {
            Some(value) => self.call(&WRITE, lock, fence, value + 1).await,
            None => None,
        };
        written.map_or(Event::FencedOff, |value| {
            Event::Update(Update { lock, fence, value, at: Time::now() })
        })
    }

    async fn call(&self, script: &Script, lock: usize, fence: i64, value: u64) -> Option<u64> {
        let mut call = script.key(lock);
        call.arg(format!("{fence:020}")).arg(value);
        let reply = call.invoke_async(&mut self.0.clone()).await;
        reply.expect("the register answers")
    }
}

pub fn final_value(server: &testkit::Server, lock: usize) -> Event {
    let value: Option<u64> = server.cmd(&["HGET", &lock.to_string(), "value"]);
    let value = value.unwrap_or(0);
    Event::FinalValue { lock, value }
}
