//! Judges network policy on a node at rest. Its open pods are probed like any other node's.

use azcni_lab::{INTERNET, within};

use crate::datagrams::exchanges_datagram;
use crate::node_policy::NodePolicy;
use crate::report::{Kind, Problems};
use crate::sandboxes::{RunningPod, label};
use crate::state::ChaosRun;

impl ChaosRun<'_> {
    /// Takes the pods that are closed or gated. The API server says which gates are open.
    pub(super) fn inspect_policy(&self, policy: &NodePolicy, pods: &[&RunningPod]) -> Problems {
        if !policy.engine.lock().unwrap().as_ref().is_some_and(|it| policy.is_ready(it)) {
            return vec![(Kind::Other, "the engine is not ready".into())];
        }
        match policy.policies.open_gates() {
            Ok(open) => {
                let probe = |it: &&RunningPod| self.probe_verdicts(it, open.contains(&it.pod.name));
                pods.iter().filter_map(probe).collect()
            }
            Err(refusal) => vec![(Kind::Other, format!("the API server fails: {refusal:?}"))],
        }
    }

    fn probe_verdicts(&self, started: &RunningPod, is_open: bool) -> Option<(Kind, String)> {
        let (pod, address) = (&started.pod, started.address);
        let kind = if is_open { Kind::Unreachable } else { Kind::Exposed };
        let how = if is_open { "is open, and does not" } else { "is closed, and does" };
        let (kind, what) = if !exchanges_datagram(pod.node(), pod, address) {
            (Kind::Unreachable, "does not answer its node".into())
        } else if exchanges_datagram(&self.observer, pod, address) != is_open {
            (kind, format!("{how} answer another node"))
        } else if exchanges_datagram(pod, &self.lab.internet(), INTERNET) != is_open {
            (kind, format!("{how} reach the internet host"))
        } else {
            return None;
        };
        Some((kind, format!("{} at {address} {what}", label(pod))))
    }

    /// Waits until the engine at this place among the layouts is ready, and returns its process id.
    pub fn ready_engine(&self, at: usize) -> u32 {
        let policy = self.targets[at].policy.as_ref().expect("the node has network policy");
        let engine = policy.engine.lock().unwrap();
        let engine = engine.as_ref().expect("the engine runs");
        within(90, "the engine was ready", || policy.is_ready(engine));
        engine.pid()
    }
}
