//! Moves money between accounts. `lock_many` takes both in one agreed order, so transfers in
//! opposite directions cannot deadlock.

use redlatch::Client;
use testkit::Server;
use testkit::redis::{self, AsyncCommands};
use tokio::task::JoinSet;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

async fn transfer(
    locks: &Client,
    bank: &mut impl AsyncCommands,
    from: &str,
    to: &str,
    amount: i64,
) -> Result<()> {
    let guard = locks.lock_many([from, to]).await?;
    let (source, target): (i64, i64) = bank.mget(&[from, to]).await?;
    let () = bank.mset(&[(from, source - amount), (to, target + amount)]).await?;
    Ok(guard.unlock().await?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let server = Server::start();
    let mut bank = redis::Client::open(server.url())?.get_multiplexed_async_connection().await?;
    let () = bank.mset(&[("ann", 1000), ("bob", 1000)]).await?;

    let mut tellers = JoinSet::<Result<()>>::new();
    for (from, to, amount) in [("ann", "bob", 3), ("bob", "ann", 1)] {
        let (locks, mut bank) = (Client::connect(server.url()).await?, bank.clone());
        tellers.spawn(async move {
            for _ in 0..100 {
                transfer(&locks, &mut bank, from, to, amount).await?;
            }
            Ok(())
        });
    }
    tellers.join_all().await.into_iter().collect::<Result<()>>()?;

    let (ann, bob): (i64, i64) = bank.mget(&["ann", "bob"]).await?;
    println!("after 200 transfers in both directions, ann has {ann} and bob has {bob}");
    assert_eq!((ann, bob), (800, 1200));
    Ok(())
}
