//! A server that has forgotten its scripts, or has no memory left.

use redlatch::ErrorKind;
use testkit::eventually_async;

use crate::rig::{AT_ONCE, NAME, Rig};
use crate::support::{Primitive, failure, secs, within};

#[tokio::test]
async fn an_emptied_script_cache_goes_unnoticed() {
    let rig = Rig::start().await;
    let flush = || rig.server.run(&["SCRIPT", "FLUSH"]);
    for primitive in Primitive::ALL {
        flush();
        let guard = primitive.on(&rig.a).await.with_lease(secs(2)).lock().await.unwrap();
        let deadline = guard.valid_until();
        flush();
        eventually_async("a renewal", async || guard.valid_until() > deadline).await;
        flush();
        guard.unlock().await.unwrap();
    }
    rig.await_clean().await;
}

#[tokio::test]
async fn a_full_server_refuses_new_holds_and_keeps_the_old_ones_working() {
    let rig = Rig::start().await;
    let client = rig.a.with_lease(secs(2));
    let writer = client.mutex(NAME).lock().await.unwrap();
    let reader = client.rwlock("shared").read().await.unwrap();
    rig.server.run(&["CONFIG", "SET", "maxmemory", "1"]);

    let refused = within(AT_ONCE, "the refusal", rig.b.mutex("new").lock()).await;
    assert_eq!(failure(refused), ErrorKind::Refused);
    assert_eq!(failure(rig.b.rwlock("new").read().await), ErrorKind::Refused);

    let deadline = reader.valid_until();
    let are_renewed = async || writer.valid_until().min(reader.valid_until()) > deadline;
    eventually_async("both are renewed", are_renewed).await;
    writer.unlock().await.unwrap();
    reader.unlock().await.unwrap();
    rig.await_clean().await;

    rig.server.run(&["CONFIG", "SET", "maxmemory", "0"]);
    let _guard = rig.b_enters().await;
}
