//! Releases on a server that has `DELEX` or `DELIFEQ`, and the same outcomes on one that has neither.

use redlatch::ErrorKind;
use testkit::{Proxy, Server};

use crate::rig::{KEY, NAME, Rig, builder};

#[tokio::test]
async fn a_release_that_nobody_waits_for_needs_no_script() {
    let Rig { a, server, .. } = &Rig::without_looks().await;
    let guard = a.mutex(NAME).lock().await.unwrap();
    server.reset_stats();
    guard.unlock().await.unwrap();
    let counts = server.command_counts();
    let ran_script = counts.keys().any(|command| command.starts_with("eval"));
    assert_eq!(ran_script, server.conditional_delete().is_none(), "{counts:?}");
    assert!(!server.cmd::<bool>(&["EXISTS", KEY]));
}

#[tokio::test]
async fn a_waiter_is_handed_the_lock_by_the_release_itself() {
    let rig = Rig::warm().await;
    let guard = rig.a.mutex(NAME).lock().await.unwrap();
    let waiter = rig.wait(&rig.b).await;
    guard.unlock().await.unwrap();
    assert!(rig.a.mutex(NAME).try_lock().await.unwrap().is_none());
    assert!(waiter.outcome().await.unwrap().is_held());
}

#[tokio::test]
async fn a_late_release_leaves_the_next_holder_alone() {
    let Rig { a, b, server, .. } = &Rig::warm().await;
    let removed = a.mutex(NAME).lock().await.unwrap();
    server.run(&["DEL", KEY]);
    let next = b.mutex(NAME).lock().await.unwrap();
    assert_eq!(removed.unlock().await.unwrap_err().kind(), ErrorKind::Lost);
    next.unlock().await.unwrap();
}

#[tokio::test]
async fn a_command_that_the_acl_denies_is_tried_once_at_most() {
    let rig = Rig::warm().await;
    let denial = format!("-{}", rig.server.conditional_delete().unwrap_or("FLUSHALL"));
    rig.server.run(&["ACL", "SETUSER", "default", &denial]);
    for client in [&rig.a, &rig.client().await] {
        for _ in 0..3 {
            client.mutex(NAME).lock().await.unwrap().unlock().await.unwrap();
        }
    }
    let errors = rig.server.info("errorstats");
    let expected = rig.server.conditional_delete().map(|_| "count=1");
    assert_eq!(errors.get("errorstat_NOPERM").map(String::as_str), expected);
}

#[tokio::test]
async fn a_proxys_error_for_a_command_that_ran_is_not_taken_for_a_loss() {
    let server = Server::start();
    let proxy = Proxy::start(server.port());
    let client = builder().connect(proxy.url()).await.unwrap();
    let guard = client.mutex(NAME).lock().await.unwrap();
    if server.conditional_delete().is_some() {
        proxy.rewrite_replies(":1\r\n", "-ERR the backend went away\r\n");
    }
    guard.unlock().await.unwrap();
    assert!(!server.cmd::<bool>(&["EXISTS", KEY]));
}
