//! Plays the operator and the container runtime in a guest.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::{AtomicU32, Ordering};

use azcni_emulator::SUBNET;
use azcni_guest::{Guest, Kernel, Outcome, quoted};
use azcni_lab::{Lab, within};
use serde_json::{Value, json};

use crate::TIMEOUT;
use crate::peers::Peers;

pub const CONFLIST: &str = "/etc/cni/net.d/09-azcni.conflist";

/// A booted kernel whose NIC has this many secondary addresses, and its peers.
pub fn boot(lab: &Lab, kernel: Kernel, secondaries: usize) -> (Guest, Peers) {
    let guest = Guest::new(lab, secondaries);
    guest.boot_kernel(kernel);
    (guest, Peers::start(lab))
}

pub fn try_install(guest: &Guest, mode: &str, flags: &str) -> Outcome {
    guest.try_run(&format!("azcni-install --once --timeout {TIMEOUT}s --mode {mode} {flags}"))
}

/// Loads the module that the manual asks for in bridge mode, and installs.
#[track_caller]
pub fn install(guest: &Guest, mode: &str, flags: &str) {
    if mode == "bridge" {
        guest.run("modprobe br_netfilter");
    }
    let outcome = try_install(guest, mode, flags);
    assert!(outcome.success, "{outcome}");
}

/// Gives the node `host-local`, and returns its keys for the NIC's IPv4 addresses and an IPv6 range.
pub fn dual_stack_ipam(guest: &Guest) -> Value {
    guest.run("mkdir -p /opt/cni/bin; cp /usr/lib/cni/host-local /opt/cni/bin/");
    let pool = guest.node().nic().secondaries;
    let ipv4 = json!({"subnet": SUBNET, "rangeStart": pool.first(), "rangeEnd": pool.last()});
    json!({"ranges": [[ipv4], [{"subnet": "fd00:1::/64"}]]})
}

/// The installer's flags for [`dual_stack_ipam`].
pub fn dual_stack_flags(guest: &Guest) -> String {
    format!("--ipam-type host-local --ipam-extra '{}'", dual_stack_ipam(guest))
}

/// The faults that `azcnictl doctor` finds. Its exit status must agree.
#[track_caller]
pub fn faults(guest: &Guest) -> Vec<Value> {
    let outcome = guest.try_run("azcnictl doctor --output json");
    let report: Value =
        serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome}"));
    let mut faults = report["findings"].as_array().unwrap().clone();
    faults.retain(|finding| finding["verdict"] == "fault");
    assert_eq!(outcome.status, u8::from(!faults.is_empty()), "{outcome}");
    faults
}

#[track_caller]
pub fn assert_healthy(guest: &Guest) {
    let faults = faults(guest);
    assert!(faults.is_empty(), "{faults:#?}");
}

/// Waits until the node has no pod's link, and no route, rule or set element for these addresses.
#[track_caller]
pub fn assert_no_pod_is_left(guest: &Guest, addresses: &[Ipv4Addr]) {
    within(TIMEOUT, "nothing was left of the pods", || {
        let state = guest.run("ip link; ip -4 route show table all; ip rule; nft list ruleset");
        let mut words = state.split(|c: char| !c.is_ascii_digit() && c != '.');
        let is_a_pods = |word: &str| word.parse().is_ok_and(|it| addresses.contains(&it));
        !words.any(is_a_pods) && guest.list("link show type veth").is_empty()
    });
    let status: Value = serde_json::from_str(&guest.run("azcnictl status --output json")).unwrap();
    assert_eq!(status["pods"], json!([]));
}

/// A pod's sandbox, for which the installed conflist has been run.
pub struct Sandbox<'a> {
    guest: &'a Guest,
    /// As `NAMESPACE/NAME`.
    pod: String,
    pub netns: String,
    config: Value,
}

impl<'a> Sandbox<'a> {
    /// Makes a sandbox for the pod `NAMESPACE/NAME`. Its ADD must succeed.
    #[track_caller]
    pub fn add(guest: &'a Guest, pod: &str) -> Self {
        static SANDBOXES: AtomicU32 = AtomicU32::new(1);
        let netns = format!("sandbox-{}", SANDBOXES.fetch_add(1, Ordering::Relaxed));
        let conflist = guest.run(&format!("ip netns add {netns}; cat {CONFLIST}"));
        let conflist: Value = serde_json::from_str(&conflist).unwrap();
        let [config] = &conflist["plugins"].as_array().unwrap()[..] else { panic!("{conflist}") };
        let mut sandbox = Self { guest, pod: pod.to_owned(), netns, config: config.clone() };
        for key in ["name", "cniVersion"] {
            sandbox.config[key] = conflist[key].clone();
        }
        let result = guest.run(&sandbox.call("ADD"));
        sandbox.config["prevResult"] = serde_json::from_str(&result).unwrap();
        sandbox
    }

    /// The script that makes a call for this sandbox.
    pub fn call(&self, verb: &str) -> String {
        let Self { netns, config, .. } = self;
        let (namespace, name) = self.pod.split_once('/').unwrap();
        format!(
            "printf %s {} | CNI_COMMAND={verb} CNI_CONTAINERID={netns} CNI_NETNS=/run/netns/{netns} \
             CNI_IFNAME=eth0 CNI_PATH=/opt/cni/bin \
             CNI_ARGS='IgnoreUnknown=1;K8S_POD_NAMESPACE={namespace};K8S_POD_NAME={name}' /opt/cni/bin/azcni",
            quoted(&config.to_string())
        )
    }

    #[track_caller]
    pub fn check(&self) {
        self.guest.run(&self.call("CHECK"));
    }

    #[track_caller]
    pub fn del(&self) {
        self.guest.run(&format!("{}\nip netns delete {}", self.call("DEL"), self.netns));
    }

    pub fn addresses(&self) -> Vec<IpAddr> {
        let ips = self.config["prevResult"]["ips"].as_array().unwrap().iter();
        ips.map(|ip| ip["address"].as_str().unwrap().split('/').next().unwrap().parse().unwrap())
            .collect()
    }

    pub fn address(&self) -> Ipv4Addr {
        let IpAddr::V4(address) = self.addresses()[0] else { panic!("IPv4 comes first") };
        address
    }

    /// The present name of the node's end of the link.
    pub fn host_link(&self) -> String {
        let index = &self.guest.list(&format!("-n {} link show eth0", self.netns))[0]["link_index"];
        let link = self.guest.list("link show").into_iter().find(|link| link["ifindex"] == *index);
        link.unwrap()["ifname"].as_str().unwrap().to_owned()
    }

    /// The start of a command line that runs in the sandbox.
    pub fn exec(&self) -> String {
        format!("ip netns exec {}", self.netns)
    }

    /// Its first packet must be answered.
    #[track_caller]
    pub fn ping(&self, address: impl Into<IpAddr>) {
        self.guest.run(&format!("{} ping -c1 -W30 {}", self.exec(), address.into()));
    }

    /// It passes CHECK, and talks with its node and both peers.
    #[track_caller]
    pub fn assert_works(&self, peers: &Peers) {
        peers.assert_connected(self.guest, &self.exec(), self.address());
        for address in self.addresses() {
            self.guest.run(&format!("ping -c1 -W30 {address}"));
        }
        self.check();
    }
}
