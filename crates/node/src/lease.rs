//! Gives an attachment an address, and records it in the ledger.
//!
//! This is the shell around two pure decisions in `azcni_ipam`: `Pool::candidates` ranks the free
//! addresses, and `Search` says what to try when none can be taken.

use std::{collections::BTreeSet, net::Ipv4Addr, thread, time::Duration};

use azcni_config::PoolSettings;
use azcni_datapath::nic;
use azcni_ipam::{Candidate, Nic, Refusal, Scope, Search, Step};
use azcni_kernel::{Namespace, Sandbox};
use azcni_ledger::{
    AgentStatus, Attachment, Ledger, NetworkSettings, TIMEOUT, Transaction,
    history::Event,
    lock_order::{AddressGuard, AttachmentGuard, BeforeDiscovery, BeforeOtherIpam, NodeGuard},
    now, unless_busy,
};
use ipnetwork::IpNetwork;

use crate::{
    AttachmentRequest, Error, Result, claim_wait, clean_up,
    del::Removal,
    gc::{self, Selection},
    liveness::is_alive,
    netns_mark, pool, rebuild,
};

const POLL: Duration = Duration::from_millis(20);

/// A recorded attachment, with the locks that keep it from being taken for dead.
pub struct Lease {
    pub attachment: Attachment,
    /// The ledger as it was written with it.
    pub ledger: Ledger,
    pub(crate) lock: AddressGuard,
    pub(crate) node_lock: NodeGuard,
}

/// The IPAM of an earlier plugin, which may give out the same NIC's addresses.
pub trait OtherIpam {
    /// Runs `lease` while the other IPAM cannot lease, and tells it of the result.
    fn pause_for(
        &self,
        host: &Namespace,
        store: &BeforeOtherIpam,
        lease: &dyn Fn(&BeforeDiscovery) -> Result<Lease>,
    ) -> Result<Lease>;

    /// Removes what its plugin made for a pod that we adopted, before that pod's record ends.
    fn remove_its_rules(&self, host: &Namespace, ledger: &Ledger, attachment: &Attachment);
}

/// Leases from the pool. `network` is unset where another plugin makes the link.
pub(crate) fn from_pool(
    host: &Namespace,
    store: &BeforeOtherIpam,
    draft: &Attachment,
    settings: &PoolSettings,
    network: Option<&NetworkSettings>,
    other_ipam: &dyn OtherIpam,
) -> Result<Lease> {
    let lease = claim_wait::retrying(|may_wait| {
        other_ipam.pause_for(host, store, &|store| {
            let scope = pool::scope(host, settings, network.is_some())?;
            PoolRequest { host, store, draft, settings, network, scope, other_ipam, may_wait }
                .search()
        })
    })?;
    clean_up::finish(host, &lease.lock, &lease.attachment);
    Ok(lease)
}

struct PoolRequest<'a> {
    host: &'a Namespace,
    store: &'a BeforeDiscovery,
    draft: &'a Attachment,
    settings: &'a PoolSettings,
    network: Option<&'a NetworkSettings>,
    scope: Scope,
    other_ipam: &'a dyn OtherIpam,
    /// Whether the search is repeated if it ends while the agent is claiming.
    may_wait: bool,
}

impl PoolRequest<'_> {
    fn search(&self) -> Result<Lease> {
        let mut search = Search::new(self.scope);
        loop {
            let outcome = match self.attempt(&mut search) {
                Ok(Ok(lease)) => return Ok(lease),
                Ok(Err(step)) => self.carry_out(step, &mut search),
                Err(error) => Err(error),
            };
            match outcome {
                Err(error) if error.is_unusable_ledger() => {
                    rebuild::read_or_rebuild(self.host, self.store)?;
                    search.note_rebuild();
                }
                other => other?,
            }
        }
    }

    /// Takes the best free address, under the ledger's lock, or else says what to do first.
    fn attempt(&self, search: &mut Search) -> Result<Result<Lease, Step>> {
        let Self { host, draft, settings, network, .. } = *self;
        let node = self.store.lock_node_shared()?;
        let mut ledger = self.store.begin()?;
        // At once, since the scan and the agent must know of it even if this pod gets no address.
        if ledger.excluded.set(&draft.id.network, &settings.exclude) {
            ledger.save()?;
        }
        let source = pool::source(settings).name();
        let refresh = ledger.pool.refresh_reason(&source, settings.query_interval, now());
        if let Some(step) = search.prerequisite(&ledger.pool, refresh, ledger.scan_due, now()) {
            return Ok(Err(step));
        }
        let (mut usage, mut is_one_leaving) = (ledger.usage(BTreeSet::new()), false);
        for candidate in search.candidates(&ledger.pool, &usage).unwrap_or_default() {
            // Asked of one address at a time, since the host may have thousands.
            if host.link_with_address(candidate.address)?.is_some() {
                usage.by_host.insert(candidate.address);
                continue;
            }
            // `ptp` returns an address before it deletes the pod's link, and takes that link's route
            // for the next pod's. Our own ADD needs no such question, since its route would conflict.
            if network.is_none() && host.routes_to_a_pod(candidate.address)? {
                usage.by_pods.insert(candidate.address);
                is_one_leaving = true;
                continue;
            }
            if let Some(nic) = ledger.pool.nic(candidate.nic)
                && !search.has_checked(nic.mac)
                && self.needs_check(&ledger, nic)?
            {
                return Ok(Err(Step::CheckNic(nic.clone())));
            }
            let attachment = with_address(draft, candidate);
            if let Some(lock) = unless_busy(node.lock_address(&attachment, Duration::ZERO))? {
                if network.is_none() {
                    ledger.note_scope(&draft.id.network, None, self.scope);
                }
                return commit(ledger, attachment, network, node, lock).map(Ok);
            }
        }
        if is_one_leaving && search.may_await_leaving_pod(now()) {
            return Ok(Err(Step::Wait));
        }
        Ok(Err(search.fallback(&ledger.pool, &usage, now())))
    }

    fn carry_out(&self, step: Step, search: &mut Search) -> Result<()> {
        let Self { host, store, settings, .. } = *self;
        match step {
            Step::Refresh(reason, asked_at) => {
                pool::refresh(host, store, settings, reason, asked_at)?
            }
            Step::ScanNode => rebuild::scan_if_due(host, store)?,
            Step::CheckNic(nic) => match nic::check_usable(host, &nic) {
                // A network that is pinned has no other NIC to go on to.
                Err(error) if settings.master.is_some() || settings.subnet.is_some() => {
                    return Err(error.into());
                }
                outcome => search.note_nic(nic.mac, outcome.map_err(|why| why.to_string())),
            },
            Step::Reclaim => {
                if search.note_reclaim(reclaim(host, store, self.other_ipam)? > 0, now()) {
                    thread::sleep(POLL);
                }
            }
            Step::Wait => thread::sleep(POLL),
            Step::Refuse(refusal, notes) => return Err(self.refuse(refusal, notes)),
            Step::TimeOut => return Err(Error::AddressesBusy),
        }
        Ok(())
    }

    /// A secondary NIC is checked before a pod of ours goes on it, unless it is set up already.
    fn needs_check(&self, ledger: &Ledger, nic: &Nic) -> Result<bool> {
        if self.network.is_none() || ledger.pool.primary_nic().is_some_and(|it| it.mac == nic.mac) {
            return Ok(false);
        }
        match nic.primary_address().filter(|_| ledger.uplinks.contains(&nic.mac)) {
            Some(own) => Ok(self.host.link_with_address(own)?.is_none()),
            None => Ok(true),
        }
    }

    /// Tells the agent that a pod found no address, and tells the pod what holds the agent up.
    fn refuse(&self, refusal: Refusal, notes: Vec<String>) -> Error {
        if let Refusal::Exhausted(counts) = refusal
            && self.store.locks.agent_is_running()
            && let stuck = self.store.locks.stuck_agent()
            && let Ok(mut ledger) = self.store.begin()
        {
            let explained = match (stuck, &ledger.agent) {
                (Some(stuck), _) => {
                    let cause = format!("{stuck}, so none is claimed; restart the agent");
                    Some(Error::AgentBlocked { cause, counts })
                }
                (None, Some(status)) => Error::beside_agent(counts, status),
                (None, None) => {
                    Some(Error::AwaitingAgent { counts, advice: AgentStatus::STARTING.into() })
                }
            };
            let before = ledger.clone();
            if self.may_wait && matches!(explained, Some(Error::AwaitingAgent { .. })) {
                ledger.refusals.note_waiting(self.draft.holder(), now());
            } else {
                ledger.refusals.note(self.draft.holder(), now());
            }
            ledger.note_scope(&self.draft.id.network, self.network, self.scope);
            // The pod's own error matters more than a failure to count it.
            let _ = ledger.commit_if_changed(&before);
            if let Some(error) = explained {
                return error;
            }
        }
        Error::Refused { refusal, notes }
    }
}

/// Frees every lease that is provably dead. Returns how many more other calls are at work on.
fn reclaim(host: &Namespace, store: &BeforeDiscovery, other_ipam: &dyn OtherIpam) -> Result<usize> {
    let own = gc::sweep(host, store, Selection::All)?;
    let ledger = rebuild::read_or_rebuild(host, store)?;
    let remove_rules = |dead: &Attachment| other_ipam.remove_its_rules(host, &ledger, dead);
    let adopted = gc::sweep_adopted_on_bridge(host, store, &ledger, &remove_rules)?;
    Ok(own.in_progress + adopted.in_progress)
}

fn with_address(draft: &Attachment, Candidate { address, subnet, nic }: Candidate) -> Attachment {
    let mut attachment = draft.clone();
    attachment.addresses.extend(IpNetwork::new(address.into(), subnet.prefix()));
    attachment.nsid = draft.nsid.map(|_| netns_mark::id_for(address, now()));
    if let Some(endpoint) = &mut attachment.endpoint {
        endpoint.nic = Some(nic);
    }
    attachment
}

/// Records addresses that a delegated IPAM chose.
pub(crate) fn delegated(
    host: &Namespace,
    store: &BeforeDiscovery,
    draft: &Attachment,
    network: &NetworkSettings,
    other_ipam: &dyn OtherIpam,
) -> Result<Lease> {
    if draft.addresses.is_empty() {
        return Err(Error::NoAddressGiven);
    }
    let attempt = || {
        rebuild::scan_if_due(host, store)?;
        let node = store.lock_node_shared()?;
        let address = node.lock_address(draft, TIMEOUT)?;
        commit(store.begin()?, draft.clone(), Some(network), node, address)
    };
    let lease = match attempt() {
        // The delegate may know better than the ledger that the last holder has gone.
        Err(error) if matches!(error, Error::Taken(_)) || error.is_unusable_ledger() => {
            reclaim(host, store, other_ipam)?;
            attempt()?
        }
        outcome => outcome?,
    };
    clean_up::finish(host, &lease.lock, &lease.attachment);
    Ok(lease)
}

/// ADD as another plugin's IPAM, which makes no link. Repeating it gives the same address.
pub fn for_other_plugin(
    host: &Namespace,
    store: &AttachmentGuard,
    request: &AttachmentRequest,
    settings: &PoolSettings,
    sandbox: Option<&Sandbox>,
    other_ipam: &dyn OtherIpam,
) -> Result<Attachment> {
    let ledger = rebuild::read_or_rebuild(host, store)?;
    if let Some(earlier) = ledger.find(&request.id) {
        match is_alive(host, earlier)? {
            true if has_wanted(earlier, settings.address) => return Ok(earlier.clone()),
            true => return Err(Error::AttachedDifferently(request.id.clone())),
            false => other_ipam.remove_its_rules(host, &ledger, earlier),
        }
        Removal::of_dead(host, &ledger, earlier).run(store, false)?;
    }
    // The real id is chosen with the address. If this call is killed before the namespace has that
    // id, the lease looks dead, and is reclaimed.
    let draft = Attachment { nsid: sandbox.map(|_| 0), ..request.draft() };
    let lease = from_pool(host, store, &draft, settings, None, other_ipam)?;
    let mut attachment = lease.attachment.clone();
    if let (Some(sandbox), Some(proposed)) = (sandbox, attachment.nsid) {
        attachment.nsid = Some(netns_mark::set(host, store, &lease.ledger, sandbox, proposed)?);
        if attachment.nsid != Some(proposed) {
            let mut ledger = store.begin()?;
            ledger.record(attachment.clone(), now())?;
            ledger.commit()?;
        }
    }
    Ok(attachment)
}

/// Whether the attachment has the address that its pod asks for, if it asks for one.
pub(crate) fn has_wanted(attachment: &Attachment, wanted: Option<Ipv4Addr>) -> bool {
    wanted.is_none_or(|wanted| attachment.ipv4().eq([wanted]))
}

fn commit(
    mut ledger: Transaction,
    mut attachment: Attachment,
    network: Option<&NetworkSettings>,
    node: NodeGuard,
    lock: AddressGuard,
) -> Result<Lease> {
    attachment.since = now();
    ledger.record(attachment.clone(), attachment.since)?;
    if let Some(settings) = network {
        ledger.set_network(&attachment.id.network, settings.clone());
    }
    Ok(Lease { attachment, ledger: ledger.commit_as(Event::Add)?, lock, node_lock: node })
}
