//! Stands in for `azcni-policy`: `nft` makes its table and the elements that ADD waits for.

use std::fs::File;

use azcni_lab::{Host, Node, Pod, eventually};
use serde_json::{Value, json};

const TABLE: &str = "inet azcni-policy";

pub fn key() -> Value {
    json!({"networkPolicy": true})
}

/// It admits no link yet, and no packet meets its one rule.
pub fn make_table(node: &Node) {
    node.run(&format!("nft add table {TABLE}"));
    node.run(&format!("nft add map {TABLE} ingress {{ type iface_index : verdict ; }}"));
    node.run(&format!("nft add chain {TABLE} to_pod"));
    node.run(&format!("nft add rule {TABLE} to_pod accept"));
}

pub fn make_dormant(node: &Node) {
    node.run(&format!("nft add table {TABLE} {{ flags dormant ; }}"));
}

pub fn has_table(node: &Node) -> bool {
    node.run("nft list tables").contains(TABLE)
}

/// Waits until an ADD has made the pod's link.
pub fn await_link(pod: &Pod) {
    eventually("the pod had its link", || pod.try_run("ip link show eth0", "").status.success());
}

pub fn admit(pod: &Pod) {
    await_link(pod);
    let link = &pod.host_link()["ifindex"];
    pod.node().run(&format!("nft add element {TABLE} ingress {{ {link} : accept }}"));
}

/// Admits the links that the node has, and the next ones that it will make.
pub fn admit_all(node: &Node) {
    let elements: Vec<_> = (1..=400).map(|link| format!("{link} : accept")).collect();
    node.run(&format!("nft add element {TABLE} ingress {{ {} }}", elements.join(" , ")));
}

pub fn admit_none(node: &Node) {
    node.run(&format!("nft flush map {TABLE} ingress"));
}

/// The engine counts as running until this is dropped.
pub fn hold_engines_lock(node: &Node) -> File {
    node.run("mkdir -p /run/azcni");
    let file = node.enter(|| File::create("/run/azcni/policy.lock")).unwrap();
    file.lock().unwrap();
    file
}
