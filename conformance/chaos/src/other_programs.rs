//! The node's other programs. Their rules, routes and flows change while azcni works, and azcni must
//! harm none of them.

use azcni_lab::{BackgroundLoad, Host, Node, ROUTE_LINK};
use serde_json::Value;

use crate::layout::Layout;

const ROUTES: usize = 100;
const ADDRESSES: usize = 20;
/// A policy engine's rule comes before azcni's, and a VPN's after them.
const ENGINE_RULE: u64 = 100;
const VPN_RULE: u64 = 5270;
const VPN_TABLE: &str = "52";

/// The whole table of a service proxy, which it rewrites at each change.
/// It leaves the calls to the emulator untracked, or thousands of them would lie in conntrack's table.
pub(super) fn proxy_table(services: usize) -> String {
    let service = |n| format!("ip daddr 100.64.0.{n} udp dport 53 dnat to 172.16.0.{n}\n");
    let services: String = (1..=services).map(service).collect();
    format!(
        "table ip proxy
        delete table ip proxy
        table ip proxy {{
            chain services {{
                {services}
            }}
            chain raw {{ type filter hook output priority raw; oif lo meta l4proto tcp notrack; }}
            chain prerouting {{ type nat hook prerouting priority -100; jump services; }}
            chain output {{ type nat hook output priority -100; jump services; }}
            chain forward {{ type filter hook forward priority 0; ct state invalid drop; }}
        }}\n"
    )
}

/// Starts the other programs of a node that has just booted.
pub(super) fn start(node: &Node, layout: Layout, flows: usize) {
    // Two calls of `ptp` that turn it on together can leave every link without it. See docs/plugin.md.
    if layout.ptp {
        node.set_ipv4("ip_forward", 1);
    }
    node.add_background_load(BackgroundLoad { flows, routes: ROUTES, addresses: ADDRESSES });
    node.ip(&format!(
        "route add 192.168.0.0/16 dev {ROUTE_LINK} table {VPN_TABLE}
         rule add priority {ENGINE_RULE} fwmark 0x200/0xf00 lookup {VPN_TABLE}
         rule add priority {VPN_RULE} lookup {VPN_TABLE}"
    ));
    node.feed("nft -f -", &proxy_table(1));
}

/// Empties the ruleset as a firewall's reload does. The proxy has its own table back at once.
pub(super) fn flush_ruleset(node: &Node) {
    node.feed("nft -f -", &format!("flush ruleset\n{}", proxy_table(1)));
}

pub(super) fn owns_rule(priority: u64) -> bool {
    [ENGINE_RULE, VPN_RULE].contains(&priority)
}

/// That includes the routes of `ptp`, which nothing would put back.
pub(super) fn owns_route(route: &Value) -> bool {
    route["dev"].as_str().is_some_and(|link| link == ROUTE_LINK || link.starts_with("veth"))
}

/// What the other programs have lost. No fault of the run takes any of it.
pub(super) fn losses(node: &Node, flows: usize) -> Vec<String> {
    let (present, rules) = (node.background_load(), node.list("-4 rule show"));
    let has_rule = |priority| rules.iter().any(|rule| rule["priority"] == priority);
    let things = [
        ("flows", present.flows >= flows),
        ("routes", present.routes == ROUTES),
        ("addresses", present.addresses == ADDRESSES),
        ("policy rules", has_rule(ENGINE_RULE) && has_rule(VPN_RULE)),
        ("nftables rules", node.try_run("nft list chain ip proxy services", "").status.success()),
    ];
    let lost = things.into_iter().filter(|(_, is_whole)| !is_whole);
    lost.map(|(what, _)| format!("another program has lost {what}")).collect()
}

pub(super) fn churn(verb: &str) -> String {
    let peer = |n| {
        format!(
            "route {verb} 192.168.1.{n} dev {ROUTE_LINK} table {VPN_TABLE}
             rule {verb} priority {VPN_RULE} to 192.168.1.{n} lookup {VPN_TABLE}\n"
        )
    };
    (1..=20).map(peer).collect()
}
