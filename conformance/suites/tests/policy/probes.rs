//! Sends many first packets at once, and sees which of them arrive.
//!
//! A packet crosses the whole lab within the call that sends it, unless it has to wait for ARP. So
//! no denied probe needs a timeout of its own, and thousands take a fraction of a second.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use azcni_lab::Host;
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, SockaddrStorage, recv, sendto,
    socket,
};

use crate::packets::{self, Port};

/// How long an allowed probe may take to arrive.
const TIMEOUT: Duration = Duration::from_secs(3);
/// How much longer than the allowed probes a denied one is waited for.
const GRACE: Duration = Duration::from_millis(20);
/// No test aims at these ports, so no probe can pass as the reply to an earlier one.
const SOURCE_PORTS: std::ops::Range<u64> = 20_000..60_000;

/// One address of a pod, a node or an outside host, which sends and hears probes.
#[derive(Clone)]
pub struct End {
    pub name: Arc<str>,
    pub address: IpAddr,
    sockets: Arc<Sockets>,
}

struct Sockets {
    sender: OwnedFd,
    /// For TCP, UDP, SCTP and ICMP. They read what has passed the host's own firewall.
    receivers: [OwnedFd; 4],
    heard: Mutex<HashSet<u64>>,
}

impl End {
    /// The host need not have the address yet.
    pub fn open(name: &str, host: &impl Host, address: impl Into<IpAddr>) -> Self {
        let address = address.into();
        let (family, icmp) = match address {
            IpAddr::V4(_) => (AddressFamily::Inet, SockProtocol::Icmp),
            IpAddr::V6(_) => (AddressFamily::Inet6, SockProtocol::IcmpV6),
        };
        let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
        let raw = |protocol| socket(family, SockType::Raw, flags, protocol).unwrap();
        let sockets = host.enter(|| Sockets {
            sender: raw(SockProtocol::Raw),
            receivers: [SockProtocol::Tcp, SockProtocol::Udp, SockProtocol::Sctp, icmp].map(raw),
            heard: Mutex::default(),
        });
        Self { name: name.into(), address, sockets: Arc::new(sockets) }
    }

    /// The same host at another address of that family: its own, or one that is translated to it.
    pub fn at(&self, address: impl Into<IpAddr>) -> Self {
        Self { address: address.into(), ..self.clone() }
    }

    fn listen(&self, port: Port) {
        let [tcp, udp, sctp, icmp] = &self.sockets.receivers;
        let socket = match port {
            Port::Tcp(_) => tcp,
            Port::Udp(_) => udp,
            Port::Sctp(_) => sctp,
            Port::Ping => icmp,
        };
        let mut buffer = [0; 128];
        while let Ok(length) = recv(socket.as_raw_fd(), &mut buffer, MsgFlags::empty()) {
            let id = packets::id_of(&buffer[..length], port, self.address.is_ipv4());
            self.sockets.heard.lock().unwrap().extend(id);
        }
    }
}

/// A first packet, and whether it should arrive.
#[derive(Clone)]
pub struct Probe {
    pub from: End,
    pub to: End,
    pub port: Port,
    pub is_allowed: bool,
    /// With `None`, each packet begins a new flow.
    pub source_port: Option<u16>,
}

pub fn probe(from: &End, to: &End, port: Port, is_allowed: bool) -> Probe {
    Probe { from: from.clone(), to: to.clone(), port, is_allowed, source_port: None }
}

pub fn allowed(from: &End, to: &End, port: Port) -> Probe {
    probe(from, to, port, true)
}

pub fn denied(from: &End, to: &End, port: Port) -> Probe {
    probe(from, to, port, false)
}

/// The same probes where no policy applies.
pub fn all_allowed(probes: &[Probe]) -> Vec<Probe> {
    probes.iter().map(|probe| Probe { is_allowed: true, ..probe.clone() }).collect()
}

impl Probe {
    /// Fails when the sender has no route.
    pub fn try_send(&self) -> nix::Result<Sent<'_>> {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let id = IDS.fetch_add(1, Ordering::Relaxed);
        let fresh = SOURCE_PORTS.start + id % (SOURCE_PORTS.end - SOURCE_PORTS.start);
        let source_port = self.source_port.unwrap_or(fresh.try_into().unwrap());
        let packet = packets::build(self.from.address, source_port, self.to.address, self.port, id);
        // A full socket would lose the probe.
        self.to.listen(self.port);
        let to = SockaddrStorage::from(SocketAddr::new(self.to.address, 0));
        sendto(self.from.sockets.sender.as_raw_fd(), &packet, &to, MsgFlags::empty())?;
        self.to.listen(self.port);
        Ok(Sent { probe: self, id })
    }

    #[track_caller]
    pub fn send(&self) -> Sent<'_> {
        self.try_send().unwrap_or_else(|error| panic!("cannot send {self}: {error}"))
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { from, to, port, .. } = self;
        write!(f, "{} ({}) => {} ({}) {port:?}", from.name, from.address, to.name, to.address)
    }
}

pub struct Sent<'a> {
    pub probe: &'a Probe,
    id: u64,
}

impl Sent<'_> {
    pub fn has_arrived(&self) -> bool {
        let Probe { to, port, .. } = self.probe;
        let was_heard = || to.sockets.heard.lock().unwrap().contains(&self.id);
        was_heard() || {
            to.listen(*port);
            was_heard()
        }
    }
}

pub fn send(probes: &[Probe]) -> Vec<Sent<'_>> {
    probes.iter().map(Probe::send).collect()
}

/// Waits for the probes, and describes those that did not do what they should. Empty if none.
pub fn mistakes(sent: &[Sent]) -> String {
    let deadline = Instant::now() + TIMEOUT;
    let is_awaited = |sent: &Sent| sent.probe.is_allowed && !sent.has_arrived();
    while sent.iter().any(is_awaited) && Instant::now() < deadline {
        thread::sleep(GRACE);
    }
    thread::sleep(GRACE);
    let wrong: Vec<_> = sent.iter().filter(|it| it.has_arrived() != it.probe.is_allowed).collect();
    if wrong.is_empty() {
        return String::new();
    }
    let lines = wrong.iter().take(30).map(|Sent { probe, .. }| {
        format!("\n  {} {probe}", if probe.is_allowed { "dropped:" } else { "passed: " })
    });
    format!("{} of {} probes went wrong:{}", wrong.len(), sent.len(), lines.collect::<String>())
}

#[track_caller]
pub fn assert_right(sent: &[Sent]) {
    let mistakes = mistakes(sent);
    assert!(mistakes.is_empty(), "{mistakes}");
}

/// Sends each probe once. Exactly the allowed ones must arrive.
#[track_caller]
pub fn check(probes: &[Probe]) {
    assert_right(&send(probes));
}

/// Whether each of the probes does at once what it should.
pub fn hold(probes: &[Probe]) -> bool {
    send(probes).iter().all(|sent| sent.has_arrived() == sent.probe.is_allowed)
}

/// Sends the probes again and again while `work` runs. Not one may go wrong. There is no pause, since
/// a table that is changed carelessly is wrong for only some microseconds.
#[track_caller]
pub fn check_during(probes: &[Probe], work: impl FnOnce() + Send) {
    let mut sent = Vec::new();
    thread::scope(|scope| {
        let worker = scope.spawn(work);
        while !worker.is_finished() {
            sent.extend(send(probes));
        }
    });
    sent.extend(send(probes));
    assert_right(&sent);
}
