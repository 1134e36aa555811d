//! What one cycle costs the client, in counts that hardly depend on the machine's noise.
//!
//! ```sh
//! cargo bench --bench cost            # in about two minutes; needs valgrind and strace
//! cargo bench --bench cost -- fresh   # the rows whose name has that word
//! ```
//!
//! Each row runs in a process of its own under each tool, with some cycles and with twice as many,
//! so that the difference leaves out the start and the end. The profiles stay in `target/tmp`.

#[path = "support/recipe.rs"]
mod recipe;

use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use futures_util::future::try_join_all;
use recipe::{Claim, Grant};
use redis::aio::MultiplexedConnection;
use testkit::Server;
use tokio::task::yield_now;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

#[derive(Clone, Copy)]
enum Lock {
    Mutex,
    Reader,
    Recipe(Grant),
}

#[derive(Clone, Copy)]
struct Row {
    name: &'static str,
    lock: Lock,
    tasks: usize,
    has_fresh_names: bool,
    /// Of all the tasks together.
    cycles: usize,
}

const ALONE: Row =
    Row { name: "one task", lock: Lock::Mutex, tasks: 1, has_fresh_names: false, cycles: 1000 };
const FRESH: Row = Row {
    name: "256 tasks, fresh names",
    tasks: 256,
    has_fresh_names: true,
    cycles: 5120,
    ..ALONE
};
const ROWS: [Row; 7] = [
    ALONE,
    Row { name: "one task, fenced recipe", lock: Lock::Recipe(Grant::Fenced), ..ALONE },
    Row { name: "one task, plain recipe", lock: Lock::Recipe(Grant::Plain), ..ALONE },
    Row { name: "one reader", lock: Lock::Reader, ..ALONE },
    FRESH,
    Row { name: "256 tasks, fresh names, plain recipe", lock: Lock::Recipe(Grant::Plain), ..FRESH },
    Row { name: "64 tasks, one lock", tasks: 64, cycles: 12_800, ..ALONE },
];

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    if let [word, row, cycles, url] = &arguments[..]
        && word == "play"
    {
        return play(Row { cycles: cycles.parse()?, ..ROWS[row.parse::<usize>()?] }, url);
    }
    // `cargo test --all-targets` runs this program too, without the flag.
    if !arguments.iter().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let filter = arguments.iter().find(|it| !it.starts_with('-')).map_or("", String::as_str);
    let server = Server::start();
    println!("| Cycle | Instructions | System calls | Voluntary switches | Server's µs |");
    println!("|---|--:|--:|--:|--:|");
    for (index, row) in ROWS.iter().enumerate().filter(|(_, row)| row.name.contains(filter)) {
        let per_cycle = |count: fn(usize, usize, &Server) -> Result<f64>| -> Result<f64> {
            let once = count(index, row.cycles, &server)?;
            Ok((count(index, row.cycles * 2, &server)? - once) / row.cycles as f64)
        };
        let (instructions, calls) = (per_cycle(instructions)?, per_cycle(system_calls)?);
        server.reset_stats();
        let cycles = row.cycles * 10;
        let switches: f64 =
            run(Command::new(env::current_exe()?), index, cycles, &server)?.parse()?;
        let [switches, micros] = [switches, server_micros(&server)].map(|it| it / cycles as f64);
        println!("| {} | {instructions:.0} | {calls:.1} | {switches:.1} | {micros:.1} |", row.name);
    }
    Ok(())
}

fn instructions(index: usize, cycles: usize, server: &Server) -> Result<f64> {
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("callgrind.{index}"));
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--tool=callgrind", "--fair-sched=yes", "--quiet"]);
    valgrind.arg(format!("--callgrind-out-file={}", file.display())).arg(env::current_exe()?);
    run(valgrind, index, cycles, server)?;
    let profile = fs::read_to_string(file)?;
    Ok(profile.lines().find_map(|it| it.strip_prefix("summary: ")).ok_or("no summary")?.parse()?)
}

fn system_calls(index: usize, cycles: usize, server: &Server) -> Result<f64> {
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("strace.{index}"));
    let mut strace = Command::new("strace");
    strace.args(["-f", "-c", "-U", "calls,name", "-o"]).arg(&file).arg(env::current_exe()?);
    run(strace, index, cycles, server)?;
    let table = fs::read_to_string(file)?;
    Ok(table.lines().find_map(|it| it.strip_suffix("total")).ok_or("no total")?.trim().parse()?)
}

fn run(mut program: Command, index: usize, cycles: usize, server: &Server) -> Result<String> {
    program.args(["play", &index.to_string(), &cycles.to_string(), &server.url()]);
    let output = program.output().map_err(|error| format!("{program:?}: {error}"))?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

/// The time in the commands that clients sent. That of a script includes its own commands.
fn server_micros(server: &Server) -> f64 {
    let stats = server.info("commandstats");
    let field = |command: &str, name: &str| {
        let fields = stats.get(&format!("cmdstat_{command}"))?.split(',');
        fields.filter_map(|it| it.strip_prefix(name)).find_map(|it| it.parse::<f64>().ok())
    };
    let is_plain = field("time", "calls=").is_none();
    let commands = ["evalsha", "eval"].into_iter().chain(is_plain.then_some("set"));
    commands.filter_map(|command| field(command, "usec=")).sum()
}

/// Runs the cycles, and prints how often this process's threads have gone to sleep.
#[tokio::main(worker_threads = 2)]
async fn play(row: Row, url: &str) -> Result<()> {
    let (client, connection) = (redlatch::Client::connect(url).await?, recipe::connect(url).await?);
    let tasks = (0..row.tasks).map(|task| {
        let (client, connection) = (client.clone(), connection.clone());
        tokio::spawn(async move {
            for nth in 0..row.cycles / row.tasks {
                let number = if row.has_fresh_names { nth * row.tasks + task } else { 0 };
                cycle(row.lock, &client, &connection, itoa::Buffer::new().format(number)).await?;
            }
            Ok(())
        })
    });
    try_join_all(tasks).await?.into_iter().collect::<Result<()>>()?;
    let mut switches = 0;
    for thread in fs::read_dir("/proc/self/task")? {
        let status = fs::read_to_string(thread?.path().join("status"))?;
        let count = status.lines().find_map(|it| it.strip_prefix("voluntary_ctxt_switches:"));
        switches += count.ok_or("no count of switches")?.trim().parse::<u64>()?;
    }
    println!("{switches}");
    Ok(())
}

async fn cycle(
    lock: Lock,
    client: &redlatch::Client,
    connection: &MultiplexedConnection,
    name: &str,
) -> Result<()> {
    match lock {
        Lock::Mutex => {
            let guard = client.mutex(name).lock().await?;
            yield_now().await;
            guard.unlock().await?;
        }
        Lock::Reader => {
            let guard = client.rwlock(name).read().await?;
            yield_now().await;
            guard.unlock().await?;
        }
        Lock::Recipe(grant) => {
            let mut claim = Claim::new(connection, name);
            assert!(claim.try_lock(grant).await?, "the lock is free");
            yield_now().await;
            claim.unlock().await?;
        }
    }
    Ok(())
}
