//! How long a hold may be trusted, and when to renew it.

use std::time::{Duration, Instant};

use super::guard_state::{Loss, Validity};
use super::spec::LeaseOptions;
use crate::clock::{FOREVER, earliest, is_due};

/// Covers the server's rounding to milliseconds.
const ROUNDING: Duration = Duration::from_millis(2);

/// A hold that starts on less than its lease, and ends sooner than this, is not worth a renewal.
const BRIEF_HOLD: Duration = Duration::from_millis(50);

/// The part of a lease that the client may count on, if the two clocks' rates differ by 1 %.
pub(crate) fn usable(lease: Duration) -> Duration {
    (lease - lease / 100).saturating_sub(ROUNDING)
}

/// The lease to ask for so that `wanted` of it is [`usable`].
pub(crate) fn padded(wanted: Duration) -> Duration {
    (wanted + ROUNDING) * 100 / 99 + Duration::from_micros(1)
}

/// The lease of one hold.
#[derive(Debug)]
pub(super) struct Lease {
    length: Duration,
    /// The end of a fixed lease. With neither this nor a cap, renewals go on for as long as the hold.
    fixed: Option<End>,
    /// The maximum hold.
    cap: Option<End>,
    /// The server is known to keep the hold until here.
    deadline: Instant,
    /// A request to extend it was given up, and may have run.
    pub may_be_longer: bool,
    /// When the request left that was granted the whole lease. A hand-over gives only a part.
    asked_in_full: Option<Instant>,
    upkeep: Upkeep,
}

/// A time that renewals do not reach past, unless a guard has it put off.
#[derive(Clone, Copy, Debug)]
struct End {
    at: Instant,
    suspensions: u32,
}

impl End {
    fn at(at: Instant) -> Self {
        Self { at, suspensions: 0 }
    }

    fn in_force(self) -> Option<Instant> {
        (self.suspensions == 0).then_some(self.at)
    }
}

/// Which ends of a lease a guard has put off.
#[derive(Clone, Copy, Debug)]
pub(super) enum Suspended {
    Fixed,
    FixedAndCap,
}

#[derive(Clone, Copy, Debug)]
enum Upkeep {
    None,
    RenewAt(Instant),
    Renewing,
    /// The backend needs no renewals, so the lease is always `ahead` of the clock, up to `until`.
    Rolling {
        ahead: Duration,
        until: Instant,
    },
}

impl Lease {
    /// The lease that a request sent at `sent` was granted.
    pub(super) fn granted(options: &LeaseOptions, sent: Instant, origin: Instant) -> Self {
        let mut lease = Self::new(options, sent, sent + usable(options.first_lease()));
        lease.asked_in_full = Some(sent);
        if options.renewed {
            lease.plan_renewal(sent, lease.length, origin);
        }
        lease
    }

    /// The lease of a hand-over, which the server reserved for `reserved` from no earlier than
    /// `asked`. `None` if too little of that is left to start work on.
    pub(super) fn reserved(
        options: &LeaseOptions,
        asked: Instant,
        reserved: Duration,
        now: Instant,
    ) -> Option<Self> {
        (options.renewed && now < asked + reserved / 2).then(|| Self {
            upkeep: Upkeep::RenewAt(now + BRIEF_HOLD.min(reserved / 8)),
            ..Self::new(options, now, asked + usable(reserved))
        })
    }

    fn new(options: &LeaseOptions, start: Instant, deadline: Instant) -> Self {
        Self {
            length: options.first_lease(),
            fixed: (!options.renewed).then(|| End::at(start + options.lease)),
            cap: options.max_hold.map(|cap| End::at(start + cap)),
            deadline,
            may_be_longer: false,
            asked_in_full: None,
            upkeep: Upkeep::None,
        }
    }

    /// Makes a renewed lease keep itself, for a backend that needs no renewals.
    pub(super) fn roll(&mut self, now: Instant) {
        if let Upkeep::RenewAt(_) = self.upkeep {
            let span = self.end().map_or(FOREVER, |end| end - now);
            self.upkeep = Upkeep::Rolling { ahead: self.length, until: now + usable(span) };
        }
    }

    pub(super) fn deadline(&self) -> Instant {
        match self.upkeep {
            Upkeep::Rolling { until, .. } => until.max(self.deadline),
            _ => self.deadline,
        }
    }

    pub(super) fn granted_in_full(&self) -> Option<Instant> {
        self.asked_in_full
    }

    pub(super) fn length(&self) -> Duration {
        self.length
    }

    pub(super) fn validity(&self) -> Validity {
        let (horizon, margin) = match self.upkeep {
            Upkeep::Rolling { ahead, .. } => (usable(ahead), FOREVER),
            _ => (FOREVER, self.length - usable(self.length) + ROUNDING),
        };
        let is_at_cap = self.cap.is_some_and(|cap| Some(cap.at) == self.end())
            && is_due(self.end(), self.deadline + margin);
        let loss = if is_at_cap { Loss::MaxHold } else { Loss::Expired };
        Validity { deadline: self.deadline(), horizon, loss }
    }

    pub(super) fn renew_at(&self) -> Option<Instant> {
        if let Upkeep::RenewAt(at) = self.upkeep { Some(at) } else { None }
    }

    /// The lease that a renewal would ask for now.
    pub(super) fn next_length(&self, now: Instant) -> Duration {
        let left = self.end().map_or(self.length, |end| end - now);
        left.clamp(Duration::from_millis(1), self.length)
    }

    pub(super) fn start_renewal(&mut self) {
        self.upkeep = Upkeep::Renewing;
    }

    /// Records that a request sent at `sent` made the hold last at least `length`.
    pub(super) fn prolonged(&mut self, sent: Instant, length: Duration) {
        self.deadline = self.deadline.max(sent + usable(length));
        if let Upkeep::Rolling { ahead, .. } = &mut self.upkeep {
            *ahead = length.max(*ahead);
        }
    }

    /// Plans the renewal after the one that was sent at `sent` and asked for `length`.
    pub(super) fn plan_renewal(&mut self, sent: Instant, length: Duration, origin: Instant) {
        // Once the end is reached, renewals only look whether the key is still there.
        let period = if is_due(self.end(), sent + length) { self.length } else { length };
        let due = align(sent + period / 3, period / 24, origin);
        let is_needed = self.end().is_none_or(|end| due < end);
        self.upkeep = if is_needed { Upkeep::RenewAt(due) } else { Upkeep::None };
    }

    /// Gives a renewed lease the length of its next holder, who gets it soon if that is longer.
    pub(super) fn pass_to(&mut self, length: Duration, now: Instant) {
        match &mut self.upkeep {
            Upkeep::RenewAt(at) if length > self.length => *at = (*at).min(now + BRIEF_HOLD),
            Upkeep::Rolling { ahead, .. } => *ahead = length,
            _ => {}
        }
        self.length = length;
    }

    /// Makes the lease good for one more acquisition on `options`, counted from now, but not past
    /// its cap. A renewed one also has a fixed end [suspended](Self::suspend) while its guard lives.
    pub(super) fn cover(&mut self, options: &LeaseOptions, now: Instant) {
        let before = (self.end(), self.length);
        self.length = self.length.max(options.first_lease());
        match &mut self.fixed {
            Some(fixed) if options.renewed => {
                let cap = options.max_hold.map(|cap| End::at(fixed.at.max(now + cap)));
                self.cap = self.cap.or(cap);
            }
            Some(fixed) => fixed.at = fixed.at.max(now + options.first_lease()),
            None => {}
        }
        if (self.end(), self.length) != before {
            self.resume_upkeep(now);
        }
    }

    /// Counts the cap anew from now.
    pub(super) fn restart_cap(&mut self, max_hold: Duration, now: Instant) {
        if let Some(cap) = &mut self.cap {
            cap.at = now + max_hold;
        }
    }

    pub(super) fn is_fixed(&self) -> bool {
        self.fixed.is_some()
    }

    /// Has the lease renewed whatever these `ends` are, or undoes one such call.
    pub(super) fn suspend(&mut self, ends: Suspended, is_suspended: bool, now: Instant) {
        let before = self.end();
        let cap = self.cap.as_mut().filter(|_| matches!(ends, Suspended::FixedAndCap));
        for end in self.fixed.iter_mut().chain(cap) {
            end.suspensions =
                end.suspensions.saturating_add_signed(if is_suspended { 1 } else { -1 });
        }
        if self.end() != before {
            self.resume_upkeep(now);
        }
    }

    fn resume_upkeep(&mut self, now: Instant) {
        if let Upkeep::None | Upkeep::Rolling { .. } = self.upkeep {
            // What is left decides when, since the new length has not been asked for yet.
            let left = self.deadline - now;
            self.upkeep = Upkeep::RenewAt(now + left.min(self.length) / 3);
        }
    }

    fn end(&self) -> Option<Instant> {
        earliest([self.fixed, self.cap].map(|end| end?.in_force()))
    }
}

/// Rounds down to a grid, so that renewals which fall due close together go in one batch.
fn align(instant: Instant, step: Duration, origin: Instant) -> Instant {
    let elapsed = (instant - origin).as_micros() as u64;
    instant - Duration::from_micros(elapsed % step.as_micros().max(1) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn the_deadline_is_short_of_the_lease_by_drift_and_rounding() {
        let sent = Instant::now();
        let lease = Lease::granted(&LeaseOptions::renewed(30 * SECOND), sent, sent);
        assert_eq!(lease.deadline() - sent, Duration::from_millis(29_698));
        assert!((8 * SECOND..=10 * SECOND).contains(&(lease.renew_at().unwrap() - sent)));
    }

    #[test]
    fn padding_makes_up_for_the_margin() {
        for wanted in [Duration::from_millis(50), SECOND, crate::limits::MAX_LEASE] {
            assert!((wanted..wanted + ROUNDING).contains(&usable(padded(wanted))));
        }
    }

    #[test]
    fn renewals_stop_at_the_cap() {
        let start = Instant::now();
        let options =
            LeaseOptions { max_hold: Some(10 * SECOND), ..LeaseOptions::renewed(3 * SECOND) };
        let mut lease = Lease::granted(&options, start, start);
        assert_eq!(lease.validity().loss, Loss::Expired);
        while let Some(now) = lease.renew_at() {
            let length = lease.next_length(now);
            lease.prolonged(now, length);
            lease.plan_renewal(now, length, start);
        }
        assert!((Duration::from_millis(9900)..10 * SECOND).contains(&(lease.deadline() - start)));
        assert_eq!(lease.validity().loss, Loss::MaxHold);
    }

    #[test]
    fn a_late_hand_over_is_not_trusted() {
        let (asked, options) = (Instant::now(), LeaseOptions::renewed(30 * SECOND));
        let fresh = Lease::reserved(&options, asked, 3 * SECOND, asked + SECOND).unwrap();
        assert_eq!(fresh.deadline(), asked + usable(3 * SECOND));
        assert!(Lease::reserved(&options, asked, 3 * SECOND, asked + 2 * SECOND).is_none());
    }
}
