//! A cluster's life after `kubectl apply`.

use azcni_conformance::cluster::{self, Cluster, ClusterPod, NodeOptions, ProxyMode};
use azcni_conformance::traffic::transfer;

use crate::installation::{self, reach_each_other};
use crate::{guards, services};

#[test]
fn the_manifest_gives_a_cluster_a_working_pod_network() {
    cluster::sealed(|lab| {
        let outside = guards::kernel_settings();
        let options = NodeOptions { secondaries: 2, ..NodeOptions::default() };
        let cluster = &Cluster::start(lab, &[options; 2]);
        installation::makes_the_nodes_ready(cluster, || {
            cluster.apply_shipped("azcni-installer.yaml");
        });

        let [server, neighbour, remote] = pods_hold_nic_addresses(cluster);
        cluster.step("pods reach each other, on one node and across nodes");
        reach_each_other(&server, &neighbour);
        reach_each_other(&server, &remote);

        let peer = lab.node(0);
        assert_eq!(transfer(&peer, &server, server.address, 1 << 20).source, peer.address());
        let callers = services::Callers { neighbour: &neighbour, remote: &remote, peer: &peer };
        for mode in [ProxyMode::Iptables, ProxyMode::Nftables] {
            cluster.step(&format!("ClusterIP, NodePort and hostPort work in {mode:?} mode"));
            cluster.set_proxy_mode(mode);
            services::lead_to(cluster, &server, &callers);
        }

        one_pod_too_many_is_told_why(cluster);
        let heir = a_deleted_pods_address_returns(cluster, &neighbour);
        reach_each_other(&heir, &remote);
        guards::hold(cluster, &outside);
    });
}

/// Fills the first node, and puts one pod on the second.
fn pods_hold_nic_addresses(cluster: &Cluster) -> [ClusterPod; 3] {
    cluster.step("pods hold their NIC's addresses");
    let (here, there) = (&cluster.workers[0], &cluster.workers[1]);
    services::create_server(cluster, here);
    cluster.apply(here.pod_manifest("neighbour"));
    cluster.apply(there.pod_manifest("remote"));
    let pods = [services::SERVER, "neighbour", "remote"].map(|name| cluster.running_pod(name));

    let mut held = [pods[0].address, pods[1].address];
    held.sort();
    assert_eq!(here.machine.node.nic().secondaries, held);
    assert_eq!(here.machine.node.leases(), held);
    assert!(there.machine.node.nic().secondaries.contains(&pods[2].address));
    pods
}

fn one_pod_too_many_is_told_why(cluster: &Cluster) {
    cluster.step("one pod too many is told the cause and the remedy");
    let full = &cluster.workers[0];
    let before = cluster.readiness(full);
    cluster.apply(full.pod_manifest("extra"));
    let mut description = String::new();
    cluster.until("the pod's sandbox fails", || {
        description = cluster.kubectl("describe pod extra");
        description.contains("FailedCreatePodSandBox")
    });
    let cause = "no free address: the NIC has 2 secondary addresses, 2 in use by pods";
    for words in [cause, "add IP configurations to the NIC"] {
        assert!(description.contains(words), "no `{words}` in:\n{description}");
    }

    // kubelet asks the runtime about the network every 5 s, so a change would show by then.
    std::thread::sleep(std::time::Duration::from_secs(7));
    let after = cluster.readiness(full);
    assert_eq!(after["status"], "True");
    assert_eq!(after["lastTransitionTime"], before["lastTransitionTime"]);
}

fn a_deleted_pods_address_returns(cluster: &Cluster, doomed: &ClusterPod) -> ClusterPod {
    cluster.step("a deleted pod's address goes to the pod that waits");
    cluster.delete_pods(&[&doomed.name]);
    let heir = cluster.running_pod("extra");
    assert_eq!(heir.address, doomed.address);
    heir
}
