//! Installs the chart, and prepares the product's processes with the tokens that its pods would get.

use azcni_lab::json::text;
use azcni_lab::{Host, Launch, Node, within};
use serde_json::{Value, json};

use super::{ApiClient, ApiServer, paths};
use crate::share::project;
use crate::shipped::helm_line;

const SYSTEM: &str = "/api/v1/namespaces/kube-system";
const AGENT: &str = "azcni-agent";
const CONTROLLER: &str = "azcni-controller";
const POLICY_BINDING: &str = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/azcni-policy";

impl ApiServer {
    /// Installs or upgrades the release `azcni` in `kube-system`, with these flags of helm's.
    /// Returns once `AzureNode` is served, if the chart has defined it.
    #[track_caller]
    pub fn install(&self, flags: &str) {
        let chart = project().join("deploy/chart");
        // Fetching the server's schema would take most of the time.
        let release = format!("--install --disable-openapi-validation azcni {}", chart.display());
        self.helm("upgrade", &format!("{release} {flags}"));
        if self.try_get(paths::DEFINITION).is_ok() {
            within(120, "AzureNode was served", || self.try_get(paths::AZURE_NODES).is_ok());
        }
    }

    /// Runs helm in `kube-system`.
    #[track_caller]
    pub fn helm(&self, verb: &str, arguments: &str) -> String {
        self.run(&helm_line(&self.node, verb, arguments))
    }

    /// Makes a Node for this VM, with its name and its `providerID`, and takes all rights from
    /// the VM's identity.
    #[track_caller]
    pub fn register(&self, node: &Node) -> Value {
        node.azure.revoke_rights();
        let provider_id = node.azure.provider_id();
        self.register_as(&node.vm().name, provider_id.strip_prefix("azure://"))
    }

    /// Makes a Node that takes 110 pods, and says that it is the VM with this id.
    #[track_caller]
    pub fn register_as(&self, name: &str, vm_id: Option<&str>) -> Value {
        let node = json!({
            "metadata": {"name": name, "labels": {"kubernetes.io/os": "linux"}},
            "spec": {"providerID": vm_id.map(|id| format!("azure://{id}"))},
            "status": {"capacity": {"pods": "110"}, "allocatable": {"pods": "110"}},
        });
        self.create(paths::NODES, &node)
    }

    /// The agent of this Node. Its token is bound to a pod there, so the admission policy applies.
    #[track_caller]
    pub fn as_agent(&self, node_name: &str) -> ApiClient {
        let name = format!("azcni-{node_name}");
        let containers = json!([{"name": "agent", "image": "none"}]);
        let pod = json!({"metadata": {"name": name}, "spec": {
            "nodeName": node_name, "hostNetwork": true, "serviceAccountName": AGENT,
            "containers": containers,
        }});
        if let Err(refusal) = self.call("POST", &format!("{SYSTEM}/pods"), &pod) {
            assert_eq!(refusal.status, 409, "{refusal:?}");
        }
        self.as_account(AGENT, &json!({"apiVersion": "v1", "kind": "Pod", "name": name}))
    }

    #[track_caller]
    pub fn as_controller(&self) -> ApiClient {
        self.as_account(CONTROLLER, &Value::Null)
    }

    /// Prepares the agent of the Node that has this VM's name.
    #[track_caller]
    pub fn agent(&self, node: &Node, flags: &str) -> Launch {
        self.agent_as(&node.vm().name, node, flags)
    }

    /// Prepares an agent on this VM, as the agent of the Node of this name.
    #[track_caller]
    pub fn agent_as(&self, node_name: &str, node: &Node, flags: &str) -> Launch {
        let kubeconfig = self.as_agent(node_name).write_kubeconfig(node, AGENT);
        node.agent(flags).env("AZCNI_NODE_NAME", node_name).env("KUBECONFIG", &kubeconfig)
    }

    /// Prepares a replica of the controller. It signs in to Azure as the VM that it runs on.
    #[track_caller]
    pub fn controller(&self, node: &Node, flags: &str) -> Launch {
        let kubeconfig = self.as_controller().write_kubeconfig(node, CONTROLLER);
        node.controller(flags).env("KUBECONFIG", &kubeconfig)
    }

    /// Prepares the policy engine of this VM's Node, with the account that the chart binds to the
    /// engine's role. The chart must be installed with `networkPolicy.enabled`.
    #[track_caller]
    pub fn policy_engine(&self, node: &Node, flags: &str) -> Launch {
        let kubeconfig = self.as_policy_engine().write_kubeconfig(node, "azcni-policy");
        node.policy_engine(flags).env("KUBECONFIG", &kubeconfig)
    }

    #[track_caller]
    pub fn as_policy_engine(&self) -> ApiClient {
        let binding = self.get(POLICY_BINDING);
        self.as_account(text(&binding["subjects"][0]["name"]), &Value::Null)
    }

    /// Who holds the controller's Lease.
    pub fn leader(&self) -> Option<String> {
        let lease = self.try_get(paths::LEASE).ok()?;
        Some(text(&lease["spec"]["holderIdentity"]).to_owned()).filter(|it| !it.is_empty())
    }

    #[track_caller]
    fn as_account(&self, account: &str, bound_to: &Value) -> ApiClient {
        let request = json!({"spec": {"expirationSeconds": 86_400, "boundObjectRef": bound_to}});
        let answer = self.create(&format!("{SYSTEM}/serviceaccounts/{account}/token"), &request);
        self.with_token(text(&answer["status"]["token"]))
    }
}

impl ApiClient {
    /// Gives a VM a kubeconfig for this user, in `kube-system`, and returns its path there.
    pub fn write_kubeconfig(&self, node: &Node, name: &str) -> String {
        let [path, authority] = ["conf", "crt"].map(|kind| format!("/run/lab/{name}.{kind}"));
        let context = json!({"cluster": "lab", "user": name, "namespace": "kube-system"});
        let cluster = json!({"server": self.url(), "certificate-authority": authority});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": context}],
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": self.token}}],
        });
        node.write(&authority, self.authority());
        node.write(&path, config.to_string());
        path
    }
}
