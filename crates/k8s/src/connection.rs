//! The connection to the API server, and deadlines for its requests.
//!
//! kube has neither a read timeout nor TCP keepalives. Without deadlines of our own, a request
//! that a server took just before its VM died would wait for ever.

use std::time::{Duration, Instant};

use kube::Client;
use tokio::{sync::watch, time::timeout};

use crate::{
    Error, HttpsProxy, Login, Request, Response, Warning, client::CONNECT_TIMEOUT, connect,
};

/// For a login, a patch, an event or a list.
pub const TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Connection {
    pub client: Client,
    /// Marked when a request goes unanswered. The watches are then likely to be dead too.
    pub timed_out: watch::Sender<()>,
}

impl From<Client> for Connection {
    fn from(client: Client) -> Self {
        Self { client, timed_out: watch::Sender::new(()) }
    }
}

impl Connection {
    /// It sends nothing yet.
    pub async fn new() -> Result<Self, String> {
        let client = connect(HttpsProxy::Ignore, Login::Renewed, TIMEOUT).await?;
        Ok(client.into())
    }

    /// For a write. The watches bring its outcome, so the answer is not decoded.
    pub async fn send(&self, request: Request) -> Result<(), Error> {
        let exchange = async {
            Response::fetch(&self.client, request).await?.discard().await;
            Ok(())
        };
        let started = Instant::now();
        timeout(TIMEOUT, exchange).await.unwrap_or(Err(Error::Timeout)).inspect_err(|error| {
            if error.code().is_none() && started.elapsed() >= CONNECT_TIMEOUT {
                self.timed_out.send_replace(());
            }
        })
    }
}

/// The error and its remedy. `who` made the request: "agent" or "controller".
pub fn explain(error: &Error, who: &str) -> String {
    let remedy = match error.code() {
        Some(401) => &format!("check the {who}'s token or kubeconfig"),
        Some(403) => &format!("check the {who}'s RBAC"),
        Some(_) => "check the API server",
        None => "check the API server and the way to it",
    };
    format!("{error}; {remedy}")
}

/// The back-off of one task, and its warning in the log.
pub struct Retry {
    pause: Duration,
    max_pause: Duration,
    pub warning: Warning,
}

impl Retry {
    pub fn new(max_pause: Duration) -> Self {
        Self { pause: FIRST_PAUSE, max_pause, warning: Warning::default() }
    }

    pub fn next_pause(&mut self) -> Duration {
        let pause = self.pause;
        self.pause = self.max_pause.min(pause * 2);
        // Every node loses the API server at the same moment.
        pause.mul_f64(1.0 + fastrand::f64() / 4.0)
    }

    /// Returns whether there had been a warning.
    pub fn reset(&mut self) -> bool {
        self.pause = FIRST_PAUSE;
        self.warning.clear()
    }
}
