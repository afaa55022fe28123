//! Damage to a node's state, to its kernel and to Azure, done while its other workers go on.

use std::time::{Duration, Instant};
use std::{fs, mem};

use azcni_emulator::{ArmError, Behaviour, Fault, Op, interfaces_document};
use azcni_lab::json::text;
use azcni_lab::{Agent, Host, LEDGER};
use serde_json::{Value, json};

use crate::other_programs;
use crate::report::Kind;
use crate::runtime::Worker;
use crate::state::ChaosRun;
use crate::target::{INSTALLED, Target, record_path};

/// The kernel's own policy rules.
const STOCK_RULES: [u64; 3] = [0, 32766, 32767];
const SECOND: Duration = Duration::from_secs(1);
/// How long a fault that was ordered for the next write may wait for one.
const ORDER_LASTS: Duration = Duration::from_secs(120);
/// Of the faults on a node with network policy.
const POLICY_SHARE: f64 = 0.5;

impl Worker<'_> {
    /// With no agent, nothing is there to repair the kernel or to talk to ARM.
    pub fn inject_fault(&mut self) {
        let Target { prober, layout, agent, policy, .. } = self.target;
        if let Some(policy) = policy.as_ref().filter(|_| self.chance(POLICY_SHARE)) {
            return self.disturb_policy(policy);
        }
        match self.random.u8(..if layout.agent { 120 } else { 40 }) {
            0..20 => self.damage("ledger", LEDGER),
            20..25 => self.fail_wireserver(),
            25..29 => self.falsify_wireserver(),
            29..37 => self.act_as_other_programs(),
            37..40 => self.stop_installer(),
            40..45 => self.stop_daemon("agent", agent),
            45..50 => self.damage("record", &record_path()),
            50..68 if layout.spared => self.remove_installed_file(),
            50..68 => self.kill_agent(),
            68..98 => prober.excusing(|| self.damage_host()),
            98..109 => self.fail_azure(),
            109..114 => self.lag(),
            114..117 => self.overwrite(),
            _ => self.wipe(),
        }
    }

    /// Changes that harm no pod, but interrupt azcni's dumps and wake its agent.
    fn act_as_other_programs(&mut self) {
        let Target { others, .. } = self.target;
        let Ok(_alone) = others.try_lock() else { return };
        match self.random.u8(..3) {
            0 => {
                self.node
                    .feed("nft -f -", &other_programs::proxy_table(self.random.usize(1..=100)));
                self.fault("another program rewrote its table", "");
            }
            1 => {
                let (add, delete) = (other_programs::churn("add"), other_programs::churn("delete"));
                self.node.ip(&(add + &delete));
                self.fault("another program changed its routes and rules", "");
            }
            _ => {
                self.node.track_flows(self.random.usize(self.chaos.plan.flows()));
                self.fault("another program opened flows", "");
            }
        }
    }

    fn damage_host(&mut self) {
        match self.random.u8(..30) {
            0..7 => self.delete_routes(),
            7..12 => self.delete_rules(),
            12..16 => self.delete_neighbours(),
            // The agent turns it on again only for pods of azcni's.
            16..18 if !self.target.layout.ptp => {
                self.node.set_ipv4("ip_forward", 0);
                self.fault("host: forwarding turned off", "");
            }
            16..24 => self.flush_ruleset(),
            _ => self.flap(),
        }
    }

    pub fn flush_ruleset(&self) {
        let flush = || other_programs::flush_ruleset(self.node);
        match &self.target.policy {
            Some(policy) => policy.denials.excusing(flush),
            None => flush(),
        }
        self.fault("host: nft flush ruleset", "");
    }

    /// It gives work to an installer that stays.
    fn remove_installed_file(&mut self) {
        let path = self.random.choice(INSTALLED).unwrap();
        if self.node.enter(|| fs::remove_file(path)).is_ok() {
            self.fault("an installed file removed", path);
        }
    }

    fn damage(&mut self, name: &str, path: &str) {
        let sound = self.node.read(path);
        let Ok(mut document @ Value::Object(_)) = serde_json::from_str(&sound) else { return };
        // A reader that missed the other boot or version would go by this, and hand out live addresses.
        document["attachments"] = json!([]);
        let mut with = |key: &str, value| {
            document[key] = value;
            Some(document.to_string().into_bytes())
        };
        let (how, content) = match self.random.u8(..if path == LEDGER { 6 } else { 5 }) {
            0 => ("missing", None),
            1 => ("empty", Some(Vec::new())),
            2 => ("zeroed", Some(vec![0; sound.len()])),
            3 => ("cut short", Some(sound.as_bytes()[..self.random.usize(1..sound.len())].into())),
            4 => ("of an unknown version", with("version", json!(99))),
            _ => ("from another boot", with("bootId", json!("an-earlier-boot"))),
        };
        match content {
            Some(content) => self.node.write(path, content),
            None => drop(self.node.enter(|| fs::remove_file(path))),
        }
        self.fault(&format!("{name} {how}"), "");
    }

    fn kill_agent(&mut self) {
        let Ok(mut agent) = self.target.agent.try_lock() else { return };
        if self.chaos.end_daemon(self.target, "agent", agent.take()) {
            self.chaos.report().kills.add("agent");
        }
        self.pause(SECOND);
        *agent = self.target.new_agent(self.node);
    }

    /// Like a network manager that restarts: some or all of what it did not make goes.
    fn delete_some(&mut self, kind: &str, mut commands: Vec<String>) {
        if self.random.bool() {
            commands.retain(|_| self.random.bool());
        }
        if !commands.is_empty() {
            // A DEL may get to one of them first.
            self.node.try_run("ip -force -batch -", &(commands.join("\n") + "\n"));
            self.fault(kind, commands.join("; "));
        }
    }

    fn delete_routes(&mut self) {
        let routes = self.node.list("-4 route show table all");
        let is_the_vms = |route: &Value| {
            route["protocol"] == "kernel" || route["dst"] == "default" && route["table"].is_null()
        };
        let commands = routes
            .iter()
            .filter(|it| !is_the_vms(it) && !other_programs::owns_route(it))
            .map(|route| {
                let table = route["table"].as_str().unwrap_or("main");
                format!(
                    "route delete {} {} table {table}",
                    text(&route["type"]),
                    text(&route["dst"])
                )
            });
        self.delete_some("host: routes deleted", commands.collect());
    }

    fn delete_rules(&mut self) {
        let rules = self.node.list("-4 rule show");
        let priorities = rules.iter().filter_map(|rule| rule["priority"].as_u64());
        let commands = priorities
            .filter(|priority| {
                !STOCK_RULES.contains(priority) && !other_programs::owns_rule(*priority)
            })
            .map(|priority| format!("rule delete priority {priority}"));
        self.delete_some("host: rules deleted", commands.collect());
    }

    fn delete_neighbours(&mut self) {
        let neighbours = self.node.list("-4 neighbour show");
        let commands = neighbours
            .iter()
            .map(|it| format!("neighbour delete {} dev {}", text(&it["dst"]), text(&it["dev"])));
        self.delete_some("host: neighbours deleted", commands.collect());
    }

    fn flap(&mut self) {
        let nics = self.node.vm().nics;
        let nic = format!("eth{}", self.random.usize(..nics.len()));
        self.fault("host: NIC flapped", &nic);
        self.node.ip(&format!("link set {nic} down"));
        self.pause(SECOND / 10);
        // The VM's own default route is its DHCP client's to bring back, where it has gone.
        // `ptp` gives the gateway's address to its own links too.
        let link = if self.target.layout.ptp { "dev eth0" } else { "" };
        let route = format!("route add default via {} {link}", nics[0].gateway());
        let commands = format!("link set {nic} up\n{route}\n");
        self.node.try_run("ip -force -batch -", &commands);
    }

    fn fail_wireserver(&mut self) {
        let failures = [Behaviour::Answering(503, Vec::new()), Behaviour::Slow(2 * SECOND)];
        let failure = self.random.choice(failures).unwrap();
        self.fault("Azure: wireserver failing", format!("{failure:?}"));
        self.node.wireserver().set(failure);
        self.pause(SECOND);
        self.node.wireserver().set(Behaviour::Healthy);
    }

    /// The wireserver leaves out some or all addresses that the NICs still have, and ARM refuses
    /// to say better. One pod is kept running through all of it.
    fn falsify_wireserver(&mut self) {
        let kept = self.pick();
        for op in [Op::Read, Op::Write] {
            self.node.azure.inject(op, Fault::Error(ArmError::AuthorizationFailed));
        }
        let (mut vm, lists_some) = (self.node.vm(), self.random.bool());
        for nic in &mut vm.nics {
            nic.secondaries.retain(|_| lists_some && self.random.bool());
        }
        let answer = interfaces_document(&vm);
        self.fault("Azure: wireserver wrong while ARM refuses", &answer);
        self.node.wireserver().set(Behaviour::Answering(200, answer.into()));
        self.wait(2 * SECOND);
        // An agent that ARM has shut out, and whose record is lost, could not know an old list
        // that has released addresses in it from a new one.
        self.chaos.lab.azure.configure(|azure| azure.metadata_lag = Duration::ZERO);
        self.node.wireserver().set(Behaviour::Healthy);
        self.node.azure.heal();
        self.target.note("the wireserver is right again");
        self.target.sandboxes().running.extend(kept);
    }

    fn fail_azure(&mut self) {
        let failures = [
            (Op::Read, Fault::Error(ArmError::Internal)),
            (Op::Read, Fault::Malformed),
            (Op::Read, Fault::Slow(SECOND)),
            (Op::Write, Fault::Error(ArmError::Internal)),
            (Op::Write, Fault::Error(ArmError::AnotherOperationInProgress)),
            (Op::Write, Fault::Throttle(SECOND)),
            (Op::Write, Fault::Slow(SECOND)),
            (Op::Write, Fault::DropReply),
            (Op::Write, Fault::InPoll(ArmError::Internal)),
            (Op::Write, Fault::HalfDone(ArmError::Internal)),
            (Op::Poll, Fault::Error(ArmError::Internal)),
            (Op::Token, Fault::Error(ArmError::Internal)),
        ];
        let (op, failure) = self.random.choice(failures).unwrap();
        self.fault("Azure: a request set to fail", format!("{op:?} {failure:?}"));
        if matches!(failure, Fault::InPoll(_) | Fault::HalfDone(_)) {
            let now = Instant::now();
            self.target.undoings.lock().unwrap().push(now..now + ORDER_LASTS);
        }
        self.node.azure.inject_times(1, op, failure);
    }

    /// It lasts, for every node, until the next such fault or audit.
    fn lag(&mut self) {
        let lag = Duration::from_millis(self.random.u64(100..3000));
        self.chaos.lab.azure.configure(|azure| azure.metadata_lag = lag);
        self.fault("Azure: metadata lagging", format!("{lag:?}"));
    }

    /// Another writer writes back what it read at its last visit.
    fn overwrite(&mut self) {
        let other_writer = self.node.azure.other_writer();
        let old = mem::replace(&mut *self.target.old_copy.lock().unwrap(), other_writer.read());
        let mut holders = self.chaos.holders();
        if let Ok(removed) = self.target.undoing(|| other_writer.try_put(&old)) {
            holders.note_removed(self.node, &removed);
            self.fault("Azure: NIC overwritten by another writer", format!("{removed:?} went"));
        }
    }

    /// Another writer removes one address, which a machine outside the lab may then take.
    fn wipe(&mut self) {
        let Some(address) = self.random.choice(self.node.nic().secondaries) else { return };
        self.chaos.holders().note_removed(self.node, &[address]);
        self.target.undoing(|| self.node.azure.other_writer().wipe(address));
        let subnet = self.node.nic().subnet;
        let is_taken = self.random.bool()
            && self.chaos.lab.change(|vnet| {
                vnet.free(subnet).any(|free| free == address) && vnet.occupied.insert(address)
            });
        if is_taken {
            self.target.taken_outside.lock().unwrap().push(address);
        }
        let fate = if is_taken { "taken" } else { "removed" };
        self.fault(&format!("Azure: an address {fate} by another writer"), address.to_string());
    }
}

impl ChaosRun<'_> {
    /// The pods go with the kernel, and their DELs may come afterwards.
    pub(super) fn reboot(&self, target: &Target) {
        let mut node = target.node.write().unwrap();
        let mut agent = target.agent.lock().unwrap();
        self.end_daemon(target, "agent", agent.take());
        let mut engine = target.policy.as_ref().map(|it| (it, it.engine.lock().unwrap()));
        self.end_daemon(target, "engine", engine.as_mut().and_then(|(_, it)| it.take()));
        let old = mem::take(&mut *target.sandboxes());
        old.known.iter().for_each(|container| self.forget_sandbox(target, container));
        target.prober.clear();
        *node = node.reboot();
        other_programs::start(&node, target.layout, self.plan.flows().start);
        let pods = old.running.into_iter().map(|started| started.pod);
        target.sandboxes().ended.extend(pods.map(|pod| pod.remembered_on(&node)));
        *agent = target.new_agent(&node);
        if let Some((policy, engine)) = &mut engine {
            **engine = Some(policy.new_engine(&node));
        }
        self.report().faults.add("reboot");
        target.note("FAULT reboot");
    }

    /// Kills a daemon and keeps its log. Returns whether there was one running.
    pub(super) fn end_daemon(&self, target: &Target, who: &str, daemon: Option<Agent>) -> bool {
        let Some(daemon) = daemon else { return false };
        let was_running = daemon.is_running();
        daemon.kill();
        target.note(format!("killed the {who}, whose log was:\n{}", daemon.log()));
        if !was_running {
            self.add_finding(target, Kind::Other, format!("the {who} had exited by itself"));
        }
        was_running
    }

    /// Ends every fault of a node that lasts. What has been damaged is left to the product.
    pub(super) fn end_faults(&self, target: &Target) {
        self.lab.azure.configure(|azure| azure.metadata_lag = Duration::ZERO);
        target.node().azure.heal();
    }

    /// Flushes the ruleset of the node at this place among the layouts, as a fault of the run.
    pub fn flush_ruleset(&self, at: usize) {
        let target = &self.targets[at];
        target.prober.excusing(|| self.without_faults(target, |worker| worker.flush_ruleset()));
    }
}
