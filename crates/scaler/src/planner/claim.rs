//! Decides when addresses are claimed, and on which NIC. `sizing.rs` has the arithmetic.

use azcni_ipam::BootTime;

use super::{AT_ONCE, Planner, Task};
use crate::{Change, PoolCounts, Snapshot, State, Vm, VmNic, backoff::ClaimState, sizing::Demand};

impl Planner {
    pub(super) fn track_demand(&mut self, snapshot: &Snapshot, counts: PoolCounts) {
        let wanted = self.per_partition(snapshot, counts, |it, counts| self.shortfall(it, counts));
        self.demand = Demand::update(self.demand, wanted.into_iter().sum(), snapshot.now);
    }

    /// How many addresses to claim, within the ceiling.
    pub(super) fn shortfall(&self, snapshot: &Snapshot, counts: PoolCounts) -> usize {
        let mut wanted = counts.shortfall(self.policy.warm, self.eager);
        if counts.waiting <= counts.idle() && self.forgoes_spares(counts, snapshot.now) {
            wanted = 0;
        }
        // A new node is about to get a burst of pods that it cannot see yet.
        if is_new_node(snapshot, counts) {
            wanted = wanted.max(self.policy.first_claim);
        }
        wanted.min(snapshot.ceiling.unwrap_or(usize::MAX).saturating_sub(counts.total()))
    }

    /// Claims on the first NIC with a free slot and no back-off, or else on the one whose back-off
    /// ends first.
    pub(super) fn claim(&self, vm: &Vm, snapshot: &Snapshot, counts: PoolCounts) -> Option<Task> {
        let (untried, shortfall) = (ClaimState::default(), self.shortfall(snapshot, counts));
        // What failed claims leave behind takes up the subnet until it can be removed.
        let max_leftovers = shortfall.max(self.policy.first_claim);
        let (nic, claims) = snapshot
            .eligible(vm)
            .into_iter()
            .filter(|nic| nic.free_slots() > 0 && leftovers(nic, snapshot) <= max_leftovers)
            .map(|nic| (nic, self.claims.get(&nic.mac).unwrap_or(&untried)))
            .min_by_key(|(_, claims)| claims.due(counts).max(snapshot.now))?;
        let count = shortfall.min(nic.free_slots()).min(claims.cap.unwrap_or(usize::MAX));
        let due = self.claim_due(claims, snapshot, counts);
        (count > 0).then(|| Task::write(due, nic, Change::Claim(count)))
    }

    fn claim_due(&self, claims: &ClaimState, snapshot: &Snapshot, counts: PoolCounts) -> BootTime {
        let mut due = claims.due(counts);
        // A first claim allows for a burst anyway. It waits only for the installer to name the
        // network, which may be pinned to a NIC.
        let is_urgent = is_new_node(snapshot, counts) && !snapshot.topology.selectors.is_empty();
        if !self.eager && !is_urgent && claims.cap.is_none() {
            due = due.max(self.demand.map_or(AT_ONCE, Demand::due));
        }
        due.max(self.deferred_until(counts))
    }

    /// After throttling, a node that has an idle address leaves ARM to those that have none.
    pub(super) fn deferred_until(&self, counts: PoolCounts) -> BootTime {
        if !self.eager && counts.left_over() > 0 { self.sources.defer_until } else { AT_ONCE }
    }
}

fn is_new_node(snapshot: &Snapshot, counts: PoolCounts) -> bool {
    snapshot.journal.claimed.is_none() && counts.total() == 0
}

/// How many IP configurations failed claims have left on the NIC.
fn leftovers(nic: &VmNic, snapshot: &Snapshot) -> usize {
    let failed = nic.configurations.iter().filter(|it| it.is_ours() && it.state == State::Failed);
    failed.filter(|it| !it.address.is_some_and(|address| snapshot.is_pooled(address))).count()
}
