//! Workers keep their segments through what happens to their server. Settings are the default ones.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redlatch::{Client, Result};
use testkit::{Sentinels, Server, eventually_async};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::eviction::cache;
use crate::support::NAME;

/// Longer than the pause between a worker's looks at the roster, after which it would act.
const A_LOOK: Duration = Duration::from_millis(1500);

/// One of two workers on four segments.
struct Worker {
    task: JoinHandle<Result<()>>,
    /// The fence of each future that it has started. One that runs has the other reference.
    started: Arc<Mutex<Vec<Arc<i64>>>>,
}

impl Worker {
    async fn join(client: Client) -> Self {
        let (array, started) = (client.segmented(NAME, 4).await.unwrap(), Arc::default());
        let list: Arc<Mutex<Vec<_>>> = Arc::clone(&started);
        let work = move |_, fence: i64| {
            let running = Arc::new(fence);
            list.lock().push(running.clone());
            async move {
                let _running = running;
                pending().await
            }
        };
        Self { task: tokio::spawn(async move { array.distribute(work).await }), started }
    }

    async fn settled_pair(connect: &impl AsyncFn() -> Client) -> [Self; 2] {
        let pair = [Self::join(connect().await).await, Self::join(connect().await).await];
        eventually_async("it settles", async || pair.iter().all(|it| it.fences().len() == 2)).await;
        pair
    }

    fn fences(&self) -> Vec<i64> {
        self.started.lock().iter().filter(|it| Arc::strong_count(it) > 1).map(|it| **it).collect()
    }
}

async fn assert_moves_nothing(connect: impl AsyncFn() -> Client, event: impl FnOnce()) {
    let workers = Worker::settled_pair(&connect).await;
    let before = workers.each_ref().map(Worker::fences);
    event();
    drop(connect().await.mutex("after the grace").lock().await.unwrap());
    sleep(A_LOOK).await;
    assert_eq!(workers.each_ref().map(Worker::fences), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_moves_nothing() {
    let server = Server::start();
    let connect = async || Client::connect(server.url()).await.unwrap();
    assert_moves_nothing(connect, || server.restart()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failover_moves_nothing() {
    let group = Sentinels::start();
    let connect =
        async || Client::builder().connect_sentinel(group.urls(), Sentinels::NAME).await.unwrap();
    assert_moves_nothing(connect, || _ = group.failover()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_a_full_server_refuses_more_keeps_what_it_has() {
    let server = cache().start();
    let client = Client::connect(server.url()).await.unwrap();
    let [stayer, leaver] = Worker::settled_pair(&async || client.clone()).await;
    let before = stayer.fences();
    server.fill();
    eventually_async("it refuses", async || client.mutex("other").try_lock().await.is_err()).await;
    leaver.task.abort();
    sleep(A_LOOK).await;
    assert_eq!(stayer.fences(), before);
    server.run(&["CONFIG", "SET", "maxmemory", "0"]);
    eventually_async("it takes the rest", async || stayer.fences().len() == 4).await;
}
