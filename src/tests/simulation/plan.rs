//! What a seed decides before a run starts: the clients, the features in use and the faults.

use std::time::Duration;

use fastrand::Rng;

use crate::protocol::grace::{DEFAULT_GRACE, Gate};

/// True time since the start of a run.
pub type Micros = u64;
pub const MILLI: Micros = 1000;
pub const SECOND: Micros = 1000 * MILLI;

macro_rules! listed {
    ($name:ident: $($variant:ident)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name { $($variant),* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }
    };
}

listed!(Feature: Turns Readers Linger Owners MaxHold FixedLease TimedWait Cancel Extend Conversion
    Ticket UnlockAfter ManyLocks Permits Once Writes Quorum);

listed!(Fault: RequestLost RequestLate RequestRepeated ReplyLost ReplyLate MessageLost MessageLate
    MessageRepeated Partition Pause Crash Shutdown ClockRate ClockForward ClockBack Restart Wipe
    OldSnapshot Flush Failover Eviction ForceUnlock);

impl Fault {
    /// Whether it strikes a packet as that is sent. The others strike at a time of their own.
    pub fn is_of_packet(self) -> bool {
        self <= Self::MessageRepeated
    }

    fn loses_data(self) -> bool {
        (Self::Wipe..=Self::Eviction).contains(&self)
    }

    pub fn begins_grace(self) -> bool {
        (Self::Restart..=Self::Failover).contains(&self)
    }

    pub fn is_of_message(self) -> bool {
        (Self::MessageLost..=Self::MessageRepeated).contains(&self)
    }
}

/// A set of [`Feature`]s.
#[derive(Clone, Copy, Debug, Default)]
pub struct Features(u32);

impl Features {
    pub fn has(self, feature: Feature) -> bool {
        self.0 & 1 << feature as u32 != 0
    }

    pub fn with(self, feature: Feature, is_on: bool) -> Self {
        Self(self.0 & !(1 << feature as u32) | u32::from(is_on) << feature as u32)
    }

    /// Leaves out those that a guard uses only once it takes a further step.
    pub fn before_any_step(self) -> Self {
        use Feature::{Conversion, Extend, Ticket, UnlockAfter, Writes};
        let steps = [Extend, Conversion, Ticket, UnlockAfter, Writes];
        steps.into_iter().fold(self, |rest, step| rest.with(step, false))
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn iter(self) -> impl Iterator<Item = Feature> {
        Feature::ALL.iter().copied().filter(move |&feature| self.has(feature))
    }
}

/// The seeds below this have no busy plans, since the others find most bugs sooner.
pub const FIRST_MIXED_SEED: u64 = 250;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Dozens of holds, with about one fault for each.
    Short,
    /// Thousands of brief holds, with hundreds of them between two faults.
    Busy,
    /// No faults, and many tasks that want the same, so that turns and timed waits run to their ends.
    Crowded,
    /// Only long steps of the server's clock, since any other fault would excuse a holder that
    /// does not notice one.
    Stepped,
    /// Only flushes and late answers, so that a grant arrives after the news that it is gone.
    Overtaken,
    /// Only jobs and flushes, so that no other fault excuses a job that runs again.
    Forgotten,
}

impl Kind {
    pub fn of(seed: u64) -> Self {
        match seed {
            FIRST_MIXED_SEED.. if seed % 2 == 1 => Self::Busy,
            _ if seed % 20 == 4 => Self::Crowded,
            _ if seed % 40 == 14 => Self::Stepped,
            _ if seed % 40 == 34 => Self::Overtaken,
            _ if seed % 40 == 38 => Self::Forgotten,
            _ => Self::Short,
        }
    }
}

#[derive(Debug)]
pub struct Plan {
    pub features: Vec<Feature>,
    /// A job uses each feature with a chance of two in so many.
    pub feature_odds: u8,
    /// With none, the run is calm: no call may fail, and no renewed hold may be lost.
    pub faults: Vec<Fault>,
    /// Whether the clients keep the default grace, or none.
    pub keeps_grace: bool,
    pub servers: usize,
    pub clients: usize,
    pub tasks_per_client: usize,
    pub jobs_per_task: usize,
    /// How many mutexes and reader-writer locks. A semaphore and a job come after them.
    pub locks: usize,
    /// The semaphore has the name of the first lock.
    pub shares_name: bool,
    pub limits: [u32; 2],
    pub leases: [Duration; 2],
    pub linger: Duration,
    /// One hold or pause in so many is long. With few of those, holds pass within turns.
    pub long_odds: u32,
    /// The limit of the other pauses between a task's jobs. It decides how many grants follow a wait.
    pub pause: Micros,
    /// The longest time that a packet takes with no fault.
    pub latency: Micros,
    /// One packet in so many is struck by each fault of requests and replies.
    pub packet_odds: u32,
    /// The same for messages, which are fewer.
    pub message_odds: u32,
    /// The longest time between two of the other faults.
    pub fault_interval: Micros,
    /// The least that one of them lasts, or that a clock steps.
    pub shortest_fault: Micros,
    pub faults_end: Micros,
    /// Whether further faults are aimed at conversions, tickets and other brief steps.
    pub aims_faults: bool,
    /// Whether a guard is compared with the servers whenever its deadline moves, which takes time.
    pub audits_each_deadline: bool,
}

impl Plan {
    pub fn new(kind: Kind, rng: &mut Rng) -> Self {
        match kind {
            Kind::Short => Self::short(rng),
            Kind::Busy => Self::busy(rng),
            Kind::Crowded => Self::crowded(rng),
            Kind::Stepped => Self::stepped(rng),
            Kind::Overtaken => Self::overtaken(rng),
            Kind::Forgotten => Self::forgotten(rng),
        }
    }

    /// Each run has only some of the features and faults, because one can hide the bugs of another.
    fn short(rng: &mut Rng) -> Self {
        use Feature::{Conversion, Linger, Once, Permits, Quorum, Writes};
        let (is_quorum, is_calm) = (rng.u8(..6) == 0, rng.u8(..4) == 0);
        let is_used = |feature: &Feature| match feature {
            Quorum => is_quorum,
            Conversion | Linger | Once | Permits | Writes if is_quorum => false,
            _ => rng.u8(..5) < 2,
        };
        let features: Vec<_> = Feature::ALL.iter().copied().filter(is_used).collect();
        let faults = Fault::ALL.iter().copied().filter(|_| !is_calm && rng.u8(..3) == 0).collect();
        let tasks_per_client = pick(rng, &[1, 2, 3, 4, 10]);
        Self {
            feature_odds: 5,
            faults,
            keeps_grace: rng.u8(..10) > 0,
            servers: if is_quorum { pick(rng, &[3, 3, 5]) } else { 1 },
            clients: rng.usize(2..=4),
            tasks_per_client,
            jobs_per_task: rng.usize(10..=30) / tasks_per_client + 1,
            locks: if features.contains(&Feature::ManyLocks) { rng.usize(2..=3) } else { 1 },
            shares_name: rng.u8(..5) == 0,
            limits: [rng.u32(2..=3), rng.u32(3..=4)],
            leases: [(); 2].map(|()| Duration::from_millis(pick(rng, &[300, 1000, 2000, 5000]))),
            linger: Duration::from_millis(pick(rng, &[20, 400, 3000])),
            long_odds: pick(rng, &[2, 8, 40]),
            pause: 20 * MILLI,
            latency: pick(rng, &[200, 2 * MILLI, 10 * MILLI, 20 * MILLI]),
            packet_odds: pick(rng, &[10, 30, 100]),
            message_odds: 4,
            fault_interval: pick(rng, &[100 * MILLI, 500 * MILLI, 2 * SECOND]),
            shortest_fault: MILLI,
            faults_end: pick(rng, &[2 * SECOND, 10 * SECOND]),
            aims_faults: !is_calm,
            audits_each_deadline: true,
            features,
        }
    }

    fn busy(rng: &mut Rng) -> Self {
        let mut plan = Self::short(rng);
        // Together, these would excuse every fence in the rest of a long run.
        if plan.faults.iter().any(|fault| fault.loses_data()) && rng.bool() {
            plan.faults.retain(|&fault| fault != Fault::ClockBack);
        } else if plan.faults.contains(&Fault::ClockBack) {
            plan.faults.retain(|fault| !fault.loses_data());
        }
        let (tasks_per_client, latency) = (pick(rng, &[1, 1, 2]), pick(rng, &[200, 2 * MILLI]));
        let tasks = plan.clients * tasks_per_client;
        // A quorum's grant costs several times as much to simulate.
        let jobs = if plan.has(Feature::Quorum) { 200 } else { 4000 };
        Self {
            feature_odds: 60,
            tasks_per_client,
            jobs_per_task: jobs / tasks,
            leases: [(); 2].map(|()| Duration::from_secs(pick(rng, &[1, 2, 5]))),
            long_odds: 1000,
            pause: (tasks as u64 - 1) * (8 * MILLI + 4 * latency) / plan.locks as u64,
            latency,
            packet_odds: pick(rng, &[1000, 10_000]),
            message_odds: pick(rng, &[300, 3000]),
            fault_interval: pick(rng, &[2 * SECOND, 10 * SECOND]),
            faults_end: pick(rng, &[10 * SECOND, 30 * SECOND]),
            aims_faults: false,
            audits_each_deadline: false,
            ..plan
        }
    }

    fn crowded(rng: &mut Rng) -> Self {
        use Feature::{Readers, TimedWait, Turns};
        let features = pick(rng, &[&[Turns][..], &[TimedWait], &[Turns, TimedWait, Readers]]);
        Self {
            features: features.to_vec(),
            faults: Vec::new(),
            servers: 1,
            clients: 2,
            tasks_per_client: 10,
            jobs_per_task: 8,
            locks: 1,
            leases: [Duration::from_secs(5); 2],
            long_odds: 1000,
            latency: 20 * MILLI,
            ..Self::short(rng)
        }
    }

    fn stepped(rng: &mut Rng) -> Self {
        Self {
            features: vec![Feature::FixedLease, Feature::Readers],
            faults: vec![Fault::ClockForward],
            keeps_grace: true,
            servers: 1,
            tasks_per_client: 1,
            jobs_per_task: 15,
            locks: 1,
            leases: [Duration::from_secs(5); 2],
            long_odds: 2,
            fault_interval: 5 * SECOND,
            shortest_fault: 5 * SECOND,
            faults_end: 20 * SECOND,
            aims_faults: false,
            ..Self::short(rng)
        }
    }

    fn overtaken(rng: &mut Rng) -> Self {
        Self {
            features: vec![Feature::FixedLease],
            feature_odds: 2,
            faults: vec![Fault::ReplyLate, Fault::Flush],
            clients: 2,
            jobs_per_task: 40,
            locks: 3,
            packet_odds: 5,
            shortest_fault: MILLI,
            fault_interval: 60 * SECOND,
            faults_end: 120 * SECOND,
            aims_faults: true,
            ..Self::stepped(rng)
        }
    }

    fn forgotten(rng: &mut Rng) -> Self {
        Self {
            features: vec![Feature::Once],
            feature_odds: 2,
            faults: vec![Fault::Flush],
            jobs_per_task: 40,
            pause: SECOND,
            latency: 20 * MILLI,
            shortest_fault: MILLI,
            fault_interval: 200 * MILLI,
            ..Self::stepped(rng)
        }
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    pub fn gate(&self) -> Gate {
        if self.keeps_grace { Gate::Record(DEFAULT_GRACE) } else { Gate::Open }
    }

    /// Whether a look after a connection's first can find anything new.
    pub fn needs_looks(&self) -> bool {
        self.keeps_grace
            && self.faults.iter().any(|it| (Fault::ClockForward..=Fault::Failover).contains(it))
    }

    pub fn semaphore(&self) -> usize {
        if self.shares_name { 0 } else { self.locks }
    }

    pub fn job(&self) -> usize {
        self.locks + 1
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// A time up to `longest`, in which each order of magnitude from a thousandth of it is as likely.
pub fn up_to(rng: &mut Rng, longest: Micros) -> Micros {
    let limit = longest >> rng.u32(..10);
    rng.u64(limit / 2..=limit)
}
