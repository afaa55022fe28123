//! The controller's Prometheus metrics, and what its probes go by.

use std::{sync::Mutex, time::Duration};

use azcni_io::lock;
use azcni_k8s::{
    metrics::{self, Heartbeat, add},
    metrics_port::Monitored,
};
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::azure::{Call, SubnetUsage};

pub const REQUEST_KINDS: [&str; 4] = ["read", "claim", "claim_back", "release"];
pub const OUTCOMES: [&str; 6] =
    ["ok", "subnet_full", "throttled", "refused", "failed", "superseded"];

type Label = [(&'static str, &'static str); 1];
type Labels = [(&'static str, &'static str); 2];
/// The label `subnet` is Azure's resource id.
type BySubnet = Family<[(&'static str, String); 1], Gauge>;

/// A standby has only `leader` and `build_info` to show. Its other figures stay 0.
pub struct Metrics {
    registry: Registry,
    pub leader: Gauge,
    /// `state` is `served`, `refused` or `pending`.
    nodes: Family<Label, Gauge>,
    requests: Family<Labels, Counter>,
    request_durations: Family<Label, Histogram>,
    pub queue_length: Gauge,
    arm_requests: Family<Labels, Counter>,
    arm_durations: Family<Label, Histogram>,
    throttled: Counter,
    pub waiting_pods: Gauge,
    subnet_size: BySubnet,
    subnet_used: BySubnet,
    subnet_counted: BySubnet,
    subnet_dry: BySubnet,
    heartbeat: Heartbeat,
    readiness: Mutex<Result<(), &'static str>>,
}

/// From 25 ms to 14 minutes.
fn add_durations(registry: &mut Registry, name: &str, help: &str) -> Family<Label, Histogram> {
    let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.025, 2.0, 16));
    let family = Family::new_with_constructor(histogram);
    registry.register(name, help, family.clone());
    family
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry =
            metrics::registry("azcni_controller", "controller", env!("CARGO_PKG_VERSION"));
        let to = &mut registry;
        let answered = "How long an agent's request took to answer, its wait included";
        let used = "Azure's count of the subnet's addresses in use, whoever has them";
        let latency = "How long ARM took to answer";
        let metrics = Self {
            leader: add(to, "leader", "1 while this replica holds the Lease"),
            nodes: add(to, "nodes", "Nodes, by whether their VM could be found and read"),
            requests: add(to, "requests", "Requests of agents, by kind and outcome"),
            request_durations: add_durations(to, "request_duration_seconds", answered),
            queue_length: add(to, "queue_length", "Calls to ARM that wait for their turn"),
            arm_requests: add(to, "arm_requests", "Requests to ARM"),
            arm_durations: add_durations(to, "arm_request_duration_seconds", latency),
            throttled: add(to, "arm_throttled", "Requests that ARM throttled"),
            waiting_pods: add(to, "waiting_pods", "Pods on our Nodes that have no address yet"),
            subnet_size: add(to, "subnet_size", "Usable addresses in the subnet"),
            subnet_used: add(to, "subnet_used", used),
            subnet_counted: add(to, "subnet_counted_timestamp_seconds", "When that was counted"),
            subnet_dry: add(to, "subnet_dry", "1 while the subnet is full, so claims take turns"),
            registry,
            heartbeat: Heartbeat::started(),
            readiness: Mutex::new(Err("the controller has not read its Lease; see its log")),
        };
        // A series that starts at 1 shows no increase.
        for (kind, outcome) in itertools::iproduct!(REQUEST_KINDS, OUTCOMES) {
            drop(metrics.requests.get_or_create(&[("kind", kind), ("outcome", outcome)]));
        }
        metrics
    }

    pub fn count_call(&self, Call { verb, outcome, duration, .. }: Call) {
        self.arm_requests.get_or_create(&[("verb", verb), ("outcome", outcome)]).inc();
        self.arm_durations.get_or_create(&[("verb", verb)]).observe(duration.as_secs_f64());
        self.throttled.inc_by((outcome == "throttled").into());
    }

    pub fn count_request(&self, kind: &'static str, outcome: &'static str, duration: Duration) {
        self.requests.get_or_create(&[("kind", kind), ("outcome", outcome)]).inc();
        self.request_durations.get_or_create(&[("kind", kind)]).observe(duration.as_secs_f64());
    }

    pub fn show_nodes(&self, state: &'static str, count: usize) {
        self.nodes.get_or_create(&[("state", state)]).set(count as i64);
    }

    pub fn show_count(&self, subnet: &str, SubnetUsage { size, free }: SubnetUsage, at: i64) {
        let label = [("subnet", subnet.to_owned())];
        self.subnet_size.get_or_create(&label).set(size as i64);
        self.subnet_used.get_or_create(&label).set(size.saturating_sub(free) as i64);
        self.subnet_counted.get_or_create(&label).set(at);
    }

    pub fn show_dry(&self, subnet: &str, is_dry: bool) {
        self.subnet_dry.get_or_create(&[("subnet", subnet.to_owned())]).set(is_dry.into());
    }

    pub fn forget_subnet(&self, subnet: &str) {
        for family in [&self.subnet_size, &self.subnet_used, &self.subnet_counted, &self.subnet_dry]
        {
            family.remove(&[("subnet", subnet.to_owned())]);
        }
    }

    pub fn heartbeat(&self) {
        self.heartbeat.beat();
    }

    /// The error is what `/readyz` answers.
    pub fn set_readiness(&self, readiness: Result<(), &'static str>) {
        *lock(&self.readiness) = readiness;
    }
}

impl Monitored for Metrics {
    fn registry(&self) -> &Registry {
        &self.registry
    }

    fn liveness(&self) -> Result<(), &'static str> {
        self.heartbeat.check("the controller's loop is stuck")
    }

    fn readiness(&self) -> Result<(), &'static str> {
        *lock(&self.readiness)
    }
}
