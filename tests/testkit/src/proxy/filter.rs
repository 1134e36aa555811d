//! Dropping the packets that arrive for one of the proxy's own sockets, which needs no privilege.

use std::os::fd::AsFd;

#[cfg(target_os = "linux")]
pub(super) fn set_drops_packets(socket: &impl AsFd, drops: bool) {
    /// `BPF_RET | BPF_K`, whose constant says how many bytes of the packet to keep.
    const RETURN: u16 = 0x06;
    let socket = socket2::SockRef::from(socket);
    if drops {
        let keep_nothing = socket2::SockFilter::new(RETURN, 0, 0, 0);
        socket.attach_filter(&[keep_nothing]).expect("the kernel has socket filters");
    } else {
        // It fails if there is none.
        let _ = socket.detach_filter();
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn set_drops_packets(_: &impl AsFd, _: bool) {}
