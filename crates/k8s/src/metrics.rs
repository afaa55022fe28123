//! What each daemon builds its metrics and its probes from. `metrics_port` serves them.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::{Metric, Registry},
};

/// Several times the longest turn of any daemon's loop, its sleep and its waits for locks included.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(120);

/// Starts with `build_info`. `daemon` is what its help calls the program.
pub fn registry(prefix: &str, daemon: &str, version: &'static str) -> Registry {
    let mut registry = Registry::with_prefix(prefix);
    let build: Family<[(&str, &str); 1], Gauge> =
        add(&mut registry, "build_info", &format!("1, with the {daemon}'s version"));
    build.get_or_create(&[("version", version)]).set(1);
    registry
}

pub fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

/// When a loop last came round. The default has never beaten.
#[derive(Default)]
pub struct Heartbeat(Mutex<Option<Instant>>);

impl Heartbeat {
    /// One that has just beaten, which gives a daemon time to start.
    pub fn started() -> Self {
        Self(Mutex::new(Some(Instant::now())))
    }

    pub fn beat(&self) {
        *azcni_io::lock(&self.0) = Some(Instant::now());
    }

    /// A probe's verdict, which is `complaint` unless the last beat is recent.
    pub fn check(&self, complaint: &'static str) -> Result<(), &'static str> {
        let last = *azcni_io::lock(&self.0);
        last.is_some_and(|it| it.elapsed() < HEARTBEAT_TIMEOUT).then_some(()).ok_or(complaint)
    }
}
