//! A pod's whole life under the CNI project's own `cnitool`, in each version that it speaks.

use azcni_conformance::{Cnitool, Host, Lab, sealed};
use serde_json::json;

fn serve_a_pod(lab: &Lab, version: &str) {
    let (node, peer) = (lab.node(1), lab.node(0));
    let cnitool = Cnitool::chain(&node, version, json!([{"type": "azcni"}]));
    let has_check = version >= "0.4.0";
    let pod = node.pod("web");

    let added = cnitool.run("add", &pod);
    assert_eq!(added.result()["cniVersion"], version);
    assert_eq!([added.address()], *node.nic().secondaries);
    assert!(pod.pings(peer.address()) && peer.pings(added.address()));
    node.audit(&[&pod]);

    if has_check {
        cnitool.run("check", &pod).silent();
        pod.ip("route del default");
        assert!(!cnitool.run("check", &pod).status.success());
    }

    for _ in 0..2 {
        cnitool.run("del", &pod).silent();
        node.audit(&[]);
    }
}

#[test]
fn version_0_1_0_serves_a_pod() {
    sealed(|lab| serve_a_pod(lab, "0.1.0"));
}

#[test]
fn version_0_2_0_serves_a_pod() {
    sealed(|lab| serve_a_pod(lab, "0.2.0"));
}

#[test]
fn version_0_3_0_serves_a_pod() {
    sealed(|lab| serve_a_pod(lab, "0.3.0"));
}

#[test]
fn version_0_3_1_serves_a_pod() {
    sealed(|lab| serve_a_pod(lab, "0.3.1"));
}

#[test]
fn version_0_4_0_serves_a_pod() {
    sealed(|lab| serve_a_pod(lab, "0.4.0"));
}

#[test]
fn version_1_0_0_serves_a_pod() {
    sealed(|lab| serve_a_pod(lab, "1.0.0"));
}

#[test]
fn libcni_reads_our_errors() {
    sealed(|lab| {
        let node = lab.node(0);
        let pod = node.pod("web");
        let message = pod.call("ADD").run().error(11, &[]);
        let cnitool = Cnitool::chain(&node, "1.0.0", json!([{"type": "azcni"}]));
        let refused = cnitool.run("add", &pod);
        assert!(!refused.status.success());
        assert!(refused.stderr.contains(&message), "{refused}");
    });
}

#[test]
fn del_needs_no_cached_result() {
    sealed(|lab| {
        let node = lab.node(1);
        let cnitool = Cnitool::chain(&node, "1.0.0", json!([{"type": "azcni"}]));
        let pod = node.pod("web");
        cnitool.run("add", &pod).address();
        let cached = node.run("find /var/lib/cni/results -type f");
        let cached = cached.trim();

        // Some versions of libcni give up on an empty cache file before they call any plugin.
        node.write(cached, "");
        if !cnitool.run("del", &pod).status.success() {
            node.audit(&[&pod]);
            node.run(&format!("rm {cached}"));
            cnitool.run("del", &pod).silent();
        }
        node.audit(&[]);
    });
}
