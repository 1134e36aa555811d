//! What happened in a run. Workers append events to files, and the harness gathers them.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::ops::{Add, Sub};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// Nanoseconds on the host's monotonic clock, which all processes share.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    pub fn now() -> Self {
        Self(0) + Duration::try_from(clock_gettime(ClockId::Monotonic)).expect("after boot")
    }

    /// A pause between the two clock readings can only make the result earlier.
    pub fn of(instant: Instant) -> Self {
        let (now, same_now) = (Self::now(), Instant::now());
        now + instant.saturating_duration_since(same_now) - same_now.duration_since(instant)
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0 + duration.as_nanos() as u64)
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration.as_nanos() as u64))
    }
}

impl fmt::Debug for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.6}s", self.since(Self(0)).as_secs_f64())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Read,
    Write,
    Permit,
}

/// A time during which a guard reported that it held one lock.
///
/// The clock is read before each call of `is_held`, and loss is final, so the guard would have
/// answered true at every instant of the span.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Span {
    /// A later record with the same id replaces this one. A long hold is first recorded up to its
    /// deadline, which stands if the worker is killed.
    pub id: u64,
    pub worker: usize,
    /// Shared by the spans of one hold: nested, downgraded or resumed.
    pub owner: u64,
    /// False for those later spans, which are no new grant.
    pub fresh: bool,
    pub lock: usize,
    pub mode: Mode,
    /// A leader's term, and 0 for a permit.
    pub fence: i64,
    /// A permit's weight, and the limit that it was requested under.
    pub share: Option<(u32, u32)>,
    /// The guard's first deadline less its lease: the server had the hold at some time after this.
    pub confirmed: Time,
    pub from: Time,
    pub until: Time,
}

/// A write that a lock's register acknowledged: one more than the value read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Update {
    pub lock: usize,
    pub fence: i64,
    pub value: u64,
    pub at: Time,
}

/// What a guard read of the counter that is kept with data commands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Count {
    pub count: u64,
    /// How many commits the server has run.
    pub commits: u64,
    /// The owner of the last of them.
    pub writer: u64,
    pub at: Time,
}

/// A leader that a call reported, at some instant from `asked` to `at`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sighting {
    pub lock: usize,
    /// The leader's value, if it is a number as every candidate's is.
    pub owner: Option<u64>,
    pub term: i64,
    pub asked: Time,
    pub at: Time,
}

/// A call of `complete` that began at `from` and was acknowledged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Completion {
    pub worker: usize,
    pub lock: usize,
    pub fence: i64,
    pub from: Time,
    pub remembered_until: Time,
}

/// A fault took what a server had for these locks, at some instants from `from` to `until`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Removal {
    pub locks: Vec<usize>,
    pub from: Time,
    pub until: Time,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    Evicted,
    /// Only the record that a job was done went, which removes no hold.
    RecordEvicted,
    /// The server's clock stepped forward, so keys expired early.
    ClockStepped,
    /// The server restarted empty, or was flushed.
    Emptied,
    /// An older state took over: a replica's, or a snapshot.
    RolledBack,
    /// A failover in which the old primary went on granting.
    TwoPrimaries,
}

/// A time during which a worker was frozen, dead or cut off.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Absence {
    pub worker: usize,
    pub from: Time,
    pub until: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    pub kind: String,
    pub target: String,
    pub from: Time,
    pub until: Time,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Span(Span),
    Update(Update),
    /// A register turned away a stale holder.
    FencedOff,
    Count(Count),
    Committed,
    /// A commit gave an error which says that nothing ran.
    CommitRefused {
        writer: u64,
    },
    Fault(Fault),
    Removal(Removal),
    Absence(Absence),
    /// The guard of this span reported a loss, though its lease was being renewed.
    HoldLost(Span),
    /// A candidate is about to campaign, with `owner` as its value.
    Campaign {
        owner: u64,
        from: Time,
    },
    Sighting(Sighting),
    Completion(Completion),
    /// Every fault has ended.
    Healed(Time),
    /// A panic, an exit, a hang or an error that no fault explains.
    Broke(String),
    /// A worker's tasks have all ended.
    Idle,
    /// What a lock's register holds at the end.
    FinalValue {
        lock: usize,
        value: u64,
    },
    /// A key or channel that outlived all work.
    Leftover(String),
    /// A lock that a living worker has left behind.
    Orphan {
        key: String,
        at: Time,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Healing {
    pub at: Time,
    /// No span before this index began after the healing.
    pub first_span: usize,
}

/// The events of one run, by kind.
#[derive(Debug, Default)]
pub struct History {
    pub spans: Vec<Span>,
    span_index: HashMap<u64, usize>,
    pub grants: u64,
    pub updates: Vec<Update>,
    pub fenced_off: u64,
    pub counts: Vec<Count>,
    pub commits: u64,
    pub refused_writers: HashSet<u64>,
    pub faults: Vec<Fault>,
    pub removals: Vec<Removal>,
    pub absences: Vec<Absence>,
    pub lost_holds: Vec<Span>,
    pub campaigns: HashMap<u64, Time>,
    pub sightings: Vec<Sighting>,
    pub completions: Vec<Completion>,
    pub healings: Vec<Healing>,
    pub breakages: Vec<String>,
    pub idle_workers: usize,
    pub final_values: HashMap<usize, u64>,
    pub leftovers: Vec<String>,
    pub orphans: Vec<(String, Time)>,
}

impl History {
    pub fn add(&mut self, event: Event) {
        match event {
            Event::Span(span) => self.add_span(span),
            Event::Update(update) => self.updates.push(update),
            Event::FencedOff => self.fenced_off += 1,
            Event::Count(count) => self.counts.push(count),
            Event::Committed => self.commits += 1,
            Event::CommitRefused { writer } => _ = self.refused_writers.insert(writer),
            Event::Fault(fault) => self.faults.push(fault),
            Event::Removal(removal) => self.removals.push(removal),
            Event::Absence(absence) => self.absences.push(absence),
            Event::HoldLost(span) => self.lost_holds.push(span),
            Event::Campaign { owner, from } => _ = self.campaigns.insert(owner, from),
            Event::Sighting(sighting) => self.sightings.push(sighting),
            Event::Completion(completion) => self.completions.push(completion),
            Event::Healed(at) => self.healings.push(Healing { at, first_span: self.spans.len() }),
            Event::Broke(how) => self.breakages.push(how),
            Event::Idle => self.idle_workers += 1,
            Event::FinalValue { lock, value } => _ = self.final_values.insert(lock, value),
            Event::Leftover(name) => self.leftovers.push(name),
            Event::Orphan { key, at } => self.orphans.push((key, at)),
        }
    }

    fn add_span(&mut self, span: Span) {
        let index = *self.span_index.entry(span.id).or_insert(self.spans.len());
        if let Some(earlier) = self.spans.get_mut(index) {
            *earlier = span;
        } else {
            self.grants += u64::from(span.fresh);
            self.spans.push(span);
        }
    }
}

/// The writing end of a history file: one line of JSON for each event.
pub struct Log(File);

impl Log {
    pub fn open(path: &Path) -> Self {
        let file = File::options().create(true).append(true).open(path);
        Self(file.expect("the history is writable"))
    }

    /// Unbuffered, so that a killed worker has told all it did.
    pub fn record(&self, event: &Event) {
        let mut line = serde_json::to_vec(event).expect("plain data");
        line.push(b'\n');
        (&self.0).write_all(&line).expect("the history is writable");
    }
}

/// The reading end of a history file that is still growing.
pub struct Tail {
    file: BufReader<File>,
    line: String,
}

impl Tail {
    pub fn create(path: &Path) -> Self {
        Self {
            file: BufReader::new(File::create_new(path).expect("a new history")),
            line: String::new(),
        }
    }

    /// Adds the lines that have been completed since the last call.
    pub fn read_into(&mut self, history: &mut History) {
        while self.file.read_line(&mut self.line).expect("text") > 0 && self.line.ends_with('\n') {
            history.add(serde_json::from_str(&self.line).expect("an event"));
            self.line.clear();
        }
    }
}
