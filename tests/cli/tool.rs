//! Starting the tool, and watching it and its children.

use std::fmt::Display;
use std::fs;
use std::os::unix::process::CommandExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use testkit::{Port, Process, Server, eventually};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_redlatch");

/// A command that says when it has started, and ends when it is sent a line.
pub const HOLD: &str = "echo started; read line";

/// The tool with its environment. It inherits only PATH, so it knows of no server but the test's.
#[derive(Clone, Default)]
pub struct Tool(Vec<(&'static str, String)>);

#[derive(Debug)]
pub struct Finished {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Tool {
    pub fn on(server: &Server) -> Self {
        Self::default().with("REDIS_URL", server.url())
    }

    /// Makes `server` speak TLS under this name. Also gives the PEM of the one self-signed
    /// certificate and key that are the authority, the server and the client.
    pub fn over_tls(server: &Server, name: &str) -> (Self, String, Port) {
        let identity = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        let pem = identity.cert.pem() + &identity.signing_key.serialize_pem();
        let port = server.serve_tls(&pem, &pem, &pem);
        let url = format!("rediss://127.0.0.1:{}", port.number());
        (Self::default().with("REDIS_URL", url), pem, port)
    }

    pub fn with(mut self, variable: &'static str, value: impl Into<String>) -> Self {
        self.0.push((variable, value.into()));
        self
    }

    /// Any program, in the tool's environment.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).envs(self.0.clone());
        // The tests may run under `nohup`, and the tool leaves an ignored signal ignored.
        // SAFETY: `signal` may be called between a fork and an exec.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGHUP, libc::SIG_DFL);
                Ok(())
            })
        };
        command
    }

    /// Runs to the end. The arguments are `words`, split at spaces.
    pub fn run(&self, words: &str) -> Finished {
        self.run_with(words, &[])
    }

    /// The same, followed by arguments that are not split.
    pub fn run_with(&self, words: &str, rest: &[&str]) -> Finished {
        Finished::of(self.command(PROGRAM).args(words.split_whitespace()).args(rest))
    }

    /// Runs a bash script to its end. It has the tool in `$0`.
    pub fn bash(&self, script: &str) -> Finished {
        Finished::of(self.command("bash").args(["-c", script, PROGRAM]))
    }

    /// Starts a bash script, with both of its output streams in one pipe. It has the tool in `$0`.
    pub fn spawn_bash(&self, script: &str) -> Process {
        let mut command = self.command("bash");
        command.args(["-c", &format!("exec 2>&1; {script}"), PROGRAM]);
        spawn_piped(command)
    }

    /// Starts in the background, with piped input and output.
    pub fn spawn(&self, words: &str, rest: &[&str]) -> Process {
        let mut command = self.command(PROGRAM);
        command.args(words.split_whitespace()).args(rest);
        spawn_piped(command)
    }

    /// Starts `run WORDS` on a shell script.
    pub fn script(&self, words: &str, script: &str) -> Process {
        self.spawn(&format!("run {words} -- sh -c"), &[script])
    }

    /// Starts `run WORDS` on [`HOLD`], and returns once it has the lock.
    pub fn hold(&self, words: &str) -> Process {
        let holder = self.script(words, HOLD);
        holder.expect_line("started");
        holder
    }

    pub fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{words} --json")).expect(0).stdout).unwrap()
    }

    pub fn await_waiters(&self, name: &str, count: usize) {
        eventually("the queue has that length", || self.waiters(name) == count);
    }

    pub fn waiters(&self, name: &str) -> usize {
        self.json(&format!("show {name}"))["waiters"].as_array().unwrap().len()
    }
}

impl Finished {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            status: output.status.code().expect("no signal kills the tool"),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    pub fn expect(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{self:?}");
        self
    }

    /// Asserts that either stream has this text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "no {text:?}: {self:?}");
        self
    }

    #[track_caller]
    pub fn silently(self) {
        assert_eq!((&*self.stdout, &*self.stderr), ("", ""));
    }
}

pub fn spawn_piped(mut command: Command) -> Process {
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    Process::spawn(command)
}

#[track_caller]
pub fn status(process: &Process) -> i32 {
    process.wait().code().expect("no signal kills the tool")
}

/// The signal that the process ends by.
#[track_caller]
pub fn fatal_signal(process: &Process) -> Signal {
    let status = process.wait();
    status.signal().and_then(|number| number.try_into().ok()).unwrap_or_else(|| panic!("{status}"))
}

/// Ends a command that waits for a line, and expects success.
#[track_caller]
pub fn finish(holder: &Process) {
    holder.send_line("");
    assert_eq!(status(holder), 0);
}

pub fn signal(process: &Process, signal: Signal) {
    kill(Pid::from_raw(process.id().cast_signed()), signal).unwrap();
}

/// A zombie does not count: not every container reaps orphans.
pub fn is_alive(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// The process ids of a process's children, zombies included.
pub fn children(parent: impl Display) -> Vec<String> {
    let line = format!("\nPPid:\t{parent}\n");
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries
        .filter(|it| {
            fs::read_to_string(it.path().join("status")).is_ok_and(|it| it.contains(&line))
        })
        .map(|entry| entry.file_name().into_string().unwrap())
        .collect()
}

pub fn signal_pid(pid: &str, signal: Signal) {
    kill(Pid::from_raw(pid.parse().unwrap()), signal).unwrap();
}

pub fn is_locked(server: &Server, name: &str) -> bool {
    server.cmd(&["EXISTS", &format!("lock:{name}")])
}
