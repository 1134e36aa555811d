//! Sharing keys with clients that use `SET key token NX PX`, and with other data.

use redlatch::ErrorKind;
use testkit::Server;
use tokio::time::sleep;

use crate::rig::{KEY, NAME, Rig};
use crate::support::{LONG, failure, ms, secs, within};

fn plain_lock(server: &Server, millis: &str) -> bool {
    server.cmd::<Option<String>>(&["SET", KEY, "token", "NX", "PX", millis]).is_some()
}

#[tokio::test]
async fn writers_and_readers_keep_a_plain_client_out() {
    let rig = Rig::start().await;
    let writer = rig.a.rwlock(NAME).write().await.unwrap();
    assert!(!plain_lock(&rig.server, "1000"));
    let reader = writer.downgrade().await.unwrap();
    assert!(!plain_lock(&rig.server, "1000"));
    assert_eq!(rig.server.cmd::<String>(&["TYPE", KEY]), "string");
    assert!((LONG / 2..LONG + secs(1)).contains(&ms(rig.server.cmd(&["PTTL", KEY]))));
    reader.unlock().await.unwrap();
    assert!(plain_lock(&rig.server, "1000"));
}

#[tokio::test]
async fn a_plain_holder_keeps_everyone_out_and_its_token_is_untouched() {
    let rig = Rig::start().await;
    assert!(plain_lock(&rig.server, "600000"));
    assert!(rig.a.mutex(NAME).try_lock().await.unwrap().is_none());
    assert!(rig.a.rwlock(NAME).try_read().await.unwrap().is_none());
    assert!(rig.a.mutex(NAME).is_locked().await.unwrap());

    let waiter = rig.wait(&rig.a).await;
    sleep(ms(300)).await;
    assert_eq!(rig.server.cmd::<String>(&["GETDEL", KEY]), "token");
    // Its release sends no message, so only polling finds it.
    let _guard = within(ms(600), "the waiter enters", waiter.granted()).await;
}

#[tokio::test]
async fn a_plain_hold_that_expires_admits_a_reader() {
    let rig = Rig::start().await;
    assert!(plain_lock(&rig.server, "300"));
    assert!(rig.a.rwlock(NAME).try_read_for(secs(3)).await.unwrap().is_some());
}

#[tokio::test]
async fn a_plain_holder_is_shown_as_foreign_and_is_removed_only_if_it_has_a_ttl() {
    let rig = Rig::start().await;
    rig.server.run(&["SET", KEY, "token"]);
    let holder = rig.a.inspect(NAME).await.unwrap().holders.remove(0);
    assert!(holder.foreign);
    assert_eq!((holder.label, holder.lease_left), (None, None));
    assert_eq!(rig.a.list().await.unwrap().len(), 1);
    assert_eq!(failure(rig.a.force_unlock(NAME).await), ErrorKind::Conflict);
    assert_eq!(rig.server.cmd::<String>(&["GET", KEY]), "token");

    rig.server.run(&["EXPIRE", KEY, "600"]);
    assert!(rig.a.force_unlock(NAME).await.unwrap()[0].foreign);
    assert!(!rig.is_taken());
}

#[tokio::test]
async fn a_key_of_another_type_is_a_conflict_and_is_never_changed() {
    let rig = Rig::start().await;
    let a = &rig.a;
    for create in [&["RPUSH", KEY, "1"][..], &["HSET", KEY, "1", "1"], &["ZADD", KEY, "1", "1"]] {
        rig.server.run(create);
        let state = || rig.server.cmd::<Vec<u8>>(&["DUMP", KEY]);
        let before = state();
        let kinds = [
            failure(a.mutex(NAME).lock().await),
            failure(a.rwlock(NAME).try_read().await),
            failure(a.lock_many(["cart", NAME]).await),
            failure(a.inspect(NAME).await),
            failure(a.force_unlock(NAME).await),
        ];
        assert_eq!(kinds, [ErrorKind::Conflict; 5]);
        assert!(a.list().await.unwrap().iter().all(|info| info.name != NAME.as_bytes()));
        assert_eq!((state(), rig.server.cmd(&["PTTL", KEY])), (before, -1));
        rig.server.run(&["DEL", KEY]);
        rig.await_clean().await;
    }
}
