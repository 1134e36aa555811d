//! What all handles and guards share: their options, the raw guard, and the client's insides.

pub(crate) mod array;
pub(crate) mod client;
pub(crate) mod guard;
pub(crate) mod options;
pub(crate) mod steps;
pub(crate) mod work;
mod writes;
