//! What clients and servers agree on: requests, replies, key names, tokens and scripts.

pub(crate) mod command;
pub(crate) mod fence;
pub(crate) mod grace;
pub(crate) mod id;
pub(crate) mod keys;
pub(crate) mod page;
pub(crate) mod reply;
pub(crate) mod request;
pub(crate) mod scripts;
pub(crate) mod snapshot;
pub(crate) mod token;
pub(crate) mod value;
