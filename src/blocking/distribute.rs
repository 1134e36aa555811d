//! Runs a thread for each of a worker's segments.

use std::thread;
use std::time::Duration;

use super::block_on;
use super::guard::ends_within;
use super::locks::Segmented;
use crate::error::{Error, ErrorKind, Result};
use crate::segmented::{Assignment, Worker};
use crate::sync::Mutex;

/// A segment that [`Segmented::distribute`] has given to a thread.
///
/// It also counts as lost once the segment is to move to another worker. The lock is then kept
/// until the work returns.
#[derive(Debug)]
pub struct SegmentGuard(Assignment);

impl SegmentGuard {
    /// The [fence](crate::MutexGuard::fence) of the segment's mutex.
    pub fn fence(&self) -> i64 {
        self.0.fence()
    }

    /// Whether the work may go on. It does no I/O, and once `false` it stays so.
    pub fn is_held(&self) -> bool {
        self.0.is_active()
    }

    /// Blocks until the segment is lost.
    pub fn lost(&self) {
        block_on(self.0.ended());
    }

    /// Blocks until the segment is lost, for at most `wait`, and returns whether it is. Use it in
    /// place of a sleep between two steps of the work.
    pub fn lost_within(&self, wait: Duration) -> bool {
        ends_within(wait, self.0.ended()) || !self.is_held()
    }
}

impl Segmented {
    /// As [`crate::Segmented::distribute`], with a thread for each segment.
    ///
    /// Nothing can interrupt the work, so it should return soon after its guard is lost, and its
    /// value is then dropped. When any returns with its guard still held, the other guards are
    /// lost, and the call gives that value once all the threads have ended.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let client = redlatch::blocking::Client::in_process();
    /// # fn poll(_segment: u32, _fence: i64) -> Result<(), String> { Err(String::new()) }
    /// let outcome = client.segmented("orders", 8)?.distribute(|segment, guard| {
    ///     while !guard.lost_within(Duration::from_millis(100)) {
    ///         poll(segment, guard.fence())?;
    ///     }
    ///     Ok::<_, String>(())
    /// })?;
    /// # Ok::<_, redlatch::Error>(())
    /// ```
    ///
    /// # Panics
    ///
    /// If the work does, once the other threads have ended.
    pub fn distribute<T: Send>(&self, work: impl Fn(u32, &SegmentGuard) -> T + Sync) -> Result<T> {
        let (worker, first) = (Worker::new(&self.0), Mutex::new(None));
        let stopper = worker.stopper();
        let run = |guard: SegmentGuard| {
            let stop_on_panic = stopper.clone().drop_guard();
            let value = guard.is_held().then(|| work(guard.0.segment, &guard));
            stop_on_panic.disarm();
            if let Some(value) = value.filter(|_| guard.is_held()) {
                first.lock().get_or_insert(value);
                stopper.cancel();
            }
            block_on(guard.0.release());
        };
        thread::scope(|scope| {
            // An error drops it before the threads are joined, which stops them.
            let mut worker = worker;
            while let Some(assignment) = block_on(worker.next())? {
                let thread = thread::Builder::new().name(format!("segment-{}", assignment.segment));
                thread.spawn_scoped(scope, || run(SegmentGuard(assignment))).map_err(|error| {
                    Error::new(ErrorKind::Refused, format_args!("no thread for a segment: {error}"))
                })?;
            }
            // The others take over each segment as it is freed, and not only after the slowest.
            block_on(worker.leave());
            Ok::<_, Error>(())
        })?;
        first.lock().take().ok_or_else(Error::closed)
    }
}
