//! Follows the primary that the sentinels name.
//!
//! An old primary goes on taking writes for a while and then loses them, so the client must
//! leave it when the switch is announced, not when it starts to refuse.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use redis::RedisError;
use redis::aio::MultiplexedConnection;
use tokio::sync::Notify;

use super::cause::Cause;
use super::dial::connect;
use super::endpoint::Endpoint;
use super::fault::Fault;
use super::routes::{Routes, SEARCH_PAUSE};
use super::slots::ALL_SLOTS;
use super::wire::field;
use crate::error::{Error, Result};
use crate::hint::{Hint, Setting};
use crate::sync::Mutex;

/// How often a sentinel is asked with no announcement, which also finds a half-open connection.
const HEARTBEAT: Duration = Duration::from_secs(1);

/// How often a sentinel is asked if its user may not subscribe to announcements. After a failover,
/// the client stays on the old primary for up to this long.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A connection to a sentinel, and the longest pause between two questions on it.
struct Contact {
    connection: MultiplexedConnection,
    interval: Duration,
}

/// One sentinel's view. Each failover has a higher epoch.
#[derive(Clone)]
struct View {
    epoch: u64,
    host: String,
    port: u16,
}

struct Follower<'a> {
    routes: &'a Routes,
    primary: Endpoint,
    name: &'a str,
    views: Mutex<Vec<Option<Result<View>>>>,
    followed: Mutex<Option<View>>,
}

pub(super) async fn follow(
    sentinels: Vec<Endpoint>,
    primary: Endpoint,
    name: &str,
    routes: &Routes,
) {
    let follower = Follower {
        routes,
        primary,
        name,
        views: Mutex::new(vec![None; sentinels.len()]),
        followed: Mutex::default(),
    };
    let wakes: Vec<_> = sentinels.iter().map(|_| Arc::new(Notify::new())).collect();
    let watchers = sentinels
        .iter()
        .zip(&wakes)
        .enumerate()
        .map(|(index, (sentinel, wake))| follower.watch(index, sentinel, wake));
    let pass_on_refreshes = async {
        loop {
            routes.refresh_is_due().await;
            wakes.iter().for_each(|wake| wake.notify_one());
            tokio::time::sleep(SEARCH_PAUSE).await;
        }
    };
    tokio::join!(join_all(watchers), pass_on_refreshes);
}

impl Follower<'_> {
    /// Asks one sentinel whenever `wake` is notified, as it is by each of its announcements.
    async fn watch(&self, index: usize, sentinel: &Endpoint, wake: &Arc<Notify>) {
        let mut contact = None;
        loop {
            let view =
                self.routes.shared.in_time(self.ask(&mut contact, sentinel, wake)).await.flatten();
            if view.is_err() {
                contact = None;
                tokio::time::sleep(SEARCH_PAUSE).await;
            }
            self.consider(
                index,
                view.map_err(|error| error.at(format_args!("sentinel {}", sentinel.address()))),
            );
            let interval = contact.as_ref().map_or(HEARTBEAT, |contact| contact.interval);
            let _ = tokio::time::timeout(interval, wake.notified()).await;
        }
    }

    async fn open(&self, sentinel: &Endpoint, wake: Arc<Notify>) -> Result<Contact> {
        let on_push = move |_| {
            wake.notify_one();
            Ok(())
        };
        let mut connection =
            connect(sentinel, &self.routes.shared, on_push).await.map_err(|fault| {
                let cure =
                    "give the sentinel's own user and password, as in redis://user:password@host";
                if fault.cause == Cause::Login { fault.with_hint(Hint::plain(cure)) } else { fault }
            })?;
        // The leader of a failover names the new primary from its promotion on.
        let interval = match connection.subscribe(&["+switch-master", "+promoted-slave"]).await {
            Ok(()) => HEARTBEAT,
            Err(refusal) if refusal.code().is_some() => POLL_INTERVAL,
            Err(error) => return Err(failed(error)),
        };
        Ok(Contact { connection, interval })
    }

    async fn ask(
        &self,
        contact: &mut Option<Contact>,
        sentinel: &Endpoint,
        wake: &Arc<Notify>,
    ) -> Result<View> {
        let Contact { connection, .. } = match contact {
            Some(contact) => contact,
            None => contact.insert(self.open(sentinel, wake.clone()).await?),
        };
        // The address is asked for second, so it is at least as new as the epoch.
        let mut commands = redis::pipe();
        commands
            .cmd("SENTINEL")
            .arg("MASTER")
            .arg(self.name)
            .cmd("SENTINEL")
            .arg("GET-MASTER-ADDR-BY-NAME")
            .arg(self.name);
        let replies = connection.send_packed_commands(&commands, 0, 2).await.map_err(failed)?;
        let unknown = || Error::invalid(format_args!("it knows no primary named {:?}", self.name));
        let [details, address] = replies.try_into().map_err(|_| unknown())?;
        let address: Option<(String, u16)> = address
            .extract_error()
            .and_then(|it| Ok(redis::from_redis_value(it)?))
            .map_err(failed)?;
        let (host, port) = address.ok_or_else(unknown)?;
        let epoch = field(&details, "config-epoch").and_then(|epoch| epoch.parse().ok());
        Ok(View { epoch: epoch.unwrap_or(0), host, port })
    }

    fn consider(&self, index: usize, view: Result<View>) {
        let mut views = self.views.lock();
        views[index] = Some(view);
        let answers = || views.iter().flatten().flatten();
        let Some(newest) = answers().max_by_key(|view| view.epoch) else {
            let errors = views.iter().flatten().filter_map(|view| view.as_ref().err());
            if let Some(error) = errors
                .min_by_key(|error| error.is_unavailable())
                .filter(|_| views.iter().all(Option::is_some))
            {
                self.routes.publish_failure(error.clone());
            }
            return;
        };
        // A sentinel that is behind must not lead back to an old primary. A majority that agrees
        // is not behind, whatever its epoch: the sentinels may have been set up anew.
        let is_same = |one: &View, other: &View| (&one.host, one.port) == (&other.host, other.port);
        let has_majority = answers().filter(|view| is_same(view, newest)).count() > views.len() / 2;
        let mut followed = self.followed.lock();
        match &mut *followed {
            Some(old) if newest.epoch <= old.epoch && !has_majority => return,
            Some(old) if newest.epoch <= old.epoch && is_same(old, newest) => {
                return old.epoch = newest.epoch;
            }
            _ => {}
        }
        *followed = Some(newest.clone());
        let node = self.routes.node_at(self.primary.at(&newest.host, newest.port));
        self.routes.publish(vec![(ALL_SLOTS, node.clone())]);
        node.probe_in_background();
    }
}

fn failed(error: RedisError) -> Error {
    let reply = error.code().map(|code| format!("{code} {}", error.detail().unwrap_or_default()));
    match reply.map(|reply| Fault::from_text(&reply).cause) {
        Some(Cause::UnknownCommand) => {
            let cure = "use the sentinel's port (often 26379), or {}";
            Error::invalid("this is no sentinel")
                .with_hint(Hint::naming(cure, &[Setting::OneAddress]))
        }
        Some(Cause::Denied) => {
            let cure =
                "grant the sentinel's user +sentinel|master +sentinel|get-master-addr-by-name";
            Fault::from_connecting(&error).with_hint(Hint::plain(cure)).into()
        }
        _ => Fault::from_connecting(&error).into(),
    }
}
