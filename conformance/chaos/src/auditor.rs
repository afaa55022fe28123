//! Judges a node at rest by its kernel, by the emulator and by real traffic.
//!
//! The ledger can only add findings: a lease with no pod is a leak, but no lease excuses anything.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{mem, thread};

use azcni_emulator::Op;
use azcni_lab::json::{items, text};
use azcni_lab::leftovers::{self, LivePod};
use azcni_lab::traffic::dial;
use azcni_lab::{Host, IMDS, IMDS_PORT, INTERNET, Node};
use serde_json::Value;

use crate::datagrams::exchanges_datagram;
use crate::holders::{addresses_in, on_nics};
use crate::other_programs;
use crate::policies::Access;
use crate::repeats::added_twice;
use crate::report::{Kind, Problems};
use crate::sandboxes::{RunningPod, is_of_ptp, label};
use crate::state::ChaosRun;
use crate::target::{INSTALLED, Target, WARM};

const BETWEEN_LOOKS: Duration = Duration::from_millis(300);

impl ChaosRun<'_> {
    /// Gives each node this long to become sound, and records what is still wrong then.
    /// A duplicate is given no time.
    pub fn audit(&self, timeout: Duration) {
        self.on_each_target(|target| self.audit_node(target, timeout));
    }

    pub(super) fn audit_node(&self, target: &Target, timeout: Duration) {
        self.end_faults(target);
        let (node, began) = (target.node(), Instant::now());
        let live = target.sandboxes().running.clone();
        live.iter().for_each(|it| self.register_addresses(target, &it.pod, &addresses_in(&it.pod)));
        let mut cut_off = Vec::new();
        let is_sound = self.becomes_sound(target, timeout, |is_last| {
            let reachable;
            (cut_off, reachable) = live.iter().partition(|it| self.is_cut_off(it));
            self.inspect(target, &node, &live, &reachable, is_last)
        });
        let recovery = began.elapsed();
        target.note(format!("the audit took {recovery:.1?}"));
        let losses = other_programs::losses(&node, self.plan.flows().start);
        losses.into_iter().for_each(|it| self.add_finding(target, Kind::Other, it));
        self.check_writes(target, &node);
        if is_sound {
            self.report().probed += live.len() - cut_off.len();
            self.report().cut_off += cut_off.len();
            // Its probes fail, so it is replaced.
            cut_off.iter().for_each(|it| self.evict(target, it));
            self.holders().expire_excuses(&node);
        }
        let taken_outside = mem::take(&mut *target.taken_outside.lock().unwrap());
        self.lab.change(|vnet| vnet.occupied.retain(|address| !taken_outside.contains(address)));
        let mut report = self.report();
        report.audits += 1;
        report.longest_recovery = report.longest_recovery.max(recovery);
    }

    /// Shows by behaviour that nothing has leaked. Every pod goes, the agent gives its surplus
    /// back, and then the plugin alone must lease each address that is on the NICs.
    pub fn drain(&self, timeout: Duration) {
        self.on_each_target(|target| {
            self.end_faults(target);
            let node = target.node();
            self.without_faults(target, |worker| worker.stop_all());
            // The agent holds addresses for a refused pod until that has started.
            let pending = target.sandboxes().pending.clone();
            for name in pending {
                self.without_faults(target, |worker| {
                    worker.start(&name);
                    worker.stop_all();
                });
            }
            self.becomes_sound(target, timeout, |_| self.inspect(target, &node, &[], &[], true));
            let mut held = BTreeSet::new();
            self.becomes_sound(target, timeout, |_| {
                held = on_nics(&node);
                surplus(target, held.len()).map(|what| (Kind::Leak, what)).into_iter().collect()
            });
            self.end_daemon(target, "agent", target.agent.lock().unwrap().take());
            self.becomes_sound(target, timeout, |_| self.refill(target, &node, &held));
            self.report().leased_again += target.sandboxes().running.len();
            self.without_faults(target, |worker| worker.stop_all());
            self.becomes_sound(target, timeout, |_| self.inspect(target, &node, &[], &[], true));
            let checked = self.check_writes(target, &node);
            self.report().controller_writes += checked;
            self.report().audits += 1;
        });
    }

    /// Under a controller, only that writes the NICs, and it adds nothing twice. Returns how many
    /// writes it has sent.
    fn check_writes(&self, target: &Target, node: &Node) -> usize {
        if !target.layout.controller {
            return 0;
        }
        if node.azure.count(Op::Write) > 0 {
            self.add_finding(target, Kind::Other, "the node itself wrote to ARM".into());
        }
        let writes = node.azure.requests_about(Op::Write);
        let repeats = added_twice(&writes, &target.undoings.lock().unwrap());
        repeats.into_iter().for_each(|what| self.add_finding(target, Kind::AddedTwice, what));
        writes.len()
    }

    fn refill(&self, target: &Target, node: &Node, held: &BTreeSet<Ipv4Addr>) -> Problems {
        let mut missing = held & &on_nics(node);
        missing
            .retain(|address| target.sandboxes().running.iter().all(|it| it.address != *address));
        while !missing.is_empty() {
            let name = format!("filler-{}", target.sandboxes().running.len());
            let Some(started) = self.without_faults(target, |worker| worker.start(&name)) else {
                break;
            };
            missing.remove(&started.address);
        }
        missing.iter().map(|it| (Kind::Leak, format!("{it} cannot be leased again"))).collect()
    }

    /// `look` is told whether it is the last.
    fn becomes_sound(
        &self,
        target: &Target,
        timeout: Duration,
        mut look: impl FnMut(bool) -> Problems,
    ) -> bool {
        let began = Instant::now();
        loop {
            if target.layout.is_in_main_cluster() {
                self.restart_exited_replicas();
            }
            let is_last = began.elapsed() >= timeout;
            let problems = look(is_last);
            if problems.is_empty() {
                return true;
            }
            if is_last {
                problems.into_iter().for_each(|(kind, what)| self.add_finding(target, kind, what));
                return false;
            }
            // A node that waits out a back-off should not take the processors from the others.
            let pause = (BETWEEN_LOOKS * self.plan.slowness()).max(began.elapsed() / 10);
            thread::sleep(pause.min(timeout.saturating_sub(began.elapsed())));
        }
    }

    /// The one excuse for silence, and then silence is required, if the link is azcni's to cut.
    fn is_cut_off(&self, RunningPod { pod, address, .. }: &RunningPod) -> bool {
        let is_removed = self.holders().is_removed(pod.node(), *address);
        is_removed && (is_of_ptp(pod) || !exchanges_datagram(pod.node(), pod, *address))
    }

    fn evict(&self, target: &Target, RunningPod { pod, .. }: &RunningPod) {
        target.sandboxes().running.retain(|it| it.pod.container != pod.container);
        self.without_faults(target, |worker| {
            worker.delete(pod);
            worker.end(pod.clone());
        });
    }

    /// The checks that start many processes are made only if the others pass, or if it `is_thorough`.
    fn inspect(
        &self,
        target: &Target,
        node: &Node,
        live: &[RunningPod],
        sound: &[&RunningPod],
        is_thorough: bool,
    ) -> Problems {
        let failures = self.failed_daemons(target, node).into_iter();
        let mut problems: Problems = failures.map(|what| (Kind::Other, what)).collect();
        // With no agent, dead pods are swept only by a GC or a full pool. This one lists nothing.
        if target.agent.lock().unwrap().is_none() {
            drop(target.gc(node, false, None).run());
        }
        // The kernel gives no notice when such a pod dies, and the agent looks only twice a minute.
        if target.layout.ptp {
            drop(target.gc(node, true, None).run());
        }
        problems.extend(leaks(node, live).into_iter().map(|what| (Kind::Leak, what)));
        let (open, restricted): (Vec<&RunningPod>, _) =
            sound.iter().partition(|it| target.access(&it.pod).is_none_or(|it| it == Access::Open));
        let neighbours = open.iter().cycle().skip(1);
        problems.extend(open.iter().zip(neighbours).filter_map(|(it, next)| self.probe(it, next)));
        if let Some(policy) = &target.policy {
            problems.extend(self.inspect_policy(policy, &restricted));
        }
        if problems.is_empty() || is_thorough {
            let found = leftovers(node, live, target.layout.policy);
            problems.extend(found.into_iter().map(|what| (Kind::Leftover, what)));
        }
        if problems.is_empty() {
            // A lost ledger takes the name of another plugin's lease with it, so its CHECK fails.
            let ours = sound.iter().filter(|it| !is_of_ptp(&it.pod));
            let failed = ours.map(|it| target.check(it).run()).filter(|it| !it.status.success());
            problems.extend(failed.map(|it| (Kind::Other, format!("CHECK: {}", it.stdout))));
        }
        problems
    }

    fn failed_daemons(&self, target: &Target, node: &Node) -> Vec<String> {
        let mut failures = Vec::new();
        for (who, daemon) in [("agent", &target.agent), ("installer", &target.installer)] {
            if daemon.lock().unwrap().as_ref().is_some_and(|it| !it.is_running()) {
                failures.push(format!("the {who} has exited"));
            }
        }
        if target.layout.spared {
            let missing = INSTALLED.iter().filter(|path| !node.enter(|| Path::new(path).exists()));
            failures.extend(missing.map(|path| format!("the installer has not put {path} back")));
        }
        if let Some(plane) =
            self.spared_plane.as_ref().filter(|_| target.layout.is_in_spared_cluster())
        {
            let exited = plane.replicas.iter().filter(|it| !it.process().is_running());
            failures.extend(exited.map(|it| format!("{} has exited", it.label())));
        }
        failures
    }

    fn probe(&self, started: &RunningPod, neighbour: &RunningPod) -> Option<(Kind, String)> {
        let (pod, address) = (&started.pod, started.address);
        let (kind, what) = if !exchanges_datagram(&self.observer, pod, address) {
            (Kind::Unreachable, "does not answer another node")
        } else if !exchanges_datagram(pod.node(), pod, address) {
            (Kind::Unreachable, "does not answer its node")
        } else if neighbour.address != address && !exchanges_datagram(&neighbour.pod, pod, address)
        {
            (Kind::Unreachable, "does not answer a pod beside it")
        } else if is_of_ptp(pod) {
            // It has neither masquerade nor the guard.
            return None;
        } else if !exchanges_datagram(pod, &self.lab.internet(), INTERNET) {
            (Kind::Unreachable, "does not reach the internet host")
        } else if !dial(pod, (IMDS, IMDS_PORT)).is_err_and(|it| it.kind() != ErrorKind::TimedOut) {
            (Kind::Other, "is not refused by the metadata guard")
        } else {
            return None;
        };
        Some((kind, format!("{} at {address} {what}", label(pod))))
    }
}

fn leaks(node: &Node, live: &[RunningPod]) -> Vec<String> {
    let ledger = node.ledger();
    let foreign = items(&ledger["foreign"]).filter_map(|it| text(&it["address"]).parse().ok());
    // A lab NIC is a veth, so the fabric's own addresses are noted as foreign too.
    let own = on_nics(node);
    let withheld = node.leases().into_iter().chain(foreign.filter(|it| own.contains(it)));
    let unused = withheld.filter(|address| live.iter().all(|it| it.address != *address));
    unused.map(|address| format!("{address} is leased, and no live pod has it")).collect()
}

fn leftovers(node: &Node, live: &[RunningPod], has_policy: bool) -> Vec<String> {
    let links = node.list("link show type veth");
    let live_pods: Vec<_> = live
        .iter()
        .filter_map(|it| {
            let inner = it.pod.link(&it.pod.ifname)?;
            let host_link = links.iter().find(|link| link["ifindex"] == inner["link_index"])?;
            Some(LivePod { addresses: vec![it.address.into()], host_link })
        })
        .collect();
    let nics = node.vm().nics;
    let is_needed = |link: &Value| {
        live_pods.iter().any(|it| it.host_link == link)
            || nics.iter().any(|nic| link["address"] == nic.mac())
    };
    let strays = links.iter().filter(|link| !is_needed(link));
    let mut found: Vec<_> = strays.map(|link| format!("no live pod has the link {link}")).collect();
    for entry in node.list("-4 neighbour show nud permanent") {
        let is = |address: Ipv4Addr| entry["dst"] == address.to_string();
        if !live.iter().any(|it| is(it.address)) && !nics.iter().any(|nic| is(nic.gateway())) {
            found.push(format!("no live pod has the neighbour {entry}"));
        }
    }
    found.extend(leftovers::find(node, &node.list("route show table all"), &live_pods));
    if has_policy {
        found.extend(leftovers::in_policy_table(node, &live_pods));
    }
    found
}

/// Why the agent of an empty node, whose NICs have `held` addresses, is not at rest yet.
fn surplus(target: &Target, held: usize) -> Option<String> {
    let agent = target.agent.lock().unwrap();
    let agent = agent.as_ref()?;
    if held > 2 * WARM {
        return Some(format!("the NICs keep {held} addresses for no pod"));
    }
    // Stopped in the middle of a write, it would rightly leave addresses that cannot be leased.
    let counts = ["held", "in_transit"]
        .map(|it| agent.metric(&format!("azcni_addresses{{state=\"{it}\"}}")));
    (counts != [Some(held as f64), Some(0.0)])
        .then(|| format!("the NICs have {held} addresses; held and in transit are {counts:?}"))
}
