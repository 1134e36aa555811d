//! Takes the command's process group down if the tool is killed.
//!
//! Linux's parent-death signal would reach the command but not its children. So a second copy of
//! this program reads a pipe from the tool, and kills the group if the pipe closes.

use std::io::{self, PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::{env, thread};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

/// Unlike the tool's name, so that killing the tool by name spares the watchdog.
const NAME: &str = "lock-watchdog";

pub struct Watchdog {
    process: Child,
    lifeline: PipeWriter,
}

impl Watchdog {
    pub fn spawn() -> io::Result<Self> {
        // The link still works if an upgrade has replaced the file during a long wait.
        let linux = cfg!(target_os = "linux");
        let program = if linux { "/proc/self/exe".into() } else { env::current_exe()? };
        let (input, lifeline) = io::pipe()?;
        let process = Command::new(program)
            .arg0(NAME)
            .process_group(0)
            .stdin(input)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { process, lifeline })
    }

    pub fn watch(&mut self, group: Pid) -> io::Result<()> {
        self.lifeline.write_all(group.to_string().as_bytes())
    }
}

impl Drop for Watchdog {
    /// Calls the watchdog off, unless the tool is crashing.
    fn drop(&mut self) {
        if !thread::panicking() {
            let _ = self.process.kill();
            let _ = self.process.wait();
        }
    }
}

pub fn is_this_process() -> bool {
    env::args_os().next().is_some_and(|name| name == NAME)
}

pub fn keep_watch() {
    let _ = std::fs::write("/proc/self/comm", NAME);
    let told = io::read_to_string(io::stdin()).unwrap_or_default();
    if let Ok(group @ 2..) = told.parse() {
        let _ = killpg(Pid::from_raw(group), Signal::SIGKILL);
    }
}
