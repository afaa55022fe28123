//! A policy node's objects in the API server: its namespace, its policies and its pods.
//!
//! An object for each sandbox would cost the API server more than the sandbox costs the node. So the
//! Pods stand for the whole run, and sandboxes come and go under their names and UIDs. Their status
//! has an address that is reserved for documentation, so that no agent takes them for waiting pods.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Mutex;

use azcni_cluster::{ApiClient, Refusal, paths};
use azcni_lab::Pod;
use azcni_lab::json::{items, text};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::sandboxes::NAMES;

/// The observer may send UDP to an open pod on this port and on all above it, ephemeral ones included.
pub(super) const FIRST_OPEN_PORT: u16 = 32_000;
const PASSING_PODS: u8 = 8;

/// What the policies allow a pod. Its name tells.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Access {
    /// It may reach anything, and be reached by the observer and by other open pods.
    Open,
    /// It is under deny-all, and no other policy selects it.
    Closed,
    /// It is open while it has the label `gate=open` and the policy `gate` exists. Both keep changing.
    Gated,
}

impl Access {
    pub fn of(name: &str) -> Self {
        match name.split_once('-') {
            Some(("closed", _)) => Self::Closed,
            Some(("gated", _)) => Self::Gated,
            _ => Self::Open,
        }
    }
}

/// The name of one of a policy node's standing pods.
pub(super) fn standing_name(number: usize) -> String {
    format!("{}-{number}", ["closed", "gated", "pod", "pod"][number % 4])
}

pub(super) struct Policies {
    api: ApiClient,
    /// The namespace has this name too.
    node: String,
    observer: Ipv4Addr,
    /// By the pod's name.
    uids: Mutex<BTreeMap<String, String>>,
}

impl Policies {
    pub fn create(api: &ApiClient, node: &str, observer: Ipv4Addr) -> Self {
        let this = Self { api: api.clone(), node: node.into(), observer, uids: Mutex::default() };
        api.create_namespace(node, &json!({}));
        let deny_all = json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"]});
        this.add_policy("deny-all", &deny_all).unwrap();
        this.add_policy("open", &this.opening(&json!({"access": "Open"}))).unwrap();
        this.toggle_gate().unwrap();
        (0..NAMES).for_each(|number| drop(this.uid(&standing_name(number))));
        this
    }

    /// Makes the sandbox one of the Pod with its name. A Pod that is not among the standing ones is
    /// made now, so it may first be asked for only between rounds, when the API server is up.
    pub fn adopt(&self, sandbox: &mut Pod) {
        sandbox.namespace.clone_from(&self.node);
        sandbox.uid = Some(self.uid(&sandbox.name));
    }

    fn uid(&self, name: &str) -> String {
        let mut uids = self.uids.lock().unwrap();
        let number = u8::try_from(usize::from(PASSING_PODS) + uids.len()).unwrap();
        let create = || self.add_pod(name, &self.node, number).expect(name);
        uids.entry(name.to_owned()).or_insert_with(create).clone()
    }

    /// The names of the gated pods that are open now.
    pub fn open_gates(&self) -> Result<BTreeSet<String>, Refusal> {
        let policies = self.api.try_get(&paths::policies_in(&self.node))?;
        let has_gate = items(&policies["items"]).any(|it| it["metadata"]["name"] == "gate");
        let selected = format!("{}?labelSelector=gate%3Dopen", paths::pods_in(&self.node));
        let pods = self.api.try_get(&selected)?;
        let names = items(&pods["items"]).map(|it| text(&it["metadata"]["name"]).to_owned());
        Ok(names.filter(|name| has_gate && Access::of(name) == Access::Gated).collect())
    }

    /// `tier` changes a pod's rules and the sets that it is in, but the verdict on no probe.
    pub fn relabel(&self, random: &mut Rng) -> Result<String, Refusal> {
        let name = standing_name(random.usize(..NAMES));
        let labels = json!({
            "gate": random.choice(["open", "shut"]),
            "tier": random.choice(["front", "back"]),
        });
        let path = format!("{}/{name}", paths::pods_in(&self.node));
        self.api.call("PATCH", &path, &json!({"metadata": {"labels": labels}}))?;
        Ok(format!("{name} has {labels}"))
    }

    pub fn toggle_gate(&self) -> Result<String, Refusal> {
        let spec = self.opening(&json!({"access": "Gated", "gate": "open"}));
        self.toggle(&paths::policies_in(&self.node), "gate", || self.add_policy("gate", &spec))
    }

    /// A policy about TCP, which no probe uses. Its port is new each time, and so are its chains.
    pub fn toggle_passing_policy(&self, random: &mut Rng) -> Result<String, Refusal> {
        let name = format!("passing-{}", random.u8(..3));
        let (peers, ports) = (peers(&json!({"tier": "back"})), json!([{"port": random.u16(1..)}]));
        let not_closed = json!({"key": "access", "operator": "NotIn", "values": ["Closed"]});
        let spec = json!({
            "podSelector": {"matchLabels": {"tier": "front"}, "matchExpressions": [not_closed]},
            "ingress": [{"from": peers, "ports": ports}],
            "egress": [{"to": peers, "ports": ports}],
        });
        self.toggle(&paths::policies_in(&self.node), &name, || self.add_policy(&name, &spec))
    }

    /// A pod of another node, which is a peer of this one's.
    pub fn toggle_passing_pod(&self, random: &mut Rng) -> Result<String, Refusal> {
        let number = random.u8(..PASSING_PODS);
        let name = format!("passing-{number}");
        let add = || self.add_pod(&name, "elsewhere", number).map(drop);
        self.toggle(&paths::pods_in(&self.node), &name, add)
    }

    fn toggle(
        &self,
        collection: &str,
        name: &str,
        add: impl FnOnce() -> Result<(), Refusal>,
    ) -> Result<String, Refusal> {
        let path = format!("{collection}/{name}?gracePeriodSeconds=0");
        match self.api.call("DELETE", &path, &Value::Null) {
            Err(refusal) if refusal.status == 404 => add().map(|()| format!("{name} was made")),
            outcome => outcome.map(|_| format!("{name} was deleted")),
        }
    }

    fn opening(&self, labels: &Value) -> Value {
        let observer = json!([{"ipBlock": {"cidr": format!("{}/32", self.observer)}}]);
        let ports = json!([{"protocol": "UDP", "port": FIRST_OPEN_PORT, "endPort": u16::MAX}]);
        let open_pods = peers(&json!({"access": "Open"}));
        json!({
            "podSelector": {"matchLabels": labels},
            "ingress": [{"from": observer, "ports": ports}, {"from": open_pods}],
            "egress": [{}],
        })
    }

    fn add_policy(&self, name: &str, spec: &Value) -> Result<(), Refusal> {
        let policy = json!({"metadata": {"name": name}, "spec": spec});
        self.api.call("POST", &paths::policies_in(&self.node), &policy).map(drop)
    }

    /// Returns its UID.
    fn add_pod(&self, name: &str, node: &str, number: u8) -> Result<String, Refusal> {
        let labels = json!({"access": format!("{:?}", Access::of(name)), "gate": "open"});
        let spec = json!({"nodeName": node, "containers": [{"name": "main", "image": "none"}]});
        let pod = json!({"metadata": {"name": name, "labels": labels}, "spec": spec});
        let (pods, address) = (paths::pods_in(&self.node), Ipv4Addr::new(192, 0, 2, number));
        let created = self.api.call("POST", &pods, &pod)?;
        let status = json!({"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]});
        self.api.call("PATCH", &format!("{pods}/{name}/status"), &json!({"status": status}))?;
        Ok(text(&created["metadata"]["uid"]).to_owned())
    }
}

fn peers(labels: &Value) -> Value {
    json!([{"podSelector": {"matchLabels": labels}}])
}
