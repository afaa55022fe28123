//! The UDP that probes are made of.

use std::iter;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use azcni_lab::Host;

/// A probe that is merely late is made again, with the whole inspection.
const TIMEOUT: Duration = Duration::from_millis(200);

/// Whether a datagram gets to this very server, and its answer back. A ping would not tell who answered.
pub(super) fn exchanges_datagram(
    client: &impl Host,
    server: &impl Host,
    address: Ipv4Addr,
) -> bool {
    let exchange = || -> std::io::Result<usize> {
        let listener = server.enter(|| UdpSocket::bind((address, 0)))?;
        let caller = client.enter(|| UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)))?;
        listener.set_read_timeout(Some(TIMEOUT))?;
        caller.set_read_timeout(Some(TIMEOUT))?;
        caller.connect(listener.local_addr()?)?;
        caller.send(b"?")?;
        listener.send_to(b"!", listener.recv_from(&mut [0])?.1)?;
        caller.recv(&mut [0])
    };
    exchange().is_ok()
}

/// A socket that never waits. With port 0, the kernel chooses one.
pub(super) fn socket(host: &impl Host, port: u16) -> UdpSocket {
    let socket = host.enter(|| UdpSocket::bind((Ipv4Addr::UNSPECIFIED, port))).unwrap();
    socket.set_nonblocking(true).unwrap();
    socket
}

pub(super) fn port_of(socket: &UdpSocket) -> u16 {
    socket.local_addr().unwrap().port()
}

/// With no route the send itself fails, which to a probe is the same as a drop.
pub(super) fn send(socket: &UdpSocket, stamp: u64, to: impl Into<SocketAddr>) {
    let _ = socket.send_to(&stamp.to_be_bytes(), to.into());
}

/// The stamp and the sender of each datagram that has come.
pub(super) fn arrivals(socket: &UdpSocket) -> impl Iterator<Item = (u64, SocketAddr)> {
    iter::from_fn(|| {
        let mut stamp = [0; 8];
        let (_, sender) = socket.recv_from(&mut stamp).ok()?;
        Some((u64::from_be_bytes(stamp), sender))
    })
}
