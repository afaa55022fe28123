//! Checks what else stops a pod's packets: forwarding, the MTU, and the metadata guard.

use std::fs;

use azcni_datapath::plan::REFUSED;
use azcni_kernel::{FORWARDING, Link, Namespace, nft::PacketCount};
use azcni_ledger::{Attachment, now};

use crate::{
    facts::Facts,
    finding::{Finding, Outcome},
    flags::Flags,
    remedy::{self, command},
};

/// Many libraries try IMDS a few times at their start, and then do without.
const MIN_REFUSALS: u64 = 10;

pub fn forwards() -> Option<bool> {
    fs::read_to_string(format!("/proc/sys/net/{FORWARDING}")).ok().map(|text| text.trim() != "0")
}

pub fn forwarding(facts: &Facts) -> Finding {
    // The first ADD records its pod, then turns forwarding on, and then makes the link.
    let mut wired = facts.kernel.pods.iter().filter(|(pod, _)| pod.endpoint.is_some()).peekable();
    let has_served = match wired.peek() {
        Some(_) => wired.any(|(_, link)| link.is_some()),
        None => facts.ledger.as_ref().is_ok_and(|ledger| !ledger.uplinks.is_empty()),
    };
    match forwards() {
        None => Finding::skipped("cannot read net.ipv4.ip_forward"),
        Some(true) => Finding::ok("on"),
        Some(false) if !has_served => Finding::ok("off, until the first pod turns it on"),
        Some(false) => Finding::fault(
            "net.ipv4.ip_forward is 0",
            "the node passes on no packet, so pods reach it and nothing else",
            "sysctl -w net.ipv4.ip_forward=1 # and look in /etc/sysctl.d for what turned it off",
        ),
    }
}

pub fn mtu(flags: &Flags, facts: &Facts) -> Outcome {
    let why = "small packets pass and large ones may not, so TLS handshakes and transfers hang";
    let nic = &facts.nic_of(None).or(facts.kernel.nics.first()).ok_or("the NIC is unknown")?.link;
    let configured = match &facts.network {
        Some(network) => network.mtu,
        None => facts.networks().filter_map(|network| network.mtu).max(),
    };
    let largest = facts.kernel.nics.iter().map(|nic| nic.link.mtu).max().unwrap_or(nic.mtu);
    let mut findings = Vec::new();
    if let Some(mtu) = configured.filter(|&mtu| mtu > largest) {
        let saw = format!("the conflist's mtu is {mtu}, above {}'s {}", nic.name, nic.mtu);
        let remedy = remedy::set(flags, command!("--mtu {}", nic.mtu), command!("mtu={}", nic.mtu));
        findings.push(Finding::fault(saw, why, remedy));
    }
    let host = Namespace::current().ok();
    let misfit = |(pod, link): &(Attachment, Option<Link>)| {
        let (link, nic) = (link.as_ref()?, &facts.nic_of(Some(pod))?.link);
        // Only root can look into the pod.
        let own =
            host.as_ref().and_then(|it| it.peer_link(link).ok()?).map_or(link.mtu, |it| it.mtu);
        let narrow = [nic, link].into_iter().find(|other| other.mtu < own)?;
        let (name, address) = (pod.holder(), pod.ips().next()?);
        let saw =
            format!("pod {name} ({address}) has MTU {own}, above {}'s {}", narrow.name, narrow.mtu);
        Some(Finding::fault(saw, why, remedy::recreate(name)))
    };
    findings.extend(facts.kernel.pods.iter().filter_map(misfit));
    let fits = format!("no pod's is above its NIC's; {} has {}", nic.name, nic.mtu);
    Ok(Finding::ok(fits).unless(findings))
}

pub fn guard(flags: &Flags, facts: &Facts) -> Outcome {
    let counters = Namespace::current()?.packet_counts(REFUSED)?;
    let counters = counters.ok_or("the node has no rules that count refusals")?;
    let warning = |&PacketCount { address, packets, silent_for }: &PacketCount| {
        // A counter that is older than the pod is that of the address's last pod.
        let is_counted = |pod: &&Attachment| silent_for < now().since(pod.since);
        let pod =
            facts.pods().filter(is_counted).find(|pod| pod.ips().any(|own| own == address))?;
        let (name, age) = (pod.holder(), silent_for.as_secs());
        let saw =
            format!("pod {name} ({address}) was refused IMDS {packets} times, last {age}s ago");
        let why = "it may need the VM's identity or metadata, which blockMetadata keeps from it";
        let settings = facts.ledger.as_ref().ok().and_then(|it| it.networks.get(&pod.id.network));
        let mut exempt = settings.map(|it| it.metadata_namespaces.clone()).unwrap_or_default();
        exempt.push(name.split('/').next().unwrap_or_default().into());
        let exempt = exempt.join(",");
        let flag = command!("--metadata-namespaces {}", exempt);
        let value = command!("{}", format!("metadataNamespaces={{{exempt}}}"));
        Some(Finding::warning(saw, why, remedy::set(flags, flag, value)))
    };
    let persistent = counters.iter().filter(|counter| counter.packets >= MIN_REFUSALS);
    Ok(Finding::ok("no pod keeps trying IMDS").unless(persistent.filter_map(warning)))
}
