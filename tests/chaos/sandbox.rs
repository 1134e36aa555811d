//! Re-running a test as a harness process with `shim.c` preloaded, and again as its workers.
//!
//! Servers and workers inherit the shim from the harness. The machine's clock is never touched.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use parking_lot::Mutex;
use tempfile::TempDir;
use testkit::Process;

use crate::history::Time;
use crate::worker::{self, Spec};

const DIR: &str = "CHAOS_DIR";
const ROUTES: &str = "CHAOS_ROUTES";
const RELEASED_WORKER: &str = "CHAOS_RELEASED_WORKER";

/// Workers from this index on run the released version.
pub const CURRENT_WORKERS: usize = 4;

/// Where each group of fields lies in the shim's `struct controls`, counted in fields.
const STEP: u64 = 0;
const DRIFT: u64 = 1;
const UNREACHABLE: u64 = 4;
const MOST_UNREACHABLE: usize = 16;

/// The whole body of the test named `test`. The histories are kept if `harness` panics.
pub fn enter(test: &str, harness: impl FnOnce()) {
    if let Some(spec) = Spec::of_this_process() {
        return worker::main(spec);
    }
    if env::var_os(DIR).is_some() {
        return harness();
    }
    // Each harness runs dozens of processes, which would starve another's on a small machine.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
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

/// The program to mix in as one more worker, if there is one.
pub fn released_worker() -> Option<PathBuf> {
    env::var_os(RELEASED_WORKER).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// Starts a worker whose connections to the first port of each route go to the second.
pub fn spawn_worker(spec: &Spec, routes: impl Iterator<Item = (u16, u16)>) -> Process {
    let routes: Vec<_> = routes.map(|(from, to)| format!("{from}:{to}")).collect();
    let released = released_worker().filter(|_| spec.index >= CURRENT_WORKERS);
    let mut command = released.map_or_else(this_program, Command::new);
    command.args(env::args_os().skip(1)).stdin(Stdio::piped());
    command.env(worker::SPEC, serde_json::to_string(spec).expect("plain data"));
    command.env(ROUTES, routes.join(" "));
    Process::spawn(command)
}

/// Puts the wall clock of a running server or worker `seconds` ahead of the machine's.
pub fn set_clock(pid: u32, seconds: i64) {
    control(pid, STEP, &[seconds]);
}

/// Makes a wall clock gain `per_mille` for `length`, and then lose it again at the same rate.
pub fn drift_clock(pid: u32, per_mille: i64, length: Duration) {
    // The start is set while the rate is 0, so that the clock never jumps.
    control(pid, DRIFT, &[0]);
    control(pid, DRIFT + 1, &[Time::now().0 as i64, length.as_nanos() as i64]);
    control(pid, DRIFT, &[per_mille]);
}

/// Breaks a process's connections to these ports and refuses new ones. No ports heal it.
pub fn set_unreachable(pid: u32, ports: &[u16]) {
    let mut fields = [0; MOST_UNREACHABLE];
    assert!(ports.len() <= fields.len());
    fields.iter_mut().zip(ports).for_each(|(field, &port)| *field = port.into());
    control(pid, UNREACHABLE, &fields);
}

fn control(pid: u32, first_field: u64, values: &[i64]) {
    let bytes: Vec<_> = values.iter().flat_map(|value| value.to_ne_bytes()).collect();
    let file = fs::File::options().write(true).open(dir().join(format!("controls-{pid}")));
    file.and_then(|file| file.write_all_at(&bytes, 8 * first_field))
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
