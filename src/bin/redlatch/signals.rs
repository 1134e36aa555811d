//! Signals: catching them as a stream, sending them, and ending by one.
//!
//! They are plain numbers, since the types of `nix` and `rustix` leave out the real-time ones.

use std::task::Poll;
use std::{fs, future, io};

use nix::libc;
pub use nix::libc::{
    SIGABRT, SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN,
    SIGTTOU, SIGUSR1, SIGUSR2, SIGVTALRM, SIGWINCH,
};
use nix::unistd::Pid;
use tokio::signal::unix;

pub type Signal = libc::c_int;

/// These ask a command to end.
pub const ENDING: [Signal; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/// These would suspend the tool, and its renewals with it, while the command goes on.
pub const SUSPENDING: [Signal; 3] = [SIGTSTP, SIGTTIN, SIGTTOU];

/// These would kill the tool. They end a wait, and are passed on to a running command.
pub fn fatal() -> impl Iterator<Item = Signal> {
    let portable = ENDING.into_iter().chain([SIGABRT, SIGALRM, SIGUSR1, SIGUSR2, SIGVTALRM]);
    #[cfg(target_os = "linux")]
    let portable =
        portable.chain([libc::SIGIO, libc::SIGPWR]).chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
    portable
}

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// Takes the default action away from these signals, for the rest of the process's life.
    /// One that is ignored, as under nohup(1), is left so, for the command to inherit.
    pub fn catch(signals: impl IntoIterator<Item = Signal>) -> io::Result<Self> {
        let ignored = ignored_mask().unwrap_or(0);
        let wanted = signals.into_iter().filter(|signal| ignored >> (signal - 1) & 1 == 0);
        let streams = wanted.map(|signal| Ok((signal, unix::signal(signal.into())?)));
        streams.collect::<io::Result<_>>().map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        future::poll_fn(|context| {
            for (signal, stream) in &mut self.0 {
                if stream.poll_recv(context).is_ready() {
                    return Poll::Ready(*signal);
                }
            }
            Poll::Pending
        })
        .await
    }
}

fn ignored_mask() -> Option<u128> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
    u128::from_str_radix(mask.trim(), 16).ok()
}

/// Fails silently if the process has gone, or is another user's.
#[allow(unsafe_code)]
pub fn send(process: Pid, signal: Signal) {
    // SAFETY: kill(2) touches no memory of this process.
    unsafe { libc::kill(process.as_raw(), signal) };
}

pub fn send_to_group(group: Pid, signal: Signal) {
    send(Pid::from_raw(-group.as_raw()), signal);
}

/// Ends this process by a signal that it passes on. Returns for any other, for one that would dump
/// the tool's memory with the password in it, and in PID 1, which no signal of its own can end.
#[allow(unsafe_code)]
pub fn end_by(signal: Signal) {
    if fatal().any(|it| it == signal) && ![SIGQUIT, SIGABRT].contains(&signal) {
        // SAFETY: the default action runs no code of this process.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}
