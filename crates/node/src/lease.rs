//! Gives an attachment its place in the ledger.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr},
    thread,
    time::{Duration, Instant},
};

use azcni_config::{Network, PoolSettings};
use azcni_datapath::{Address, Sandbox};
use azcni_ipam::{Candidate, Census, Mac, Moment, Need, Nic, Refusal, Scope};
use azcni_ledger::{AgentStatus, Attachment, Guard, Subject, Transaction, now};
use ipnetwork::{IpNetwork, Ipv4Network};

use crate::{Claimant, Error, Node, refresh::source, sweep::Target};

/// How long ADD waits for other calls to finish giving up an address before it reports exhaustion.
const CLEAN_UP_WAIT: Duration = Duration::from_secs(1);
const CLEAN_UP_POLL: Duration = Duration::from_millis(20);

/// A recorded attachment, with the locks that keep it from being taken for dead.
pub(crate) struct Leased {
    pub attachment: Attachment,
    /// The NIC that its address is on, and the host's addresses as they were just before.
    pub origin: Option<(Nic, Vec<Address>)>,
    _locks: [Guard; 2],
}

/// Why one try at the pool gave no address.
enum Obstacle {
    Refresh {
        need: Need,
        seen: Moment,
    },
    Refused {
        refusal: Refusal,
        seen: Moment,
        may_refresh: bool,
        stale_because: Option<String>,
    },
    Busy,
    /// The ledger is new, and the agent is about to notice.
    Unfilled,
}

impl Node {
    /// Leases an address to a pod whose link another plugin makes. Repeating it gives the same one.
    pub fn lease_only(
        &self,
        claimant: &Claimant,
        settings: &PoolSettings,
        sandbox: Option<&Sandbox>,
    ) -> Result<Attachment, Error> {
        if let Some(known) = self.ledger()?.find(&claimant.id) {
            if self.is_alive(known)? {
                let agrees = settings.address.is_none_or(|wanted| known.ipv4().eq([wanted]));
                return if agrees {
                    Ok(known.clone())
                } else {
                    Err(Error::AttachedOtherwise(claimant.id.clone()))
                };
            }
            self.remove(known)?;
        }
        let nsid = sandbox.map(|sandbox| self.witness(sandbox)).transpose()?;
        Ok(self.lease(&Attachment { nsid, ..claimant.draft() }, settings, None)?.attachment)
    }

    /// Tries the pool in hand, then dead leases, then a fresh view of the NIC.
    pub(crate) fn lease(
        &self,
        draft: &Attachment,
        settings: &PoolSettings,
        network: Option<&Network>,
    ) -> Result<Leased, Error> {
        let scope = self.scope(settings)?;
        let (mut refreshed, mut swept, mut deadline) = (false, false, None);
        loop {
            let obstacle = match self.try_lease(draft, settings, scope, network, refreshed) {
                Ok(Ok(leased)) => return Ok(leased),
                Ok(Err(obstacle)) => obstacle,
                Err(error) if error.is_unusable_ledger() => {
                    self.ledger()?;
                    refreshed = false;
                    continue;
                }
                Err(error) => return Err(error),
            };
            let mut may_wait =
                || Instant::now() < *deadline.get_or_insert_with(|| Instant::now() + CLEAN_UP_WAIT);
            match obstacle {
                Obstacle::Busy | Obstacle::Unfilled if may_wait() => thread::sleep(CLEAN_UP_POLL),
                Obstacle::Busy => return Err(Error::AddressesBusy),
                Obstacle::Unfilled => {
                    return Err(self.refuse(draft, Refusal::Exhausted(Census::default()), None));
                }
                Obstacle::Refresh { need, seen } => {
                    self.refresh(&source(settings), need, seen)?;
                    refreshed = true;
                }
                Obstacle::Refused {
                    refusal: Refusal::Exhausted(_) | Refusal::InUse(_), ..
                } if !swept => {
                    swept = !(self.sweep(Target::AnyNetwork)?.under_way > 0 && may_wait());
                    if !swept {
                        thread::sleep(CLEAN_UP_POLL);
                    }
                }
                Obstacle::Refused { seen, may_refresh: true, .. } if !refreshed => {
                    self.refresh(&source(settings), Need::Short, seen)?;
                    refreshed = true;
                }
                Obstacle::Refused { refusal, stale_because, .. } => {
                    return Err(self.refuse(draft, refusal, stale_because));
                }
            }
        }
    }

    /// Tells the agent of the pod that it failed, and the pod of what stands in the agent's way.
    fn refuse(&self, draft: &Attachment, refusal: Refusal, stale_because: Option<String>) -> Error {
        if let Refusal::Exhausted(census) = refusal
            && self.store.locks.agent_is_running()
            && let Ok(mut ledger) = self.store.begin()
        {
            let advice = ledger
                .agent
                .as_ref()
                .map_or_else(|| Some(AgentStatus::STARTING.into()), AgentStatus::advice);
            ledger.refusals.note(draft.holder(), now());
            // The count is a courtesy, and the pod's error matters more than this one.
            let _ = ledger.commit();
            if let Some(advice) = advice {
                return Error::AwaitingAgent { census, advice };
            }
        }
        Error::Refused { refusal, stale_because }
    }

    pub(crate) fn scope(&self, settings: &PoolSettings) -> Result<Scope, Error> {
        let master = settings.master.as_deref().map(|name| self.master(name)).transpose()?;
        let nic = master.map(|link| Mac(link.mac.unwrap_or_default()));
        Ok(Scope { nic, subnet: settings.subnet, address: settings.address })
    }

    fn try_lease(
        &self,
        draft: &Attachment,
        settings: &PoolSettings,
        scope: Scope,
        network: Option<&Network>,
        refreshed: bool,
    ) -> Result<Result<Leased, Obstacle>, Error> {
        let node_lock = self.store.locks.node_shared()?;
        let on_host = self.host.ipv4_addresses()?;
        let ledger = self.store.begin()?;
        let (pool, seen) = (&ledger.pool, ledger.pool.asked_at);
        match pool.need(&source(settings).name(), settings.query_interval, now()) {
            Some(need) if !refreshed => return Ok(Err(Obstacle::Refresh { need, seen })),
            _ if pool.nics.is_empty() => return Ok(Err(Obstacle::Unfilled)),
            _ => {}
        }
        let candidates = match pool.candidates(scope, &ledger.usage(ipv4_set(&on_host))) {
            Ok(candidates) => candidates,
            Err(refusal) => {
                let (may_refresh, stale_because) = (
                    pool.may_discover(Need::Short, now()),
                    pool.failure.clone().map(|failure| failure.cause),
                );
                return Ok(Err(Obstacle::Refused { refusal, seen, may_refresh, stale_because }));
            }
        };
        for Candidate { address, subnet, nic } in candidates {
            let Some(nic) = pool.nic(nic) else { continue };
            if network.is_some() && Some(nic.mac) != pool.primary_nic().map(|primary| primary.mac) {
                return Err(secondary_nic(settings).into());
            }
            let Some(address_lock) = self.store.locks.try_work(Subject::Address(address.into()))?
            else {
                continue;
            };
            let addresses =
                Ipv4Network::new(address, subnet.prefix()).map(IpNetwork::V4).into_iter().collect();
            let origin = Some((nic.clone(), on_host));
            let attachment = commit(ledger, Attachment { addresses, ..draft.clone() }, network)?;
            return Ok(Ok(Leased { attachment, origin, _locks: [address_lock, node_lock] }));
        }
        Ok(Err(Obstacle::Busy))
    }

    /// Records addresses that a delegated IPAM chose. `first` is the one that stands for them all.
    pub(crate) fn enter(
        &self,
        draft: &Attachment,
        first: IpAddr,
        network: &Network,
    ) -> Result<Leased, Error> {
        let attempt = || {
            let node_lock = self.store.locks.node_shared()?;
            let address_lock = self.store.locks.work(Subject::Address(first))?;
            let attachment = commit(self.store.begin()?, draft.clone(), Some(network))?;
            Ok(Leased { attachment, origin: None, _locks: [address_lock, node_lock] })
        };
        match attempt() {
            // The delegate may know better than the ledger that the last holder has gone.
            Err(error) if matches!(error, Error::Taken(_)) || error.is_unusable_ledger() => {
                self.sweep(Target::AnyNetwork)?;
                attempt()
            }
            outcome => outcome,
        }
    }
}

fn commit(
    mut ledger: Transaction,
    attachment: Attachment,
    network: Option<&Network>,
) -> Result<Attachment, Error> {
    let attachment = Attachment { since: now(), ..attachment };
    ledger.record(attachment.clone(), attachment.since)?;
    if let Some(Network { mode, master, mtu, .. }) = network {
        let settings = ledger.networks.entry(attachment.id.network.clone()).or_default();
        (settings.mode, settings.master, settings.mtu) =
            (mode.as_str().into(), master.clone(), *mtu);
    }
    ledger.commit()?;
    Ok(attachment)
}

/// Azure drops a secondary NIC's addresses on any other NIC, so such pods need source routing.
fn secondary_nic(settings: &PoolSettings) -> azcni_config::Error {
    let remedy =
        "it picks a secondary NIC, and only the primary one serves pods so far, so leave it out";
    match (&settings.master, settings.subnet) {
        (None, Some(subnet)) => azcni_config::Error::unsupported("ipam.subnet", subnet, remedy),
        (master, _) => azcni_config::Error::unsupported(
            "master",
            master.as_deref().unwrap_or_default(),
            remedy,
        ),
    }
}

pub(crate) fn ipv4_set(addresses: &[Address]) -> BTreeSet<Ipv4Addr> {
    let ipv4 = |address: &Address| {
        if let IpNetwork::V4(network) = address.network { Some(network.ip()) } else { None }
    };
    addresses.iter().filter_map(ipv4).collect()
}
