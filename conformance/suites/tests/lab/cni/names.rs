//! The plugin under its other names.

use std::net::{Ipv4Addr, SocketAddrV4};

use azcni_lab::traffic::{PORT, transfer_via};
use azcni_lab::{Cnitool, Host, Lab, Pod, sealed};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::locks::{STOPS_AT_SLEEP, signal, stop_when};

/// Runs the conflist that v1 ships, with these keys added to its first plugin.
fn serve_a_pod_as_v1(lab: &Lab, extra: &Value) {
    let (node, peer) = (lab.node(1), lab.node(0));
    let mut azure_vnet = json!({
        "type": "azure-vnet",
        "mode": "transparent",
        "ipsToRouteViaHost": ["169.254.20.10"],
        "ipam": {"type": "azure-vnet-ipam"},
    });
    for (key, value) in extra.as_object().unwrap() {
        azure_vnet[key] = value.clone();
    }
    let portmap = json!({"type": "portmap", "capabilities": {"portMappings": true}, "snat": true});
    let mapping = json!({"hostPort": 30080, "containerPort": PORT, "protocol": "tcp"});
    let cnitool = Cnitool::chain(&node, "0.3.0", json!([azure_vnet, portmap]))
        .offering(json!({"portMappings": [mapping]}));
    let pod = node.pod("web");

    assert!(peer.pings(cnitool.run("add", &pod).address()));
    transfer_via(&peer, &pod, SocketAddrV4::new(node.address(), 30080), 1024).unwrap();
    node.audit(&[&pod]);

    cnitool.run("del", &pod).silent();
    node.audit(&[]);
}

#[test]
fn the_stock_conflist_of_v1_runs_unchanged() {
    sealed(|lab| serve_a_pod_as_v1(lab, &json!({})));
}

#[test]
fn the_empty_values_from_the_installer_of_v1_are_accepted() {
    let empty = json!({"dns": {}, "runtimeConfig": {"dns": {}}, "windowsSettings": {}});
    sealed(|lab| serve_a_pod_as_v1(lab, &empty));
}

fn ptp_over(ipam: &str) -> Value {
    json!({"cniVersion": "1.0.0", "type": "ptp", "ipam": {"type": ipam}})
}

fn serve_three_pods_through_ptp(lab: &Lab, ipam: &str) {
    let (node, peer) = (lab.node(3), lab.node(0));
    let cnitool = Cnitool::chain(&node, "1.0.0", json!([ptp_over(ipam)]));
    let pods = node.pods(3);
    for pod in &pods {
        assert!(peer.pings(cnitool.run("add", pod).address()));
        cnitool.run("check", pod).silent();
    }
    node.audit(&pods.iter().collect::<Vec<_>>());
    for pod in &pods {
        cnitool.run("del", pod).silent();
    }
    node.audit(&[]);
}

#[test]
fn azcni_ipam_serves_ptp_with_no_subnet_given() {
    sealed(|lab| serve_three_pods_through_ptp(lab, "azcni-ipam"));
}

#[test]
fn azure_vnet_ipam_serves_ptp_with_no_subnet_given() {
    sealed(|lab| serve_three_pods_through_ptp(lab, "azure-vnet-ipam"));
}

#[test]
fn an_ipam_result_has_the_subnets_gateway_and_no_interfaces() {
    sealed(|lab| {
        let node = lab.node(1);
        let (pod, nic) = (node.pod("web"), node.nic());
        let call = pod.call("ADD").with(ptp_over("azcni-ipam"));
        let result = call.plugin("azcni-ipam").run().result();

        let address = format!("{}/22", nic.secondaries[0]);
        let ips = json!([{"address": address, "gateway": nic.gateway()}]);
        assert_eq!(result["ips"], ips);
        assert_eq!(result["routes"][0]["dst"], "0.0.0.0/0");
        assert_eq!(result.get("interfaces"), None);
        assert_eq!(pod.link("eth0"), None);
    });
}

#[test]
fn a_lease_taken_through_ptp_is_reclaimed_only_once_its_sandbox_is_gone() {
    sealed(|lab| {
        let node = lab.node(1);
        let (old, new) = (node.pod("old"), node.pod("new"));
        let add = |pod: &Pod| pod.call("ADD").with(ptp_over("azcni-ipam")).run();
        let address = add(&old).address();

        let refused = add(&new);
        assert!(refused.stdout.contains("no free address"), "{refused}");
        new.call("DEL").with(ptp_over("azcni-ipam")).run().silent();
        new.call("ADD").run().error(11, &[]);
        node.audit(&[&old]);

        old.destroy();
        assert_eq!(add(&new).address(), address);
        node.audit(&[&new]);
    });
}

#[test]
fn an_address_that_ptp_has_returned_is_leased_only_once_its_link_is_gone() {
    sealed(|lab| {
        let (node, peer) = (lab.node(2), lab.node(0));
        let (old, other, new) = (node.pod("old"), node.pod("other"), node.pod("new"));
        let ptp = |verb, pod: &Pod| pod.call(verb).with(ptp_over("azcni-ipam"));
        let (address, spare) =
            (ptp("ADD", &old).run().address(), ptp("ADD", &other).run().address());
        // The first half of ptp's DEL.
        ptp("DEL", &old).plugin("azcni-ipam").run().silent();
        ptp("ADD", &new).plugin("azcni-ipam").run().error(11, &["2 in use by pods"]);

        ptp("DEL", &other).run().silent();
        assert_eq!(ptp("ADD", &other).run().address(), spare, "though the other is idle longer");

        ptp("DEL", &old).run().silent();
        assert_eq!(ptp("ADD", &new).run().address(), address);
        assert!(peer.pings(address));
        node.audit(&[&other, &new]);
    });
}

#[test]
fn a_lease_waits_for_ptp_to_delete_the_link_of_the_last_free_address() {
    sealed(|lab| {
        let node = lab.node(1);
        let (old, new) = (node.pod("old"), node.pod("new"));
        let ptp = |verb, pod: &Pod| pod.call(verb).with(ptp_over("azcni-ipam"));
        let address = ptp("ADD", &old).run().address();
        ptp("DEL", &old).plugin("azcni-ipam").run().silent();

        let add = ptp("ADD", &new).plugin("azcni-ipam").under(STOPS_AT_SLEEP).start();
        stop_when(&node, add.pid(), || true);
        old.ip("link del eth0");
        signal(add.pid(), Signal::SIGCONT);
        assert_eq!(add.finish().address(), address);
    });
}

#[test]
fn loopback_brings_lo_up_and_leases_nothing() {
    sealed(|lab| {
        let node = lab.node(1);
        for version in ["0.3.1", "1.0.0"] {
            let pod = node.pod("web").interface("lo");
            let cnitool = Cnitool::chain(&node, version, json!([{"type": "loopback"}]));
            assert!(!pod.pings(Ipv4Addr::LOCALHOST));

            let added = cnitool.run("add", &pod);
            assert_eq!(added.address(), Ipv4Addr::LOCALHOST);
            assert_eq!(added.result()["interfaces"][0]["name"], "lo");
            assert!(pod.pings(Ipv4Addr::LOCALHOST));

            pod.destroy();
            cnitool.run("del", &pod).silent();
        }
        assert_eq!(node.wireserver().requests(), 0);
        node.audit(&[]);
    });
}

#[test]
fn loopback_fails_check_when_lo_is_down() {
    sealed(|lab| {
        let node = lab.node(0);
        let pod = node.pod("web").interface("lo");
        let cnitool = Cnitool::chain(&node, "1.0.0", json!([{"type": "loopback"}]));
        cnitool.run("add", &pod).address();
        cnitool.run("check", &pod).silent();
        pod.ip("link set lo down");
        assert!(!cnitool.run("check", &pod).status.success());
    });
}
