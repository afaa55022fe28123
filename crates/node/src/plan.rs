//! Turns an attachment into the kernel objects that should exist for it. Pure: ADD applies the
//! list and CHECK compares it, so the two cannot drift apart.
//!
//! The layout is that of Azure CNI v1's transparent mode, which policy engines rely on.

use std::net::{IpAddr, Ipv4Addr};

use azcni_datapath::{Address, Link, Object, Route};
use azcni_ledger::{Attachment, Wiring, marks};
use ipnetwork::{IpNetwork, Ipv4Network};

/// No link has this address: a permanent neighbour entry makes the host's end stand for it.
pub const GATEWAY: IpAddr = IpAddr::V4(Ipv4Addr::new(169, 254, 1, 1));
pub const EVERYWHERE: IpNetwork =
    IpNetwork::V4(Ipv4Network::new_checked(Ipv4Addr::UNSPECIFIED, 0).unwrap());
pub const HOST_MAC: [u8; 6] = [0xaa; 6];

/// A pod's later interfaces each get the routing table of this number plus their rank.
const POD_TABLES: u32 = 1000;

/// Each list is in the order to apply it, and the host's goes first: its altname and route are
/// what the kernel refuses if the address is on another pod.
#[derive(Debug, PartialEq, Eq)]
pub struct Plan {
    pub host: Vec<Object>,
    pub pod: Vec<Object>,
}

pub fn attachment(attachment: &Attachment, wiring: &Wiring, host_link: &Link) -> Plan {
    Plan {
        host: host_side(attachment, wiring, host_link),
        pod: pod_side(attachment, wiring, host_link.peer.unwrap_or_default()),
    }
}

/// What every pod needs of the node.
pub fn node(uplink: Option<&Link>) -> Vec<Object> {
    let forwarding = uplink.map(|link| sysctl(format!("ipv4/conf/{}/forwarding", link.name), "1"));
    [sysctl("ipv4/ip_forward".into(), "1")].into_iter().chain(forwarding).collect()
}

fn host_side(attachment: &Attachment, wiring: &Wiring, host_link: &Link) -> Vec<Object> {
    let (link, name) = (host_link.index, &host_link.name);
    let mut objects = vec![Object::Alias { link, text: marks::alias(attachment, wiring) }];
    objects.extend(
        attachment.ips().map(|address| Object::Altname { link, name: marks::altname(address) }),
    );
    objects.extend([
        Object::Mac { link, mac: HOST_MAC },
        Object::Up { link },
        sysctl(format!("ipv4/conf/{name}/forwarding"), "1"),
        // A later plugin that changes the pod's MAC makes the kernel drop the pod's permanent
        // neighbour entry. Proxy ARP then stands in, and must not dawdle.
        sysctl(format!("ipv4/conf/{name}/proxy_arp"), "1"),
        sysctl(format!("ipv4/neigh/{name}/proxy_delay"), "0"),
        // Or a pod could make itself the node's IPv6 router.
        sysctl(format!("ipv6/conf/{name}/accept_ra"), "0"),
    ]);
    objects.extend(
        attachment.ips().map(|address| Object::Route(Route::on_link(address.into(), link))),
    );
    objects
}

pub(crate) fn pod_side(attachment: &Attachment, wiring: &Wiring, link: u32) -> Vec<Object> {
    let metric = wiring.rank.into();
    let route = |destination, gateway, table| {
        Object::Route(Route { destination, gateway, link, metric, table })
    };
    let mut objects = vec![Object::Up { link }];
    objects.extend(
        attachment.addresses.iter().map(|&network| Object::Address(Address { link, network })),
    );
    objects.extend([
        Object::Neighbour { link, address: GATEWAY, mac: HOST_MAC },
        route(GATEWAY.into(), None, None),
    ]);
    objects.extend(destinations(wiring).map(|destination| route(destination, Some(GATEWAY), None)));
    if wiring.rank > 0 {
        // Replies must leave by the link that the host routes the address to, or strict
        // reverse-path filtering drops them.
        let table = POD_TABLES + metric;
        objects.push(route(EVERYWHERE, Some(GATEWAY), Some(table)));
        objects.extend(attachment.ips().map(|source| Object::SourceRule { source, table }));
    }
    objects
}

/// What the pod reaches through [`GATEWAY`].
pub fn destinations(wiring: &Wiring) -> impl Iterator<Item = IpNetwork> + '_ {
    [EVERYWHERE].into_iter().chain(wiring.routes.iter().copied())
}

/// A metric at which a new interface's routes yield to those that the pod has.
pub fn rank(routes: &[Route]) -> u16 {
    let collides = |route: &&Route| [EVERYWHERE, GATEWAY.into()].contains(&route.destination);
    let highest = routes.iter().filter(collides).map(|route| route.metric).max();
    highest.map_or(0, |metric| u16::try_from(metric).unwrap_or(u16::MAX).saturating_add(1))
}

fn sysctl(key: String, value: &'static str) -> Object {
    Object::Sysctl { key, value }
}

#[cfg(test)]
mod tests {
    use azcni_ipam::Moment;
    use azcni_ledger::AttachmentId;

    use super::*;

    fn pod_objects(rank: u16) -> Vec<String> {
        let mut attachment =
            Attachment::new(AttachmentId::new("azure", "c", "eth0"), None, Moment(0));
        attachment.addresses.push("10.0.0.5/24".parse().unwrap());
        pod_side(&attachment, &Wiring { rank, ..Wiring::default() }, 2)
            .iter()
            .map(Object::to_string)
            .collect()
    }

    #[test]
    fn only_a_later_interface_gets_a_table_of_its_own() {
        let (first, second) = (pod_objects(0), pod_objects(1));
        assert_eq!(second[..first.len()], first);
        assert_eq!(
            second[first.len()..],
            ["route 0.0.0.0/0 via 169.254.1.1 in table 1001", "rule from 10.0.0.5 lookup 1001"]
        );
    }

    #[test]
    fn a_new_interface_never_outranks_a_default_route_that_the_pod_has() {
        let route = |destination: &str, metric| Route {
            metric,
            ..Route::on_link(destination.parse().unwrap(), 2)
        };
        assert_eq!(rank(&[route("192.168.0.0/24", 0)]), 0);
        assert_eq!(rank(&[route("0.0.0.0/0", 0)]), 1);
        assert_eq!(rank(&[route("0.0.0.0/0", 100), route("169.254.1.1/32", 1)]), 101);
    }
}
