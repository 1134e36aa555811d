//! The watchdog: a second copy of this program, which starts the command and is its parent.
//!
//! On Linux it adopts the command's orphans, so every process that the command starts stays its
//! descendant, whatever group or session it moves to. It reads deadlines from a pipe, and kills them
//! all if the tool lets one pass or that pipe closes. On a second pipe it reports what becomes of
//! the command.
//!
//! This file is the tool's side, and `process` is the watchdog's.

mod deadline;
mod process;
mod report;

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Instant;
use std::{env, future, thread};

use nix::unistd::Pid;
use rustix::io::{FdFlags, fcntl_setfd, ioctl_fionbio};
use tokio::net::unix::pipe::Receiver;

use deadline::Deadline;
pub use process::main;
pub use report::Report;

use crate::processes::WATCHDOG;

/// What the watchdog is to start.
pub struct Launch<'a> {
    /// The program and its arguments.
    pub words: &'a [OsString],
    /// Environment variables to set, or with `None` to remove.
    pub variables: &'a [(&'static str, Option<String>)],
    /// Whether processes may go on without the lock once the leader has ended.
    pub spares_rest: bool,
    pub deadline: Instant,
}

pub struct Watchdog {
    process: Child,
    lifeline: PipeWriter,
    /// The last that it was sent.
    deadline: Instant,
    /// Read directly: after the tool was frozen, a report may be there before tokio knows of it.
    reports: PipeReader,
    /// The same pipe, to wait on. `None` once the watchdog has gone.
    readiness: Option<Receiver>,
}

impl Watchdog {
    /// Has a new watchdog start the command, and gives its first report.
    pub fn spawn(launch: &Launch) -> io::Result<(Self, Report)> {
        let &Launch { words, variables, spares_rest, deadline } = launch;
        // The link still works if an upgrade has replaced the file during a long wait.
        let linux = cfg!(target_os = "linux");
        let program = if linux { "/proc/self/exe".into() } else { env::current_exe()? };
        let (its_lifeline, mut lifeline) = io::pipe()?;
        let (reports, its_reports) = io::pipe()?;
        fcntl_setfd(&its_lifeline, FdFlags::empty())?;
        fcntl_setfd(&its_reports, FdFlags::empty())?;
        let numbers = [its_lifeline.as_raw_fd(), its_reports.as_raw_fd()];
        let mut command = Command::new(program);
        command.arg0(WATCHDOG).args(numbers.map(|number| number.to_string())).process_group(0);
        for (name, value) in variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let process = command.spawn()?;
        drop((its_lifeline, its_reports));

        // As arguments, the words would let `pkill -f` of the command hit the watchdog too.
        let orders = serde_json::to_string(&(words, spares_rest, Deadline::at(deadline).0))?;
        lifeline.write_all((orders + "\n").as_bytes())?;
        ioctl_fionbio(&lifeline, true)?;
        let first = Report::read(&reports).unwrap_or(Report::Gone);
        // From here on, reading the pipe does not block.
        let readiness = Some(Receiver::from_owned_fd(reports.try_clone()?.into())?);
        Ok((Self { process, lifeline, deadline, reports, readiness }, first))
    }

    pub fn id(&self) -> Pid {
        Pid::from_raw(self.process.id().cast_signed())
    }

    pub fn set_deadline(&mut self, deadline: Instant) {
        // A write this short is atomic. If it fails, the earlier deadline stands.
        if deadline != self.deadline
            && self.lifeline.write_all(&Deadline::at(deadline).0.to_ne_bytes()).is_ok()
        {
            self.deadline = deadline;
        }
    }

    /// The next report, if one has come.
    pub fn try_report(&mut self) -> Option<Report> {
        let report = self.readiness.as_ref().and_then(|_| Report::read(&self.reports))?;
        self.readiness.take_if(|_| matches!(report, Report::Gone));
        Some(report)
    }

    /// Waits until there may be new reports. Read them all before waiting again.
    pub async fn changed(&self) {
        let Some(pipe) = &self.readiness else {
            return future::pending().await;
        };
        let _ = pipe.readable().await;
        // This clears the readiness.
        let _ = pipe.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
    }
}

impl Drop for Watchdog {
    /// Calls the watchdog off, unless the tool is crashing.
    fn drop(&mut self) {
        if !thread::panicking() && matches!(self.process.try_wait(), Ok(None)) {
            let _ = self.process.kill();
            let _ = self.process.wait();
        }
    }
}

pub fn is_this_process() -> bool {
    env::args_os().next().is_some_and(|name| name == WATCHDOG)
}
