//! A real API server with the chart installed, and the replicas of the controller.

use std::env;
use std::sync::{Mutex, MutexGuard};

use azcni_cluster::{ApiClient, ApiServer};
use azcni_lab::{Controller, Lab, Node, mounts};
use fastrand::Rng;

const TOOLS: [&str; 4] = ["etcd", "helm", "kube-apiserver", "openssl"];

pub(super) struct ControlPlane {
    pub api: ApiServer,
    account: ApiClient,
    pub replicas: Vec<Replica>,
    /// The faults that are to come. Each has its turn before any comes again.
    faults: Mutex<Vec<Fault>>,
}

pub(super) struct Replica {
    pub name: String,
    pub node: Node,
    pub process: Mutex<Controller>,
}

#[derive(Clone, Copy)]
pub(super) enum Fault {
    KillLeader,
    StopLeader,
    DeposeLeader,
    KillApiServer,
}

/// A program that the nodes with Kubernetes need, and that is not on `PATH`.
pub fn missing_tool() -> Option<&'static str> {
    let path = env::var_os("PATH").unwrap_or_default();
    let is_there = |tool: &str| env::split_paths(&path).any(|folder| folder.join(tool).exists());
    let is_built = mounts::product_directory().join("azcni-controller").exists();
    TOOLS.into_iter().find(|tool| !is_there(tool)).or((!is_built).then_some("azcni-controller"))
}

impl ControlPlane {
    pub fn start(lab: &Lab, replicas: usize) -> Self {
        let api = ApiServer::start(lab);
        api.install("--set=controller.enabled=true --set=networkPolicy.enabled=true");
        let account = api.as_controller();
        let mut plane = Self { api, account, replicas: Vec::new(), faults: Mutex::default() };
        for node in (0..replicas).map(|_| lab.node(0)) {
            let process = plane.start_controller(&node).into();
            plane.replicas.push(Replica { name: node.vm().name, node, process });
        }
        plane
    }

    /// It asks the API server for nothing, since that may be down.
    pub fn start_controller(&self, node: &Node) -> Controller {
        let kubeconfig = self.account.write_kubeconfig(node, "controller");
        node.controller("--resync-interval 5s").env("KUBECONFIG", &kubeconfig).start()
    }

    /// The logs of the replicas that run now. Those of earlier ones are in the journals.
    pub fn dump(&self) -> String {
        let log = |it: &Replica| format!("=== {}\n{}\n", it.label(), it.process().log());
        self.replicas.iter().map(log).collect()
    }

    pub fn leader(&self) -> Option<&Replica> {
        self.replicas.iter().find(|it| it.process().metric("azcni_controller_leader") == Some(1.0))
    }

    pub fn next_fault(&self, random: &mut Rng) -> Fault {
        use Fault::{DeposeLeader, KillApiServer, KillLeader, StopLeader};
        let mut faults = self.faults.lock().unwrap();
        if faults.is_empty() {
            faults.extend([KillLeader, KillLeader, StopLeader, DeposeLeader, KillApiServer]);
            random.shuffle(&mut faults);
        }
        faults.pop().unwrap()
    }
}

impl Replica {
    pub fn process(&self) -> MutexGuard<'_, Controller> {
        self.process.lock().unwrap()
    }

    pub fn label(&self) -> String {
        format!("the controller on {}", self.name)
    }
}
