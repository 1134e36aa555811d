//! Many requests miss the cache at once, and only one of them asks the database.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use redlatch::Client;
use testkit::Server;
use testkit::redis::{self, AsyncCommands};
use tokio::task::JoinSet;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

static QUERIES: AtomicU32 = AtomicU32::new(0);

async fn slow_query() -> String {
    QUERIES.fetch_add(1, Relaxed);
    tokio::time::sleep(Duration::from_millis(200)).await;
    "today's best sellers".to_owned()
}

async fn cached(locks: &Client, cache: &mut impl AsyncCommands, key: &str) -> Result<String> {
    if let Some(page) = cache.get(key).await? {
        return Ok(page);
    }
    let _guard = locks.mutex(key).lock().await?;
    // Whoever held the lock before may have filled the cache.
    if let Some(page) = cache.get(key).await? {
        return Ok(page);
    }
    let page = slow_query().await;
    let () = cache.set_ex(key, &page, 60).await?;
    Ok(page)
}

#[tokio::main]
async fn main() -> Result<()> {
    let server = Server::start();
    let cache = redis::Client::open(server.url())?.get_multiplexed_async_connection().await?;

    let mut requests = JoinSet::new();
    for _host in 0..4 {
        let locks = Client::connect(server.url()).await?;
        for _request in 0..50 {
            let (locks, mut cache) = (locks.clone(), cache.clone());
            requests.spawn(async move { cached(&locks, &mut cache, "front-page").await });
        }
    }
    for page in requests.join_all().await {
        assert_eq!(page?, "today's best sellers");
    }

    println!("200 requests on 4 hosts made {} query", QUERIES.load(Relaxed));
    assert_eq!(QUERIES.load(Relaxed), 1);
    Ok(())
}
