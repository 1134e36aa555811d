//! Waiting for a lock: the flags, and the wait from the first connection to the grant.

mod hold;
mod progress;
mod terms;

use std::future;
use std::time::{Duration, Instant};

use redlatch::Client;
use tokio::time::{sleep, timeout};

use hold::Found;
pub use hold::{Cause, Hold};
use progress::Progress;
pub use terms::{Kind, Terms, Wanted};

use crate::duration;
use crate::exit::{self, Failure};
use crate::server::{Server, Target};
use crate::signals::Signals;

/// The pause between attempts to reach a server that is down.
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

/// How long a wait bears with an outage, unless `--wait` is longer.
const OUTAGE_LIMIT: Duration = Duration::from_secs(15);

/// The shortest time for which the library remembers that a job is done.
pub const LEAST_REMEMBERED: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Wait {
    /// Give up at once if the lock is busy
    #[arg(short, long, alias = "nb", alias = "nonblocking")]
    nonblock: bool,
    /// Give up if the lock is still busy, or the server still down, after this long (0.5, 30s, 5m)
    #[arg(short, long, alias = "timeout", value_name = "SECONDS", value_parser = duration::parse)]
    wait: Option<Duration>,
    /// The exit status if the lock stays busy
    #[arg(short = 'E', long, value_name = "CODE", default_value_t = exit::BUSY)]
    conflict_exit_code: u8,
    /// Say on standard error who holds the lock, and how long it took to get
    #[arg(long)]
    pub verbose: bool,
}

impl Wait {
    /// Connects and takes the lock. A busy lock, a job that is done and a signal are early exits
    /// with no message.
    pub async fn take(
        &self,
        server: &Server,
        wanted: Wanted<'_>,
        signals: &mut Signals,
    ) -> Result<Hold, Failure> {
        self.take_until(server, wanted, signals, future::pending()).await
    }

    /// The same, but once `give_up` completes, the lock is taken only if it is free.
    pub async fn take_until(
        &self,
        server: &Server,
        mut wanted: Wanted<'_>,
        signals: &mut Signals,
        give_up: impl Future<Output = ()>,
    ) -> Result<Hold, Failure> {
        let limit = if self.nonblock { Some(Duration::ZERO) } else { self.wait };
        let mut progress = Progress::new(wanted.name, self.verbose);

        let builder = Client::builder().lease(wanted.lease).label(wanted.label);
        let target =
            server.target(builder.outage_limit(limit.unwrap_or_default().max(OUTAGE_LIMIT)))?;
        let (mut client, spent) = tokio::select! {
            connected = connect(&target, limit.unwrap_or_default(), &mut progress) => connected?,
            signal = signals.next() => return Err(Failure::signalled(signal)),
        };
        if let Some(id) = wanted.request_id {
            client = client.with_request_id(id);
        }
        if let Some(max_hold) = wanted.max_hold {
            client = client.with_max_hold(max_hold);
        }
        // Otherwise a server that was down at the start would push the record into the next run.
        if let Kind::Once { remember } = &mut wanted.kind {
            *remember = remember.saturating_sub(spent).max(LEAST_REMEMBERED);
        }
        let left = limit.map(|limit| limit.saturating_sub(spent));
        let waits = left != Some(Duration::ZERO);
        let attempt = async {
            tokio::select! {
                biased;
                () = give_up, if waits => Found::by(&client, &wanted, Some(Duration::ZERO)).await,
                found = Found::by(&client, &wanted, left) => found,
            }
        };
        let found = tokio::select! {
            found = attempt => Ok(found?),
            signal = signals.next() => Err(signal),
            never = progress.follow(&client, wanted.kind.mode()), if waits => match never {},
        };
        match found {
            Ok(Found::Granted(guard)) => {
                let hold = Hold::new(guard, client, &wanted);
                progress.got_lock();
                Ok(hold)
            }
            Ok(Found::Busy) => {
                progress.gave_up();
                Err(Failure::silent(self.conflict_exit_code))
            }
            Ok(Found::Done) => {
                progress.found_done();
                Err(Failure::silent(0))
            }
            Err(signal) => {
                // This leaves the queue.
                let _ = timeout(target.response_timeout / 2, client.shutdown()).await;
                Err(Failure::signalled(signal))
            }
        }
    }
}

/// Tries for up to `limit` to reach the server. Also gives the time for which it was down.
async fn connect(
    target: &Target,
    limit: Duration,
    progress: &mut Progress<'_>,
) -> Result<(Client, Duration), Failure> {
    let start = Instant::now();
    let mut failure = match target.connect().await {
        Ok(client) => return Ok((client, Duration::ZERO)),
        Err(failure) => failure,
    };
    while failure.status == exit::UNAVAILABLE && start.elapsed() < limit {
        progress.still_trying(&failure.message);
        let retry = async {
            sleep(RECONNECT_PAUSE).await;
            target.connect().await
        };
        match timeout(limit.saturating_sub(start.elapsed()), retry).await {
            Ok(Ok(client)) => return Ok((client, start.elapsed())),
            Ok(Err(next)) => failure = next,
            Err(_) => break,
        }
    }
    Err(failure)
}
