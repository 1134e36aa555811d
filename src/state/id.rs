//! The numbers of the things in a lock's state.
//!
//! A client draws them all from one sequence, so two of different kinds still tell which of their
//! things was made first.

use crate::protocol::id::RequestNumber;
use crate::protocol::token::HolderToken;

pub(super) trait Serial: Copy {
    fn new(serial: u64) -> Self;

    fn serial(self) -> u64;

    fn is_older_than(self, other: impl Serial) -> bool {
        self.serial() < other.serial()
    }
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        $($(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(super) struct $name(u64);)*
        ids!(@serial RequestNumber $($name)*);
    };
    (@serial $($name:ident)*) => {$(
        impl Serial for $name {
            fn new(serial: u64) -> Self {
                Self(serial)
            }

            fn serial(self) -> u64 {
                self.0
            }
        }
    )*};
}

ids! {
    /// A waiter's place in the wait queue. Lower ranks are served first.
    Rank,
    /// A hold has the number of its token.
    HoldId,
    /// One guard within its hold.
    HolderId,
    /// A pending operation. All its attempts carry its number.
    OpId,
}

impl Rank {
    /// That of a waiter who is yet to come.
    pub(super) const LAST: Self = Self(u64::MAX);
}

impl HoldId {
    pub(super) fn of(token: &HolderToken) -> Self {
        Self(token.serial())
    }
}

impl OpId {
    pub(super) fn of(request: RequestNumber) -> Self {
        Self(request.0)
    }

    pub(super) fn request(self) -> RequestNumber {
        RequestNumber(self.0)
    }
}
