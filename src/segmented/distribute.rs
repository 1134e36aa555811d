//! Runs a future for each of a worker's segments.

use std::pin::pin;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;

use super::Segmented;
use super::worker::{Assignment, Worker};
use crate::error::Result;
use crate::handle::work::while_held;

impl Segmented {
    /// Shares the segments out among all who are in this call on the array, and runs `work` with
    /// the index and the fence of each segment that falls to this one.
    ///
    /// Each segment has at most one worker, which holds its [mutex](Self::mutex), and the shares
    /// differ by at most one. When a worker joins or leaves, only the segments that must move do,
    /// within 3 s. A worker that dies costs its lease as well.
    ///
    /// A future is dropped where it waits before its segment moves, or when its lock is lost. They
    /// all run on the caller's task, so none may block. When one ends, the call drops the others,
    /// leaves, and gives that value.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_process();
    /// # async fn consume(_segment: u32, _fence: i64) {}
    /// let orders = client.segmented("orders", 64).await?;
    /// orders.distribute(|segment, fence| consume(segment, fence)).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Only those that are not [transient](crate::Error::is_transient). The rest are retried for ever,
    /// and so is [`Refused`](crate::ErrorKind::Refused) while this worker has a segment.
    /// It is [`Unsupported`](crate::ErrorKind::Unsupported) on a quorum.
    ///
    /// # Cancel safety
    ///
    /// Each future is dropped, and then its segment is released. A panic in one does the same.
    pub async fn distribute<F: Future>(
        &self,
        mut work: impl FnMut(u32, i64) -> F,
    ) -> Result<F::Output> {
        let (mut worker, mut running) = (Worker::new(self), FuturesUnordered::new());
        let (value, last) = 'finished: loop {
            let mut next = pin!(worker.next());
            let assignment = loop {
                tokio::select! {
                    biased;
                    next = &mut next => break next?,
                    Some(ended) = running.next() => if let (Some(value), last) = ended {
                        break 'finished (value, last);
                    },
                }
            };
            if let Some(assignment) = assignment.filter(Assignment::is_active) {
                running.push(run(work(assignment.segment, assignment.fence()), assignment));
            }
        };
        worker.stopper().cancel();
        let others: Vec<_> = running.map(|(_, assignment)| assignment).collect().await;
        let releases = join_all(others.into_iter().chain([last]).map(Assignment::release));
        tokio::join!(releases, worker.leave());
        Ok(value)
    }
}

/// Runs `work` until it ends or the assignment does, and gives that back once the work is dropped.
fn run<F: Future>(
    work: F,
    assignment: Assignment,
) -> impl Future<Output = (Option<F::Output>, Assignment)> {
    // A tuple drops its parts in order, even if this is never polled.
    let both = (work, assignment);
    async move {
        let (work, assignment) = { both };
        (while_held(|| assignment.is_active(), assignment.ended(), || work).await, assignment)
    }
}
