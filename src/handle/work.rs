//! Work that runs under guards: it is dropped when they are lost, and a shutdown lets it end.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;

use smallvec::SmallVec;

use super::client::ClientInner;
use crate::protocol::keys::Key;
use crate::state::GuardState;

/// While this lives, a shutdown marks its guards lost but does not release their locks.
#[must_use = "the work counts as ended when this is dropped"]
pub struct Working(SmallVec<[Member; 1]>);

type Member = (Arc<ClientInner>, Key, Arc<GuardState>);

impl Working {
    /// The work may start only if its guards are found to be held after this call.
    pub(crate) fn under<'a>(
        guards: impl IntoIterator<Item = (&'a Arc<ClientInner>, &'a Key, &'a Arc<GuardState>)>,
    ) -> Self {
        let announce = |(client, key, guard): (&Arc<ClientInner>, &Key, &Arc<GuardState>)| {
            guard.set_has_work(true);
            (client.clone(), key.clone(), guard.clone())
        };
        Self(guards.into_iter().map(announce).collect())
    }
}

impl fmt::Debug for Working {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(_, key, _)| key)).finish()
    }
}

impl Drop for Working {
    fn drop(&mut self) {
        for (client, key, guard) in &self.0 {
            guard.set_has_work(false);
            if !client.is_forked() && guard.is_ended() {
                client.driver.apply(key, |lock, cx| lock.work_ended(guard, cx));
            }
        }
    }
}

/// Runs `work` until it ends or the hold does, and drops it before it returns.
pub(crate) async fn while_held<F: Future>(
    is_held: impl Fn() -> bool,
    lost: impl Future<Output = ()>,
    work: impl FnOnce() -> F,
) -> Option<F::Output> {
    let (mut work, mut lost) = (pin!(is_held().then(work)?), pin!(lost));
    // A process that was paused wakes before its timers do, so each step looks at the clock.
    std::future::poll_fn(move |cx| match lost.as_mut().poll(cx).is_pending() && is_held() {
        true => work.as_mut().poll(cx).map(Some),
        false => None.into(),
    })
    .await
}
