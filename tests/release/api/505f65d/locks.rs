//! The async handles and their guards.

use std::time::Instant;

use redlatch::{
    Client, ErrorKind, Lock, MaybeLocal, MultiGuard, Mutex, MutexGuard, Owner, Result, RwLock,
    RwLockReadGuard, RwLockWriteGuard, Segmented, Ticket,
};

use crate::{LONG, Name, SHORT, wait, wait_owned};

/// Calls the settings that all handles have, async or blocking.
#[macro_export]
macro_rules! configured {
    ($type:ty, $handle:expr) => {{
        let handle: &$type = &$handle;
        let _: $type = <$type>::with_fixed_lease(handle, LONG);
        let _: $type = <$type>::with_max_hold(handle, LONG);
        let _: $type = <$type>::with_owner(handle, &redlatch::Owner::new());
        <$type>::with_lease(handle, LONG)
    }};
}

/// Calls the methods that all guards of one lock have, and unlocks.
macro_rules! use_guard {
    ($type:ty, $guard:expr) => {{
        let guard: $type = $guard;
        assert!(<$type>::fence(&guard) > 0_i64 && <$type>::is_held(&guard));
        assert!(<$type>::valid_until(&guard) > Instant::now());
        let () = wait(<$type>::extend(&guard, LONG))?;
        let lost = <$type>::lost(&guard);
        let () = wait_owned(<$type>::unlock(guard))?;
        never_awaited(lost);
    }};
}

fn never_awaited(_: impl Future<Output = ()> + Send + 'static) {}

pub fn all(client: &Client) -> Result<()> {
    let client = configured!(Client, client);
    mutex(&client)?;
    rwlock(&client)?;
    array(&client)?;
    many(wait(client.lock_many([Name("a"), Name("b")]))?)?;
    many(wait(client.try_lock_many_for([Name("b"), Name("a")], LONG))?.unwrap())
}

fn mutex(client: &Client) -> Result<()> {
    let mutex = configured!(Mutex, client.mutex(Name("mutex")));
    let guard = wait(mutex.lock())?;
    assert!(wait(mutex.is_locked())? && wait(mutex.try_lock_for(SHORT))?.is_none());
    use_guard!(MutexGuard, guard);
    use_guard!(MutexGuard, wait(mutex.try_lock())?.unwrap());

    let guard: Option<MaybeLocal> = wait(mutex.try_lock_or_local_for(LONG))?;
    let Some(MaybeLocal::Distributed(guard)) = guard else { panic!("the lock is free") };
    let fence = guard.fence();
    assert_eq!(wait_owned(guard.run(|fence: i64| async move { fence }))?, fence);

    let nested = mutex.with_owner(&Owner::default());
    drop((wait(nested.lock())?, wait(nested.try_lock())?.unwrap()));

    let ticket: Ticket = wait_owned(wait(mutex.lock())?.detach())?;
    let ticket: Ticket = ticket.to_string().parse()?;
    let resumed: MutexGuard = wait(client.resume(&ticket))?;
    let () = wait_owned(resumed.unlock_after(SHORT))?;
    through_trait(client)?;
    through_trait(&mutex)
}

fn through_trait(locks: &dyn Lock) -> Result<()> {
    use_guard!(MutexGuard, wait(locks.lock(b"key"))?);
    use_guard!(MutexGuard, wait(locks.try_lock(b"key"))?.unwrap());
    use_guard!(MutexGuard, wait(locks.try_lock_for(b"key", LONG))?.unwrap());
    Ok(())
}

fn rwlock(client: &Client) -> Result<()> {
    let rwlock = configured!(RwLock, client.rwlock(Name("rwlock")));
    use_guard!(RwLockReadGuard, wait(rwlock.try_read())?.unwrap());
    use_guard!(RwLockReadGuard, wait(rwlock.try_read_for(LONG))?.unwrap());
    use_guard!(RwLockWriteGuard, wait(rwlock.try_write())?.unwrap());
    use_guard!(RwLockWriteGuard, wait(rwlock.try_write_for(LONG))?.unwrap());
    use_guard!(RwLockReadGuard, wait_owned(wait(rwlock.write())?.downgrade())?);

    let upgraded: Result<RwLockWriteGuard, RwLockReadGuard> =
        wait_owned(wait(rwlock.read())?.try_upgrade())?;
    assert!(wait(rwlock.is_locked())?);
    use_guard!(RwLockWriteGuard, upgraded.unwrap());

    let nested = rwlock.with_owner(&Owner::new());
    let reader = wait(nested.read())?;
    assert_eq!(wait(nested.write()).unwrap_err().kind(), ErrorKind::Deadlock);
    wait(reader.unlock())
}

fn array(client: &Client) -> Result<()> {
    let array = configured!(Segmented, wait(client.segmented(Name("array"), 16_u32))?);
    assert_eq!(array.count(), 16_u32);
    assert_eq!(wait(client.segmented("array", 17)).unwrap_err().kind(), ErrorKind::Conflict);

    let index: u32 = array.segment_of(Name("key"));
    let guard = wait(array.lock(Name("key")))?;
    let (segment, mutex, rwlock): (RwLock, Mutex, RwLock) =
        (array.segment(index), array.mutex(Name("key")), array.rwlock(Name("key")));
    assert!(wait(segment.is_locked())? && wait(mutex.is_locked())? && wait(rwlock.is_locked())?);
    use_guard!(MutexGuard, guard);
    use_guard!(MutexGuard, wait(array.try_lock(Name("key")))?.unwrap());
    use_guard!(MutexGuard, wait(array.try_lock_for(Name("key"), LONG))?.unwrap());
    many(wait(array.lock_many([Name("a"), Name("b")]))?)?;
    many(wait(array.try_lock_many_for([Name("b"), Name("a")], LONG))?.unwrap())?;
    through_trait(&array)?;

    let existed: bool = wait(client.remove_segmented(Name("array")))?;
    assert!(existed);
    Ok(())
}

fn many(guard: MultiGuard) -> Result<()> {
    let fence: Option<i64> = guard.fence(Name("a"));
    assert!(fence.is_some() && guard.is_held() && guard.valid_until() > Instant::now());
    let () = wait(guard.extend(LONG))?;
    never_awaited(guard.lost());
    wait_owned(guard.unlock())
}

/// The futures of `lock_many` do not borrow the handle.
const _: fn(&Client, &Segmented) = |client, array| {
    fn spawnable(_: impl Future + Send + 'static) {}
    spawnable(client.lock_many(["a"]));
    spawnable(client.try_lock_many_for(["a"], LONG));
    spawnable(array.lock_many(["a"]));
    spawnable(array.try_lock_many_for(["a"], LONG));
};
