//! A fence keeps a holder that was paused past its lease from overwriting newer data in SQLite.
//!
//! The holder stamps its fence on the row *before* it reads. From then on no earlier holder can
//! write, so what it read stays true until it writes or a later holder stamps.

use std::io::stdin;
use std::path::Path;
use std::time::Duration;

use redlatch::blocking::Client;
use rusqlite::{Connection, OptionalExtension};
use testkit::{Process, Server, child_role};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const STAMP_AND_READ: &str =
    "UPDATE accounts SET fence = ?1 WHERE id = 1 AND fence < ?1 RETURNING balance";
const WRITE: &str = "UPDATE accounts SET balance = ?2 WHERE id = 1 AND fence = ?1";

/// Returns whether the database accepted the deposit.
fn deposit(
    url: &str,
    file: impl AsRef<Path>,
    amount: i64,
    between_read_and_write: impl FnOnce(),
) -> Result<bool> {
    let database = Connection::open(file)?;
    let lock = Client::connect(url)?.mutex("account:1");
    let guard = lock.with_lease(Duration::from_secs(1)).lock()?;

    let stamped = database.query_one(STAMP_AND_READ, [guard.fence()], |row| row.get::<_, i64>(0));
    let Some(balance) = stamped.optional()? else {
        return Ok(false);
    };
    between_read_and_write();
    Ok(database.execute(WRITE, [guard.fence(), balance + amount])? == 1)
}

fn main() -> Result<()> {
    if child_role().is_some() {
        let arguments: Vec<_> = std::env::args().collect();
        let accepted = deposit(&arguments[1], &arguments[2], 10, || {
            println!("has read");
            stdin().lines().next();
        })?;
        println!("accepted {accepted}");
        return Ok(());
    }

    let server = Server::start();
    let (url, file) = (server.url(), server.dir().join("bank.sqlite"));
    let database = Connection::open(&file)?;
    database.execute_batch(
        "CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance INTEGER NOT NULL, fence INTEGER NOT NULL);
         INSERT INTO accounts VALUES (1, 100, 0);",
    )?;

    let slow = Process::rerun("slow", [url.as_ref(), file.as_os_str()]);
    slow.expect_line("has read");
    slow.freeze();
    println!("a process reads a balance of 100, and is stopped with the lock held");

    assert!(deposit(&url, &file, 50, || ())?);
    println!("its lease runs out, and another deposits 50");

    slow.thaw();
    slow.send_line("write");
    assert_eq!(slow.expect_line("accepted"), "false");
    let balance: i64 = database.query_one("SELECT balance FROM accounts", [], |row| row.get(0))?;
    println!("the first wakes, and its write of 110 is refused: the balance is {balance}");
    assert_eq!(balance, 150);
    Ok(())
}
