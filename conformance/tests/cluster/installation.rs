//! What must hold however the product was installed.

use azcni_conformance::Host;
use azcni_conformance::cluster::{Cluster, ClusterPod, Worker, shipped_image};
use azcni_conformance::traffic::transfer;
use serde_json::Value;

pub const CONFLIST: &str = "/etc/cni/net.d/09-azcni.conflist";

pub fn makes_the_nodes_ready(cluster: &Cluster, install: impl FnOnce()) {
    cluster.step("the nodes are NotReady for want of a network");
    cluster.load_image(&shipped_image());
    for worker in &cluster.workers {
        cluster.until("kubelet misses a network plugin", || {
            let ready = cluster.readiness(worker);
            ready["status"] == "False"
                && ready["message"].to_string().contains("NetworkReady=false")
        });
    }

    cluster.step("installing makes them Ready");
    install();
    wait_for_rollout(cluster);
    for worker in &cluster.workers {
        cluster.until("the node is Ready", || cluster.readiness(worker)["status"] == "True");
        let wireserver = worker.machine.node.wireserver();
        assert!(wireserver.requests() > 0, "{} never asked its wireserver", worker.name());
        assert_eq!(conflist(worker)["plugins"][0]["wireserverUrl"], wireserver.url());
    }
}

pub fn wait_for_rollout(cluster: &Cluster) {
    let status = "rollout status --namespace=kube-system --timeout=5s daemonset/azcni";
    cluster.wait_for("every installer is ready", status);
}

pub fn conflist(worker: &Worker) -> Value {
    serde_json::from_str(&worker.machine.read(CONFLIST)).unwrap()
}

/// Each pod reaches the other, which sees it under its own address.
pub fn reach_each_other(one: &ClusterPod, other: &ClusterPod) {
    for (client, server) in [(one, other), (other, one)] {
        assert_eq!(transfer(client, server, server.address, 1 << 20).source, client.address);
    }
}
