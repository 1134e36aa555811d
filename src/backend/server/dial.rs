//! Opens a socket to a server, and logs in.

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, PushInfo};

use super::access::Login;
use super::cause::Cause;
use super::credentials::Credentials;
use super::endpoint::Endpoint;
use super::fault::Fault;
use super::shared::Shared;
use crate::error::ErrorKind;
use crate::hint::{Hint, Setting};

/// Connects and logs in, within the response timeout. A credentials provider has a limit of its own.
pub(super) async fn connect(
    endpoint: &Endpoint,
    shared: &Shared,
    on_push: impl Fn(PushInfo) -> Result<(), ()> + Send + Sync + 'static,
) -> Result<MultiplexedConnection, Fault> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None)
        .set_pipeline_buffer_size(4096)
        .set_push_sender(on_push);
    let log_in = |credentials| open(endpoint, credentials, shared, &config);
    match &endpoint.login {
        None => log_in(None).await,
        Some(Login::Fixed(credentials)) => log_in(Some(credentials.clone())).await,
        Some(Login::Provided(provider)) => {
            if let Some(recent) = provider.recent() {
                match log_in(Some(recent)).await {
                    // The token may have been replaced since.
                    Err(fault) if fault.failure.error.kind() == ErrorKind::Refused => {}
                    other => return other,
                }
            }
            log_in(Some(provider.ask(&shared.background).await.map_err(Fault::unsent)?)).await
        }
    }
}

async fn open(
    endpoint: &Endpoint,
    credentials: Option<Credentials>,
    shared: &Shared,
    config: &AsyncConnectionConfig,
) -> Result<MultiplexedConnection, Fault> {
    let info = endpoint.connection_info(credentials);
    let settings = info.redis_settings();
    let has_only_a_user = settings.username().is_some() && settings.password().is_none();
    let connecting = async {
        #[cfg(feature = "tls")]
        if let Some(tls) = &endpoint.tls {
            return tls.connect(&info, config.clone(), shared).await;
        }
        let failed = |error| Fault::from_connecting(&error);
        let client = redis::Client::open(info).map_err(failed)?;
        client.get_multiplexed_async_connection_with_config(config).await.map_err(failed)
    };
    shared.in_time(connecting).await.map_err(Fault::unsent)?.map_err(|fault| {
        // Some clients take `redis://word@host` for a password.
        if has_only_a_user && fault.cause == Cause::Login {
            let hint = Hint::naming(
                "a password alone is written redis://:password@host, and a user's may come from {}",
                &[Setting::Credentials],
            );
            fault.at("the URL has a user but no password").with_hint(hint)
        } else {
            fault
        }
    })
}
