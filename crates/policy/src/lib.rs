//! The policy engine. It keeps this node's table `inet azcni-policy` in step with the cluster's
//! NetworkPolicies. `azcni_netpol` decides what goes in it, and this is the shell around that.
//!
//! It may read the ledger and the node's links, and write its own table. It stores nothing. The table
//! outlives it, and ADD asks the kernel and not this process whether a pod has its rules.
//!
//! Start with `engine.rs`, the loop. `cluster.rs` and `links.rs` feed it.
//!
//! # Rights in Kubernetes
//!
//! | Resource | Verbs |
//! |---|---|
//! | `pods`, `namespaces`, `networkpolicies.networking.k8s.io` | list, watch |
//! | `events`, in the core group | create |

mod cluster;
mod counters;
mod drop_log;
mod engine;
mod events;
mod flags;
mod links;
mod metrics;

use std::{io, os::fd::AsRawFd, process::ExitCode, sync::Arc};

use azcni_k8s::{Connection, daemon, metrics_port};
use tokio::io::{Interest, unix::AsyncFd};

use crate::{engine::Engine, flags::Flags, metrics::Metrics};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Kernel(#[from] azcni_kernel::Error),
    #[error(transparent)]
    Ledger(#[from] azcni_ledger::Error),
    #[error(transparent)]
    Listen(#[from] metrics_port::ListenError),
    #[error("another azcni-policy runs on this node; stop one of them")]
    AlreadyRunning,
    #[error("cannot reach Kubernetes: {0}")]
    Kubernetes(String),
    #[error("cannot wait for events: {0}")]
    Runtime(#[from] io::Error),
}

pub fn main() -> ExitCode {
    let flags: Flags = azcni_config::flags::parse();
    azcni_k8s::start_log(flags.log_level);
    let Err(error) = daemon::block_on(run(flags)) else { return ExitCode::SUCCESS };
    tracing::error!("{error}");
    ExitCode::FAILURE
}

async fn run(flags: Flags) -> Result<(), Error> {
    let stop = daemon::stop_signal()?;
    // By this lock the installer and `azcnictl doctor` know that the table has a keeper.
    let _running = azcni_ledger::unless_busy(azcni_ledger::Store::open()?.locks.policy_engine())?
        .ok_or(Error::AlreadyRunning)?;
    let metrics = Arc::new(Metrics::new()?);
    metrics_port::serve(metrics_port::listen(flags.listen)?, metrics.clone())?;
    let api = Connection::new().await.map_err(Error::Kubernetes)?;
    let engine = Engine::start(&flags, &api, metrics)?;
    tracing::info!("azcni-policy {} serves node {}", env!("CARGO_PKG_VERSION"), flags.node_name);
    tokio::select! {
        outcome = engine.run() => return outcome,
        () = stop => {}
    }
    tracing::info!("stopping; the rules stay in force");
    Ok(())
}

/// Lets the loop wait for a netlink socket.
#[expect(deprecated, reason = "it is sound for a type that owns its socket, as both of ours do")]
fn readable<T: AsRawFd>(socket: T) -> io::Result<AsyncFd<T>> {
    AsyncFd::with_interest(socket, Interest::READABLE)
}
