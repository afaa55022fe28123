//! A VM that runs pods: containerd, kubelet and kube-proxy.

use std::net::Ipv4Addr;
use std::path::Path;

use azcni_emulator::SUBNET;
use azcni_lab::{Host, Lab};
use serde_json::{Value, json};

use crate::control_plane::API_SERVICE;
use crate::distribution::Distribution;
use crate::image::{self, PAUSE_IMAGE};
use crate::machine::{Machine, OWN_BIN};
use crate::pki::{self, PKI};
use crate::share;

// Some workers have a read-only `/etc`.
const CONTAINERD_CONFIG: &str = "/var/lib/lab/containerd.toml";
const KUBELET_CONFIG: &str = "/var/lib/lab/kubelet.json";

/// How a worker joins.
#[derive(Clone, Copy, Debug)]
pub struct NodeOptions {
    /// How many secondary addresses its NIC starts with.
    pub secondaries: usize,
    pub max_pods: u16,
    /// The key of a `NoSchedule` taint that it registers with.
    pub startup_taint: Option<&'static str>,
    pub distribution: Distribution,
    pub containerd: Containerd,
}

impl Default for NodeOptions {
    fn default() -> Self {
        Self {
            secondaries: 8,
            max_pods: 110,
            startup_taint: None,
            distribution: Distribution::Ubuntu,
            containerd: Containerd::V2,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Containerd {
    /// It knows CNI 1.0.0 at most, and so never calls STATUS.
    V1_6,
    V2,
}

impl Containerd {
    /// How a Node's `containerRuntimeVersion` begins.
    pub fn version_prefix(self) -> &'static str {
        match self {
            Self::V1_6 => "containerd://1.6.",
            Self::V2 => "containerd://2.",
        }
    }

    fn folder(self) -> String {
        share::runtime(match self {
            Self::V1_6 => share::CONTAINERD_1,
            Self::V2 => share::CONTAINERD_2,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProxyMode {
    Iptables,
    Nftables,
}

/// A Kubernetes node.
pub struct Worker {
    pub machine: Machine,
    /// As it joined.
    pub options: NodeOptions,
}

impl Worker {
    pub(super) fn boot(lab: &Lab, options: &NodeOptions) -> Self {
        let machine = Machine::boot(lab.node(options.secondaries));
        let distribution = options.distribution;
        distribution.lay_out(&machine);
        machine.run("mkdir -p /var/lib/lab");
        machine.run(&format!("ln -s {}/usr/bin {OWN_BIN}", options.containerd.folder()));
        let (bin_dir, conf_dir) = (distribution.bin_dir(), distribution.conf_dir());
        // Lowering a score takes CAP_SYS_RESOURCE, which root in a container may lack.
        let config = format!(
            r#"version = 2
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{PAUSE_IMAGE}"
            restrict_oom_score_adj = true
            disable_apparmor = true
            cni = {{ bin_dir = "{bin_dir}", conf_dir = "{conf_dir}" }}"#
        );
        machine.write(CONTAINERD_CONFIG, config);
        let worker = Self { machine, options: *options };
        worker.start_containerd();
        worker
    }

    pub(super) fn start_containerd(&self) {
        self.machine.start_daemon(&format!("containerd --config={CONTAINERD_CONFIG}"));
    }

    /// The name of its Node object, and of its VM.
    pub fn name(&self) -> &str {
        &self.machine.name
    }

    pub fn address(&self) -> Ipv4Addr {
        self.machine.node.address()
    }

    /// Imports an image archive.
    pub fn load_image(&self, archive: &Path) {
        self.import(&share::copy_in(archive));
    }

    pub(super) fn import(&self, archive: &Path) {
        self.machine.run(&format!("ctr --namespace=k8s.io images import {}", archive.display()));
    }

    pub(super) fn set_up_kubelet(&self, api: Ipv4Addr) {
        let (name, address) = (self.name(), self.address());
        self.import(&image::archive(PAUSE_IMAGE));
        pki::issue(name, &format!("/O=system:nodes/CN=system:node:{name}"), &[address], api);
        self.machine.write(KUBELET_CONFIG, kubelet_config(name, &self.options).to_string());
    }

    /// Restarts kubelet with another max-pods. Its pods keep running.
    pub fn set_max_pods(&self, max_pods: u16) {
        let mut config: Value = serde_json::from_str(&self.machine.read(KUBELET_CONFIG)).unwrap();
        config["maxPods"] = max_pods.into();
        self.machine.stop_daemon("kubelet");
        self.machine.write(KUBELET_CONFIG, config.to_string());
        self.run_kubelet();
    }

    pub fn run_kubelet(&self) {
        let (name, address) = (self.name(), self.address());
        self.machine.start_daemon(&format!(
            "kubelet --config={KUBELET_CONFIG} --kubeconfig={} --node-ip={address}",
            pki::kubeconfig(name)
        ));
    }

    pub fn start_proxy(&self, mode: ProxyMode) {
        self.start_proxy_for(mode, &SUBNET.to_string());
    }

    pub(super) fn start_proxy_for(&self, mode: ProxyMode, pods: &str) {
        let mode = format!("{mode:?}").to_lowercase();
        // Any other conntrack limit would resize a table that the whole kernel shares.
        self.machine.start_daemon(&format!(
            "kube-proxy --kubeconfig={} --proxy-mode={mode} --cluster-cidr={pods}
             --conntrack-max-per-core=0 --oom-score-adj=0",
            pki::kubeconfig("proxy")
        ));
    }

    pub(super) fn stop_proxy(&self) {
        self.machine.stop_daemon("kube-proxy");
        // Its status also reports modes that this kernel lacks. `proxies_in` judges the outcome.
        self.machine.try_run("kube-proxy --cleanup", "");
    }

    /// Whether kube-proxy has rules in this mode, and in this mode alone.
    pub(super) fn proxies_in(&self, mode: ProxyMode) -> bool {
        let serves = |listing| {
            let rules = self.machine.try_run(listing, "").stdout;
            String::from_utf8_lossy(&rules).contains(&API_SERVICE.to_string())
        };
        serves("iptables-save") == (mode == ProxyMode::Iptables)
            && serves("nft list table ip kube-proxy") == (mode == ProxyMode::Nftables)
    }
}

fn kubelet_config(name: &str, options: &NodeOptions) -> Value {
    let taint = options.startup_taint.map(|key| json!({"key": key, "effect": "NoSchedule"}));
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "authentication": {"x509": {"clientCAFile": format!("{PKI}/ca.crt")}},
        "tlsCertFile": format!("{PKI}/{name}.crt"),
        "tlsPrivateKeyFile": format!("{PKI}/{name}.key"),
        "maxPods": options.max_pods,
        "registerWithTaints": Vec::from_iter(taint),
        "nodeStatusUpdateFrequency": "1s",
        "cgroupDriver": "cgroupfs",
        "failCgroupV1": false,
        "failSwapOn": false,
        "oomScoreAdj": 0,
        // It exits sooner than write a sysctl of the whole kernel.
        "protectKernelDefaults": true,
        // There is no registry to bring a collected image back.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "50Mi"},
        "localStorageCapacityIsolation": false,
    })
}
