//! The traits that users rely on to share handles, guards and futures. Compiling is the check.

use std::fmt::{Debug, Display};
use std::str::FromStr;
use std::time::Duration;

use redlatch::{
    Client, Error, LocalGuard, Lock, MultiGuard, Mutex, MutexGuard, Owner, RwLock, RwLockReadGuard,
    RwLockWriteGuard, Segmented, Ticket, blocking,
};

const fn owned<T: Debug + Send + Sync + 'static>() {}
const fn handle<T: Clone + Debug + Send + Sync + 'static>() {}
const fn text<T: Display + FromStr>() {}
const fn error<T: std::error::Error + Clone + Send + Sync + 'static>() {}
fn send(_: impl Future + Send) {}
fn spawnable(_: impl Future + Send + 'static) {}

const _: () = {
    handle::<(Client, Mutex, RwLock, Segmented, Owner)>();
    handle::<(blocking::Client, blocking::Mutex, blocking::RwLock, blocking::Segmented)>();
    owned::<(MutexGuard, RwLockReadGuard, RwLockWriteGuard, MultiGuard, LocalGuard, Ticket)>();
    owned::<(blocking::MutexGuard, blocking::RwLockReadGuard, blocking::RwLockWriteGuard)>();
    text::<Ticket>();
    error::<Error>();
};

const _: fn(Client, &Ticket, &str, Duration) = |client, ticket, name, wait| {
    send(Client::connect(name));
    send(Client::builder().connect_cluster([name]));
    send(Client::builder().connect_sentinel([name], name));
    send(Client::builder().connect_quorum([name]));
    send(client.segmented(name, 1));
    send(client.remove_segmented(name));
    send(client.lock_many([name]));
    send(client.try_lock_many_for([name], wait));
    send(client.resume(ticket));
    send(client.inspect(name));
    send(client.list());
    send(client.force_unlock(name));
    send(client.diagnose());
    send(client.shutdown());
};

const _: fn(Mutex, RwLock, Segmented, Box<dyn Lock>, Duration) =
    |mutex, rwlock, array, any, wait| {
        send(mutex.lock());
        send(mutex.try_lock());
        send(mutex.try_lock_for(wait));
        send(mutex.try_lock_or_local_for(wait));
        send(mutex.is_locked());
        send(rwlock.read());
        send(rwlock.try_write_for(wait));
        send(array.lock("key"));
        send(array.lock_many(["key"]));
        spawnable(async move { any.lock(b"key").await });
    };

const _: fn([MutexGuard; 4], RwLockReadGuard, RwLockWriteGuard, MultiGuard, Duration) =
    |[first, second, third, fourth], reader, writer, many, time| {
        spawnable(first.lost());
        spawnable(many.lost());
        send(first.extend(time));
        send(many.extend(time));
        spawnable(first.unlock());
        spawnable(second.detach());
        spawnable(third.unlock_after(time));
        spawnable(fourth.run(|fence| async move { fence }));
        spawnable(reader.try_upgrade());
        spawnable(writer.downgrade());
        spawnable(many.unlock());
    };
