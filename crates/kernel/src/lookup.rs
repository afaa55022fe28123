//! Asks the kernel where a packet would go, which only it can say once others have policy rules.

use std::net::{IpAddr, Ipv4Addr};

use ipnetwork::IpNetwork;
use netlink_packet_route::{RouteNetlinkMessage::*, route::*};
use nix::errno::Errno;

use crate::{
    Namespace, Result, ResultExt,
    route::{family, ip},
};

/// What the kernel answers for no route, and for routes and rules that discard.
const NO_ROUTE: [Errno; 4] =
    [Errno::ENETUNREACH, Errno::EHOSTUNREACH, Errno::EINVAL, Errno::EACCES];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NextHop {
    pub link: u32,
    pub gateway: Option<IpAddr>,
    /// The table that had the route.
    pub table: u32,
    /// Whether the destination is this namespace itself.
    pub is_local: bool,
    /// That of the route itself, if the lookup asked for `FibMatch`.
    prefix: u8,
    source: Option<IpAddr>,
}

impl Namespace {
    /// The next hop of a connection made from here, or `None` if it would find no route.
    ///
    /// As `connect` does, it asks twice: the first answer gives the source address, and a policy
    /// rule for that source can change the second.
    pub fn route_to(&self, destination: IpAddr) -> Result<Option<NextHop>> {
        let look_up = |source| self.look_up(destination, source, RouteFlags::empty());
        match look_up(None)? {
            Some(NextHop { source: Some(source), .. }) => look_up(Some(source)),
            first => Ok(first),
        }
    }

    /// The link that has this address, if the namespace takes it for its own. Unlike a list, this
    /// costs the same under IPVS, where the host has an address for each Service.
    pub fn link_with_address(&self, address: Ipv4Addr) -> Result<Option<u32>> {
        // Without the flag, the answer is the loopback link, which such packets go by.
        let found = self.look_up(address.into(), None, RouteFlags::FibMatch)?;
        Ok(found.filter(|hop| hop.is_local).map(|hop| hop.link))
    }

    /// Whether a route for this address alone leads into another namespace, even a dying one.
    pub fn routes_to_a_pod(&self, address: Ipv4Addr) -> Result<bool> {
        let found = self.look_up(address.into(), None, RouteFlags::FibMatch)?;
        let Some(NextHop { link, prefix: 32, gateway: None, is_local: false, .. }) = found else {
            return Ok(false);
        };
        Ok(self.link(link)?.is_some_and(|link| link.has_peer_namespace()))
    }

    fn look_up(
        &self,
        destination: IpAddr,
        source: Option<IpAddr>,
        flags: RouteFlags,
    ) -> Result<Option<NextHop>> {
        let full_length = IpNetwork::from(destination).prefix();
        let mut query = RouteMessage::default();
        query.header.address_family = family(destination);
        query.header.destination_prefix_length = full_length;
        query.header.source_prefix_length = source.map_or(0, |_| full_length);
        query.header.flags = flags;
        // IPv6 refuses the flag, and names the table without it.
        query.header.flags.set(RouteFlags::LookupTable, destination.is_ipv4());
        query.attributes.push(RouteAttribute::Destination(destination.into()));
        query.attributes.extend(source.map(|source| RouteAttribute::Source(source.into())));
        let reply = self.rtnl.get(GetRoute(query)).none_on(&NO_ROUTE);
        let reply = reply.context(format_args!("look up the route to {destination}"))?;
        let Some(NewRoute(route)) = reply else { return Ok(None) };
        let mut hop = NextHop {
            is_local: route.header.kind == RouteType::Local,
            prefix: route.header.destination_prefix_length,
            ..NextHop::default()
        };
        for attribute in &route.attributes {
            match attribute {
                RouteAttribute::Oif(link) => hop.link = *link,
                RouteAttribute::Gateway(address) => hop.gateway = ip(address),
                RouteAttribute::Table(table) => hop.table = *table,
                RouteAttribute::PrefSource(address) => hop.source = ip(address),
                _ => {}
            }
        }
        Ok(Some(hop))
    }
}
