//! Wakes an event loop from Rust's threads, through a socket that the loop watches.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use pyo3::prelude::*;

use crate::convert::locked;
use crate::process::Unshared;

/// The ids of one event loop's calls that are due to be polled.
///
/// A forked child never touches the socket, whose numbers a daemon has closed and used again.
#[pyclass(frozen)]
pub struct Wakeups(Unshared<Arc<Shared>>);

/// The socket holds one byte while there are ids. Both of its ends live as long as any waker.
struct Shared {
    ids: Mutex<Vec<u64>>,
    reader: UnixStream,
    writer: UnixStream,
}

impl Wakeups {
    pub fn waker(&self, id: u64) -> Waker {
        let waker = self.0.get().map(|shared| Arc::new(CallWaker { shared: shared.clone(), id }));
        waker.map_or_else(|| Waker::noop().clone(), Waker::from)
    }
}

#[pymethods]
impl Wakeups {
    #[new]
    fn new() -> PyResult<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        Ok(Self(Unshared::new(Arc::new(Shared { ids: Mutex::default(), reader, writer }))))
    }

    fn fileno(&self) -> RawFd {
        self.0.get().map_or(-1, |shared| shared.reader.as_raw_fd())
    }

    fn take(&self) -> Vec<u64> {
        let Some(shared) = self.0.get() else { return Vec::new() };
        let mut ids = locked(&shared.ids);
        let _ = (&shared.reader).read(&mut [0; 8]);
        std::mem::take(&mut ids)
    }
}

struct CallWaker {
    shared: Arc<Shared>,
    id: u64,
}

impl Wake for CallWaker {
    fn wake(self: Arc<Self>) {
        let mut ids = locked(&self.shared.ids);
        if ids.is_empty() {
            let _ = (&self.shared.writer).write_all(&[0]);
        }
        ids.push(self.id);
    }
}
