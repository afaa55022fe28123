//! Network policy on one node: its engine, its objects in the API server, and its denied probes.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use azcni_cluster::{ApiClient, ApiServer};
use azcni_lab::{Host, Node, PolicyEngine};

use crate::denials::Denials;
use crate::policies::Policies;

pub(super) struct NodePolicy {
    /// Held for as long as the run keeps the engine stopped or dead.
    pub engine: Mutex<Option<PolicyEngine>>,
    pub policies: Policies,
    pub denials: Denials,
    account: ApiClient,
    /// Whether this engine has been seen ready. From then on it can restore its table from memory.
    knows_cluster: AtomicBool,
}

impl NodePolicy {
    pub fn start(api: &ApiServer, node: &Node, observer: &Node) -> Self {
        let policy = Self {
            engine: Mutex::default(),
            policies: Policies::create(api, &node.vm().name, observer.address()),
            denials: Denials::new(observer),
            account: api.as_policy_engine(),
            knows_cluster: AtomicBool::default(),
        };
        *policy.engine.lock().unwrap() = Some(policy.new_engine(node));
        policy
    }

    /// It asks the API server for nothing, since that may be down.
    pub fn new_engine(&self, node: &Node) -> PolicyEngine {
        self.knows_cluster.store(false, Ordering::SeqCst);
        let kubeconfig = self.account.write_kubeconfig(node, "policy");
        node.policy_engine("").env("KUBECONFIG", &kubeconfig).start()
    }

    pub fn is_ready(&self, engine: &PolicyEngine) -> bool {
        let is_ready = matches!(engine.get("/readyz"), Some((200, _)));
        self.knows_cluster.fetch_or(is_ready, Ordering::SeqCst);
        is_ready
    }

    /// Whether the kernel has the engine's table; `None` while no engine could have restored it.
    pub fn has_table(&self, node: &Node) -> Option<bool> {
        let engine = self.engine.try_lock().ok()?;
        let is_able = self.knows_cluster.load(Ordering::SeqCst) || self.is_ready(engine.as_ref()?);
        drop(engine);
        let list = || node.try_run("nft list chain inet azcni-policy to_pod", "");
        is_able.then(|| list().status.success())
    }
}
