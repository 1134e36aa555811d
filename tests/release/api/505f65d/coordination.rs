//! The calls that are the same in the async and the blocking API, but for the wait.

/// Runs them on a `$client` from `$api`, with `$wait` to turn each call into its result.
macro_rules! coordinate {
    ($($api:ident)::+, $client:expr, $wait:path) => {{
        use $($api)::+::{
            Attempt, Client, Election, Guard, LeaderWatch, Leadership, MultiGuard, Mutex, Once,
            OnceGuard, RwLock, Segmented, Semaphore, SemaphorePermit,
        };
        use redlatch::{Completion, Health, Holder, Leader, LockInfo, Loss, Mode, Ticket, Waiter};
        use $crate::{LONG, Name, SHORT, Text};

        fn finish(guard: impl Guard) -> redlatch::Result<()> {
            assert!(guard.is_held() && guard.loss().is_none());
            assert!(guard.valid_until() > std::time::Instant::now());
            $wait(guard.extend(LONG))?;
            $wait(guard.unlock())
        }
        macro_rules! tuned {
            ($handle:expr) => {
                $handle.with_max_hold(LONG).with_fixed_lease(LONG).with_lease(LONG)
            };
        }
        let client: Client = $client.with_request_id(Text("request"));
        assert_eq!(client.health(), Health::Up);

        let semaphore: Semaphore = tuned!(client.semaphore(Name("pool"), 3_u32));
        let permit: SemaphorePermit = $wait(semaphore.with_request_id("id").acquire_many(2_u32))?;
        assert_eq!((permit.name(), $wait(semaphore.available_permits())?), (&b"pool"[..], 1_u32));
        let LockInfo { mode, holders, clock_behind, .. } = $wait(client.inspect("pool"))?;
        let Holder { weight, fence, value, held_for, .. } = holders[0].clone();
        assert_eq!((mode, weight, fence), (Some(Mode::Permit), 2_u32, None::<i64>));
        assert!(Option::<Vec<u8>>::is_none(&value) && held_for < Some(LONG) && clock_behind < Some(LONG));
        let _ = |Waiter { waited, weight, .. }| (waited < Some(LONG), weight == 1_u32);
        assert!($wait(semaphore.try_acquire_many(2))?.is_none());
        finish(permit)?;
        finish($wait(semaphore.acquire())?)?;
        finish($wait(semaphore.try_acquire())?.unwrap())?;
        finish($wait(semaphore.try_acquire_for(LONG))?.unwrap())?;
        finish($wait(semaphore.try_acquire_many_for(3, LONG))?.unwrap())?;

        let election: Election = tuned!(client.election(Name("chair")).with_request_id("id"));
        let mut watch: LeaderWatch = election.watch();
        let leadership: Leadership = $wait(election.campaign(Text("me")))?;
        let Leader { value, term, .. } = $wait(election.leader())?.unwrap();
        assert_eq!((value, term), (String::from("me"), leadership.fence()));
        assert_eq!($wait(watch.next())?, $wait(client.inspect(leadership.name()))?.leader);
        assert_eq!($wait(client.force_unlock_if(Name("chair"), term))?.len(), 1);
        assert!(!$wait(leadership.extend(LONG * 2)).unwrap_err().is_transient());
        assert_eq!(leadership.loss(), Some(Loss::Removed));

        let once: Once = tuned!(client.once(Name("job"), LONG));
        finish($wait(once.begin())?.unwrap())?;
        let Attempt::Due(run) = $wait(once.try_begin_for(LONG))? else { panic!("it is due") };
        let (run_fence, run): (i64, OnceGuard) = (run.fence(), run);
        assert!(matches!($wait(once.with_request_id("id").try_begin())?, Attempt::Busy));
        let () = $wait(run.complete())?;
        assert!(matches!($wait(once.try_begin())?, Attempt::Done));
        let Completion { label, request_id, fence, age, remembered_for, .. } =
            $wait(client.inspect("job"))?.done.unwrap();
        assert_eq!((request_id.as_deref(), fence), (Some("request"), run_fence));
        assert!(!String::is_empty(&label) && age < LONG && remembered_for <= LONG);
        assert!($wait(once.forget())?);

        let mutex: Mutex = client.mutex("sticky").with_request_id("id").with_linger(SHORT);
        let rwlock: RwLock = client.rwlock("sticky").with_request_id("id").with_linger(SHORT);
        let array: Segmented = $wait(client.segmented("sticky", 4))?;
        finish($wait(mutex.lock())?)?;
        finish($wait(rwlock.read())?)?;
        finish($wait(rwlock.write())?)?;
        finish($wait(array.with_request_id("id").with_linger(SHORT).lock("key"))?)?;
        finish($wait(array.lock_many(["a", "b"]))?)?;
        finish($wait(client.try_lock_many_for(["a", "b"], LONG))?.unwrap())?;
        let many: MultiGuard = $wait(client.lock_many(["b", "a"]))?;
        assert_eq!(many.names().collect::<Vec<&[u8]>>(), [b"a", b"b"]);
        assert!(many.fences().all(|(name, fence)| many.fence(name) == Some(fence)));
        finish(many)?;

        let ticket: Ticket = $wait($wait(client.mutex("passed").lock())?.detach())?;
        let () = $wait(client.renew(&ticket, LONG))?;
        let () = $wait(client.release(&ticket))?;
        (semaphore, election, once)
    }};
}

pub fn with_async(client: &redlatch::Client) -> redlatch::Result<()> {
    use crate::{wait, wait_owned};

    let (semaphore, election, once) = coordinate!(redlatch, client, wait);
    assert_eq!(wait_owned(wait(semaphore.acquire())?.run(async || 7))?, 7);
    let term = wait(election.lead("me", async |term: i64| term))?;
    assert!(wait_owned(wait(election.campaign("me"))?.run(async move |next: i64| next > term))?);
    let failed = wait_owned(wait(once.begin())?.unwrap().run(async |_: i64| Err::<(), _>(7)))?;
    assert_eq!(failed, Err(7));
    assert!(wait_owned(wait(client.lock_many(["a"]))?.run(async |fences| fences[&b"a"[..]] > 0))?);
    Ok(())
}

pub fn with_blocking(client: &redlatch::blocking::Client) -> redlatch::Result<()> {
    let (semaphore, election, once) =
        coordinate!(redlatch::blocking, client, std::convert::identity);
    assert!(!semaphore.acquire()?.run(|permit| permit.lost_within(crate::SHORT))?);
    let term = election.lead("me", |leadership| leadership.fence())?;
    assert!(election.campaign("me")?.run(|next| next.fence() > term)?);
    assert_eq!(once.begin()?.unwrap().run(|_| Err::<(), _>(7))?, Err(7));
    assert!(client.mutex("a").lock()?.run(|guard| guard.is_held())?);
    Ok(())
}
