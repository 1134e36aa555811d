//! What the watchdog process does.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::RawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, close};
use tokio::net::unix::pipe::Receiver;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use super::{Deadline, Report};
use crate::init;
use crate::processes::WATCHDOG;
use crate::run::tree::{KILL_INTERVAL, KILL_LIMIT, Tree};
use crate::signals::{self, Signals};

/// Timers stand still while the host is suspended, so the deadline is looked at this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

#[tokio::main(flavor = "current_thread")]
pub async fn main() -> io::Result<()> {
    let _ = fs::write("/proc/self/comm", WATCHDOG);
    let numbers: Vec<_> = env::args().skip(1).filter_map(|word| word.parse().ok()).collect();
    let &[lifeline, reports] = numbers.as_slice() else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let lifeline = take_inherited(lifeline, File::options().read(true))?;
    let reports = take_inherited(reports, File::options().write(true))?;
    let mut orders = String::new();
    BufReader::new(&lifeline).read_line(&mut orders)?;
    let (words, spares_rest, deadline): (Vec<OsString>, bool, u64) = serde_json::from_str(&orders)?;
    let mut deadline = Deadline(deadline);
    // From here on, reading the pipe does not block.
    let readiness = Receiver::from_file(lifeline.try_clone()?)?;
    let mut changes = signal(SignalKind::child())?;
    let mut signals = Signals::catch(signals::fatal())?;
    Signals::catch(signals::SUSPENDING)?;
    init::adopt_orphans();

    if deadline.left().is_zero() {
        Report::Overdue.write(&reports);
        return Ok(());
    }
    let leader = match start(&words) {
        Ok(leader) => leader,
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
        // Nothing here rests on having been woken: after a freeze, a timer may come first.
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
        let is_at_work = has_children || tree.group.is_some();
        let needs_lock = is_at_work && !(spares_rest && leader_has_ended);
        let tool_lives = read_deadlines(&lifeline, &mut deadline);
        if needs_lock && (!tool_lives || deadline.left().is_zero()) {
            Report::Overdue.write(&reports);
            kill_all(&mut tree);
            return Ok(());
        }
        if !tool_lives {
            return Ok(());
        }
        tokio::select! {
            biased;
            signal = signals.next() => Report::Signalled(signal).write(&reports),
            _ = changes.recv() => {}
            // This clears the readiness.
            _ = readiness.readable() => drop(readiness.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()))),
            () = sleep(deadline.left().min(LONGEST_SLEEP)), if needs_lock => {}
        }
    }
}

/// Opens a pipe that the tool left open, and keeps it from the command.
fn take_inherited(descriptor: RawFd, options: &OpenOptions) -> io::Result<File> {
    let directory = if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" };
    let pipe = options.open(format!("{directory}/{descriptor}"))?;
    close(descriptor)?;
    Ok(pipe)
}

/// Starts the command as the leader of a new group.
fn start(words: &[OsString]) -> io::Result<Pid> {
    let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let leader = match Command::new(program).args(arguments).process_group(0).spawn() {
        // As with execvp(3), a file with no `#!` line is a script for the shell.
        Err(error) if error.raw_os_error() == Some(Errno::ENOEXEC as i32) => {
            Command::new("/bin/sh")
                .args(["-c", r#"exec "$@""#, "sh"])
                .args(words)
                .process_group(0)
                .spawn()
        }
        started => started,
    };
    Ok(Pid::from_raw(leader?.id().cast_signed()))
}

/// Keeps the latest of those that have come. Returns whether the pipe is still open.
fn read_deadlines(mut lifeline: &File, deadline: &mut Deadline) -> bool {
    let mut bytes = [0; 8];
    loop {
        match lifeline.read_exact(&mut bytes) {
            Ok(()) => *deadline = Deadline(u64::from_ne_bytes(bytes)),
            Err(error) => return error.kind() == io::ErrorKind::WouldBlock,
        }
    }
}

fn kill_all(tree: &mut Tree) {
    let start = Instant::now();
    loop {
        tree.signal_all(signals::SIGKILL);
        if !init::reap(|_, _| {}) || start.elapsed() > KILL_LIMIT {
            return;
        }
        tree.forget_empty_group();
        thread::sleep(KILL_INTERVAL);
    }
}
