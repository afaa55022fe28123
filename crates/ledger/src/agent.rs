//! What the agent and the plugin tell each other through the ledger. There is no socket between them.

use std::{collections::BTreeMap, time::Duration};

use azcni_ipam::{BootTime, UnknownFields};
use azcni_scaler::Obstacle;
use serde::{Deserialize, Serialize};

/// A runtime tries a failed sandbox again well within this time.
const STILL_WAITING: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentStatus {
    /// Whether the agent may add addresses at all.
    pub claims: bool,
    /// The ceiling, where the pool has reached it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at_ceiling: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<Obstacle>,
    /// When the agent next asks Azure, if `obstacle` has made it pause. A time that has passed means
    /// that it is asking now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_try: Option<BootTime>,
    /// The last request of `azcnictl retry` that the agent has taken up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retried: Option<String>,
    /// Why no address is given back, while claims go on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub releases_stopped: Option<String>,
    /// These three are for `azcnictl`, which may be run with other settings than the agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub managed_identity: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ceiling: Option<usize>,
    /// Whether the agent asks the controller, and so has no identity of its own.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub controller: bool,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// ADDs that found no address while an agent ran.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default)]
pub struct Refusals {
    pub total: u64,
    /// By pod, which is the agent's only sight of demand without Kubernetes.
    pub(crate) recent: BTreeMap<String, BootTime>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

impl AgentStatus {
    pub const STARTING: &str = "azcni-agent is starting, and the pod will start on a later try; if it does not, see the agent's log";

    /// `azcnictl retry` writes a word here. The agent removes the file, and echoes it in `retried`.
    pub const RETRY_FILE: &str = "/run/azcni/retry";

    /// Whether the VM's identity may have rights to NICs. Under a controller it may still have those
    /// of an earlier agent, or be the controller's own.
    pub(crate) fn needs_guard(&self) -> bool {
        self.claims && (self.managed_identity || self.controller)
    }

    /// What to tell a pod that found no address. `None` where the agent has no part in it.
    pub fn advice(&self) -> Option<String> {
        Some(match (&self.obstacle, self.at_ceiling) {
            (Some(Obstacle { reason, message, .. }), _) => {
                format!("azcni-agent cannot claim more ({reason}): {message}")
            }
            _ if !self.claims => return None,
            (None, Some(ceiling)) => format!(
                "azcni-agent is at its ceiling of {ceiling}; raise max-pods, or run fewer pods here"
            ),
            (None, None) => {
                "azcni-agent is claiming more, and the pod will start on a later try".into()
            }
        })
    }
}

impl Refusals {
    pub fn note(&mut self, who: &str, now: BootTime) {
        self.total = self.total.saturating_add(1);
        self.note_at(who, now);
    }

    /// For an ADD that has not failed yet. Its later tries change nothing, since each change of the
    /// ledger wakes the agent, which wakes that ADD.
    pub fn note_waiting(&mut self, who: &str, now: BootTime) {
        if self.recent.get(who).is_none_or(|&at| now.since(at) > STILL_WAITING / 3) {
            self.note_at(who, now);
        }
    }

    fn note_at(&mut self, who: &str, now: BootTime) {
        self.recent.retain(|_, &mut at| now.since(at) < STILL_WAITING);
        self.recent.insert(who.into(), now);
    }

    pub fn waiting(&self, now: BootTime) -> usize {
        self.recent.values().filter(|&&at| now.since(at) < STILL_WAITING).count()
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_later_tries_of_a_waiting_add_change_nothing() {
        let mut refusals = Refusals::default();
        refusals.note_waiting("a/b", BootTime(0));
        let first = refusals.clone();
        refusals.note_waiting("a/b", BootTime(5_000_000));
        assert_eq!(refusals, first);
        refusals.note_waiting("a/b", BootTime(20_000_000));
        assert_eq!(refusals.waiting(BootTime(45_000_000)), 1);
    }
}
