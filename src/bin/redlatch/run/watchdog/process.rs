//! What the watchdog process does.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader};
use std::os::fd::RawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;
use std::time::Instant;
use std::{env, thread};

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{Pid, close, getppid};
use tokio::net::unix::pipe::Receiver;
use tokio::signal::unix::{SignalKind, signal};

use super::Report;
use crate::init;
use crate::processes::WATCHDOG;
use crate::run::tree::{KILL_INTERVAL, KILL_LIMIT, Tree};
use crate::signals::{self, Signals};

#[tokio::main(flavor = "current_thread")]
pub async fn main() -> io::Result<()> {
    let _ = fs::write("/proc/self/comm", WATCHDOG);
    let numbers: Vec<_> = env::args().skip(1).filter_map(|word| word.parse().ok()).collect();
    let &[tool, lifeline, reports] = numbers.as_slice() else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let tool = Pid::from_raw(tool);
    let lifeline = take_inherited(lifeline, File::options().read(true))?;
    let reports = take_inherited(reports, File::options().write(true))?;
    let mut command = read_command(&lifeline)?;
    let lifeline = Receiver::from_file(lifeline)?;
    let mut changes = signal(SignalKind::child())?;
    let mut signals = Signals::catch(signals::FORWARDED)?;
    Signals::catch(signals::SUSPENDING)?;
    init::adopt_orphans();

    let leader = match command.process_group(0).spawn() {
        Ok(leader) => Pid::from_raw(leader.id().cast_signed()),
        Err(error) => {
            Report::Failed(error.raw_os_error().unwrap_or(Errno::EINVAL as i32)).write(&reports);
            return Ok(());
        }
    };
    Report::Started(leader).write(&reports);
    // The tool's caller may have blocked it. The command has inherited that mask unchanged.
    SigSet::from(Signal::SIGCHLD).thread_unblock()?;

    let mut tree = Tree { group: Some(leader), root: Pid::this(), unrelated: Vec::new() };
    let mut leader_has_ended = false;
    loop {
        tokio::select! {
            biased;
            () = closed(&lifeline) => break,
            // The command may signal its parent, and mean the tool.
            signal = signals.next() => if getppid() == tool {
                let _ = kill(tool, signal);
            },
            _ = changes.recv() => {
                let has_children = init::reap(|child, status| {
                    // Once the leader has ended, its id may be given to another descendant.
                    if child == leader && !leader_has_ended {
                        leader_has_ended = status.stopped_signal().is_none();
                        Report::Changed(status).write(&reports);
                    }
                });
                tree.forget_empty_group();
                if !has_children {
                    Report::Childless.write(&reports);
                }
            }
        }
    }
    kill_all(&mut tree);
    Ok(())
}

/// Opens a pipe that the tool left open, and keeps it from the command.
fn take_inherited(descriptor: RawFd, options: &OpenOptions) -> io::Result<File> {
    let directory = if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" };
    let pipe = options.open(format!("{directory}/{descriptor}"))?;
    close(descriptor)?;
    Ok(pipe)
}

fn read_command(lifeline: &File) -> io::Result<Command> {
    let mut line = String::new();
    BufReader::new(lifeline).read_line(&mut line)?;
    let words: Vec<OsString> = serde_json::from_str(&line)?;
    let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command.args(arguments);
    Ok(command)
}

async fn closed(lifeline: &Receiver) {
    while lifeline.readable().await.is_ok() && !matches!(lifeline.try_read(&mut [0]), Ok(0)) {}
}

fn kill_all(tree: &mut Tree) {
    let start = Instant::now();
    loop {
        tree.signal_all(Signal::SIGKILL);
        if !init::reap(|_, _| {}) || start.elapsed() > KILL_LIMIT {
            return;
        }
        tree.forget_empty_group();
        thread::sleep(KILL_INTERVAL);
    }
}
