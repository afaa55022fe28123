//! For the fuzz targets: the decoders of the kernel's replies, with no socket.

use netlink_packet_route::RouteNetlinkMessage;

use crate::{Address, Link, PolicyRule, Route, conntrack, monitor::EventFilter, netlink};
pub use crate::{
    nft::elements::{decode as decode_element, decode_count},
    route::raw_destination,
};

#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    Link(Link),
    Address(Address),
    Route(Route),
    Rule(PolicyRule),
}

/// One entry for each message of the datagram.
pub fn replies(datagram: &[u8]) -> Vec<Option<Reply>> {
    netlink::messages(datagram).map(reply).collect()
}

fn reply(message: netlink::RawMessage) -> Option<Reply> {
    match netlink::decode::<RouteNetlinkMessage>(message)? {
        RouteNetlinkMessage::NewLink(link) => Some(Reply::Link(Link::decode(link))),
        RouteNetlinkMessage::NewAddress(address) => Address::decode(&address).map(Reply::Address),
        RouteNetlinkMessage::NewRoute(route) => Route::decode(&route).map(Reply::Route),
        RouteNetlinkMessage::NewRule(rule) => Some(Reply::Rule(PolicyRule::decode(&rule))),
        _ => None,
    }
}

/// Whether the datagram, as an event, would make the agent take a snapshot.
pub fn is_noticed(datagram: &[u8], filter: &EventFilter) -> bool {
    netlink::messages(datagram).any(|event| filter.matches(event))
}

/// The attributes by which a tracked connection is deleted.
pub fn key_of_flow(flow: &[u8]) -> Option<Vec<u8>> {
    Some(conntrack::key_of(flow)?.iter().flat_map(|it| it.encoded()).copied().collect())
}
