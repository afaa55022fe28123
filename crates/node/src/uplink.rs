//! Finds the link that is a NIC.

use std::net::IpAddr;

use azcni_datapath::{Address, Link, LinkKind, MAIN_TABLE};
use azcni_ipam::{Mac, Nic};

use crate::{Error, Node, plan};

impl Node {
    pub(crate) fn uplink(&self, nic: &Nic, addresses: &[Address]) -> Result<Link, Error> {
        // Nearly always it is the link with the NIC's primary address, and no list is needed.
        let primary = nic.primary_address().map(IpAddr::from);
        if let Some(address) =
            addresses.iter().find(|address| Some(address.network.ip()) == primary)
            && let Some(link) = self.host.link(address.link)?
            && link.mac == Some(nic.mac.0)
            && link.master.is_none()
            && link.kind != LinkKind::Bridge
        {
            return Ok(link);
        }
        choose(&self.host.links()?, nic.mac).cloned().ok_or(Error::NoUplink(nic.mac))
    }

    /// The link that the `master` key names.
    pub(crate) fn master(&self, name: &str) -> Result<Link, Error> {
        let missing = || {
            azcni_config::Error::invalid(
                "master",
                name,
                "this node has no such link, so name a NIC's or leave it out",
            )
        };
        Ok(self.host.link_named(name)?.ok_or_else(missing)?)
    }

    /// The best guess at the NIC when addresses do not come from one.
    pub(crate) fn default_link(&self) -> Result<Option<Link>, Error> {
        let routes = self.host.ipv4_routes()?.into_iter();
        let defaults = routes.filter(|route| {
            route.destination == plan::EVERYWHERE && route.table == Some(MAIN_TABLE)
        });
        // A route with several next hops names no link.
        let best = defaults.filter(|route| route.link != 0).min_by_key(|route| route.metric);
        Ok(best.map(|route| self.host.link(route.link)).transpose()?.flatten())
    }
}

/// With accelerated networking, a virtual function has the NIC's MAC too and is enslaved to it.
/// A bridge that the NIC has joined, and a VLAN on top of it, also share that MAC.
fn choose(links: &[Link], mac: Mac) -> Option<&Link> {
    let is_bridge =
        |index| links.iter().any(|link| link.index == index && link.kind == LinkKind::Bridge);
    let same_mac =
        links.iter().filter(|link| link.mac == Some(mac.0) && link.kind != LinkKind::Bridge);
    let stacked = |link: &Link| {
        link.kind != LinkKind::Veth && link.peer.is_some() && link.peer_nsid.is_none()
    };
    same_mac
        .filter(|link| link.master.is_none_or(is_bridge))
        .min_by_key(|link| (stacked(link), link.master.is_some(), link.index))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAC: Mac = Mac([0x60, 0x45, 0xbd, 0, 0, 1]);

    fn link(index: u32, kind: LinkKind, master: Option<u32>) -> Link {
        Link { index, kind, master, mac: Some(MAC.0), ..Link::default() }
    }

    fn chosen(links: &[Link]) -> Option<u32> {
        choose(links, MAC).map(|link| link.index)
    }

    #[test]
    fn the_virtual_function_is_skipped_though_it_comes_first() {
        assert_eq!(
            chosen(&[link(2, LinkKind::Other, Some(3)), link(3, LinkKind::Other, None)]),
            Some(3)
        );
    }

    #[test]
    fn a_bridge_stands_for_its_uplink() {
        let links = [
            link(2, LinkKind::Other, Some(4)),
            link(3, LinkKind::Bridge, None),
            link(4, LinkKind::Other, Some(3)),
        ];
        assert_eq!(chosen(&links), Some(4));
    }

    #[test]
    fn a_vlan_on_the_nic_is_not_the_nic() {
        let vlan = Link { peer: Some(3), ..link(2, LinkKind::Other, None) };
        assert_eq!(chosen(&[vlan, link(3, LinkKind::Other, None)]), Some(3));
        assert_eq!(chosen(&[Link::default()]), None);
    }
}
