//! What one client knows of one primary's grace, and what it makes of each look. It does no I/O.

use std::time::{Duration, Instant};

use crate::protocol::grace::{Look, ServerTime, Sighting, Stake};

/// How far past each look a client with a backlog of reclaims asks for the grace to go on.
const PROLONGATION: Duration = Duration::from_secs(1);

/// A server's clock that gains this much between two looks has stepped forward.
const STEP: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub(crate) struct GraceWatch {
    length: Duration,
    known: Known,
    /// The start of a grace that came before an event which called for a new one.
    outdated: Option<ServerTime>,
}

#[derive(Clone, Copy, Debug)]
enum Known {
    /// The client can hold nothing there yet.
    Nothing,
    /// The server has taken over from another, where the client may have held locks.
    Successor,
    Seen {
        sighting: Sighting,
        sent: Instant,
        received: Instant,
    },
}

/// What a look has shown that is new.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Finding {
    /// A grace is running that the client had not seen.
    pub has_begun: bool,
    /// The server may have lost holds of this client, which must be reclaimed now.
    pub may_have_forgotten: bool,
}

impl GraceWatch {
    pub(crate) fn new(length: Duration) -> Self {
        Self { length, known: Known::Nothing, outdated: None }
    }

    /// Takes note that the server has the slots that `predecessor` had. If it also has that one's
    /// record, it was its replica, even where no script can find that out.
    pub(crate) fn succeed(&mut self, predecessor: &Self) {
        if let Known::Nothing = self.known {
            self.known = Known::Successor;
            self.outdated = predecessor.last().map(|it| it.began).or(predecessor.outdated);
        }
    }

    pub(crate) fn look(&self, identifies: bool, stake: Stake) -> Look {
        let prolongs = if stake == Stake::Backlog { PROLONGATION } else { Duration::ZERO };
        Look { length: self.length, replaces: self.outdated, prolongs, identifies }
    }

    /// Takes the answer to a look. A step of the server's clock may have ended leases early, so a
    /// holder that sees one [owes a look](Self::owes_look) that begins a grace.
    pub(crate) fn observe(
        &mut self,
        sighting: Sighting,
        (sent, received): (Instant, Instant),
        stake: Stake,
    ) -> Finding {
        let has_begun = sighting.now < sighting.ends;
        let finding = match self.known {
            Known::Nothing => Finding { has_begun, may_have_forgotten: false },
            // A later look has overtaken it, and may have found a later grace.
            Known::Seen { sent: last_sent, sighting: last, .. }
                if sent < last_sent && (sighting.began == last.began || !has_begun) =>
            {
                return Finding::default();
            }
            Known::Seen { sighting: last, sent: last_sent, .. } if last.began == sighting.began => {
                let gained = Duration::from_micros(sighting.now.saturating_sub(last.now));
                if stake >= Stake::Holds && gained > (received - last_sent).mul_f32(1.02) + STEP {
                    self.outdated = Some(sighting.began);
                }
                Finding::default()
            }
            Known::Successor | Known::Seen { .. } => {
                Finding { has_begun, may_have_forgotten: true }
            }
        };
        // A record that starts at 0 was written by a test, to say that there is no grace.
        self.outdated.take_if(|began| *began != sighting.began || *began == 0);
        self.known = Known::Seen { sighting, sent, received };
        finding
    }

    pub(crate) fn owes_look(&self) -> bool {
        self.outdated.is_some()
    }

    /// When the grace ends by the server's clock, unless a look has found it over.
    pub(crate) fn ends(&self) -> Option<ServerTime> {
        self.last().filter(|it| it.now < it.ends).map(|it| it.ends)
    }

    /// How much is left of a grace that no look has found over.
    pub(crate) fn left(&self, now: Instant) -> Option<Duration> {
        let Known::Seen { sighting, received, .. } = self.known else { return None };
        Some(
            (received + Duration::from_micros(self.ends()? - sighting.now).min(self.length * 2))
                - now,
        )
    }

    fn last(&self) -> Option<Sighting> {
        if let Known::Seen { sighting, .. } = self.known { Some(sighting) } else { None }
    }
}
