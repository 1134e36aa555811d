//! Keeps the command from outliving the lock.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::job::{End, Job};
use super::relay::Receiver;
use crate::signals::Signals;
use crate::wait::{Cause, Hold};

/// The most time between TERM and KILL once the lock is gone, and may be another's already.
const GRACE_AFTER_REMOVAL: Duration = Duration::from_secs(1);

/// Gives how the command ended, or why it was stopped.
pub async fn until_done(
    mut job: Job,
    hold: &Hold,
    signals: &mut Signals,
    resizes: &mut Signals,
) -> Result<End, Cause> {
    let (cause, stop_by) = loop {
        job.allow_until(hold.stop_by());
        tokio::select! {
            biased;
            ending = hold.ending() => break ending,
            signal = signals.next() => job.signalled(signal, Receiver::Tool),
            _ = resizes.next() => job.resized(),
            end = job.end() => return Ok(end),
            // The watchdog must hear of each renewal well before the deadline that it replaces.
            () = sleep(hold.grace() / 2) => {}
        }
    };
    // There is nothing left to stop, and the release tells whether the lock lasted.
    if let Some(end) = job.try_end().filter(|end| *end != End::Overdue) {
        return Ok(end);
    }
    let kill_at = match cause {
        Cause::Gone => stop_by.min(Instant::now() + hold.grace().min(GRACE_AFTER_REMOVAL)),
        Cause::NotRenewed | Cause::MaxHold => stop_by,
    };
    job.stop(kill_at).await;
    Err(cause)
}
