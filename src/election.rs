//! Leader election: a mutex whose holder stores a value beside its hold.

use std::sync::Arc;
use std::time::Duration;

use crate::error::{ErrorKind, Result};
use crate::guard::guard_methods;
use crate::handle::guard::RawGuard;
use crate::handle::options::{Access, HandleOptions, option_methods};
use crate::limits::{self, check_count};
use crate::protocol::keys::Key;
use crate::protocol::request::Detail;

/// How often a watch looks: as seldom as lets it follow within a second.
const POLL: Duration = Duration::from_millis(800);

/// How long `lead` pauses after an error.
const PAUSE: Duration = Duration::from_millis(250);

/// Keeps one process of many in charge. Made by [`Client::election`](crate::Client::election), with
/// no I/O.
///
/// Pick it for a scheduler, a consumer or any loop that should run in one place, with standbys. It
/// is the [`Mutex`](crate::Mutex) of its name, so candidates are served in order, and a leader that
/// dies is replaced after its lease. The *term* is the guard's fence, which rises from each leader
/// to the next.
///
/// ```
/// # #[tokio::main] async fn main() -> redlatch::Result<()> {
/// # let client = redlatch::Client::in_process();
/// let election = client.election("scheduler");
/// election.lead("worker-7", |term| async move { println!("scheduling in term {term}") }).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Election {
    options: HandleOptions,
    /// A bad name is reported by the first call that can fail.
    key: Result<Key>,
}

/// Who leads an [`Election`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leader {
    /// What it campaigned with, such as its address.
    pub value: String,
    /// The fence of its guard.
    pub term: i64,
}

/// The lead of an [`Election`], whose [`fence`](Self::fence) is the term. Dropping it resigns.
#[derive(Debug)]
#[must_use = "the leader resigns when this is dropped"]
pub struct Leadership(pub(crate) RawGuard);

guard_methods!(Leadership, fence, run, execute, commit);

/// Follows who leads an [`Election`]. Made by [`Election::watch`].
#[derive(Debug)]
pub struct LeaderWatch {
    election: Election,
    /// What `next` gave last, if it has been called.
    last: Option<Option<Leader>>,
}

impl Election {
    pub(crate) fn new(options: &HandleOptions, name: &[u8]) -> Self {
        Self { options: options.without_turns(), key: options.client.names.lock(name) }
    }

    option_methods!();

    /// Waits to become the leader, and stores `value`, of at most 1,024 bytes, for others to read.
    ///
    /// # Errors
    ///
    /// As for [`Mutex::lock`](crate::Mutex::lock).
    ///
    /// # Cancel safety
    ///
    /// The candidate withdraws, or resigns if it had just been elected.
    pub async fn campaign(&self, value: impl AsRef<str>) -> Result<Leadership> {
        let value = self.checked(value.as_ref())?;
        self.campaign_with(&value).await
    }

    /// Runs `work` with the term whenever this process leads, until it finishes, and then resigns.
    ///
    /// If the lead is lost, the work is dropped where it waits, and starts anew after the next win.
    /// The work is always dropped before another can be elected through a resignation.
    ///
    /// # Errors
    ///
    /// Only those that are not [transient](crate::Error::is_transient). The rest are retried for ever.
    ///
    /// # Cancel safety
    ///
    /// The work is dropped, and then the leader resigns.
    pub async fn lead<F: Future>(
        &self,
        value: impl AsRef<str>,
        mut work: impl FnMut(i64) -> F,
    ) -> Result<F::Output> {
        let value = self.checked(value.as_ref())?;
        loop {
            match self.campaign_with(&value).await {
                Ok(leadership) => {
                    if let Ok(finished) = leadership.run(&mut work).await {
                        return Ok(finished);
                    }
                }
                Err(error) if error.is_transient() => self.options.client.sleep(PAUSE).await,
                Err(error) => return Err(error),
            }
        }
    }

    /// Who leads now. A candidate counts only once it has seen its win and stored its value.
    pub async fn leader(&self) -> Result<Option<Leader>> {
        let held = self.options.client.peek(&self.key.clone()?, true).await?;
        Ok(held.and_then(|held| Leader::of(&held.leader?)))
    }

    /// Starts to follow who leads, with no I/O.
    pub fn watch(&self) -> LeaderWatch {
        LeaderWatch { election: self.clone(), last: None }
    }

    async fn campaign_with(&self, value: &Arc<str>) -> Result<Leadership> {
        loop {
            let guard = self.options.wait_for(&self.key, Access::Write).await?;
            let leader = Detail::Leader { term: guard.fence, value: value.clone() };
            let stored = guard
                .acquisition
                .request(|lock, it, caller, cx| lock.proclaim(it, leader, caller, cx));
            match stored.await {
                Ok(_) if guard.is_held() => return Ok(Leadership(guard)),
                Err(error) if error.kind() != ErrorKind::Lost => return Err(error),
                _ => {}
            }
        }
    }

    fn checked(&self, value: &str) -> Result<Arc<str>> {
        let key = self.key.as_ref().map_err(Clone::clone)?;
        let checked =
            check_count("a leader's value in bytes", value.len(), limits::LEADER_VALUE_BYTES);
        checked.map(|()| value.into()).map_err(|error| error.about(key))
    }
}

impl Leader {
    pub(crate) fn of(detail: &Detail) -> Option<Self> {
        match detail {
            Detail::Leader { term, value } => Some(Self { value: value.to_string(), term: *term }),
            Detail::Guard { .. } => None,
        }
    }
}

impl LeaderWatch {
    /// Gives the present leader at first, and after that waits for a change. `None` means that
    /// nobody leads.
    ///
    /// It looks every 0.8 s, so it may miss a leader whose term was shorter than that.
    ///
    /// # Errors
    ///
    /// As for [`Election::leader`]. The watch can be used again after one.
    ///
    /// # Cancel safety
    ///
    /// No change is lost.
    pub async fn next(&mut self) -> Result<Option<Leader>> {
        loop {
            let leader = self.election.leader().await?;
            if self.last.as_ref() != Some(&leader) {
                return Ok(self.last.insert(leader).clone());
            }
            self.election.options.client.sleep(POLL).await;
        }
    }
}
