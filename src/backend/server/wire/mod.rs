//! Requests as script calls, and replies and messages as values. The other half is in `lua/`.

pub(crate) mod data;
mod decode;
#[cfg(feature = "testing")]
pub(crate) mod direct;
mod encode;
mod envelope;
mod inspection;

pub(super) use decode::{Verdicts, earlier_grants, field, notice, sighting, text, unexpected};
pub(super) use encode::{DeleteCommand, look_call};
pub(super) use envelope::{Contact, Envelope, Via};
