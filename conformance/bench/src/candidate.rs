//! A plugin on a node of its own, with the configuration that it is measured under.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};
use std::thread;

use azcni_emulator::Spec;
use azcni_lab::{Host, Lab, Node, Pod};
use ipnetwork::Ipv4Network;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use serde_json::{Value, json};

use crate::launcher::{self, Job, Sample};
use crate::v1_node;

const CONFLIST: &str = "/etc/cni/net.d/09-azcni.conflist";
const BIN: &str = "/run/bench/bin";
/// With 250 pods and its own address, these fill a NIC.
const SPARE_ADDRESSES: usize = 5;
const PODS_PER_NIC: usize = 250;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Transparent,
    Ptp,
    /// With `portmap` and `bandwidth` after it, so that it offers pods what azcni's conflist does.
    ChainedPtp,
    /// Its DEL returns once the link has gone, as azcni's does.
    Floor,
    /// Its DEL waits for the kernel, as `ptp`'s does.
    WaitingFloor,
    Bridged,
    Bridge,
    /// Azure CNI v1 in transparent mode, with the folder of its binaries.
    V1(&'static Path),
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Transparent => "azcni",
            Self::Ptp => "ptp",
            Self::ChainedPtp => "ptp, chained",
            Self::Floor => "floor",
            Self::WaitingFloor => "floor, waits",
            Self::Bridged => "azcni bridge",
            Self::Bridge => "bridge",
            Self::V1(_) => "Azure CNI v1",
        }
    }

    pub fn is_ours(self) -> bool {
        matches!(self, Self::Transparent | Self::Bridged)
    }
}

pub struct Candidate {
    pub kind: Kind,
    pub node: Node,
    /// Each plugin of its conflist, with the input that a runtime would give it.
    pub chain: Vec<(PathBuf, String)>,
    sandboxes: AtomicU16,
}

impl Candidate {
    /// Boots a node that has room for this many pods, and a few more.
    pub fn new(lab: &Lab, kind: Kind, pods: usize) -> Self {
        let serial = u8::try_from(lab.vnet().vms.len() + 1).expect("a subnet is left");
        let network = |half| Ipv4Network::new(Ipv4Addr::new(10, serial, half, 0), 21).expect("/21");
        let nics = pods.div_ceil(PODS_PER_NIC).max(1);
        let uses_nic = kind.is_ours() || matches!(kind, Kind::V1(_));
        let secondaries = if uses_nic { (pods + SPARE_ADDRESSES).div_ceil(nics) } else { 0 };
        let node = lab.node_with(Spec { secondaries, subnet: network(0), ..Spec::default() });
        mount_new_proc(&node);
        for _ in 1..nics {
            node.add_nic(network(0), secondaries);
        }
        let routes = json!([{"dst": "0.0.0.0/0"}]);
        let ipam = json!({"type": "host-local", "subnet": network(128), "routes": routes});
        let ptp = json!({"type": "ptp", "ipam": ipam});
        let peer = |plugins| {
            entries(&node, &json!({"cniVersion": "1.0.0", "name": "peer", "plugins": plugins}))
        };
        let floor = |how: &str| vec![(launcher::instrument("azcni-floor"), how.to_owned())];
        let chain = match kind {
            Kind::Transparent => entries(&node, &install(&node, "transparent")),
            Kind::Bridged => entries(&node, &install(&node, "bridge")),
            Kind::Ptp => peer(json!([ptp])),
            Kind::ChainedPtp => peer(json!([ptp, {"type": "portmap"}, {"type": "bandwidth"}])),
            Kind::Bridge => peer(json!([{"type": "bridge", "isGateway": true, "ipam": ipam}])),
            Kind::Floor => floor("detach"),
            Kind::WaitingFloor => floor("wait"),
            Kind::V1(binaries) => {
                let entry = v1_node::set_up(&node, binaries).to_string();
                vec![(Path::new(v1_node::FOLDER).join("azure-vnet"), entry)]
            }
        };
        Self { kind, node, chain, sandboxes: AtomicU16::new(1) }
    }

    /// Makes empty sandboxes. A pod's name is its number, which is all the floor's state.
    pub fn sandboxes(&self, count: usize) -> Vec<Pod> {
        let name = || self.sandboxes.fetch_add(1, Ordering::Relaxed).to_string();
        // The lab sets sysctls in each, which a runtime does not do through the node's `/proc`.
        mount_new_proc(&self.node);
        let pods = (0..count).map(|_| self.node.pod(&name())).collect();
        self.node.enter(|| umount2("/proc", MntFlags::MNT_DETACH)).expect("/proc was covered");
        pods
    }

    /// Adds pods, two at a time, without measuring.
    pub fn fill(&self, count: usize) -> Vec<Pod> {
        let pods = self.sandboxes(count);
        thread::scope(|scope| {
            for share in pods.chunks(count.div_ceil(2).max(1)) {
                scope.spawn(move || {
                    for pod in share {
                        self.call(Job::Time, "ADD", pod);
                    }
                });
            }
        });
        pods
    }

    /// Returns once the call's detached work has ended too.
    pub fn call(&self, job: Job, verb: &str, pod: &Pod) -> Sample {
        launcher::release(&self.node, vec![self.launcher(job, verb, pod)]).remove(0)
    }

    pub fn all_at_once(&self, verb: &str, pods: &[Pod]) -> Vec<Sample> {
        let launchers = pods.iter().map(|pod| self.launcher(Job::Time, verb, pod));
        launcher::release(&self.node, launchers.collect())
    }

    /// A DEL that was fast because it left something behind must not count.
    pub fn assert_empty(&self) {
        if matches!(self.kind, Kind::V1(_)) {
            return v1_node::assert_empty(&self.node);
        }
        let links = self.node.list("link show type veth").len();
        assert_eq!(links, self.node.vm().nics.len(), "{} left links", self.kind.name());
        if self.kind.is_ours() {
            self.node.audit(&[]);
        }
    }

    fn launcher(&self, job: Job, verb: &str, pod: &Pod) -> Command {
        let mut chain = self.chain.clone();
        if matches!(self.kind, Kind::Floor | Kind::WaitingFloor) {
            chain[0].1 += &format!(" {}", pod.name);
        }
        if verb == "DEL" {
            chain.reverse();
        }
        let mut command = launcher::command(&self.node, job, &chain);
        command.envs([
            ("CNI_COMMAND", verb),
            ("CNI_CONTAINERID", &pod.container),
            ("CNI_NETNS", &pod.netns),
            ("CNI_IFNAME", &pod.ifname),
            ("CNI_ARGS", &pod.args()),
        ]);
        if matches!(self.kind, Kind::V1(_)) {
            command.envs([("CNI_PATH", v1_node::FOLDER), ("TMPDIR", v1_node::FOLDER)]);
            // It goes by the first eight characters, and the lab's IDs differ only at their end.
            command.env("CNI_CONTAINERID", pod.container.chars().rev().collect::<String>());
        }
        command
    }
}

/// A lookup of `/proc/sys/net` walks past the cached entry of every network namespace that has
/// used the same mount. With one `/proc` for the lab, each node would pay for all the others' pods.
fn mount_new_proc(node: &Node) {
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    let mounted = node.enter(|| mount(Some("proc"), "/proc", Some("proc"), flags, None::<&str>));
    mounted.expect("a new /proc");
}

/// The real installer, kept inside the node's own file systems.
pub fn installer(node: &Node) -> Command {
    let plugin = node.enter(|| node.plugin("azcni").canonicalize()).expect("azcni is there");
    let mut command = node.command(plugin.with_file_name("azcni-install"));
    command.args(["--bin-dir", BIN, "--host-root=/run/bench", "--timeout=20s"]);
    command
}

/// Returns the conflist that the installer writes by default, on a node with the reference plugins.
fn install(node: &Node, mode: &str) -> Value {
    node.run(&format!("mkdir -p {BIN}"));
    for name in ["portmap", "bandwidth"] {
        node.run(&format!("ln -s {} {BIN}", node.plugin(name).display()));
    }
    let mut command = installer(node);
    command.args(["--once", "--mode", mode]);
    let output = node.enter(|| command.output()).expect("azcni-install lies beside azcni");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_str(&node.read(CONFLIST)).expect("a conflist")
}

/// Every plugin of a conflist, with its entry as a runtime would send it for a pod that asks for nothing.
fn entries(node: &Node, conflist: &Value) -> Vec<(PathBuf, String)> {
    let call = |entry: &Value| {
        let mut entry = entry.clone();
        for key in ["cniVersion", "name"] {
            entry[key] = conflist[key].clone();
        }
        (node.plugin(entry["type"].as_str().expect("a type")), entry.to_string())
    };
    conflist["plugins"].as_array().expect("a list of plugins").iter().map(call).collect()
}
