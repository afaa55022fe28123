//! From the creation of a ReplicaSet's first pod until all its pods are ready.

use std::collections::BTreeSet;
use std::time::Duration;

use azcni_cluster::{Cluster, Watch, Worker};
use azcni_emulator::Op;
use azcni_lab::json::text;
use serde_json::{Value, json};

use super::join::is_ready;

pub struct Burst {
    pub half: Duration,
    pub all: Duration,
    /// The node's pods whose sandbox failed at least once, with its first pod.
    pub retried: usize,
    pub writes: usize,
}

pub fn time(cluster: &Cluster, worker: &Worker, count: usize, pods: &mut Watch) -> Burst {
    let name = format!("burst-on-{}", worker.name());
    let writes = || worker.machine.node.azure.count(Op::Write);
    let (writes_before, labels) = (writes(), json!({"app": name}));
    let template =
        json!({"metadata": {"labels": labels}, "spec": worker.pod_manifest(&name)["spec"]});
    cluster.apply(json!({
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": {"name": name},
        "spec": {"replicas": count, "selector": {"matchLabels": labels}, "template": template},
    }));
    let is_ours = |pod: &Value| pod["metadata"]["labels"]["app"] == *name;
    let began = pods.when(cluster, "the first pod is created", is_ours);
    let [half, all] = [count.div_ceil(2), count].map(|goal| {
        let mut ready = BTreeSet::new();
        let reached = pods.when(cluster, &format!("{goal} pods are ready"), |pod| {
            if is_ours(pod) && is_ready(pod) {
                ready.insert(pod["metadata"]["name"].to_string());
            }
            ready.len() == goal
        });
        reached - began
    });
    let writes = writes() - writes_before;
    let failures = cluster.get("events --field-selector=reason=FailedCreatePodSandBox");
    let failures = failures["items"].as_array().into_iter().flatten();
    let failed = failures.map(|event| text(&event["involvedObject"]["name"]));
    let retried = BTreeSet::from_iter(failed.filter(|pod| pod.contains(worker.name()))).len();
    cluster.kubectl(&format!("delete replicaset {name} --wait=false"));
    Burst { half, all, retried, writes }
}
