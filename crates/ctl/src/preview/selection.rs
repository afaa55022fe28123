//! Chooses the nodes that a DaemonSet would run on, by the rules of Kubernetes' own controller.

use serde_json::Value;

use crate::kubernetes::api::{self, Api, items, text};

/// The controller lets every DaemonSet on the host's network tolerate these.
const ALWAYS_TOLERATED: [(&str, &str); 7] = [
    ("node.kubernetes.io/not-ready", "NoExecute"),
    ("node.kubernetes.io/unreachable", "NoExecute"),
    ("node.kubernetes.io/disk-pressure", "NoSchedule"),
    ("node.kubernetes.io/memory-pressure", "NoSchedule"),
    ("node.kubernetes.io/pid-pressure", "NoSchedule"),
    ("node.kubernetes.io/unschedulable", "NoSchedule"),
    ("node.kubernetes.io/network-unavailable", "NoSchedule"),
];
const REQUIRED_TERMS: &str =
    "/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";

#[derive(Default)]
pub struct Nodes {
    pub reachable: Vec<String>,
    /// A pod would wait for these in vain.
    pub unreachable: Vec<String>,
}

/// `spec` is that of the DaemonSet's pods. `labels` is a selector that replaces its choice.
pub async fn nodes(api: &Api, spec: &Value, labels: Option<&str>) -> Result<Nodes, String> {
    let choose = |node: &Value| {
        let is_chosen = match labels {
            Some(_) => label(node, "kubernetes.io/os") != Some("windows"),
            None => would_run_on(spec, node),
        };
        let ready = api::condition(node, "Ready").map_or("Unknown", |it| text(it, "/status"));
        is_chosen.then(|| (text(node, "/metadata/name").to_owned(), ready != "Unknown"))
    };
    let options = api::paged("").labels(labels.unwrap_or_default());
    let chosen = api.list("nodes", options, choose).await?;
    if chosen.iter().all(Option::is_none) {
        return Err(match labels {
            Some(labels) => format!("no Linux node matches {labels:?}; check --on-nodes"),
            None => "the DaemonSet would run on no node; choose some with --on-nodes".into(),
        });
    }
    let mut nodes = Nodes::default();
    for (name, is_reachable) in chosen.into_iter().flatten() {
        if is_reachable { &mut nodes.reachable } else { &mut nodes.unreachable }.push(name);
    }
    Ok(nodes)
}

pub fn would_run_on(spec: &Value, node: &Value) -> bool {
    let mut selector = spec.get("nodeSelector").and_then(Value::as_object).into_iter().flatten();
    let mut terms = items(spec, REQUIRED_TERMS).peekable();
    selector.all(|(key, value)| label(node, key) == value.as_str())
        && (terms.peek().is_none() || terms.any(|term| matches_term(term, node)))
        && items(node, "/spec/taints").all(|taint| is_tolerated(taint, spec))
}

fn label<'a>(node: &'a Value, key: &str) -> Option<&'a str> {
    node.pointer("/metadata/labels")?.get(key)?.as_str()
}

/// An empty term matches no node. The only field that a term may name is the node's name.
fn matches_term(term: &Value, node: &Value) -> bool {
    let labels =
        items(term, "/matchExpressions").map(|it| holds(it, label(node, text(it, "/key"))));
    let fields =
        items(term, "/matchFields").map(|it| holds(it, Some(text(node, "/metadata/name"))));
    labels.chain(fields).reduce(|all, next| all && next).unwrap_or(false)
}

fn holds(requirement: &Value, actual: Option<&str>) -> bool {
    let is_listed =
        items(requirement, "/values").any(|it| actual.is_some() && it.as_str() == actual);
    let number = |text: &str| text.parse::<i64>().ok();
    let numbers = actual.and_then(number).zip(number(text(requirement, "/values/0")));
    match text(requirement, "/operator") {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => actual.is_some(),
        "DoesNotExist" => actual.is_none(),
        "Gt" => numbers.is_some_and(|(actual, bound)| actual > bound),
        "Lt" => numbers.is_some_and(|(actual, bound)| actual < bound),
        _ => false,
    }
}

fn is_tolerated(taint: &Value, spec: &Value) -> bool {
    let (key, effect) = (text(taint, "/key"), text(taint, "/effect"));
    let tolerates = |it: &Value| {
        ["", key].contains(&text(it, "/key"))
            && ["", effect].contains(&text(it, "/effect"))
            && (text(it, "/operator") == "Exists" || text(it, "/value") == text(taint, "/value"))
    };
    effect == "PreferNoSchedule"
        || ALWAYS_TOLERATED.contains(&(key, effect))
        || items(spec, "/tolerations").any(tolerates)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(taints: &Value) -> Value {
        let metadata = json!({"name": "n1", "labels": {"pool": "a", "cores": "8"}});
        json!({"metadata": metadata, "spec": {"taints": taints}})
    }

    #[test]
    fn the_selector_and_one_term_of_the_affinity_must_match() {
        let runs = |selector: Value, terms: Value| {
            let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
            let spec = json!({"nodeSelector": selector, "affinity": {"nodeAffinity": required}});
            would_run_on(&spec, &node(&json!([])))
        };
        assert!(
            runs(json!({"pool": "a"}), json!(null)) && !runs(json!({"pool": "b"}), json!(null))
        );
        assert!(!runs(json!({}), json!([{}])));
        for (key, operator, value, expected) in [
            ("pool", "In", "a", true),
            ("pool", "NotIn", "a", false),
            ("cni", "NotIn", "a", true),
            ("cni", "Exists", "", false),
            ("cni", "DoesNotExist", "", true),
            ("cores", "Gt", "10", false),
            ("cores", "Lt", "10", true),
        ] {
            let term = json!({"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]});
            let other = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n2"]}]});
            assert_eq!(runs(json!({}), json!([other, term])), expected, "{key} {operator}");
        }
    }

    #[test]
    fn a_taint_keeps_it_off_unless_it_is_tolerated() {
        let runs = |key: &str, toleration: Value| {
            let taints = json!([{"key": key, "value": "gpu", "effect": "NoSchedule"}]);
            would_run_on(&json!({"tolerations": [toleration]}), &node(&taints))
        };
        assert!(runs("kind", json!({"operator": "Exists"})));
        assert!(runs("kind", json!({"key": "kind", "value": "gpu"})));
        assert!(!runs("kind", json!({"key": "kind", "value": "db"})));
        assert!(!runs("kind", json!({"operator": "Exists", "effect": "NoExecute"})));
        assert!(runs("node.kubernetes.io/unschedulable", json!({"key": "other"})));
    }
}
