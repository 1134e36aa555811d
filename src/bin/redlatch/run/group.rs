//! The command, as the leader of a process group of its own.

use std::ops::RangeInclusive;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{sleep, timeout, timeout_at};

use super::members;
use super::signals::{self, Signals};
use super::terminal::Terminal;
use super::watchdog::Watchdog;
use crate::exit::{self, Failure};
use crate::text;

/// No signal tells of being brought to the foreground.
const POLL: Duration = Duration::from_millis(20);

/// The statuses that stand for a fatal signal.
const SIGNALLED: RangeInclusive<u8> = 129..=192;

/// A service manager signals the group and the tool in either order, so the leader can exit first.
const SIGNAL_LAG: Duration = Duration::from_millis(250);

/// How long a wait for the rest of the group goes unmentioned.
const QUIET_WAIT: Duration = Duration::from_secs(2);

pub struct Group {
    id: Pid,
    leader: Child,
    status: Option<u8>,
    exited_at: Option<Instant>,
    told_to_end: bool,
    mentioned_wait: bool,
    changes: unix::Signal,
    terminal: Option<Terminal>,
    wants_terminal: bool,
    _watchdog: Watchdog,
}

impl Group {
    pub fn spawn(mut command: Command) -> Result<Self, Failure> {
        let changes = unix::signal(SignalKind::child())?;
        Signals::catch(signals::SUSPENDING)?;
        let mut watchdog = Watchdog::spawn()?;
        let leader = command.process_group(0).spawn().map_err(|error| {
            let missing = error.kind() == io::ErrorKind::NotFound;
            let status = if missing { exit::NOT_FOUND } else { exit::CANNOT_EXECUTE };
            Failure::new(status, format!("cannot run {}: {error}", command.get_program().display()))
        })?;
        let id = Pid::from_raw(leader.id().cast_signed());
        if let Err(error) = watchdog.watch(id) {
            let _ = killpg(id, Signal::SIGKILL);
            return Err(Failure::new(exit::SYSTEM, format!("cannot start the watchdog: {error}")));
        }
        Ok(Self {
            id,
            leader,
            status: None,
            exited_at: None,
            told_to_end: false,
            mentioned_wait: false,
            changes,
            terminal: Terminal::controlling(),
            wants_terminal: Terminal::is_interactive(),
            _watchdog: watchdog,
        })
    }

    /// Sends a signal to every member, and wakes those that are suspended so that they get it.
    pub fn forward(&mut self, signal: Signal) {
        self.told_to_end |= signals::ENDING.contains(&signal);
        self.send(signal);
        self.send(Signal::SIGCONT);
    }

    /// Waits until the command's work is over, and gives its exit status. Cancel safe.
    pub async fn end(&mut self) -> u8 {
        let status = self.leader_exit().await;
        let exited_at = *self.exited_at.get_or_insert_with(Instant::now);
        if self.normal_exit().is_some() {
            let _ = timeout_at((exited_at + SIGNAL_LAG).into(), members::gone(self.id)).await;
            return status;
        }
        // A signal ends a shell at once, while the program that it started may still be at work.
        if timeout_at((exited_at + QUIET_WAIT).into(), self.emptied()).await.is_err() {
            if !mem::replace(&mut self.mentioned_wait, true) {
                say_aside(format!("keeping the lock until process group {} has ended", self.id));
            }
            self.emptied().await;
        }
        status
    }

    /// The leader's status, if it has exited and no signal cut the command short.
    pub fn normal_exit(&mut self) -> Option<u8> {
        self.exit_status().filter(|status| !self.told_to_end && !SIGNALLED.contains(status))
    }

    /// Waits for the leader's exit status, and does its job control meanwhile.
    async fn leader_exit(&mut self) -> u8 {
        loop {
            if let Some(status) = self.exit_status() {
                return status;
            }
            if self.wants_terminal && self.terminal.as_mut().is_some_and(|tty| tty.lend(self.id)) {
                self.wants_terminal = false;
                self.send(Signal::SIGCONT);
            }
            tokio::select! {
                _ = self.changes.recv() => {}
                () = sleep(POLL), if self.wants_terminal => {}
            }
        }
    }

    /// Sends TERM now, and KILL at `kill_at` if a member is left.
    pub async fn stop(mut self, kill_at: Instant) {
        self.forward(Signal::SIGTERM);
        if timeout_at(kill_at.into(), self.emptied()).await.is_err() {
            self.send(Signal::SIGKILL);
            // A command of another user, as under sudo(8), may be out of reach.
            let _ = timeout(Duration::from_secs(5), self.emptied()).await;
        }
    }

    /// Waits for the last member of a group that was cut short, and tidies up after it.
    async fn emptied(&mut self) {
        self.leader_exit().await;
        members::gone(self.id).await;
        self.terminal.iter().for_each(Terminal::restore_modes);
    }

    fn exit_status(&mut self) -> Option<u8> {
        self.status = self.status.or_else(|| self.poll_leader());
        self.status
    }

    fn poll_leader(&mut self) -> Option<u8> {
        // std knows every fatal signal, real-time ones too, but only nix reports a suspension.
        if let Ok(Some(status)) = self.leader.try_wait() {
            let code = status.code().map(|code| code as u8);
            return code.or(status.signal().map(exit::for_signal));
        }
        match waitpid(self.id, Some(WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED)) {
            Ok(WaitStatus::Exited(_, code)) => return Some(code as u8),
            Ok(WaitStatus::Signaled(_, signal, _)) => return Some(exit::for_signal(signal as i32)),
            Ok(WaitStatus::Stopped(_, Signal::SIGTTIN | Signal::SIGTTOU)) => {
                self.wants_terminal = true;
            }
            Ok(WaitStatus::Stopped(_, Signal::SIGTSTP)) => {
                self.send(Signal::SIGCONT);
                say_aside("a command cannot be suspended while it holds a lock".to_owned());
            }
            Ok(_) => {}
            Err(_) => return Some(exit::SYSTEM),
        }
        None
    }

    fn send(&self, signal: Signal) {
        // This fails only if no member is left that may be signalled.
        let _ = killpg(self.id, signal);
    }
}

/// A full pipe or a paused terminal blocks a write, which must not hold up the watch on the lease.
fn say_aside(message: String) {
    let _ = thread::Builder::new().spawn(move || text::say(&message));
}
