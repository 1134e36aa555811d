//! A counter that holders read, change and write.

use redis::AsyncTypedCommands;
use redis::aio::MultiplexedConnection;
use redlatch::Command;

use crate::Result;
use crate::clients::Guard;

/// Adds one to the counter at `key`, and unlocks. Returns what it read. redlatch does that with its
/// guard's commands, and a peer through a connection of its client's.
pub async fn add_one(guard: Guard, connection: &MultiplexedConnection, key: &str) -> Result<i64> {
    if let Guard::Mutex(guard) = guard {
        let count = guard.execute([Command::new("GET", key)]).await?[0].as_int().unwrap_or(0);
        guard.commit([Command::new("SET", key).arg(count + 1)]).await?;
        return Ok(count);
    }
    let mut connection = connection.clone();
    let count = connection.get_int(key).await?.unwrap_or(0) as i64;
    connection.set(key, count + 1).await?;
    guard.unlock().await?;
    Ok(count)
}
