//! Leader election.

use std::thread;
use std::time::Duration;

use super::block_on;
use crate::{Leader, Result};

/// How long `lead` pauses after an error.
const PAUSE: Duration = Duration::from_millis(250);

handle!(Election);
guard!(Leadership, name, fence, writes, run);
twin!(LeaderWatch);

methods!(Election {
    fn campaign(&self, value: impl AsRef<str>) -> Result<Leadership> {
        block_on(self.0.campaign(value)).map(Leadership)
    }

    fn leader(&self) -> Result<Option<Leader>> {
        block_on(self.0.leader())
    }

    fn watch(&self) -> LeaderWatch {
        LeaderWatch(self.0.watch())
    }
});

impl Election {
    /// Runs `work` whenever this process leads, until it returns with the lead still held, and then
    /// resigns.
    ///
    /// Nothing can interrupt the work, so it should return soon after its guard is lost. Its value
    /// is then dropped, and it starts anew after the next win.
    ///
    /// # Errors
    ///
    /// Only those that are not [transient](crate::Error::is_transient). The rest are retried for ever.
    pub fn lead<T>(
        &self,
        value: impl AsRef<str>,
        mut work: impl FnMut(&Leadership) -> T,
    ) -> Result<T> {
        loop {
            match self.campaign(&value).map(|leadership| leadership.run(&mut work)) {
                Ok(Ok(finished)) => return Ok(finished),
                Ok(Err(_lost)) => {}
                Err(error) if error.is_transient() => thread::sleep(PAUSE),
                Err(error) => return Err(error),
            }
        }
    }
}

methods!(LeaderWatch {
    #[allow(clippy::should_implement_trait, reason = "it has no end, and `None` means no leader")]
    fn next(&mut self) -> Result<Option<Leader>> {
        block_on(self.0.next())
    }
});
