//! The client and its builder.

use std::time::Duration;

use super::{
    Election, MultiGuard, Mutex, MutexGuard, Once, RwLock, Segmented, Semaphore, attempt, block_on,
};
use crate::{Credentials, Health, Holder, LockInfo, Result, ServerReport, Ticket};

handle!(Client, owner);
twin!(
    #[derive(Clone, Default)]
    #[must_use = "a builder does nothing until it connects"]
    ClientBuilder
);

methods!(Client {
    fn connect(url: impl AsRef<str>) -> Result<Self> {
        Self::builder().connect(url)
    }

    fn in_process() -> Self {
        Self(crate::Client::in_process())
    }

    fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    fn mutex(&self, name: impl AsRef<[u8]>) -> Mutex {
        Mutex(self.0.mutex(name))
    }

    fn rwlock(&self, name: impl AsRef<[u8]>) -> RwLock {
        RwLock(self.0.rwlock(name))
    }

    fn semaphore(&self, name: impl AsRef<[u8]>, limit: u32) -> Semaphore {
        Semaphore(self.0.semaphore(name, limit))
    }

    fn election(&self, name: impl AsRef<[u8]>) -> Election {
        Election(self.0.election(name))
    }

    fn once(&self, name: impl AsRef<[u8]>, remember: Duration) -> Once {
        Once(self.0.once(name, remember))
    }

    fn segmented(&self, name: impl AsRef<[u8]>, count: u32) -> Result<Segmented> {
        block_on(self.0.segmented(name, count)).map(Segmented)
    }

    fn remove_segmented(&self, name: impl AsRef<[u8]>) -> Result<bool> {
        block_on(self.0.remove_segmented(name))
    }

    fn lock_many(&self, names: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<MultiGuard> {
        block_on(self.0.lock_many(names)).map(MultiGuard)
    }

    fn try_lock_many_for(
        &self,
        names: impl IntoIterator<Item: AsRef<[u8]>>,
        wait: Duration,
    ) -> Result<Option<MultiGuard>> {
        attempt(self.0.try_lock_many_for(names, wait))
    }

    fn resume(&self, ticket: &Ticket) -> Result<MutexGuard> {
        block_on(self.0.resume(ticket)).map(MutexGuard)
    }

    fn renew(&self, ticket: &Ticket, lease: Duration) -> Result<()> {
        block_on(self.0.renew(ticket, lease))
    }

    fn release(&self, ticket: &Ticket) -> Result<()> {
        block_on(self.0.release(ticket))
    }

    fn inspect(&self, name: impl AsRef<[u8]>) -> Result<LockInfo> {
        block_on(self.0.inspect(name))
    }

    fn list(&self) -> Result<Vec<LockInfo>> {
        block_on(self.0.list())
    }

    fn force_unlock(&self, name: impl AsRef<[u8]>) -> Result<Vec<Holder>> {
        block_on(self.0.force_unlock(name))
    }

    fn force_unlock_if(&self, name: impl AsRef<[u8]>, fence: i64) -> Result<Vec<Holder>> {
        block_on(self.0.force_unlock_if(name, fence))
    }

    fn diagnose(&self) -> Result<Vec<ServerReport>> {
        block_on(self.0.diagnose())
    }

    fn health(&self) -> Health {
        self.0.health()
    }

    fn shutdown(&self) -> Result<()> {
        block_on(self.0.shutdown())
    }
});

methods!(ClientBuilder {
    fn connect(self, url: impl AsRef<str>) -> Result<Client> {
        block_on(self.0.connect(url)).map(Client)
    }

    fn connect_cluster(self, urls: impl IntoIterator<Item: AsRef<str>>) -> Result<Client> {
        block_on(self.0.connect_cluster(urls)).map(Client)
    }

    fn connect_sentinel(
        self,
        urls: impl IntoIterator<Item: AsRef<str>>,
        primary_name: impl AsRef<str>,
    ) -> Result<Client> {
        block_on(self.0.connect_sentinel(urls, primary_name)).map(Client)
    }

    fn connect_quorum(self, urls: impl IntoIterator<Item: AsRef<str>>) -> Result<Client> {
        block_on(self.0.connect_quorum(urls)).map(Client)
    }

    fn in_process(self) -> Client {
        Client(self.0.in_process())
    }
});

/// Declares options that are passed on to the async builder.
macro_rules! options {
    ($name:ident {$(
        $(#[$attribute:meta])* fn $option:ident($($parameter:ident: $type:ty),*);
    )*}) => {
        methods!($name {$(
            $(#[$attribute])*
            fn $option(self $(, $parameter: $type)*) -> Self { Self(self.0.$option($($parameter),*)) }
        )*});
    };
}

options!(ClientBuilder {
    fn prefix(prefix: impl AsRef<[u8]>);
    fn lease(lease: Duration);
    fn turn(turn: Duration);
    fn response_timeout(timeout: Duration);
    fn outage_limit(limit: Duration);
    fn recovery_grace(grace: Duration);
    fn min_replicas(replicas: u32);
    fn allow_eviction();
    fn label(label: impl Into<String>);
    fn lazy();
    fn credentials(credentials: Credentials);
    fn sentinel_credentials(credentials: Credentials);
    #[cfg(feature = "tls")]
    fn tls_ca(pem: impl Into<Vec<u8>>);
    #[cfg(feature = "tls")]
    fn tls_pin(pem: impl Into<Vec<u8>>);
    #[cfg(feature = "tls")]
    fn tls_server_name(name: impl Into<String>);
    #[cfg(feature = "tls")]
    fn tls_identity(certificate: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>);
});

impl ClientBuilder {
    /// As [`crate::ClientBuilder::credentials_provider`], with a function that may block.
    pub fn credentials_provider<E>(
        self,
        provider: impl Fn() -> Result<Credentials, E> + Send + Sync + 'static,
    ) -> Self
    where
        E: std::fmt::Display + Send + 'static,
    {
        Self(self.0.credentials_provider(move || std::future::ready(provider())))
    }
}
