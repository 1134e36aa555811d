//! The usual set-up.

use std::time::Duration;

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use redlatch::{Client, ClientBuilder, MutexGuard};
use testkit::{Proxy, Server, eventually_async};
use tokio::runtime::{Builder, Runtime};
use tokio::time::sleep;

use crate::support::{LONG, Waiting, is_permanent, ms, secs, within};

pub const NAME: &str = "order";
pub const KEY: &str = "lock:order";

/// Below the life of a place in line or of a reservation, so that their expiry passes no test.
pub const AT_ONCE: Duration = secs(2);

/// A server and two clients: `a` reaches it through the proxy, and `b` directly.
pub struct Rig {
    pub a: Client,
    pub b: Client,
    pub proxy: Proxy,
    pub server: Server,
}

pub fn builder() -> ClientBuilder {
    Client::builder().lease(LONG)
}

impl Rig {
    pub async fn start() -> Self {
        Self::with(builder()).await
    }

    /// A rig whose client `a` has these options.
    pub async fn with(options: ClientBuilder) -> Self {
        Self::with_each(options, builder()).await
    }

    async fn with_each(a: ClientBuilder, b: ClientBuilder) -> Self {
        let server = Server::start();
        let proxy = Proxy::start(server.port());
        let a = a.connect(proxy.url()).await.unwrap();
        let b = b.connect(server.url()).await.unwrap();
        Self { a, b, proxy, server }
    }

    /// A rig whose client `a` has opened its connections and loaded its scripts, so that the
    /// proxy's next bytes, and its counts, are the test's own.
    pub async fn warm() -> Self {
        Self::warmed(Self::start().await).await
    }

    /// A warm rig whose clients keep no grace. They never look at its record, so each script that
    /// the server counts is the test's own.
    pub async fn without_looks() -> Self {
        let options = || builder().recovery_grace(Duration::ZERO);
        Self::warmed(Self::with_each(options(), options()).await).await
    }

    pub async fn warmed(rig: Self) -> Self {
        eventually_async("the connections are open and idle", async || {
            rig.a.mutex("warm-up").lock().await.unwrap().unlock().await.unwrap();
            rig.proxy.take_traffic();
            sleep(ms(100)).await;
            rig.proxy.open_connections() == 2 && rig.proxy.traffic() == Default::default()
        })
        .await;
        rig
    }

    /// One more client that reaches the server directly.
    pub async fn client(&self) -> Client {
        builder().connect(self.server.url()).await.unwrap()
    }

    /// Has `client` join the line of the busy lock.
    pub async fn wait(&self, client: &Client) -> Waiting<MutexGuard> {
        let lock = client.mutex(NAME);
        Waiting::start(&self.b, NAME, async move { lock.lock().await }).await
    }

    /// Takes the lock with `a`, on a renewed lease.
    pub async fn a_holds(&self, lease: Duration) -> MutexGuard {
        self.a.mutex(NAME).with_lease(lease).lock().await.unwrap()
    }

    pub async fn b_is_kept_out_for(&self, wait: Duration) {
        let outcome = self.b.mutex(NAME).try_lock_for(wait).await;
        assert!(outcome.unwrap().is_none());
    }

    /// Takes the lock with `b`, which must not take long.
    pub async fn b_enters(&self) -> MutexGuard {
        within(AT_ONCE, "b enters", self.b.mutex(NAME).lock()).await.unwrap()
    }

    pub fn is_taken(&self) -> bool {
        self.server.cmd(&["EXISTS", KEY])
    }

    pub async fn await_clean(&self) {
        let is_clean = async || self.server.keys().iter().all(|key| is_permanent(key));
        within(AT_ONCE, "no key is left", eventually_async("no key is left", is_clean)).await;
    }
}

pub fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Checks `property` on `cases` values, which are the same in every run.
pub fn for_all<S: Strategy>(
    runtime: &Runtime,
    cases: u32,
    values: S,
    property: impl AsyncFn(S::Value),
) {
    let mut runner = TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_time: 10_000,
        ..Config::default()
    });
    let outcome = runner.run(&values, |value| {
        runtime.block_on(within(secs(10), "one case", property(value)));
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}
