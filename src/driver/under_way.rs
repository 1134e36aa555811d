//! The batches that a dispatcher has sent, and that are yet to be answered.

use std::task::{Context, Poll, Waker};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;

type Batch = BoxFuture<'static, ()>;

/// One batch is kept apart. A `FuturesUnordered` wakes its own task after it has polled all its
/// futures, and tokio then wakes a second thread, which doubles the thread switches of a free lock.
#[derive(Default)]
pub(super) struct UnderWay {
    one: Option<Batch>,
    others: FuturesUnordered<Batch>,
    /// Set once the dispatcher has run.
    dispatcher: Option<Waker>,
}

impl UnderWay {
    /// Batches are first polled, and so written, in the order that they are added.
    pub(super) fn push(&mut self, batch: Batch) {
        if self.is_empty() {
            self.one = Some(batch);
        } else {
            self.others.push(batch);
        }
    }

    /// The dispatcher's waker, if it has nothing under way.
    pub(super) fn idle_dispatcher(&self) -> Option<Waker> {
        self.dispatcher.clone().filter(|_| self.is_empty())
    }

    /// Is ready once all are answered. `cx` must wake the dispatcher.
    pub(super) fn poll(&mut self, cx: &mut Context) -> Poll<()> {
        if self.dispatcher.is_none() {
            self.dispatcher = Some(cx.waker().clone());
        }
        self.one.take_if(|batch| batch.as_mut().poll(cx).is_ready());
        while !self.others.is_empty() && self.others.poll_next_unpin(cx).is_ready() {}
        if self.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }

    fn is_empty(&self) -> bool {
        self.one.is_none() && self.others.is_empty()
    }
}
