//! The course of a run: rounds of calls and faults, with an audit after each.
//!
//! Each node has rounds of its own, so the others keep the processors busy while one recovers. Only
//! the nodes of the main cluster share theirs, since none can recover while its control plane is hit.

use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use azcni_lab::Lab;
use fastrand::Rng;

use crate::control_plane::ControlPlane;
use crate::layout::Layout;
use crate::plan::Plan;
use crate::report::Report;
use crate::runtime::Worker;
use crate::state::ChaosRun;
use crate::target::Target;

const WORKERS: usize = 3;
/// Of the faults.
const REBOOT_SHARE: f64 = 0.02;
/// It covers the agent's back-off after several failures in a row.
const TIMEOUT: Duration = Duration::from_secs(90);

/// Runs on these nodes until the plan is over or something is found.
pub fn run(lab: &Lab, layouts: &[Layout], plan: Plan) -> Report {
    let chaos = &ChaosRun::boot(lab, layouts, plan);
    eprintln!("Seed {}, on {} nodes.", plan.seed, layouts.len());
    let mut random = Rng::with_seed(plan.seed);
    let (cluster, others): (Vec<_>, Vec<_>) =
        chaos.targets.iter().partition(|target| target.layout.is_in_main_cluster());
    chaos.probing(|| {
        thread::scope(|scope| {
            let alone = others.into_iter().map(|target| (vec![target], None));
            let cluster = chaos.control_plane.as_ref().map(|plane| (cluster, Some(plane)));
            for (targets, plane) in alone.chain(cluster) {
                let random = random.fork();
                scope.spawn(move || chaos.run_rounds(&targets, plane, random));
            }
            chaos.monitor();
        });
    });
    if chaos.is_clean() {
        chaos.drain(TIMEOUT);
    }
    chaos.finish()
}

impl ChaosRun<'_> {
    /// These nodes share one count of the calls that are left in their round.
    fn run_rounds(&self, targets: &[&Target], plane: Option<&ControlPlane>, mut random: Rng) {
        while self.goes_on() {
            let calls = targets.len() * self.plan.round();
            targets[0].calls_left.store(calls.cast_signed(), Ordering::SeqCst);
            thread::scope(|scope| {
                if let Some(plane) = plane {
                    let mut random = random.fork();
                    scope.spawn(move || self.disturb_control_plane(plane, &mut random));
                }
                for target in targets {
                    let random = random.fork();
                    scope.spawn(move || self.run_round(target, random));
                }
            });
            thread::scope(|scope| {
                for target in targets {
                    scope.spawn(|| self.audit_node(target, TIMEOUT));
                }
            });
        }
    }

    fn run_round(&self, target: &Target, mut random: Rng) {
        target.begin_journal();
        Worker::new(self, target, &target.node(), &mut random, 0.0).test_doctor();
        thread::scope(|scope| {
            for mut random in [(); WORKERS].map(|()| random.fork()) {
                scope.spawn(move || {
                    while self.is_in_round(target) {
                        self.step(target, &mut random);
                    }
                });
            }
        });
    }

    fn step(&self, target: &Target, random: &mut Rng) {
        let is_fault = random.f64() < self.plan.fault_rate();
        if is_fault && random.f64() < REBOOT_SHARE && !target.layout.spared {
            return self.reboot(target);
        }
        let node = &target.node.read().unwrap();
        let mut worker = Worker::new(self, target, node, random, self.plan.kill_rate());
        if is_fault { worker.inject_fault() } else { worker.operate() }
    }
}
