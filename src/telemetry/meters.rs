//! Counters and histograms for the `metrics` crate.

use std::time::Duration;

use super::event::Event;
use super::worker::{Batch, contain};

/// How many samples may wait. Counts take no room, and are never dropped.
const ROOM: usize = 65_536;

struct Meter {
    name: &'static str,
    meaning: &'static str,
}

const fn meter(name: &'static str, meaning: &'static str) -> Meter {
    Meter { name, meaning }
}

const WAITS: Meter = meter("redlatch_wait_seconds", "The time from a call to its grant.");
const HOLDS: Meter = meter("redlatch_hold_seconds", "The time from a grant to its release.");
const CONTENDED: Meter =
    meter("redlatch_contended_total", "Acquisitions that found the lock busy.");
const LOST: Meter = meter("redlatch_lost_total", "Holds that were lost.");
const RECONNECTS: Meter = meter("redlatch_reconnects_total", "Connections that were replaced.");
const GRACES: Meter = meter("redlatch_graces_total", "Graces that clients met on a server.");
const RECLAIMED: Meter = meter("redlatch_reclaimed_total", "Holds that were reclaimed in a grace.");
const NOT_RECLAIMED: Meter =
    meter("redlatch_not_reclaimed_total", "Holds that could not be reclaimed in a grace.");
const DROPPED: Meter =
    meter("redlatch_events_dropped_total", "Events and samples that found no room.");

#[derive(Debug, Default)]
pub(super) struct Meters {
    /// A client has started, so the recorder is told what the metrics mean.
    pub describes: bool,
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
            (CONTENDED, self.contended),
            (LOST, self.lost),
            (RECONNECTS, self.reconnects),
            (GRACES, self.graces),
            (RECLAIMED, self.reclaimed),
            (NOT_RECLAIMED, self.not_reclaimed),
            (DROPPED, self.dropped),
        ];
        // Zeros too: a counter that first appears with its first loss shows no rise.
        for (Meter { name, meaning }, count) in counts {
            contain(|| {
                if self.describes {
                    metrics::describe_counter!(name, meaning);
                }
                metrics::counter!(name).increment(count);
            });
        }
        for (Meter { name, meaning }, samples) in [(WAITS, self.waits), (HOLDS, self.holds)] {
            contain(|| {
                if self.describes {
                    metrics::describe_histogram!(name, metrics::Unit::Seconds, meaning);
                }
                let histogram = metrics::histogram!(name);
                samples.into_iter().for_each(|sample| histogram.record(sample));
            });
        }
    }
}
