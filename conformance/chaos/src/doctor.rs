//! Takes a pod's network away, and holds `azcnictl doctor` to not calling that node healthy.
//!
//! During a round, doctor nearly always has some fault to report, so its exit status would prove little.
//! This test therefore comes right after an audit, while the node is sound and has no other call.

use std::net::Ipv4Addr;
use std::thread;

use azcni_lab::{Host, Node};

use crate::datagrams::exchanges_datagram;
use crate::probing::BETWEEN_PROBES;
use crate::report::Kind;
use crate::runtime::Worker;
use crate::sandboxes::{RunningPod, label};
use crate::state::ChaosRun;
use crate::target::Target;

/// With the time that each takes, these outlast ARP's retries after a repair.
const PROBES_AFTER_DOCTOR: usize = 10;
/// Both are among the standing pods of a policy node, and open.
const AFFECTED: &str = "pod-2";
const BYSTANDER: &str = "pod-3";
const RULE: &str = "priority 10";

/// A way to silence a pod, as input for `nft` or `ip`.
struct Outage {
    name: &'static str,
    tool: &'static str,
    begin: String,
    /// Empty where that is for `azcnictl repair` to do.
    end: String,
}

fn outages(address: Ipv4Addr) -> [Outage; 7] {
    let nft = |name, begin, end| Outage { name, tool: "nft -f -", begin, end };
    let ip = |name, begin, end| Outage { name, tool: "ip -batch -", begin, end };
    let dropping = "chain forward { type filter hook forward priority 0; policy drop; }";
    [
        nft(
            "another program's firewall drops",
            format!("table ip engine {{\n{dropping}\n}}"),
            "delete table ip engine".into(),
        ),
        nft(
            "our chain's policy is drop",
            "chain inet azcni forward { policy drop; }".into(),
            "".into(),
        ),
        nft("the bridge's table is gone", "delete table bridge azcni".into(), "".into()),
        ip(
            "another program's rule diverts",
            format!("route add {address} dev eth0 table 53\nrule add {RULE} lookup 53"),
            format!("rule delete {RULE}\nroute flush table 53"),
        ),
        ip(
            "another program's rule discards",
            format!("rule add {RULE} to {address} blackhole"),
            format!("rule delete {RULE}"),
        ),
        ip("the pod's route is gone", format!("route delete {address}"), "".into()),
        ip("the pod's link is down", format!("link set azcni-{address} down"), "".into()),
    ]
}

impl Worker<'_> {
    /// Starts a pod and gives it an outage, perhaps while the agent or another pod's ADD is stopped.
    pub fn test_doctor(&mut self) {
        // An agent that is still making its first claim leaves nothing to try.
        let Some(affected) = self.start(AFFECTED) else { return };
        if !self.chaos.has_network(&affected) || !self.chaos.install(self.target, self.node) {
            return;
        }
        let outage = self.random.choice(outages(affected.address)).unwrap();
        let (chaos, target, node) = (self.chaos, self.target, self.node);
        let examine = || {
            target.note(format!("OUTAGE for {}: {}", label(&affected.pod), outage.name));
            // Not every outage can befall every mode.
            node.try_run(outage.tool, &format!("{}\n", outage.begin));
            chaos.run_doctor(target, node, &affected, outage.name);
        };
        target.prober.excusing(|| {
            let agent = target.agent.lock().unwrap();
            match (self.random.u8(..10), agent.as_ref()) {
                (0, _) => self.start_with_stop(BYSTANDER, &examine),
                (1..4, Some(agent)) => {
                    self.while_stopped("agent", agent.pid(), |_| examine()).unwrap_or_else(examine)
                }
                _ => examine(),
            }
            if outage.end.is_empty() {
                drop(target.start_product(node, "azcnictl", "repair").finish());
            } else {
                node.try_run(outage.tool, &format!("{}\n", outage.end));
            }
        });
    }
}

impl ChaosRun<'_> {
    /// Runs doctor on the node at this place among the layouts, if this pod has no network.
    pub fn check_doctor(&self, at: usize, affected: &RunningPod) {
        let (target, node) = (&self.targets[at], self.node(at));
        assert!(self.install(target, &node), "{}", target.dump());
        self.run_doctor(target, &node, affected, "a planted fault");
    }

    /// Doctor reports a node that has no conflist, whatever else it misses.
    fn install(&self, target: &Target, node: &Node) -> bool {
        let reply = target.start_installer(node).finish();
        if reply.status.success() {
            self.last_durations.lock().unwrap().insert("installer".into(), reply.elapsed);
        } else {
            target.note(format!("the installer failed: {}", reply.stderr));
        }
        reply.status.success()
    }

    /// The pod must be silent both before doctor and long after it, since the agent may repair it.
    fn run_doctor(&self, target: &Target, node: &Node, affected: &RunningPod, cause: &str) {
        if self.has_network(affected) {
            return;
        }
        let reply = target.start_product(node, "azcnictl", "doctor").finish();
        self.report().doctor_runs.add(cause);
        target.note(format!("doctor ended with {}:\n{}", reply.status, reply.stdout));
        let is_still_silent = |_| {
            thread::sleep(BETWEEN_PROBES);
            !self.has_network(affected)
        };
        match reply.status.code() {
            Some(0) if (0..PROBES_AFTER_DOCTOR).all(is_still_silent) => {
                let (pod, address) = (label(&affected.pod), affected.address);
                let what =
                    format!("doctor exited 0 while {pod} at {address} had no network: {cause}");
                self.add_finding(target, Kind::Undiagnosed, what);
            }
            Some(0 | 1) => {}
            _ => self.add_finding(target, Kind::Other, format!("doctor crashed\n{reply}")),
        }
    }

    fn has_network(&self, RunningPod { pod, address, .. }: &RunningPod) -> bool {
        [pod.node(), &self.observer]
            .into_iter()
            .all(|client| exchanges_datagram(client, pod, *address))
    }
}
