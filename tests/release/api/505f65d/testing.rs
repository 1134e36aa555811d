//! The `testing` module.

use redlatch::testing::Server;
use redlatch::{Client, ErrorKind, Loss, Result, blocking};

use crate::LONG;

pub fn all() -> Result<()> {
    let _: Server = Server::default().clone();
    let server = Server::new();
    let (first, second) = (server.client(), server.client_with(Client::builder().label("second")));
    let [a, b] = [&first, &second].map(|client| blocking::Client::from(client.clone()).mutex("a"));
    let stale = a.lock()?;

    server.cut(&second);
    assert_eq!(b.try_lock().unwrap_err().kind(), ErrorKind::Unavailable);
    server.heal(&second);
    server.stop();
    assert_eq!(b.is_locked().unwrap_err().kind(), ErrorKind::Unavailable);
    server.start();

    server.wipe();
    let current = b.try_lock_for(LONG)?.unwrap();
    assert!(current.fence() > stale.fence());
    assert_eq!(stale.unlock().unwrap_err().kind(), ErrorKind::Lost);
    server.kill(&second);
    current.lost();
    assert_eq!(current.loss(), Some(Loss::Shutdown));
    Ok(())
}
