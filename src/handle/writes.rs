//! A guard's calls of data commands.

use std::sync::Arc;

use super::guard::{Acquisition, RawGuard};
use crate::backend::Writes;
use crate::error::{Error, Result};
use crate::protocol::command::{self, Command};
use crate::protocol::reply::Reply;
use crate::protocol::request::Then;
use crate::protocol::value::Value;

impl RawGuard {
    pub(crate) async fn execute(
        &self,
        commands: impl IntoIterator<Item = Command>,
    ) -> Result<Vec<Value>> {
        self.write(self.check(commands)?, Then::Stay).await
    }

    /// Runs the commands, and ends the guard however that went.
    pub(crate) async fn commit(
        self,
        commands: impl IntoIterator<Item = Command>,
        then: Then,
    ) -> Result<Vec<Value>> {
        let replies = self.write(self.check(commands)?, then).await;
        if self.is_held() && !replies.as_ref().is_err_and(Error::is_transient) {
            // What became of the commands is the answer, and the release goes on by itself.
            let _ = self.unlock().await;
        }
        replies
    }

    fn check(&self, commands: impl IntoIterator<Item = Command>) -> Result<Arc<[Command]>> {
        let Acquisition { client, key: lock, .. } = &self.acquisition;
        client.check()?;
        if let Writes::Unsupported(cause) = client.config.backend.writes {
            return Err(Error::unsupported(cause).about(lock));
        }
        let is_sharded = client.driver.backend().is_sharded();
        let commands = command::collect(commands, |key| lock.check_data_key(key, is_sharded));
        commands.map(Arc::from).map_err(|error| error.about(lock))
    }

    async fn write(&self, commands: Arc<[Command]>, then: Then) -> Result<Vec<Value>> {
        let mut unanswered = Unanswered(Some(&self.acquisition));
        let reply = self
            .acquisition
            .request(|lock, guard, caller, cx| lock.execute(guard, commands, then, caller, cx))
            .await;
        unanswered.0 = None;
        match reply? {
            Reply::Executed(replies) => replies.map_err(|error| error.about(&self.acquisition.key)),
            _ => Err(self.lost_error()),
        }
    }
}

/// Ends the hold if the call is cancelled.
struct Unanswered<'a>(Option<&'a Acquisition>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.0.inspect(|it| it.apply(|lock, guard, cx| lock.cancel_write(guard, cx)));
    }
}
