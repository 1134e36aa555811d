//! Loopback ports that parallel tests cannot take from each other.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use socket2::{Domain, Socket, Type};

/// Both a port and its cluster bus lie below the range that outgoing connections draw from, and
/// clear of Redis's default ports.
const CANDIDATES: Range<u16> = 17_000..22_700;
const BUS_OFFSET: u16 = 10_000;

/// A free TCP port, which stays reserved even while nothing listens on it.
///
/// The reservation is the UDP port of the same number: it excludes every other process that uses
/// this crate, and the kernel frees it however this one ends.
#[derive(Debug)]
pub struct Port {
    number: u16,
    _reservation: UdpSocket,
}

impl Port {
    /// Reserves a port.
    pub fn reserve() -> Self {
        (0..CANDIDATES.len())
            .find_map(|_| Self::try_reserve(fastrand::u16(CANDIDATES)).ok())
            .expect("no free loopback port")
    }

    fn try_reserve(number: u16) -> io::Result<Self> {
        let port = Self { number, _reservation: UdpSocket::bind(loopback(number))? };
        bind(port.number)?;
        bind(port.bus())?;
        Ok(port)
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }

    pub(crate) fn bus(&self) -> u16 {
        self.number + BUS_OFFSET
    }
}

pub(crate) fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// Binds without listening, so a copy that a concurrent fork inherits is in nobody's way.
pub(crate) fn bind(port: u16) -> io::Result<Socket> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&loopback(port).into())?;
    Ok(socket)
}
