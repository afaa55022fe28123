//! The node agent. It claims this node's addresses from Azure as pods need them and gives them back,
//! cuts off a pod whose address was taken away, and repairs the node's network.
//!
//! It may touch the ledger, the journal, the node's kernel, Azure, and its own Node in Kubernetes.
//! With `--controller` it touches only its own AzureNode instead of those last two (`controller/`).
//! There is no socket between it and the plugin. It watches the ledger, where the plugin notes each
//! refused ADD, and leaves its obstacle there for the plugin's error message.
//!
//! Start with `reconciler.rs`, the main thread's loop around the driver of `azcni-scaler`. All that
//! waits on the network runs on other threads and reaches it as an event, so neither Azure nor the
//! API server can hold it up. `repair/` has a thread of its own.

mod address_log;
mod annotations;
mod azure;
mod backend;
mod cluster;
mod controller;
mod error;
mod event;
mod flags;
mod folder_watch;
mod health;
mod host;
mod leases;
mod mark;
mod metrics;
mod reconciler;
mod release;
mod repair;
mod retry;
mod saved_journal;
mod state;
mod status;
mod subnets;

use std::{
    future, io,
    process::{self, ExitCode},
    sync::{Arc, mpsc},
    thread,
};

use azcni_azure::SetupError;
use azcni_k8s::{daemon, metrics_port};
use tokio::runtime;

use crate::{
    azure::Wireserver,
    backend::Backend,
    cluster::Cluster,
    error::Error,
    flags::{Command, Flags},
    metrics::Metrics,
    reconciler::PoolReconciler,
};

const BAD_USAGE: u8 = 2;

pub fn main() -> ExitCode {
    let flags: Flags = azcni_config::flags::parse();
    azcni_k8s::start_log(flags.log_level);
    let Err(error) = run(&flags) else { return ExitCode::SUCCESS };
    tracing::error!("{error}");
    match error {
        Error::Arm(SetupError::Flag(_)) => BAD_USAGE.into(),
        _ => ExitCode::FAILURE,
    }
}

fn run(flags: &Flags) -> Result<(), Error> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    let _context = handle.enter();
    thread::Builder::new().spawn(move || runtime.block_on(future::pending::<()>()))?;
    // A signal is how the agent ends, but it leaves `release` unfinished.
    exit_on_signal(if flags.command.is_some() { 1 } else { 0 })?;

    let (events, inbox) = mpsc::channel();
    let metrics = Arc::new(Metrics::new());
    let backend = Backend::new(flags, metrics.clone(), &events);
    if let Some(Command::Release) = flags.command {
        return release::run(flags, backend, &inbox);
    }
    let backend = backend?;
    let listener = metrics_port::listen(flags.listen)?;
    let cluster = match backend.controller() {
        Some(controller) => Cluster::through(controller.object.clone()),
        None => handle.block_on(Cluster::start(flags, &events)).map_err(Error::Kubernetes)?,
    };
    metrics_port::serve(listener, metrics.clone())?;
    let wireserver = Wireserver::start(flags, events.clone())?;
    let mut reconciler = PoolReconciler::new(flags, backend, wireserver, cluster, metrics.clone())?;
    // Only now is it certain that no other agent reads the feed.
    leases::follow(metrics.adds.clone())?;
    event::watch_ledger(&events)?;
    reconciler.run(&inbox);
    Ok(())
}

/// There is nothing to finish first: a kill at any point must be harmless anyway.
fn exit_on_signal(code: i32) -> io::Result<()> {
    let stop = daemon::stop_signal()?;
    tokio::spawn(async move {
        stop.await;
        process::exit(code)
    });
    Ok(())
}
