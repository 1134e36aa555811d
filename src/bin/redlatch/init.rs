//! The duties of an init process, which the tool has as PID 1 of a container and as a subreaper.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::{io, process};

use nix::unistd::Pid;
use rustix::process::{WaitOptions, wait};
use tokio::signal::unix::{SignalKind, signal};

use crate::exit::{Failure, Outcome};
use crate::signals::{self, Signals};

/// On Linux, makes this process the parent of every descendant whose own parent ends.
pub fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_child_subreaper(true);
}

/// Collects each child that has ended or was suspended. Returns whether any child is left.
pub fn reap(mut changed: impl FnMut(Pid, ExitStatus)) -> bool {
    loop {
        // nix's `waitpid` would lose the status of a child that a real-time signal ended.
        match wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            Ok(Some((child, status))) => {
                changed(Pid::from_raw(child.as_raw_pid()), ExitStatus::from_raw(status.as_raw()));
            }
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

/// Leaves no child a zombie from now on.
pub fn keep_reaping() -> io::Result<()> {
    let mut changes = signal(SignalKind::child())?;
    tokio::spawn(async move {
        loop {
            reap(|_, _| {});
            changes.recv().await;
        }
    });
    Ok(())
}

/// Lets a signal end `work` in PID 1 too, for which the kernel drops those that have no handler.
pub async fn interruptible(work: impl Future<Output = Outcome>) -> Outcome {
    let mut signals = Signals::catch(signals::fatal().filter(|_| process::id() == 1))?;
    tokio::select! {
        outcome = work => outcome,
        signal = signals.next() => Err(Failure::signalled(signal)),
    }
}
