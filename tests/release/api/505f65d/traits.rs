//! The traits of each public type, automatic ones included, and the variants of the enums.

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::str::FromStr;

use redlatch::{
    Attempt, Client, ClientBuilder, Completion, Credentials, Election, Error, ErrorKind, Health,
    Holder, Leader, LeaderWatch, Leadership, LocalGuard, Lock, LockInfo, Loss, MaybeLocal, Mode,
    MultiGuard, Mutex, MutexGuard, Once, OnceGuard, Owner, Result, RwLock, RwLockReadGuard,
    RwLockWriteGuard, Segmented, Semaphore, SemaphorePermit, ServerReport, Ticket, Waiter,
    blocking,
};

// A tuple has each of these traits only if all of its members do.
const fn owned<T: Debug + Send + Sync + Unpin + 'static>() {}
const fn handle<T: Clone + Debug + Send + Sync + Unpin + 'static>() {}
const fn data<T: Clone + Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static>() {}
const fn plain_enum<T: Copy + Eq + Hash>() {}
const fn default<T: Default>() {}

const fn text<T: Display + FromStr<Err = Error> + Eq>() {}
const fn error<T: std::error::Error>() {}
const fn lock<T: Lock + Debug + Send + Sync + ?Sized>() {}
const fn twins<A: From<B>, B: From<A>>() {}

const _: () = {
    owned::<(MutexGuard, RwLockReadGuard, RwLockWriteGuard, MultiGuard, LocalGuard, MaybeLocal)>();
    owned::<(blocking::MutexGuard, blocking::RwLockReadGuard, blocking::RwLockWriteGuard)>();
    handle::<(Client, ClientBuilder, Mutex, RwLock, Segmented)>();
    handle::<(blocking::Client, blocking::Mutex, blocking::RwLock, blocking::Segmented)>();
    owned::<(SemaphorePermit, Leadership, LeaderWatch, OnceGuard, Attempt)>();
    owned::<(blocking::SemaphorePermit, blocking::Leadership, blocking::OnceGuard)>();
    handle::<(Semaphore, Election, Once, blocking::Semaphore, blocking::Election, blocking::Once)>(
    );
    data::<(Error, Completion, Leader)>();
    data::<(ErrorKind, Mode, Credentials, Owner, Ticket)>();
    data::<(Holder, LockInfo, ServerReport, Waiter)>();
    plain_enum::<(ErrorKind, Health, Loss, Mode)>();
    default::<(ClientBuilder, Owner)>();
    text::<Ticket>();
    error::<Error>();

    lock::<Client>();
    lock::<Mutex>();
    lock::<Segmented>();
    lock::<dyn Lock>();

    twins::<Client, blocking::Client>();
    twins::<Mutex, blocking::Mutex>();
    twins::<RwLock, blocking::RwLock>();
    twins::<Segmented, blocking::Segmented>();
    twins::<Semaphore, blocking::Semaphore>();
    twins::<Election, blocking::Election>();
    twins::<Once, blocking::Once>();
    twins::<MutexGuard, blocking::MutexGuard>();
    twins::<RwLockReadGuard, blocking::RwLockReadGuard>();
    twins::<RwLockWriteGuard, blocking::RwLockWriteGuard>();
};

const _: fn(Result<u8>) -> std::result::Result<u8, Error> = |result| result;
const _: fn(Result<u8, String>) -> std::result::Result<u8, String> = |result| result;

const _: fn(MaybeLocal) -> bool = |guard| match guard {
    MaybeLocal::Distributed(guard) => MutexGuard::is_held(&guard),
    MaybeLocal::Local(guard) => LocalGuard::is_held(&guard),
    _ => false,
};

/// A program can cast these variants to numbers, so new ones must go at the end.
pub fn constants() {
    use ErrorKind::*;
    let kinds = [
        Unavailable,
        Refused,
        Lost,
        Invalid,
        Conflict,
        NotReplicated,
        Deadlock,
        Unsupported,
        Closed,
        Overloaded,
    ];
    assert_eq!(kinds.map(|kind| kind as u8), [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]);
    assert_eq!([Mode::Read, Mode::Write, Mode::Permit].map(|mode| mode as u8), [0, 1, 2]);
    assert_eq!([Health::Connecting, Health::Up, Health::Down].map(|it| it as u8), [0, 1, 2]);
    let losses = [Loss::Expired, Loss::Removed, Loss::MaxHold, Loss::Shutdown];
    assert_eq!(losses.map(|loss| loss as u8), [0, 1, 2, 3]);
}
