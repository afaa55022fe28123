//! Saves a link's addresses and routes, so that they can be put back or copied to another link.
//!
//! They stay whole netlink messages, since they are the host's own and may have attributes that
//! [`Route`] does not model. Renaming a link and moving a NIC under a bridge both need this.

use std::{io, net::IpAddr};

use netlink_packet_core::{NLM_F_ACK, NLM_F_APPEND, NLM_F_CREATE, NLM_F_REPLACE};
use netlink_packet_route::{
    AddressFamily::{self, Inet, Inet6},
    RouteNetlinkMessage::*,
    address::*,
    route::*,
};
use nix::errno::Errno;
use rtnetlink::LinkUnspec;

use crate::{Link, Namespace, Neighbour, Result, ResultExt, Route, netlink::DECODE_ALL, route};

/// A link's addresses and routes, in a form and an order in which they can be added again.
pub struct Addressing {
    pub link: u32,
    pub addresses: Vec<AddressMessage>,
    pub routes: Vec<RouteMessage>,
}

/// Each link makes an IPv6 link-local address for itself, and checks that one for duplicates.
fn is_automatic_address(AddressMessage { header, .. }: &AddressMessage) -> bool {
    header.family == Inet6
        && header.scope == AddressScope::Link
        && !header.flags.contains(AddressHeaderFlags::Nodad)
}

/// Each link gets IPv6's link-local and multicast routes for itself. Other routes that are marked
/// as the kernel's do not count, since NetworkManager marks its own so.
fn is_automatic_route(route: &RouteMessage) -> bool {
    let destination = Route::decode(route).map(|route| route.destination.ip());
    let Some(IpAddr::V6(ip)) = destination else { return false };
    (ip.is_unicast_link_local() || ip.is_multicast())
        && route.header.protocol != RouteProtocol::Static
}

/// Drops the attributes and flags that report a state, which the kernel refuses in a request.
fn into_request(mut route: RouteMessage) -> RouteMessage {
    route.attributes.retain(|attribute| !matches!(attribute, RouteAttribute::CacheInfo(_)));
    route.header.flags &= RouteFlags::Onlink;
    for attribute in &mut route.attributes {
        if let RouteAttribute::MultiPath(hops) = attribute {
            hops.iter_mut().for_each(|hop| hop.flags &= RouteNextHopFlags::Onlink);
        }
    }
    route
}

impl Namespace {
    pub(crate) fn save_addressing(&self, link: u32) -> io::Result<Addressing> {
        let addresses = self.rtnl.dump(GetAddress(AddressMessage::default()), |reply| {
            let NewAddress(address) = reply else { return None };
            (address.header.index == link && !is_automatic_address(&address)).then_some(address)
        })?;
        let routes = [self.save_routes(Inet, link)?, self.save_routes(Inet6, link)?].concat();
        Ok(Addressing { link, addresses, routes })
    }

    fn save_routes(&self, family: AddressFamily, link: u32) -> io::Result<Vec<RouteMessage>> {
        use RouteAttribute::{Gateway, MultiPath, Oif};
        let keep = |route: RouteMessage| {
            let is_wanted = route.header.address_family == family && !is_automatic_route(&route);
            is_wanted.then(|| into_request(route))
        };
        let mut routes = self.dump_routes(route::query(family, &[Oif(link)]), DECODE_ALL, keep)?;
        // A gateway must be reachable before a route can go through it.
        routes.sort_by_key(|route| {
            route.attributes.iter().any(|it| matches!(it, Gateway(_) | MultiPath(_)))
        });
        Ok(routes)
    }

    pub(crate) fn restore_address(&self, address: AddressMessage) -> io::Result<()> {
        self.rtnl.create(NewAddress(address)).ignore(&[Errno::EEXIST])
    }

    /// Adds a saved route behind those that rank the same, unless it is there.
    pub(crate) fn restore_route(&self, route: RouteMessage) -> io::Result<()> {
        self.rtnl.change(NewRoute(route), NLM_F_CREATE | NLM_F_APPEND).ignore(&[Errno::EEXIST])
    }

    /// Keeps the link's routes. A link that is gone is no error.
    pub fn rename_link(&self, link: &Link, name: &str) -> Result<()> {
        let change = LinkUnspec::new_with_index(link.index).name(name);
        let mut renamed = self.rtnl.change(SetLink(change.build()), 0);
        if renamed.failed_with(&[Errno::EBUSY]) {
            renamed = self.rename_while_down(link.index, name);
        }
        let action = format_args!("rename link {} to {name}", link.name);
        renamed.ignore(&[Errno::ENODEV]).context(action)
    }

    /// Before Linux 6.2 a link must be down to be renamed. Going down drops its routes, its IPv6
    /// addresses and its permanent neighbour entries, one of which may be what cuts its pod off.
    ///
    /// All steps are one system call, so a process that is killed or stopped cannot leave the link
    /// down. The kernel goes on after a step has failed, so one failure does not cost the pod the rest.
    fn rename_while_down(&self, index: u32, name: &str) -> io::Result<()> {
        let Addressing { addresses, routes, .. } = self.save_addressing(index)?;
        let neighbours = self.permanent_neighbours()?.into_iter().filter(|it| it.link == index);
        let link = || LinkUnspec::new_with_index(index);
        let changes = [link().down(), link().name(name), link().up()];
        let entries =
            addresses.into_iter().map(NewAddress).chain(neighbours.map(Neighbour::request));
        let steps = (changes.into_iter().map(|change| (SetLink(change.build()), 0)))
            .chain(entries.map(|entry| (entry, NLM_F_CREATE | NLM_F_REPLACE)))
            .chain(
                routes.iter().map(|route| (NewRoute(route.clone()), NLM_F_CREATE | NLM_F_APPEND)),
            );
        let renamed =
            self.rtnl.batch(steps.map(|(step, flags)| (step, NLM_F_ACK | flags)).collect());
        if !renamed.failed_with(&[Errno::EEXIST]) {
            return renamed;
        }
        // A route that came back with its address hides how the others fared. Or the name is taken.
        routes.into_iter().try_for_each(|route| self.restore_route(route))?;
        let has_name = self.link(index).is_ok_and(|link| link.is_some_and(|it| it.name == name));
        if has_name { Ok(()) } else { renamed }
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        Address, Neighbour, Object, Route,
        test_namespace::{in_own_namespace, sh},
    };

    /// Only an older kernel needs this path, so here it is called directly.
    #[test]
    fn a_link_renamed_while_down_comes_back_up_with_all_that_it_had() {
        in_own_namespace(|host| {
            sh("ip link add old up type veth peer name other && ip link set other up");
            let link = host.link_named("old").unwrap().unwrap();
            let (index, pod) = (link.index, "fd00::5".parse().unwrap());
            let objects = [
                Object::Route(Route::on_link("10.0.0.5/32".parse().unwrap(), index)),
                Object::Address(Address { link: index, network: "10.1.0.1/24".parse().unwrap() }),
                Object::Address(Address { link: index, network: "fe80::1/64".parse().unwrap() }),
                Object::Neighbour(Neighbour { link: index, address: pod, mac: [2; 6] }),
            ];
            host.complete(&objects).unwrap();

            for (name, is_free, then) in [("other", false, "old"), ("new", true, "new")] {
                let outcome = host.rename_while_down(link.index, name);

                assert_eq!(outcome.is_ok(), is_free, "{outcome:?}");
                let renamed = host.link(link.index).unwrap().unwrap();
                assert_eq!((&*renamed.name, renamed.up), (then, true));
                assert_eq!(host.missing(&objects).unwrap(), [&objects[0]; 0]);
            }
        });
    }
}
