//! The shared data. A sale writes back what it has read, so only a lock keeps it right.

use redlatch::blocking::MutexGuard;
use redlatch::{Command, ErrorKind};
use testkit::redis::{Client, Commands, Connection, RedisResult};

pub const PRODUCTS: u32 = 8;
/// The opening stock of each product.
pub const UNITS: i64 = 250;

pub struct Shop(Connection);

impl Shop {
    pub fn open(url: &str) -> RedisResult<Self> {
        Client::open(url)?.get_connection().map(Self)
    }

    pub fn restock(&mut self) -> RedisResult<()> {
        (0..PRODUCTS).try_for_each(|product| {
            let () = self.0.hset("left", product, UNITS)?;
            self.0.hset("sold", product, 0)
        })
    }

    pub fn left(&mut self, product: u32) -> RedisResult<i64> {
        self.0.hget("left", product)
    }

    pub fn sold(&mut self, product: u32) -> RedisResult<i64> {
        self.0.hget("sold", product)
    }

    /// Sells one unit, and trusts that `left` is still the stock.
    pub fn sell(&mut self, product: u32, left: i64) -> RedisResult<()> {
        let () = self.0.hset("left", product, left - 1)?;
        self.0.hincr("sold", product, 1)
    }

    /// Whether every unit is accounted for, which is not so in the middle of a sale.
    pub fn balances(&mut self, product: u32) -> RedisResult<bool> {
        Ok(self.left(product)? + self.sold(product)? == UNITS)
    }
}

/// The same sale on the lock's own server, which makes it only if the guard's hold stands, and then
/// releases the lock. Returns whether it did.
pub fn commit_sale(guard: MutexGuard, product: u32, left: i64) -> redlatch::Result<bool> {
    match guard.commit([
        Command::new("HSET", "left").arg(product).arg(left - 1),
        Command::new("HINCRBY", "sold").arg(product).arg(1),
    ]) {
        Err(error) if error.kind() == ErrorKind::Lost => Ok(false),
        outcome => outcome.map(|_| true),
    }
}
