//! Finds the routes, policy rules and set elements that a dead pod has left on a node.

use std::net::{IpAddr, Ipv4Addr};

use serde_json::Value;

use crate::host::Host;
use crate::json::{items, text};
use crate::node::Node;

/// What the kernel may know a live pod by.
pub struct LivePod<'a> {
    pub addresses: Vec<IpAddr>,
    pub host_link: &'a Value,
}

impl LivePod<'_> {
    fn is_named_by(&self, word: &str) -> bool {
        self.host_link["ifname"] == word
            || word.parse::<u64>().is_ok_and(|index| self.host_link["ifindex"] == index)
            || word.parse().is_ok_and(|address| self.addresses.contains(&address))
    }
}

/// Describes each route, policy rule and set element on the node that belongs to none of `live`.
pub fn find(node: &Node, routes: &[Value], live: &[LivePod]) -> Vec<String> {
    let (vnet, own) = (node.azure.cloud.vnet(), node.vm().nics);
    let could_be_a_pods = |address: Ipv4Addr| {
        let is_spare = own.iter().any(|nic| nic.secondaries.contains(&address));
        is_spare
            || own.iter().any(|nic| nic.subnet.contains(address) && address > nic.gateway())
                && !vnet.nics().any(|nic| nic.addresses().any(|taken| taken == address))
    };
    let is_dead = |word: &str| {
        word.parse().is_ok_and(could_be_a_pods) && !live.iter().any(|pod| pod.is_named_by(word))
    };
    let mut faults = Vec::new();
    for route in routes.iter().filter(|route| route["type"].is_null()) {
        let to = text(&route["dst"]);
        let is_dead_ipv6 = to.parse::<IpAddr>().is_ok_and(|address| address.is_ipv6())
            && route["gateway"].is_null()
            && !live.iter().any(|pod| pod.is_named_by(to));
        if is_dead(to) || is_dead_ipv6 {
            faults.push(format!("no live pod has the route {route}"));
        }
    }
    for rule in node.list("-4 rule show") {
        let names = |end, length| rule[length].is_null() && is_dead(text(&rule[end]));
        if names("src", "srclen") || names("dst", "dstlen") {
            faults.push(format!("no live pod has the rule {rule}"));
        }
    }
    faults.extend(element_faults(node, live, is_dead));
    faults
}

/// Describes each element of the policy engine's table that belongs to none of `live`. It suits a
/// node whose policies select no other node's pod that has an address in this node's subnets.
pub fn in_policy_table(node: &Node, live: &[LivePod]) -> Vec<String> {
    let ruleset: Value = serde_json::from_str(&node.run("nft -j list ruleset")).unwrap();
    let sets = items(&ruleset["nftables"]).flat_map(|object| [&object["set"], &object["map"]]);
    let nics = node.vm().nics;
    let is_here = |word: &String| {
        word.parse().is_ok_and(|address| nics.iter().any(|nic| nic.subnet.contains(address)))
    };
    let mut faults = Vec::new();
    for set in sets.filter(|set| set["table"] == "azcni-policy") {
        let (name, count) = (text(&set["name"]), items(&set["elem"]).count());
        // `nft` prints the links of a pair in another byte order, so these are only counted.
        if name == "hairpin" && count > live.len() {
            faults.push(format!("{} live pods have {count} elements of hairpin", live.len()));
        }
        for element in items(&set["elem"]) {
            let words = words(element);
            let is_per_pod = ["ingress", "egress"].contains(&name)
                || name.starts_with("pods_") && words.iter().any(is_here);
            if is_per_pod && !words.iter().any(|it| live.iter().any(|pod| pod.is_named_by(it))) {
                faults.push(format!("no live pod has the element {element} of {name}"));
            }
        }
    }
    faults
}

fn element_faults(node: &Node, live: &[LivePod], is_dead: impl Fn(&str) -> bool) -> Vec<String> {
    let ruleset: Value = serde_json::from_str(&node.run("nft -j list ruleset")).unwrap();
    let sets = items(&ruleset["nftables"]).flat_map(|object| [&object["set"], &object["map"]]);
    let (mut faults, mut ports, mut macs) = (Vec::new(), 0, 0);
    // The guard's count of refusals decides nothing, and expires by itself.
    for set in sets.filter(|set| set["table"] == "azcni" && set["name"] != "refused") {
        let name = text(&set["name"]);
        let (is_ports, is_macs) = (name == "ports", name.starts_with("macs_"));
        let is_per_pod =
            is_ports || is_macs || ["unmasqueraded", "metadata_allowed"].contains(&name);
        for element in items(&set["elem"]) {
            ports += usize::from(is_ports);
            macs += usize::from(is_macs);
            let words = words(element);
            let has_owner = words.iter().any(|word| live.iter().any(|pod| pod.is_named_by(word)));
            if words.iter().any(|word| is_dead(word)) || is_per_pod && !has_owner {
                faults.push(format!("no live pod has the element {element} of {name}"));
            }
        }
    }
    let bridged = live.iter().filter(|pod| pod.host_link["master"].is_string()).count();
    if (ports, macs) != (bridged, bridged) {
        faults.push(format!("{bridged} bridged pods have {ports} ports and {macs} MAC entries"));
    }
    faults
}

/// The single values in an element. A prefix or a range is configuration, and names no pod.
fn words(value: &Value) -> Vec<String> {
    match value {
        Value::Array(parts) => parts.iter().flat_map(words).collect(),
        Value::Object(keys) if keys.contains_key("prefix") || keys.contains_key("range") => vec![],
        Value::Object(keys) => keys.values().flat_map(words).collect(),
        Value::String(word) => vec![word.clone()],
        other => vec![other.to_string()],
    }
}
