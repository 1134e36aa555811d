//! What a case is given.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use redlatch::Client;
use testkit::eventually_async;

use crate::backend::{Backend, Kind};
use crate::support::{Exclusive, LONG, Primitive, is_permanent, secs};

/// Three clients, labelled by their names, under a prefix that no other case uses.
///
/// Separate in-process clients share nothing, so there all three are clones of `a`.
pub struct Stage {
    pub a: Client,
    pub b: Client,
    pub c: Client,
    prefix: String,
    backend: Arc<Backend>,
}

/// The handles of a [`Stage`]'s clients on one lock.
pub struct Rivals {
    pub a: Exclusive,
    pub b: Exclusive,
    pub c: Exclusive,
    pub kind: Kind,
}

impl Stage {
    pub async fn new(backend: Arc<Backend>) -> Self {
        static STAGES: AtomicU32 = AtomicU32::new(0);
        let prefix = format!("case{}:", STAGES.fetch_add(1, Ordering::Relaxed));
        backend.skip_grace(&prefix);
        let connect = async |label: &str| {
            let builder = Client::builder().prefix(&prefix).label(label).lease(LONG);
            // Many cases share two cores, and none of them is about timeouts.
            let builder = builder.response_timeout(secs(10));
            backend.connect(builder).await.unwrap()
        };
        let a = connect("a").await;
        let (b, c) = match backend.kind {
            Kind::InProcess => (a.clone(), a.clone()),
            _ => (connect("b").await, connect("c").await),
        };
        Self { a, b, c, prefix, backend }
    }

    pub fn kind(&self) -> Kind {
        self.backend.kind
    }

    /// One value for each client.
    pub fn each<T>(&self, make: impl FnMut(&Client) -> T) -> [T; 3] {
        [&self.a, &self.b, &self.c].map(make)
    }

    pub async fn rivals(&self, primitive: Primitive) -> Rivals {
        Rivals {
            a: primitive.on(&self.a).await,
            b: primitive.on(&self.b).await,
            c: primitive.on(&self.c).await,
            kind: self.kind(),
        }
    }

    /// A key for data that is in a lock's hash slot.
    pub fn data_key(&self, lock: &str, word: &str) -> String {
        format!("{{{}{lock}}}{word}", self.prefix)
    }

    /// Removes a lock's key from most servers, once all of them have it.
    pub async fn remove_from_a_majority(&self, name: &str) {
        let (servers, key) = (self.backend.primaries(), format!("{}{name}", self.prefix));
        let is_everywhere = async || servers.iter().all(|server| server.cmd(&["EXISTS", &key]));
        eventually_async("every server has the key", is_everywhere).await;
        for server in &servers[..=servers.len() / 2] {
            server.run(&["DEL", &key]);
        }
    }

    /// Waits until no more than `excused` servers have a key of this stage left.
    pub async fn await_clean(&self, excused: usize) {
        let servers = self.backend.primaries();
        let is_left_over = |key: &String| key.starts_with(&self.prefix) && !is_permanent(key);
        let unclean = || servers.iter().filter(|it| it.keys().iter().any(is_left_over)).count();
        eventually_async("no key is left", async || unclean() <= excused).await;
    }
}
