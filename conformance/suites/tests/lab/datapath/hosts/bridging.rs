//! The NIC's move under a bridge works, or is refused with its cause and leaves the node as it was.

use std::net::Ipv4Addr;

use azcni_lab::{Host, INTERNET, Lab, Node, eventually};
use serde_json::json;

use super::{add_tunnel, way_to};
use crate::cni::preflight::refuses;
use crate::datapath::bridge::BRIDGE;
use crate::harness::network::{Network, in_modes};

const BEHIND_THE_TUNNEL: Ipv4Addr = Ipv4Addr::new(100, 80, 0, 9);

/// ADD is refused for what `arrange` did, and works once `undo` has run.
#[track_caller]
fn is_refused_until(
    lab: &Lab,
    network: &Network,
    arrange: impl Fn(&Node),
    word: &str,
    undo: impl Fn(&Node),
) {
    let (node, peer) = (lab.node(1), lab.node(0));
    let pod = node.pod("web");
    arrange(&node);
    refuses(&node, &network.call("ADD", &pod), 102, word);
    network.del(&pod);
    assert!(peer.pings(node.address()) && node.pings(INTERNET));
    undo(&node);
    assert!(peer.pings(network.add(&pod)));
}

in_modes!(a_macvlan_on_the_nic_is_named: bridge, tunnel);
fn a_macvlan_on_the_nic_is_named(lab: &Lab, network: &Network) {
    for state in ["up", "down"] {
        let add = format!("link add link eth0 name mv0 {state} type macvlan mode bridge");
        is_refused_until(lab, network, |node| node.ip(&add), "mv0", |node| node.ip("link del mv0"));
    }
}

in_modes!(a_macvlan_in_another_namespace_is_found_before_any_address_moves: bridge);
fn a_macvlan_in_another_namespace_is_found_before_any_address_moves(lab: &Lab, network: &Network) {
    let arrange = |node: &Node| {
        node.ip("netns add other\nlink add link eth0 name mv0 netns other type macvlan");
    };
    let undo = |node: &Node| drop(node.run("ip -n other link del mv0"));
    is_refused_until(lab, network, arrange, "another namespace", undo);
}

in_modes!(a_route_through_a_nexthop_object_is_named: bridge);
fn a_route_through_a_nexthop_object_is_named(lab: &Lab, network: &Network) {
    for (nexthops, route, terse) in [
        ("id 7 via GATEWAY dev eth0", "10.77.0.0/16 nhid 7", false),
        ("id 7 via GATEWAY dev eth0", "10.77.0.0/16 nhid 7 table 9", true),
        ("id 6 via GATEWAY dev eth0\nnexthop add id 7 group 6", "10.77.0.0/16 nhid 7", false),
        ("id 7 via fe80::1 dev eth0", "fd00:7::/64 nhid 7", false),
    ] {
        let arrange = |node: &Node| {
            node.set_ipv4("nexthop_compat_mode", (!terse).into());
            let nexthops = nexthops.replace("GATEWAY", &node.nic().gateway().to_string());
            node.ip(&format!("nexthop add {nexthops}\nroute add {route}"));
        };
        is_refused_until(lab, network, arrange, "nexthop object 7", |node| {
            node.ip("nexthop del id 7")
        });
    }
}

in_modes!(routes_that_a_network_manager_made_for_its_address_move_with_it: bridge, tunnel);
fn routes_that_a_network_manager_made_for_its_address_move_with_it(lab: &Lab, network: &Network) {
    let peer = lab.node(0);
    for (address, subnet_route) in
        [("noprefixroute", "proto kernel metric 100"), ("metric 100", "")]
    {
        let node = lab.node(1);
        let (own, subnet, gateway) = (node.address(), node.nic().subnet, node.nic().gateway());
        node.ip(&format!(
            "address flush dev eth0 scope global\naddress add {own}/22 dev eth0 {address}"
        ));
        if !subnet_route.is_empty() {
            node.ip(&format!("route add {subnet} dev eth0 src {own} {subnet_route}"));
        }
        node.ip(&format!(
            "route add default via {gateway} proto dhcp src {own} metric 100
             address add fd00:1::7/64 dev eth0 nodad noprefixroute
             route add fd00:1::/64 dev eth0 proto kernel metric 100
             route add fd00:2::/64 via fd00:1::1 proto ra metric 100"
        ));
        let routes = |link: &str| {
            let listing = node.run("ip -4 route") + &node.run("ip -6 route show root fd00::/8");
            let through = listing.lines().filter(|line| line.contains(&format!("dev {link} ")));
            through.map(|line| line.replace(link, "LINK")).collect::<Vec<_>>()
        };
        let before = routes("eth0");
        let (_pod, address) = network.start(&node, "web");
        eventually("the bridge had the routes", || {
            before.iter().all(|route| routes(BRIDGE).contains(route))
        });
        assert_eq!((before.len(), routes("eth0").len()), (4, 0));
        assert!(peer.pings(address) && peer.pings(own) && node.pings(INTERNET));
    }
}

in_modes!(a_route_with_a_hop_on_another_link_keeps_both_hops: bridge);
fn a_route_with_a_hop_on_another_link_keeps_both_hops(lab: &Lab, network: &Network) {
    let node = lab.node(1);
    add_tunnel(&node);
    node.ip(&format!(
        "address add 100.80.0.1/24 dev vpn0
         route add 10.77.0.0/16 nexthop via {} dev eth0 nexthop via 100.80.0.2 dev vpn0",
        node.nic().gateway()
    ));
    network.start(&node, "web");
    let routes = node.list("route show 10.77.0.0/16");
    assert_eq!(routes.len(), 1, "{routes:?}");
    let hops = &routes[0]["nexthops"];
    assert_eq!([&hops[0]["dev"], &hops[1]["dev"]], [&json!(BRIDGE), &json!("vpn0")]);
}

fn route_behind_the_tunnel(node: &Node) {
    add_tunnel(node);
    node.ip("route add 100.80.0.0/24 dev vpn0 table 100");
}

in_modes!(a_rule_that_the_node_had_still_goes_before_the_main_table: bridge, tunnel);
fn a_rule_that_the_node_had_still_goes_before_the_main_table(lab: &Lab, network: &Network) {
    // Without a priority, the first rule gets 32765 and the second 32764.
    for rules in [
        "lookup 100",
        "lookup 99\nrule add lookup 100",
        "priority 32765 to 100.80.0.0/16 lookup 100",
    ] {
        let node = lab.node(1);
        route_behind_the_tunnel(&node);
        node.ip(&format!("rule add {rules}"));
        let check = network.add_and_check(&node.pod("web"));
        assert_eq!(way_to(&node, BEHIND_THE_TUNNEL), "vpn0", "{}", node.run("ip rule"));
        assert!(node.pings(INTERNET));
        check.run().silent();
    }
}

in_modes!(a_rule_that_comes_later_is_put_first_by_the_next_add_or_the_agent: bridge);
fn a_rule_that_comes_later_is_put_first_by_the_next_add_or_the_agent(lab: &Lab, network: &Network) {
    let node = lab.node(2);
    route_behind_the_tunnel(&node);
    let check = network.add_and_check(&node.pod("first"));
    let rules = node.run("ip rule").lines().count();
    node.ip("rule add priority 32765 lookup 100");
    check.run().error(101, &["rule 32765"]);
    network.start(&node, "second");
    assert_eq!(way_to(&node, BEHIND_THE_TUNNEL), "vpn0");

    let _agent = node.agent("--pool static").start();
    node.ip("rule del priority 32765 lookup 100\nrule add priority 32765 lookup 100");
    eventually("it came first", || way_to(&node, BEHIND_THE_TUNNEL) == "vpn0");
    eventually("its old place was given up", || node.run("ip rule").lines().count() == rules + 1);
}

in_modes!(the_rule_that_an_earlier_release_put_before_the_nodes_own_is_removed: bridge);
fn the_rule_that_an_earlier_release_put_before_the_nodes_own_is_removed(
    lab: &Lab,
    network: &Network,
) {
    let node = lab.node(2);
    route_behind_the_tunnel(&node);
    node.ip("rule add lookup 100");
    network.start(&node, "old");
    node.ip("rule del priority 32765 lookup main
             rule add priority 32764 lookup main suppress_ifgroup 6388324 protocol kernel");
    assert_eq!(way_to(&node, BEHIND_THE_TUNNEL), BRIDGE);
    network.start(&node, "new");
    assert_eq!(way_to(&node, BEHIND_THE_TUNNEL), "vpn0");
}
