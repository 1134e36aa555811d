//! One restart under redlatch, Redisson and the plain `SET NX PX` recipe, each with its defaults.

use std::collections::HashMap;
use std::process::{Command, Stdio};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use redlatch::blocking::{Client, MutexGuard};
use testkit::{Process, Server};

use crate::locks::setting;
use crate::{plain_lock, report};

const LOCKS: usize = 10;
const DOWN: Duration = Duration::from_millis(200);
/// Longer than the 10 s after which both libraries renew a lease of 30 s.
const WORK: Duration = Duration::from_secs(12);
const RETRY: Duration = Duration::from_millis(100);

const HOLDER: usize = 0;
const RIVAL: usize = 1;

/// Two clients of one library. Each call says whether it succeeded.
trait Clients {
    fn try_lock(&mut self, client: usize, name: &str) -> bool;
    fn unlock(&mut self, client: usize, name: &str) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Library {
    Redlatch,
    Redisson,
    Plain,
}

impl Library {
    fn connect(self, server: &Server) -> Box<dyn Clients + '_> {
        match self {
            Self::Redlatch => Box::new(Redlatch {
                clients: [(); 2].map(|()| Client::connect(server.url()).expect("the server is up")),
                guards: HashMap::new(),
            }),
            Self::Redisson => Box::new(Redisson::start(server)),
            Self::Plain => Box::new(Plain(server)),
        }
    }
}

struct Redlatch {
    clients: [Client; 2],
    guards: HashMap<(usize, String), MutexGuard>,
}

impl Clients for Redlatch {
    fn try_lock(&mut self, client: usize, name: &str) -> bool {
        let Ok(Some(guard)) = self.clients[client].mutex(name).try_lock() else { return false };
        self.guards.insert((client, name.into()), guard);
        true
    }

    fn unlock(&mut self, client: usize, name: &str) -> bool {
        self.guards.remove(&(client, name.into())).is_some_and(|guard| guard.unlock().is_ok())
    }
}

struct Plain<'a>(&'a Server);

impl Clients for Plain<'_> {
    fn try_lock(&mut self, client: usize, name: &str) -> bool {
        self.0.try_cmd(&["SET", name, &client.to_string(), "NX", "PX", "30000"]).unwrap_or(false)
    }

    fn unlock(&mut self, client: usize, name: &str) -> bool {
        self.0.cmd(&["EVAL", plain_lock::RELEASE, "1", name, &client.to_string()])
    }
}

/// The benchmark's Java driver, which `scripts/build-redisson-driver` compiles.
struct Redisson(Process);

impl Redisson {
    fn start(server: &Server) -> Self {
        let mut java = Command::new("java");
        java.current_dir(env!("CARGO_MANIFEST_DIR")).stdin(Stdio::piped()).stdout(Stdio::piped());
        java.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=off");
        java.args(["-cp", "target/redisson/classes:target/redisson/dependency/*"]);
        java.arg("redlatch.bench.Driver");
        let process = Process::spawn(java);
        process.send_line(&format!("connect {} 2", server.url()));
        process.expect_line("done");
        Self(process)
    }

    fn ask(&self, command: &str) -> bool {
        self.0.send_line(command);
        let answer = self.0.next_line().expect("the driver lives");
        self.0.expect_line("done");
        answer.parse().expect("true or false")
    }
}

impl Clients for Redisson {
    fn try_lock(&mut self, client: usize, name: &str) -> bool {
        self.ask(&format!("try {client} {name}"))
    }

    fn unlock(&mut self, client: usize, name: &str) -> bool {
        self.ask(&format!("unlock {client} {name}"))
    }
}

struct Outcome {
    /// How long after the restart the rival got each lock that it got.
    entries: Vec<Duration>,
    /// The holder's unlocks that succeeded.
    kept: usize,
}

/// One client works under the locks while the server restarts, and another keeps trying for them.
fn restart_under(library: Library, persists: bool) -> Outcome {
    let persistence = ["--appendonly", "yes", "--appendfsync", "always"];
    let server = Server::builder().args(persistence.into_iter().filter(|_| persists)).start();
    let mut clients = library.connect(&server);
    let names: Vec<_> = (0..LOCKS).map(|index| format!("job-{index}")).collect();
    for name in &names {
        assert!(clients.try_lock(HOLDER, name) && !clients.try_lock(RIVAL, name), "{library:?}");
    }

    server.kill();
    sleep(DOWN);
    server.restart();
    let (restarted, mut awaited, mut entries) = (Instant::now(), names.clone(), Vec::new());
    while restarted.elapsed() < WORK {
        for _ in awaited.extract_if(.., |name| clients.try_lock(RIVAL, name)) {
            entries.push(restarted.elapsed());
        }
        sleep(RETRY);
    }
    let kept = names.iter().filter(|name| clients.unlock(HOLDER, name)).count();
    // Otherwise a rival that had never reconnected would pass for one that was kept out.
    assert!(awaited.iter().all(|name| clients.try_lock(RIVAL, name)), "{library:?} is stuck");
    Outcome { entries, kept }
}

#[test]
fn a_restart_admits_a_second_holder_to_a_plain_lock_but_not_to_redlatch() {
    let mut libraries = vec![Library::Redlatch, Library::Plain];
    libraries.extend((setting("CHAOS_REDISSON", 0) > 0).then_some(Library::Redisson));
    let trials = [false, true].map(|persists| libraries.iter().map(move |&it| (it, persists)));
    let outcomes: Vec<_> = thread::scope(|scope| {
        let spawn = |(library, persists)| {
            scope.spawn(move || (library, persists, restart_under(library, persists)))
        };
        let threads: Vec<_> = trials.into_iter().flatten().map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().expect("the trial ran")).collect()
    });

    eprintln!("| Lock | Append-only file | Second holders | The first, after | Holds kept |");
    eprintln!("|---|---|--:|--:|--:|");
    for (library, persists, Outcome { entries, kept }) in &outcomes {
        let first = entries.first().map(|wait| format!("{wait:.1?}")).unwrap_or_default();
        eprintln!("| {library:?} | {persists} | {} | {first} | {kept} |", entries.len());
    }
    eprintln!("\n{LOCKS} locks each, at a load of {}", report::load_average());
    for (library, persists, Outcome { entries, kept }) in outcomes {
        match (library, persists) {
            (Library::Redlatch, _) => assert_eq!((entries.len(), kept), (0, LOCKS)),
            (Library::Plain, false) => assert_eq!((entries.len(), kept), (LOCKS, 0)),
            _ => {}
        }
    }
}
