//! The engine's Prometheus metrics, and what its probes go by.

use std::{sync::Mutex, time::Duration};

use azcni_io::lock;
use azcni_k8s::{
    metrics::{self, Heartbeat, add},
    metrics_port::Monitored,
};
use azcni_netpol::{Compiler, Direction};
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::counters::DropCounters;

pub struct Metrics {
    registry: Registry,
    pub drops: Mutex<DropCounters>,
    pub repairs: Counter,
    pub watch_errors: Counter,
    in_force: Gauge,
    pods: Gauge,
    policies: Gauge,
    invalid_policies: Gauge,
    isolated: Family<[(&'static str, String); 1], Gauge>,
    unknown: Gauge,
    transactions: Family<[(&'static str, &'static str); 2], Counter>,
    durations: Histogram,
    heartbeat: Heartbeat,
    readiness: Mutex<Result<(), &'static str>>,
}

impl Metrics {
    pub fn new() -> azcni_kernel::Result<Self> {
        let mut registry = metrics::registry("azcni_policy", "engine", env!("CARGO_PKG_VERSION"));
        let to = &mut registry;
        // From 0.25 ms to 8 s.
        let durations = Histogram::new(exponential_buckets(0.00025, 2.0, 16));
        let help = "How long it took to compile a change and write it";
        to.register("transaction_duration_seconds", help, durations.clone());
        let drops =
            add(to, "dropped_packets", "Packets dropped, by the namespace of the local pod");
        let metrics = Self {
            drops: Mutex::new(DropCounters::open(drops)?),
            repairs: add(to, "repairs", "Times that the table was restored after another's change"),
            watch_errors: add(to, "watch_errors", "Lists and watches that failed"),
            in_force: add(to, "in_force", "1 while the kernel has the engine's table"),
            pods: add(to, "cluster_pods", "Pods of the cluster that a policy could select"),
            policies: add(to, "policies", "NetworkPolicies of the cluster"),
            invalid_policies: add(
                to,
                "invalid_policies",
                "Policies for local pods that cannot be compiled",
            ),
            isolated: add(to, "isolated_pods", "Local pods whose traffic some policy restricts"),
            unknown: add(
                to,
                "unknown_pods",
                "Local pods that are closed, as the API server does not show them",
            ),
            transactions: add(to, "transactions", "Updates and replacements of the table"),
            durations,
            heartbeat: Heartbeat::started(),
            readiness: Mutex::new(Err("starting")),
            registry,
        };
        for kind in ["update", "replace"] {
            for outcome in ["ok", "failed"] {
                drop(metrics.transactions.get_or_create(&[("kind", kind), ("outcome", outcome)]));
            }
        }
        Ok(metrics)
    }

    pub fn count_transaction(&self, kind: &'static str, is_ok: bool, took: Duration) {
        let outcome = if is_ok { "ok" } else { "failed" };
        self.transactions.get_or_create(&[("kind", kind), ("outcome", outcome)]).inc();
        self.durations.observe(took.as_secs_f64());
    }

    pub fn set_readiness(&self, readiness: Result<(), &'static str>) {
        self.in_force.set(readiness.is_ok().into());
        *lock(&self.readiness) = readiness;
    }

    /// Shows that the loop is alive, and what it knows.
    pub fn beat(&self, compiler: &Compiler) {
        self.heartbeat.beat();
        self.pods.set(compiler.cluster().pod_count() as i64);
        self.policies.set(compiler.cluster().policy_count() as i64);
        self.invalid_policies.set(compiler.invalid_policies().count() as i64);
        self.unknown.set(compiler.unknown_links().count() as i64);
        for direction in Direction::BOTH {
            let gauge = self.isolated.get_or_create(&[("direction", direction.to_string())]);
            gauge.set(compiler.isolated_links(direction) as i64);
        }
    }
}

impl Monitored for Metrics {
    fn registry(&self) -> &Registry {
        lock(&self.drops).read_all();
        &self.registry
    }

    fn liveness(&self) -> Result<(), &'static str> {
        self.heartbeat.check("the main loop is stuck")
    }

    fn readiness(&self) -> Result<(), &'static str> {
        *lock(&self.readiness)
    }
}
