//! A client's wall clock has no say.

use tokio::time::sleep;

use crate::child;
use crate::rig::{NAME, Rig};
use crate::support::{await_waiters, ms, secs};

#[tokio::test]
async fn a_client_an_hour_ahead_waits_holds_and_counts_like_any_other() {
    let rig = Rig::start().await;
    let first = rig.b_enters().await;
    let ahead = child::spawn(&rig.server, "write-an-hour-ahead", ms(1500));
    await_waiters(&rig.b, NAME, 1).await;
    let last = rig.wait(&rig.a).await;

    let earlier = first.fence();
    first.unlock().await.unwrap();
    let fence: i64 = ahead.expect_line("fence").parse().unwrap();
    sleep(secs(2)).await;
    assert!(last.is_waiting());
    ahead.send_line("unlock");
    assert_eq!(ahead.expect_line("ended"), "held=true Ok(())");
    assert!(earlier < fence && fence < last.granted().await.fence());
}
