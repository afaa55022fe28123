//! What all pods need of the node: forwarding, its bridges, source routing and the tables.

use azcni_ipam::gateway_of;
use azcni_kernel::{
    Address, FORWARDING, LinkSetting, MAIN_TABLE, Object, PolicyRule, Route,
    nft::{Family, Table},
};
use azcni_ledger::marks;

use super::{
    bridge_table, inet_table,
    input::{NIC_TABLES, Plan, Uplink},
    pod::{BY_SOURCE, EVERYWHERE, sysctl},
    rules::{NIC_MARK, OUR_MARK},
    source_table,
};

/// Before the rules of network managers and VPNs, whose tables know nothing of pods. Programs that
/// mean to intercept pods' traffic, such as policy engines' proxies, have lower numbers.
pub const LOCAL_PODS: u32 = 1000;
/// Azure drops a packet whose source is not on the NIC that it leaves by. So after local pods, a
/// packet goes by the NIC that its connection came in by, or else by the NIC of its source.
const BY_CONNECTION: u32 = BY_SOURCE - 1;
/// Just before the main table's own rule. These stand in for that one, so every other goes first.
const AROUND_BRIDGED_NICS: u32 = 32765;
/// The link group of all links that nobody has given one.
const DEFAULT_GROUP: u32 = 0;

impl Plan<'_> {
    /// In the order to install them: first those that a kernel is most likely to refuse.
    ///
    /// `has_ip6_table` keeps that table once the last IPv6 pod has gone, since DEL changes no rule.
    pub fn tables(&self, has_ip6_table: bool) -> Vec<Table> {
        let checks_ipv6 = has_ip6_table || self.has_ipv6();
        let mut tables = Vec::from_iter(bridge_table::table(self));
        if checks_ipv6 {
            tables.push(source_table::table(self, Family::Ip6));
        }
        tables.push(source_table::table(self, Family::Ip));
        tables.push(inet_table::table(self, checks_ipv6));
        tables
    }

    pub fn node_objects(&self) -> Vec<Object> {
        // A redirect would turn a bridged pod away from the host, and use up the ICMP allowance of
        // a peer that is about to be told of an idle address. Azure has no better next hop to offer.
        let mut objects =
            vec![sysctl(FORWARDING, "1"), sysctl("ipv4/conf/all/send_redirects", "0")];
        if self.has_ipv6() {
            objects.push(sysctl("ipv6/conf/all/forwarding", "1"));
        }
        for uplink in &self.uplinks {
            objects.push(sysctl(format!("ipv4/conf/{}/forwarding", uplink.routed().name), "1"));
            objects.push(sysctl(format!("ipv4/conf/{}/send_redirects", uplink.routed().name), "0"));
            objects.extend(self.bridge_objects(uplink));
        }
        objects.extend(self.local_pod_rules().map(Object::Rule));
        if self.has_several_nics() {
            objects.extend(self.source_routing());
        }
        if let Some(primary) = self.uplinks.first().filter(|primary| primary.address.is_some())
            && self.bridged().next().is_some()
        {
            // A DHCP client puts its routes back on the NIC, where ARP replies no longer arrive.
            // These pass over any such route, and fall back on the gateway.
            objects.extend(own_table(primary));
            let rule = PolicyRule { priority: AROUND_BRIDGED_NICS, ..PolicyRule::default() };
            let main = PolicyRule {
                table: MAIN_TABLE,
                skip_group: Some(marks::BRIDGED_NIC_GROUP),
                ..rule
            };
            let fallback = PolicyRule { table: primary.table(), ..rule };
            objects.push(Object::LastRules(vec![main, fallback]));
        }
        objects
    }

    fn bridge_objects(&self, uplink: &Uplink) -> Vec<Object> {
        let Some(bridge) = uplink.bridge.as_ref().filter(|_| self.is_bridged(uplink)) else {
            return Vec::new();
        };
        let of_bridge = [
            LinkSetting::Up(true),
            LinkSetting::Mac(uplink.mac.0),
            LinkSetting::Mtu(uplink.link.mtu),
            LinkSetting::Filtering,
        ];
        let of_nic = [
            LinkSetting::Up(true),
            // A NodePort's packet for another node's pod leaves by the port that it came in by.
            LinkSetting::Hairpin(!self.networks().any(|network| network.no_hairpin)),
            LinkSetting::Group(marks::BRIDGED_NIC_GROUP),
            LinkSetting::Altname(marks::nic_altname(uplink.mac)),
        ];
        let of_bridge = of_bridge.into_iter().map(|setting| Object::Link(bridge.index, setting));
        of_bridge.chain(of_nic.map(|setting| Object::Link(uplink.link.index, setting))).collect()
    }

    /// Has the main table's routes to single addresses, which is what pods have, go first.
    fn local_pod_rules(&self) -> impl Iterator<Item = PolicyRule> {
        // Where only links of our own group lead to pods, the host's other such routes are left to
        // whatever rules the host has for them.
        let is_plain = !self.has_several_nics() && self.bridged().next().is_none();
        let ipv4 = PolicyRule {
            priority: LOCAL_PODS,
            table: MAIN_TABLE,
            skip_prefixes: Some(31),
            skip_group: is_plain.then_some(DEFAULT_GROUP),
            ..PolicyRule::default()
        };
        let ipv6 = PolicyRule { is_ipv6: true, skip_prefixes: Some(127), ..ipv4 };
        [ipv4].into_iter().chain(self.has_ipv6().then_some(ipv6))
    }

    fn source_routing(&self) -> Vec<Object> {
        let mut objects = Vec::new();
        for (position, (uplink, mark)) in self.nics_with_marks().enumerate() {
            // Or strict reverse-path filtering would not see the mark.
            objects.push(sysctl(format!("ipv4/conf/{}/src_valid_mark", uplink.routed().name), "1"));
            let Some(address) = uplink.address.filter(|_| position > 0) else { continue };
            if !self.is_bridged(uplink) {
                objects.push(Object::Link(uplink.link.index, LinkSetting::Up(true)));
            }
            let link = uplink.routed().index;
            objects.push(Object::Address(Address { link, network: address.into() }));
            objects.extend(own_table(uplink));
            let rule = PolicyRule { table: uplink.table(), ..PolicyRule::default() };
            let mark = Some((mark | OUR_MARK, NIC_MARK | OUR_MARK));
            objects.push(Object::Rule(PolicyRule { priority: BY_CONNECTION, mark, ..rule }));
            let source = Some(address.ip().into());
            objects.push(Object::Rule(PolicyRule { priority: BY_SOURCE, source, ..rule }));
        }
        objects
    }
}

pub fn is_ours(rule: &PolicyRule) -> bool {
    match rule.priority {
        _ if rule.skip_group == Some(marks::BRIDGED_NIC_GROUP) => true,
        LOCAL_PODS => rule.table == MAIN_TABLE && matches!(rule.skip_prefixes, Some(31 | 127)),
        BY_CONNECTION | BY_SOURCE | AROUND_BRIDGED_NICS => rule.table >= NIC_TABLES,
        _ => false,
    }
}

/// A rule of ours whose work one of `wanted` does differently. It was made for other NICs, for an
/// order of NICs that was lost with a ledger, or by an earlier release.
pub fn is_stale(rule: &PolicyRule, wanted: &[Object]) -> bool {
    let nic = |rule: &PolicyRule| rule.mark.map(|(value, _)| value & NIC_MARK);
    let replaces = |object: &Object| match object {
        Object::Rule(other) if other.priority == rule.priority && other != rule => {
            match rule.priority {
                LOCAL_PODS => other.is_ipv6 == rule.is_ipv6 && other.skip_group.is_none(),
                BY_CONNECTION => nic(other) == nic(rule),
                _ => false,
            }
        }
        Object::LastRules(rules) => {
            rule.skip_group == Some(marks::BRIDGED_NIC_GROUP) && !rules.contains(rule)
        }
        _ => false,
    };
    is_ours(rule) && wanted.iter().any(replaces)
}

fn own_table(uplink: &Uplink) -> Vec<Object> {
    let Some(subnet) = uplink.subnet() else { return Vec::new() };
    let table = Some(uplink.table());
    let on_link = Route { table, ..Route::on_link(subnet.into(), uplink.routed().index) };
    let default =
        Route { destination: EVERYWHERE, gateway: Some(gateway_of(subnet).into()), ..on_link };
    vec![Object::Route(on_link), Object::Route(default)]
}
