//! `run`: hold a lock while a command runs.

mod group;
mod hold;
mod members;
mod progress;
mod signals;
mod supervise;
mod terminal;
pub mod watchdog;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{self, Command};
use std::time::Duration;

use redlatch::{Client, ErrorKind};

use crate::exit::{self, Failure, Outcome};
use crate::server::Server;
use crate::text::{self, parse_duration};
use group::Group;
use hold::Hold;
use signals::Signals;

/// How long an interrupted wait may spend on leaving the queue.
const WITHDRAWAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Run {
    /// Take a shared (read) lock
    #[arg(short, long, overrides_with = "exclusive")]
    shared: bool,
    /// Take an exclusive (write) lock, which is the default
    #[arg(short = 'x', long, short_alias = 'e', overrides_with = "shared")]
    exclusive: bool,
    /// Give up at once if the lock is busy
    #[arg(short, long, alias = "nb", alias = "nonblocking")]
    nonblock: bool,
    /// Give up if the lock is still busy after this long (0.5, 30s, 5m)
    #[arg(short, long, alias = "timeout", value_name = "SECONDS", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// The exit status on giving up
    #[arg(short = 'E', long, value_name = "CODE", default_value_t = 1)]
    conflict_exit_code: u8,
    /// How long the lock outlives a dead host; it is renewed while the command runs
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    lease: Duration,
    /// Keep the lock until this long after it was taken, even if the command ends sooner
    #[arg(long, value_name = "DURATION", value_parser = parse_hold, conflicts_with = "shared")]
    hold_at_least: Option<Duration>,
    /// Run this line with $SHELL -c, in place of COMMAND
    #[arg(short = 'c', long = "command", value_name = "LINE", conflicts_with = "command")]
    line: Option<OsString>,
    /// The lock's name, without the prefix
    name: OsString,
    /// The program and its arguments; it finds the fencing token in REDLATCH_FENCE
    #[arg(
        required_unless_present = "line",
        trailing_var_arg = true,
        value_hint = clap::ValueHint::CommandWithArguments
    )]
    command: Vec<OsString>,
}

impl Run {
    pub async fn execute(&self, server: &Server) -> Outcome {
        let mut command = self.command();
        let label = label(&command);
        let builder = Client::builder().lease(self.lease).label(&label);
        let client = server.connect_with(builder).await?;
        let name = self.name.as_bytes();
        let patience = if self.nonblock { Some(Duration::ZERO) } else { self.wait };

        let mut signals = Signals::catch(signals::FORWARDED)?;
        let taken = tokio::select! {
            taken = Hold::take(&client, name, self.shared, patience) => Ok(taken?),
            signal = signals.next() => Err(signal),
            never = progress::show(&client, name, &label) => match never {},
        };
        let hold = match taken {
            Ok(Some(hold)) => hold,
            Ok(None) => {
                progress::gave_up(name);
                return Ok(self.conflict_exit_code);
            }
            Err(signal) => {
                let _ = tokio::time::timeout(WITHDRAWAL, client.shutdown()).await;
                return Ok(exit::for_signal(signal as i32));
            }
        };
        hold.top_up(self.lease).await?;

        command.env("REDLATCH_FENCE", hold.fence().to_string());
        let group = Group::spawn(command)?;
        let status = supervise::until_done(group, &hold, self.lease, &mut signals)
            .await
            .map_err(|cause| self.lost(cause))?;

        match hold.release(self.hold_at_least).await {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::Lost => {
                return Err(self.lost("it was gone when the command ended"));
            }
            // The work was done under the lock, so its status stands.
            Err(error) => text::say(&format!("the lock is left to expire: {error}")),
        }
        Ok(status)
    }

    fn command(&self) -> Command {
        let words = match &self.line {
            Some(line) => {
                let shell = std::env::var_os("SHELL").filter(|shell| !shell.is_empty());
                &vec![shell.unwrap_or("/bin/sh".into()), "-c".into(), line.clone()]
            }
            None => &self.command,
        };
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        command
    }

    fn lost(&self, cause: &str) -> Failure {
        let name = text::printable(self.name.as_bytes());
        Failure::new(exit::LOST, format!("lost the lock {name}: {cause}"))
    }
}

/// The library would refuse a longer time too, but only once the command has run.
fn parse_hold(text: &str) -> Result<Duration, String> {
    let hold = parse_duration(text)?;
    if hold > Duration::from_hours(30 * 24) { Err("the limit is 30 days".into()) } else { Ok(hold) }
}

/// What others see of this process. The arguments stay out, since they may hold secrets.
fn label(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name().unwrap_or_default();
    let host = gethostname::gethostname();
    format!("{}:{} {}", host.display(), process::id(), program.display())
}
