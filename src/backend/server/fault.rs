//! A failed command: the error for the caller, and the cause for the routing.

use redis::{RedisError, ServerError};

use super::cause::{Cause, ErrorReply};
use crate::error::{Error, ErrorKind};
use crate::hint::Hint;
use crate::protocol::reply::Failure;

#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub failure: Failure,
    pub cause: Cause,
}

impl Fault {
    /// From an error reply.
    pub(super) fn from_reply(error: &ServerError) -> Self {
        Self::from_text(&format!("{} {}", error.code(), error.details().unwrap_or_default()))
    }

    /// From the text of an error reply, or of an error that a script caught.
    pub(super) fn from_text(text: &str) -> Self {
        ErrorReply::parse(text).into()
    }

    /// From a failure to connect and log in.
    pub(super) fn from_connecting(error: &RedisError) -> Self {
        if let Some(code) = error.code() {
            let text = format!("{code} {}", error.detail().unwrap_or_default());
            return ErrorReply::parse_login(&text).into();
        }
        let kind = match error.kind() {
            redis::ErrorKind::RESP3NotSupported => return Cause::NoResp3.into(),
            // The report would quote the reply, and an echo of the login has the password in it.
            redis::ErrorKind::Parse => {
                let error = Error::unavailable("the answer to HELLO 3 is not in Redis's protocol");
                return Self::unsent(error.with_hint(Hint::plain("check the port")));
            }
            redis::ErrorKind::AuthenticationFailed => ErrorKind::Refused,
            redis::ErrorKind::InvalidClientConfig => ErrorKind::Invalid,
            _ if was_closed(error) => {
                let message =
                    format_args!("the connection was closed in answer to HELLO 3 ({error})");
                let hint = Hint::plain(
                    "unless the server is going down or at its maxclients, this port needs TLS (rediss://), or a proxy \
                     here has no RESP3 and must be bypassed or upgraded",
                );
                let closed = Error::unavailable(message).with_hint(hint);
                return Self::unsent(closed.caused_by(error.clone()));
            }
            _ => ErrorKind::Unavailable,
        };
        Self::unsent(Error::new(kind, error).caused_by(error.clone()))
    }

    /// The request did not leave.
    pub(super) fn unsent(error: Error) -> Self {
        Self { failure: Failure::before_running(error), cause: Cause::Connection }
    }

    /// The request left, and no good reply came.
    pub(super) fn broken(error: Error) -> Self {
        Self { failure: error.into(), cause: Cause::Connection }
    }

    /// For a fault that kept a request from being sent, whatever became of the command that failed.
    pub(super) fn before_sending(mut self) -> Self {
        self.failure.may_have_run = false;
        self
    }

    /// For a fault that came to light once the server had the request.
    pub(super) fn after_sending(mut self) -> Self {
        self.failure.may_have_run = true;
        self
    }

    pub(super) fn kind(&self) -> ErrorKind {
        self.failure.error.kind()
    }

    pub(super) fn with_hint(mut self, hint: Hint) -> Self {
        self.failure.error = self.failure.error.with_hint(hint);
        self
    }

    pub(super) fn at(mut self, server: &str) -> Self {
        self.failure.error = self.failure.error.at(server);
        self
    }
}

/// Whether the other side accepted a connection, and then ended it.
pub(super) fn was_closed(error: &RedisError) -> bool {
    error.is_connection_dropped() && !error.is_connection_refusal()
}

impl From<ErrorReply> for Fault {
    fn from(reply: ErrorReply) -> Self {
        let cause = reply.cause.clone();
        let error = match cause.explanation() {
            Some(explanation) => Error::new(cause.kind(), format_args!("{explanation} ({reply})")),
            None => Error::new(cause.kind(), &reply),
        };
        let error = if cause == Cause::NoReplicas { error.worth_repeating() } else { error };
        let error = error.with_hint(cause.hint());
        // A script that fails halfway is not rolled back.
        let may_have_run = reply.is_from_script;
        Self { failure: Failure { error: error.caused_by(reply), may_have_run }, cause }
    }
}

/// For a cause that the client found out with no error reply.
impl From<Cause> for Fault {
    fn from(cause: Cause) -> Self {
        let error = Error::new(cause.kind(), cause.explanation().unwrap_or("the request failed"));
        Self { failure: Failure::before_running(error.with_hint(cause.hint())), cause }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        fault.failure.error
    }
}
