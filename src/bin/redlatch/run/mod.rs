//! `run`: hold a lock while a command runs.

mod flock;
mod job;
mod relay;
mod supervise;
mod terminal;
mod tree;
pub mod watchdog;

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use redlatch::ErrorKind;
use redlatch::internal::AnyGuard;

use crate::duration::{self, DAY};
use crate::exit::{Failure, Outcome};
use crate::label::{self, Identity};
use crate::server::{self, Server};
use crate::signals::{self, Signals};
use crate::text;
use crate::wait::{self, Cause, Hold, Kind, Terms, Wait, Wanted};
use job::{End, Job};
use watchdog::Launch;

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Run {
    #[command(flatten)]
    terms: Terms,
    #[command(flatten)]
    wait: Wait,
    /// Skip the command if it has succeeded, on any host, in a run that began less than this long ago
    #[arg(long, value_name = "DURATION", value_parser = parse_once)]
    #[arg(conflicts_with_all = ["shared", "limit", "hold_at_least"])]
    once: Option<Duration>,
    /// Keep the lock until this long after it was taken, even if the command ends sooner
    #[arg(long, value_name = "DURATION", value_parser = parse_hold)]
    #[arg(conflicts_with_all = ["shared", "limit"])]
    hold_at_least: Option<Duration>,
    #[command(flatten)]
    identity: Identity,
    /// Run this line with $SHELL -c, in place of COMMAND
    #[arg(short = 'c', long = "command", value_name = "LINE", conflicts_with = "command")]
    line: Option<OsString>,
    #[command(flatten)]
    descriptor_flags: flock::DescriptorFlags,
    /// The lock's name, without the prefix
    name: OsString,
    /// The program and its arguments; it finds the fencing token in REDLATCH_FENCE
    #[arg(
        required_unless_present_any = ["line", "unlock"],
        trailing_var_arg = true,
        value_hint = clap::ValueHint::CommandWithArguments
    )]
    command: Vec<OsString>,
}

impl Run {
    pub async fn execute(&self, server: &Server) -> Outcome {
        self.descriptor_flags.check()?;
        let kind = self.kind()?;
        self.check_name()?;
        let words = self.words();
        let (label, request_id) = (&self.identity.label(&words[0]), self.identity.request_id());
        let (name, lease, max_hold) = (self.name.as_bytes(), self.terms.lease, self.terms.max_hold);
        let wanted = Wanted { name, kind, lease, max_hold, label, request_id };

        let mut signals = Signals::catch(signals::fatal())?;
        let hold = self.wait.take(server, wanted, &mut signals).await?;
        if self.wait.verbose {
            text::say(&format!("executing {}", words[0].display()));
        }
        hold.top_up().await?;

        let mut variables = vec![
            // Under a permit, the fence of an enclosing `run` must not pass for this one's.
            ("REDLATCH_FENCE", hold.guard.fence().map(|fence| fence.to_string())),
            (label::REQUEST_ID_VARIABLE, Some(request_id.unwrap_or(label).to_owned())),
        ];
        // An empty one is no secret, and a user who needs no password logs in with it.
        if env::var_os(server::PASSWORD_VARIABLE).is_some_and(|password| !password.is_empty()) {
            variables.push((server::PASSWORD_VARIABLE, None));
        }
        let mut resizes = Signals::catch([signals::SIGWINCH])?;
        let job = Job::spawn(&Launch {
            words: &words,
            variables: &variables,
            spares_rest: self.descriptor_flags.close,
            deadline: hold.stop_by(),
        })?;
        let stopped = |cause: Cause| {
            Failure::lost(name, &format!("{}, so the command was stopped", cause.describe()))
        };
        let end = supervise::until_done(job, &hold, &mut signals, &mut resizes).await;
        let outcome = match end.map_err(stopped)? {
            End::Exited(status) => Ok(status),
            End::Signalled(signal) => Err(Failure::signalled(signal)),
            End::Overdue => return Err(stopped(Cause::NotRenewed)),
        };
        self.release(hold, matches!(outcome, Ok(0))).await?;
        outcome
    }

    fn kind(&self) -> Result<Kind, Failure> {
        if self.terms.max_hold.is_some() && self.hold_at_least > self.terms.max_hold {
            return Err(Failure::usage("--hold-at-least cannot be longer than --max-hold"));
        }
        let kind = self.terms.kind()?;
        Ok(self.once.map_or(kind, |remember| Kind::Once { remember }))
    }

    async fn release(&self, hold: Hold, succeeded: bool) -> Result<(), Failure> {
        let mut consequence = "the lock is left to expire";
        let released = match (hold.guard, self.hold_at_least) {
            (AnyGuard::Once(guard), _) if succeeded => {
                consequence = "the job may not be on record as done, and may run again";
                guard.complete().await
            }
            (AnyGuard::Mutex(guard), Some(least)) => guard.unlock_after(least).await,
            (guard, _) => guard.unlock().await,
        };
        match released {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::Lost => {
                let name = self.name.as_bytes();
                return Err(Failure::lost(name, "it was gone when the command ended"));
            }
            // The work was done under the lock, so its status stands.
            Err(error) => text::say(&format!("{consequence}: {}", text::error(&error))),
        }
        Ok(())
    }

    /// The program and its arguments.
    fn words(&self) -> Vec<OsString> {
        match &self.line {
            Some(line) => {
                let shell = env::var_os("SHELL").filter(|shell| !shell.is_empty());
                vec![shell.unwrap_or("/bin/sh".into()), "-c".into(), line.clone()]
            }
            None => self.command.clone(),
        }
    }

    /// In `run -- echo true` the name was forgotten, and the program has taken its place.
    fn check_name(&self) -> Result<(), Failure> {
        let after_dashes = env::args_os().skip_while(|word| word != "--").skip(1).count();
        if let Some(program) = self.command.first()
            && after_dashes > self.command.len()
            && is_program(&self.name)
        {
            let (name, program) = (self.name.display(), program.display());
            return Err(Failure::usage(format!(
                "this would lock the name \"{name}\" and run \"{program}\"; the lock's name goes \
                 before the dashes, as in `redlatch run NAME -- {name} {program}`"
            )));
        }
        Ok(())
    }
}

fn is_program(word: &OsStr) -> bool {
    let is_executable = |path: &Path| {
        path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    let path = env::var_os("PATH").unwrap_or_default();
    is_executable(word.as_ref()) || env::split_paths(&path).any(|it| is_executable(&it.join(word)))
}

fn parse_hold(text: &str) -> Result<Duration, String> {
    duration::parse_within(text, Duration::ZERO..=30 * DAY)
}

fn parse_once(text: &str) -> Result<Duration, String> {
    duration::parse_within(text, wait::LEAST_REMEMBERED..=400 * DAY)
}
