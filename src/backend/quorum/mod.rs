//! Redlock: the backend for independent servers, of which a majority decides.
//!
//! Every server keeps its own queue, and a waiter takes the same place in all of them, so they
//! agree on who is next without knowing of each other.

pub(crate) mod tally;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use tally::{Votes, majority};
use tokio::sync::mpsc;

use super::{Backend, Capabilities, Health, RunOn, Server, ServerReport, Shared, Topology};
use crate::backend::Endpoint;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::fence::ANY_FENCE;
use crate::protocol::keys::Key;
use crate::protocol::reply::{Failure, Outcome, Reply, took_effect};
use crate::protocol::request::{Op, Request, Transfer};

/// How long the rest have to answer once a majority has, if their votes could change the result.
const GRACE: Duration = Duration::from_millis(50);

pub(crate) struct Quorum {
    servers: Vec<(String, Arc<Server>)>,
    /// How many answers each server owes.
    owed: Arc<[AtomicUsize]>,
    shared: Arc<Shared>,
}

impl Quorum {
    pub(crate) fn new(endpoints: Vec<Endpoint>, shared: &Arc<Shared>) -> Self {
        let server = |endpoint: Endpoint| {
            (endpoint.address(), Arc::new(Server::new(Topology::Voter(endpoint), shared)))
        };
        let owed = endpoints.iter().map(|_| AtomicUsize::new(0)).collect();
        Self { servers: endpoints.into_iter().map(server).collect(), owed, shared: shared.clone() }
    }

    /// Runs `task` on every server, and gathers the results until `is_decided` by those so far,
    /// or for a short grace once enough are `good`. Results that come later go to `late`.
    async fn gather<T, F>(
        &self,
        task: impl Fn(usize, Arc<Server>) -> F,
        is_decided: impl Fn(&[Option<T>]) -> bool,
        is_good: impl Fn(&T) -> bool,
        late: impl Fn(T) + Clone + Send + 'static,
    ) -> Vec<Option<T>>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let (sender, mut results) = mpsc::unbounded_channel();
        for (index, (_, server)) in self.servers.iter().enumerate() {
            let (task, sender, late) = (task(index, server.clone()), sender.clone(), late.clone());
            let (owed, events) = (self.owed.clone(), self.shared.events.clone());
            owed[index].fetch_add(1, SeqCst);
            self.shared.background.spawn(async move {
                if let Err(unwanted) = sender.send((index, task.await)) {
                    late(unwanted.0.1);
                }
                if owed[index].fetch_sub(1, SeqCst) == 1 {
                    events.upgrade().inspect(|events| events.caught_up());
                }
            });
        }
        drop(sender);

        let mut gathered: Vec<_> = self.servers.iter().map(|_| None).collect();
        while !is_decided(&gathered) {
            let has_enough = gathered.iter().flatten().filter(|result| is_good(result)).count()
                >= majority(gathered.len());
            let next = if has_enough {
                self.shared.background.timeout(GRACE, results.recv()).await.flatten()
            } else {
                results.recv().await
            };
            let Some((index, result)) = next else { break };
            gathered[index] = Some(result);
        }
        results.close();
        while let Ok((index, result)) = results.try_recv() {
            gathered[index] = Some(result);
        }
        gathered
    }

    async fn vote(&self, requests: &[Request]) -> Vec<Outcome> {
        let (events, asked) = (self.shared.events.clone(), Arc::<[Request]>::from(requests));
        let report_late = move |outcomes: Vec<Outcome>| {
            for (request, outcome) in asked.iter().zip(outcomes) {
                if let Op::Acquire { token, .. }
                | Op::Transfer { to: token, purpose: Transfer::Resume, .. } = &request.op
                    && took_effect(&outcome)
                    && let Some(events) = events.upgrade()
                {
                    events.late_grant(&request.key, token);
                }
            }
        };
        let ask = |index, server: Arc<Server>| {
            let requests: Vec<_> =
                requests.iter().map(|request| for_server(request, index)).collect();
            async move { server.call(&requests, RunOn::Background).await }
        };
        let is_decided = |ballots: &[_]| {
            requests
                .iter()
                .enumerate()
                .all(|(nth, request)| Votes::on(nth, ballots).is_decided(&request.op))
        };
        let ballots = self
            .gather(ask, is_decided, |outcomes| outcomes.iter().any(Result::is_ok), report_late)
            .await;
        requests
            .iter()
            .enumerate()
            .map(|(nth, request)| Votes::on(nth, &ballots).outcome(&request.op))
            .collect()
    }

    /// Gathers one result from a majority at least.
    async fn ask_majority<T, F>(&self, task: impl Fn(Arc<Server>) -> F) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let is_hopeless = |results: &[Option<Result<T>>]| {
            results.iter().flatten().filter(|result| result.is_err()).count()
                > results.len() - majority(results.len())
        };
        let results = self.gather(|_, server| task(server), is_hopeless, Result::is_ok, drop).await;
        let errors = || results.iter().flatten().filter_map(|result| result.as_ref().err());
        if let Some(invalid) = errors().find(|error| error.kind() == ErrorKind::Invalid) {
            return Err(invalid.clone());
        }
        if results.iter().flatten().flatten().count() < majority(results.len()) {
            return Err(tally::no_majority(errors(), results.len()));
        }
        Ok(results.into_iter().flatten().flatten().collect())
    }
}

#[async_trait]
impl Backend for Quorum {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            trusts_hand_over: false,
            can_recall: false,
            is_atomic: false,
            ..Capabilities::ONE_PRIMARY
        }
    }

    async fn call(&self, requests: &[Request], _: RunOn) -> Vec<Outcome> {
        let mut outcomes = self.vote(requests).await;
        // A fence counts once a majority that still holds the lock has it on record.
        let granted =
            requests.iter().zip(&outcomes).enumerate().filter_map(|(index, pair)| match pair {
                (
                    request @ Request { op: Op::Acquire { token, .. }, .. },
                    &Ok(Reply::Granted(fence, _)),
                ) => Some((
                    index,
                    Request {
                        op: Op::RaiseFence { token: token.clone(), fence },
                        ..request.clone()
                    },
                )),
                _ => None,
            });
        let (indices, write_backs): (Vec<_>, Vec<_>) = granted.unzip();
        if !write_backs.is_empty() {
            for (index, recorded) in indices.into_iter().zip(self.vote(&write_backs).await) {
                match recorded {
                    Ok(Reply::Done(true)) => {}
                    Ok(_) => {
                        outcomes[index] = Err(Error::unavailable(
                            "the majority was lost before the fence was recorded",
                        )
                        .into())
                    }
                    Err(Failure { error, .. }) => outcomes[index] = Err(error.into()),
                }
            }
        }
        outcomes
    }

    fn has_stragglers(&self) -> bool {
        let mut servers = self.servers.iter().zip(&*self.owed);
        servers.any(|((_, server), owed)| owed.load(SeqCst) > 0 && server.health() == Health::Up)
    }

    fn health(&self) -> Health {
        let states: Vec<_> = self.servers.iter().map(|(_, server)| server.health()).collect();
        let count = |health| states.iter().filter(|&&state| state == health).count();
        let (up, needed) = (count(Health::Up), majority(states.len()));
        if up >= needed {
            Health::Up
        } else if up + count(Health::Connecting) >= needed {
            Health::Connecting
        } else {
            Health::Down
        }
    }

    /// That of the slowest server in the fastest majority.
    fn round_trip(&self) -> Option<Duration> {
        let servers = self.servers.iter().filter(|(_, server)| server.health() == Health::Up);
        let mut round_trips: Vec<_> = servers.filter_map(|(_, it)| it.round_trip()).collect();
        round_trips.sort();
        round_trips.get(majority(self.servers.len()) - 1).copied()
    }

    async fn connect(&self) -> Result<()> {
        self.ask_majority(|server| async move { server.connect().await }).await.map(drop)
    }

    async fn scan(&self) -> Result<Vec<Key>> {
        Ok(self.ask_majority(|server| async move { server.scan().await }).await?.concat())
    }

    async fn diagnose(&self) -> Result<Vec<ServerReport>> {
        let reports = self.servers.iter().map(async |(address, server)| {
            server
                .diagnose()
                .await
                .unwrap_or_else(|error| vec![ServerReport::new(address.clone(), Err(error))])
        });
        Ok(join_all(reports).await.concat())
    }

    fn disconnect(&self) {
        self.servers.iter().for_each(|(_, server)| server.disconnect());
    }
}

/// A request as one server must get it: each drew its own fence, and has its own version.
fn for_server(request: &Request, index: usize) -> Request {
    let mut request = request.clone();
    match &mut request.op {
        Op::Renew { grant, .. } | Op::Transfer { grant, .. } => grant.fence = ANY_FENCE,
        Op::ForceUnlock { version } => {
            *version =
                version.split(tally::VERSION_SEPARATOR).nth(index).unwrap_or_default().to_owned()
        }
        _ => {}
    }
    request
}
