//! The batches that a dispatcher has sent, and that are yet to be answered.

use std::mem::take;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::sync::Mutex;

/// One batch is kept apart. A `FuturesUnordered` wakes its own task after it has polled all its
/// futures, and tokio then wakes a second thread, which doubles the thread switches of a free lock.
pub(super) struct UnderWay<F> {
    one: Option<Pin<Box<F>>>,
    others: FuturesUnordered<F>,
}

impl<F> Default for UnderWay<F> {
    fn default() -> Self {
        Self { one: None, others: FuturesUnordered::new() }
    }
}

impl<F: Future<Output = ()>> UnderWay<F> {
    /// Batches are first polled, and so written, in the order that they are added.
    pub(super) fn push(&mut self, batch: F) {
        if self.one.is_none() && self.others.is_empty() {
            self.one = Some(Box::pin(batch));
        } else {
            self.others.push(batch);
        }
    }

    /// Is ready once all are answered.
    pub(super) fn poll(&mut self, cx: &mut Context) -> Poll<()> {
        self.one.take_if(|batch| batch.as_mut().poll(cx).is_ready());
        while !self.others.is_empty() && self.others.poll_next_unpin(cx).is_ready() {}
        if self.one.is_none() && self.others.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }
}

/// Lets another thread drop the batches of a dispatcher.
pub(super) trait Cancel: Send + Sync {
    fn cancel(&self);
}

impl<F: Send> Cancel for Mutex<UnderWay<F>> {
    fn cancel(&self) {
        // If the dispatcher has them, its runtime is running, and will get them answered.
        let batches = self.try_lock().map(|mut batches| take(&mut *batches));
        drop(batches);
    }
}
