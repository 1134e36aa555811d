//! A step of a real server's clock, under default settings.

use redlatch::blocking::Client;
use testkit::{Server, eventually};

use crate::sandbox;

#[test]
fn a_holder_reclaims_a_lock_that_a_forward_step_has_expired() {
    sandbox::enter("clock_step::a_holder_reclaims_a_lock_that_a_forward_step_has_expired", || {
        let server = Server::builder().with_first_grace().start();
        let [holder, rival] = [(); 2].map(|()| Client::connect(server.url()).unwrap());
        let guard = holder.mutex("order").lock().unwrap();
        let expiry = || server.cmd::<i64>(&["PTTL", "lock:order"]);
        sandbox::set_clock(server.pid(), 60);
        eventually("the key is back", || expiry() > 0);
        assert!(rival.mutex("order").try_lock().unwrap().is_none());
        guard.unlock().unwrap();
    });
}
