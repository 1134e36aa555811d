//! Several processes sell from one stock by read-modify-write: first with no lock, and then under
//! each primitive while a holder is killed. Exits with a failure if a locked run's books are off.

mod shop;
mod worker;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use shop::{PRODUCTS, Shop, UNITS};
use testkit::{Process, Server, child_role};
use worker::{LEASE, Locking};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const SELLERS: usize = 4;
const STOCK: i64 = PRODUCTS as i64 * UNITS;

struct Outcome {
    sold: i64,
    balanced: bool,
    elapsed: Duration,
    worst_wait: Duration,
}

fn trade(server: &Server, locking: Locking) -> Result<Outcome> {
    let url = server.url();
    let mut shop = Shop::open(&url)?;
    shop.restock()?;

    let hire = |role| Process::rerun(role, [locking.name(), &url]);
    let sellers = [worker::SELLER; SELLERS].map(hire);
    let victim = hire(worker::VICTIM);
    for process in sellers.iter().chain([&victim]) {
        process.expect_line("ready");
    }

    let start = Instant::now();
    for process in sellers.iter().chain([&victim]) {
        process.send_line("go");
    }
    victim.expect_line("mid-sale");
    victim.kill();

    let mut worst_wait = Duration::ZERO;
    let mut balanced = true;
    for seller in &sellers {
        let wait = Duration::from_micros(seller.expect_line("worst wait").parse()?);
        worst_wait = worst_wait.max(wait);
        balanced &= seller.expect_line("failed audits") == "0";
    }
    let elapsed = start.elapsed();

    let mut sold = 0;
    for product in 0..PRODUCTS {
        sold += shop.sold(product)?;
        balanced &= shop.left(product)? == 0 && shop.balances(product)?;
    }
    Ok(Outcome { sold, balanced, elapsed, worst_wait })
}

fn main() -> Result<ExitCode> {
    if let Some(role) = child_role() {
        return worker::run(&role).map(|()| ExitCode::SUCCESS);
    }

    let server = Server::start();
    println!(
        "{SELLERS} processes sell {STOCK} units of {PRODUCTS} products: read the stock, write it back less one."
    );
    println!(
        "One more is killed in mid-sale, so each locked run waits out its lease of {LEASE:?}.\n"
    );
    println!(
        "{:<10} {:>7} {:>9} {:>8} {:>11}  books",
        "lock", "sold", "oversold", "sales/s", "worst wait"
    );

    let mut exit_code = ExitCode::SUCCESS;
    for locking in Locking::ALL {
        let Outcome { sold, balanced, elapsed, worst_wait } = trade(&server, locking)?;
        println!(
            "{:<10} {sold:>7} {:>9} {:>8.0} {:>8} ms  {}",
            locking.name(),
            sold - STOCK,
            sold as f64 / elapsed.as_secs_f64(),
            worst_wait.as_millis(),
            if balanced { "balance" } else { "ARE OFF" },
        );
        if !balanced && locking != Locking::None {
            exit_code = ExitCode::FAILURE;
        }
    }
    Ok(exit_code)
}
