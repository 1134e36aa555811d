//! Several processes sell from one stock by read-modify-write, while one more has a mishap in the
//! middle of a sale. Exits with a failure if the books are off where they should balance.
//!
//! First the stock is on the locks' server, and that seller is frozen past its lease. A lock alone
//! cannot stop its late write, but `commit` does.
//!
//! Then the locks' server restarts, and the seller is killed. There the stock is on a second server,
//! which stands for a database: a restart with no persistence would erase it.

mod shop;
mod worker;

use std::process::ExitCode;
use std::thread::sleep;
use std::time::Duration;

use shop::{PRODUCTS, Shop, UNITS};
use testkit::{Process, Server, child_role, eventually};
use worker::{LEASE, Locking};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const SELLERS: usize = 4;
const STOCK: i64 = PRODUCTS as i64 * UNITS;
/// Longer than the default grace, so that only the reclaimed lock keeps the other sellers out.
const SLOW_SALE: Duration = Duration::from_millis(2500);

#[derive(Clone, Copy)]
enum Mishap {
    /// The seller is frozen until the others have finished.
    Freeze,
    /// The locks' server restarts under it, and it is killed once it has sold.
    Restart,
}

struct Outcome {
    sold: i64,
    balanced: bool,
    worst_wait: Duration,
    late_sale: String,
}

fn trade(
    lock_server: &Server,
    database: &Server,
    mishap: Mishap,
    locking: Locking,
) -> Result<Outcome> {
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
    match mishap {
        Mishap::Freeze => {
            victim.freeze();
            eventually("the others finish", || sellers.iter().all(|it| it.exit_status().is_some()));
            victim.thaw();
        }
        Mishap::Restart => {
            lock_server.restart();
            sleep(SLOW_SALE);
        }
    }
    victim.send_line("finish");
    let late_sale = victim.expect_line("late sale");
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
    Ok(Outcome { sold, balanced, worst_wait, late_sale })
}

/// Prints a line for each kind of locking. Returns whether the books balance under all but the
/// first, which shows what goes wrong.
fn compare(locks: &Server, stock: &Server, mishap: Mishap, kinds: &[Locking]) -> Result<bool> {
    println!(
        "\n{:<10} {:>7} {:>9} {:>11}  {:<9}  books",
        "lock", "sold", "oversold", "worst wait", "late sale"
    );
    let mut all_balance = true;
    for &locking in kinds {
        let Outcome { sold, balanced, worst_wait, late_sale } =
            trade(locks, stock, mishap, locking)?;
        println!(
            "{:<10} {sold:>7} {:>9} {:>8} ms  {late_sale:<9}  {}",
            locking.name(),
            sold - STOCK,
            worst_wait.as_millis(),
            if balanced { "balance" } else { "ARE OFF" },
        );
        all_balance &= balanced || locking == kinds[0];
    }
    Ok(all_balance)
}

fn main() -> Result<ExitCode> {
    if let Some(role) = child_role() {
        return worker::run(&role).map(|()| ExitCode::SUCCESS);
    }

    let (server, database) = (Server::start(), Server::start());
    println!(
        "{SELLERS} processes sell {STOCK} units of {PRODUCTS} products: read the stock, write it back less one.\n\n\
         One more is frozen after its read, past its lease of {LEASE:?}, and writes when it wakes.\n\
         The stock is on the locks' server, so `commit` can check the hold as it writes."
    );
    let frozen = compare(&server, &server, Mishap::Freeze, &[Locking::Mutex, Locking::Commit])?;

    println!(
        "\nNow it takes {SLOW_SALE:?} over its sale, while the locks' server is killed and comes back empty.\n\
         It is then killed with its lock held. The stock is on a second server, which stays up."
    );
    let kinds = [Locking::None, Locking::Mutex, Locking::RwLock, Locking::Segmented];
    let restarted = compare(&server, &database, Mishap::Restart, &kinds)?;
    Ok(if frozen && restarted { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
