//! `unlock`: take a lock away from its holders.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use redlatch::{Client, Holder, LockInfo};

use crate::exit::{self, Failure, Outcome};
use crate::{text, wait};

/// The length to which the library cuts a foreign holder's value.
const VALUE_BYTES: usize = 256;

#[derive(clap::Args)]
pub struct Unlock {
    /// Confirm: the holders go on working until they notice
    #[arg(long, required = true)]
    force: bool,
    /// Also remove a key that redlatch did not set, such as another client's lock, if it has a TTL
    #[arg(long, conflicts_with = "if_fence")]
    foreign: bool,
    /// Only if the hold still has this fence, as `show` gave it
    #[arg(long, value_name = "FENCE", value_parser = parse_fence)]
    if_fence: Option<i64>,
    /// Also remove the record that a job of `run --once` is done, so that it runs again
    #[arg(long, conflicts_with = "if_fence")]
    forget: bool,
    /// The lock's name, without the prefix
    name: OsString,
}

impl Unlock {
    pub async fn execute(&self, client: &Client) -> Outcome {
        let (bytes, name) = (self.name.as_bytes(), text::printable(self.name.as_bytes()));
        let LockInfo { holders, grace_left, .. } = client.inspect(bytes).await?;
        if let Some(left) = grace_left {
            let message = format!("nothing was removed: {}; try again then", text::grace(left));
            return Err(Failure::new(exit::UNAVAILABLE, message));
        }
        self.check(&holders, &name)?;
        // The record goes first, or the waiter that gets the lock would still find the job done.
        let forgot = self.forget && client.once(bytes, wait::LEAST_REMEMBERED).forget().await?;
        let removed = match self.if_fence.or(holders.first().and_then(|holder| holder.fence)) {
            // The fence keeps a foreign key that has come since from being removed unasked.
            Some(fence) => client.force_unlock_if(bytes, fence).await?,
            None if holders.is_empty() => Vec::new(),
            None => client.force_unlock(bytes).await?,
        };
        if self.forget {
            let news = if forgot { "is no longer" } else { "was not" };
            exit::print(&format!("{name} {news} on record as done\n"))?;
        }
        if removed.is_empty() {
            return self.explain_no_removal(client, &name).await;
        }
        let mut report = format!("removed from {name}: {}\n", text::holders(&removed));
        // If that was an application's data after all, this may be its only copy.
        for value in removed.iter().filter_map(|holder| holder.value.as_ref()) {
            let part = if value.len() < VALUE_BYTES { "was" } else { "began with" };
            report += &format!("its value {part}: {}\n", text::printable(value));
        }
        exit::print(&report)
    }

    /// Any string under the prefix looks like another client's lock.
    fn check(&self, holders: &[Holder], name: &str) -> Result<(), Failure> {
        let Some(holder) = holders.iter().find(|holder| holder.foreign) else { return Ok(()) };
        if self.foreign || self.if_fence.is_some() {
            return Ok(());
        }
        let cure = match holder.lease_left {
            Some(_) => "if it is another client's lock, add --foreign",
            None => "it has no TTL, so even --foreign leaves it, and only DEL removes it",
        };
        Err(Failure::usage(format!(
            "redlatch did not set the key of {name}, which may be an application's data: check the \
             prefix; {cure}"
        )))
    }

    async fn explain_no_removal(&self, client: &Client, name: &str) -> Outcome {
        let lock = client.inspect(self.name.as_bytes()).await?;
        if lock.holders.is_empty() {
            let hint = lock.done.map(|_| "; it is on record as done, which --forget undoes");
            return exit::print(&format!("{name} was not held{}\n", hint.unwrap_or_default()));
        }
        let holders = text::first_few(lock.holders.iter().map(text::holder));
        let news = format!("nothing was removed: {name} is now held by {holders}");
        match self.if_fence {
            Some(fence) => {
                Err(Failure::new(exit::BUSY, format!("{news}, not under fence {fence}")))
            }
            None => exit::print(&format!("{news}\n")),
        }
    }
}

/// In the tool's JSON a fence is a string, so it may come with its quotes.
fn parse_fence(text: &str) -> Result<i64, &'static str> {
    let fence = text.trim().trim_matches('"').parse().ok().filter(|&fence| fence > 0);
    fence.ok_or("give the whole number that `show` prints under FENCE")
}
