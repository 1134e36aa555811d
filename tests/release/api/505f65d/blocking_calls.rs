//! The `blocking` module.

use std::rc::Rc;
use std::time::Instant;

use redlatch::blocking::{
    Client, ClientBuilder, Lock, Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard,
    Segmented, block_on,
};
use redlatch::{Credentials, Result};

use crate::{LONG, Name, SHORT, configured};

/// Calls the methods that all blocking guards have, and unlocks.
macro_rules! use_blocking_guard {
    ($type:ty, $guard:expr) => {{
        let guard: $type = $guard;
        let (fence, held, until): (i64, bool, Instant) =
            (guard.fence(), guard.is_held(), guard.valid_until());
        assert!(fence > 0 && held && until > Instant::now());
        let ((), ()) = (guard.extend(LONG)?, guard.unlock()?);
    }};
}

pub fn all(client: &Client) -> Result<()> {
    // The future need not be `Send`.
    let local = Rc::new(1);
    assert_eq!(block_on(async { *local }), 1);

    let builder: ClientBuilder = Client::builder().prefix(Name("lock:")).lease(LONG).turn(SHORT);
    let builder = builder.response_timeout(LONG).outage_limit(LONG).min_replicas(0).label("api");
    let builder = builder.lazy().credentials_provider(|| Err::<Credentials, _>("any Display"));
    let _ = |url: &str| builder.clone().connect(url);
    let _ = |urls: &[&str]| builder.clone().connect_cluster(urls);
    let _ = |urls: &[&str]| builder.clone().connect_sentinel(urls, "primary");
    let _ = |urls: &[&str]| builder.clone().connect_quorum(urls);
    let locks: &dyn Lock = &builder.in_process();
    locks.try_lock_for(b"key", LONG)?.unwrap().unlock()?;

    let client = configured!(Client, client);
    mutex(&configured!(Mutex, client.mutex(Name("blocking mutex"))))?;
    rwlock(&configured!(RwLock, client.rwlock(Name("blocking rwlock"))))?;
    array(&configured!(Segmented, client.segmented(Name("blocking array"), 4_u32)?))?;
    client.shutdown()
}

fn mutex(mutex: &Mutex) -> Result<()> {
    use_blocking_guard!(MutexGuard, mutex.try_lock()?.unwrap());
    use_blocking_guard!(MutexGuard, mutex.try_lock_for(LONG)?.unwrap());
    let guard: MutexGuard = mutex.lock()?;
    assert!(mutex.is_locked()?);
    guard.unlock_after(SHORT)
}

fn rwlock(rwlock: &RwLock) -> Result<()> {
    use_blocking_guard!(RwLockReadGuard, rwlock.try_read()?.unwrap());
    use_blocking_guard!(RwLockWriteGuard, rwlock.try_write()?.unwrap());
    use_blocking_guard!(RwLockReadGuard, rwlock.try_read_for(LONG)?.unwrap());
    use_blocking_guard!(RwLockWriteGuard, rwlock.try_write_for(LONG)?.unwrap());
    use_blocking_guard!(RwLockReadGuard, rwlock.write()?.downgrade()?);
    let upgraded: Result<RwLockWriteGuard, RwLockReadGuard> = rwlock.read()?.try_upgrade()?;
    assert!(rwlock.is_locked()?);
    upgraded.unwrap().unlock()
}

fn array(array: &Segmented) -> Result<()> {
    let (index, count): (u32, u32) = (array.segment_of(Name("key")), array.count());
    assert!(index < count);
    use_blocking_guard!(MutexGuard, array.lock(Name("key"))?);
    use_blocking_guard!(MutexGuard, array.try_lock(Name("key"))?.unwrap());
    use_blocking_guard!(MutexGuard, array.try_lock_for(Name("key"), LONG)?.unwrap());
    rwlock(&array.segment(index))?;
    rwlock(&array.rwlock(Name("key")))?;
    mutex(&array.mutex(Name("key")))
}
