//! The working tree against a release that is built from git history. `scripts/check-release`
//! builds the programs of both and runs this.

mod acl;
mod contention;
mod coordination;
mod format_1;
mod grace;
mod hand_over;
mod programs;
mod stored_state;
mod tool;
mod versions;
