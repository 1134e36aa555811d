//! Keeps the library's metrics for Python to read. Each process starts from zero.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use metrics::{Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, SharedString, Unit};
use pyo3::prelude::*;

use crate::convert::locked;
use crate::process::PerProcess;

/// The upper bounds of a histogram's buckets, in seconds.
#[rustfmt::skip]
const BOUNDS: [f64; 18] = [
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0,
    60.0, 300.0, f64::INFINITY,
];

static METERS: PerProcess<Meters> = PerProcess::new();

type ByName<T> = BTreeMap<String, T>;

#[derive(Default)]
struct Meters {
    counters: Mutex<ByName<Arc<AtomicU64>>>,
    histograms: Mutex<ByName<Arc<Buckets>>>,
}

/// How many samples fell in each bucket, and their sum.
#[derive(Default)]
struct Buckets(Mutex<([u64; BOUNDS.len()], f64)>);

impl HistogramFn for Buckets {
    fn record(&self, seconds: f64) {
        let (counts, sum) = &mut *locked(&self.0);
        counts[BOUNDS.partition_point(|&bound| bound < seconds)] += 1;
        *sum += seconds;
    }
}

pub fn install() {
    let _ = metrics::set_global_recorder(Recorder);
}

/// Starts to keep this process's metrics.
pub fn open(py: Python<'_>) {
    METERS.get_or_default(py);
}

#[derive(IntoPyObject)]
pub struct Readings {
    bounds: Vec<f64>,
    counters: ByName<u64>,
    histograms: ByName<(Vec<u64>, f64)>,
}

/// The metrics that have had a value so far.
#[pyfunction]
pub fn read_meters(py: Python<'_>) -> Readings {
    fn read<M, T>(meters: &Mutex<ByName<Arc<M>>>, read: impl Fn(&M) -> T) -> ByName<T> {
        locked(meters).iter().map(|(name, meter)| (name.clone(), read(meter))).collect()
    }
    let meters = METERS.get_or_default(py);
    Readings {
        bounds: BOUNDS.into(),
        counters: read(&meters.counters, |count| count.load(Relaxed)),
        histograms: read(&meters.histograms, |buckets| {
            let (counts, sum) = *locked(&buckets.0);
            (counts.into(), sum)
        }),
    }
}

struct Recorder;

fn named<M: Default>(meters: &Mutex<ByName<Arc<M>>>, key: &Key) -> Arc<M> {
    locked(meters).entry(key.name().to_owned()).or_default().clone()
}

impl metrics::Recorder for Recorder {
    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        METERS.get().map_or_else(Counter::noop, |it| Counter::from_arc(named(&it.counters, key)))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        let buckets = METERS.get().map(|it| named(&it.histograms, key));
        buckets.map_or_else(Histogram::noop, Histogram::from_arc)
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
}
