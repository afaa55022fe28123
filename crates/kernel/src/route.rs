//! Routes.
//!
//! A node that is a router may hold the whole internet's routes. So every list is narrowed, by the
//! kernel where it can, and otherwise before its entries are decoded.

use std::{
    fmt, io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnetwork::IpNetwork;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_REPLACE};
use netlink_packet_route::{
    AddressFamily::{self, Inet, Inet6},
    RouteNetlinkMessage::*,
    route::*,
};
use nix::{errno::Errno, libc};
use rtnetlink::RouteMessageBuilder;

use crate::{Namespace, Result, ResultExt, namespace::wait_until, netlink::*};

pub const MAIN_TABLE: u32 = libc::RT_TABLE_MAIN as u32;
/// The size of `rtmsg`, whose second byte is the length of the destination's prefix.
const RTMSG_LEN: usize = 12;

type RouteFilter<'a> = &'a dyn Fn(&Route) -> bool;

/// A unicast route through one link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    pub destination: IpNetwork,
    pub gateway: Option<IpAddr>,
    pub link: u32,
    pub metric: u32,
    /// `None` is added to the main table, and still counts if somebody moves it to another.
    pub table: Option<u32>,
}

impl Route {
    pub fn on_link(destination: IpNetwork, link: u32) -> Self {
        Self { destination, gateway: None, link, metric: 0, table: Some(MAIN_TABLE) }
    }

    /// Our routes have the protocol `static`, which is the builder's default.
    fn message(&self) -> io::Result<RouteMessage> {
        let route = RouteMessageBuilder::<IpAddr>::new()
            .output_interface(self.link)
            .priority(self.metric)
            .table_id(self.table.unwrap_or(MAIN_TABLE))
            .destination_prefix(self.destination.ip(), self.destination.prefix());
        let route = route.and_then(|route| match self.gateway {
            Some(gateway) => route.gateway(gateway),
            None => Ok(route.scope(RouteScope::Link)),
        });
        route.map(RouteMessageBuilder::build).map_err(io::Error::other)
    }

    /// The route as it is compared. One with no gateway does its work at any metric, and policy
    /// engines put theirs in the place of ours at a metric of their own.
    pub(crate) fn comparable(self) -> Self {
        if self.gateway.is_some() { self } else { Self { metric: 0, ..self } }
    }

    pub(crate) fn decode(message: &RouteMessage) -> Option<Self> {
        let header = &message.header;
        let mut destination = match header.address_family {
            Inet => IpAddr::from(Ipv4Addr::UNSPECIFIED),
            _ => IpAddr::from(Ipv6Addr::UNSPECIFIED),
        };
        let mut route =
            Self { table: Some(header.table.into()), ..Self::on_link(destination.into(), 0) };
        for attribute in &message.attributes {
            match attribute {
                RouteAttribute::Destination(address) => destination = ip(address)?,
                RouteAttribute::Gateway(address) => route.gateway = ip(address),
                RouteAttribute::Oif(link) => route.link = *link,
                RouteAttribute::Priority(metric) => route.metric = *metric,
                RouteAttribute::Table(table) => route.table = Some(*table),
                _ => {}
            }
        }
        route.destination = IpNetwork::new(destination, header.destination_prefix_length).ok()?;
        Some(route)
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "route {}", self.destination)?;
        if let Some(gateway) = self.gateway {
            write!(f, " via {gateway}")?;
        }
        match self.table {
            None | Some(MAIN_TABLE) => Ok(()),
            Some(table) => write!(f, " in table {table}"),
        }
    }
}

pub fn family(address: IpAddr) -> AddressFamily {
    if address.is_ipv4() { Inet } else { Inet6 }
}

pub fn ip(address: &RouteAddress) -> Option<IpAddr> {
    match *address {
        RouteAddress::Inet(address) => Some(address.into()),
        RouteAddress::Inet6(address) => Some(address.into()),
        _ => None,
    }
}

/// Asks for unicast routes. Not made by the builder, whose defaults would act as more filters.
pub fn query(family: AddressFamily, filters: &[RouteAttribute]) -> RouteMessage {
    let mut query = RouteMessage::default();
    query.header.address_family = family;
    query.header.kind = RouteType::Unicast;
    query.attributes = filters.into();
    query
}

/// The destination in an undecoded route. A default route has none.
pub fn raw_destination(payload: &[u8]) -> Option<IpNetwork> {
    let ([_, prefix, ..], attributes) = payload.split_first_chunk::<RTMSG_LEN>()?;
    IpNetwork::new(ip_from_bytes(attributes.attribute(libc::RTA_DST))?, *prefix).ok()
}

impl Namespace {
    /// The `wanted` unicast routes of every table.
    pub fn ipv4_routes(&self, wanted: impl Fn(&Route) -> bool) -> Result<Vec<Route>> {
        self.routes_where(query(Inet, &[]), &wanted).context("list routes")
    }

    pub fn ipv6_routes(&self, wanted: impl Fn(&Route) -> bool) -> Result<Vec<Route>> {
        self.routes_where(query(Inet6, &[]), &wanted).context("list IPv6 routes")
    }

    /// The main table's `wanted` IPv4 routes to a single address that is on the link itself.
    pub fn host_routes(&self, wanted: impl Fn(&Route) -> bool) -> Result<Vec<Route>> {
        self.main_routes(32, |route| {
            Route::decode(&route).filter(|route| route.gateway.is_none() && wanted(route))
        })
    }

    /// The links of the main table's best IPv4 default route, which has one for each next hop.
    pub fn default_links(&self) -> Result<Vec<u32>> {
        let defaults = self.main_routes(0, Some)?;
        let metric = |route: &&RouteMessage| Route::decode(route).map(|route| route.metric);
        let Some(best) = defaults.iter().min_by_key(metric) else { return Ok(Vec::new()) };
        let links = |attribute: &RouteAttribute| match attribute {
            RouteAttribute::Oif(link) => vec![*link],
            RouteAttribute::MultiPath(hops) => hops.iter().map(|hop| hop.interface_index).collect(),
            _ => Vec::new(),
        };
        Ok(best.attributes.iter().flat_map(links).collect())
    }

    /// The main table's IPv4 routes of this prefix length.
    fn main_routes<T>(
        &self,
        prefix: u8,
        keep: impl Fn(RouteMessage) -> Option<T>,
    ) -> Result<Vec<T>> {
        let query = query(Inet, &[RouteAttribute::Table(MAIN_TABLE)]);
        let has_prefix = |payload: &[u8]| payload.get(1) == Some(&prefix);
        self.dump_routes(query, &has_prefix, keep).context("list routes")
    }

    /// The default routes and those to the `wanted` destinations, of both families. Each comes with
    /// whether it has the protocol that ours have.
    pub(crate) fn routes_to(
        &self,
        wanted: &dyn Fn(IpNetwork) -> bool,
    ) -> io::Result<Vec<(Route, bool)>> {
        let is_wanted = |payload: &[u8]| raw_destination(payload).is_none_or(wanted);
        let keep = |route: RouteMessage| {
            Some((Route::decode(&route)?, route.header.protocol == RouteProtocol::Static))
        };
        let mut routes = self.dump_routes(query(Inet, &[]), &is_wanted, keep)?;
        routes.extend(self.dump_routes(query(Inet6, &[]), &is_wanted, keep)?);
        Ok(routes)
    }

    pub(crate) fn has_route(&self, wanted: &Route) -> io::Result<bool> {
        let mut query = query(family(wanted.destination.ip()), &[RouteAttribute::Oif(wanted.link)]);
        query.attributes.extend(wanted.table.map(RouteAttribute::Table));
        let is_wanted = |route: &Route| {
            let table = wanted.table.or(route.table);
            route.comparable() == Route { table, ..wanted.comparable() }
        };
        Ok(!self.routes_where(query, &is_wanted)?.is_empty())
    }

    /// Even with no duplicate detection, an IPv6 address receives nothing until a kernel worker has
    /// added its local route. No flag of the address shows that.
    pub(crate) fn await_local_routes(&self, link: u32, addresses: &[IpAddr]) -> io::Result<()> {
        for &address in addresses.iter().filter(|address| address.is_ipv6()) {
            let mut query = query(Inet6, &[RouteAttribute::Oif(link)]);
            query.header.kind = RouteType::Local;
            let is_wanted = |route: &Route| route.destination == address.into();
            wait_until(|| self.routes_where(query.clone(), &is_wanted).map(|it| !it.is_empty()))?;
        }
        Ok(())
    }

    fn routes_where(&self, query: RouteMessage, wanted: RouteFilter) -> io::Result<Vec<Route>> {
        self.dump_routes(query, DECODE_ALL, |route| Route::decode(&route).filter(wanted))
    }

    /// A table or a link that is not there has no routes.
    pub(crate) fn dump_routes<T>(
        &self,
        query: RouteMessage,
        prefilter: Prefilter,
        keep: impl Fn(RouteMessage) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        let routes = self.rtnl.fold(GetRoute(query), prefilter, |kept: &mut Vec<T>, reply| {
            if let NewRoute(route) = reply {
                kept.extend(keep(route));
            }
        });
        Ok(routes.none_on(&[Errno::ENODEV, Errno::ENOENT])?.unwrap_or_default())
    }

    pub(crate) fn add_route(&self, route: &Route) -> io::Result<()> {
        self.rtnl.create(NewRoute(route.message()?))
    }

    /// Takes the place of any route with the same destination, table and metric.
    pub fn replace_route(&self, route: &Route) -> Result<()> {
        let replace = |message| self.rtnl.change(NewRoute(message), NLM_F_CREATE | NLM_F_REPLACE);
        route.message().and_then(replace).context(format_args!("set up {route}"))
    }

    pub(crate) fn delete_route(&self, route: &Route) -> io::Result<()> {
        self.rtnl.change(DelRoute(route.message()?), 0).ignore(&[Errno::ESRCH, Errno::ENODEV])
    }

    /// The kernel gives each running link this route, whether or not it has an IPv6 address.
    pub fn delete_multicast_route(&self, link: u32) -> Result<()> {
        let route = RouteMessageBuilder::<Ipv6Addr>::new()
            .destination_prefix(Ipv6Addr::new(0xff00, 0, 0, 0, 0, 0, 0, 0), 8)
            .output_interface(link)
            .table_id(libc::RT_TABLE_LOCAL.into())
            .protocol(RouteProtocol::Kernel);
        self.rtnl.change(DelRoute(route.build()), 0).context("delete a multicast route")
    }
}
