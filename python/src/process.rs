//! Values that a forked child must leave alone.
//!
//! The child has none of its parent's threads, shares its sockets, and may have inherited any mutex
//! locked. So it neither uses nor drops what the parent made.

use std::sync::OnceLock;

/// A value that is there only in the process that made it.
pub struct Unshared<T> {
    value: Option<T>,
    process: forkguard::Guard,
}

impl<T> Unshared<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), process: forkguard::Guard::default() }
    }

    pub fn get(&self) -> Option<&T> {
        if self.is_inherited() { None } else { self.value.as_ref() }
    }

    pub fn get_mut(&mut self) -> Option<&mut T> {
        if self.is_inherited() { None } else { self.value.as_mut() }
    }

    /// Gives the value up without dropping it.
    pub fn forget(&mut self) {
        std::mem::forget(self.value.take());
    }

    fn is_inherited(&self) -> bool {
        self.process.clone().detected_fork()
    }
}

impl<T> Drop for Unshared<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            self.forget();
        }
    }
}

/// A value that each process makes anew. It is a list with one entry for each generation, so that
/// reading it takes no lock.
pub struct PerProcess<T>(OnceLock<Box<(Unshared<T>, Self)>>);

impl<T> PerProcess<T> {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub fn get(&self) -> Option<&T> {
        let (value, later) = &**self.0.get()?;
        value.get().or_else(|| later.get())
    }

    pub fn get_mut(&mut self) -> Option<&mut T> {
        let (value, later) = &mut **self.0.get_mut()?;
        value.get_mut().or_else(|| later.get_mut())
    }

    /// The caller holds the GIL, so no other thread can fork while an entry is half made.
    pub fn get_or_default(&self, _gil: pyo3::Python<'_>) -> &T
    where
        T: Default,
    {
        let new = || Box::new((Unshared::new(T::default()), Self::new()));
        let (value, later) = &**self.0.get_or_init(new);
        value.get().unwrap_or_else(|| later.get_or_default(_gil))
    }
}
