//! Leader election.

use std::future::pending;

use testkit::{Direction, eventually_async, soon};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::rig::{AT_ONCE, NAME, Rig, builder};
use crate::support::{ms, secs, within};

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

#[tokio::test]
async fn the_work_has_stopped_before_the_leader_resigns() {
    let rig = Rig::start().await;
    let (election, (report, mut reports)) = (rig.a.election(NAME), unbounded_channel());
    let lead = election.lead("a", async |_| {
        let _slow_to_stop = OnDrop(|| {
            std::thread::sleep(ms(200));
            report.send(rig.is_taken()).unwrap();
        });
        report.send(rig.is_taken()).unwrap();
        pending::<()>().await;
    });
    tokio::select! {
        ended = lead => panic!("{ended:?}"),
        started = reports.recv() => assert_eq!(started, Some(true)),
    }
    assert_eq!(reports.try_recv(), Ok(true), "it still led while the work stopped");
    rig.await_clean().await;
}

/// Reports its term when it starts, and `None` when it is dropped.
async fn work(term: i64, report: &UnboundedSender<Option<i64>>) {
    report.send(Some(term)).unwrap();
    let _stop = OnDrop(|| report.send(None).unwrap_or_default());
    pending().await
}

#[tokio::test]
async fn lead_stops_in_an_outage_and_starts_again_after_it() {
    let rig = Rig::with(builder().lease(secs(1)).outage_limit(ms(300))).await;
    let (election, (report, mut reports)) =
        (rig.a.election(NAME), unbounded_channel::<Option<i64>>());
    let outage = async {
        let first = reports.recv().await.unwrap().unwrap();
        rig.proxy.cut();
        let stand_in = rig.b.election(NAME).campaign("b").await.unwrap();
        assert_eq!(reports.recv().await.unwrap(), None);
        for _ in 0..3 {
            assert!(rig.a.mutex("other").lock().await.unwrap_err().is_transient());
        }
        rig.proxy.heal();
        let second = stand_in.fence();
        stand_in.unlock().await.unwrap();
        let third = reports.recv().await.unwrap().unwrap();
        assert!(first < second && second < third);
    };
    tokio::select! {
        ended = election.lead("a", |term| work(term, &report)) => panic!("{ended:?}"),
        () = soon("it leads again", outage) => {}
    }
}

#[tokio::test]
async fn lead_ends_when_its_client_is_shut_down() {
    let rig = Rig::start().await;
    let election = rig.a.election(NAME);
    let lead = election.lead("a", async |_| {
        rig.a.shutdown().await.unwrap();
        pending::<()>().await;
    });
    assert_eq!(soon("it ends", lead).await.unwrap_err().kind(), redlatch::ErrorKind::Closed);
    rig.await_clean().await;
}

#[tokio::test]
async fn a_candidate_with_only_a_reservation_is_not_reported() {
    let rig = Rig::with(builder().label("candidate")).await;
    let election = rig.b.election(NAME);
    let leadership = election.campaign("b").await.unwrap();
    let candidate = rig.stand(&rig.a, "a").await;
    rig.proxy.black_hole(Direction::Requests);
    leadership.unlock().await.unwrap();

    let info = rig.b.inspect(NAME).await.unwrap();
    assert_eq!(info.holders[0].label.as_deref(), Some("candidate"));
    assert_eq!((info.leader, election.watch().next().await.unwrap()), (None, None));
    assert!(candidate.is_waiting());
    rig.proxy.heal();
    let leadership = candidate.granted().await;
    assert_eq!(election.leader().await.unwrap().unwrap().term, leadership.fence());
}

#[tokio::test]
async fn a_watch_goes_on_after_an_outage() {
    let rig = Rig::with(builder().response_timeout(ms(500))).await;
    let mut watch = rig.a.election(NAME).watch();
    let first = rig.b.election(NAME).campaign("first").await.unwrap();
    assert_eq!(watch.next().await.unwrap().unwrap().value, "first");
    rig.proxy.cut();
    assert!(soon("it fails", watch.next()).await.unwrap_err().is_transient());
    drop(first);
    let second = rig.b.election(NAME).campaign("second").await.unwrap();
    rig.proxy.heal();
    let is_second = |leader: Option<redlatch::Leader>| leader.unwrap().value == "second";
    eventually_async("it follows", async || watch.next().await.is_ok_and(is_second)).await;
    drop(second);
    assert_eq!(within(AT_ONCE, "it follows", watch.next()).await.unwrap(), None);
    rig.await_clean().await;
}

#[tokio::test]
async fn a_leader_whose_value_is_lost_stores_it_again() {
    let rig = Rig::start().await;
    let leadership = rig.a.election(NAME).campaign("a").await.unwrap();
    let details = rig.server.keys().into_iter().find(|key| key.ends_with(":details")).unwrap();
    let election = rig.b.election(NAME);
    for _ in 0..2 {
        rig.server.run(&["DEL", &details]);
        eventually_async("it shows", async || election.leader().await.unwrap().is_some()).await;
    }
    let leader = election.leader().await.unwrap().unwrap();
    assert_eq!((leader.value.as_str(), leader.term), ("a", leadership.fence()));
    drop(leadership);
    rig.await_clean().await;
}
