//! One client's whole dealings with one lock, as a state machine.
//!
//! A [`LockState`] takes calls, answers and the time, and puts what must happen into its
//! [`Context`]. It does no I/O. It joins five parts, each of which keeps its own invariants:
//!
//! | Part | What it is |
//! |---|---|
//! | `wait_queue` | the client's tasks that wait, in order |
//! | `acquires` | the requests for the lock, on behalf of the front of that queue |
//! | `holds` | the grants from the server, each with the guards that use it |
//! | `writes` | the data commands of guards, each sent at most once |
//! | `pending_ops` | every other request, repeated until it is answered |
//!
//! Start with `lock`, which has the steps that follow every event. The events are the `calls` of
//! tasks and guards, and the backend's `answers`. A guard begins in `admission`, and a hold ends in
//! `ending`. `recovery` is for a server that may have lost data, `force` for an operator, `work` for a
//! shutdown, and `watchers`
//! for tasks that await a job's record.

mod acquire;
mod acquires;
mod admission;
mod answers;
mod calls;
mod context;
mod details;
mod ending;
mod force;
mod guard_state;
mod hold;
mod holder;
mod holds;
mod id;
mod lease;
mod load;
mod lock;
mod maps;
mod pending_op;
mod pending_ops;
mod phase;
mod recent;
mod recovery;
mod retry;
mod spec;
mod timeout;
mod turn;
mod wait_queue;
mod watchers;
mod work;
mod write;
mod writes;

pub(crate) use context::{Config, Context, Members, ReplyTo};
pub use guard_state::Loss;
pub(crate) use guard_state::{GuardState, Verdict};
pub(crate) use lease::padded;
#[cfg(test)]
pub(crate) use lease::usable;
pub(crate) use load::Class;
pub(crate) use lock::LockState;
pub(crate) use spec::{AcquireSpec, HoldSpec, LEAST_FOR_SERVER, LeaseOptions, WaitPolicy};
pub(crate) use watchers::{Watch, WatcherId};
