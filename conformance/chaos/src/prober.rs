//! Probes every running pod all the time, so that a cut-off is seen even if it is lifted again.
//!
//! A pod is healthy once it has answered, and until the run itself damages its node's kernel. A
//! healthy pod that falls silent has been cut off. Silence is counted in probes and not in time: the
//! kernel carries a datagram within the call that sends it, so a slow machine only probes less often.
//!
//! Network policy judges only the first packet of a connection. So an open pod of a policy node also
//! gets datagrams that it never answers, each of which counts as a first packet. Not one may be lost.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, UdpSocket};
use std::sync::{Mutex, MutexGuard};

use azcni_lab::{Node, Pod};

use crate::datagrams::{arrivals, port_of, send, socket};
use crate::policies::Access;
use crate::report::Kind;
use crate::sandboxes::RunningPod;

/// If the kernel does put a datagram off, its answer is read two probes later.
const MOST_MISSES: u32 = 2;

/// The probes of one node's pods.
#[derive(Default)]
pub(super) struct Prober(Mutex<State>);

#[derive(Default)]
struct State {
    /// By container.
    pods: BTreeMap<String, ProbedPod>,
    /// How many acts of damage are under way, and how many there have been.
    damaging: usize,
    damages: u64,
}

struct ProbedPod {
    started: RunningPod,
    /// It keeps the pod's namespace alive.
    listener: UdpSocket,
    paths: Vec<Path>,
    first_packets: Option<FirstPackets>,
}

struct Path {
    from: &'static str,
    caller: UdpSocket,
    is_healthy: bool,
    misses: u32,
}

struct FirstPackets {
    sender: UdpSocket,
    inbox: UdpSocket,
    /// Each has its number as its stamp.
    sent: u64,
    /// One up to this number was sent before the last damage, and shows nothing.
    stale: u64,
    is_healthy: bool,
    /// Those that were sent to a healthy pod, and have not come yet.
    awaited: Vec<u64>,
}

impl Prober {
    pub fn add(&self, started: &RunningPod, observer: &Node, access: Option<Access>) {
        let path = |from, node: &Node| Path {
            from,
            caller: socket(node, 0),
            is_healthy: false,
            misses: 0,
        };
        let mut paths = vec![path("its node", started.pod.node())];
        if access.is_none_or(|it| it == Access::Open) {
            paths.push(path("another node", observer));
        }
        let first_packets =
            (access == Some(Access::Open)).then(|| FirstPackets::new(observer, &started.pod));
        let listener = socket(&started.pod, 0);
        let mut probed = ProbedPod { started: started.clone(), listener, paths, first_packets };
        let mut state = self.state();
        if state.damaging == 0 {
            probed.probe(state.damages);
        }
        state.pods.insert(started.pod.container.clone(), probed);
    }

    /// Call it before anything that is meant to end the pod's network.
    pub fn remove(&self, pod: &Pod) {
        self.state().pods.remove(&pod.container);
    }

    pub fn clear(&self) {
        self.state().pods.clear();
    }

    /// Does damage that may rightly silence pods. Each is healthy again once it has answered.
    pub fn excusing<T>(&self, damage: impl FnOnce() -> T) -> T {
        self.state().damaging += 1;
        let outcome = damage();
        let mut state = self.state();
        (state.damaging, state.damages) = (state.damaging - 1, state.damages + 1);
        let paths = state.pods.values_mut().flat_map(|probed| &mut probed.paths);
        paths.for_each(|path| path.is_healthy = false);
        state.pods.values_mut().flat_map(|it| &mut it.first_packets).for_each(FirstPackets::excuse);
        outcome
    }

    /// Probes each pod once. Returns the healthy ones that have failed, and how.
    pub fn probe(&self) -> Vec<(RunningPod, Kind, String)> {
        let State { pods, damaging: 0, damages } = &mut *self.state() else { return Vec::new() };
        let mut failed = Vec::new();
        for probed in pods.values_mut() {
            probed.probe(*damages);
            for path in &mut probed.paths {
                if path.is_healthy && path.misses > MOST_MISSES {
                    path.is_healthy = false;
                    let what = format!("stopped answering {}", path.from);
                    failed.push((probed.started.clone(), Kind::CutOff, what));
                }
            }
            if let Some(packets) = probed.first_packets.as_mut().filter(|it| it.has_lost_one()) {
                packets.excuse();
                let what = "did not get an allowed first packet".into();
                failed.push((probed.started.clone(), Kind::Dropped, what));
            }
        }
        failed
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

impl ProbedPod {
    /// It waits for nothing. Each probe bears the count of damages, so that a late answer from
    /// before one does not make the pod healthy.
    fn probe(&mut self, damages: u64) {
        let to = (self.started.address, port_of(&self.listener));
        self.paths.iter().for_each(|path| send(&path.caller, damages, to));
        arrivals(&self.listener).for_each(|(stamp, caller)| send(&self.listener, stamp, caller));
        if let Some(packets) = &mut self.first_packets {
            packets.probe(self.started.address);
        }
        for path in &mut self.paths {
            let answers = arrivals(&path.caller).filter(|(stamp, _)| *stamp == damages).count();
            path.is_healthy |= answers > 0;
            path.misses = if answers > 0 { 0 } else { path.misses + 1 };
        }
    }
}

impl FirstPackets {
    fn new(observer: &Node, pod: &Pod) -> Self {
        let (sender, inbox) = (socket(observer, 0), socket(pod, 0));
        Self { sender, inbox, sent: 0, stale: 0, is_healthy: false, awaited: Vec::new() }
    }

    fn probe(&mut self, address: Ipv4Addr) {
        self.sent += 1;
        send(&self.sender, self.sent, (address, port_of(&self.inbox)));
        self.awaited.extend(self.is_healthy.then_some(self.sent));
        for (number, _) in arrivals(&self.inbox) {
            self.is_healthy |= number > self.stale;
            self.awaited.retain(|awaited| *awaited != number);
        }
    }

    fn has_lost_one(&self) -> bool {
        self.awaited.first().is_some_and(|oldest| oldest + u64::from(MOST_MISSES) <= self.sent)
    }

    fn excuse(&mut self) {
        (self.is_healthy, self.stale) = (false, self.sent);
        self.awaited.clear();
    }
}
