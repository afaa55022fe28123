//! The agent's Prometheus metrics, and the heartbeat that its probes go by.

use std::sync::atomic::{AtomicU64, Ordering};

use azcni_datapath::compare::Kind;
use azcni_k8s::{
    SubnetReport,
    metrics::{self, Heartbeat, add},
    metrics_port::Monitored,
};
use azcni_ledger::Ledger;
use azcni_scaler::{Obstacle, Reason, Report};
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::leases::AddMetrics;

type Label = [(&'static str, &'static str); 1];
type BySubnet = Family<[(&'static str, String); 1], Gauge>;

pub struct Metrics {
    registry: Registry,
    addresses: Family<Label, Gauge>,
    ceiling: Gauge,
    subnet_size: BySubnet,
    subnet_addresses: BySubnet,
    subnet_used: BySubnet,
    subnet_counted: BySubnet,
    requests: Family<[(&'static str, &'static str); 2], Counter>,
    durations: Family<Label, Histogram>,
    throttled: Counter,
    refused: Counter,
    obstacle: Family<Label, Gauge>,
    repairs: Family<Label, Counter>,
    repair_failures: Family<Label, Counter>,
    reclaimed: Counter,
    pub adds: AddMetrics,
    /// The ledger's count of refusals when last seen. It starts again with each new ledger.
    refusals_seen: AtomicU64,
    turns: Heartbeat,
    good_turns: Heartbeat,
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = metrics::registry("azcni", "agent", env!("CARGO_PKG_VERSION"));
        let to = &mut registry;
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.025, 2.0, 12));
        let durations = Family::new_with_constructor(histogram);
        let latency = "How long ARM took to answer";
        to.register("arm_request_duration_seconds", latency, durations.clone());
        let share = "This node's share of the subnet, its own addresses included";
        let used = "Azure's count of the subnet's addresses in use, whoever has them";
        let freed = "Leases that the agent freed because no DEL came";
        let metrics = Self {
            addresses: add(to, "addresses", "This node's secondary addresses, by state"),
            ceiling: add(to, "address_ceiling", "The most addresses that this node will hold"),
            subnet_size: add(to, "subnet_size", "Usable addresses in the subnet"),
            subnet_addresses: add(to, "subnet_addresses", share),
            subnet_used: add(to, "subnet_used", used),
            subnet_counted: add(
                to,
                "subnet_counted_timestamp_seconds",
                "When that count was taken",
            ),
            requests: add(to, "arm_requests", "Requests to ARM"),
            durations,
            throttled: add(to, "arm_throttled", "Requests that ARM throttled"),
            refused: add(to, "adds_refused", "ADDs that failed for want of an address"),
            obstacle: add(to, "obstacle", "1 for what keeps the pool from being as it should"),
            repairs: add(to, "repairs", "Things in the node's kernel that were put right"),
            repair_failures: add(to, "repair_failures", "Repairs that failed"),
            reclaimed: add(to, "leases_reclaimed", freed),
            adds: AddMetrics::register(to),
            registry,
            refusals_seen: AtomicU64::new(0),
            turns: Heartbeat::started(),
            good_turns: Heartbeat::default(),
        };
        // A series that starts at 1 shows no increase.
        for kind in Kind::repaired() {
            drop(metrics.repairs.get_or_create(&[("kind", kind.into())]));
            drop(metrics.repair_failures.get_or_create(&[("kind", kind.into())]));
        }
        metrics
    }

    pub fn count_call(&self, call: &azcni_azure::Call) {
        self.requests.get_or_create(&[("verb", call.verb), ("outcome", call.outcome)]).inc();
        self.durations.get_or_create(&[("verb", call.verb)]).observe(call.duration.as_secs_f64());
        self.throttled.inc_by((call.outcome == "throttled").into());
    }

    pub fn count_repair(&self, kind: Kind, worked: bool) {
        let family = if worked { &self.repairs } else { &self.repair_failures };
        family.get_or_create(&[("kind", kind.into())]).inc();
    }

    pub fn count_reclaimed(&self, leases: usize) {
        self.reclaimed.inc_by(leases as u64);
    }

    pub fn show_obstacle(&self, reason: &'static Reason, stands: bool) {
        self.obstacle.get_or_create(&[("reason", reason.as_str())]).set(stands.into());
    }

    pub fn show(&self, ledger: &Ledger, report: &Report, obstacle: Option<&Obstacle>) {
        let states = [
            ("held", report.held),
            ("leased", report.counts.leased),
            ("spare", report.counts.spare),
            ("wanted", report.wanted),
            ("in_transit", report.in_transit),
            ("lost", report.lost.len()),
        ];
        for (state, count) in states {
            self.addresses.get_or_create(&[("state", state)]).set(count as i64);
        }
        self.ceiling.set(report.ceiling as i64);
        for reason in Reason::KNOWN.iter().filter(|&reason| *reason != Reason::ProcessStuck) {
            self.show_obstacle(reason, obstacle.is_some_and(|it| it.reason == *reason));
        }
        let total = ledger.refusals.total;
        let seen = self.refusals_seen.swap(total, Ordering::Relaxed);
        self.refused.inc_by(total.checked_sub(seen).unwrap_or(total));
    }

    /// A subnet that Azure has not counted has no series for that, since no figure would be true.
    pub fn show_subnets(&self, subnets: &[SubnetReport]) {
        for SubnetReport { prefix, size, own, held, count, .. } in subnets {
            let label = [("subnet", prefix.clone())];
            self.subnet_size.get_or_create(&label).set((*size).into());
            self.subnet_addresses.get_or_create(&label).set((own + held).into());
            if let Some(count) = count {
                self.subnet_used.get_or_create(&label).set(count.used.into());
                self.subnet_counted.get_or_create(&label).set(count.at.0.as_second());
            } else {
                self.subnet_used.remove(&label);
                self.subnet_counted.remove(&label);
            }
        }
    }

    pub fn heartbeat(&self, turn_succeeded: bool) {
        self.turns.beat();
        if turn_succeeded {
            self.good_turns.beat();
        }
    }
}

/// Neither probe depends on Azure or on the API server, so that an outage of theirs cannot stall a
/// rollout.
impl Monitored for Metrics {
    fn registry(&self) -> &Registry {
        &self.registry
    }

    fn liveness(&self) -> Result<(), &'static str> {
        self.turns.check("the agent's loop is stuck")
    }

    fn readiness(&self) -> Result<(), &'static str> {
        self.good_turns.check("the agent cannot update the ledger; see its log")
    }
}
