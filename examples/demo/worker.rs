//! The child processes, and the locks they take.

use std::any::Any;
use std::io::stdin;
use std::time::{Duration, Instant};

use redlatch::blocking::{Client, Mutex, MutexGuard, RwLock, Segmented};

use crate::Result;
use crate::shop::{PRODUCTS, Shop, commit_sale};

pub const SELLER: &str = "seller";
pub const VICTIM: &str = "victim";
pub const LEASE: Duration = Duration::from_secs(2);

/// The share of a seller's visits that only check the books.
const AUDITS: f64 = 0.2;

#[derive(Clone, Copy, PartialEq)]
pub enum Locking {
    None,
    Mutex,
    /// A mutex whose guard makes the sale.
    Commit,
    RwLock,
    Segmented,
}

impl Locking {
    const ALL: [Self; 5] = [Self::None, Self::Mutex, Self::Commit, Self::RwLock, Self::Segmented];

    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Mutex => "mutex",
            Self::Commit => "commit",
            Self::RwLock => "rwlock",
            Self::Segmented => "segmented",
        }
    }
}

enum Locks {
    None,
    /// One visitor at a time.
    Mutex(Mutex),
    Commit(Mutex),
    /// One seller, or any number of auditors.
    RwLock(RwLock),
    /// One visitor at a time for each segment of the products.
    Segmented(Segmented),
}

impl Locks {
    fn open(locking: Locking, url: &str) -> Result<Self> {
        let client = Client::connect(url)?.with_lease(LEASE);
        Ok(match locking {
            Locking::None => Self::None,
            Locking::Mutex => Self::Mutex(client.mutex("stock")),
            Locking::Commit => Self::Commit(client.mutex("stock")),
            Locking::RwLock => Self::RwLock(client.rwlock("stock")),
            Locking::Segmented => Self::Segmented(client.segmented("stock", 64)?),
        })
    }

    fn take(&self, product: u32, read_only: bool) -> Result<Hold> {
        Ok(Hold::Plain(match self {
            Self::Commit(lock) => return Ok(Hold::Committing(lock.lock()?)),
            Self::None => Box::new(()),
            Self::Mutex(lock) => Box::new(lock.lock()?),
            Self::RwLock(lock) if read_only => Box::new(lock.read()?),
            Self::RwLock(lock) => Box::new(lock.write()?),
            Self::Segmented(locks) => Box::new(locks.lock(product.to_string())?),
        }))
    }
}

/// A guard, which releases when it is dropped.
enum Hold {
    Plain(Box<dyn Any>),
    Committing(MutexGuard),
}

impl Hold {
    /// Sells one of the `left` units. Returns whether it did, and any guard that still holds.
    fn sell(
        self,
        shop: &mut Shop,
        product: u32,
        left: i64,
    ) -> Result<(bool, Option<Box<dyn Any>>)> {
        Ok(match self {
            Self::Plain(guard) => shop.sell(product, left).map(|()| (true, Some(guard)))?,
            Self::Committing(guard) => (commit_sale(guard, product, left)?, None),
        })
    }
}

/// The `main` of a child. Its arguments are the kind of locking and the URLs of the two servers.
pub fn run(role: &str) -> Result<()> {
    let arguments: Vec<_> = std::env::args().collect();
    let [_, name, locks_url, shop_url] = &arguments[..] else {
        return Err("a worker takes three arguments".into());
    };
    let locking = Locking::ALL.into_iter().find(|locking| locking.name() == name);
    let locks = Locks::open(locking.ok_or("unknown locking")?, locks_url)?;
    let mut shop = Shop::open(shop_url)?;
    println!("ready");
    stdin().read_line(&mut String::new())?;

    if role == SELLER {
        return sell_out(&mut shop, &locks);
    }
    let hold = locks.take(0, false)?;
    let left = shop.left(0)?;
    println!("mid-sale");
    // The parent freezes this process here, or restarts the locks' server.
    stdin().read_line(&mut String::new())?;
    let (has_sold, _guard) = hold.sell(&mut shop, 0, left)?;
    println!("late sale {}", if has_sold { "made" } else { "refused" });
    // The parent kills this process here, with any lock that it has.
    stdin().read_line(&mut String::new())?;
    Ok(())
}

fn sell_out(shop: &mut Shop, locks: &Locks) -> Result<()> {
    let mut in_stock: Vec<u32> = (0..PRODUCTS).collect();
    let mut worst_wait = Duration::ZERO;
    let mut failed_audits = 0;
    while let Some(&product) = fastrand::choice(&in_stock) {
        let is_audit = fastrand::f64() < AUDITS;
        let asked = Instant::now();
        let hold = locks.take(product, is_audit)?;
        worst_wait = worst_wait.max(asked.elapsed());

        if is_audit {
            failed_audits += u32::from(!shop.balances(product)?);
        } else if let left @ 1.. = shop.left(product)? {
            hold.sell(shop, product, left)?;
        } else {
            in_stock.retain(|&other| other != product);
        }
    }
    println!("worst wait {}", worst_wait.as_micros());
    println!("failed audits {failed_audits}");
    Ok(())
}
