//! Deletes an address's tracked connections, so that its next pod inherits none of them.
//!
//! From Linux 6.12 on, the kernel can delete the flows that match a filter. Otherwise the whole
//! table is listed, and each matching flow is deleted by its key.

use std::{collections::BTreeSet, io, net::IpAddr};

use netlink_packet_core::NLA_F_NESTED;
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterProtoFamily as Family,
    conntrack::{ConntrackMessage, ConntrackMessageType as MessageType},
};
use netlink_sys::protocols::NETLINK_NETFILTER;
use nix::errno::Errno;

use crate::{Namespace, Result, ResultExt, netlink::*};

const CTA_TUPLE_ORIG: u16 = 1;
const CTA_TUPLE_IP: u16 = 1;
const CTA_ZONE: u16 = 18;
const CTA_FILTER: u16 = 25;
/// `CTA_TUPLE_ORIG` and `CTA_TUPLE_REPLY`. `CTA_FILTER_ORIG_FLAGS` and its twin have the same numbers.
const DIRECTIONS: [u16; 2] = [1, 2];
/// `CTA_IP_V4_SRC` and `CTA_IP_V4_DST`. A filter's flags for the two have the same numbers.
const IPV4_ENDS: [u16; 2] = [1, 2];
/// `CTA_IP_V6_SRC` and `CTA_IP_V6_DST`.
const IPV6_ENDS: [u16; 2] = [3, 4];
/// Where a flow may name an IPv4 address, as a direction and an end.
const ANYWHERE: &[(u16, u16)] = &[(1, 1), (1, 2), (2, 1), (2, 2)];
/// The source of the reply, which is the server even behind a Service.
const AS_SERVER: &[(u16, u16)] = &[(2, 1)];
/// For more addresses than this, one dump is faster than four filters each.
const MAX_FILTERED_ADDRESSES: usize = 3;
/// How a kernel without conntrack's netlink interface answers.
const UNSUPPORTED: &[Errno] = &[Errno::EPROTONOSUPPORT, Errno::EOPNOTSUPP, Errno::EINVAL];

impl Namespace {
    /// Deletes every tracked connection of `addresses` in the process's own namespace. The reply
    /// side counts too: that is the only place where a flow through a Service names its pod.
    pub fn flush_conntrack(&self, addresses: &[IpAddr]) -> Result<()> {
        let action = format_args!("forget the connections of {addresses:?}");
        flush(addresses, ANYWHERE).ignore(UNSUPPORTED).context(action)
    }

    /// Deletes at least the connections to `addresses`. Each filter is a search of the whole table,
    /// and this takes one where [`Self::flush_conntrack`] takes four.
    pub fn flush_conntrack_to(&self, addresses: &[IpAddr]) -> Result<()> {
        let action = format_args!("forget the connections to {addresses:?}");
        flush(addresses, AS_SERVER).ignore(UNSUPPORTED).context(action)
    }
}

fn message(family: Family, kind: MessageType, attributes: &[Attribute]) -> NetfilterMessage {
    let attributes = attributes.iter().map(Attribute::to_nla).collect();
    let body = ConntrackMessage::Other { message_type: kind.into(), attributes };
    NetfilterMessage::new(NetfilterHeader::new(family, 0, 0), body)
}

fn flush(addresses: &[IpAddr], places: &[(u16, u16)]) -> io::Result<()> {
    if addresses.iter().any(IpAddr::is_ipv4) {
        let socket = Socket::open(NETLINK_NETFILTER)?;
        if addresses.len() > MAX_FILTERED_ADDRESSES
            || delete_by_filter(&socket, addresses, places).is_err()
        {
            delete_by_dump(&socket, Family::IPv4, addresses)?;
        }
    }
    if addresses.iter().any(IpAddr::is_ipv6) {
        delete_by_dump(&Socket::open(NETLINK_NETFILTER)?, Family::IPv6, addresses)?;
    }
    Ok(())
}

/// Sends a filter for each place. An older kernel refuses the first, as a tuple that is not whole.
fn delete_by_filter(
    socket: &NetfilterSocket,
    addresses: &[IpAddr],
    places: &[(u16, u16)],
) -> io::Result<()> {
    for address in addresses {
        let IpAddr::V4(address) = address else { continue };
        for &(direction, end) in places {
            let ends = nested(CTA_TUPLE_IP, &[bytes(end, &address.octets())]);
            let flags = bytes(direction, &u32::from(end).to_ne_bytes());
            let filter = [nested(direction, &[ends]), nested(CTA_FILTER, &[flags])];
            socket.change(message(Family::IPv4, MessageType::Delete, &filter), 0)?;
        }
    }
    Ok(())
}

/// The table may hold a million flows, and as many may be the pod's. So none is kept: each that
/// matches is deleted at once, through a second socket, since the dump occupies the first.
fn delete_by_dump(socket: &NetfilterSocket, family: Family, ips: &[IpAddr]) -> io::Result<()> {
    let wanted: BTreeSet<_> = ips.iter().collect();
    let ends = if family == Family::IPv4 { IPV4_ENDS } else { IPV6_ENDS };
    let is_match = |payload: &[u8]| {
        let flow = netfilter_attributes(payload);
        let tuples = DIRECTIONS.map(|direction| flow.attribute(direction).attribute(CTA_TUPLE_IP));
        let named = tuples.into_iter().flat_map(|tuple| ends.map(|end| tuple.attribute(end)));
        named.filter_map(ip_from_bytes).any(|address| wanted.contains(&address))
    };
    let deleter = NetfilterSocket::open(NETLINK_NETFILTER)?;
    let delete = |failure: &mut Option<io::Error>, RawReply(flow)| {
        let Some(key) = key_of(&flow) else { return };
        let deleted = deleter.change(message(family, MessageType::Delete, &key), 0);
        if let Err(error) = deleted.ignore(&[Errno::ENOENT]) {
            *failure = Some(error);
        }
    };
    socket.fold(message(family, MessageType::Get, &[]), &is_match, delete)?.map_or(Ok(()), Err)
}

/// Never a key without a tuple, which would empty the whole table.
pub(crate) fn key_of(flow: &[u8]) -> Option<Vec<Attribute>> {
    let tuple = flow.attributes(CTA_TUPLE_ORIG).next()?;
    let mut key = vec![bytes(CTA_TUPLE_ORIG | NLA_F_NESTED, tuple)];
    key.extend(flow.attributes(CTA_ZONE).map(|zone| bytes(CTA_ZONE, zone)));
    Some(key)
}
