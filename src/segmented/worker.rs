//! One worker's part in sharing out an array's segments, whatever runs the work.
//!
//! Each worker holds a permit of the array's roster. Their number, and its rank among them by age,
//! give its quota. Over that it lets segments go, and under it it tries free ones. The oldest have
//! the larger quotas, so a join raises nobody's and a departure lowers nobody's.

use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

use ahash::AHashSet;
use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use super::Segmented;
use crate::error::{Error, ErrorKind, Result};
use crate::handle::guard::RawGuard;
use crate::handle::options::{Access, HandleOptions};
use crate::handle::work::Working;
use crate::limits;
use crate::protocol::reply::{Reply, Seniority};
use crate::protocol::token::Permits;
use crate::state::{GuardState, LeaseOptions, WaitPolicy};

/// The pause between two looks at the roster, with a full share and with less.
const SETTLED_PAUSE: Duration = Duration::from_secs(1);
const UNSETTLED_PAUSE: Duration = Duration::from_millis(500);

/// How many segments a search for free ones looks at together.
const SEARCHED_AT_ONCE: u32 = 512;

const PERMIT: Permits = Permits { weight: 1, limit: *limits::PERMITS.end() as u32 };

/// A member of an array's workers. Dropping it leaves them, and ends all its assignments.
#[derive(Debug)]
pub struct Worker {
    array: Segmented,
    permit: Option<RawGuard>,
    /// Its place in the roster, or 0. It outlasts the permit, so that losing that moves nothing.
    place: u64,
    /// The assignments that may still exist, oldest first.
    assigned: Vec<Assigned>,
    unannounced: Vec<Assignment>,
    pause: Duration,
    stop: CancellationToken,
}

/// A segment to work on until [`ended`](Self::ended). Dropping it releases the segment.
#[derive(Debug)]
pub struct Assignment {
    /// The segment's index.
    pub segment: u32,
    revoked: Arc<CancellationToken>,
    _working: Working,
    guard: RawGuard,
}

/// What a worker knows of an [`Assignment`].
#[derive(Debug)]
struct Assigned {
    segment: u32,
    revoked: Weak<CancellationToken>,
    guard: Arc<GuardState>,
}

impl Worker {
    /// It joins at the first [`next`](Self::next).
    pub fn new(array: &Segmented) -> Self {
        Self {
            array: Segmented { options: array.options.without_turns(), ..array.clone() },
            permit: None,
            place: 0,
            assigned: Vec::new(),
            unannounced: Vec::new(),
            pause: Duration::ZERO,
            stop: CancellationToken::new(),
        }
    }

    /// Cancelling this ends all the assignments, and has [`next`](Self::next) give `None`.
    pub fn stopper(&self) -> CancellationToken {
        self.stop.clone()
    }

    /// Keeps the share right until there is a new segment to work on. It retries transient errors.
    pub async fn next(&mut self) -> Result<Option<Assignment>> {
        let stop = self.stopper();
        tokio::select! {
            biased;
            () = stop.cancelled() => Ok(None),
            assignment = self.await_assignment() => assignment.map(Some),
        }
    }

    /// Leaves as a drop does, and waits for the server to confirm that.
    pub async fn leave(mut self) {
        if let Some(permit) = self.permit.take() {
            let _ = permit.unlock().await;
        }
    }

    async fn await_assignment(&mut self) -> Result<Assignment> {
        loop {
            if let Some(assignment) = self.unannounced.pop() {
                return Ok(assignment);
            }
            if !self.pause.is_zero() {
                self.array.options.client.sleep(self.pause).await;
            }
            self.pause = match self.balance().await {
                Ok(0) => SETTLED_PAUSE,
                // A full server refuses only new locks. Leaving would raise the others' quotas, and
                // end them too.
                Err(error) if error.kind() == ErrorKind::Refused && self.is_working() => {
                    UNSETTLED_PAUSE
                }
                Err(error) if !error.is_transient() => return Err(error),
                _ => UNSETTLED_PAUSE,
            };
        }
    }

    fn is_working(&self) -> bool {
        self.assigned.iter().any(|it| it.if_active().is_some())
    }

    /// Lets segments go or takes them. Returns how many it still lacks.
    async fn balance(&mut self) -> Result<usize> {
        let Seniority { rank, workers, .. } = self.seniority().await?;
        let count = self.array.count;
        let quota = (count / workers + u32::from(rank < count % workers)) as usize;

        self.assigned.retain(|it| it.revoked.strong_count() > 0);
        let active: Vec<_> = self.assigned.iter().filter_map(Assigned::if_active).collect();
        active.iter().skip(quota).for_each(|revoked| revoked.cancel());
        let mut lacking = quota.saturating_sub(active.len());

        // Workers start at different segments, so that they seldom try the same one.
        let start = (u64::from(rank) * u64::from(count) / u64::from(workers)) as u32;
        for first in (start..start + count).step_by(SEARCHED_AT_ONCE as usize) {
            if lacking > 0 {
                let free = self.free_among(first..(first + SEARCHED_AT_ONCE).min(start + count));
                lacking -= self.take(&free.await?, lacking).await?;
            }
        }
        Ok(lacking)
    }

    /// Reads the roster, and joins it if need be.
    async fn seniority(&mut self) -> Result<Seniority> {
        let Segmented { options, name, .. } = &self.array;
        let roster = options.client.names.roster(name);
        if !options.client.config.backend.is_atomic {
            return Err(Error::unsupported("a quorum cannot count workers").about(&roster));
        }
        let permit = match self.permit.take().filter(RawGuard::is_held) {
            Some(permit) => permit,
            None => {
                let lease = LeaseOptions::renewed(options.lease.lease);
                let options = HandleOptions { lease, ..options.clone() }.without_turns();
                options.wait_for(&Ok(roster), Access::Permits(PERMIT)).await?
            }
        };
        let (permit, place) = (self.permit.insert(permit), self.place);
        let asked = permit.acquisition.request(|lock, it, to, cx| lock.rank(it, place, to, cx));
        match asked.await {
            Ok(Reply::Seniority(seniority)) => {
                self.place = seniority.place;
                Ok(seniority)
            }
            Err(error) if error.kind() != ErrorKind::Lost => Err(error),
            _ => {
                self.permit = None;
                Err(Error::unavailable("the worker has dropped out of the roster"))
            }
        }
    }

    /// The segments that look free. Indexes past the last wrap around.
    async fn free_among(&self, indexes: Range<u32>) -> Result<Vec<u32>> {
        // Work on a segment that was lost must end before it starts anew.
        let own: AHashSet<_> = self.assigned.iter().map(|it| it.segment).collect();
        let others = indexes.map(|it| it % self.array.count).filter(|it| !own.contains(it));
        let look = async |segment| {
            let is_locked = self.array.options.is_locked(&self.array.key_at(segment)).await?;
            Ok((!is_locked).then_some(segment))
        };
        found(join_all(others.map(look)).await)
    }

    /// Takes up to `most` of the `candidates`, and returns how many it got.
    async fn take(&mut self, mut candidates: &[u32], most: usize) -> Result<usize> {
        let mut taken = 0;
        while taken < most && !candidates.is_empty() {
            let tried;
            (tried, candidates) = candidates.split_at(candidates.len().min(most - taken));
            let array = &self.array;
            let take = async |segment| {
                let key = array.key_at(segment);
                let guard = array.options.acquire(&key, Access::Write, WaitPolicy::Try).await?;
                Ok(guard.map(|guard| (segment, guard)))
            };
            for (segment, guard) in found(join_all(tried.iter().copied().map(take)).await)? {
                self.assign(segment, guard);
                taken += 1;
            }
        }
        Ok(taken)
    }

    fn assign(&mut self, segment: u32, guard: RawGuard) {
        let (revoked, state) = (Arc::new(self.stop.child_token()), guard.acquisition.state.clone());
        self.assigned.push(Assigned { segment, revoked: Arc::downgrade(&revoked), guard: state });
        self.unannounced.push(Assignment { segment, revoked, _working: guard.start_work(), guard });
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

impl Assigned {
    /// What revokes it, unless it has ended.
    fn if_active(&self) -> Option<Arc<CancellationToken>> {
        self.revoked.upgrade().filter(|revoked| !revoked.is_cancelled() && self.guard.is_held())
    }
}

impl Assignment {
    /// That of the segment's mutex.
    pub fn fence(&self) -> i64 {
        self.guard.fence
    }

    /// Whether the work may go on: the lock is held, and the segment is not to move.
    pub fn is_active(&self) -> bool {
        self.guard.is_held() && !self.revoked.is_cancelled()
    }

    /// Completes when the work must stop.
    pub fn ended(&self) -> impl Future<Output = ()> + Send + use<> {
        let (revoked, lost) = (CancellationToken::clone(&self.revoked), self.guard.lost());
        async move { revoked.run_until_cancelled(lost).await.unwrap_or_default() }
    }

    /// Releases the segment as a drop does, and waits for the server to confirm that.
    pub async fn release(self) {
        let Self { _working: working, guard, .. } = self;
        drop(working);
        let _ = guard.unlock().await;
    }
}

/// What some calls found. One that met a passing fault, as on one shard, found nothing.
fn found<T>(outcomes: Vec<Result<Option<T>>>) -> Result<Vec<T>> {
    let counts = |outcome: &Result<T>| !outcome.as_ref().is_err_and(Error::is_transient);
    outcomes.into_iter().filter_map(Result::transpose).filter(counts).collect()
}
