//! Finds the primaries behind a URL or in a cluster, and finds them again when they change.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::Value;

use super::endpoint::Endpoint;
use super::node::Node;
use super::routes::{Map, Routes, SEARCH_PAUSE};
use super::sentinel;
use super::slots::ALL_SLOTS;
use super::wire::{self, text};
use crate::backend::RunOn;
use crate::error::{Error, Result};
use crate::hint::{Hint, Setting};

/// If a node takes this long to send the cluster's map, the next node is asked as well.
const STAGGER: Duration = Duration::from_millis(50);

/// How a client finds its servers.
pub(crate) enum Topology {
    /// One address, which may turn out to be a cluster's node.
    Url(Endpoint),
    /// One address of a quorum. No other address of it may lead to the same server.
    Voter(Endpoint),
    Cluster(Vec<Endpoint>),
    Sentinel {
        sentinels: Vec<Endpoint>,
        primary: Endpoint,
        name: String,
    },
}

/// Keeps the routes up to date for as long as it is polled.
pub(super) async fn follow(topology: Topology, routes: Arc<Routes>) {
    match topology {
        Topology::Url(endpoint) => follow_url(endpoint, false, &routes).await,
        Topology::Voter(endpoint) => follow_url(endpoint, true, &routes).await,
        Topology::Cluster(seeds) => follow_cluster(seeds, &routes).await,
        Topology::Sentinel { sentinels, primary, name } => {
            sentinel::follow(sentinels, primary, &name, &routes).await
        }
    }
}

async fn follow_url(endpoint: Endpoint, is_voter: bool, routes: &Routes) {
    let node = routes.node_at(endpoint.clone());
    let is_cluster = loop {
        match identify(&node, is_voter, routes).await {
            Ok(is_cluster) => break is_cluster,
            Err(error) => routes.publish_failure(error),
        }
        routes.refresh_is_due().await;
    };
    if is_cluster {
        follow_cluster(vec![endpoint], routes).await;
    } else {
        routes.publish(vec![(ALL_SLOTS, node)]);
    }
}

/// Returns whether the server is part of a cluster.
async fn identify(node: &Arc<Node>, is_voter: bool, routes: &Routes) -> Result<bool> {
    let (greeting, facts) = node.probe().await?;
    if greeting.is_sentinel {
        let hint = Hint::naming("use {}", &[Setting::Sentinel]);
        return Err(Error::invalid("this is a sentinel").with_hint(hint).at(&node.address));
    }
    if is_voter && greeting.is_cluster {
        let error =
            Error::invalid("a quorum needs independent servers, and this is a cluster's node");
        return Err(error.with_hint(Hint::naming("use {}", &[Setting::Cluster])).at(&node.address));
    }
    if let Some(run_id) = facts.run_id.filter(|_| is_voter) {
        let mut voters = routes.shared.voters.lock();
        if voters.contains(&run_id) {
            return Err(Endpoint::listed_twice(&node.address));
        }
        voters.push(run_id);
    }
    Ok(greeting.is_cluster)
}

async fn follow_cluster(seeds: Vec<Endpoint>, routes: &Routes) {
    routes.found_shards(true);
    let mut members = Vec::new();
    let mut probed = Vec::new();
    loop {
        // A node that is cut off has a stale map, so no node may always be asked first.
        fastrand::shuffle(&mut members);
        match first_map([members.clone(), seeds.clone()].concat(), routes).await {
            Ok((map, found)) => {
                for (_, node) in map.iter().filter(|(_, node)| !probed.contains(&node.address)) {
                    node.clone().probe_in_background();
                }
                probed = map.iter().map(|(_, node)| node.address.clone()).collect();
                members = found;
                routes.publish_cluster(map);
            }
            Err(error) => routes.publish_failure(error),
        }
        tokio::time::sleep(SEARCH_PAUSE).await;
        routes.refresh_is_due().await;
    }
}

/// The map and the members, replicas included, from the first node to answer.
async fn first_map(candidates: Vec<Endpoint>, routes: &Routes) -> Result<(Map, Vec<Endpoint>)> {
    let mut candidates = candidates.into_iter().peekable();
    let mut asked = FuturesUnordered::new();
    let mut failure = Error::silence();
    loop {
        asked.extend(candidates.next().map(|endpoint| read_map(routes.node_at(endpoint), routes)));
        tokio::select! {
            answer = asked.next() => match answer {
                Some(Ok(found)) => return Ok(found),
                Some(Err(error)) if failure.is_unavailable() => failure = error,
                Some(Err(_)) => {}
                None => return Err(failure),
            },
            () = tokio::time::sleep(STAGGER), if candidates.peek().is_some() => {}
        }
    }
}

async fn read_map(node: Arc<Node>, routes: &Routes) -> Result<(Map, Vec<Endpoint>)> {
    let ask = async {
        let connection = node.connection(RunOn::Background, None).await?;
        connection.send(redis::cmd("CLUSTER").arg("SLOTS")).await
    };
    let reply = ask.await.map_err(|fault| fault.at(&node.address))?;
    let number = |value: &Value| redis::from_redis_value_ref::<u16>(value).ok();
    let endpoint = |server: &Value| match server.as_sequence()? {
        [host, port, ..] => Some(node.endpoint.at(&text(host), number(port)?)),
        _ => None,
    };
    let (mut map, mut members) = (Map::new(), Vec::new());
    for range in reply.as_sequence().unwrap_or_default() {
        let Some([first, last, servers @ ..]) = range.as_sequence() else {
            continue;
        };
        let range = number(first).zip(number(last)).zip(servers.first().and_then(endpoint));
        let ((first, last), primary) = range.ok_or_else(|| wire::unexpected().at(&node.address))?;
        map.push((first..=last, routes.node_at(primary)));
        members.extend(servers.iter().filter_map(endpoint));
    }
    if map.is_empty() {
        return Err(Error::unavailable("the cluster has no slots assigned").at(&node.address));
    }
    map.sort_by_key(|(slots, _)| *slots.start());
    members.sort_by_cached_key(Endpoint::address);
    members.dedup_by_key(|member| member.address());
    Ok((map, members))
}
