//! Shows the pool's state to the plugin and `azcnictl` through the ledger, to Prometheus, and on the
//! Node.

use std::{sync::Arc, time::Duration};

use azcni_azure::Arm;
use azcni_ipam::BootTime;
use azcni_k8s::{NodeStatus, PoolReport, PoolSize, SubnetReport, Warning};
use azcni_ledger::{Ledger, PoolNotice, Store, now, unix_time};
use azcni_node::{Error, inspect, rebuild};
use azcni_scaler::{Obstacle, Reason, Report};

use crate::{
    cluster::Cluster,
    health::{self, HealthTracker},
    metrics::Metrics,
    state::AgentState,
};

/// In a burst the loop turns twenty times a second.
const STUCK_CHECK_INTERVAL: Duration = Duration::from_secs(2);

pub struct Publisher {
    metrics: Arc<Metrics>,
    health: HealthTracker,
    /// As last shown on the Node.
    pool: PoolReport,
    /// The Node's pods, and the NICs' room when that was first found to be less.
    too_many_pods: Option<(usize, usize)>,
    next_stuck_check: BootTime,
    node_unread: Warning,
}

/// What a turn has found beyond the driver's report.
pub struct Findings<'a> {
    pub arm: Option<&'a Arm>,
    /// Whether the identity exists, and may read the NIC.
    pub has_rights: bool,
    pub subnets: Vec<SubnetReport>,
    pub retried: Option<String>,
    /// Of this turn's write of the ledger.
    pub write_failure: Option<&'a Error>,
}

impl Publisher {
    pub fn new(metrics: Arc<Metrics>, controller: bool) -> Self {
        let (health, too_many_pods, next_stuck_check, node_unread) = Default::default();
        let version = Some(env!("CARGO_PKG_VERSION").into());
        let pool = PoolReport { version, controller, ..<_>::default() };
        Self { metrics, health, pool, too_many_pods, next_stuck_check, node_unread }
    }

    pub fn publish(
        &mut self,
        AgentState { host, store, cluster, .. }: &AgentState,
        ledger: &Ledger,
        mut report: Report,
        Findings { arm, has_rights, subnets, retried, write_failure: failure }: Findings,
    ) -> Result<(), Error> {
        self.health.update(&mut report, now(), unix_time());
        let Report { claims, releases, is_informed, counts, held, ceiling, .. } = report;
        let disk = disk_obstacle(store, failure);
        let unread = cluster.why_node_is_unread().filter(|_| report.releases);
        self.node_unread.set("releases have stopped: ", unread.as_ref());

        let mut status = ledger.agent.clone().unwrap_or_default();
        status.claims = claims;
        status.ceiling = Some(ceiling);
        status.at_ceiling = (counts.total() >= ceiling).then_some(ceiling);
        status.obstacle = report.obstacle.clone();
        status.next_try = report.next_try;
        status.retried.clone_from(&retried);
        status.identity = arm.map(Arm::identity);
        status.managed_identity = arm.is_some_and(Arm::uses_managed_identity);
        status.controller = self.pool.controller;
        status.releases_stopped =
            unread.or(report.journal_failure.clone()).filter(|_| report.releases);
        let mut updated = ledger.clone();
        updated.set_agent(status.clone());
        let is_new = (&updated.agent, &updated.networks) != (&ledger.agent, &ledger.networks);
        let save = || rebuild::edit_or_rebuild(host, store, &|it| it.set_agent(status.clone()));
        let stored = if is_new { save().map(drop) } else { Ok(()) };

        let is_writable = disk.is_none();
        let obstacle = disk.clone().or(report.obstacle.clone());
        self.metrics.show(ledger, &report, obstacle.as_ref());
        self.metrics.show_subnets(&subnets);
        let free = if is_writable { counts.spare + counts.cooling } else { 0 };
        // An ADD that waits for a claim can now get an address, or may learn that none is coming.
        if free > 0 || is_new {
            PoolNotice::default().send();
        }
        let (size, version) = (PoolSize { held, ceiling }, self.pool.version.take());
        let next_try = self.health.next_try().filter(|_| is_writable);
        let controller = self.pool.controller;
        self.pool =
            PoolReport { size, version, claims, releases, controller, next_try, retried, subnets };
        cluster.show(NodeStatus {
            pool: self.pool.clone(),
            can_serve: is_writable && free + counts.leased > 0,
            is_exhausted: (is_informed || !is_writable)
                .then_some(is_informed && free == 0 && (obstacle.is_some() || !claims)),
            health: disk.map(Err).or_else(|| health::of(&report)),
            stuck: None,
        });

        self.warn_of_max_pods(cluster, &report, has_rights);
        // An event that is sent before the Node's UID is known does not show on the Node.
        let is_exposed = claims && status.managed_identity && has_rights && cluster.has_read_node();
        cluster.warn("IdentityOpenToPods", open_identity(&updated).filter(|_| is_exposed));
        stored
    }

    /// The room is only a guess until the NICs have been read, and two obstacles say the same thing.
    /// It also wavers while addresses come and go, and each new figure would be another event.
    fn warn_of_max_pods(&mut self, cluster: &Cluster, report: &Report, has_rights: bool) {
        let reason = report.obstacle.as_ref().map(|it| &it.reason);
        let is_known = if report.claims { has_rights } else { report.is_informed };
        if !is_known || matches!(reason, Some(Reason::NicFull | Reason::NoUsableNic)) {
            return;
        }
        let offered = cluster.max_pods().filter(|&pods| pods > report.capacity);
        let said = self.too_many_pods.filter(|(pods, _)| Some(*pods) == offered);
        self.too_many_pods = said.or(offered.map(|pods| (pods, report.capacity)));
        cluster.warn("MaxPodsTooHigh", self.too_many_pods.map(too_many_pods));
    }

    /// With `/run` full from the start there is no ledger, and only the Node can say so.
    pub fn publish_no_ledger(&self, state: &AgentState) {
        if let Some(obstacle) = disk_obstacle(&state.store, None) {
            let pool = PoolReport { next_try: None, ..self.pool.clone() };
            let (health, is_exhausted) = (Some(Err(obstacle)), Some(true));
            state.cluster.show(NodeStatus { pool, health, is_exhausted, ..<_>::default() });
        }
    }

    /// After every turn, even a failed one, since a stuck process may keep us from the ledger too.
    pub fn publish_liveness(&mut self, state: &AgentState, turn_succeeded: bool) {
        if now() >= self.next_stuck_check {
            self.next_stuck_check = now() + STUCK_CHECK_INTERVAL;
            let holders = inspect::stuck(&state.store, &azcni_migrate::state::LOCKS);
            let advise = |it| format!("{it}; kill it on the node, which is harmless at any point");
            let stuck = holders.first().map(|it| Obstacle::new(Reason::ProcessStuck, advise(it)));
            self.metrics.show_obstacle(&Reason::ProcessStuck, stuck.is_some());
            state.cluster.show_stuck(stuck);
        }
        self.metrics.heartbeat(turn_succeeded);
    }
}

/// Why no ADD could write the ledger.
fn disk_obstacle(store: &Store, failure: Option<&Error>) -> Option<Obstacle> {
    let cause = match failure {
        Some(error) => error.to_string(),
        None => store.check_room().err()?.to_string(),
    };
    Some(Obstacle::new(Reason::LedgerUnwritable, format!("no pod can start: {cause}")))
}

fn too_many_pods((pods, capacity): (usize, usize)) -> String {
    format!(
        "this Node offers {pods} pods, but its NICs can hold only {capacity} addresses; lower the kubelet's max-pods"
    )
}

/// The warning to give if pods can ask IMDS for the VM's tokens.
fn open_identity(ledger: &Ledger) -> Option<String> {
    let names = ledger.open_to_imds();
    let remedy = match ledger.guard_would_help() {
        true => "set blockMetadata to true",
        false => "block IMDS in the plugin that makes their links",
    };
    (!names.is_empty()).then(|| {
        format!(
            "pods of network {} can reach IMDS, and so take the managed identity that may rewrite this VM's NICs; {remedy}, or give the agent a workload identity and take those rights from the VM",
            names.join(" and ")
        )
    })
}
