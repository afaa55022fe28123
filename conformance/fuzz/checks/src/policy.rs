//! Pods, namespaces and policies, one on each line, and the rules that they are compiled to.

// The compiler's own tests have a model of nftables, which refuses what the kernel would.
#[allow(clippy::indexing_slicing, clippy::panic, dead_code)]
#[path = "../../../../crates/netpol/src/compiler/tests/kernel.rs"]
mod kernel;

use std::net::IpAddr;

use azcni_k8s::is_name;
use azcni_netpol::{Compiler, Namespace, NetworkPolicy, Pod, Protocol, Sandbox, Settings};
use itertools::{Itertools, iproduct};
use serde::Deserialize;
use serde_json::Value;

use self::kernel::{GROUP, Kernel, NIC, Packet};

const NODE: &str = "this";
/// Of addresses, and of ports. The number of packets is their product.
const MOST_TRIED: usize = 8;

pub fn check(input: &[u8]) {
    let settings = Settings { node: NODE.into(), link_group: GROUP, log_drops: true };
    let (mut compiler, mut kernel) = (Compiler::new(settings), Kernel::default());
    for (object, epoch) in crate::json_lines(input).zip(1..) {
        apply(&object, &mut compiler);
        commit(&mut compiler, &mut kernel, epoch);
    }
    let Some(pod) = local_pod(&compiler) else { return };
    let (uid, addresses) = (Some(pod.metadata.uid.to_string()), pod.addresses.to_vec());
    compiler.set_link(NIC + 1, Some(Sandbox { pod: Some(pod.metadata.key()), uid, addresses }));
    commit(&mut compiler, &mut kernel, 0);
    rules_agree_with_explain(&compiler, &kernel, &pod, &String::from_utf8_lossy(input));
}

fn commit(compiler: &mut Compiler, kernel: &mut Kernel, epoch: u32) {
    let change = compiler.change();
    kernel.apply(change.unwrap_or_else(|| compiler.replacement(kernel.contents(), epoch)));
}

fn apply(object: &Value, compiler: &mut Compiler) -> Option<()> {
    match object.get("kind")?.as_str()? {
        "Pod" => compiler.set_pod(Pod::deserialize(object).ok().filter(has_valid_name)?),
        "Namespace" => {
            let metadata = Namespace::deserialize(object).ok()?.metadata;
            compiler.set_namespace(&metadata.name, Some(metadata.labels));
        }
        _ => {
            let policy = NetworkPolicy::deserialize(object);
            // A policy that was skipped would leave its pods open.
            assert_eq!(policy.is_ok(), Namespace::deserialize(object).is_ok(), "spec failed it");
            compiler.set_policy(policy.ok()?);
        }
    }
    Some(())
}

/// The API server sees to this, and `namespace/name` would be ambiguous without it.
fn has_valid_name(Pod { metadata, .. }: &Pod) -> bool {
    is_name(&metadata.namespace, 63) && is_name(&metadata.name, 253)
}

/// One that holds all of its addresses, so that its link and the cluster say the same.
fn local_pod(compiler: &Compiler) -> Option<Pod> {
    let holds = |pod: &Pod, &at| compiler.cluster().holder(at).is_some_and(|it| **it == *pod);
    compiler.scheduled_pods().find(|pod| pod.addresses.iter().all(|at| holds(pod, at))).cloned()
}

/// Tries the addresses and the ports that the input names.
fn rules_agree_with_explain(compiler: &Compiler, kernel: &Kernel, pod: &Pod, text: &str) {
    let addresses = text.split(['"', '/']).filter_map(|word| word.parse::<IpAddr>().ok());
    let peers =
        addresses.filter(|it| !pod.addresses.iter().chain(&pod.node_addresses).contains(it));
    let numbers = text.split([':', ',', '}']).filter_map(|word| word.parse::<u16>().ok());
    let ports = numbers.flat_map(|it| [it, it.wrapping_add(1)]).unique().take(MOST_TRIED);
    let (ports, cluster) = (Vec::from_iter(ports), compiler.cluster());

    let pairs = iproduct!(peers.unique().take(MOST_TRIED), pod.addresses.iter().copied());
    for (peer, own) in pairs.filter(|(peer, own)| peer.is_ipv4() == own.is_ipv4()) {
        let (peer, own) = ((NIC, peer), (NIC + 1, own));
        for ((from, to), protocol, &port) in
            iproduct!([(peer, own), (own, peer)], Protocol::ALL, &ports)
        {
            let why = cluster.explain(cluster.end_at(from.1), cluster.end_at(to.1), protocol, port);
            let decision = if from == own { why.egress } else { why.ingress };
            let packet = Packet { from, to, protocol: protocol as u8, port };
            assert_eq!(kernel.passes(packet), decision.is_allowed(), "{packet:?} {decision:?}");
        }
    }
}
