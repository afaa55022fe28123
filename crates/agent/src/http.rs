//! `/metrics`, `/healthz` and `/readyz`. Neither probe depends on Azure or on the API server, so
//! that an outage of theirs cannot stall a rollout.

use std::{io, net, sync::Arc};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};

use crate::metrics::Metrics;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Shared = State<Arc<Metrics>>;

/// Call it inside the runtime.
pub fn serve(listener: net::TcpListener, metrics: Arc<Metrics>) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let routes = Router::new()
        .route(
            "/metrics",
            get(async |State(metrics): Shared| ([(CONTENT_TYPE, OPEN_METRICS)], metrics.encode())),
        )
        .route(
            "/healthz",
            get(async |State(metrics): Shared| {
                verdict(metrics.is_alive(), "the agent's loop is stuck\n")
            }),
        )
        .route(
            "/readyz",
            get(async |State(metrics): Shared| {
                verdict(metrics.is_ready(), "the agent cannot keep the ledger; see its log\n")
            }),
        )
        .with_state(metrics);
    tokio::spawn(axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).into_future());
    Ok(())
}

fn verdict(passes: bool, complaint: &'static str) -> (StatusCode, &'static str) {
    if passes { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, complaint) }
}
