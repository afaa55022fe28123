//! The controller. It carries out in Azure what each node's agent asks for through its `AzureNode`,
//! so that no node needs rights in Azure, and shows on the Node what the agent reports.
//!
//! It may touch the API server and Azure, and nothing of its host. It decides nothing about a pool's
//! size: the agents do that. All that it must remember is in the objects' `status`.
//!
//! Start with `tasks.rs`, which starts all that runs while `lease/` holds the Lease. `cache/` watches
//! the cluster. `serve/` answers one node's requests through `azure/`, and `relay/` writes its Node.
//!
//! # Rights in Kubernetes
//!
//! | Resource | Verbs |
//! |---|---|
//! | `nodes` | get, list, watch, patch |
//! | `nodes/status` | patch |
//! | `pods` | list, watch |
//! | `events`, in the core group | create |
//! | `azurenodes.azcni.io` | get, list, watch, create, delete |
//! | `azurenodes.azcni.io/status` | patch |
//! | `leases.coordination.k8s.io`, in its own namespace | get, create, update |

mod allowance;
mod api;
mod azure;
mod cache;
mod flags;
mod leader;
mod lease;
mod metrics;
mod ownership;
mod reconciler;
mod relay;
mod rights;
mod serve;
mod subnet_review;
mod subnets;
mod tasks;

use std::{io, process::ExitCode, sync::Arc};

use azcni_k8s::{Connection, daemon, metrics_port};

use crate::{
    azure::{Azure, SetupError},
    flags::Flags,
    leader::Leader,
    lease::Elector,
    metrics::Metrics,
};

/// For the fuzz targets.
pub mod parsers {
    pub use crate::{azure::rules, cache::Object, lease::record, relay::clean};
}

const BAD_USAGE: u8 = 2;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Azure(#[from] SetupError),
    #[error(transparent)]
    Listen(#[from] metrics_port::ListenError),
    #[error("cannot reach Kubernetes: {0}")]
    Kubernetes(String),
    #[error("stopping, so that there are never two leaders: {0}")]
    LeaseLost(String),
    #[error("cannot start: {0}")]
    Start(#[from] io::Error),
}

pub fn main() -> ExitCode {
    let flags: Flags = azcni_config::flags::parse();
    azcni_k8s::start_log(flags.log_level);
    let Err(error) = daemon::block_on(run(flags)) else { return ExitCode::SUCCESS };
    tracing::error!("{error}");
    match error {
        Error::Azure(SetupError::Flag(_)) => BAD_USAGE.into(),
        _ => ExitCode::FAILURE,
    }
}

async fn run(flags: Flags) -> Result<(), Error> {
    let stop = daemon::stop_signal()?;
    let metrics = Arc::new(Metrics::new());
    let counter = metrics.clone();
    let azure = Azure::new(
        &flags.azure,
        &flags.imds_url.to_string(),
        flags.resource_groups.clone(),
        Arc::new(move |call| counter.count_call(call)),
    )?;
    metrics_port::serve(metrics_port::listen(flags.listen)?, metrics.clone())?;
    let api = Connection::new().await.map_err(Error::Kubernetes)?;
    tracing::info!("azcni-controller {} uses {}", env!("CARGO_PKG_VERSION"), azure.identity());

    let mut elector = Elector::new(api.clone(), &flags.lease_name, metrics.clone());
    let lead = async {
        let term = elector.acquire().await;
        tasks::start(Leader::new(flags, api, azure, metrics, term));
        elector.hold().await
    };
    tokio::select! {
        cause = lead => return Err(Error::LeaseLost(cause)),
        () = stop => {}
    }
    elector.resign().await;
    Ok(())
}
