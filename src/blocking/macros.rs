//! What the twins are declared with.

/// Declares the blocking twin of an async type.
macro_rules! twin {
    ($(#[$attribute:meta])* $name:ident) => {
        #[doc = concat!("The blocking [`crate::", stringify!($name), "`].")]
        $(#[$attribute])*
        #[derive(Debug)]
        pub struct $name(pub(super) crate::$name);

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

/// Declares a handle with the `with_` methods of every handle, and any of `owner` and `linger`
/// that are named.
macro_rules! handle {
    ($name:ident $(, $extra:ident)*) => {
        twin!(#[derive(Clone)] $name);
        methods!($name {
            #[must_use]
            fn with_lease(&self, lease: Duration) -> Self { Self(self.0.with_lease(lease)) }
            #[must_use]
            fn with_fixed_lease(&self, lease: Duration) -> Self {
                Self(self.0.with_fixed_lease(lease))
            }
            #[must_use]
            fn with_max_hold(&self, max_hold: Duration) -> Self {
                Self(self.0.with_max_hold(max_hold))
            }
            #[must_use]
            fn with_request_id(&self, id: impl Into<String>) -> Self {
                Self(self.0.with_request_id(id))
            }
        });
        $(handle!(@$extra $name);)*
    };
    (@owner $name:ident) => {
        methods!($name {
            #[must_use]
            fn with_owner(&self, owner: &crate::Owner) -> Self { Self(self.0.with_owner(owner)) }
        });
    };
    (@linger $name:ident) => {
        methods!($name {
            #[must_use]
            fn with_linger(&self, linger: Duration) -> Self { Self(self.0.with_linger(linger)) }
        });
    };
}

/// Declares a guard with the methods of every guard, and any of `name`, `fence`, `writes` and `run`
/// that are named.
macro_rules! guard {
    ($name:ident $(, $extra:ident)*) => {
        twin!(#[must_use = "the lock is released when the guard is dropped"] $name);
        methods!($name {
            fn is_held(&self) -> bool { self.0.is_held() }
            fn valid_until(&self) -> std::time::Instant { self.0.valid_until() }
            fn loss(&self) -> Option<crate::Loss> { self.0.loss() }
            fn extend(&self, lease: Duration) -> Result<()> { block_on(self.0.extend(lease)) }
            fn unlock(self) -> Result<()> { block_on(self.0.unlock()) }
        });

        impl $name {
            /// Blocks until the lock is lost.
            pub fn lost(&self) {
                block_on(self.0.lost());
            }

            /// Blocks until the lock is lost, for at most `wait`, and returns whether it is. Use it
            /// in place of a sleep between two steps of the work.
            pub fn lost_within(&self, wait: Duration) -> bool {
                super::guard::ends_within(wait, self.0.lost()) || !self.is_held()
            }
        }

        impl crate::guard::Sealed for $name {}

        impl super::Guard for $name {
            fn is_held(&self) -> bool { Self::is_held(self) }
            fn valid_until(&self) -> std::time::Instant { Self::valid_until(self) }
            fn lost(&self) { Self::lost(self) }
            fn lost_within(&self, wait: Duration) -> bool { Self::lost_within(self, wait) }
            fn loss(&self) -> Option<crate::Loss> { Self::loss(self) }
            fn extend(&self, lease: Duration) -> Result<()> { Self::extend(self, lease) }
            fn unlock(self) -> Result<()> { Self::unlock(self) }
        }

        $(guard!(@$extra $name);)*
    };
    (@name $name:ident) => {
        methods!($name { fn name(&self) -> &[u8] { self.0.name() } });
    };
    (@fence $name:ident) => {
        methods!($name { fn fence(&self) -> i64 { self.0.fence() } });
    };
    (@writes $name:ident) => {
        methods!($name {
            fn execute(
                &self,
                commands: impl IntoIterator<Item = crate::Command>
            ) -> Result<Vec<crate::Value>> {
                block_on(self.0.execute(commands))
            }
            fn commit(
                self,
                commands: impl IntoIterator<Item = crate::Command>
            ) -> Result<Vec<crate::Value>> {
                block_on(self.0.commit(commands))
            }
        });
    };
    (@run $name:ident) => {
        impl $name {
            /// Runs `work` and then releases the lock. Nothing can interrupt the work, so it gets
            /// the guard, to check between its steps.
            ///
            /// Work that finishes under the lock gives its value even if the release then fails.
            ///
            /// # Errors
            ///
            /// [`Lost`](crate::ErrorKind::Lost) if the lock is lost by the time the work returns.
            /// If it is lost already, the work does not start.
            pub fn run<T>(self, work: impl FnOnce(&Self) -> T) -> Result<T> {
                let value = {
                    let _working = self.0.start_work();
                    self.is_held().then(|| work(&self))
                };
                block_on(self.0.run(|_| async {}))?;
                value.ok_or_else(crate::Error::lost)
            }
        }
    };
}
