//! Sets a node up for Azure CNI v1's own binaries, so that they ask nothing outside that node.
//!
//! v1 has the addresses of Azure's wireserver and IMDS built in, and no setting moves them to the
//! emulator. So it reads the NIC's addresses from its interfaces file, which saves it a request in
//! each call. The node has no default route, and the run fails if anything has looked for one.

use std::io;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::{fs, thread};

use azcni_lab::{Host, Node};
use serde_json::{Value, json};

/// Its `CNI_PATH` and its `TMPDIR`. Only the two plugins are copied there, and so not the telemetry.
pub const FOLDER: &str = "/run/bench/v1";
pub const BINARIES: [&str; 2] = ["azure-vnet", "azure-vnet-ipam"];
const TELEMETRY_SOCKET: &str = "/var/run/azure-vnet-telemetry.sock";

/// Returns the entry of its conflist.
pub fn set_up(node: &Node, binaries: &Path) -> Value {
    node.ip("route del default");
    for name in BINARIES {
        let binary = fs::read(binaries.join(name)).expect("--v1 has both binaries");
        node.write(&format!("{FOLDER}/{name}"), binary);
        node.run(&format!("chmod +x {FOLDER}/{name}"));
    }
    // Without this file, later releases ask IMDS for the labels of their log.
    node.write(&format!("{FOLDER}/azuremetadata.json"), "{}");
    node.write("/etc/kubernetes/interfaces.json", interfaces(node).to_string());
    discard_telemetry(node);
    let ipam = json!({"type": "azure-vnet-ipam", "environment": "mas"});
    json!({"cniVersion": "0.3.0", "name": "azure", "type": "azure-vnet", "mode": "transparent", "ipam": ipam})
}

fn interfaces(node: &Node) -> Value {
    let (nic, link) = (node.nic(), node.link("eth0").expect("the node has its NIC"));
    let entry = |address| json!({"Address": address, "IsPrimary": address == nic.primary});
    let addresses: Vec<_> =
        nic.secondaries.iter().copied().chain([nic.primary]).map(entry).collect();
    let subnet = json!({"Prefix": nic.subnet, "IPAddresses": addresses});
    json!({"Interfaces": [{"MacAddress": link["address"], "IsPrimary": true, "IPSubnets": [subnet]}]})
}

/// Where nobody listens, each call tries to start the telemetry's daemon, and waits for it.
fn discard_telemetry(node: &Node) {
    let listener = node.enter(|| UnixListener::bind(TELEMETRY_SOCKET)).expect("a socket");
    thread::spawn(move || {
        for mut call in listener.incoming().flatten() {
            thread::spawn(move || io::copy(&mut call, &mut io::sink()));
        }
    });
}

/// Its DEL leaves the veth pair to go with the pod's namespace, so only the routes can be checked.
pub fn assert_empty(node: &Node) {
    assert_eq!(node.list("route show").len(), 1, "v1 left routes");
    let counters = node.run("cat /proc/net/snmp");
    let mut lines = counters.lines().map(str::split_whitespace);
    let mut ip = lines.next().into_iter().flatten().zip(lines.next().into_iter().flatten());
    let unrouted = ip.find_map(|(name, count)| (name == "OutNoRoutes").then_some(count));
    assert_eq!(
        unrouted,
        Some("0"),
        "v1 tried to reach a host outside the lab, and may have waited"
    );
}
