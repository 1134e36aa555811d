//! What the watchdog tells the tool. Each report is a byte for its kind, and a number.

use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::unistd::Pid;

use crate::signals::Signal;

#[derive(Clone, Copy)]
pub enum Report {
    /// The command runs, as the leader of this process group.
    Started(Pid),
    /// The command could not be started, with this `errno`.
    Failed(i32),
    /// The leader has ended or was suspended.
    Changed(ExitStatus),
    /// The watchdog got this signal.
    Signalled(Signal),
    /// The deadline has passed, so the command is being killed, or was not started.
    Overdue,
    /// The watchdog has no child left.
    Childless,
    /// The watchdog itself has ended. This is the end of the pipe, and is never sent.
    Gone,
}

impl Report {
    pub fn write(self, mut pipe: impl Write) {
        let (kind, number) = match self {
            Self::Started(leader) => (b's', leader.as_raw()),
            Self::Failed(errno) => (b'f', errno),
            Self::Changed(status) => (b'c', status.into_raw()),
            Self::Signalled(signal) => (b'g', signal),
            Self::Overdue => (b'o', 0),
            Self::Childless => (b'n', 0),
            Self::Gone => return,
        };
        let [a, b, c, d] = number.to_ne_bytes();
        // A write this short is atomic. It fails if the tool has gone, which the other pipe shows.
        let _ = pipe.write_all(&[kind, a, b, c, d]);
    }

    /// Gives `None` if the pipe is empty and does not block.
    pub fn read(mut pipe: impl Read) -> Option<Self> {
        let mut bytes = [0; 5];
        let read = pipe.read_exact(&mut bytes).map_err(|error| error.kind());
        let [kind, number @ ..] = bytes;
        let number = i32::from_ne_bytes(number);
        Some(match (read, kind) {
            (Err(io::ErrorKind::WouldBlock), _) => return None,
            (Ok(()), b's') => Self::Started(Pid::from_raw(number)),
            (Ok(()), b'f') => Self::Failed(number),
            (Ok(()), b'c') => Self::Changed(ExitStatus::from_raw(number)),
            (Ok(()), b'g') => Self::Signalled(number),
            (Ok(()), b'o') => Self::Overdue,
            (Ok(()), b'n') => Self::Childless,
            _ => Self::Gone,
        })
    }
}
