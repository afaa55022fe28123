//! The calls of a container runtime. Those for one sandbox take turns, and all others overlap.

use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use azcni_lab::{Call, Node, Pod, Reply, Running};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::holders::{addresses_in, on_nics};
use crate::policies::standing_name;
use crate::report::Kind;
use crate::sandboxes::{NAMES, PTP, RunningPod, is_of_ptp, label};
use crate::signals::{self, Stopped};
use crate::state::ChaosRun;
use crate::target::Target;

const MOST_PODS: usize = 18;
const REMEMBERED: usize = 24;
const DEL_TRIES: usize = 5;
/// Of the pods on a node that has both plugins.
const PTP_SHARE: f64 = 0.4;
const STOPS_PER_KILL: f64 = 0.1;
/// A kubelet does not ask again at once either.
const AFTER_ERROR: Duration = Duration::from_millis(100);

/// One of a node's workers, for the length of one step.
pub(super) struct Worker<'a> {
    pub chaos: &'a ChaosRun<'a>,
    pub target: &'a Target,
    pub node: &'a Node,
    pub random: &'a mut Rng,
    /// The share of calls at which a kill is aimed.
    pub kill_rate: f64,
    /// If set, the next call is stopped for as long as this runs.
    during_next_call: Option<&'a dyn Fn()>,
    /// The sandbox whose ADD is under way, on a node with network policy.
    starting: Option<Pod>,
}

impl<'a> Worker<'a> {
    pub fn new(
        chaos: &'a ChaosRun<'a>,
        target: &'a Target,
        node: &'a Node,
        random: &'a mut Rng,
        kill_rate: f64,
    ) -> Self {
        Self { chaos, target, node, random, kill_rate, during_next_call: None, starting: None }
    }

    pub fn operate(&mut self) {
        let is_short = {
            let mut sandboxes = self.target.sandboxes();
            if sandboxes.wanted == 0 || self.chance(0.02) {
                sandboxes.wanted = self.random.usize(2..=MOST_PODS);
            }
            sandboxes.known.len() < sandboxes.wanted
        };
        let of_ptp = self.target.layout.ptp && self.chance(PTP_SHARE);
        match self.random.u8(..100) {
            0..4 => drop(self.collect(of_ptp, true)),
            4..6 => drop(self.collect(of_ptp, false)),
            6..20 => self.check(),
            20..28 => self.late_del(),
            _ if self.chance(0.85) == is_short => {
                let number = self.random.usize(..NAMES);
                let name = match (of_ptp, self.target.layout.policy) {
                    (true, _) => format!("{PTP}-{number}"),
                    (_, true) => standing_name(number),
                    _ => format!("pod-{number}"),
                };
                self.start(&name);
            }
            _ => self.stop(),
        }
    }

    pub fn chance(&mut self, share: f64) -> bool {
        self.random.f64() < share
    }

    /// Makes a sandbox and sends its ADD. If that fails or is killed, the sandbox ends.
    pub fn start(&mut self, name: &str) -> Option<RunningPod> {
        let mut pod = self.node.pod(name);
        if let Some(policy) = &self.target.policy {
            policy.policies.adopt(&mut pod);
            policy.denials.add(&pod);
        }
        {
            let _no_gc = self.target.gc_lock.lock().unwrap();
            self.target.sandboxes().begin(&pod);
        }
        self.starting = self.target.layout.policy.then(|| pod.clone());
        let reply = self.send_for("ADD", &pod, &self.target.call("ADD", &pod));
        self.starting = None;
        // A killed ADD may have got as far as the address.
        let present = addresses_in(&pod);
        if let Some(policy) = &self.target.policy {
            policy.denials.aim(&pod, present.clone());
        }
        // When `ptp` fails, it gives the address back and yet leaves it on the pod.
        if !is_of_ptp(&pod) || reply.as_ref().is_some_and(|reply| reply.status.success()) {
            self.chaos.register_addresses(self.target, &pod, &present);
        }
        let Some(reply) = reply.filter(|reply| reply.status.success()) else {
            self.target.sandboxes().pending.insert(name.to_owned());
            if self.chance(0.7) {
                self.delete(&pod);
            }
            self.end(pod);
            return None;
        };
        let started = RunningPod { address: reply.address(), result: reply.result(), pod };
        if !present.iter().eq([&started.address]) {
            let (pod, address) = (label(&started.pod), started.address);
            self.add_finding(
                Kind::Unreachable,
                format!("{pod} was told {address}, has {present:?}"),
            );
        }
        self.target.prober.add(&started, &self.chaos.observer, self.target.access(&started.pod));
        let mut sandboxes = self.target.sandboxes();
        sandboxes.pending.remove(name);
        sandboxes.running.push(started.clone());
        Some(started)
    }

    /// Does `work` while this pod's ADD is stopped, or after it if the stop comes too late.
    pub fn start_with_stop(&mut self, name: &str, work: &dyn Fn()) {
        let worker = Worker::new(self.chaos, self.target, self.node, self.random, 0.0);
        Worker { during_next_call: Some(work), ..worker }.start(name);
    }

    /// Stops every pod in the ordinary way.
    pub fn stop_all(&mut self) {
        while let Some(started) = self.pick() {
            self.delete(&started.pod);
            self.end(started.pod);
        }
    }

    fn stop(&mut self) {
        let Some(RunningPod { pod, .. }) = self.pick() else { return };
        match self.random.u8(..100) {
            0..15 => self.fault("namespace lost with no DEL", label(&pod)),
            15..22 => {
                self.fault("sandbox forgotten, and left to GC", label(&pod));
                self.target.sandboxes().known.remove(&pod.container);
                self.target.prober.remove(&pod);
                // The link of another plugin's pod is not for its IPAM to delete.
                if self.collect(is_of_ptp(&pod), true) && !is_of_ptp(&pod) {
                    self.expect_bare(&pod, "GC");
                }
            }
            _ => self.delete(&pod),
        }
        self.end(pod);
    }

    /// Takes a running pod, which no other worker touches until it is put back.
    pub fn pick(&mut self) -> Option<RunningPod> {
        let running = &mut self.target.sandboxes().running;
        self.random.choice(0..running.len()).map(|at| running.swap_remove(at))
    }

    /// Sends DEL until it succeeds, though after a kill the runtime may never come back to it.
    pub fn delete(&mut self, pod: &Pod) {
        self.target.prober.remove(pod);
        if is_of_ptp(pod) {
            // `ptp` gives the address back before it deletes the link.
            self.chaos.holders().leave(&pod.container);
        }
        if self.del_with_retries(pod, &self.target.call("DEL", pod), true) {
            self.expect_bare(pod, "DEL");
        }
    }

    /// The DEL of a pod that `is_alive` may have to wait for a stopped process, however long.
    fn del_with_retries(&mut self, pod: &Pod, call: &Call, is_alive: bool) -> bool {
        let mut errors = 0;
        loop {
            let may_fail = is_alive && self.target.stopped.load(Ordering::SeqCst) > 0;
            match self.send_for("DEL", pod, call) {
                Some(reply) if reply.status.success() => break,
                Some(_) if may_fail => {}
                Some(reply) if errors + 1 == DEL_TRIES => {
                    self.add_finding(Kind::Other, format!("DEL keeps failing\n{reply}"));
                    return false;
                }
                Some(_) => errors += 1,
                None if self.chance(0.3) => return false,
                None => {}
            }
        }
        if self.chance(self.kill_rate) {
            thread::sleep(Duration::from_micros(self.random.u64(..10_000)));
            if signals::kill_clean_up() {
                self.chaos.report().kills.add("detached clean-up");
                self.target.note("killed a clean-up, of this node or another");
            }
        }
        true
    }

    fn expect_bare(&self, pod: &Pod, verb: &str) {
        if let Some(address) = addresses_in(pod).first() {
            self.add_finding(Kind::Leftover, format!("{} has {address} after {verb}", label(pod)));
        }
    }

    /// Ends the sandbox's namespace.
    pub fn end(&mut self, pod: Pod) {
        self.target.prober.remove(&pod);
        self.chaos.forget_sandbox(self.target, &pod.container);
        pod.unmount();
        self.target.note(format!("{} ended", label(&pod)));
        let mut sandboxes = self.target.sandboxes();
        sandboxes.end(&pod);
        sandboxes.ended.push(pod);
        let surplus = sandboxes.ended.len().saturating_sub(REMEMBERED);
        sandboxes.ended.drain(..surplus);
    }

    fn late_del(&mut self) {
        let pod = {
            let ended = &mut self.target.sandboxes().ended;
            self.random.choice(0..ended.len()).map(|at| ended.remove(at))
        };
        let Some(pod) = pod else { return };
        let call = self.target.call("DEL", &pod);
        let call = if self.random.bool() { call.env("CNI_NETNS", "") } else { call };
        self.fault("late DEL", label(&pod));
        self.del_with_retries(&pod, &call, false);
    }

    /// Its verdict counts only at an audit, since the node may be damaged just now.
    fn check(&mut self) {
        let Some(started) = self.pick() else { return };
        self.send_for("CHECK", &started.pod, &self.target.check(&started));
        self.target.sandboxes().running.push(started);
    }

    /// Returns whether the GC succeeded.
    fn collect(&mut self, of_ptp: bool, with_list: bool) -> bool {
        let _no_new_sandbox = self.target.gc_lock.lock().unwrap();
        let entry = |container| json!({"containerID": container, "ifname": "eth0"});
        let list: Value = self.target.sandboxes().known.iter().map(entry).collect();
        let call = self.target.gc(self.node, of_ptp, with_list.then_some(list));
        let subject = if with_list { "with a list" } else { "with no list" };
        self.send("GC", of_ptp, subject, &call).is_some_and(|reply| reply.status.success())
    }

    fn send_for(&mut self, verb: &str, pod: &Pod, call: &Call) -> Option<Reply> {
        self.send(verb, is_of_ptp(pod), &label(pod), call)
    }

    /// Makes one call. There is no reply if it was killed.
    fn send(&mut self, verb: &str, of_ptp: bool, subject: &str, call: &Call) -> Option<Reply> {
        let verb = &if of_ptp { format!("{verb} for {PTP}") } else { verb.to_owned() };
        self.target.calls_left.fetch_sub(1, Ordering::SeqCst);
        self.chaos.report().operations.add(verb);
        self.chaos.report().by_node.add(&format!("{}: {}", self.target.name, self.target.layout));
        self.target.note(format!("{verb} {subject} begins"));
        let running = call.start();
        let is_disturbed = self.disturb(verb, of_ptp, &running);
        let reply = running.finish();
        if signals::was_killed(&reply) && is_disturbed {
            self.chaos.report().kills.add(&format!("plugin, in {verb}"));
            self.target.note(format!("{verb} {subject} killed"));
            return None;
        }
        if reply.status.success() && !is_disturbed {
            self.chaos.last_durations.lock().unwrap().insert(verb.clone(), reply.elapsed);
        }
        self.record_reply(verb, subject, &reply);
        Some(reply)
    }

    /// Now and then kills or stops a call. Returns whether it tried to.
    fn disturb(&mut self, verb: &str, of_ptp: bool, running: &Running) -> bool {
        let who = format!("plugin, in {verb}");
        if let Some(work) = self.during_next_call.take() {
            self.wait_part_of(verb);
            self.while_stopped(&who, running.pid(), |_| work()).unwrap_or_else(work);
        } else if self.chance(self.kill_rate) {
            self.wait_part_of(verb);
            if !of_ptp {
                signals::kill_alone(running);
            } else if let Some(with_its_ipam) = Stopped::new(running.pid()) {
                with_its_ipam.kill();
            }
        } else if self.chance(self.kill_rate * STOPS_PER_KILL) {
            self.wait_part_of(verb);
            self.stop_for_a_while(&who, running.pid());
        } else {
            self.probe_starting_pod();
            return false;
        }
        true
    }

    /// Sends denied probes at a random moment of an ADD, to every address that the pod could get.
    /// Over many starts that covers each moment, at a fraction of what a stream of probes would cost.
    fn probe_starting_pod(&mut self) {
        let (Some(pod), Some(policy)) = (self.starting.take(), &self.target.policy) else { return };
        let addresses = on_nics(self.node);
        self.wait_part_of("ADD");
        policy.denials.aim(&pod, addresses);
    }

    /// Waits for a random part of the time that this kind of call took last.
    pub fn wait_part_of(&mut self, kind: &str) {
        let last_durations =
            self.chaos.last_durations.lock().unwrap().get(kind).copied().unwrap_or_default();
        thread::sleep(last_durations.mul_f64(self.random.f64()));
    }

    fn record_reply(&self, verb: &str, subject: &str, reply: &Reply) {
        let answer: Value = serde_json::from_str(&reply.stdout).unwrap_or_default();
        if reply.status.success() {
            let address = answer["ips"][0]["address"].as_str().unwrap_or_default();
            return self.target.note(format!("{verb} {subject} done {address}"));
        }
        self.target.note(format!("{verb} {subject} failed: {}", answer["msg"]));
        match answer["code"].as_u64() {
            Some(code) => {
                let (mut report, kind) = (self.chaos.report(), format!("{verb}, code {code}"));
                report.errors.add(&kind);
                report.messages.insert(kind, answer["msg"].to_string());
            }
            None => self.add_finding(Kind::Other, format!("the plugin crashed\n{reply}")),
        }
        thread::sleep(AFTER_ERROR);
    }

    pub fn fault(&self, kind: &str, detail: impl AsRef<str>) {
        self.chaos.report().faults.add(kind);
        self.target.note(format!("FAULT {kind}: {}", detail.as_ref()));
    }

    pub fn add_finding(&self, kind: Kind, what: String) {
        self.chaos.add_finding(self.target, kind, what);
    }
}

impl ChaosRun<'_> {
    /// Starts a pod on that node, with no fault.
    #[track_caller]
    pub fn start(&self, at: usize, name: &str) -> RunningPod {
        self.without_faults(&self.targets[at], |worker| worker.start(name)).expect("the pod starts")
    }

    /// Ends a pod's sandbox on that node, with no DEL.
    pub fn lose(&self, at: usize, RunningPod { pod, .. }: &RunningPod) {
        let target = &self.targets[at];
        target.sandboxes().running.retain(|it| it.pod.container != pod.container);
        self.without_faults(target, |worker| worker.end(pod.clone()));
    }

    /// Acts as the runtime of a node, with no kills and no stops.
    pub(crate) fn without_faults<T>(
        &self,
        target: &Target,
        work: impl FnOnce(&mut Worker) -> T,
    ) -> T {
        let (node, random) = (&target.node(), &mut Rng::with_seed(0));
        work(&mut Worker::new(self, target, node, random, 0.0))
    }
}
