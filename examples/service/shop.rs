//! The service: one client for the process, and one lock for each item in stock.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use redlatch::{Client, Health};
use rusqlite::{Connection, OptionalExtension};
use tokio::net::TcpListener;

/// The longest that a request waits for a busy lock.
const WAIT_LIMIT: Duration = Duration::from_secs(2);

/// The fence is stamped on the row before the read. No earlier holder can write after that, so the
/// count stays true until this holder writes or a later one stamps.
const STAMP_AND_READ: &str =
    "UPDATE stock SET fence = ?2 WHERE item = ?1 AND fence < ?2 RETURNING count";
const WRITE: &str = "UPDATE stock SET count = ?3 WHERE item = ?1 AND fence = ?2 RETURNING count";
const FIND: &str = "SELECT 1 FROM stock WHERE item = ?1";

#[derive(Clone)]
struct Shop {
    locks: Client,
    database: Arc<Mutex<Connection>>,
}

/// Serves until `stop` completes.
pub async fn serve(
    listener: TcpListener,
    locks: Client,
    database: Connection,
    stop: impl Future<Output = ()> + Send + 'static,
) -> io::Result<()> {
    let shop = Shop { locks: locks.clone(), database: Arc::new(Mutex::new(database)) };
    let routes = Router::new().route("/buy/{item}", post(buy)).route("/ready", get(ready));
    axum::serve(listener, routes.with_state(shop)).with_graceful_shutdown(stop).await?;
    // This comes last, because it takes the locks away from any request that still runs.
    locks.shutdown().await.map_err(io::Error::other)
}

async fn ready(State(shop): State<Shop>) -> StatusCode {
    if shop.locks.health() == Health::Up { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

async fn buy(
    State(shop): State<Shop>,
    Path(item): Path<String>,
    headers: HeaderMap,
) -> Result<StatusCode, StatusCode> {
    if shop.query(FIND, (item.clone(),)).await?.is_none() {
        return Err(StatusCode::NOT_FOUND);
    }
    let mut lock = shop.locks.mutex(format!("stock:{item}"));
    // The library refuses an id of over 1,024 bytes, and this one comes from outside.
    if let Some(id) = headers.get("x-request-id").and_then(|id| id.to_str().ok()) {
        lock = lock.with_request_id(&id[..id.len().min(128)]);
    }
    let guard = lock.try_lock_for(WAIT_LIMIT).await.map_err(status)?.ok_or(StatusCode::CONFLICT)?;

    // A statement that matches no row has met a later holder's fence.
    let (fence, outranked) = (guard.fence(), StatusCode::SERVICE_UNAVAILABLE);
    let count = shop.query(STAMP_AND_READ, (item.clone(), fence)).await?.ok_or(outranked)?;
    if count == 0 {
        return Err(StatusCode::GONE);
    }
    // A real shop would reserve the item with its warehouse here, which no transaction can span.
    shop.query(WRITE, (item, fence, count - 1)).await?.ok_or(outranked)?;
    // The guard is dropped and not unlocked, so that an outage cannot hold up the response.
    Ok(StatusCode::OK)
}

fn status(error: redlatch::Error) -> StatusCode {
    eprintln!("{error}");
    if error.is_transient() {
        StatusCode::SERVICE_UNAVAILABLE
    } else {
        StatusCode::INTERNAL_SERVER_ERROR
    }
}

impl Shop {
    /// Runs a statement off the runtime's threads, and gives the number in its one row, if any.
    async fn query(
        &self,
        sql: &'static str,
        values: impl rusqlite::Params + Send + 'static,
    ) -> Result<Option<i64>, StatusCode> {
        let database = self.database.clone();
        let query = move || database.lock().unwrap().query_one(sql, values, |row| row.get(0));
        tokio::task::spawn_blocking(query).await.unwrap().optional().map_err(|error| {
            eprintln!("{error}");
            StatusCode::INTERNAL_SERVER_ERROR
        })
    }
}
