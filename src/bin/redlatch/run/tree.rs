//! The command's processes: its process group and, on Linux, the descendants that have left it.

use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::killpg;
use nix::unistd::Pid;

use crate::processes::{self, Process};
use crate::signals::{self, SIGCONT, Signal};

/// How often KILL is repeated, since a process may fork between being found and being killed.
pub const KILL_INTERVAL: Duration = Duration::from_millis(10);

/// When to give up on KILL. A process of another user, as under sudo(8), is out of its reach.
pub const KILL_LIMIT: Duration = Duration::from_secs(5);

pub struct Tree {
    /// `None` once the group has ended, since its id may then be given to another.
    pub group: Option<Pid>,
    /// The subreaper that all of the command's processes descend from.
    pub root: Pid,
    /// Descendants of the root that are not the command's.
    pub unrelated: Vec<Pid>,
}

impl Tree {
    /// The processes that still run.
    pub fn members(&self) -> Vec<Process> {
        let mut members = processes::descendants(self.root, &self.unrelated);
        members.retain(|process| !process.is_zombie);
        members
    }

    pub fn signal_group(&self, signal: Signal) {
        if let Some(group) = self.group {
            signals::send_to_group(group, signal);
        }
    }

    /// Signals the group and every other member, and wakes those that are suspended.
    pub fn signal_all(&self, signal: Signal) {
        self.signal_group(signal);
        self.signal_group(SIGCONT);
        for process in self.members().iter().filter(|process| Some(process.group) != self.group) {
            signals::send(process.id, signal);
            signals::send(process.id, SIGCONT);
        }
    }

    /// Whether the group has no member but zombies, which a careless parent can leave for ever.
    pub fn group_has_ended(&mut self) -> bool {
        self.forget_empty_group();
        self.group.take_if(|group| {
            let mut members = processes::all().filter(|it| it.group == *group).peekable();
            members.peek().is_some() && members.all(|member| member.is_zombie)
        });
        self.group.is_none()
    }

    pub fn forget_empty_group(&mut self) {
        self.group.take_if(|group| killpg(*group, None) == Err(Errno::ESRCH));
    }
}
