//! The kinds of node that are compared, and what each has before its kubelet starts.

use std::fs;
use std::path::Path;

use azcni_cluster::{NodeOptions, Worker};
use azcni_lab::{Host, mounts};
use serde_json::json;

pub const STARTUP_TAINT: &str = "readiness.k8s.io/azcni-not-ready";
/// Room for the first pod, for azcni's own and for the agent's spare addresses.
const HEADROOM: usize = 10;
const MAX_SECONDARIES: usize = 255;

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    /// Its binaries and its conflist are on the disk already, so nothing has to be installed.
    Ptp,
    /// azcni, on a NIC that has an address for every pod.
    Filled,
    /// azcni, on a NIC that has no secondary address.
    Bare,
}

impl Contender {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ptp => "ptp",
            Self::Filled => "azcni, filled",
            Self::Bare => "azcni, bare",
        }
    }

    pub fn options(self, pods: usize) -> NodeOptions {
        let room = pods + HEADROOM;
        NodeOptions {
            secondaries: if self == Self::Filled { room.min(MAX_SECONDARIES) } else { 0 },
            max_pods: room.try_into().expect("--pods is small"),
            startup_taint: (self != Self::Ptp).then_some(STARTUP_TAINT),
            ..NodeOptions::default()
        }
    }

    /// The image is put on the node beforehand, since a pull would time the registry.
    pub fn prepare(self, worker: &Worker, image: &Path) {
        if self != Self::Ptp {
            return worker.load_image(image);
        }
        let (machine, folders) = (&worker.machine, worker.options.distribution);
        for name in ["ptp", "host-local", "loopback"] {
            let copy = machine.path(&format!("{}/{name}", folders.bin_dir()));
            fs::copy(mounts::reference_directory().join(name), copy).expect("a reference plugin");
        }
        let routes = json!([{"dst": "0.0.0.0/0"}]);
        let ipam = json!({"type": "host-local", "subnet": "10.250.0.0/23", "routes": routes});
        let plugins = json!([{"type": "ptp", "ipam": ipam}]);
        let conflist = json!({"cniVersion": "1.0.0", "name": "peer", "plugins": plugins});
        machine.write(&format!("{}/10-ptp.conflist", folders.conf_dir()), conflist.to_string());
    }
}
