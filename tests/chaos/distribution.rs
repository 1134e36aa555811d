//! Each worker's part in sharing an array out, and the check that all of it is covered.
//!
//! A segment's future has no guard. It is polled only after its hold is found good, so each poll
//! shows that the hold lasted until the one before.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use redlatch::Client;
use tokio::time::sleep;

use crate::checker::Checker;
use crate::history::{Event, Mode, Span, Time};
use crate::locks::{LEASE, SHARED, SHARED_ARRAY};
use crate::topology::Kind;
use crate::worker::Worker;

const STEP: Duration = Duration::from_millis(50);

pub async fn take_part(worker: Arc<Worker>, client: Client) {
    if worker.spec.kind == Kind::Quorum {
        return;
    }
    let distribute = async {
        loop {
            let Err(error) = async {
                let array = client.segmented(SHARED_ARRAY, SHARED.len() as u32).await?;
                array.distribute(|segment, fence| work(&worker, segment, fence)).await
            }
            .await;
            worker.failed(error).await;
        }
    };
    let stopping = async {
        while !worker.is_stopping() {
            sleep(STEP).await;
        }
    };
    tokio::select! { () = distribute => {}, () = stopping => {} }
}

async fn work(worker: &Worker, segment: u32, fence: i64) -> Infallible {
    let (id, from) = (worker.new_id(), Time::now());
    let span = Span {
        id,
        worker: worker.spec.index,
        owner: id,
        // A settled worker needs no new grant, so these do not count as signs of recovery.
        fresh: false,
        lock: SHARED.start + segment as usize,
        mode: Mode::Write,
        fence,
        share: None,
        confirmed: from - *LEASE,
        from,
        until: from,
    };
    loop {
        let until = Time::now();
        sleep(STEP).await;
        worker.log.record(&Event::Span(Span { until, ..span }));
    }
}

impl Checker<'_> {
    /// Whether all the shared segments were worked on at one instant, soon enough after `healed`.
    pub fn is_covered_after(self, healed: Time) -> bool {
        let spans = self.history.spans.iter().filter(|span| SHARED.contains(&span.lock));
        let is_in_time = |it: &&Span| it.until > healed && it.from <= healed + self.rules.recovery;
        let spans: Vec<_> = spans.filter(is_in_time).collect();
        let has =
            |lock, at| spans.iter().any(|it| it.lock == lock && it.from <= at && at < it.until);
        let covers_all = |at| SHARED.take(self.rules.shared_segments).all(|lock| has(lock, at));
        covers_all(healed) || spans.iter().any(|span| covers_all(span.from.max(healed)))
    }
}
