//! Lends the terminal to the command: only the foreground process group may read it.

use std::fs::File;
use std::io::{self, IsTerminal};

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

pub struct Terminal {
    device: File,
    borrower: Option<Pid>,
    /// As they were before the first loan.
    modes: Option<Termios>,
}

impl Terminal {
    /// Call this after the command has started, which would otherwise inherit a blocked signal.
    pub fn controlling() -> Option<Self> {
        let device = File::open("/dev/tty").ok()?;
        // With SIGTTOU blocked, the tool can write to the terminal and take it back while it is
        // in the background.
        SigSet::from(Signal::SIGTTOU).thread_block().ok()?;
        Some(Self { device, borrower: None, modes: None })
    }

    /// Whether the command should have the terminal from the start. In a pipeline it gets it only
    /// by using it, since a pager next to it may need it more.
    pub fn is_interactive() -> bool {
        io::stdin().is_terminal() && io::stdout().is_terminal()
    }

    /// Puts `group` in the foreground, unless the tool is a background job itself.
    pub fn lend(&mut self, group: Pid) -> bool {
        let ours = tcgetpgrp(&self.device).is_ok_and(|now| now == getpgrp() || now == group);
        if ours && self.modes.is_none() {
            self.modes = tcgetattr(&self.device).ok();
        }
        let lent = ours && tcsetpgrp(&self.device, group).is_ok();
        if lent {
            self.borrower = Some(group);
        }
        lent
    }

    /// Takes the terminal back, and undoes what a killed command left, such as echo turned off. A
    /// shell does that for its own jobs, but it may see the tool exit normally.
    pub fn reset(&self) {
        if let Some(modes) = self.modes.as_ref().filter(|_| self.is_lent()) {
            let _ = tcsetattr(&self.device, SetArg::TCSANOW, modes);
        }
        self.take_back();
    }

    pub fn take_back(&self) {
        if self.is_lent() {
            let _ = tcsetpgrp(&self.device, getpgrp());
        }
    }

    /// The borrower may have passed the terminal on to a group that has since been killed.
    fn is_lent(&self) -> bool {
        self.borrower.zip(tcgetpgrp(&self.device).ok()).is_some_and(|(borrower, foreground)| {
            foreground == borrower || killpg(foreground, None) == Err(Errno::ESRCH)
        })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.take_back();
    }
}
