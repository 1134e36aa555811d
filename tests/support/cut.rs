//! Cancelling a call at each of its awaits.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use testkit::soon;

/// A point at which to drop a future: after so many polls, and then either at once, or when what
/// it waits for has arrived but has not been seen.
#[derive(Debug)]
pub struct Cut {
    polls: usize,
    once_woken: bool,
    finished: Cell<bool>,
}

impl Cut {
    /// Every cut, earliest first.
    pub fn all() -> impl Iterator<Item = Self> {
        (1..).map(|step| Self {
            polls: step / 2,
            once_woken: step % 2 == 1,
            finished: Cell::new(false),
        })
    }

    /// Whether the last call ran to its end before the cut.
    pub fn came_too_late(&self) -> bool {
        self.finished.get()
    }

    pub async fn run<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        let mut future = pin!(future);
        let mut left = self.polls;
        let output = poll_fn(|context| {
            if left == 0 {
                return Poll::Ready(None);
            }
            left -= 1;
            match future.as_mut().poll(context) {
                Poll::Pending if left == 0 && !self.once_woken => Poll::Ready(None),
                progress => progress.map(Some),
            }
        });
        let output = soon("the call goes on", output).await;
        self.finished.set(output.is_some());
        output
    }
}
