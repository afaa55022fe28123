//! Azure's network as a VM meets it: a router with one port per NIC.
//!
//! It answers every ARP request with one MAC, delivers by destination address, and drops any
//! frame whose source MAC or address is not the NIC's. A plain bridge would forgive all of that.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use azcni_emulator::{Nic, Vnet};

use crate::host::{Host, Namespaces};
use crate::wait::eventually;

/// The MAC behind every address, as seen from a VM.
pub const FABRIC_MAC: &str = "12:34:56:78:9a:bc";
/// A host outside the virtual network. It answers only a primary NIC's primary address.
pub const INTERNET: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 1);
/// The load balancer's frontend. See [`Node::float`](crate::Node::float).
pub const FLOATING: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 80);
/// The wireserver across the fabric. It answers the same addresses as [`INTERNET`].
pub const WIRESERVER: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 16);
/// The instance metadata service across the fabric. It answers the same addresses too.
pub const IMDS: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 254);

/// Ports take any frame, so that a NIC's own MTU is the only limit.
const PORT_MTU: u32 = 9000;
/// Leaves lower indexes free for the links that a VM may have before its NICs.
const FIRST_NIC_INDEX: usize = 10;

pub(crate) struct Fabric(Namespaces);

impl Fabric {
    pub(crate) fn new() -> Self {
        let router = Namespaces::new();
        for (key, value) in [
            ("ip_forward", 1),
            ("conf/all/proxy_arp", 1),
            ("conf/default/proxy_arp_pvlan", 1),
            ("conf/all/send_redirects", 0),
            ("conf/default/send_redirects", 0),
            // The port filters must be the only judges, or their tests would prove nothing.
            ("conf/all/rp_filter", 0),
            ("conf/default/rp_filter", 0),
        ] {
            router.set_ipv4(key, value);
        }
        // Proxy ARP answers only for what it can route, so all that is unclaimed, the gateways
        // included, is routed to a link whose far end ignores it.
        router.ip(&format!(
            "link set lo up
             address add {INTERNET}/32 dev lo
             address add {WIRESERVER}/32 dev lo
             address add {IMDS}/32 dev lo
             link add void arp off type veth peer name void-end
             link set void-end up
             link set void up
             route add default dev void"
        ));
        Self(router)
    }

    pub(crate) fn router(&self) -> &Namespaces {
        &self.0
    }

    /// Cables a NIC to the VM, where it appears as `eth<position>`, down and with no address.
    pub(crate) fn plug(&self, nic: &Nic, vm: &Namespaces, position: usize) {
        let (port, mac, vm) = (port(nic), nic.mac(), vm.network_path());
        let port_index = 100 + nic.serial;
        let nic_index = FIRST_NIC_INDEX + position;
        self.0.ip(&format!(
            "link add {port} index {port_index} address {FABRIC_MAC} mtu {PORT_MTU} type veth \
             peer name eth{position} index {nic_index} address {mac} mtu 1500 netns {vm}
             link set {port} up"
        ));
        self.0.set_ipv4(&format!("neigh/{port}/proxy_delay"), 0);
    }

    /// Makes a NIC's port a tap device, for QEMU to open in the fabric's namespace.
    pub(crate) fn plug_tap(&self, nic: &Nic) {
        let port = port(nic);
        self.0.ip(&format!(
            "tuntap add {port} mode tap
             link set {port} address {FABRIC_MAC} mtu {PORT_MTU} up"
        ));
        self.0.set_ipv4(&format!("neigh/{port}/proxy_delay"), 0);
    }

    /// Moves a VM's cables to its new kernel. The NICs are new links, with nothing left on them.
    pub(crate) fn replug(&self, vnet: &Vnet, vm: usize, kernel: &Namespaces) {
        let mut unplugged = vnet.clone();
        for (position, nic) in unplugged.vms[vm].nics.drain(..).enumerate() {
            self.0.ip(&format!("link delete {}", port(&nic)));
            self.plug(&nic, kernel, position);
        }
        self.follow(&unplugged, vnet);
    }

    /// A port that was raised before its NIC drops frames until the kernel has noticed the carrier.
    pub(crate) fn await_carrier(&self, nic: &Nic) {
        let port = format!("link show dev {}", port(nic));
        eventually("the fabric's port is up", || self.0.list(&port)[0]["operstate"] == "UP");
    }

    /// Brings routes and filters from one state of the model to the next.
    pub(crate) fn follow(&self, before: &Vnet, after: &Vnet) {
        let (old, new) = (deliveries(before), deliveries(after));
        if old == new {
            return;
        }
        let gone = old.difference(&new).map(|(address, port, _)| {
            format!("route del {address} dev {port}\nneighbour del {address} dev {port}\n")
        });
        let added = new.difference(&old).map(|(address, port, mac)| {
            format!(
                "route add {address} dev {port}
                 neighbour replace {address} dev {port} lladdr {mac} nud permanent\n"
            )
        });
        self.0.ip(&gone.chain(added).collect::<String>());
        self.0.feed("nft -f -", &filter_changes(before, after));
    }
}

/// Azure's model is locked meanwhile, and to replace every table takes long. So the usual change, of a
/// NIC's addresses, edits only their sets.
fn filter_changes(before: &Vnet, after: &Vnet) -> String {
    let filters = |vnet: &Vnet| vnet.nics().map(|nic| filter(vnet, nic)).collect::<String>();
    let claims = |vnet: &Vnet| -> BTreeSet<_> {
        vnet.nics().flat_map(|nic| nic.addresses().map(|address| (port(nic), address))).collect()
    };
    let (mut commands, mut old, new) = (String::new(), claims(before), claims(after));
    if filters(before) != filters(after) {
        commands = format!("flush ruleset\n{}", filters(after));
        old.clear();
    }
    for (verb, changed) in [("delete", old.difference(&new)), ("add", new.difference(&old))] {
        let edit =
            |(port, ip): &(_, _)| format!("{verb} element netdev {port} claimed {{ {ip} }}\n");
        commands.extend(changed.map(edit));
    }
    commands
}

/// The name of the fabric's port for this NIC.
pub fn port(nic: &Nic) -> String {
    format!("port{}", nic.serial)
}

/// Each address, with the port and the MAC that its packets go to.
fn deliveries(vnet: &Vnet) -> BTreeSet<(Ipv4Addr, String, String)> {
    let to_nic = |nic| {
        let addresses = Nic::addresses(nic).chain(floating(vnet, nic));
        addresses.map(move |ip| (ip, port(nic), nic.mac()))
    };
    vnet.nics().flat_map(to_nic).collect()
}

fn floating(vnet: &Vnet, nic: &Nic) -> Option<Ipv4Addr> {
    (vnet.backend == Some(nic.serial)).then_some(FLOATING)
}

/// A port's table, with its set of addresses still empty.
fn filter(vnet: &Vnet, nic: &Nic) -> String {
    let (port, mac, primary) = (port(nic), nic.mac(), nic.primary);
    let mut first_nics = vnet.vms.iter().filter_map(|vm| vm.nics.first());
    let is_first = first_nics.any(|first| first.serial == nic.serial);
    let outsiders = if is_first { format!("ip saddr != {primary}") } else { String::new() };
    // A load balancer takes answers from its address, and never a new connection.
    let answers = floating(vnet, nic).map_or_else(String::new, |ip| {
        format!(
            "ip saddr {ip} tcp flags & (syn | ack) == syn drop
             ip saddr {ip} accept
             arp saddr ether {mac} arp saddr ip {ip} accept"
        )
    });
    format!(
        "table netdev {port} {{
            set claimed {{ type ipv4_addr; }}
            chain from_vm {{
                type filter hook ingress device {port} priority 0; policy drop;
                ether saddr != {mac} drop
                ip saddr 0.0.0.0 ip daddr 255.255.255.255 udp dport 67 accept
                {answers}
                ip daddr {{ {INTERNET}, {WIRESERVER}, {IMDS} }} {outsiders} drop
                ip saddr @claimed accept
                arp saddr ether {mac} arp saddr ip @claimed accept
            }}
        }}\n"
    )
}
