//! Counters and histograms for the `metrics` crate.

use std::time::Duration;

use super::event::{Event, count_dropped};
use super::worker::{Batch, contain};

/// How many samples may wait. Counts take no room, and are never dropped.
const ROOM: usize = 65_536;

#[derive(Debug, Default)]
pub(super) struct Meters {
    waits: Vec<Duration>,
    holds: Vec<Duration>,
    contended: u64,
    lost: u64,
    reconnects: u64,
    graces: u64,
    reclaimed: u64,
    not_reclaimed: u64,
    dropped: u64,
}

impl Meters {
    pub(super) fn record(&mut self, event: &Event) {
        let has_room = self.waits.len() + self.holds.len() < ROOM;
        match event {
            Event::Granted { waited, .. } if has_room => self.waits.push(*waited),
            Event::Released { held, .. } if has_room => self.holds.push(*held),
            Event::Granted { .. } | Event::Released { .. } => self.dropped += 1,
            Event::Contended { .. } => self.contended += 1,
            Event::Lost { .. } => self.lost += 1,
            Event::Reconnecting { .. } => self.reconnects += 1,
            Event::GraceBegan { .. } => self.graces += 1,
            Event::Recovered { reclaimed, lost } => {
                self.reclaimed += reclaimed;
                self.not_reclaimed += lost;
            }
            _ => {}
        }
    }
}

impl Batch for Meters {
    const THREAD_NAME: &str = "redlatch-meters";

    fn deliver(self) {
        let counts = [
            ("redlatch_contended_total", self.contended),
            ("redlatch_lost_total", self.lost),
            ("redlatch_reconnects_total", self.reconnects),
            ("redlatch_graces_total", self.graces),
            ("redlatch_reclaimed_total", self.reclaimed),
            ("redlatch_not_reclaimed_total", self.not_reclaimed),
        ];
        for (name, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
            contain(|| metrics::counter!(name).increment(count));
        }
        let samples =
            [("redlatch_wait_seconds", self.waits), ("redlatch_hold_seconds", self.holds)];
        for (name, samples) in samples.into_iter().filter(|(_, samples)| !samples.is_empty()) {
            contain(|| {
                let histogram = metrics::histogram!(name);
                samples.into_iter().for_each(|sample| histogram.record(sample));
            });
        }
        if self.dropped > 0 {
            count_dropped(self.dropped);
        }
    }
}
