//! Decides what an ADD does next in its search for an address.
//!
//! An ADD tries the pool as it is. If that has nothing, it reclaims the leases of dead pods, then
//! asks the wireserver again, and only then refuses the pod. `azcni_node::lease` carries out the steps.

use std::{borrow::Cow, time::Duration};

use crate::{
    BootTime, Candidate, Exhaustion, Mac, Nic, Pool, RefreshReason, Refusal, Scope, Usage,
};

/// How long to wait for another process to finish a DEL, or for the agent to fill a new ledger.
const SHORT_WAIT: Duration = Duration::from_secs(1);
/// How long to wait for addresses that are free but still being cleaned up. There may be hundreds.
const CLEAN_UP_WAIT: Duration = Duration::from_secs(5);

/// What to do before the next attempt at the pool.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Ask the source for a list of addresses that is newer than the one from this time.
    Refresh(RefreshReason, BootTime),
    /// Look for pods that the new ledger does not know, since they may hold addresses.
    ScanNode,
    /// Find out whether this secondary NIC can serve pods, and tell the search.
    CheckNic(Nic),
    /// Free the leases of dead pods, and tell the search.
    Reclaim,
    Wait,
    /// Fail, with notes for the operator.
    Refuse(Refusal, Vec<String>),
    /// Fail, since every free address stayed locked.
    TimeOut,
}

/// What one ADD has tried so far.
#[derive(Debug, Default)]
pub struct Search {
    scope: Scope,
    has_refreshed: bool,
    has_reclaimed: bool,
    waiting_since: Option<BootTime>,
    usable_nics: Vec<Mac>,
    /// Each with the reason.
    skipped_nics: Vec<(Mac, String)>,
}

impl Search {
    pub fn new(scope: Scope) -> Self {
        Self { scope, ..Self::default() }
    }

    /// What has to happen before any address may be chosen.
    pub fn prerequisite(
        &mut self,
        pool: &Pool,
        refresh: Option<RefreshReason>,
        is_scan_due: bool,
        now: BootTime,
    ) -> Option<Step> {
        if let Some(reason) = refresh.filter(|_| !self.has_refreshed) {
            return Some(self.refresh(reason, pool));
        }
        if !pool.nics.is_empty() {
            return is_scan_due.then_some(Step::ScanNode);
        }
        // The refresh left the pool to the agent, which is about to notice the new ledger.
        let refusal = Step::Refuse(Refusal::Exhausted(Exhaustion::default()), Vec::new());
        Some(if self.may_wait(SHORT_WAIT, now) { Step::Wait } else { refusal })
    }

    /// The addresses to try, best first.
    pub fn candidates(&self, pool: &Pool, usage: &Usage) -> Result<Vec<Candidate>, Refusal> {
        let mut pool = Cow::Borrowed(pool);
        for (skipped, _) in &self.skipped_nics {
            pool.to_mut().nics.retain(|nic| nic.mac != *skipped);
        }
        pool.candidates(self.scope, usage)
    }

    /// What to do when no candidate could be taken.
    pub fn fallback(&mut self, pool: &Pool, usage: &Usage, now: BootTime) -> Step {
        let Err(refusal) = self.candidates(pool, usage) else {
            return if self.may_wait(CLEAN_UP_WAIT, now) { Step::Wait } else { Step::TimeOut };
        };
        if matches!(refusal, Refusal::Exhausted(_) | Refusal::InUse(_)) && !self.has_reclaimed {
            return Step::Reclaim;
        }
        if !self.has_refreshed && pool.may_refresh(RefreshReason::Exhausted, now) {
            return self.refresh(RefreshReason::Exhausted, pool);
        }
        let skipped = self.skipped_nics.iter().map(|(_, why)| format!("A NIC was skipped: {why}"));
        let outdated =
            pool.failure.iter().map(|last| format!("The list may be out of date: {}", last.cause));
        Step::Refuse(refusal, skipped.chain(outdated).collect())
    }

    /// Returns true if it is worth waiting for other calls that are giving up addresses.
    pub fn note_reclaim(&mut self, others_are_deleting: bool, now: BootTime) -> bool {
        self.has_reclaimed = !(others_are_deleting && self.may_wait(SHORT_WAIT, now));
        !self.has_reclaimed
    }

    /// Whether it is still worth waiting for a pod that has no lease any more to lose its link.
    pub fn may_await_leaving_pod(&mut self, now: BootTime) -> bool {
        self.may_wait(SHORT_WAIT, now)
    }

    pub fn note_nic(&mut self, nic: Mac, usable: Result<(), String>) {
        match usable {
            Ok(()) => self.usable_nics.push(nic),
            Err(why) => self.skipped_nics.push((nic, why)),
        }
    }

    pub fn has_checked(&self, nic: Mac) -> bool {
        self.usable_nics.contains(&nic)
    }

    /// A rebuilt ledger has no pool, so that must be fetched again.
    pub fn note_rebuild(&mut self) {
        self.has_refreshed = false;
    }

    fn refresh(&mut self, reason: RefreshReason, pool: &Pool) -> Step {
        self.has_refreshed = true;
        Step::Refresh(reason, pool.asked_at)
    }

    fn may_wait(&mut self, timeout: Duration, now: BootTime) -> bool {
        now.since(*self.waiting_since.get_or_insert(now)) < timeout
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pool::tests::{address, pool};

    const NOW: BootTime = BootTime(100);

    #[test]
    fn a_full_pool_is_reclaimed_then_refreshed_and_only_then_refused() {
        let (pool, mut search) = (pool(&[5]), Search::default());
        let usage = Usage { by_pods: [address(5)].into(), ..Usage::default() };
        assert_eq!(search.fallback(&pool, &usage, NOW), Step::Reclaim);
        assert!(search.note_reclaim(true, NOW));
        assert_eq!(search.fallback(&pool, &usage, NOW), Step::Reclaim);
        assert!(!search.note_reclaim(true, NOW + SHORT_WAIT));
        assert!(matches!(search.fallback(&pool, &usage, NOW), Step::Refresh(..)));
        assert!(matches!(search.fallback(&pool, &usage, NOW), Step::Refuse(..)));
    }

    #[test]
    fn a_free_address_that_stays_locked_ends_the_search() {
        let (pool, usage, mut search) = (pool(&[5]), Usage::default(), Search::default());
        assert_eq!(search.fallback(&pool, &usage, NOW), Step::Wait);
        assert_eq!(search.fallback(&pool, &usage, NOW + CLEAN_UP_WAIT), Step::TimeOut);
    }

    #[test]
    fn a_new_ledger_gets_its_pool_before_the_node_is_scanned() {
        let (missing, mut search) = (Some(RefreshReason::Missing), Search::default());
        let mut step = |pool: &Pool, refresh| search.prerequisite(pool, refresh, true, NOW);
        assert!(matches!(step(&Pool::default(), missing), Some(Step::Refresh(..))));
        assert_eq!(step(&Pool::default(), missing), Some(Step::Wait));
        assert_eq!(step(&pool(&[5]), None), Some(Step::ScanNode));
    }
}
