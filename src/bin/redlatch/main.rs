//! `redlatch`: flock(1) for a fleet.

#![deny(unsafe_code)]

#[cfg(not(unix))]
compile_error!("the command-line tool needs Unix process groups and signals");

mod check;
mod duration;
mod exit;
mod hold;
mod init;
mod inspect;
mod label;
mod processes;
mod run;
mod server;
mod signals;
mod text;
mod ticket;
mod unlock;
mod wait;

use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use exit::{Failure, Outcome};

/// flock(1) for a fleet: run commands under distributed locks on Redis, and look after the locks
#[derive(Parser)]
#[command(name = "redlatch", version, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    action: Action,
    #[command(flatten, next_help_heading = "Server")]
    server: server::Server,
}

#[derive(Subcommand)]
enum Action {
    /// Hold a lock while a command runs
    #[command(after_help = exit::HELP)]
    Run(run::Run),
    /// Take a lock, print its ticket and exit
    #[command(after_help = exit::HELP)]
    Acquire(ticket::Acquire),
    /// Make the lock of a ticket last longer
    Renew(ticket::Renew),
    /// Release the lock of a ticket
    Release(ticket::Release),
    /// Hold a lock until standard input closes, and report in lines of JSON
    #[command(after_help = exit::HELP)]
    Hold(hold::HoldForCaller),
    /// List the held locks, with their holders and waiters
    List(inspect::List),
    /// Show who holds a lock and who waits for it
    Show(inspect::Show),
    /// Take a lock away from its holders
    Unlock(unlock::Unlock),
    /// Test the connection, the ACL, the eviction policy and replication
    Check,
    /// Print a completion script
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    let outcome = if run::watchdog::is_this_process() {
        run::watchdog::main().map(|()| 0).map_err(Into::into)
    } else if let Err(failure) = server::slips::refuse_loose_url() {
        Err(failure)
    } else {
        match parse() {
            Ok((cli, matches)) => refuse_slips(&cli, &matches).and_then(|()| dispatch(cli)),
            Err(error) => {
                let _ = error.print();
                Ok(if error.use_stderr() { exit::USAGE } else { 0 })
            }
        }
    };
    text::flush();
    ExitCode::from(outcome.unwrap_or_else(|failure| {
        let status = failure.report();
        failure.signal.into_iter().for_each(signals::end_by);
        status
    }))
}

fn parse() -> Result<(Cli, ArgMatches), clap::Error> {
    let matches = Cli::command().try_get_matches()?;
    Ok((Cli::from_arg_matches(&matches)?, matches))
}

fn refuse_slips(cli: &Cli, matches: &ArgMatches) -> Result<(), Failure> {
    match cli.action {
        Action::Completions { .. } => Ok(()),
        _ => server::slips::refuse(Cli::command(), matches),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn dispatch(Cli { action, server }: Cli) -> Outcome {
    init::keep_reaping()?;
    let handles_signals = matches!(action, Action::Run(_) | Action::Acquire(_) | Action::Hold(_));
    let work = execute(action, &server);
    if handles_signals { work.await } else { init::interruptible(work).await }
}

async fn execute(action: Action, server: &server::Server) -> Outcome {
    match action {
        Action::Run(run) => run.execute(server).await,
        Action::Acquire(acquire) => acquire.execute(server).await,
        Action::Renew(renew) => renew.execute(server).await,
        Action::Release(release) => release.execute(server).await,
        Action::Hold(hold) => hold.execute(server).await,
        Action::List(list) => list.execute(&server.connect().await?).await,
        Action::Show(show) => show.execute(&server.connect().await?).await,
        Action::Unlock(unlock) => unlock.execute(&server.connect().await?).await,
        Action::Check => check::execute(server).await,
        Action::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "redlatch", &mut script);
            exit::print(&String::from_utf8_lossy(&script))
        }
    }
}
