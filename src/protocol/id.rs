//! The number by which an answer or a message names its request.

/// It rises with each request of a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RequestNumber(pub u64);
