//! Rounds that Redisson plays, through the Java driver in `benches/redisson`.

use std::process::{Command, Stdio};
use std::time::Duration;

use testkit::{Process, Server};

use crate::Result;
use crate::contenders::Contender;
use crate::race::{OVERTIME, Tally, Wait};
use crate::round::Round;
use crate::stage::Stage;
use crate::workloads::{KEY_SPACE, Keys, Kind, Workload};

/// How long each primitive runs flat out before its first round, for the JIT compiler. The
/// first gets twice as long, since it also warms the code that they share.
const WARM_UP: Duration = Duration::from_secs(8);

/// One JVM for the whole run, started when it is first needed.
pub struct Jvm {
    process: Option<Process>,
    warm_up: Duration,
    warmed: Vec<&'static str>,
    /// Clients last for all the rounds of a workload.
    is_connected: bool,
}

impl Jvm {
    pub fn new(smoke: bool) -> Self {
        let warm_up = if smoke { WARM_UP / 40 } else { WARM_UP };
        Self { process: None, warm_up, warmed: Vec::new(), is_connected: false }
    }

    pub fn play(
        &mut self,
        workload: &Workload,
        contender: Contender,
        stage: &Stage,
    ) -> Result<Round> {
        let primitive = match workload.kind {
            Kind::Mutex if contender == (Contender::Redisson { fair: true }) => "FAIR_LOCK",
            Kind::Mutex | Kind::Counter => "LOCK",
            Kind::RwLock(_) => "READ_WRITE_LOCK",
            Kind::Semaphore(_) => "SEMAPHORE",
        };
        if !self.warmed.contains(&primitive) {
            self.warm(primitive, workload)?;
        }
        let servers = stage.primaries(contender.topology());
        if !self.is_connected {
            self.connect(servers[0], workload.clients())?;
        }
        Round::measure(workload, &servers, |workload| self.race(primitive, workload))
    }

    pub fn disconnect(&mut self) {
        if std::mem::take(&mut self.is_connected) {
            self.ask("close").expect("Redisson shuts down");
        }
    }

    /// Runs the paths of a free lock and of a busy one, on a server with no delay.
    fn warm(&mut self, primitive: &'static str, workload: &Workload) -> Result<()> {
        let (kind, free) = match workload.kind {
            Kind::Mutex | Kind::Counter => (Kind::Mutex, Keys::Own),
            Kind::RwLock(_) => (Kind::RwLock(0.8), Keys::Own),
            Kind::Semaphore(_) => (Kind::Semaphore(2), Keys::One),
        };
        let brief = workload.lasting(self.warm_up / if self.warmed.is_empty() { 1 } else { 2 });
        let warm_up = Workload { tasks: vec![4; 2], kind, work: None, write_every: None, ..brief };
        let server = Server::start();
        self.disconnect();
        self.connect(&server, warm_up.clients())?;
        for keys in [free, Keys::One] {
            self.race(primitive, &Workload { keys, ..warm_up.clone() })?;
        }
        self.disconnect();
        self.warmed.push(primitive);
        Ok(())
    }

    fn connect(&mut self, server: &Server, clients: usize) -> Result<()> {
        self.ask(&format!("connect {} {clients}", server.url()))?;
        self.is_connected = true;
        Ok(())
    }

    fn race(&mut self, primitive: &str, workload: &Workload) -> Result<Vec<Tally>> {
        let (reads, permits) = match workload.kind {
            Kind::Mutex | Kind::Counter => (0.0, 0),
            Kind::RwLock(reads) => (reads, 0),
            Kind::Semaphore(permits) => (0.0, permits),
        };
        let tasks: Vec<_> = workload.tasks.iter().map(usize::to_string).collect();
        let command = format!(
            "run primitive={primitive} tasks={} keys={} keySpace={KEY_SPACE} reads={reads} \
             permits={permits} work={} writeEvery={} leadIn={} window={} overtime={}",
            tasks.join(","),
            format!("{:?}", workload.keys).to_uppercase(),
            workload.work.unwrap_or_default().as_nanos(),
            workload.write_every.unwrap_or_default().as_nanos(),
            workload.lead_in.as_nanos(),
            workload.window.as_nanos(),
            OVERTIME.as_nanos(),
        );
        self.ask(&command)?.iter().map(|line| parse_tally(line)).collect()
    }

    fn ask(&mut self, command: &str) -> Result<Vec<String>> {
        let process = self.process.get_or_insert_with(start);
        process.send_line(command);
        let mut lines = Vec::new();
        loop {
            match process.next_line().ok_or("the Java driver failed")? {
                line if line == "done" => return Ok(lines),
                line => lines.push(line),
            }
        }
    }
}

fn start() -> Process {
    let root = env!("CARGO_MANIFEST_DIR");
    let built = Command::new(format!("{root}/scripts/build-redisson-driver")).status();
    assert!(built.is_ok_and(|status| status.success()), "the Java driver was not built");
    let mut java = Command::new("java");
    java.current_dir(root).stdin(Stdio::piped()).stdout(Stdio::piped());
    java.args(["-Xms2g", "-Xmx2g", "-XX:+AlwaysPreTouch"]);
    java.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
    java.args(["-cp", "target/redisson/classes:target/redisson/dependency/*"]);
    java.arg("redlatch.bench.Driver");
    Process::spawn(java)
}

/// Reads what `Tally.finish` wrote.
fn parse_tally(line: &str) -> Result<Tally> {
    let numbers = line.split(' ').map(|word| Ok(word.parse()?)).collect::<Result<Vec<u64>>>()?;
    let [first, second, cycles, waits @ ..] = &numbers[..] else {
        return Err(format!("not a tally: {line}").into());
    };
    let waits = waits.iter().map(|wait| Wait {
        time: Duration::from_nanos(wait >> 2),
        cut_short: wait & 2 != 0,
        exclusive: wait & 1 != 0,
    });
    Ok(Tally { halves: [*first, *second], cycles: *cycles, waits: waits.collect() })
}
