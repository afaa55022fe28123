//! The faults that befall the controller and the API server of the main cluster.

use std::thread;
use std::time::{Duration, Instant};

use azcni_emulator::Op;
use fastrand::Rng;

use crate::control_plane::{ControlPlane, Fault, Replica};
use crate::report::Kind;
use crate::state::ChaosRun;
use crate::target::Target;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Each look for the leader fetches the metrics of both replicas.
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
const SECOND: Duration = Duration::from_secs(1);
/// Longer than a standby waits for the Lease, so the leader wakes up deposed.
const DEPOSING_STOP: Duration = Duration::from_secs(22);
/// How long a signal waits for the leader to begin a write.
const AIM: Duration = Duration::from_secs(5);
/// A leader that has lost its Lease exits so, and a kubelet would start it again.
const LEASE_LOST: i32 = 1;

impl ChaosRun<'_> {
    /// Injects one fault after another until the round ends. The controller gets a few seconds of
    /// work between them, or most of a run would pass with no leader.
    pub(super) fn disturb_control_plane(&self, plane: &ControlPlane, random: &mut Rng) {
        loop {
            while self.is_cluster_in_round() && plane.leader().is_none() {
                self.wait_in_round(BETWEEN_LOOKS, || false);
            }
            self.wait_in_round(SECOND * random.u32(2..8), || false);
            if !self.is_cluster_in_round() {
                return;
            }
            let Some(leader) = plane.leader() else { continue };
            match plane.next_fault(random) {
                Fault::KillLeader => self.kill_leader(plane, leader, random),
                Fault::StopLeader => self.stop_leader(leader, SECOND * random.u32(1..5), random),
                Fault::DeposeLeader => self.stop_leader(leader, DEPOSING_STOP, random),
                Fault::KillApiServer => {
                    self.note_fault("the API server down");
                    plane.api.stop();
                    self.wait_in_round(SECOND * random.u32(..15), || false);
                    plane.api.restart();
                    self.note_in_cluster("the API server is back");
                }
            }
        }
    }

    fn kill_leader(&self, plane: &ControlPlane, leader: &Replica, random: &mut Rng) {
        let when = self.aim(leader, random);
        let mut process = leader.process();
        if process.is_running() {
            process.kill();
            self.report().kills.add(&format!("leading controller, {when}"));
            self.note_in_cluster(&format!("killed {}:\n{}", leader.label(), process.log()));
            *process = plane.start_controller(&leader.node);
        }
    }

    /// It may outlast the round, so that a short round still sees a leader deposed.
    fn stop_leader(&self, leader: &Replica, span: Duration, random: &mut Rng) {
        let when = self.aim(leader, random);
        leader.process().pause();
        self.report().stops.add(&format!("leading controller, {when}"));
        if span == DEPOSING_STOP {
            self.note_fault("a stop outlasted the leader's Lease");
        }
        self.note_in_cluster(&format!("STOP {} for {span:?}", leader.label()));
        thread::sleep(span);
        leader.process().resume();
    }

    /// Waits a while for the leader to send a write to ARM, and says whether it did.
    fn aim(&self, leader: &Replica, random: &mut Rng) -> &'static str {
        let writes = || leader.node.azure.count(Op::Write);
        let before = writes();
        self.wait_in_round(AIM, || writes() > before);
        thread::sleep(Duration::from_millis(random.u64(..50)));
        if writes() > before { "in a write" } else { "between writes" }
    }

    fn wait_in_round(&self, longest: Duration, is_over: impl Fn() -> bool) {
        let began = Instant::now();
        while began.elapsed() < longest && self.is_cluster_in_round() && !is_over() {
            self.restart_exited_replicas();
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// Does the kubelet's part. A replica may exit because it has lost the Lease, but may not crash.
    pub(super) fn restart_exited_replicas(&self) {
        let Some(plane) = &self.control_plane else { return };
        for replica in &plane.replicas {
            let mut process = replica.process();
            if process.is_running() {
                continue;
            }
            let (status, log) = (process.wait(), process.log());
            self.note_in_cluster(&format!("{} exited, {status}:\n{log}", replica.label()));
            if status.code() == Some(LEASE_LOST) && log.contains("two leaders") {
                self.report().faults.add("a leader lost its Lease, and exited");
            } else if let Some(target) = self.cluster().next() {
                let what = format!("{} crashed, {status}", replica.label());
                self.add_finding(target, Kind::Other, what);
            }
            *process = plane.start_controller(&replica.node);
        }
    }

    fn is_cluster_in_round(&self) -> bool {
        self.cluster().any(|target| self.is_in_round(target))
    }

    fn cluster(&self) -> impl Iterator<Item = &Target> {
        self.targets.iter().filter(|target| target.layout.is_in_main_cluster())
    }

    fn note_fault(&self, kind: &str) {
        self.report().faults.add(kind);
        self.note_in_cluster(&format!("FAULT {kind}"));
    }

    fn note_in_cluster(&self, what: &str) {
        self.cluster().for_each(|target| target.note(what));
    }
}
