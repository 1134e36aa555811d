//! The locks for threads that have no runtime.
//!
//! Each type wraps the async one of the same name, and each call blocks the thread where that one
//! would wait. For the calls that are not repeated here, convert with `into` and use [`block_on`].
//!
//! ```
//! # let client = redlatch::blocking::Client::in_process();
//! let guard = client.mutex("order:42").lock()?;
//! println!("working under fence {}", guard.fence());
//! guard.unlock()?;
//! # Ok::<_, redlatch::Error>(())
//! ```

use std::time::{Duration, Instant};

pub use crate::runtime::block_on;
use crate::{Owner, Result};

/// Declares the blocking twin of an async type.
macro_rules! twin {
    ($(#[$attribute:meta])* $name:ident) => {
        #[doc = concat!("The blocking [`crate::", stringify!($name), "`].")]
        $(#[$attribute])*
        #[derive(Debug)]
        pub struct $name(crate::$name);

        impl From<crate::$name> for $name {
            fn from(inner: crate::$name) -> Self {
                Self(inner)
            }
        }

        impl From<$name> for crate::$name {
            fn from(twin: $name) -> Self {
                twin.0
            }
        }
    };
}

/// Declares methods of a twin, each documented by a link to its async original.
macro_rules! methods {
    ($name:ident {$(
        $(#[$attribute:meta])* fn $method:ident($($parameter:tt)*) -> $output:ty $body:block
    )*}) => {
        impl $name {$(
            #[doc = concat!("As [`crate::", stringify!($name), "::", stringify!($method), "`].")]
            $(#[$attribute])*
            pub fn $method($($parameter)*) -> $output $body
        )*}
    };
}

macro_rules! handles {
    ($($name:ident),*) => {$(
        twin!(#[derive(Clone)] $name);
        methods!($name {
            #[must_use]
            fn with_lease(&self, lease: Duration) -> Self {
                Self(self.0.with_lease(lease))
            }
            #[must_use]
            fn with_fixed_lease(&self, lease: Duration) -> Self {
                Self(self.0.with_fixed_lease(lease))
            }
            #[must_use]
            fn with_max_hold(&self, max_hold: Duration) -> Self {
                Self(self.0.with_max_hold(max_hold))
            }
            #[must_use]
            fn with_owner(&self, owner: &Owner) -> Self {
                Self(self.0.with_owner(owner))
            }
        });
    )*};
}

macro_rules! guards {
    ($($name:ident),*) => {$(
        twin!(#[must_use = "the lock is released when the guard is dropped"] $name);
        methods!($name {
            fn fence(&self) -> i64 { self.0.fence() }
            fn is_held(&self) -> bool { self.0.is_held() }
            fn valid_until(&self) -> Instant { self.0.valid_until() }
            fn extend(&self, lease: Duration) -> Result<()> { block_on(self.0.extend(lease)) }
            fn unlock(self) -> Result<()> { block_on(self.0.unlock()) }
        });
    )*};
}

handles!(Client, Mutex, RwLock, Segmented);
guards!(MutexGuard, RwLockReadGuard, RwLockWriteGuard);

methods!(Client {
    fn connect(url: impl AsRef<str>) -> Result<Self> {
        block_on(crate::Client::connect(url)).map(Self)
    }

    fn in_process() -> Self {
        Self(crate::Client::in_process())
    }

    fn mutex(&self, name: impl AsRef<[u8]>) -> Mutex {
        Mutex(self.0.mutex(name))
    }

    fn rwlock(&self, name: impl AsRef<[u8]>) -> RwLock {
        RwLock(self.0.rwlock(name))
    }

    fn segmented(&self, name: impl AsRef<[u8]>, count: u32) -> Result<Segmented> {
        block_on(self.0.segmented(name, count)).map(Segmented)
    }

    fn shutdown(&self) -> Result<()> {
        block_on(self.0.shutdown())
    }
});

methods!(Mutex {
    fn lock(&self) -> Result<MutexGuard> {
        block_on(self.0.lock()).map(MutexGuard)
    }

    fn try_lock(&self) -> Result<Option<MutexGuard>> {
        attempt(self.0.try_lock())
    }

    fn try_lock_for(&self, wait: Duration) -> Result<Option<MutexGuard>> {
        attempt(self.0.try_lock_for(wait))
    }

    fn is_locked(&self) -> Result<bool> {
        block_on(self.0.is_locked())
    }
});

methods!(RwLock {
    fn read(&self) -> Result<RwLockReadGuard> {
        block_on(self.0.read()).map(RwLockReadGuard)
    }

    fn try_read(&self) -> Result<Option<RwLockReadGuard>> {
        attempt(self.0.try_read())
    }

    fn try_read_for(&self, wait: Duration) -> Result<Option<RwLockReadGuard>> {
        attempt(self.0.try_read_for(wait))
    }

    fn write(&self) -> Result<RwLockWriteGuard> {
        block_on(self.0.write()).map(RwLockWriteGuard)
    }

    fn try_write(&self) -> Result<Option<RwLockWriteGuard>> {
        attempt(self.0.try_write())
    }

    fn try_write_for(&self, wait: Duration) -> Result<Option<RwLockWriteGuard>> {
        attempt(self.0.try_write_for(wait))
    }

    fn is_locked(&self) -> Result<bool> {
        block_on(self.0.is_locked())
    }
});

methods!(Segmented {
    fn count(&self) -> u32 {
        self.0.count()
    }

    fn segment_of(&self, key: impl AsRef<[u8]>) -> u32 {
        self.0.segment_of(key)
    }

    fn segment(&self, index: u32) -> RwLock {
        RwLock(self.0.segment(index))
    }

    fn mutex(&self, key: impl AsRef<[u8]>) -> Mutex {
        Mutex(self.0.mutex(key))
    }

    fn rwlock(&self, key: impl AsRef<[u8]>) -> RwLock {
        RwLock(self.0.rwlock(key))
    }

    fn lock(&self, key: impl AsRef<[u8]>) -> Result<MutexGuard> {
        self.mutex(key).lock()
    }

    fn try_lock(&self, key: impl AsRef<[u8]>) -> Result<Option<MutexGuard>> {
        self.mutex(key).try_lock()
    }

    fn try_lock_for(&self, key: impl AsRef<[u8]>, wait: Duration) -> Result<Option<MutexGuard>> {
        self.mutex(key).try_lock_for(wait)
    }
});

methods!(MutexGuard {
    fn unlock_after(self, hold_for: Duration) -> Result<()> {
        block_on(self.0.unlock_after(hold_for))
    }
});

methods!(RwLockReadGuard {
    fn try_upgrade(self) -> Result<Result<RwLockWriteGuard, Self>> {
        Ok(block_on(self.0.try_upgrade())?.map(RwLockWriteGuard).map_err(Self))
    }
});

methods!(RwLockWriteGuard {
    fn downgrade(self) -> Result<RwLockReadGuard> {
        block_on(self.0.downgrade()).map(RwLockReadGuard)
    }
});

fn attempt<G, Twin: From<G>>(
    call: impl Future<Output = Result<Option<G>>>,
) -> Result<Option<Twin>> {
    Ok(block_on(call)?.map(Twin::from))
}
