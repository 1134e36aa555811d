//! `acquire`, `renew` and `release`: a lock that spans processes, such as the steps of a CI job.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use redlatch::internal::AnyGuard;
use redlatch::{ErrorKind, Ticket};
use serde_json::json;

use crate::exit::{self, Failure, Outcome};
use crate::label::Identity;
use crate::server::Server;
use crate::signals::{self, Signals};
use crate::wait::{Kind, Wait, Wanted};
use crate::{duration, text};

const DEFAULT_LEASE: &str = "10m";

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Acquire {
    /// How long the lock is held, unless it is renewed or released first
    #[arg(long, value_name = "DURATION", default_value = DEFAULT_LEASE)]
    #[arg(value_parser = duration::parse_lease)]
    lease: Duration,
    #[command(flatten)]
    wait: Wait,
    #[command(flatten)]
    identity: Identity,
    /// Print the ticket and the fence as a JSON object
    #[arg(long)]
    json: bool,
    #[arg(short = 'x', long, short_alias = 'e', hide = true)]
    exclusive: bool,
    #[arg(short, long, hide = true)]
    shared: bool,
    #[arg(long, hide = true)]
    limit: Option<OsString>,
    /// The lock's name, without the prefix
    name: OsString,
}

impl Acquire {
    pub async fn execute(&self, server: &Server) -> Outcome {
        if self.shared || self.limit.is_some() {
            return Err(Failure::usage(
                "a ticket is for an exclusive lock; for --shared or --limit, use `run` or `hold`",
            ));
        }
        let wanted = Wanted {
            name: self.name.as_bytes(),
            kind: Kind::Exclusive,
            lease: self.lease,
            max_hold: None,
            label: &self.identity.label("acquire".as_ref()),
            request_id: self.identity.request_id(),
        };
        let mut signals = Signals::catch(signals::fatal())?;
        let hold = self.wait.take(server, wanted, &mut signals).await?;
        let AnyGuard::Mutex(guard) = hold.guard else {
            unreachable!("an exclusive lock was asked for")
        };
        let fence = guard.fence().to_string();
        let ticket = guard.detach().await?;
        let line = if self.json {
            text::json(&json!({"ticket": ticket.to_string(), "fence": fence}))
        } else {
            format!("{ticket}\n")
        };
        let delivered = exit::deliver(&line);
        if delivered.is_err() {
            // Nobody has the ticket, so nobody else could release the lock.
            let _ = hold.client.release(&ticket).await;
        }
        delivered
    }
}

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Renew {
    /// Make the lock last at least this long from now
    #[arg(long, value_name = "DURATION", default_value = DEFAULT_LEASE)]
    #[arg(value_parser = duration::parse_lease)]
    lease: Duration,
    #[command(flatten)]
    ticket: TicketText,
}

impl Renew {
    pub async fn execute(&self, server: &Server) -> Outcome {
        let ticket = self.ticket.parse()?;
        outcome(server.connect().await?.renew(&ticket, self.lease).await)
    }
}

#[derive(clap::Args)]
pub struct Release {
    #[command(flatten)]
    ticket: TicketText,
}

impl Release {
    pub async fn execute(&self, server: &Server) -> Outcome {
        let ticket = self.ticket.parse()?;
        outcome(server.connect().await?.release(&ticket).await)
    }
}

/// Not parsed by clap, whose message would copy a damaged ticket into a log.
#[derive(clap::Args)]
struct TicketText {
    /// What `acquire` printed; prefer the variable, because `ps` shows arguments
    #[arg(env = "REDLATCH_TICKET", hide_env_values = true)]
    ticket: Option<OsString>,
}

impl TicketText {
    /// Finds the ticket among quotes, line breaks, `NAME=` or JSON. Its checksum rules out a misreading.
    fn parse(&self) -> Result<Ticket, Failure> {
        let text = self.ticket.as_deref().unwrap_or_default().to_string_lossy();
        let text: String = text.split_whitespace().collect();
        if text.is_empty() {
            return Err(Failure::usage(
                "no ticket: give what `acquire` printed, as an argument or in REDLATCH_TICKET",
            ));
        }
        let words = text.split(|it: char| !it.is_ascii_alphanumeric() && !"._-".contains(it));
        let mut tickets = words.filter_map(|word| word.trim_matches('.').parse().ok());
        match (tickets.next(), tickets.next()) {
            (Some(ticket), None) => Ok(ticket),
            (Some(_), Some(_)) => Err(Failure::usage("give one ticket at a time")),
            (None, _) => Err(Failure::usage(
                "this is no ticket, or it was cut short or changed; give what `acquire` printed, \
                 not the lock's name",
            )),
        }
    }
}

fn outcome(result: redlatch::Result<()>) -> Outcome {
    result.map(|()| 0).map_err(|error| match error.kind() {
        ErrorKind::Lost => Failure::new(
            exit::LOST,
            format!("{error}; the ticket has expired, or was released or unlocked by force"),
        ),
        _ => error.into(),
    })
}
