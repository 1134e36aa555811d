//! The shared data. Nothing here is atomic, so only a lock keeps it right.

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

    /// Sells one unit, and returns whether there was one.
    pub fn sell(&mut self, product: u32) -> RedisResult<bool> {
        let left = self.left(product)?;
        self.sell_from(product, left)
    }

    /// The second half of a sale, which trusts that `left` is still the stock.
    pub fn sell_from(&mut self, product: u32, left: i64) -> RedisResult<bool> {
        if left > 0 {
            let () = self.0.hset("left", product, left - 1)?;
            let () = self.0.hincr("sold", product, 1)?;
        }
        Ok(left > 0)
    }

    /// Whether every unit is accounted for, which is not so in the middle of a sale.
    pub fn balances(&mut self, product: u32) -> RedisResult<bool> {
        Ok(self.left(product)? + self.sold(product)? == UNITS)
    }
}
