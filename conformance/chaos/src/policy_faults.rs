//! What befalls network policy on a node. The API server's outages are in `control_faults`.

use std::time::Duration;

use azcni_cluster::Refusal;

use crate::node_policy::NodePolicy;
use crate::runtime::Worker;

impl Worker<'_> {
    pub fn disturb_policy(&mut self, policy: &NodePolicy) {
        let policies = &policy.policies;
        let (kind, outcome) = match self.random.u8(..20) {
            0..3 if !self.target.layout.spared => return self.kill_engine(policy),
            3..5 => return self.stop_daemon("engine", &policy.engine),
            5..7 => return self.target.prober.excusing(|| self.flush_ruleset()),
            7..9 => ("a policy that opens pods came or went", policies.toggle_gate()),
            9..12 => ("another policy came or went", policies.toggle_passing_policy(self.random)),
            12..14 => ("a peer came or went", policies.toggle_passing_pod(self.random)),
            _ => ("a pod's labels changed", policies.relabel(self.random)),
        };
        match outcome {
            Ok(detail) => self.fault(&format!("policy: {kind}"), detail),
            // The API server may be down. An audit asks it what has come of the change.
            Err(Refusal { message, .. }) => self.target.note(format!("perhaps {kind}: {message}")),
        }
    }

    fn kill_engine(&mut self, policy: &NodePolicy) {
        let Ok(mut engine) = policy.engine.try_lock() else { return };
        if self.chaos.end_daemon(self.target, "engine", engine.take()) {
            self.chaos.report().kills.add("policy engine");
        }
        self.pause(Duration::from_secs(1));
        *engine = Some(policy.new_engine(self.node));
    }
}
