//! The tests that need the library's private parts. The published crate leaves them out.

mod model;
#[cfg(feature = "testing")]
mod simulation;
