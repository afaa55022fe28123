//! A node's policy engine, and the API server that it watches.

use std::time::Instant;

use azcni_lab::{Node, PolicyEngine, within};

use super::api::{Api, KUBECONFIG};
use super::objects::Cluster;

pub struct Enforcer {
    pub api: Api,
    pub engine: PolicyEngine,
    /// From its start until it was ready, in seconds.
    pub start_up: f64,
}

impl Enforcer {
    pub fn start(node: &Node, cluster: Cluster) -> Self {
        let (api, began) = (Api::start(node, cluster), Instant::now());
        let engine = node
            .policy_engine("")
            .env("KUBECONFIG", KUBECONFIG)
            .env("AZCNI_LOG_LEVEL", "info")
            .start();
        within(300, "the engine was ready", || matches!(engine.get("/readyz"), Some((200, _))));
        Self { api, engine, start_up: began.elapsed().as_secs_f64() }
    }
}
