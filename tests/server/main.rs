//! The library against one real server: faults, timing, limits, and what it leaves behind.

#[path = "../support/mod.rs"]
mod support;

mod arrays;
mod auto_traits;
mod bad_input;
mod blocking;
mod cancellation;
mod child;
mod conditional_delete;
mod connections;
mod crowds;
mod dead_processes;
mod endings;
#[cfg(target_os = "linux")]
mod fake_clocks;
mod fences;
mod footprint;
mod fork;
mod in_process;
mod late_requests;
mod leases;
mod lifecycle;
mod limits;
mod looking;
mod many;
mod observability;
mod order;
mod outages;
mod plain_recipe;
mod primitives;
mod replies;
mod rig;
mod server_state;
#[cfg(target_os = "linux")]
mod suspension;
#[cfg(target_os = "linux")]
mod wall_clock;
mod writes;
