//! Entries in the ARP and IPv6 neighbour tables.

use std::{io, net::IpAddr};

use netlink_packet_core::{NLM_F_CREATE, NLM_F_REPLACE};
use netlink_packet_route::{
    RouteNetlinkMessage::{self, *},
    neighbour::*,
};
use nix::errno::Errno;

use crate::{Namespace, ResultExt, route::family};

/// The entry is not there, or its link is not.
pub const ABSENT: &[Errno] = &[Errno::ENOENT, Errno::ENODEV];

/// A permanent entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Neighbour {
    pub link: u32,
    pub address: IpAddr,
    pub mac: [u8; 6],
}

pub fn format_mac(mac: &[u8; 6]) -> String {
    mac.map(|octet| format!("{octet:02x}")).join(":")
}

impl Neighbour {
    /// A message that names the entry, without its MAC.
    fn key(self) -> NeighbourMessage {
        let mut message = NeighbourMessage::default();
        message.header.family = family(self.address);
        message.header.ifindex = self.link;
        message.attributes.push(NeighbourAttribute::Destination(self.address.into()));
        message
    }

    pub(crate) fn request(self) -> RouteNetlinkMessage {
        let mut message = self.key();
        message.header.state = NeighbourState::Permanent;
        message.attributes.push(NeighbourAttribute::LinkLayerAddress(self.mac.into()));
        NewNeighbour(message)
    }

    /// `None` for an entry that is not permanent.
    fn decode(reply: RouteNetlinkMessage) -> Option<Self> {
        use NeighbourAttribute::{Destination, LinkLayerAddress};
        let NewNeighbour(entry) = reply else { return None };
        let (mut address, mut mac) = (None, None);
        for attribute in entry.attributes {
            match attribute {
                Destination(NeighbourAddress::Inet(ip)) => address = Some(ip.into()),
                Destination(NeighbourAddress::Inet6(ip)) => address = Some(ip.into()),
                LinkLayerAddress(bytes) => mac = bytes.try_into().ok(),
                _ => {}
            }
        }
        let neighbour = Self { link: entry.header.ifindex, address: address?, mac: mac? };
        (entry.header.state == NeighbourState::Permanent).then_some(neighbour)
    }
}

impl Namespace {
    pub(crate) fn add_neighbour(&self, entry: Neighbour) -> io::Result<()> {
        self.rtnl.change(entry.request(), NLM_F_CREATE | NLM_F_REPLACE)
    }

    pub(crate) fn delete_neighbour(&self, entry: Neighbour) -> io::Result<()> {
        self.rtnl.change(DelNeighbour(entry.key()), 0).ignore(ABSENT)
    }

    /// Drops the packets that wait for this address to answer ARP. Returns whether any had been sent.
    pub fn drop_waiting_packets(&self, link: u32, address: IpAddr) -> crate::Result<bool> {
        let entry = Neighbour { link, address, mac: [0; 6] };
        let action = format_args!("drop the packets that wait for {address}");
        let found = self.rtnl.get(GetNeighbour(entry.key())).none_on(ABSENT).context(action)?;
        let is_learnt = found.is_some_and(|reply| Neighbour::decode(reply).is_none());
        if is_learnt {
            self.delete_neighbour(entry).context(action)?;
        }
        Ok(is_learnt)
    }

    pub(crate) fn has_neighbour(&self, entry: Neighbour) -> io::Result<bool> {
        let reply = self.rtnl.get(GetNeighbour(entry.key())).none_on(ABSENT)?;
        Ok(reply.and_then(Neighbour::decode) == Some(entry))
    }

    pub(crate) fn permanent_neighbours(&self) -> io::Result<Vec<Neighbour>> {
        self.rtnl.dump(GetNeighbour(NeighbourMessage::default()), Neighbour::decode)
    }
}
