//! The running command, with every process that it has started.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};
use std::{io, mem};

use nix::unistd::Pid;
use tokio::time::{sleep_until, timeout, timeout_at};

use super::relay::{Receiver, Relay};
use super::terminal::Terminal;
use super::tree::{KILL_INTERVAL, KILL_LIMIT, Tree};
use super::watchdog::{Launch, Report, Watchdog};
use crate::exit::{self, Failure};
use crate::signals::*;
use crate::{init, processes, text};

/// No signal tells of an empty process group, or of being brought to the foreground.
const POLL: Duration = Duration::from_millis(50);

/// How long a wait for the remaining processes goes unmentioned.
const QUIET_WAIT: Duration = Duration::from_secs(2);

/// How the command ended.
#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Exited(u8),
    Signalled(Signal),
    /// The watchdog killed it, since the tool had not moved the deadline on.
    Overdue,
}

pub struct Job {
    tree: Tree,
    /// That of the leader, which is the process that the command began as, unless the rest was cut
    /// short after it.
    end: Option<End>,
    ended_at: Option<Instant>,
    /// Whether the lock is only for the leader, as with `-o`.
    spares_rest: bool,
    relay: Relay,
    /// The latest signal that asked the command to end.
    told_to_end: Option<Signal>,
    /// The latest signal that only the group was sent. If that ends the group, the rest get it.
    sent_to_group: Option<Signal>,
    is_being_killed: bool,
    mentioned_wait: bool,
    terminal: Option<Terminal>,
    wants_terminal: bool,
    watchdog: Watchdog,
    watchdog_is_childless: bool,
}

impl Job {
    pub fn spawn(launch: &Launch) -> Result<Self, Failure> {
        Signals::catch(SUSPENDING)?;
        // If the watchdog is killed, the command's processes come to the tool. They must not be
        // confused with children that it already has, as after `helper & exec redlatch`.
        init::adopt_orphans();
        let has_children = init::reap(|_, _| {});
        let earlier = has_children.then(|| processes::descendants(Pid::this(), &[]));
        let unrelated = earlier.iter().flatten().map(|process| process.id).collect();

        let (watchdog, first) = Watchdog::spawn(launch).map_err(|error| {
            Failure::new(exit::SYSTEM, format!("cannot start the watchdog: {error}"))
        })?;
        let group = match first {
            Report::Started(leader) => Some(leader),
            Report::Failed(errno) => {
                let error = io::Error::from_raw_os_error(errno);
                let missing = error.kind() == io::ErrorKind::NotFound;
                let status = if missing { exit::NOT_FOUND } else { exit::CANNOT_EXECUTE };
                let program = launch.words[0].display();
                return Err(Failure::new(status, format!("cannot run {program}: {error}")));
            }
            // The watchdog has gone, perhaps after it started the command.
            _ => None,
        };
        Ok(Self {
            tree: Tree { group, root: watchdog.id(), unrelated },
            end: matches!(first, Report::Overdue).then_some(End::Overdue),
            ended_at: None,
            spares_rest: launch.spares_rest,
            relay: Relay::default(),
            told_to_end: None,
            sent_to_group: None,
            is_being_killed: false,
            mentioned_wait: false,
            terminal: Terminal::controlling(),
            wants_terminal: Terminal::is_interactive(),
            watchdog,
            watchdog_is_childless: false,
        })
    }

    /// Has the watchdog kill the command at `deadline`, in place of any earlier one.
    pub fn allow_until(&mut self, deadline: Instant) {
        self.watchdog.set_deadline(deadline);
    }

    /// Takes a signal that was meant for the command.
    pub fn signalled(&mut self, signal: Signal, receiver: Receiver) {
        if ENDING.contains(&signal) {
            self.told_to_end = Some(signal);
        }
        self.note_interruption(signal);
        self.relay.note(signal, receiver);
    }

    /// Work that the leader left running is no success if a signal cuts it short.
    fn note_interruption(&mut self, signal: Signal) {
        if ENDING.contains(&signal) && self.end == Some(End::Exited(0)) && self.has_rest() {
            self.end = Some(End::Signalled(signal));
        }
    }

    /// Whether the lock is kept for other processes than the leader.
    fn has_rest(&self) -> bool {
        !self.spares_rest && !self.watchdog_is_childless
    }

    /// Waits until the command's work is over. Cancel safe.
    pub async fn end(&mut self) -> End {
        self.leader_exit().await;
        let mention_at = *self.ended_at.get_or_insert_with(Instant::now) + QUIET_WAIT;
        if timeout_at(mention_at.into(), self.wind_down()).await.is_err() {
            if !mem::replace(&mut self.mentioned_wait, true) {
                let advice = if self.is_cut_short() { "" } else { "; -o would release it" };
                let rest = self.remainder();
                text::say_aside(format!("keeping the lock while waiting for {rest}{advice}"));
            }
            self.wind_down().await;
        }
        self.leader_exit().await
    }

    /// How the command ended, if its work is over.
    pub fn try_end(&mut self) -> Option<End> {
        if self.is_over() { self.end } else { None }
    }

    /// Sends every process TERM now, and KILL at `kill_at` if it is left.
    pub async fn stop(mut self, kill_at: Instant) {
        (self.told_to_end, self.sent_to_group, self.spares_rest) = (Some(SIGTERM), None, false);
        self.relay = Relay::default();
        self.allow_until(kill_at);
        self.tree.signal_all(SIGTERM);
        if timeout_at(kill_at.into(), self.wind_down()).await.is_err() {
            self.is_being_killed = true;
            if timeout(KILL_LIMIT, self.wind_down()).await.is_err() {
                text::say(&format!("cannot kill {}", self.remainder()));
            }
        }
    }

    /// Waits for the leader to end, and lends it the terminal meanwhile.
    async fn leader_exit(&mut self) -> End {
        loop {
            self.read_reports();
            if let Some(end) = self.end {
                return end;
            }
            self.pass_signals_on();
            if self.wants_terminal
                && let (Some(terminal), Some(group)) = (&mut self.terminal, self.tree.group)
                && terminal.lend(group)
            {
                self.wants_terminal = false;
                self.tree.signal_group(SIGCONT);
            }
            self.pause((self.wants_terminal && self.terminal.is_some()).then_some(POLL)).await;
        }
    }

    /// Waits for the command's last process, and tidies up after it.
    async fn wind_down(&mut self) {
        while !self.is_over() {
            self.pass_signals_on();
            let is_cut_short = self.is_cut_short();
            if self.is_being_killed {
                self.tree.signal_all(SIGKILL);
            } else if !is_cut_short {
                // Ctrl-C must reach the tool again, to be passed on to those that are left.
                self.terminal.iter().for_each(Terminal::take_back);
            } else if self.tree.group_has_ended() {
                self.terminal.iter().for_each(Terminal::reset);
                let ended_by =
                    |it: &Signal| ENDING.contains(it) || self.end == Some(End::Signalled(*it));
                if let Some(signal) = self.sent_to_group.take().filter(ended_by) {
                    self.tree.signal_all(signal);
                }
            }
            // Background work may go on for hours, and the watchdog reports its end.
            let polls = is_cut_short || self.watchdog_is_childless;
            self.pause(if self.is_being_killed {
                Some(KILL_INTERVAL)
            } else {
                polls.then_some(POLL)
            })
            .await;
        }
        if self.is_cut_short() {
            self.terminal.iter().for_each(Terminal::reset);
        }
    }

    /// Processes outside the group are left to their parents for as long as the group lasts: a
    /// server shuts its workers down in its own way.
    fn pass_signals_on(&mut self) {
        for signal in self.relay.take_due() {
            self.note_interruption(signal);
            if self.tree.group_has_ended() {
                self.sent_to_group = None;
                self.tree.signal_all(signal);
            } else {
                if self.told_to_end.is_none() || ENDING.contains(&signal) {
                    self.sent_to_group = Some(signal);
                }
                self.tree.signal_group(signal);
                // A suspended member would not get it.
                self.tree.signal_group(SIGCONT);
            }
        }
    }

    /// The size of the terminal has changed. Saying so twice does no harm.
    pub fn resized(&self) {
        self.tree.signal_group(SIGWINCH);
    }

    /// Waits for news from the watchdog, for a signal to be due, or for `longest`.
    async fn pause(&self, longest: Option<Duration>) {
        let ends = [longest.map(|it| Instant::now() + it), self.relay.next_due()];
        let until = ends.into_iter().flatten().min();
        tokio::select! {
            () = self.watchdog.changed() => {}
            () = sleep_until(until.unwrap_or_else(Instant::now).into()), if until.is_some() => {}
        }
    }

    /// A shell reports a fatal signal as a status above 128.
    fn is_cut_short(&self) -> bool {
        self.told_to_end.is_some() || !matches!(self.end, Some(End::Exited(..=128 | 193..)))
    }

    fn is_over(&mut self) -> bool {
        self.read_reports();
        if self.spares_rest && self.end.is_some() && !self.is_being_killed {
            return true;
        }
        let watchdog_has_gone = self.tree.root != self.watchdog.id();
        (self.watchdog_is_childless || watchdog_has_gone && self.tree.members().is_empty())
            && self.tree.group_has_ended()
    }

    fn read_reports(&mut self) {
        while let Some(report) = self.watchdog.try_report() {
            match report {
                Report::Changed(status) => self.leader_changed(status),
                Report::Signalled(signal) => self.signalled(signal, Receiver::Watchdog),
                Report::Childless => self.watchdog_is_childless = true,
                Report::Overdue => (self.end, self.is_being_killed) = (Some(End::Overdue), true),
                Report::Gone => self.lose_watchdog(),
                Report::Started(_) | Report::Failed(_) => {}
            }
        }
    }

    fn leader_changed(&mut self, status: ExitStatus) {
        match status.stopped_signal() {
            Some(SIGTTIN | SIGTTOU) => self.wants_terminal = true,
            Some(SIGTSTP) => {
                self.tree.signal_group(SIGCONT);
                text::say_aside("a command cannot be suspended while it holds a lock".to_owned());
            }
            Some(_) => {}
            None => {
                let code = status.code().unwrap_or_default() as u8;
                // Shells and the JVM exit with 128 + n once they have handled signal n.
                let obeyed = self.told_to_end.filter(|&signal| exit::for_signal(signal) == code);
                self.end =
                    Some(status.signal().or(obeyed).map_or(End::Exited(code), End::Signalled));
            }
        }
    }

    /// Nothing would stop the command now if the tool were killed too, so it must not go on.
    fn lose_watchdog(&mut self) {
        let is_at_work = self.end.is_none() || self.has_rest();
        self.tree.root = Pid::this();
        self.is_being_killed |= is_at_work;
        if is_at_work && self.end != Some(End::Overdue) {
            self.end = Some(End::Signalled(SIGKILL));
            text::say_aside("the watchdog process has ended, so the command is killed".to_owned());
        }
    }

    /// Names the processes that still run.
    fn remainder(&self) -> String {
        let members = self.tree.members();
        if members.is_empty() {
            return "the rest of the command".to_owned();
        }
        text::first_few(members.iter().map(|it| format!("{} ({})", it.name, it.id)))
    }
}
