//! Redlock: the backend for independent servers, of which a majority decides.
//!
//! Every server keeps its own queue, and a waiter takes the same place in all of them, so they
//! agree on who is next without knowing of each other.

mod tally;
pub(crate) mod vote;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use tally::{Votes, majority};
use tokio::sync::mpsc;
use vote::{Decision, Patience, Vote};

use super::{Backend, Capabilities, Health, RunOn, Server, ServerReport, Shared, Topology, Writes};
use crate::backend::Endpoint;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::keys::Key;
use crate::protocol::reply::{Outcome, Reply};
use crate::protocol::request::{Op, Request};
use crate::protocol::snapshot::Snapshot;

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

    /// Runs `task` on every server, and gathers the results for as long as those so far leave it
    /// `patience`. Results that come later go to `late`.
    async fn gather<T, F>(
        &self,
        task: impl Fn(usize, Arc<Server>) -> F,
        patience: impl Fn(&[Option<T>]) -> Patience,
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
        loop {
            let next = match patience(&gathered) {
                Patience::None => None,
                Patience::For(wait) => {
                    self.shared.background.timeout(wait, results.recv()).await.flatten()
                }
                Patience::Unlimited => results.recv().await,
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

    async fn hold_vote(&self, vote: Vote) -> Decision {
        let vote = Arc::new(vote);
        let (events, closed) = (self.shared.events.clone(), vote.clone());
        let report_late = move |outcomes: Vec<Outcome>| {
            for (key, token) in closed.late_grants(&outcomes) {
                if let Some(events) = events.upgrade() {
                    events.late_grant(key, token);
                }
            }
        };
        let ask = |index, server: Arc<Server>| {
            let requests = vote.requests_for(index);
            async move { server.call(&requests, RunOn::Background).await }
        };
        vote.close(&self.gather(ask, |ballots| vote.patience(ballots), report_late).await)
    }

    /// Gathers one result from a majority at least.
    async fn ask_majority<T, F>(&self, task: impl Fn(Arc<Server>) -> F) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let patience = |results: &[Option<Result<T>>]| {
            let (servers, good) = (results.len(), results.iter().flatten().flatten().count());
            let failed = results.iter().flatten().count() - good;
            let is_hopeless = failed > servers - majority(servers);
            if is_hopeless { Patience::None } else { Patience::after(good, servers) }
        };
        let results = self.gather(|_, server| task(server), patience, drop).await;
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
            writes: Writes::Unsupported("a quorum has no one server to run commands on"),
            ..Capabilities::ONE_PRIMARY
        }
    }

    async fn call(&self, requests: &[Request], _: RunOn) -> Vec<Outcome> {
        let mut vote = Vote::new(requests);
        loop {
            match self.hold_vote(vote).await {
                Decision::Outcomes(outcomes) => return outcomes,
                Decision::WriteBack(next) => vote = next,
            }
        }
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

    fn call_failed(&self, key: &Key) {
        self.servers.iter().for_each(|(_, server)| server.call_failed(key));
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

    async fn read_in_steps(&self, key: &Key) -> Result<Snapshot> {
        let read = |_, server: Arc<Server>| {
            let key = key.clone();
            async move {
                let seen = server.read_in_steps(&key).await.map_err(Into::into);
                vec![seen.map(|snapshot| Reply::Seen(Box::new(snapshot)))]
            }
        };
        // The servers take unequally long, and a forced unlock needs the version of each.
        let ballots = self.gather(read, |_| Patience::Unlimited, drop).await;
        match Votes::on(0, &ballots).outcome(&Op::Inspect).map_err(|failure| failure.error)? {
            Reply::Seen(snapshot) => Ok(*snapshot),
            _ => Err(Error::silence()),
        }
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
