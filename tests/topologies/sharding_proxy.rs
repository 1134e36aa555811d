//! A server that looks standalone, but refuses keys of two slots in one command.

use futures_util::future::try_join_all;
use redlatch::{Client, Credentials};
use testkit::{Cluster, Proxy};

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn crossslot_turns_the_client_to_requests_per_slot() {
    let cluster = Cluster::single_node();
    let node = &cluster.nodes()[0];
    node.run(&["ACL", "SETUSER", "app", "on", ">secret", "~*", "&*", "+@all", "-cluster"]);
    let proxy = Proxy::start(node.port());
    proxy.rewrite_replies("$4\r\nmode\r\n$7\r\ncluster\r\n", "$4\r\nmode\r\n$10\r\nstandalone\r\n");
    proxy.rewrite_replies("_mode:cluster", "_mode:unknown");
    proxy.rewrite_replies("cluster_enabled:1", "cluster_enabled:0");
    let connect =
        || Client::builder().credentials(Credentials::new("app", "secret")).connect(proxy.url());
    let (a, b) = (connect().await.unwrap(), connect().await.unwrap());

    let locks: Vec<_> =
        (0..50).map(|index| a.mutex(format!("job{index}")).with_lease(SHORT_LEASE)).collect();
    let guards = try_join_all(locks.iter().map(|lock| lock.lock())).await.unwrap();
    await_renewal(SHORT_LEASE, || guards.iter().map(|guard| guard.valid_until()).min().unwrap());
    try_join_all(guards.into_iter().map(|guard| guard.unlock())).await.unwrap();
    assert_primitives_work(&a, &b).await;

    let refusals = || node.info("errorstats").remove("errorstat_CROSSSLOT");
    let while_learning = refusals();
    assert!(while_learning.is_some(), "the client saw through the proxy");
    assert_primitives_work(&a, &b).await;
    assert_eq!(refusals(), while_learning);
}
