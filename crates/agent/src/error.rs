//! Why the agent, or `azcni-agent release`, exits.

use std::io;

use azcni_k8s::metrics_port;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Arm(#[from] azcni_azure::SetupError),
    #[error(transparent)]
    Node(#[from] azcni_node::Error),
    #[error(transparent)]
    V1(#[from] azcni_migrate::state::Error),
    #[error("another agent keeps this node's pool; stop one of the two ({0})")]
    AnotherAgent(azcni_ledger::Error),
    #[error(transparent)]
    Listen(#[from] metrics_port::ListenError),
    #[error(
        "--node-name is set, but Kubernetes cannot be reached: {0}. To run without it, leave --node-name out"
    )]
    Kubernetes(String),
    #[error("--controller is set, but Kubernetes cannot be reached: {0}")]
    NoApiServer(String),
    #[error("cannot start: {0}; raise the limits on threads and open files")]
    Resources(#[from] io::Error),
    #[error(
        "an agent keeps this node's pool, and would claim the addresses again; delete its DaemonSet or stop its unit first"
    )]
    AgentRuns,
    #[error(
        "not every idle address was returned: {0}; run this again, which finishes what it began"
    )]
    Unfinished(String),
    #[error("the release has stopped, as it cannot be recorded: {0}")]
    UnwritableJournal(String),
    #[error("returned nothing: {0}")]
    UnreadableJournal(String),
}

/// An error of the API server, with its remedy.
pub fn explain(error: &azcni_k8s::Error) -> String {
    azcni_k8s::explain(error, "agent")
}
