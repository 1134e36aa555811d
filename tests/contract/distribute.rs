//! Sharing an array's segments out among workers.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::pending;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use redlatch::{Client, ErrorKind};
use testkit::eventually_async;

use crate::case::Case;
use crate::stage::Stage;
use crate::support::failure;

pub const CASES: &[Case<Stage>] = cases![
    workers_share_evenly_and_a_list_shows_how,
    the_first_future_to_end_gives_the_value_and_frees_all,
    a_segment_that_is_locked_waits_for_its_holder,
    a_panic_frees_every_segment,
];

pub const ON_A_QUORUM: &[Case<Stage>] = cases![it_is_unsupported];

const NAME: &str = "orders";
const COUNT: u32 = 5;

/// The worker and the fence of each segment that has a future.
type Board = RefCell<BTreeMap<u32, (&'static str, i64)>>;

struct Running<'a>(&'a Board, u32);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.borrow_mut().remove(&self.1);
    }
}

/// Runs `body` while `client` is a worker.
async fn with_worker(client: &Client, id: &'static str, board: &Board, body: impl Future) {
    let array = client.with_request_id(id).segmented(NAME, COUNT).await.unwrap();
    let work = async |segment, fence| {
        assert_eq!(board.borrow_mut().insert(segment, (id, fence)), None, "two workers");
        let _running = Running(board, segment);
        pending::<()>().await
    };
    tokio::select! {
        ended = array.distribute(work) => panic!("the worker ended: {ended:?}"),
        _ = body => {}
    }
}

async fn await_shares(board: &Board, expected: [usize; 2]) {
    let share = |id| board.borrow().values().filter(|(worker, _)| *worker == id).count();
    eventually_async("it settles", async || ["a", "b"].map(share) == expected).await;
}

async fn workers_share_evenly_and_a_list_shows_how(Stage { a, b, c, .. }: &Stage) {
    let board = &Board::default();
    let both = async {
        await_shares(board, [3, 2]).await;
        let (locks, work) = (c.list().await.unwrap(), board.borrow().clone());
        for (segment, (worker, fence)) in work {
            let name = format!("~redlatch:segment{{{segment}}}{NAME}");
            let holder = &locks.iter().find(|it| it.name == name.as_bytes()).unwrap().holders[0];
            assert_eq!((holder.request_id.as_deref(), holder.fence), (Some(worker), Some(fence)));
        }
        assert!(c.segmented(NAME, COUNT).await.unwrap().try_lock("key").await.unwrap().is_none());
    };
    let first = async {
        await_shares(board, [5, 0]).await;
        with_worker(b, "b", board, both).await;
        await_shares(board, [5, 0]).await;
    };
    with_worker(a, "a", board, first).await;
}

async fn the_first_future_to_end_gives_the_value_and_frees_all(Stage { a, b, .. }: &Stage) {
    let array = a.segmented(NAME, COUNT).await.unwrap();
    let work = |segment, _| async move { if segment == 3 { "three" } else { pending().await } };
    // The call can be spawned.
    let worker = tokio::spawn(async move { array.distribute(work).await });
    assert_eq!(worker.await.unwrap().unwrap(), "three");
    assert_eq!(b.list().await.unwrap().len(), 0);
}

async fn a_segment_that_is_locked_waits_for_its_holder(Stage { a, b, .. }: &Stage) {
    let (board, array) = (&Board::default(), b.segmented(NAME, COUNT).await.unwrap());
    let guard = array.lock("key").await.unwrap();
    let body = async {
        await_shares(board, [4, 0]).await;
        let (segment, fence) = (array.segment_of("key"), guard.fence());
        assert!(!board.borrow().contains_key(&segment));
        guard.unlock().await.unwrap();
        await_shares(board, [5, 0]).await;
        assert!(board.borrow()[&segment].1 > fence);
    };
    with_worker(a, "a", board, body).await;
}

async fn a_panic_frees_every_segment(Stage { a, b, .. }: &Stage) {
    let array = a.segmented(NAME, COUNT).await.unwrap();
    let work = async |segment, _| match segment {
        // Unlike `panic!`, this prints nothing.
        2 => std::panic::resume_unwind(Box::new(())),
        _ => pending::<()>().await,
    };
    assert!(AssertUnwindSafe(array.distribute(work)).catch_unwind().await.is_err());
    eventually_async("all are free", async || b.list().await.unwrap().is_empty()).await;
}

async fn it_is_unsupported(Stage { a, .. }: &Stage) {
    let array = a.segmented(NAME, COUNT).await.unwrap();
    assert_eq!(failure(array.distribute(async |_, _| ()).await), ErrorKind::Unsupported);
}
