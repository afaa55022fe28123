//! Watches a whole namespace for the agent: [`Monitor`] tells when to look, and a [`Snapshot`]
//! holds what is there.
//!
//! A kernel event is only a reason to take a snapshot. Most are about ARP or other programs' tables,
//! so each is judged by a few of its bytes and never decoded.
//!
//! The policy engine follows less, and more closely, through [`LinkMonitor`] and [`TableWriter`].

mod links;
mod snapshot;
mod table;

use std::{
    collections::HashSet,
    io,
    net::IpAddr,
    os::fd::{AsFd, BorrowedFd},
};

use netlink_packet_core::NLM_F_REPLACE;
use netlink_sys::{
    Socket,
    protocols::{NETLINK_NETFILTER, NETLINK_ROUTE},
};
use nix::{
    libc,
    sys::socket::{setsockopt, sockopt::RcvBufForce},
};
pub use {
    links::{LinkEvent, LinkMonitor},
    snapshot::{Scope, Snapshot},
    table::TableWriter,
};

use crate::{
    Result, ResultExt,
    netlink::*,
    nft::{TABLE_NAME, uapi::NFTA_TABLE_NAME},
};

const ROUTE_GROUPS: [u32; 10] = [
    libc::RTNLGRP_LINK,
    libc::RTNLGRP_NEIGH,
    libc::RTNLGRP_IPV4_IFADDR,
    libc::RTNLGRP_IPV6_IFADDR,
    libc::RTNLGRP_IPV4_ROUTE,
    libc::RTNLGRP_IPV6_ROUTE,
    libc::RTNLGRP_IPV4_RULE,
    libc::RTNLGRP_IPV6_RULE,
    libc::RTNLGRP_IPV4_NETCONF,
    libc::RTNLGRP_IPV6_NETCONF,
];
const QUEUE_BYTES: usize = 1 << 20;
/// A queue that is still not empty after this many reads counts as one that overflowed.
const MAX_READS: usize = 10_000;
const NETCONFA_IFINDEX: u16 = 1;
const NETCONFA_IFINDEX_ALL: u32 = u32::MAX;
const FRA_PROTOCOL: u16 = 21;

/// The objects whose changes matter, beside our nftables tables and the policy rules.
#[derive(Clone, Debug, Default)]
pub struct EventFilter {
    pub links: HashSet<u32>,
    /// Matches the links that are yet to be made.
    pub group: u32,
    /// Match the NICs, whose links may come back with another index.
    pub macs: Vec<[u8; 6]>,
    pub neighbours: HashSet<(u32, IpAddr)>,
}

/// Hears of changes in the namespace of the thread that opened it.
pub struct Monitor {
    route: Socket,
    nftables: Socket,
    buffer: Vec<u8>,
}

impl Monitor {
    pub fn open() -> Result<Self> {
        let action = "subscribe to the kernel's network events";
        let route = subscribe(NETLINK_ROUTE, &ROUTE_GROUPS).context(action)?;
        let nftables =
            subscribe(NETLINK_NETFILTER, &[libc::NFNLGRP_NFTABLES as u32]).context(action)?;
        Ok(Self { route, nftables, buffer: vec![0; MAX_DATAGRAM] })
    }

    /// One of these is readable while an event is queued.
    pub fn sockets(&self) -> [BorrowedFd<'_>; 2] {
        [self.route.as_fd(), self.nftables.as_fd()]
    }

    /// Whether anything that matters may have changed since the last call. It does not wait.
    pub fn has_changes(&mut self, filter: &EventFilter) -> bool {
        let route = drain(&self.route, &mut self.buffer, |event| filter.matches(event));
        let nftables =
            drain(&self.nftables, &mut self.buffer, |it| is_about_table(&it, TABLE_NAME));
        route || nftables
    }
}

fn subscribe(protocol: isize, groups: &[u32]) -> io::Result<Socket> {
    let mut socket = Socket::new(protocol)?;
    socket.bind_auto()?;
    socket.set_non_blocking(true)?;
    // Refused in a user namespace. A short queue only means more snapshots.
    let _ = setsockopt(&socket, RcvBufForce, &QUEUE_BYTES);
    groups.iter().try_for_each(|&group| socket.add_membership(group))?;
    Ok(socket)
}

/// Empties the socket's queue, and returns whether any event in it may matter.
fn drain(socket: &Socket, buffer: &mut [u8], matters: impl Fn(RawMessage) -> bool) -> bool {
    let mut changed = false;
    let is_complete = read_events(socket, buffer, |event| changed = changed || matters(event));
    changed || !is_complete
}

/// Empties the socket's queue. False if events were lost, which could have been about anything.
fn read_events(socket: &Socket, buffer: &mut [u8], mut visit: impl FnMut(RawMessage)) -> bool {
    let mut is_complete = true;
    for _ in 0..MAX_READS {
        match socket.recv(&mut &mut *buffer, 0) {
            Ok(length) => messages(buffer.get(..length).unwrap_or_default()).for_each(&mut visit),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return is_complete,
            Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => is_complete = false,
            Err(_) => break,
        }
    }
    false
}

fn is_about_table(event: &RawMessage, name: &str) -> bool {
    let attributes = netfilter_attributes(event.payload());
    attributes.attribute(NFTA_TABLE_NAME).strip_suffix(&[0]) == Some(name.as_bytes())
}

impl EventFilter {
    pub(crate) fn matches(&self, event: RawMessage) -> bool {
        let kind = event.message_type();
        let parts = header_len(kind).and_then(|length| event.payload().split_at_checked(length));
        let Some((header, attributes)) = parts else { return false };
        let native = |bytes: &[u8]| bytes.first_chunk().copied().map(u32::from_ne_bytes);
        // The headers of links, addresses and neighbours all have the link's index here.
        let link = header.get(4..).and_then(native);
        let is_watched = |link: Option<u32>| link.is_some_and(|link| self.links.contains(&link));
        match kind {
            libc::RTM_NEWLINK | libc::RTM_DELLINK => {
                is_watched(link)
                    || native(attributes.attribute(libc::IFLA_GROUP)) == Some(self.group)
                    || self.macs.iter().any(|mac| mac == attributes.attribute(libc::IFLA_ADDRESS))
            }
            libc::RTM_NEWADDR | libc::RTM_DELADDR => is_watched(link),
            // There is no event for the route that was replaced.
            libc::RTM_NEWROUTE => event.flags() & NLM_F_REPLACE != 0,
            libc::RTM_DELROUTE => is_watched(native(attributes.attribute(libc::RTA_OIF))),
            // Another program's rule may outrank ours.
            libc::RTM_NEWRULE => attributes.attribute(FRA_PROTOCOL) != [libc::RTPROT_KERNEL],
            libc::RTM_DELRULE => attributes.attribute(FRA_PROTOCOL) == [libc::RTPROT_KERNEL],
            libc::RTM_NEWNEIGH | libc::RTM_DELNEIGH => {
                let entry = link.zip(ip_from_bytes(attributes.attribute(libc::NDA_DST)));
                entry.is_some_and(|entry| self.neighbours.contains(&entry))
            }
            libc::RTM_NEWNETCONF => {
                let link = native(attributes.attribute(NETCONFA_IFINDEX));
                link == Some(NETCONFA_IFINDEX_ALL) || is_watched(link)
            }
            _ => false,
        }
    }
}
