//! Whether a process group has a member that still runs.

use std::fs;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::killpg;
use nix::unistd::Pid;

/// No signal tells of an empty group.
const POLL: Duration = Duration::from_millis(50);

pub async fn gone(group: Pid) {
    while killpg(group, None) != Err(Errno::ESRCH) && !only_zombies(group) {
        tokio::time::sleep(POLL).await;
    }
}

/// In a container with no init, nobody reaps orphans, so they stay in the group for ever.
fn only_zombies(group: Pid) -> bool {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut members = processes
        .filter_map(|process| fs::read(process.path().join("stat")).ok())
        .filter_map(|stat| is_zombie_in(group, &String::from_utf8_lossy(&stat)))
        .peekable();
    members.peek().is_some() && members.all(|zombie| zombie)
}

/// Reads a line of proc_pid_stat(5). Gives `None` for a process of another group.
fn is_zombie_in(group: Pid, stat: &str) -> Option<bool> {
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let (state, its_group, threads) = (*fields.first()?, fields.get(2)?, *fields.get(17)?);
    // The state is the main thread's, which others may outlive.
    (its_group.parse() == Ok(group.as_raw())).then_some(state == "Z" && threads == "1")
}
