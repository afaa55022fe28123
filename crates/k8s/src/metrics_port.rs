//! `/metrics`, `/healthz` and `/readyz`, for the agent, the controller and the policy engine.
//!
//! Any pod can reach this port, and claims need descriptors too, so connections are few and short.
//! When there are too many, the oldest gives way. Refusing the newest would let idle connections
//! fail the kubelet's probes, and so get the process killed.

use std::{collections::VecDeque, convert::Infallible, future, io, net, sync::Arc, time::Duration};

use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use prometheus_client::{encoding::text, registry::Registry};
use tokio::{
    net::{TcpListener, TcpStream},
    task::{self, JoinHandle},
    time::{sleep, timeout},
};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PLAIN: &str = "text/plain; charset=utf-8";
const MAX_CONNECTIONS: usize = 64;
/// For a connection's one request and its answer. It is also how long Prometheus waits.
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REQUEST_SIZE: usize = 16 << 10;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// What the port shows of a process. A probe that fails gives the line to answer with.
pub trait Monitored: Send + Sync {
    /// Called for each scrape.
    fn registry(&self) -> &Registry;
    fn liveness(&self) -> Result<(), &'static str>;
    fn readiness(&self) -> Result<(), &'static str>;
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {0}: {1}; choose another port with --listen")]
pub struct ListenError(net::SocketAddr, io::Error);

pub fn listen(address: net::SocketAddr) -> Result<net::TcpListener, ListenError> {
    net::TcpListener::bind(address).map_err(|error| ListenError(address, error))
}

/// Call it inside the runtime.
pub fn serve(listener: net::TcpListener, metrics: Arc<dyn Monitored>) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    tokio::spawn(accept(TcpListener::from_std(listener)?, metrics));
    Ok(())
}

async fn accept(listener: TcpListener, metrics: Arc<dyn Monitored>) {
    let mut open = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Most likely the descriptors have run out, and these are the ones that can be spared.
            open.drain(..).for_each(|connection| connection.abort());
            sleep(RETRY_PAUSE).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        if open.len() >= MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        open.push_back(tokio::spawn(serve_connection(stream, metrics.clone())));
        // So that the oldest is closed, and the newest heard, before the next is taken.
        task::yield_now().await;
    }
}

async fn serve_connection(stream: TcpStream, metrics: Arc<dyn Monitored>) {
    let service = service_fn(move |request: Request<Incoming>| {
        future::ready(Ok::<_, Infallible>(answer(&request, &*metrics)))
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(MAX_REQUEST_SIZE)
        .serve_connection(TokioIo::new(stream), service);
    let _ = timeout(TIMEOUT, connection).await;
}

fn answer(request: &Request<Incoming>, metrics: &dyn Monitored) -> Response<String> {
    let verdict = |probe: Result<(), &str>| match probe {
        Ok(()) => (StatusCode::OK, PLAIN, "ok\n".to_owned()),
        Err(complaint) => (StatusCode::SERVICE_UNAVAILABLE, PLAIN, format!("{complaint}\n")),
    };
    let (status, kind, body) = match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            (StatusCode::METHOD_NOT_ALLOWED, PLAIN, String::new())
        }
        "/metrics" => (StatusCode::OK, OPEN_METRICS, encode(metrics.registry())),
        "/healthz" => verdict(metrics.liveness()),
        "/readyz" => verdict(metrics.readiness()),
        _ => (StatusCode::NOT_FOUND, PLAIN, String::new()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

fn encode(registry: &Registry) -> String {
    let mut page = String::new();
    // Writing to a string cannot fail.
    let _ = text::encode(&mut page, registry);
    page
}

/// Parses `--listen`.
pub fn address(text: &str) -> Result<net::SocketAddr, String> {
    let host = if text.starts_with(':') { "0.0.0.0" } else { "" };
    let address = format!("{host}{text}").parse();
    address.map_err(|_| "give an address and a port, such as 127.0.0.1:9642".into())
}
