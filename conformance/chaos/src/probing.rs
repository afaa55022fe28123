//! Runs the probers of all nodes beside the calls, and turns what they see into findings.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use crate::node_policy::NodePolicy;
use crate::report::Kind;
use crate::sandboxes::{RunningPod, label};
use crate::state::ChaosRun;
use crate::target::Target;

pub(super) const BETWEEN_PROBES: Duration = Duration::from_millis(100);

/// Ends the probing when it is dropped, so that a panic does not leave it going.
struct Probing<'a>(&'a AtomicBool);

impl Drop for Probing<'_> {
    fn drop(&mut self) {
        self.0.store(false, Ordering::SeqCst);
    }
}

impl ChaosRun<'_> {
    /// Probes all running pods for as long as `work` lasts.
    pub fn probing<T>(&self, work: impl FnOnce() -> T) -> T {
        let is_on = &AtomicBool::new(true);
        thread::scope(|scope| {
            let _probing = Probing(is_on);
            for target in &self.targets {
                scope.spawn(move || {
                    while is_on.load(Ordering::SeqCst) {
                        self.probe_target(target);
                        thread::sleep(BETWEEN_PROBES * self.plan.slowness());
                    }
                });
            }
            work()
        })
    }

    fn probe_target(&self, target: &Target) {
        for (RunningPod { pod, address, .. }, kind, what) in target.prober.probe() {
            // The virtual machines' kernels rename only a link that is down.
            if self.plan.is_emulated && target.sandboxes().has_shared_its_name(&pod) {
                continue;
            }
            // The address may be back already, and the pod be about to get its network again.
            if !self.holders().was_removed_lately(pod.node(), address) {
                self.add_finding(target, kind, format!("{} at {address} {what}", label(&pod)));
            }
        }
        if let Some(policy) = &target.policy {
            self.probe_denials(target, policy);
        }
    }

    fn probe_denials(&self, target: &Target, policy: &NodePolicy) {
        policy.denials.follow_flush(|| policy.has_table(&*target.node.try_read().ok()?));
        let (sent, breaches) = policy.denials.probe();
        self.report().denied_probes += sent;
        breaches.into_iter().for_each(|what| self.add_finding(target, Kind::Exposed, what));
    }
}
