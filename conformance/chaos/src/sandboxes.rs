//! What a node's runtime knows of its sandboxes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use azcni_lab::Pod;
use serde_json::Value;

/// What the names of `ptp`'s pods begin with.
pub(super) const PTP: &str = "ptp";

/// How many names a node's pods have. They are so few that one often comes back while its old sandbox lives.
pub(super) const NAMES: usize = 32;

/// A sandbox whose ADD succeeded.
#[derive(Clone)]
pub struct RunningPod {
    pub pod: Pod,
    pub address: Ipv4Addr,
    pub(super) result: Value,
}

#[derive(Default)]
pub(super) struct Sandboxes {
    /// Running pods that no call is at work on.
    pub running: Vec<RunningPod>,
    /// The containers that a GC would list, those being started or stopped included.
    pub known: BTreeSet<String>,
    /// Sandboxes that are gone, for which a DEL may yet come.
    pub ended: Vec<Pod>,
    /// The names of pods whose last ADD failed.
    pub pending: BTreeSet<String>,
    /// How many pods the node is heading for.
    pub wanted: usize,
    /// By container: each sandbox's name, and whether another has had that name at the same time.
    names: BTreeMap<String, (String, bool)>,
}

impl Sandboxes {
    pub fn begin(&mut self, pod: &Pod) {
        let mut is_shared = false;
        for (_, was_shared) in self.names.values_mut().filter(|(name, _)| *name == pod.name) {
            (*was_shared, is_shared) = (true, true);
        }
        self.names.insert(pod.container.clone(), (pod.name.clone(), is_shared));
        self.known.insert(pod.container.clone());
    }

    pub fn end(&mut self, pod: &Pod) {
        self.names.remove(&pod.container);
        self.known.remove(&pod.container);
    }

    /// If so, the name of its host link may move between the two at any time.
    pub fn has_shared_its_name(&self, pod: &Pod) -> bool {
        self.names.get(&pod.container).is_some_and(|(_, is_shared)| *is_shared)
    }
}

pub(super) fn is_of_ptp(pod: &Pod) -> bool {
    pod.name.starts_with(PTP)
}

/// A pod's name, and which of its sandboxes this is.
pub(super) fn label(pod: &Pod) -> String {
    format!("{}#{}", pod.name, pod.container.trim_start_matches('c'))
}
