//! Exit statuses, after flock(1), sysexits(3) and the shell, and the output that a command ends with.

use std::fmt::Display;
use std::io::{self, Write};

use redlatch::ErrorKind;

use crate::signals::Signal;
use crate::text;

pub const UNFIT: u8 = 1;
pub const BUSY: u8 = 1;
pub const USAGE: u8 = 64;
pub const CONFLICT: u8 = 65;
pub const UNAVAILABLE: u8 = 69;
pub const SYSTEM: u8 = 71;
pub const LOST: u8 = 75;
pub const REFUSED: u8 = 77;
pub const CANNOT_EXECUTE: u8 = 126;
pub const NOT_FOUND: u8 = 127;

pub const HELP: &str = "\
Exit status:
  the command's own, or 128 + the signal that ended it
  1    the lock is busy (see -E)       71   a system call failed
  64   wrong usage                     75   the lock was lost, or the ticket is stale
  65   the key is not a lock           77   the server refused
  69   the server is away or recovers  126, 127  the command cannot be run, or found";

/// The status to exit with, silently or with a message.
pub type Outcome = Result<u8, Failure>;

pub struct Failure {
    pub status: u8,
    pub message: String,
    /// The signal to end by, which `status` stands for.
    pub signal: Option<Signal>,
}

impl Failure {
    pub fn new(status: u8, message: impl Display) -> Self {
        let message = message.to_string();
        Self { status, message, signal: None }
    }

    pub fn usage(message: impl Display) -> Self {
        Self::new(USAGE, message)
    }

    pub fn lost(name: &[u8], cause: &str) -> Self {
        Self::new(LOST, format!("lost the lock {}: {cause}", text::printable(name)))
    }

    /// An early exit that its status explains.
    pub fn silent(status: u8) -> Self {
        Self::new(status, "")
    }

    /// A service manager counts an end by its own signal as clean, and a status of 143 as a failure.
    pub fn signalled(signal: Signal) -> Self {
        Self { signal: Some(signal), ..Self::silent(for_signal(signal)) }
    }

    /// Prints the message and gives the status.
    pub fn report(&self) -> u8 {
        // A reader that has seen enough, as `head` does, is no fault.
        if self.status != 0 && !self.message.is_empty() {
            text::say(&self.message);
        }
        self.status
    }
}

impl From<redlatch::Error> for Failure {
    fn from(error: redlatch::Error) -> Self {
        let cure = if error.kind() == ErrorKind::Recovering { "; try again then" } else { "" };
        Self::new(for_error(&error), text::error(&error) + cure)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        let reader_left = error.kind() == io::ErrorKind::BrokenPipe;
        Self::new(if reader_left { 0 } else { SYSTEM }, error)
    }
}

pub fn for_error(error: &redlatch::Error) -> u8 {
    match error.kind() {
        ErrorKind::Invalid | ErrorKind::Unsupported => USAGE,
        ErrorKind::Conflict => CONFLICT,
        ErrorKind::Lost => LOST,
        ErrorKind::Refused => REFUSED,
        _ => UNAVAILABLE,
    }
}

pub fn for_signal(signal: Signal) -> u8 {
    128 + (signal & 0x7f) as u8
}

/// Writes to standard output, without the panic of `print!` on a closed pipe.
pub fn print(text: &str) -> Outcome {
    let mut stdout = io::stdout();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()?;
    Ok(0)
}

/// Prints a line that the caller must get, so that a closed pipe is a failure too.
pub fn deliver(line: &str) -> Outcome {
    print(line).map_err(|failure| {
        Failure::new(SYSTEM, format!("cannot write to standard output: {}", failure.message))
    })
}
