//! The builder's settings for being let in to a server.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::credentials::Credentials;
use super::provider::Provider;
#[cfg(feature = "tls")]
use super::tls::TlsOptions;
use crate::background::BackgroundHandle;
use crate::error::Result;

/// Credentials from the builder, which take the place of any in the URL.
#[derive(Clone)]
pub(super) enum Login {
    Fixed(Credentials),
    Provided(Arc<Provider>),
}

/// What the builder adds to a URL.
#[derive(Clone, Default)]
pub(crate) struct Access {
    pub(super) login: Option<Login>,
    /// The client's prefix and the name that sentinels are asked for. A URL may repeat them.
    pub prefix: Vec<u8>,
    pub primary_name: Option<String>,
    #[cfg(feature = "tls")]
    pub tls: TlsOptions,
}

impl Access {
    pub(crate) fn log_in_with(&mut self, credentials: Credentials) {
        self.login = Some(Login::Fixed(credentials));
    }

    /// Runs `connect`, and runs it again if its time went to a slow credentials provider.
    pub(crate) async fn outwait_provider<F: Future<Output = Result<()>>>(
        &self,
        background: &BackgroundHandle,
        connect: impl Fn() -> F,
    ) -> Result<()> {
        match (connect().await, &self.login) {
            (Err(error), Some(Login::Provided(provider))) if error.is_unavailable() => {
                if provider.is_running() {
                    provider.ask(background).await?;
                } else if provider.recent().is_none() {
                    return Err(error);
                }
                connect().await
            }
            (result, _) => result,
        }
    }

    pub(crate) fn log_in_through(
        &mut self,
        provider: impl Fn() -> BoxFuture<'static, Result<Credentials>> + Send + Sync + 'static,
    ) {
        self.login = Some(Login::Provided(Arc::new(Provider::new(Box::new(provider)))));
    }
}
