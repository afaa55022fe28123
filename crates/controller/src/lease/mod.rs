//! Elects one leader among the replicas, through a Lease. With no Lease, nothing is written.
//!
//! kube has no election of its own. The timing is that of Kubernetes' own controllers: the holder
//! stops 10 s after it sent its last good renewal, and a rival waits 15 s from when it saw that one.

pub mod record;
mod term;

use std::{
    fs,
    sync::Arc,
    time::{Duration, Instant},
};

use azcni_k8s::{Connection, Error, Warning};
use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube::api::PostParams;
use tokio::time::{sleep, timeout, timeout_at};

use self::record::{Observation, held, holder};
pub use self::term::Term;
use crate::{api, metrics::Metrics};

const INTERVAL: Duration = Duration::from_secs(2);
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
/// For one try, so that a dead connection leaves time for another.
const TRY_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

pub struct Elector {
    api: Connection,
    term: Term,
    metrics: Arc<Metrics>,
    observation: Observation,
    /// As our last write left it, which spares a renewal its read.
    written: Option<Lease>,
    warning: Warning,
}

enum Turn {
    Held,
    HeldBy(String),
}

impl Elector {
    pub fn new(api: Connection, name: &str, metrics: Arc<Metrics>) -> Self {
        // On the host's network this is the node's name, which a restarted replica shares.
        let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let identity = format!("{}_{:016x}", host.trim(), fastrand::u64(..));
        let term = Term::new(api.clone(), name, identity);
        let (observation, warning) = Default::default();
        Self { api, term, metrics, observation, written: None, warning }
    }

    /// Waits as a standby, for as long as it takes.
    pub async fn acquire(&mut self) -> Term {
        let mut leader = String::new();
        loop {
            match self.try_once().await {
                Ok(Turn::Held) => break,
                Ok(Turn::HeldBy(holder)) => {
                    self.metrics.set_readiness(Ok(()));
                    if holder != leader {
                        tracing::info!("standing by, since {holder} holds {}", self.describe());
                        leader = holder;
                    }
                }
                Err(_) => {}
            }
            sleep(INTERVAL.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
        self.metrics.leader.set(1);
        tracing::info!("leading as {}, with {}", self.term.identity(), self.describe());
        self.term.clone()
    }

    /// Renews the Lease until it is lost, and then says how.
    pub async fn hold(&mut self) -> String {
        let mut pause = INTERVAL;
        while let Some(ends) = self.term.ends().filter(|ends| Instant::now() < *ends) {
            let renewal = async {
                sleep(pause).await;
                self.try_once().await
            };
            pause = match timeout_at(ends.into(), renewal).await {
                Ok(Ok(Turn::Held)) => INTERVAL,
                Ok(Ok(Turn::HeldBy(holder))) => {
                    return format!("{holder} has taken {}", self.describe());
                }
                _ => RETRY_PAUSE,
            };
        }
        let lease = self.describe();
        format!("{lease} could not be renewed for {RENEW_DEADLINE:?}; check the API server")
    }

    /// Stops all of the leader's work, and only then lets a standby take over without its wait.
    pub async fn resign(&mut self) {
        self.term.end_at(Instant::now());
        let give_up = async {
            // A renewal may have been under way, so what we last wrote may be out of date.
            let Some(mut lease) = self.term.read().await? else { return Ok(()) };
            let is_ours = |it: &&mut _| holder(it) == Some(self.term.identity());
            let Some(record) = lease.spec.as_mut().filter(is_ours) else { return Ok(()) };
            record.holder_identity = None;
            self.write(&lease).await?;
            tracing::info!("gave up {}", self.describe());
            Ok(())
        };
        if let Err(error) = timeout(TRY_TIMEOUT, give_up).await.unwrap_or(Err(Error::Timeout)) {
            tracing::warn!("cannot give up {}: {}", self.describe(), api::explain(&error));
        }
    }

    async fn try_once(&mut self) -> Result<Turn, Error> {
        self.metrics.heartbeat();
        let turn = timeout(TRY_TIMEOUT, self.take()).await.unwrap_or(Err(Error::Timeout));
        // With 409 somebody else wrote first, and the next read shows who.
        let failure = turn.as_ref().err().filter(|error| error.code() != Some(409));
        let lead = format!("cannot use {}: ", self.describe());
        self.warning.set(&lead, failure.map(api::explain));
        turn
    }

    async fn take(&mut self) -> Result<Turn, Error> {
        let current = match self.written.take() {
            Some(written) => Some(written),
            None => self.term.read().await?,
        };
        let record = current.as_ref().map(|lease| lease.spec.clone().unwrap_or_default());
        let (identity, sent) = (self.term.identity(), Instant::now());
        let rival = record.as_ref().and_then(holder).filter(|holder| *holder != identity);
        // A leader that finds a rival's name has lost, however old that record looks.
        let is_deposed = rival.is_some() && self.term.ends().is_some();
        if is_deposed || !self.observation.is_free(record.as_ref(), identity, sent) {
            return Ok(Turn::HeldBy(rival.unwrap_or("another replica").into()));
        }
        let mut lease = current.unwrap_or_default();
        lease.metadata.name = Some(self.term.name().into());
        lease.spec = Some(held(record, identity, Timestamp::now()));
        self.written = Some(self.write(&lease).await?);
        self.observation = Observation::default();
        self.term.end_at(sent + RENEW_DEADLINE);
        Ok(Turn::Held)
    }

    /// The version in it makes the write fail if anybody else has written since.
    async fn write(&self, lease: &Lease) -> Result<Lease, Error> {
        let body = serde_json::to_vec(lease).map_err(|error| Error::Other(error.to_string()))?;
        let (leases, options) = (self.term.leases(), PostParams::default());
        let request = match lease.metadata.resource_version {
            Some(_) => leases.replace(self.term.name(), &options, body),
            None => leases.create(&options, body),
        };
        api::fetch(&self.api, request).await
    }

    fn describe(&self) -> String {
        format!("the Lease {}/{}", self.api.client.default_namespace(), self.term.name())
    }
}
