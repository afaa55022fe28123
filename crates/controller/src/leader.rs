//! What the leader's tasks share.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Instant,
};

use azcni_io::lock;
use azcni_ipam::BootTime;
use azcni_k8s::Connection;
use azcni_scaler::Fault;

use crate::{
    azure::Azure, cache::Cache, flags::Flags, lease::Term, metrics::Metrics, rights::Rights,
    subnets::Subnets,
};

pub struct Leader {
    pub flags: Flags,
    pub api: Connection,
    pub azure: Azure,
    pub metrics: Arc<Metrics>,
    pub term: Term,
    pub cache: Arc<Cache>,
    pub subnets: Mutex<Subnets>,
    pub rights: Mutex<Rights>,
    /// The nodes whose `status.retry` is to be raised.
    pub retries: Mutex<BTreeSet<String>>,
    started: Instant,
}

impl Leader {
    /// Starts to watch the cluster.
    pub fn new(
        flags: Flags,
        api: Connection,
        azure: Azure,
        metrics: Arc<Metrics>,
        term: Term,
    ) -> Self {
        let cache = Cache::start(&api, &term, flags.node_selector.clone());
        let (subnets, rights, retries) = Default::default();
        let started = Instant::now();
        Self { flags, api, azure, metrics, term, cache, subnets, rights, retries, started }
    }

    /// The time, as the pure decisions take it.
    pub fn now(&self) -> BootTime {
        BootTime::default() + self.started.elapsed()
    }

    /// Tells the node's agent that a refused request may now succeed.
    pub fn retry(&self, node: &str) {
        lock(&self.retries).insert(node.into());
        self.cache.wake(node);
    }

    pub fn take_retry(&self, node: &str) -> bool {
        lock(&self.retries).remove(node)
    }

    pub fn retry_refused(&self) {
        for object in self.cache.objects.state() {
            let answer = object.status.answer.iter();
            if answer.flat_map(|it| it.edit_fault.iter().chain(&it.read_fault)).any(is_refusal) {
                self.retry(object.name());
            }
        }
    }

    pub fn show_metrics(&self) {
        let (mut served, mut refused, mut waiting) = (0, 0, 0);
        let nodes = self.cache.nodes.state();
        for object in nodes.iter().filter_map(|node| self.cache.object(node.name())) {
            let fault = object.status.answer.as_ref().and_then(|it| it.read_fault.as_ref());
            match fault.is_some_and(is_refusal) {
                true => refused += 1,
                false => served += usize::from(object.status.vm.is_some()),
            }
            waiting += i64::from(object.status.waiting);
        }
        self.metrics.show_nodes("served", served);
        self.metrics.show_nodes("refused", refused);
        self.metrics.show_nodes("pending", nodes.len() - served - refused);
        self.metrics.waiting_pods.set(waiting);
        self.metrics.queue_length.set(self.azure.queue_length() as i64);
    }
}

fn is_refusal(fault: &azcni_k8s::azure_node::Fault) -> bool {
    Fault::from(fault.clone()).kind.is_refusal()
}
