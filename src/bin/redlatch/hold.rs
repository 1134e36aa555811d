//! `hold`: hold a lock for the program at the other end of two pipes.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::time::Instant;
use std::{io, thread};

use redlatch::ErrorKind;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::sleep_until;

use crate::exit::{self, Failure, Outcome};
use crate::label::Identity;
use crate::server::Server;
use crate::signals::{self, Signals};
use crate::text;
use crate::wait::{Cause, Terms, Wait, Wanted};

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct HoldForCaller {
    #[command(flatten)]
    terms: Terms,
    #[command(flatten)]
    wait: Wait,
    #[command(flatten)]
    identity: Identity,
    /// The lock's name, without the prefix
    name: OsString,
}

impl HoldForCaller {
    pub async fn execute(&self, server: &Server) -> Outcome {
        let wanted = Wanted {
            name: self.name.as_bytes(),
            kind: self.terms.kind()?,
            lease: self.terms.lease,
            max_hold: self.terms.max_hold,
            label: &self.identity.label("hold".as_ref()),
            request_id: self.identity.request_id(),
        };
        let mut signals = Signals::catch(signals::fatal())?;
        let input = Input::watch()?;
        let hold = self.wait.take_until(server, wanted, &mut signals, input.closed()).await?;
        // A suspended tool could neither renew the lock nor report its loss.
        Signals::catch([signals::SIGTSTP])?;
        hold.top_up().await?;
        let fence = hold.guard.fence().map(|fence| fence.to_string());
        exit::deliver(&text::json(&json!({"event": "held", "fence": fence})))?;

        let (failure, stop_by) = tokio::select! {
            biased;
            (cause, stop_by) = hold.ending() => {
                (self.lost(cause), if cause == Cause::Gone { Instant::now() } else { stop_by })
            }
            () = input.closed() => return self.released(hold.guard.unlock().await),
            signal = signals.next() => {
                announce_loss("signal");
                let stop_by = hold.stop_by().min(Instant::now() + hold.grace());
                (Failure::signalled(signal), stop_by)
            }
        };
        // Exiting frees the lock, so the caller first gets time to stop its work.
        tokio::select! {
            () = input.closed() => {}
            () = sleep_until(stop_by.into()) => {}
            _ = signals.next() => {}
        }
        Err(failure)
    }

    fn released(&self, outcome: redlatch::Result<()>) -> Outcome {
        match outcome {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::Lost => return Err(self.lost(Cause::Gone)),
            Err(error) => {
                text::say(&format!("the lock is left to expire: {}", text::error(&error)))
            }
        }
        Ok(0)
    }

    fn lost(&self, cause: Cause) -> Failure {
        announce_loss(match cause {
            Cause::Gone => "gone",
            Cause::NotRenewed => "not_renewed",
            Cause::MaxHold => "max_hold",
        });
        Failure::lost(self.name.as_bytes(), cause.describe())
    }
}

/// A caller that no longer reads still learns of it from the exit status.
fn announce_loss(cause: &str) {
    let _ = exit::print(&text::json(&json!({"event": "lost", "cause": cause})));
}

/// Standard input, of which only the end matters.
struct Input(watch::Receiver<()>);

impl Input {
    /// Reads on a plain thread, since a read on tokio's pool would keep the process from exiting.
    fn watch() -> io::Result<Self> {
        let (open, receiver) = watch::channel(());
        thread::Builder::new().spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            drop(open);
        })?;
        Ok(Self(receiver))
    }

    async fn closed(&self) {
        let _ = self.0.clone().changed().await;
    }
}
