//! The host's processes, from Linux's /proc. Without it, none are found.

use std::collections::HashMap;
use std::path::Path;
use std::{fs, iter, process};

use nix::unistd::{Pid, getppid};

pub struct Process {
    pub id: Pid,
    pub parent: Pid,
    pub group: Pid,
    pub name: String,
    pub is_zombie: bool,
}

impl Process {
    /// Reads proc_pid_stat(5). The name is in parentheses, and may hold any character.
    fn read(id: Pid) -> Option<Self> {
        let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let (name, fields) = stat.split_once(" (")?.1.rsplit_once(") ")?;
        let fields: Vec<_> = fields.split(' ').collect();
        let pid_at = |index: usize| fields.get(index)?.parse().ok().map(Pid::from_raw);
        // The state is the main thread's, which other threads may outlive.
        let is_zombie = *fields.first()? == "Z" && *fields.get(17)? == "1";
        Some(Self { id, parent: pid_at(1)?, group: pid_at(2)?, name: name.to_owned(), is_zombie })
    }
}

pub fn all() -> impl Iterator<Item = Process> {
    let entries = has_own_proc().then(|| fs::read_dir("/proc").ok()).flatten();
    let names = entries.into_iter().flatten().flatten().map(|entry| entry.file_name());
    names.filter_map(|name| Process::read(Pid::from_raw(name.to_str()?.parse().ok()?)))
}

/// Every process below `root`, parents first, except those in `skipped` and below them.
pub fn descendants(root: Pid, skipped: &[Pid]) -> Vec<Process> {
    let mut children = HashMap::<_, Vec<_>>::new();
    for process in all().filter(|process| !skipped.contains(&process.id)) {
        children.entry(process.parent).or_default().push(process);
    }
    let mut found = children.remove(&root).unwrap_or_default();
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(&parent.id).unwrap_or_default());
        next += 1;
    }
    found
}

/// This process's parent, its parent, and so on.
pub fn ancestors() -> impl Iterator<Item = Process> {
    let parent = has_own_proc().then(getppid).and_then(Process::read);
    iter::successors(parent, |process| Process::read(process.parent))
}

/// A new PID namespace can keep the outer /proc, whose numbers mean other processes here.
fn has_own_proc() -> bool {
    fs::read_link("/proc/self").is_ok_and(|own| own == Path::new(&process::id().to_string()))
}

/// The watchdog's name. It is unlike the tool's, so that killing the tool by name spares the watchdog.
pub const WATCHDOG: &str = "lock-watchdog";

/// The process ids of the tools whose commands this process is part of.
pub fn enclosing_tools() -> impl Iterator<Item = Pid> {
    ancestors().filter(|process| process.name == WATCHDOG).map(|watchdog| watchdog.parent)
}
