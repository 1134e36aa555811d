//! What a script call carries besides its requests.

use crate::protocol::grace::Gate;
use crate::protocol::keys::Namespace;
use crate::protocol::request::Mode;

/// What a batch's requests have in common.
pub(in crate::backend::server) struct Envelope<'a> {
    pub names: &'a Namespace,
    /// The slot whose fence counter to use.
    pub slot: u16,
    pub gate: Gate,
    /// For a batch with waiters or with holds that may linger.
    pub contact: Option<Contact<'a>>,
    /// The server lets a script touch only the keys that the call declares.
    pub declares_all_keys: bool,
}

/// How this client hears from the scripts.
#[derive(Clone, Copy)]
pub(in crate::backend::server) struct Contact<'a> {
    pub via: Via,
    pub channel: &'a [u8],
    /// Unless the client is subscribed, a waiter takes its place in the queue, but must
    /// subscribe and ask again.
    pub is_subscribed: bool,
}

/// How a waiter hears of a hand-over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::backend::server) enum Via {
    Channel,
    ShardChannel,
    /// The client may not subscribe, or no message would arrive.
    Polling,
}

impl Envelope<'_> {
    pub(super) fn hears_messages(&self) -> bool {
        self.contact.is_some_and(|contact| contact.is_subscribed && contact.via != Via::Polling)
    }
}

pub(super) fn letter(mode: Mode) -> &'static str {
    match mode {
        Mode::Read => "r",
        Mode::Write => "w",
        Mode::Permit => "s",
    }
}
