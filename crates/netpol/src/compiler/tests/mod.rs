mod kernel;
mod properties;
mod random;

use std::net::IpAddr;

use azcni_kernel::nft::Edit;
use serde_json::{Value, from_value, json};

use self::kernel::{GROUP, Kernel, NIC, Packet};
use super::{Compiler, Sandbox, Settings};
use crate::{NetworkPolicy, Pod};

const NODE: &str = "this";
const ICMP: u8 = 1;

struct Node {
    compiler: Compiler,
    kernel: Kernel,
    replacements: u32,
}

impl Node {
    fn new() -> Self {
        let settings = Settings { node: NODE.into(), link_group: GROUP, log_drops: true };
        Self { compiler: Compiler::new(settings), kernel: Kernel::default(), replacements: 0 }
    }

    /// Its link 2 leads to `x/server`, which takes connections only from clients.
    fn with_server() -> Self {
        let mut node = Self::new();
        node.compiler.set_policy(policy("clients", json!([{"from": [selecting("client")]}])));
        node.start(&pod("server", "server", 2));
        node
    }

    fn commit(&mut self) -> Vec<Edit> {
        let change = self.compiler.change().unwrap_or_else(|| {
            self.replacements += 1;
            self.compiler.replacement(self.kernel.contents(), self.replacements)
        });
        self.kernel.apply(change.clone());
        change.into_transactions().flatten().collect()
    }

    /// The link's index is the last part of the pod's address.
    fn start(&mut self, pod: &Pod) {
        let IpAddr::V4(address) = pod.addresses[0] else { panic!() };
        self.compiler.set_pod(pod.clone());
        self.compiler.set_link(address.octets()[3].into(), Some(sandbox(pod)));
    }

    /// Each end is a link.
    fn passes(&mut self, from: u8, to: u8) -> bool {
        self.commit();
        let [from, to] = [from, to].map(|it| (it.into(), [10, 0, 0, it].into()));
        self.kernel.passes(Packet { from, to, protocol: ICMP, port: 0 })
    }
}

fn sandbox(pod: &Pod) -> Sandbox {
    let (uid, addresses) = (Some(pod.metadata.uid.to_string()), pod.addresses.to_vec());
    Sandbox { pod: Some(pod.metadata.key()), uid, addresses }
}

fn pod(name: &str, app: &str, host: u8) -> Pod {
    let metadata = json!({"namespace": "x", "name": name, "uid": format!("{name}-{app}"), "labels": {"app": app}});
    let (spec, status) = (json!({"nodeName": NODE}), json!({"podIP": format!("10.0.0.{host}")}));
    from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
}

fn selecting(app: &str) -> Value {
    json!({"podSelector": {"matchLabels": {"app": app}}})
}

fn policy(name: &str, ingress: Value) -> NetworkPolicy {
    let mut spec = selecting("server");
    spec["ingress"] = ingress;
    from_value(json!({"metadata": {"namespace": "x", "name": name}, "spec": spec})).unwrap()
}

#[test]
fn a_link_is_closed_until_the_pod_with_its_uid_is_known() {
    let (mut node, nic) = (Node::new(), NIC as u8);
    assert!(!node.passes(3, nic) && !node.passes(nic, 3) && !node.passes(3, 0));
    assert!(node.passes(0, 3));
    node.compiler.set_pod(pod("web", "old", 3));
    node.compiler.set_link(3, Some(sandbox(&pod("web", "new", 3))));
    assert!(!node.passes(3, nic) && node.compiler.unknown_links().count() == 1);
    node.compiler.set_pod(pod("web", "new", 3));
    assert!(node.passes(3, nic) && node.passes(nic, 3) && node.passes(3, 0));
}

#[test]
fn a_local_client_is_a_peer_before_its_status_has_an_address() {
    let (mut node, client) = (Node::with_server(), pod("client", "client", 3));
    node.compiler.set_pod(Pod { addresses: [].into(), ..client.clone() });
    node.compiler.set_link(3, Some(sandbox(&client)));
    assert!(node.passes(3, 2));
}

#[test]
fn a_reused_address_inherits_nothing_from_a_pod_whose_status_still_has_it() {
    let mut node = Node::with_server();
    node.start(&pod("client", "client", 3));
    assert!(node.passes(3, 2));
    node.compiler.set_link(3, Some(Sandbox { pod: None, ..sandbox(&pod("nameless", "", 3)) }));
    assert!(!node.passes(3, 2) && node.passes(2, 3));
}

#[test]
fn a_pod_that_is_deleted_before_its_link_keeps_its_rules_and_is_no_peer() {
    let (mut node, client) = (Node::with_server(), pod("client", "client", 3));
    node.start(&client);
    node.commit();
    node.compiler.remove_pod(&pod("server", "server", 2).metadata);
    assert!(node.passes(3, 2) && !node.passes(NIC as u8, 2));
    node.compiler.remove_pod(&client.metadata);
    assert!(!node.passes(3, 2) && node.passes(3, NIC as u8));
}

#[test]
fn a_sandbox_is_matched_by_its_mirror_and_without_a_uid_by_its_name() {
    let client = Pod { mirror_of: Some("hash".into()), ..pod("client", "client", 3) };
    for (name, uid, is_found) in [
        ("x/client", Some("hash"), true),
        ("x/client", None, true),
        ("x/cli", None, true),
        ("x/cli", Some("hash"), false),
        ("x/s", None, false),
    ] {
        let mut node = Node::with_server();
        node.compiler.set_pod(client.clone());
        let (pod, uid) = (Some(name.into()), uid.map(Into::into));
        node.compiler.set_link(3, Some(Sandbox { pod, uid, ..sandbox(&client) }));
        assert_eq!(node.passes(3, 2), is_found, "{name}");
    }
}

#[test]
fn a_scheduled_pods_link_and_a_remote_pod_change_only_elements() {
    let (mut node, second) = (Node::with_server(), pod("second", "server", 4));
    node.compiler.set_pod(second.clone());
    node.commit();
    node.compiler.set_link(4, Some(sandbox(&second)));
    let edits = node.commit();
    assert!(matches!(edits[..], [Edit::AddEntries(..), Edit::AddEntries(..), Edit::AddKeys(..)]));
    node.compiler.set_pod(Pod { node: "other".into(), ..pod("far", "client", 9) });
    assert!(matches!(node.commit()[..], [Edit::AddKeys(..)]));
    node.compiler.set_pod(Pod { node: "other".into(), ..pod("idle", "other", 8) });
    assert_eq!(node.commit(), []);
}

#[test]
fn a_node_has_only_what_its_own_pods_use() {
    let (mut empty, mut node) = (Node::new(), Node::with_server());
    node.commit();
    node.compiler.set_link(2, None);
    node.compiler.set_pod(Pod { node: "other".into(), ..pod("server", "server", 9) });
    node.commit();
    empty.commit();
    assert_eq!(node.kernel, empty.kernel);
}

#[test]
fn many_policies_for_one_pod_do_not_make_many_rules() {
    let mut node = Node::with_server();
    for nth in 0..200 {
        let rules =
            json!([{"from": [selecting(&nth.to_string())]}, {"ports": [{"port": nth + 1}]}]);
        node.compiler.set_policy(policy(&nth.to_string(), rules));
    }
    let longest = node
        .commit()
        .into_iter()
        .map(|it| if let Edit::AddRules(_, rules) = it { rules.len() } else { 0 });
    assert!(longest.max() < Some(10));
}

#[test]
fn an_invalid_policy_isolates_its_pods_and_leaves_other_policies_in_force() {
    let mut node = Node::new();
    node.start(&pod("server", "server", 2));
    node.start(&pod("client", "client", 3));
    node.compiler.set_policy(policy("bad", json!([{}, {"from": [{"ipBlock": {"cidr": "x"}}]}])));
    assert!(!node.passes(3, 2) && node.passes(2, 3));
    assert_eq!(node.compiler.invalid_policies().count(), 1);
    node.compiler.set_policy(policy("good", json!([{"from": [selecting("client")]}])));
    assert!(node.passes(3, 2));
}

#[test]
fn an_unknown_field_anywhere_in_a_policy_makes_it_invalid() {
    let term = json!({"key": "app", "operator": "Exists", "unless": "x"});
    for spec in [json!({"unless": 1}), json!({"podSelector": {"matchExpressions": [term]}})] {
        let policy: NetworkPolicy = from_value(json!({"spec": spec})).unwrap();
        assert!(policy.error.unwrap().contains("unless"));
    }
}

#[test]
fn policies_that_multiply_close_their_own_pods_and_cost_the_node_nothing() {
    let block =
        |nth: u32| json!({"ipBlock": {"cidr": format!("11.{}.{}.1/32", nth / 256, nth % 256)}});
    let wide = json!([{"from": Vec::from_iter((0..2000).map(block)), "ports": [{}]}]);
    let cuts = (1..2000).map(|nth| json!({"from": [block(9000 + nth)], "ports": [{"port": nth}]}));
    let all_but = |nth: u32| json!({"matchExpressions": [{"key": "n", "operator": "NotIn", "values": [nth.to_string()]}]});
    let sets = (1..2000).map(|nth| {
        json!({"from": [{"namespaceSelector": {}, "podSelector": all_but(nth)}], "ports": [{"port": nth}]})
    });
    for rules in [vec![wide, cuts.collect()], vec![sets.collect()]] {
        let mut node = Node::with_server();
        for nth in 10..250 {
            node.compiler
                .set_pod(Pod { node: "other".into(), ..pod(&nth.to_string(), "far", nth) });
        }
        let mut spec = selecting("client");
        spec["ingress"] = json!([{"from": [selecting("server")]}]);
        let small = json!({"metadata": {"namespace": "x", "name": "small"}, "spec": spec});
        let large = rules.into_iter().zip(["a", "b"]).map(|(rules, name)| policy(name, rules));
        large.for_each(|policy| node.compiler.set_policy(policy));
        node.compiler.set_policy(from_value(small).unwrap());
        node.start(&pod("the-client", "client", 3));

        assert!(node.commit().len() < 100);
        assert!(!node.passes(3, 2) && node.passes(2, 3));
        let named: Vec<_> =
            node.compiler.invalid_policies().map(|it| it.0.metadata.clone()).collect();
        assert!(matches!(&named[..], [only] if ["a", "b"].contains(&&*only.name)));
        node.compiler.remove_policy(&named[0]);
        assert!(node.passes(3, 2) && node.compiler.invalid_policies().next().is_none());
    }
}

#[test]
fn a_large_set_that_doubles_is_made_again_and_loses_no_member() {
    let (mut node, mut last) = (Node::with_server(), IpAddr::from([0; 4]));
    let mut clients = (0..=u16::MAX).map(|nth| {
        let ([high, low], client) = (nth.to_be_bytes(), pod(&nth.to_string(), "client", 9));
        Pod { node: "other".into(), addresses: [[11, 0, high, low].into()].into(), ..client }
    });
    for (more, replacements) in [(2000, 1), (2000, 1), (1, 2), (1, 2)] {
        for client in clients.by_ref().take(more) {
            last = client.addresses[0];
            node.compiler.set_pod(client);
        }
        node.commit();
        assert_eq!(node.replacements, replacements);
        let (from, to) = ((NIC, last), (2, [10, 0, 0, 2].into()));
        assert!(node.kernel.passes(Packet { from, to, protocol: ICMP, port: 0 }));
    }
}
