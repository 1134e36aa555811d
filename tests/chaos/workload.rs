//! The seeded mix of calls that a task makes on mutexes, reader-writer locks and segments.

use std::time::Duration;

use redlatch::{
    Client, MaybeLocal, MutexGuard, Owner, Result, RwLock, RwLockReadGuard, RwLockWriteGuard,
};
use tokio::task::yield_now;

use crate::locks::{LEASE, SEGMENTS, STICKY, name};
use crate::task::{Pace, Task};
use crate::topology::Kind;
use crate::watch::Guard;

impl Task {
    pub async fn use_locks(mut self) {
        while self.begin_step() {
            let outcome = self.step().await;
            self.end_step(outcome).await;
        }
    }

    async fn step(&mut self) -> Result<()> {
        let pace = self.pace;
        let lock = self.rng.usize(pace.named_locks());
        match pace {
            Pace::Relay if !self.one_in(256) => {
                let guard = self.tagged_client().mutex(name(lock)).lock().await?;
                self.hold(&guard, &[(lock, guard.fence())]).await;
                return self.release(guard).await;
            }
            Pace::Sticky if !self.one_in(32) => return self.return_to_own_lock().await,
            _ => {}
        }
        let client = self.varied_client();
        let rwlock = client.rwlock(name(lock)).with_linger(self.linger());
        match self.rng.u8(..16) {
            0..3 => self.read(&rwlock, lock).await,
            3..5 => self.write(&rwlock, lock).await,
            5 => self.nest(&rwlock, lock).await,
            6 => self.many(&client).await,
            7..10 if pace == Pace::Brisk => self.segments().await,
            10 => self.fall_back(&client, lock).await,
            _ => self.mutex(&client, lock).await,
        }
    }

    /// One worker returns as a reader, and the others as writers.
    async fn return_to_own_lock(&mut self) -> Result<()> {
        let lock = STICKY.start + self.worker.spec.index % STICKY.len();
        let rwlock = self.tagged_client().rwlock(name(lock)).with_linger(self.linger());
        if lock == STICKY.end - 1 {
            let guard = rwlock.read().await?;
            self.hold(&guard, &[(lock, guard.fence())]).await;
            return self.release(guard).await;
        }
        let guard = rwlock.write().await?;
        self.hold(&guard, &[(lock, guard.fence())]).await;
        self.release(guard).await
    }

    async fn mutex(&mut self, client: &Client, lock: usize) -> Result<()> {
        let (mutex, wait) =
            (client.mutex(name(lock)).with_linger(self.linger()), self.wait_limit());
        let acquired = self.acquire(mutex.lock(), mutex.try_lock(), mutex.try_lock_for(wait));
        match acquired.await? {
            Some(guard) => self.use_mutex(guard, lock).await,
            None if self.one_in(4) => mutex.is_locked().await.map(drop),
            None if self.one_in(4) => client.inspect(name(lock)).await.map(drop),
            None => Ok(()),
        }
    }

    pub async fn use_mutex(&mut self, mut guard: MutexGuard, lock: usize) -> Result<()> {
        self.hold(&guard, &[(lock, guard.fence())]).await;
        match self.rng.u8(..24) {
            0 => return guard.unlock_after(Duration::from_millis(3)).await,
            1 => {
                let register = &self.worker.register;
                let work = guard.run(|fence| register.increment(lock, fence, yield_now()));
                self.worker.log.record(&work.await?);
                return Ok(());
            }
            2 => guard.extend(*LEASE).await?,
            3 => {
                let ticket = guard.detach().await?.to_string().parse()?;
                guard = self.client.resume(&ticket).await?;
            }
            _ => return self.release(guard).await,
        }
        self.hold(&guard, &[(lock, guard.fence())]).await;
        self.release(guard).await
    }

    async fn fall_back(&mut self, client: &Client, lock: usize) -> Result<()> {
        let mutex = client.mutex(name(lock));
        match mutex.try_lock_or_local_for(self.wait_limit()).await? {
            Some(MaybeLocal::Distributed(guard)) => self.use_mutex(guard, lock).await,
            // A local hold does not exclude other processes, so it is not recorded.
            _ => Ok(()),
        }
    }

    async fn read_guard(&mut self, rwlock: &RwLock) -> Result<Option<RwLockReadGuard>> {
        let bounded = rwlock.try_read_for(self.wait_limit());
        self.acquire(rwlock.read(), rwlock.try_read(), bounded).await
    }

    async fn write_guard(&mut self, rwlock: &RwLock) -> Result<Option<RwLockWriteGuard>> {
        let bounded = rwlock.try_write_for(self.wait_limit());
        self.acquire(rwlock.write(), rwlock.try_write(), bounded).await
    }

    async fn read(&mut self, rwlock: &RwLock, lock: usize) -> Result<()> {
        let Some(guard) = self.read_guard(rwlock).await? else {
            return Ok(());
        };
        self.hold(&guard, &[(lock, guard.fence())]).await;
        if !(self.can_convert() && self.one_in(4)) {
            return self.release(guard).await;
        }
        match guard.try_upgrade().await? {
            Ok(guard) => {
                // An upgrade is a new grant, whose fence must be above the read's.
                self.become_new_owner();
                self.use_writer(guard, lock).await
            }
            Err(guard) => {
                self.hold(&guard, &[(lock, guard.fence())]).await;
                self.release(guard).await
            }
        }
    }

    async fn write(&mut self, rwlock: &RwLock, lock: usize) -> Result<()> {
        match self.write_guard(rwlock).await? {
            Some(guard) => self.use_writer(guard, lock).await,
            None => Ok(()),
        }
    }

    async fn use_writer(&mut self, guard: RwLockWriteGuard, lock: usize) -> Result<()> {
        self.hold(&guard, &[(lock, guard.fence())]).await;
        if !(self.can_convert() && self.one_in(4)) {
            return self.release(guard).await;
        }
        let guard = guard.downgrade().await?;
        self.hold(&guard, &[(lock, guard.fence())]).await;
        self.release(guard).await
    }

    /// A read inside a write or a read, or a write inside a write.
    async fn nest(&mut self, rwlock: &RwLock, lock: usize) -> Result<()> {
        let rwlock = rwlock.with_owner(&Owner::new());
        if self.one_in(3) {
            let (outer, inner) = (rwlock.read().await?, rwlock.read().await?);
            return self.unnest((outer.fence(), outer), (inner.fence(), inner), lock).await;
        }
        let outer = rwlock.write().await?;
        let outer = (outer.fence(), outer);
        if self.rng.bool() {
            let inner = rwlock.read().await?;
            self.unnest(outer, (inner.fence(), inner), lock).await
        } else {
            let inner = rwlock.write().await?;
            self.unnest((inner.fence(), inner), outer, lock).await
        }
    }

    /// Releases one of two nested guards, and goes on under the other.
    async fn unnest(
        &mut self,
        first: (i64, impl Guard),
        last: (i64, impl Guard),
        lock: usize,
    ) -> Result<()> {
        self.hold(&first.1, &[(lock, first.0)]).await;
        self.release(first.1).await?;
        self.hold(&last.1, &[(lock, last.0)]).await;
        self.release(last.1).await
    }

    async fn many(&mut self, client: &Client) -> Result<()> {
        let mut locks = [(); 2].map(|()| self.rng.usize(self.pace.named_locks())).to_vec();
        let (names, wait) =
            (locks.iter().copied().map(name).collect::<Vec<_>>(), self.wait_limit());
        let bounded = |wait| client.try_lock_many_for(&names, wait);
        let acquired =
            self.acquire(client.lock_many(&names), bounded(Duration::ZERO), bounded(wait));
        let Some(guard) = acquired.await? else {
            return Ok(());
        };
        locks.dedup();
        let fenced = |lock| (lock, guard.fence(name(lock)).expect("a member"));
        let locks: Vec<_> = locks.into_iter().map(fenced).collect();
        self.hold(&guard, &locks).await;
        self.release(guard).await
    }

    async fn segments(&mut self) -> Result<()> {
        let (array, wait) = (self.array.clone().with_linger(self.linger()), self.wait_limit());
        self.lease = *LEASE;
        let keys = [(); 2].map(|()| self.rng.u64(..).to_be_bytes());
        let lock_of = |key| SEGMENTS.start + array.segment_of(key) as usize;
        let (key, lock) = (keys[0], lock_of(keys[0]));
        match self.rng.u8(..8) {
            0 => {
                let guard = array.lock_many(keys).await?;
                let mut locks =
                    keys.map(|key| (lock_of(key), guard.fence(key).expect("a member"))).to_vec();
                locks.dedup();
                self.hold(&guard, &locks).await;
                self.release(guard).await
            }
            1..3 => self.read(&array.rwlock(key), lock).await,
            _ => {
                let bounded = array.try_lock_for(key, wait);
                match self.acquire(array.lock(key), array.try_lock(key), bounded).await? {
                    Some(guard) => self.use_mutex(guard, lock).await,
                    None => Ok(()),
                }
            }
        }
    }

    fn can_convert(&self) -> bool {
        self.worker.spec.kind != Kind::Quorum
    }
}
