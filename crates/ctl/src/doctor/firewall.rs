//! Checks what other programs' rules do to pods: drop their packets, or masquerade them.

mod accept;
pub mod iptables;
pub mod trace;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use azcni_ipam::gateway_of;
use azcni_kernel::{
    Link, Namespace,
    firewall::{Action, ForeignChain, ForeignTable},
    nft::Hook,
};
use azcni_ledger::{Attachment, marks};
use ipnetwork::IpNetwork;
use itertools::Itertools;

use self::{
    iptables::{IPV4, IPV6},
    trace::{Answer, Packet, Trace},
};
use crate::{
    facts::Facts,
    finding::{Finding, Outcome},
    flags::Flags,
    remedy,
    text::some_of,
};

/// In the order of [`PodPath::traces`].
const DIRECTIONS: [&str; 3] = ["from pods", "to pods", "between pods"];
/// Stands for the internet. Nothing is sent to it.
const INTERNET: IpAddr = IpAddr::V4(Ipv4Addr::new(203, 0, 113, 1));

/// One address of a pod as the hooks see it, with the NIC that it leaves by.
struct PodPath {
    name: String,
    address: IpAddr,
    subnet: IpNetwork,
    link: Link,
    /// The link of another pod.
    other_link: Link,
    nic: Link,
}

impl PodPath {
    /// Of a connection to this peer beyond the NIC, of one from it, and of one within the node.
    fn traces(&self, peer: IpAddr, table: &ForeignTable, chain: &ForeignChain) -> [Trace; 3] {
        // No pod has the subnet's first address, so no network policy names it.
        let other = (self.subnet.network(), &self.other_link);
        let (pod, peer) = ((self.address, &self.link), (peer, &self.nic));
        let trace = |packet: Packet, of_other| packet.trace(of_other, table, chain);
        [
            trace(Packet { from: pod, to: peer }, Packet { from: other, to: peer }),
            trace(Packet { from: peer, to: pod }, Packet { from: peer, to: other }),
            trace(Packet { from: pod, to: pod }, Packet { from: other, to: other }),
        ]
    }

    fn gateway(&self) -> IpAddr {
        match self.subnet {
            IpNetwork::V4(subnet) => gateway_of(subnet).into(),
            IpNetwork::V6(subnet) => Ipv6Addr::from(subnet.network().to_bits() | 1).into(),
        }
    }
}

fn any_veth() -> Link {
    Link { name: marks::link_name(""), group: marks::GROUP, ..Link::default() }
}

/// Other programs' tables, and the pods' paths to trace through them.
pub struct Firewall {
    paths: Vec<PodPath>,
    tables: Vec<ForeignTable>,
    /// Why any table could not be read.
    errors: Vec<String>,
}

impl Firewall {
    pub fn read(facts: &Facts) -> Self {
        let paths = paths(facts);
        let with_ipv6 = paths.iter().any(|path| path.address.is_ipv6());
        let mut errors = Vec::new();
        let nftables = Namespace::current().and_then(|host| host.foreign_tables());
        let mut tables = nftables.map_err(|it| errors.push(it.to_string())).unwrap_or_default();
        tables.retain(|table| with_ipv6 || sees(table, INTERNET));
        for (family, name) in [(IPV4, "filter"), (IPV4, "nat"), (IPV6, "filter")] {
            if with_ipv6 || family == IPV4 {
                let table = iptables::table(family, name).map_err(|it| errors.push(it));
                tables.extend(table.unwrap_or_default());
            }
        }
        Self { paths, tables, errors }
    }

    fn hooked(&self, hook: Hook) -> impl Iterator<Item = (&ForeignTable, &ForeignChain)> {
        let all =
            self.tables.iter().flat_map(|table| table.chains.iter().map(move |it| (table, it)));
        all.filter(move |(_, chain)| chain.hook == Some(hook))
    }

    pub fn forwarding(&self) -> Vec<Finding> {
        let judge = |(table, chain)| forward(table, chain, &self.paths);
        let unread = self.errors.first().map(Finding::skipped);
        let findings = self.hooked(Hook::Forward).filter_map(judge).chain(unread);
        Finding::ok("no chain drops the pods' packets").unless(findings)
    }

    pub fn masquerade(&self, flags: &Flags, facts: &Facts) -> Outcome {
        let is_on =
            |on: bool, exempt: &[IpNetwork]| on && !exempt.iter().any(|it| it.prefix() == 0);
        let wired = facts.networks().filter(|it| it.makes_links());
        let recorded = wired.map(|it| is_on(it.ip_masq, &it.non_masquerade));
        let configured = facts.network.as_ref().map(|it| is_on(it.ip_masq, &it.non_masquerade));
        if configured.or(recorded.max()).ok_or("the network's settings are unknown")? {
            return Ok(vec![Finding::ok("pods reach the internet as the node")]);
        }
        if let Some(path) = self.paths.iter().find(|path| path.address.is_ipv4()) {
            for (table, chain) in self.hooked(Hook::Postrouting) {
                let [outward, ..] = path.traces(INTERNET, table, chain);
                if sees(table, INTERNET) && outward.may_be_translated {
                    return Ok(vec![Finding::ok(format!("left to {}", describe(table, chain)))]);
                }
            }
        }
        let saw = "nothing masquerades pods: ipMasq is off or spares every address, and no other rule does it";
        let why = "Azure translates only the primary address, so pods have no internet unless the subnet has a NAT gateway or a firewall";
        Ok(vec![Finding::warning(saw, why, remedy::set(flags, "--ip-masq", "ipMasq=true"))])
    }
}

fn sees(table: &ForeignTable, address: IpAddr) -> bool {
    table.family == "inet" || address.is_ipv6() == matches!(table.family, "ip6" | IPV6)
}

/// Whether the chain's last rule or its policy drops all that is left.
fn ends_in_drop(chain: &ForeignChain) -> bool {
    chain.drops_by_default
        || chain.rules.iter().any(|it| it.matches.is_empty() && it.action == Action::Drop)
}

/// The paths of the pods that run, or with none, that of a pod that might.
fn paths(facts: &Facts) -> Vec<PodPath> {
    let mut paths = Vec::new();
    for (pod, link) in &facts.kernel.pods {
        paths.extend(pod.addresses.iter().filter_map(|it| path(facts, pod, link.as_ref(), it)));
    }
    if paths.is_empty() { new_pod_path(facts).into_iter().collect() } else { paths }
}

fn path(facts: &Facts, pod: &Attachment, link: Option<&Link>, own: &IpNetwork) -> Option<PodPath> {
    let nic = facts.nic_of(Some(pod))?.routed().clone();
    let (link, other_link) = match pod.endpoint.as_ref()?.bridged {
        true => (nic.clone(), nic.clone()),
        false => (link?.clone(), any_veth()),
    };
    let subnets = facts.pool.nics.iter().flat_map(|nic| &nic.subnets);
    let pooled = subnets.map(|it| IpNetwork::V4(it.prefix)).find(|it| it.contains(own.ip()));
    let subnet = pooled.or_else(|| IpNetwork::new(own.network(), own.prefix()).ok())?;
    let name = format!("{}{}", pod.holder(), if own.is_ipv6() { " over IPv6" } else { "" });
    Some(PodPath { name, address: own.ip(), subnet, link, other_link, nic })
}

fn new_pod_path(facts: &Facts) -> Option<PodPath> {
    let nic = facts.nic_of(None)?;
    let subnet = facts.pool.primary_nic()?.subnets.first()?;
    Some(PodPath {
        name: "any new pod".into(),
        address: subnet.addresses.first().map(|it| it.address).or(subnet.primary_address)?.into(),
        subnet: subnet.prefix.into(),
        link: nic.bridge.clone().unwrap_or_else(any_veth),
        // Calico drops a pod's link that it does not know, as it does not this one. So here any
        // rule for pods' links may be a policy engine's.
        other_link: nic.bridge.clone().unwrap_or_default(),
        nic: nic.routed().clone(),
    })
}

fn describe(table: &ForeignTable, chain: &ForeignChain) -> String {
    match table.family {
        IPV4 | IPV6 => format!("legacy {}' {}", table.family, chain.name),
        family => format!("chain {} of table {family} {}", chain.name, table.name),
    }
}

/// `None` for a chain that neither drops pods nor looks as if it did.
fn forward(table: &ForeignTable, chain: &ForeignChain, paths: &[PodPath]) -> Option<Finding> {
    let mut traces = Vec::new();
    for path in paths.iter().filter(|path| sees(table, path.address)) {
        let ways = DIRECTIONS.into_iter().zip(path.traces(path.gateway(), table, chain));
        traces.extend(ways.map(|(direction, trace)| (path, direction, trace)));
    }
    let worst = traces.iter().map(|(.., trace)| trace.passes).min();
    traces.retain(|(.., trace)| Some(trace.passes) == worst);
    let position = traces.iter().filter_map(|(.., trace)| trace.dropped_at).min();
    let directions = traces.iter().map(|&(_, direction, _)| direction).sorted().dedup().join(", ");
    let mut affected: Vec<_> = traces.iter().map(|&(path, ..)| path).collect();
    affected.dedup_by_key(|path| path.address);
    let subnets = affected.iter().map(|path| path.subnet).collect();
    let remedy = accept::lasting(accept::rules(table, chain, position, &subnets), table, &subnets);
    let pods = some_of(affected.iter().map(|path| &path.name));
    let drops = format!("{} ends in DROP", describe(table, chain));
    let why =
        format!("forwarded packets must pass every table, so these connections fail: {directions}");
    Some(match worst {
        None | Some(Answer::Yes) if !ends_in_drop(chain) => return None,
        None => Finding::skipped(format!("{drops}, but the pods' addresses are unknown")),
        Some(Answer::Yes) => Finding::ok(format!("{drops}, but accepts pods first")),
        Some(Answer::Maybe) => {
            let saw =
                format!("{drops}, and only rules that doctor cannot follow may accept {pods}");
            Finding::warning(saw, why, remedy.note("a policy engine needs none"))
        }
        Some(Answer::No) => {
            Finding::fault(format!("{drops}, and nothing accepts {pods}"), why, remedy)
        }
    })
}
