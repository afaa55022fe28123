//! The Kubernetes client of the agent, the controller, the policy engine and `azcnictl`.
//! It reads the kubeconfig or the
//! service account, may run a login command, and talks only to the API server. Start with
//! `client.rs`. The agent and the controller also share `node_writer/`, which shows a pool on its
//! Node, `azure_node/`, through which they talk. All three daemons take their log, their
//! signals, their heartbeat and their metrics port from here.
//!
//! kube makes the connection and builds the requests, but its `Api` does not read the responses. It
//! holds the whole text of a list, twice over, fails the list for one object that it cannot decode,
//! and puts no bound on a watch's line or an error's body. [`Response`] decodes one bounded object
//! at a time instead.

pub mod azure_node;
mod client;
mod config;
mod connection;
pub mod daemon;
mod error;
mod log;
mod login;
pub mod metrics;
pub mod metrics_port;
mod node;
mod node_writer;
mod pool_report;
mod response;
pub mod splitter;
mod trimmed;
mod warning;
pub mod watcher;

pub use self::{
    client::{Login, connect},
    config::HttpsProxy,
    connection::{Connection, Retry, TIMEOUT, explain},
    error::{Error, describe},
    log::start_log,
    node::{CONDITION, PoolSize, is_name, pod_count},
    node_writer::{
        HEALTHY, Health, MAX_MESSAGE, NodeStatus, NodeWriter, PendingEvent, Reminders, Taints,
        WARNING_REASONS, Warnings, Written,
    },
    pool_report::{NextTry, PoolReport, RETRY_ANNOTATION, SubnetCount, SubnetReport, time_of},
    response::{Request, Response},
    trimmed::{ANNOTATION_PREFIX, Node, Pod},
    warning::Warning,
};

/// For the fuzz targets.
pub mod parsers {
    pub use kube::config::{AuthInfo, Kubeconfig};

    pub use crate::{
        config::{describe, from_kubeconfig},
        login::take_credential,
    };
}
