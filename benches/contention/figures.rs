//! From rounds to figures, and from figures to ratios.

use std::time::Duration;

use crate::contenders::Contender;
use crate::round::{Round, Wait};
use crate::workloads::Workload;

/// One contender's figures for one workload.
#[derive(Clone)]
pub struct Figures {
    /// Cycles a second in the median round, and in the slowest and fastest.
    pub throughput: f64,
    pub range: (f64, f64),
    /// Waits of all rounds together.
    pub p50: Wait,
    pub p99: Wait,
    pub worst: Wait,
    pub worst_exclusive: Wait,
    /// Jain's index of the tasks' cycle counts, in the median round.
    pub evenness: f64,
    pub requests_per_cycle: f64,
    pub server_cpu_per_cycle: Duration,
    /// The mean time between cycles in each half of each round.
    pub cycle_times: Vec<Duration>,
}

impl Figures {
    pub fn of(rounds: &[Round]) -> Self {
        let tasks = || rounds.iter().flat_map(|round| &round.tasks);
        let cycles = tasks().map(|task| task.cycles).sum::<u64>().max(1) as f64;
        let mut waits: Vec<_> = tasks().flat_map(|task| task.waits.iter().copied()).collect();
        waits.sort_unstable();
        let percentile = |percent: usize| waits[(waits.len() - 1) * percent / 100];
        let throughputs = sorted(rounds.iter().map(throughput));
        let server_cpu: Duration = rounds.iter().map(|round| round.server_cpu).sum();
        let median = rounds.len() / 2;
        Self {
            throughput: throughputs[median],
            range: (throughputs[0], throughputs[rounds.len() - 1]),
            p50: percentile(50),
            p99: percentile(99),
            worst: percentile(100),
            worst_exclusive: waits.iter().rfind(|wait| wait.exclusive).copied().unwrap_or_default(),
            evenness: sorted(rounds.iter().map(evenness))[median],
            requests_per_cycle: rounds.iter().map(|round| round.requests as f64).sum::<f64>()
                / cycles,
            server_cpu_per_cycle: server_cpu.div_f64(cycles),
            cycle_times: rounds.iter().flat_map(cycle_times).collect(),
        }
    }
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values
}

fn counts(round: &Round) -> impl Iterator<Item = f64> {
    round.tasks.iter().map(|task| (task.halves[0] + task.halves[1]) as f64)
}

fn throughput(round: &Round) -> f64 {
    counts(round).sum::<f64>() / round.window.as_secs_f64()
}

fn evenness(round: &Round) -> f64 {
    let squares: f64 = counts(round).map(|count| count * count).sum();
    counts(round).sum::<f64>().powi(2) / (round.tasks.len() as f64 * squares.max(1.0))
}

fn cycle_times(round: &Round) -> [Duration; 2] {
    [0, 1].map(|half| {
        let cycles: u64 = round.tasks.iter().map(|task| task.halves[half]).sum();
        (round.window / 2).div_f64(cycles.max(1) as f64)
    })
}

#[derive(Clone)]
pub struct Results<'a> {
    pub workload: &'a Workload,
    pub round_trip: Duration,
    /// In the order of the workload's contenders.
    pub figures: Vec<Figures>,
}

impl Results<'_> {
    pub fn rows(&self) -> impl Iterator<Item = (Contender, &Figures)> {
        self.workload.contenders.iter().copied().zip(&self.figures)
    }

    /// The peers or, if there is none, the last contender.
    fn rivals(&self) -> impl Iterator<Item = (Contender, &Figures)> {
        let any_peer = self.rows().any(|(contender, _)| contender.is_peer());
        let skipped = if any_peer { 0 } else { self.figures.len() - 1 };
        self.rows().skip(skipped).filter(move |(contender, _)| contender.is_peer() == any_peer)
    }

    pub fn fastest_rival(&self) -> (Contender, &Figures) {
        let fastest = self.rivals().max_by(|(_, a), (_, b)| a.throughput.total_cmp(&b.throughput));
        fastest.expect("a workload has a rival")
    }

    pub fn speed_up(&self, figures: &Figures) -> f64 {
        figures.throughput / self.fastest_rival().1.throughput
    }

    /// The shortest such wait of any rival, who need not be the fastest.
    pub fn best_rival_wait(&self, wait: fn(&Figures) -> Wait) -> Wait {
        self.rivals().map(|(_, figures)| wait(figures)).min().expect("a workload has a rival")
    }
}
