//! The real `redlatch` executable, end to end.

#![cfg(target_os = "linux")]

mod check;
mod foreign;
mod inspect;
mod loss;
mod run;
mod signals;
mod terminal;
mod tool;
mod topologies;
