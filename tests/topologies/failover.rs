//! A failover behind one address, as managed services do it.

use std::time::Duration;

use redlatch::{Client, ErrorKind};
use testkit::{Direction, Port, Proxy, Server, soon};

use crate::support::*;

/// A primary and a replica behind one address.
pub struct Service {
    pub primary: Server,
    pub replica: Server,
    replication: Proxy,
    pub front: Proxy,
}

impl Service {
    pub fn start() -> Self {
        let primary = Server::start();
        let (replication, front) = (Proxy::start(primary.port()), Proxy::start(primary.port()));
        let replica = Server::start();
        follow(&replica, replication.port());
        Self { primary, replica, replication, front }
    }

    pub fn url(&self) -> String {
        self.front.url()
    }

    pub async fn connect(&self, min_replicas: u32) -> Client {
        Client::builder().min_replicas(min_replicas).connect(self.url()).await.unwrap()
    }

    /// The replica stays connected, but hears nothing more.
    pub fn stall_replication(&self) {
        self.primary.await_replication(&self.replica);
        self.replication.black_hole(Direction::Replies);
    }

    /// The replica is this far away in each direction.
    pub fn delay_replication(&self, delay: Duration) {
        self.replication.delay(Direction::Both, delay);
    }

    pub fn resume_replication(&self) {
        self.replication.heal();
    }

    fn promote_replica(&self) {
        self.replica.run(&["REPLICAOF", "NO", "ONE"]);
        self.front.retarget(self.replica.port());
    }

    pub fn crash(&self) {
        self.promote_replica();
        self.primary.kill();
    }

    /// Swaps the roles. Connections to the old primary stay open, and get READONLY.
    fn switch_over(&self) {
        self.primary.await_replication(&self.replica);
        self.promote_replica();
        follow(&self.primary, self.replica.port());
    }
}

fn follow(replica: &Server, port: u16) {
    replica.run(&["REPLICAOF", "127.0.0.1", &port.to_string()]);
    replica.await_sync();
}

#[tokio::test(flavor = "multi_thread")]
async fn readonly_makes_holder_and_waiter_connect_again() {
    let service = Service::start();
    let contest =
        Contest::start(&service.connect(0).await, &service.connect(0).await, LONG_LEASE).await;
    service.switch_over();
    let _guard = contest.assert_kept().await;
    assert!(has_lock(&service.replica));
}

#[tokio::test]
async fn a_demoted_primary_gives_no_stale_answer() {
    let service = Service::start();
    let (a, b) = (service.connect(0).await, service.connect(0).await);
    let guard = a.mutex(NAME).lock().await.unwrap();
    assert!(b.mutex(NAME).is_locked().await.unwrap());
    service.switch_over();
    // The old primary keeps its copy of the key from here on.
    let nowhere = Port::reserve();
    service.primary.run(&["REPLICAOF", "127.0.0.1", &nowhere.number().to_string()]);

    guard.unlock().await.unwrap();
    assert!(has_lock(&service.primary));
    assert!(!b.mutex(NAME).is_locked().await.unwrap());
}

#[tokio::test]
async fn a_failover_loses_a_lock_that_no_replica_has_if_its_holder_keeps_no_grace() {
    let service = Service::start();
    let a = Client::builder().recovery_grace(Duration::ZERO).connect(service.url()).await.unwrap();
    service.stall_replication();
    let first = a.mutex(NAME).with_fixed_lease(LONG_LEASE).lock().await.unwrap();
    service.crash();

    let second = service.connect(0).await.mutex(NAME).try_lock().await.unwrap();
    let second = second.expect("the new primary never heard of the first hold");
    assert!(first.is_held() && second.is_held());
    assert!(second.fence() > first.fence());

    assert_fails(first.extend(2 * LONG_LEASE).await, ErrorKind::Lost);
    soon("the first holder is told", first.lost()).await;
}

#[tokio::test]
async fn with_min_replicas_every_lock_that_was_granted_survives_the_failover() {
    let service = Service::start();
    let a = service.connect(1).await;
    let granted = a.mutex(NAME).with_fixed_lease(LONG_LEASE).lock().await.unwrap();
    service.stall_replication();
    assert_fails(a.mutex("too late").lock().await, ErrorKind::NotReplicated);
    service.crash();

    let rival = service.connect(0).await.mutex(NAME);
    assert!(rival.try_lock().await.unwrap().is_none());
    let fence = granted.fence();
    granted.unlock().await.unwrap();
    assert!(rival.try_lock().await.unwrap().unwrap().fence() > fence);
}
