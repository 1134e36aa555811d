//! The contenders that run in this process, behind one face.

use std::sync::Arc;
use std::time::Duration;

use distkit::lock as dk;
use redlatch::Owner;

use crate::Result;
use crate::contenders::{Contender, Setting};
use crate::peers::{self, Distkit, LEASE, LocalLocks, Recipe, RecipeGuard};
use crate::recipe::Grant;
use crate::stage::Topology;

const LINGER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Mutex,
    Read,
    Write,
    /// One permit of this many.
    Permit(u32),
}

#[derive(Clone)]
pub enum Client {
    Redlatch(redlatch::Client, Option<Setting>),
    Segmented(redlatch::Segmented),
    Local(Arc<LocalLocks>),
    Recipe(Recipe),
    Rslock(rslock::LockManager),
    Distkit(Distkit),
}

impl Client {
    /// `local` is what the clients of [`Contender::Limit`] share.
    pub async fn connect(
        contender: Contender,
        urls: &[String],
        local: &Arc<LocalLocks>,
    ) -> Result<Self> {
        let (builder, url) = (redlatch::Client::builder(), &urls[0]);
        let recipe = async |grant, retry, is_gated| {
            Recipe::connect(url, grant, retry, is_gated).await.map(Self::Recipe)
        };
        Ok(match contender {
            Contender::Redlatch(topology) => {
                let client = match topology {
                    Topology::Single => builder.connect(url).await?,
                    Topology::Cluster => builder.connect_cluster(urls).await?,
                    Topology::Quorum => builder.connect_quorum(urls).await?,
                    Topology::Replicated => builder.min_replicas(1).connect(url).await?,
                };
                Self::Redlatch(client, None)
            }
            Contender::With(Setting::NoTurns) => {
                Self::Redlatch(builder.turn(Duration::ZERO).connect(url).await?, None)
            }
            Contender::With(setting) => Self::Redlatch(builder.connect(url).await?, Some(setting)),
            Contender::Segments(count) => {
                let client = builder.connect(url).await?;
                Self::Segmented(client.segmented(format!("array-{count}"), count).await?)
            }
            Contender::Limit => Self::Local(local.clone()),
            Contender::Plain(retry) => recipe(Grant::Plain, retry, false).await?,
            Contender::Gated => recipe(Grant::Plain, 1, true).await?,
            Contender::Fenced => recipe(Grant::Fenced, 1, false).await?,
            Contender::Rslock(_, retry) => Self::Rslock(peers::rslock(urls, retry)?),
            Contender::Distkit(retry) => Self::Distkit(Distkit::connect(url, retry, false).await?),
            Contender::DistkitEager => Self::Distkit(Distkit::connect(url, Some(1), true).await?),
            Contender::Redisson { .. } => return Err("Redisson runs in the JVM".into()),
        })
    }

    /// Every contender makes or looks up its lock object anew for each acquisition.
    pub async fn lock(&self, name: &str, access: Access) -> Result<Guard> {
        Ok(match self {
            Self::Redlatch(client, setting) => {
                redlatch_lock(client, *setting, name, access).await?
            }
            Self::Segmented(array) => Guard::Mutex(array.lock(name).await?),
            Self::Local(locks) => locks.lock(name, access).await?,
            Self::Recipe(recipe) => Guard::Recipe(recipe.lock(name).await?),
            Self::Rslock(manager) => Guard::Rslock(manager.acquire(name, LEASE).await?),
            Self::Distkit(distkit) => distkit.lock(name, access).await?,
        })
    }
}

async fn redlatch_lock(
    client: &redlatch::Client,
    setting: Option<Setting>,
    name: &str,
    access: Access,
) -> redlatch::Result<Guard> {
    let id = || format!("request-{}", fastrand::u32(..));
    macro_rules! handle {
        ($kind:ident) => {
            match setting {
                None | Some(Setting::NoTurns) => client.$kind(name),
                Some(Setting::Linger) => client.$kind(name).with_linger(LINGER),
                Some(Setting::NamedOwners) => client.$kind(name).with_owner(&Owner::named(id())),
                Some(Setting::RequestIds | Setting::Logged) => {
                    client.$kind(name).with_request_id(id())
                }
            }
        };
    }
    Ok(match access {
        Access::Mutex => Guard::Mutex(handle!(mutex).lock().await?),
        Access::Read => Guard::Read(handle!(rwlock).read().await?),
        // The benchmark's writers are rare, and lingering would only keep readers out.
        Access::Write => Guard::Write(client.rwlock(name).write().await?),
        Access::Permit(limit) => Guard::Permit(client.semaphore(name, limit).acquire().await?),
    })
}

pub enum Guard {
    Mutex(redlatch::MutexGuard),
    Read(redlatch::RwLockReadGuard),
    Write(redlatch::RwLockWriteGuard),
    Permit(redlatch::SemaphorePermit),
    Local(Box<dyn Send + Sync>),
    Recipe(RecipeGuard),
    Rslock(rslock::LockGuard),
    DistkitMutex(dk::MutexGuard),
    DistkitRead(dk::RwLockReadGuard),
    DistkitWrite(dk::RwLockWriteGuard),
}

impl Guard {
    pub async fn unlock(self) -> Result<()> {
        match self {
            Self::Mutex(guard) => guard.unlock().await?,
            Self::Read(guard) => guard.unlock().await?,
            Self::Write(guard) => guard.unlock().await?,
            Self::Permit(permit) => permit.unlock().await?,
            Self::Local(guard) => drop(guard),
            Self::Recipe(guard) => guard.unlock().await?,
            Self::Rslock(guard) => guard.release().await,
            Self::DistkitMutex(guard) => _ = guard.release().await?,
            Self::DistkitRead(guard) => _ = guard.release().await?,
            Self::DistkitWrite(guard) => _ = guard.release().await?,
        }
        Ok(())
    }
}
