//! The flags of flock(1) that are about its file descriptor, which a lock on Redis does not have.

use crate::exit::Failure;

#[derive(clap::Args)]
pub struct DescriptorFlags {
    /// Release the lock when the command itself ends, whatever it has left in the background
    #[arg(short = 'o', long)]
    pub close: bool,
    #[arg(short, long, hide = true)]
    unlock: bool,
    #[arg(short = 'F', long, hide = true)]
    no_fork: bool,
}

impl DescriptorFlags {
    pub fn check(&self) -> Result<(), Failure> {
        if self.unlock {
            Err(Failure::usage(
                "-u (--unlock) is not supported: the lock is released when the command ends. To \
                 take it from another holder, use `redlatch unlock --force NAME`",
            ))
        } else if self.no_fork {
            Err(Failure::usage(
                "-F (--no-fork) is not supported: the tool must keep running to renew the lock. \
                 Leave the flag out; signals and the exit status are passed on",
            ))
        } else {
            Ok(())
        }
    }
}
