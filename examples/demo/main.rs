//! Several processes sell from one stock by read-modify-write: first with no lock, and then under
//! each primitive. In each run the locks' server restarts in the middle of a sale, and that seller is
//! then killed. Exits with a failure if a locked run's books are off.
//!
//! The stock is on a second server, which stands for a database. A restart with no persistence would
//! erase it, and no lock can bring data back.

mod shop;
mod worker;

use std::process::ExitCode;
use std::thread::sleep;
use std::time::Duration;

use shop::{PRODUCTS, Shop, UNITS};
use testkit::{Process, Server, child_role};
use worker::{LEASE, Locking};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const SELLERS: usize = 4;
const STOCK: i64 = PRODUCTS as i64 * UNITS;
/// Longer than the default grace, so that only the reclaimed lock keeps the other sellers out.
const SLOW_SALE: Duration = Duration::from_millis(2500);

struct Outcome {
    sold: i64,
    balanced: bool,
    worst_wait: Duration,
}

fn trade(lock_server: &Server, database: &Server, locking: Locking) -> Result<Outcome> {
    let mut shop = Shop::open(&database.url())?;
    shop.restock()?;

    let hire = |role| Process::rerun(role, [locking.name(), &lock_server.url(), &database.url()]);
    let sellers = [worker::SELLER; SELLERS].map(hire);
    let victim = hire(worker::VICTIM);
    for process in sellers.iter().chain([&victim]) {
        process.expect_line("ready");
    }

    victim.send_line("go");
    victim.expect_line("mid-sale");
    sellers.iter().for_each(|seller| seller.send_line("go"));
    lock_server.restart();
    sleep(SLOW_SALE);
    victim.send_line("finish");
    victim.expect_line("sold");
    victim.kill();

    let mut worst_wait = Duration::ZERO;
    let mut balanced = true;
    for seller in &sellers {
        let wait = Duration::from_micros(seller.expect_line("worst wait").parse()?);
        worst_wait = worst_wait.max(wait);
        balanced &= seller.expect_line("failed audits") == "0";
    }

    let mut sold = 0;
    for product in 0..PRODUCTS {
        sold += shop.sold(product)?;
        balanced &= shop.left(product)? == 0 && shop.balances(product)?;
    }
    Ok(Outcome { sold, balanced, worst_wait })
}

fn main() -> Result<ExitCode> {
    if let Some(role) = child_role() {
        return worker::run(&role).map(|()| ExitCode::SUCCESS);
    }

    let (lock_server, database) = (Server::start(), Server::start());
    println!(
        "{SELLERS} processes sell {STOCK} units of {PRODUCTS} products: read the stock, write it back less one."
    );
    println!(
        "One more takes {SLOW_SALE:?} over a sale, while the locks' server is killed and comes back empty."
    );
    println!(
        "It is then killed with its lock held, so the others wait out its lease of {LEASE:?}."
    );
    println!("The stock is on a second server, which stays up.\n");
    println!("{:<10} {:>7} {:>9} {:>11}  books", "lock", "sold", "oversold", "worst wait");

    let mut exit_code = ExitCode::SUCCESS;
    for locking in Locking::ALL {
        let Outcome { sold, balanced, worst_wait } = trade(&lock_server, &database, locking)?;
        println!(
            "{:<10} {sold:>7} {:>9} {:>8} ms  {}",
            locking.name(),
            sold - STOCK,
            worst_wait.as_millis(),
            if balanced { "balance" } else { "ARE OFF" },
        );
        if !balanced && locking != Locking::None {
            exit_code = ExitCode::FAILURE;
        }
    }
    Ok(exit_code)
}
