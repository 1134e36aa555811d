//! What a client has lately told the server, and would tell it again if it forgot.
//!
//! A replica that was behind, or an old snapshot, brings back holds that were released, and lacks
//! the records of jobs that were done.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::protocol::keys::Key;
use crate::protocol::reply::Reply;
use crate::protocol::request::Op;
use crate::protocol::token::HolderToken;

/// For how long each kind is remembered, and how many at most.
const RELEASES: (Duration, usize) = (Duration::from_secs(5), 131_072);
const COMPLETIONS: (Duration, usize) = (Duration::from_secs(60), 4096);

/// For how long a completion is repeated even if its record has run out, for those who waited.
const RUN_OUT_RECORDS: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(crate) struct Recent {
    releases: VecDeque<(Instant, Key, HolderToken)>,
    completions: VecDeque<(Instant, Key, Op)>,
}

impl Recent {
    pub(crate) fn is_empty(&self) -> bool {
        self.releases.is_empty() && self.completions.is_empty()
    }

    /// Takes note of a request that the server has carried out.
    pub(super) fn note(&mut self, key: &Key, op: &Op, reply: &Reply, now: Instant) {
        match op {
            Op::Release { token, .. } | Op::ReleaseTicket { token } => {
                self.releases.push_back((now, key.clone(), token.clone()));
            }
            Op::Complete { .. } => {
                let mut op = op.clone();
                // Otherwise a grant from while the job ran would pass for one from after its record.
                if let (Op::Complete { confirmed, .. }, Reply::Confirmed(at)) = (&mut op, reply) {
                    *confirmed = (*confirmed).max(*at);
                }
                self.completions.push_back((now, key.clone(), op));
            }
            _ => return,
        }
        self.prune(now);
    }

    /// Keeps a record that the client itself removes from coming back.
    pub(super) fn forget_completions(&mut self, key: &Key) {
        self.completions.retain(|(_, other, _)| other != key);
    }

    pub(crate) fn prune(&mut self, now: Instant) {
        prune(&mut self.releases, RELEASES, now);
        prune(&mut self.completions, COMPLETIONS, now);
    }

    /// The requests to send again, for the keys that `is_affected` picks. The newest come first.
    pub(crate) fn repeats(
        &mut self,
        is_affected: &dyn Fn(&Key) -> bool,
        now: Instant,
    ) -> Vec<(Key, Op)> {
        self.prune(now);
        let completions = self.completions.iter().rev().filter_map(|(at, key, op)| {
            let mut op = op.clone();
            if let Op::Complete { remember, .. } = &mut op {
                // A record that has run out would pass for that of a later period.
                (now - *at < RUN_OUT_RECORDS.max(*remember)).then_some(())?;
                *remember = remember.saturating_sub(now - *at);
            }
            Some((key.clone(), op))
        });
        let releases = self.releases.iter().rev().map(|(_, key, token)| {
            let (token, confirmed, write_fence) = (token.clone(), None, None);
            (key.clone(), Op::Release { token, has_details: true, confirmed, write_fence })
        });
        completions.chain(releases).filter(|(key, _)| is_affected(key)).collect()
    }
}

fn prune<T>(entries: &mut VecDeque<(Instant, Key, T)>, limits: (Duration, usize), now: Instant) {
    let (age, count) = limits;
    while entries.len() > count || entries.front().is_some_and(|(at, ..)| *at + age <= now) {
        entries.pop_front();
    }
    if entries.is_empty() {
        entries.shrink_to_fit();
    }
}
