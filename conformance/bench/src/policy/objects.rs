//! The cluster: 50 namespaces of 20 applications, each of which has a policy.

use std::net::Ipv4Addr;

use azcni_lab::Pod;
use serde_json::{Value, json};

const NAMESPACES: usize = 50;
pub const APPS: usize = 1000;
/// The node's first pod is of this application, and its last of the next, which it may call.
pub const CLIENT_APP: usize = 0;
const APPS_OF_A_NAMESPACE: usize = APPS / NAMESPACES;
/// Stands for the fields that the engine must skip, most of which are `managedFields`.
const SKIPPED_BYTES: usize = 4000;

#[derive(Clone, Copy, PartialEq)]
pub enum Resource {
    Pods,
    Namespaces,
    Policies,
}

#[derive(Clone, Copy)]
pub struct Cluster {
    /// Those of other nodes, which are spread evenly over the applications.
    pub remote_pods: usize,
}

impl Cluster {
    pub fn list(self, resource: Resource) -> Box<dyn Iterator<Item = String>> {
        match resource {
            Resource::Pods => Box::new((0..self.remote_pods).map(|nth| {
                let address =
                    Ipv4Addr::from_bits(Ipv4Addr::new(100, 64, 0, 1).to_bits() + nth as u32);
                let name = format!("app-{}-6d4cf56db6-{nth}", nth % APPS);
                pod(&name, nth % APPS, &format!("remote-{}", nth / 250), &address.to_string())
            })),
            Resource::Namespaces => Box::new((0..NAMESPACES).map(|nth| namespace(nth).to_string())),
            Resource::Policies => Box::new((0..APPS).map(|app| policy(app).to_string())),
        }
    }
}

pub fn namespace_of(app: usize) -> String {
    format!("team-{}", app / APPS_OF_A_NAMESPACE)
}

pub fn namespace(nth: usize) -> Value {
    let env = ["production", "staging"][nth % 2];
    json!({"metadata": {"name": format!("team-{nth}"), "labels": {"env": env}}})
}

pub fn uid(name: &str) -> String {
    format!("{name:0>36}")
}

/// For a pod of the node.
pub fn object_of(local: &Pod, app: usize) -> Value {
    serde_json::from_str(&pod(&local.name, app, &local.node().vm().name, "")).expect("a pod")
}

/// As text, since a debug build would take long over so many `Value`s.
pub fn pod(name: &str, app: usize, node: &str, address: &str) -> String {
    let (namespace, uid) = (namespace_of(app), uid(name));
    let tier = ["web", "api", "queue", "store", "batch"][app % 5];
    let skipped = r#"{"f:name":{".":{}}},"#.repeat(SKIPPED_BYTES / 20);
    format!(
        r#"{{"metadata":{{"name":"{name}","namespace":"{namespace}","uid":"{uid}","resourceVersion":"1",
"creationTimestamp":"2026-01-01T00:00:00Z","labels":{{"app":"app-{app}","tier":"{tier}",
"app.kubernetes.io/version":"1.2.3","app.kubernetes.io/managed-by":"Helm","pod-template-hash":"6d4cf56db6"}},
"managedFields":[{skipped}{{}}]}},
"spec":{{"nodeName":"{node}","containers":[{{"name":"main","ports":[{{"name":"http","containerPort":8080}}]}}]}},
"status":{{"phase":"Running","hostIP":"10.0.0.4","podIP":"{address}"}}}}"#
    )
}

/// An application takes connections from the one before it in its namespace, which has the kernel's
/// ephemeral ports too. Its other peers are a tenth of the cluster, a namespace, and all pods.
fn policy(app: usize) -> Value {
    let first = app - app % APPS_OF_A_NAMESPACE;
    let neighbour = |step| {
        let other = first + (app + step) % APPS_OF_A_NAMESPACE;
        json!([{"podSelector": {"matchLabels": {"app": format!("app-{other}")}}}])
    };
    let ports = json!([{"port": "http"}, {"port": 32768, "endPort": 60999}]);
    let web = json!({
        "namespaceSelector": {"matchLabels": {"env": "production"}},
        "podSelector": {"matchLabels": {"tier": "web"}},
    });
    let monitoring =
        json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "team-49"}}});
    let outside =
        json!({"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8", "100.64.0.0/10"]}});
    let spec = json!({
        "podSelector": {"matchLabels": {"app": format!("app-{app}")}},
        "policyTypes": ["Ingress", "Egress"],
        "ingress": [
            {"from": neighbour(APPS_OF_A_NAMESPACE - 1), "ports": ports},
            {"from": [web], "ports": [{"port": 8443}]},
            {"from": [monitoring], "ports": [{"port": 9090}]},
        ],
        "egress": [
            {"to": neighbour(1), "ports": ports},
            {"to": [{"namespaceSelector": {}}], "ports": [{"protocol": "UDP"}]},
            {"to": [outside], "ports": [{"port": 443}]},
        ],
    });
    json!({"metadata": {"name": format!("app-{app}"), "namespace": namespace_of(app)}, "spec": spec})
}
