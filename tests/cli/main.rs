//! The real `redlatch` executable, end to end.

#![cfg(target_os = "linux")]

mod check;
mod cures;
mod descendants;
mod files;
mod flock;
mod foreign;
mod hold;
mod init;
mod inspect;
mod loss;
mod on_call;
mod once;
mod permits;
mod recovery;
mod run;
mod settings;
mod signals;
mod terminal;
mod tickets;
mod tool;
mod topologies;
mod usage;
mod waiting;
