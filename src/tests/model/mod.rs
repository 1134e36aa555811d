//! Property tests of the library's insides, against a model of one lock on a server.
//!
//! `scripts` checks that the Lua on a real server agrees with the model in `lock`. `insides` has the
//! cases that need a whole client and a look inside it.

mod insides;
mod lock;
#[cfg(feature = "testing")]
mod scripted;
mod scripts;
mod table;
