//! The usual `SET NX PX` lock, to show that the harness catches a lock that is not safe.
//!
//! Its holder believes that it holds until it unlocks, and has no fence to show the register.

use std::time::Duration;

use tokio::time::sleep;

use crate::history::{Event, Mode, Span, Time};
use crate::locks::LEASE;
use crate::register;
use crate::worker::Worker;

pub const RELEASE: &str =
    "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1])";
const WORK: Duration = Duration::from_millis(40);
const RETRY: Duration = Duration::from_millis(5);

pub async fn work(worker: &Worker) {
    let mut server = register::connect(&worker.spec.urls[0]).await;
    while !worker.is_stopping() {
        let (token, asked) = (worker.new_id(), Time::now());
        let mut set = redis::cmd("SET");
        set.arg("plain").arg(token).arg("NX");
        set.arg("PX").arg(LEASE.as_millis() as u64);
        if set.query_async(&mut server).await.expect("SET") {
            let from = Time::now();
            let outcome = worker.register.increment(0, 0, sleep(WORK)).await;
            worker.log.record(&outcome);
            worker.log.record(&Event::Span(Span {
                id: token,
                worker: worker.spec.index,
                owner: token,
                fresh: true,
                lock: 0,
                mode: Mode::Write,
                fence: 0,
                share: None,
                confirmed: asked,
                from,
                until: Time::now(),
            }));
            let mut release = redis::cmd("EVAL");
            release.arg(RELEASE).arg(1).arg("plain").arg(token);
            release.exec_async(&mut server).await.expect("EVAL");
            sleep(RETRY).await;
        }
        sleep(RETRY).await;
    }
}
