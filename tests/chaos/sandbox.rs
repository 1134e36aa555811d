//! Re-running a test as a harness process with `shim.c` preloaded, and again as its workers.
//!
//! Servers and workers inherit the shim from the harness. The machine's clock is never touched.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use tempfile::TempDir;
use testkit::Process;

use crate::worker::{self, Spec};

const DIR: &str = "CHAOS_DIR";
const ROUTES: &str = "CHAOS_ROUTES";
const WORKER: &str = "CHAOS_WORKER";

/// The whole body of the test named `test`. The histories are kept if `harness` panics.
pub fn enter(test: &str, harness: impl FnOnce()) {
    if let Ok(spec) = env::var(WORKER) {
        return worker::main(serde_json::from_str(&spec).expect("a worker's spec"));
    }
    if env::var_os(DIR).is_some() {
        return harness();
    }
    let dir = TempDir::with_prefix("redlatch-chaos-").expect("a temporary directory");
    let mut command = this_program();
    command.args([test, "--exact", "--nocapture"]);
    command.env(DIR, dir.path());
    command.env("LD_PRELOAD", build_shim(dir.path()));
    let harness = Process::spawn(command);
    while harness.exit_status().is_none() {
        thread::sleep(Duration::from_millis(50));
    }
    let passed = harness.wait().success();
    assert!(passed, "the histories are in {}", dir.keep().display());
}

/// Where this run keeps its files.
pub fn dir() -> PathBuf {
    env::var_os(DIR).expect("a sandboxed process").into()
}

/// Starts a worker whose connections to the first port of each route go to the second.
pub fn spawn_worker(spec: &Spec, routes: impl Iterator<Item = (u16, u16)>) -> Process {
    let routes: Vec<_> = routes.map(|(from, to)| format!("{from}:{to}")).collect();
    let mut command = this_program();
    command.args(env::args_os().skip(1)).stdin(Stdio::piped());
    command.env(WORKER, serde_json::to_string(spec).expect("plain data"));
    command.env(ROUTES, routes.join(" "));
    Process::spawn(command)
}

/// Puts the wall clock of a running server or worker `seconds` ahead of the machine's.
pub fn set_clock(pid: u32, seconds: i64) {
    let path = dir().join(format!("clock-{pid}"));
    let file = fs::File::options().write(true).open(path);
    file.and_then(|file| file.write_all_at(&seconds.to_ne_bytes(), 0))
        .expect("the process has loaded the shim");
}

fn this_program() -> Command {
    let mut command = Command::new(env::current_exe().expect("this program has a path"));
    command.stdout(Stdio::null());
    command
}

fn build_shim(dir: &Path) -> PathBuf {
    let (source, shim) = (dir.join("shim.c"), dir.join("shim.so"));
    fs::write(&source, include_str!("shim.c")).expect("the directory is writable");
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "-O1", "-o"]);
    let status = compile.args([&shim, &source]).arg("-ldl").status();
    assert!(status.expect("a C compiler, cc").success());
    shim
}
