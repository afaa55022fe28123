//! What all threads of a run share: its nodes, who has which address, and the report.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use azcni_lab::{Lab, Metadata, Node, Pod};

use crate::control_plane::ControlPlane;
use crate::holders::AddressHolders;
use crate::layout::Layout;
use crate::plan::Plan;
use crate::report::{Finding, Kind, Report};
use crate::target::{Surroundings, Target};

/// The nodes of a run, and all that is known of them.
pub struct ChaosRun<'a> {
    pub(crate) lab: &'a Lab,
    pub(crate) plan: Plan,
    /// When the nodes had booted.
    pub(crate) began: Instant,
    pub(crate) targets: Vec<Target>,
    /// A VM with no pods, from which the others' are probed.
    pub(crate) observer: Node,
    holders: Mutex<AddressHolders>,
    report: Mutex<Report>,
    /// How long each kind of call took last time, which is the span that a signal is aimed into.
    pub(crate) last_durations: Mutex<BTreeMap<String, Duration>>,
    /// That of the main cluster, and that whose controller and API server are spared.
    pub(crate) control_plane: Option<ControlPlane>,
    pub(crate) spared_plane: Option<ControlPlane>,
    _metadata: Metadata,
}

impl<'a> ChaosRun<'a> {
    /// Boots these nodes, and the control planes that they need.
    pub fn boot(lab: &'a Lab, layouts: &[Layout], plan: Plan) -> Self {
        lab.azure.configure(|azure| {
            azure.write_latency = Duration::from_millis(100);
            azure.retry_after = None;
        });
        let plane = |is_member: fn(&Layout) -> bool, replicas| {
            layouts.iter().any(is_member).then(|| ControlPlane::start(lab, replicas))
        };
        let control_plane = plane(Layout::is_in_main_cluster, 2);
        let spared_plane = plane(Layout::is_in_spared_cluster, 1);
        let (metadata, observer, cluster_round) = (lab.metadata(), lab.node(0), Arc::default());
        let boot = |&layout: &Layout| {
            let plane = if layout.is_in_spared_cluster() { &spared_plane } else { &control_plane };
            let is_shared = layout.is_in_main_cluster();
            let around = Surroundings {
                api: plane.as_ref().map(|plane| &plane.api),
                observer: &observer,
                imds_url: &metadata.keys()["imdsUrl"],
                calls_left: if is_shared { Arc::clone(&cluster_round) } else { Arc::default() },
                plan,
            };
            Target::boot(lab, layout, around)
        };
        Self {
            lab,
            plan,
            targets: layouts.iter().map(boot).collect(),
            began: Instant::now(),
            observer,
            holders: Mutex::default(),
            report: Mutex::new(Report { plan, ..Report::default() }),
            last_durations: Mutex::default(),
            control_plane,
            spared_plane,
            _metadata: metadata,
        }
    }

    /// The node at this place among the layouts.
    pub fn node(&self, at: usize) -> Node {
        self.targets[at].node()
    }

    /// The report, with a dump of each node that has a finding.
    pub fn finish(&self) -> Report {
        let report = self.report().clone();
        let is_named = |target: &&Target| {
            report
                .findings
                .iter()
                .any(|it| it.node == target.name || it.what.contains(&target.name))
        };
        let named: Vec<_> = self.targets.iter().filter(is_named).collect();
        let mut dump: String = named.iter().map(|target| target.dump()).collect();
        for (plane, is_member) in [
            (&self.control_plane, Layout::is_in_main_cluster as fn(&Layout) -> bool),
            (&self.spared_plane, Layout::is_in_spared_cluster),
        ] {
            let is_involved = named.iter().any(|target| is_member(&target.layout));
            dump.extend(plane.as_ref().filter(|_| is_involved).map(ControlPlane::dump));
        }
        Report { dump, elapsed: self.began.elapsed(), ..report }
    }

    pub(crate) fn on_each_target(&self, work: impl Fn(&Target) + Sync) {
        thread::scope(|scope| {
            for target in &self.targets {
                scope.spawn(|| work(target));
            }
        });
    }

    /// Takes note that the pod has these addresses, which no other pod may have.
    pub(crate) fn register_addresses(
        &self,
        target: &Target,
        pod: &Pod,
        addresses: &BTreeSet<Ipv4Addr>,
    ) {
        for &address in addresses {
            let duplicates = self.holders().enter(pod, address);
            duplicates.into_iter().for_each(|what| self.add_finding(target, Kind::Duplicate, what));
        }
    }

    /// Call it before the sandbox's namespace ends.
    pub(crate) fn forget_sandbox(&self, target: &Target, container: &str) {
        self.holders().leave(container);
        if let Some(policy) = &target.policy {
            policy.denials.remove(container);
        }
    }

    pub(crate) fn add_finding(&self, target: &Target, kind: Kind, what: String) {
        target.note(format!("FINDING {kind:?}: {what}"));
        self.report().findings.push(Finding { kind, node: target.name.clone(), what });
    }

    /// A node's round ends at its count of operations, or with the run.
    pub(crate) fn is_in_round(&self, target: &Target) -> bool {
        target.calls_left.load(Ordering::SeqCst) > 0 && self.goes_on()
    }

    /// A run ends with its plan, or at the first finding.
    pub(crate) fn goes_on(&self) -> bool {
        let report = self.report();
        let (operations, kills) = (report.operations.total(), report.kills.total());
        report.findings.is_empty() && !self.plan.is_over(operations, kills, self.began.elapsed())
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.report().findings.clone()
    }

    /// Whether nothing has been found yet.
    pub fn is_clean(&self) -> bool {
        self.report().findings.is_empty()
    }

    pub(crate) fn report(&self) -> MutexGuard<'_, Report> {
        self.report.lock().unwrap()
    }

    pub(crate) fn holders(&self) -> MutexGuard<'_, AddressHolders> {
        self.holders.lock().unwrap()
    }
}
