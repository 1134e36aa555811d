//! Locks outlive a server that restarts, is replaced or is emptied. Settings are the default ones.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use redlatch::{
    Attempt, Client, ClientBuilder, ErrorKind, Leadership, MultiGuard, MutexGuard, OnceGuard,
    Result, RwLockReadGuard, RwLockWriteGuard, SemaphorePermit,
};
use testkit::{Cluster, Quorum, Sentinels, Server, eventually, eventually_async, soon};
use tokio::task::JoinHandle;

use crate::acl::{add_user, as_user, assert_nothing_denied};
use crate::failover::Service;
use crate::support::*;

const DAY: Duration = Duration::from_secs(86_400);

/// One hold of each kind that every topology has. They share a slot with [`KEY`].
struct Locks {
    mutex: MutexGuard,
    fixed: MutexGuard,
    writer: RwLockWriteGuard,
    readers: [RwLockReadGuard; 2],
    many: MultiGuard,
    leadership: Leadership,
}

/// What a quorum lacks.
struct Others {
    permits: [SemaphorePermit; 2],
    job: OnceGuard,
}

fn name(word: &str) -> String {
    format!("{{{KEY}}}{word}")
}

const LOCKS: [&str; 7] = ["mutex", "fixed", "written", "read", "one", "other", "election"];

impl Locks {
    async fn take(a: &Client, b: &Client) -> Self {
        let table = |client: &Client| client.rwlock(name("read"));
        Self {
            mutex: a.mutex(name("mutex")).lock().await.unwrap(),
            fixed: a.mutex(name("fixed")).with_fixed_lease(LONG_LEASE).lock().await.unwrap(),
            writer: a.rwlock(name("written")).write().await.unwrap(),
            readers: [table(a).read().await.unwrap(), table(b).read().await.unwrap()],
            many: a.lock_many([name("one"), name("other")]).await.unwrap(),
            leadership: a.election(name("election")).campaign("a's address").await.unwrap(),
        }
    }

    /// Each release succeeds only if the server has the hold.
    async fn assert_kept(self, observer: &Client) {
        let election = observer.election(name("election"));
        eventually_async("the leader shows", async || election.leader().await.unwrap().is_some())
            .await;
        let leader = election.leader().await.unwrap().unwrap();
        assert_eq!((leader.value.as_str(), leader.term), ("a's address", self.leadership.fence()));
        let seen = observer.inspect(name("mutex")).await.unwrap();
        assert_eq!(seen.holders[0].fence, Some(self.mutex.fence()));
        assert_eq!(observer.inspect(name("read")).await.unwrap().holders.len(), 2);

        let fence = self.mutex.fence();
        self.mutex.unlock().await.unwrap();
        self.fixed.unlock().await.unwrap();
        self.writer.unlock().await.unwrap();
        for reader in self.readers {
            reader.unlock().await.unwrap();
        }
        self.many.unlock().await.unwrap();
        self.leadership.unlock().await.unwrap();
        assert!(observer.mutex(name("mutex")).lock().await.unwrap().fence() > fence);
    }
}

impl Others {
    async fn take(a: &Client, b: &Client) -> Self {
        let pool = |client: &Client| client.semaphore(name("pool"), 4);
        let begin = async |word| a.once(name(word), DAY).begin().await.unwrap().unwrap();
        begin("done").await.complete().await.unwrap();
        let permits = [pool(a).acquire().await.unwrap(), pool(b).acquire_many(3).await.unwrap()];
        Self { permits, job: begin("job").await }
    }

    async fn assert_kept(self, rival: &Client) {
        assert!(rival.semaphore(name("pool"), 4).try_acquire().await.unwrap().is_none());
        let attempt = async |word| rival.once(name(word), DAY).try_begin().await.unwrap();
        assert!(matches!(attempt("done").await, Attempt::Done));
        assert!(matches!(attempt("job").await, Attempt::Busy));
        self.job.complete().await.unwrap();
        for permit in self.permits {
            permit.unlock().await.unwrap();
        }
    }
}

/// A client that keeps trying for every lock, and another that waits in line for them.
struct Rivals(Vec<JoinHandle<()>>);

impl Rivals {
    fn start(trying: &Client, waiting: &Client) -> Self {
        let tasks = LOCKS.into_iter().flat_map(|word| {
            let (tried, awaited) = (trying.mutex(name(word)), waiting.mutex(name(word)));
            let try_often = async move {
                while !matches!(tried.try_lock().await, Ok(Some(_))) {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            };
            let wait = async move { while awaited.lock().await.is_err() {} };
            [tokio::spawn(try_often), tokio::spawn(wait)]
        });
        Self(tasks.collect())
    }

    async fn assert_kept_out(self) {
        self.0.iter().for_each(JoinHandle::abort);
        assert!(
            join_all(self.0).await.iter().all(|it| it.as_ref().is_err_and(|it| !it.is_panic()))
        );
    }
}

/// Takes every kind of hold, lets `event` happen, and sees all kept beyond the end of the grace.
async fn assert_outlives(connect: impl AsyncFn() -> Result<Client>, event: impl FnOnce()) {
    let [a, b, c, d] = join_all([(); 4].map(|()| connect())).await.try_into().unwrap();
    let (a, b, c, d) = (a.unwrap(), b.unwrap(), c.unwrap(), d.unwrap());
    let (locks, others) = (Locks::take(&a, &b).await, Others::take(&a, &b).await);
    let rivals = Rivals::start(&c, &d);
    event();
    let newcomer = await_grace(connect).await;
    for word in LOCKS {
        assert!(newcomer.mutex(name(word)).try_lock().await.unwrap().is_none(), "{word}");
    }
    rivals.assert_kept_out().await;
    others.assert_kept(&newcomer).await;
    locks.assert_kept(&newcomer).await;
}

/// Returns a new client once the server grants again.
async fn await_grace(connect: impl AsyncFn() -> Result<Client>) -> Client {
    let retried = async {
        loop {
            match connect().await {
                Ok(client) => return client,
                Err(error) => assert!(error.is_transient(), "{error}"),
            }
        }
    };
    let client = soon("a client connects", retried).await;
    client.mutex(name("free")).lock().await.unwrap().unlock().await.unwrap();
    client
}

#[tokio::test(flavor = "multi_thread")]
async fn every_hold_outlives_a_restart_under_the_documented_acl() {
    let server = Server::builder().proxied().start();
    add_user(&server, &[]);
    let restart = || {
        server.proxy().cut();
        server.restart();
        add_user(&server, &[]);
        server.proxy().heal();
    };
    assert_outlives(async || as_user().connect(server.url()).await, restart).await;
    assert_nothing_denied(&server);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_hold_outlives_a_flush() {
    let server = Server::start();
    assert_outlives(async || Client::connect(server.url()).await, || server.run(&["FLUSHDB"]))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_hold_outlives_a_failover_to_a_replica_that_never_had_it() {
    let service = Service::start();
    drop(service.connect(0).await);
    service.stall_replication();
    assert_outlives(async || Client::connect(service.url()).await, || service.crash()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_hold_outlives_a_restart_of_a_cluster_node() {
    let cluster = Cluster::single_node();
    let connect = async || Client::builder().connect_cluster(cluster.urls()).await;
    assert_outlives(connect, || cluster.nodes()[0].restart()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_hold_outlives_a_failover_in_a_cluster() {
    let cluster = Cluster::start();
    let connect = async || Client::builder().connect_cluster(cluster.urls()).await;
    let (a, b) = (connect().await.unwrap(), connect().await.unwrap());
    let (locks, others) = (Locks::take(&a, &b).await, Others::take(&a, &b).await);
    // This leaves the replica as if it had heard of nothing since the clients connected.
    let old = cluster.owner(KEY);
    for key in old.keys().iter().filter(|key| !key.ends_with("}grace")) {
        old.run(&["DEL", key]);
    }
    cluster.failover(KEY);
    let newcomer = await_grace(connect).await;
    others.assert_kept(&newcomer).await;
    locks.assert_kept(&newcomer).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_granted_or_completed_during_a_planned_sentinel_failover_is_kept() {
    let group = Sentinels::start();
    let connect = async || Client::builder().connect_sentinel(group.urls(), Sentinels::NAME).await;
    let client = connect().await.unwrap();
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let work = tokio::spawn(async move {
        let mut guards = Vec::new();
        while stopped.is_empty() {
            let nth = guards.len();
            let job = client.once(format!("job:{nth}"), DAY).begin().await.unwrap().unwrap();
            job.complete().await.unwrap();
            client.mutex(format!("released:{nth}")).lock().await.unwrap().unlock().await.unwrap();
            guards.push(client.mutex(format!("held:{nth}")).lock().await.unwrap());
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        guards
    });
    group.failover();
    let rival = await_grace(connect).await;
    stop.send(()).unwrap();
    let guards = work.await.unwrap();
    assert!(guards.len() > 3);
    for (nth, guard) in guards.into_iter().enumerate() {
        assert!(rival.mutex(format!("held:{nth}")).try_lock().await.unwrap().is_none(), "{nth}");
        assert!(
            rival.inspect(format!("released:{nth}")).await.unwrap().holders.is_empty(),
            "{nth}"
        );
        let attempt = rival.once(format!("job:{nth}"), DAY).try_begin().await.unwrap();
        assert!(matches!(attempt, Attempt::Done), "{nth}");
        guard.unlock().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_hold_outlives_a_restart_of_a_whole_quorum() {
    let quorum = Quorum::start();
    let connect = async || Client::builder().connect_quorum(quorum.urls()).await;
    let [a, b] = [connect().await.unwrap(), connect().await.unwrap()];
    let locks = Locks::take(&a, &b).await;
    quorum.iter().for_each(Server::restart);
    let newcomer = await_grace(connect).await;
    for word in LOCKS {
        assert!(newcomer.mutex(name(word)).try_lock().await.unwrap().is_none(), "{word}");
    }
    locks.assert_kept(&newcomer).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_living_holder_displaces_the_hold_that_an_old_snapshot_brings_back() {
    let server = Server::start();
    let connect = async || Client::connect(server.url()).await;
    let (gone, living) = (connect().await.unwrap(), connect().await.unwrap());
    let old = gone.mutex(NAME).with_lease(DAY).lock().await.unwrap();
    let released = living.mutex("released").with_lease(DAY).lock().await.unwrap();
    server.run(&["SAVE"]);
    old.unlock().await.unwrap();
    gone.shutdown().await.unwrap();
    released.unlock().await.unwrap();
    let guard = living.mutex(NAME).lock().await.unwrap();

    server.restart_from_snapshot();
    let rival = await_grace(connect).await;
    assert_eq!(rival.inspect(NAME).await.unwrap().holders[0].fence, Some(guard.fence()));
    assert!(rival.mutex("released").try_lock().await.unwrap().is_some());
    guard.unlock().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_leaves_a_demoted_primary_that_keeps_its_connections() {
    let (old, new) = (Server::start(), Server::builder().with_first_grace().start());
    let name = testkit::Proxy::start(old.port());
    let guard = Client::connect(name.url()).await.unwrap().mutex(NAME).lock().await.unwrap();
    name.retarget(new.port());
    let nowhere = testkit::Port::reserve();
    old.run(&["REPLICAOF", "127.0.0.1", &nowhere.number().to_string()]);

    let rival = Client::connect(name.url()).await.unwrap();
    assert!(rival.mutex(NAME).try_lock().await.unwrap().is_none());
    guard.unlock().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_that_misses_the_grace_is_told_when_it_is_back() {
    let server = Server::start();
    let link = testkit::Proxy::start(server.port());
    let guard = Client::connect(link.url()).await.unwrap().mutex(NAME).lock().await.unwrap();
    link.cut();
    server.restart();
    await_grace(async || Client::connect(server.url()).await).await;
    link.heal();
    soon("the holder is told", guard.lost()).await;
    assert!(guard.valid_until() <= Instant::now());
    assert!(!has_lock(&server));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hold_that_was_removed_does_not_come_back_in_a_later_grace() {
    let server = Server::start();
    let connect = async || Client::connect(server.url()).await;
    let (holder, operator) = (connect().await.unwrap(), connect().await.unwrap());
    let guard = holder.mutex(NAME).with_lease(DAY).lock().await.unwrap();
    operator.force_unlock(NAME).await.unwrap();
    operator.mutex(NAME).lock().await.unwrap().unlock().await.unwrap();
    server.run(&["SAVE"]);
    server.restart_from_snapshot();
    soon("the holder is told", guard.lost()).await;
    assert!(!has_lock(&server));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reclaim_neither_lengthens_a_fixed_lease_nor_displaces_a_foreign_hold() {
    let server = Server::builder().proxied().start();
    let client = Client::connect(server.url()).await.unwrap();
    let fixed = client.mutex(NAME).with_fixed_lease(LONG_LEASE).lock().await.unwrap();
    let beaten = client.mutex("beaten").lock().await.unwrap();
    let (end, left) = (Instant::now() + LONG_LEASE, server.cmd::<u64>(&["PTTL", KEY]));
    server.proxy().cut();
    server.restart();
    server.run(&["SET", "lock:beaten", "theirs", "EX", "600"]);
    server.proxy().heal();
    soon("the holder is told", beaten.lost()).await;
    assert_eq!(server.cmd::<String>(&["GET", "lock:beaten"]), "theirs");
    eventually("the hold is reclaimed", || has_lock(&server));
    assert!(server.cmd::<u64>(&["PTTL", KEY]) <= left);
    assert!(fixed.valid_until() <= end && fixed.is_held());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_first_use_of_a_server_needs_no_special_care() {
    let server = Server::builder().with_first_grace().start();
    let client = Client::connect(server.url()).await.unwrap();
    let brief = client.mutex(NAME).try_lock_for(Duration::from_millis(900)).await;
    assert!(brief.unwrap().is_some());

    server.run(&["FLUSHDB"]);
    assert!(client.mutex("other").try_lock().await.unwrap().is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wait_that_ends_in_a_long_grace_is_recovering() {
    let server = Server::builder().with_first_grace().start();
    let connect = |builder: ClientBuilder| builder.connect(server.url());
    let client = connect(Client::builder().recovery_grace(DAY)).await.unwrap();
    let (mutex, wait) = (client.mutex(NAME), Duration::from_millis(900));
    assert!(assert_fails(mutex.try_lock().await, ErrorKind::Recovering).is_transient());
    assert_fails(mutex.try_lock_for(wait).await, ErrorKind::Recovering);
    assert_fails(mutex.try_lock_or_local_for(wait).await, ErrorKind::Recovering);
    assert!(client.inspect(NAME).await.unwrap().grace_left > Some(DAY / 2));
    assert!(client.diagnose().await.unwrap()[0].grace_left > Some(DAY / 2));

    // Each client counts its own setting, and `lock` outwaits a grace whatever its limit is.
    let builder = Client::builder().recovery_grace(Duration::from_secs(4));
    let patient = connect(builder.outage_limit(Duration::from_secs(1))).await.unwrap();
    server.run(&["FLUSHDB"]);
    soon("the grace ends", patient.mutex(NAME).lock()).await.unwrap().unlock().await.unwrap();

    assert_fails(connect(Client::builder().recovery_grace(DAY * 31)).await, ErrorKind::Invalid);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_with_no_grace_keeps_no_record_and_reclaims_nothing() {
    let server = Server::builder().with_first_grace().start();
    let client = Client::builder().recovery_grace(Duration::ZERO).connect(server.url()).await;
    let guard = client.unwrap().mutex(NAME).with_lease(SHORT_LEASE).lock().await.unwrap();
    server.restart();
    soon("the holder is told", guard.lost()).await;
    assert_eq!(server.keys(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn thousands_of_holds_outlive_a_restart() {
    let server = Server::start();
    let connect = async || Client::connect(server.url()).await;
    let client = connect().await.unwrap();
    let mut guards = Vec::new();
    for batch in 0..10 {
        let names = (0..500).map(|nth| format!("{batch}:{nth}"));
        guards.extend(join_all(names.map(async |name| client.mutex(name).lock().await)).await);
    }
    server.restart();
    await_grace(connect).await;
    assert!(guards.iter().all(|guard| guard.as_ref().unwrap().is_held()));
    assert_eq!(server.keys().iter().filter(|key| !testkit::is_permanent(key)).count(), 5000);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_record_is_replaced_with_a_new_grace() {
    let damages = [&["SET", "text"][..], &["SET", "rl3:9999999999999999:0:"], &["RPUSH", "item"]];
    join_all(damages.map(async |damage| {
        let server = Server::start();
        let (client, record) = (Client::connect(server.url()).await.unwrap(), &server.keys()[0]);
        let guard = client.mutex(NAME).lock().await.unwrap();
        // In one step, or a look could write the record in between.
        server.run(&[damage[0], "damaged", damage[1]]);
        server.run(&["RENAME", "damaged", record]);
        client.mutex("other").try_lock().await.unwrap().unwrap().unlock().await.unwrap();
        guard.unlock().await.unwrap();
    }))
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_completion_outlives_a_snapshot_from_while_its_job_ran() {
    let server = Server::builder().proxied().start();
    let connect = async || Client::connect(server.url()).await;
    let client = connect().await.unwrap();
    let job = client.once(NAME, DAY).begin().await.unwrap().unwrap();
    client.mutex("later").lock().await.unwrap().unlock().await.unwrap();
    server.run(&["SAVE"]);
    job.complete().await.unwrap();

    server.proxy().cut();
    server.restart_from_snapshot();
    // As if its lease had run out while the server was down.
    server.run(&["DEL", KEY]);
    server.proxy().heal();
    let attempt = await_grace(connect).await.once(NAME, DAY).try_begin().await.unwrap();
    assert!(matches!(attempt, Attempt::Done));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_reclaims_on_the_node_that_its_slot_has_moved_to() {
    let cluster = Cluster::start();
    let client = Client::builder().connect_cluster(cluster.urls()).await.unwrap();
    let guard = client.mutex(NAME).with_fixed_lease(DAY).lock().await.unwrap();
    let migration = cluster.begin_migration(KEY);
    migration.move_keys();
    migration.finish();
    let owner = cluster.owner(KEY);

    cluster.nodes().iter().for_each(Server::reset_stats);
    let maps_read = || -> u64 {
        let counts = cluster.nodes().iter().flat_map(Server::command_counts);
        counts.filter(|(command, _)| command.starts_with("cluster")).map(|(_, calls)| calls).sum()
    };
    eventually_async("the client has the new map", async || maps_read() >= 2).await;
    owner.run(&["FLUSHALL"]);
    eventually_async("the hold is back", async || has_lock(owner)).await;
    guard.unlock().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn looks_wait_for_the_holders_to_reclaim() {
    let server = Server::start();
    let connect = async || Client::connect(server.url()).await.unwrap();
    let (holder, observer) = (connect().await, connect().await);
    let _held = (Locks::take(&holder, &holder).await, Others::take(&holder, &holder).await);
    server.run(&["FLUSHDB"]);
    let (mutex, pool) = (observer.mutex(name("mutex")), observer.semaphore(name("pool"), 4));
    let (election, done) = (observer.election(name("election")), observer.once(name("done"), DAY));
    let seen = tokio::try_join!(
        mutex.is_locked(),
        pool.available_permits(),
        election.leader(),
        done.forget()
    );
    assert!(matches!(seen, Ok((true, 0, Some(_), true))), "{seen:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_look_at_a_quorum_waits_for_the_holder_to_reclaim() {
    let quorum = Quorum::start();
    let connect = async || Client::builder().connect_quorum(quorum.urls()).await.unwrap();
    let (holder, observer) = (connect().await, connect().await);
    let _guard = holder.mutex(NAME).lock().await.unwrap();
    quorum.iter().take(3).for_each(|server| server.run(&["FLUSHDB"]));
    assert!(observer.mutex(NAME).is_locked().await.unwrap());
}
