//! Fills the ledger's pool from the wireserver, or from an interfaces file.
//!
//! While an agent runs, it keeps the pool through [`update`], and the plugin only leases. Otherwise
//! an ADD refreshes the pool when it is missing, exhausted or older than `ipam.queryInterval`.

use std::{collections::BTreeSet, time::Duration};

use azcni_config::{PoolSettings, PoolSource};
use azcni_datapath::nic;
use azcni_ipam::{BootTime, Mac, Nic, Pool, RefreshReason, Refusal, ReleaseJournal, Scope, Usage};
use azcni_kernel::{Address, Namespace};
use azcni_ledger::{
    JournalFile, Ledger, Store,
    lock_order::{BeforeDiscovery, BeforeSetup},
    now, unix_time, unless_busy,
};
use azcni_metadata::Source;
use ipnetwork::Ipv4Network;

use crate::{
    Error, Result,
    rebuild::{begin_or_rebuild, read_or_rebuild},
};

/// How long a pod waits for the source when there is no pool, and when there is one to go on with.
const TIMEOUT_WITHOUT_POOL: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(1);
/// Lets the call that is asking time out first, and say why.
const GRACE: Duration = Duration::from_millis(250);

pub(crate) fn source(settings: &PoolSettings) -> Source {
    match &settings.source {
        PoolSource::Wireserver(url) => Source::Wireserver(url.to_string()),
        PoolSource::File(path) => Source::File(path.clone()),
    }
}

pub(crate) fn scope(host: &Namespace, settings: &PoolSettings, spills: bool) -> Result<Scope> {
    let master = nic::master(host, settings.master.as_deref())?;
    let nic = master.map(|link| Mac(link.mac.unwrap_or_default()));
    Ok(Scope { nic, subnet: settings.subnet, address: settings.address, spills })
}

/// The agent's journal. One that cannot be read counts as empty only once all in it would have expired.
pub fn journal() -> Result<ReleaseJournal> {
    let file = JournalFile::new(JournalFile::DIR);
    file.read().or_else(|error| {
        let retention = ReleaseJournal::retention(Duration::ZERO);
        let Some(rest) = file.age().and_then(|age| retention.checked_sub(age)) else {
            return Ok(ReleaseJournal::default());
        };
        let cause = match error {
            azcni_ledger::Error::Unusable(why) => format!("it {why}"),
            other => other.to_string(),
        };
        let minutes = rest.as_secs().div_ceil(60);
        Err(Error::UnreadableJournal { path: file.path(), cause, minutes })
    })
}

/// Fails only if it is known that ADD would, for want of a pool. A full pool is no failure:
/// containerd would mark the whole node NotReady.
pub fn ensure(host: &Namespace, store: &BeforeDiscovery, settings: &PoolSettings) -> Result<()> {
    let pool = read_or_rebuild(host, store)?.pool;
    if pool.source == source(settings).name() {
        return Ok(());
    }
    refresh(host, store, settings, RefreshReason::Missing, pool.asked_at)
}

/// Gets a list that is newer than the one from `asked_at`. It fails only if the pool is missing,
/// since otherwise the pool in hand serves.
pub(crate) fn refresh(
    host: &Namespace,
    store: &BeforeDiscovery,
    settings: &PoolSettings,
    reason: RefreshReason,
    asked_at: BootTime,
) -> Result<()> {
    // Most ADDs beside an agent find the pool old, and must not pay for a look at that process.
    if (reason == RefreshReason::Stale && store.locks.agent_is_running()) || agent_is_working(store)
    {
        return Ok(());
    }
    let (source, started) = (source(settings), now());
    let (timeout, lock_timeout) = match reason {
        RefreshReason::Missing => (TIMEOUT_WITHOUT_POOL, TIMEOUT_WITHOUT_POOL + GRACE),
        RefreshReason::Exhausted => (TIMEOUT, TIMEOUT + GRACE),
        RefreshReason::Stale => (TIMEOUT, Duration::ZERO),
    };
    let lock = unless_busy(store.lock_discovery(lock_timeout))?;
    // Without a pool there is nothing to do but ask beside a holder that is stuck.
    if lock.is_none() && reason != RefreshReason::Missing {
        return Ok(());
    }
    let store: &BeforeSetup = store;
    let pool = read_or_rebuild(host, store)?.pool;
    if pool.source == source.name() && pool.asked_at > asked_at {
        return Ok(());
    }
    let failure = match pool.failure.filter(|failure| failure.at >= started) {
        Some(failure) => Some(failure.cause),
        None => fetch_into_ledger(host, store, &source, timeout)?,
    };
    match failure {
        Some(cause) if reason == RefreshReason::Missing => Err(Error::NoPool(cause)),
        _ => Ok(()),
    }
}

/// Returns why the source could not be used, if it could not.
fn fetch_into_ledger(
    host: &Namespace,
    store: &BeforeSetup,
    source: &Source,
    timeout: Duration,
) -> Result<Option<String>> {
    let asked_at = now();
    let answer = fetch(host, source, timeout);
    let mut ledger = begin_or_rebuild(host, store)?;
    if agent_is_working(store) {
        return Ok(None);
    }
    // The journal is read under the ledger's lock, so that a release cannot slip in between.
    let answer = answer.and_then(without_released).map_err(|error| error.to_string());
    let (failure, before) = (answer.as_ref().err().cloned(), ledger.clone());
    match answer {
        Ok(nics) => ledger.pool.update(&source.name(), nics, asked_at),
        Err(cause) => ledger.pool.note_failure(cause, now()),
    }
    crate::policy::note_new_addresses(store, &before, &ledger);
    Ok(ledger.commit().map(|_| failure)?)
}

/// What `source` says, provided that it speaks of this VM.
fn fetch(host: &Namespace, source: &Source, timeout: Duration) -> Result<Vec<Nic>> {
    let nics = source.discover(timeout)?;
    if let Some(primary) = Nic::primary_among(&nics) {
        nic::check_present(host, primary)?;
    }
    Ok(nics)
}

fn without_released(mut nics: Vec<Nic>) -> Result<Vec<Nic>> {
    journal()?.remove_released(&mut nics, unix_time());
    Ok(nics)
}

/// An agent that is stuck must not keep the pool empty. The plugin then does as it would if that
/// agent had been killed, which is harmless at any point.
fn agent_is_working(store: &Store) -> bool {
    store.locks.agent_is_running() && store.locks.stuck_agent().is_none()
}

/// For the installer: whether the NIC has an address for pods, and if not, why. It needs no
/// privilege and changes nothing. Addresses in use by pods count, since they come back.
pub fn check_has_address(host: &Namespace, store: &Store, settings: &PoolSettings) -> Result<()> {
    let scope = scope(host, settings, true)?;
    let candidates = |pool: &Pool| -> Result<_, Error> {
        let by_host = nic::ipv4_set(&nic::host_addresses(host, &pool.nics)?);
        Ok(pool.candidates(
            scope,
            &Usage::new(BTreeSet::new(), by_host, settings.exclude.iter().collect()),
        ))
    };
    // An agent hears of a new address from ARM, well before the wireserver may show it.
    let has_agent = agent_is_working(store);
    let ledger = store.read().ok().filter(|ledger| has_agent || ledger.agent.is_some());
    if let Some(ledger) = &ledger
        && candidates(&ledger.pool)?.is_ok()
    {
        return Ok(());
    }
    let nics = without_released(fetch(host, &source(settings), TIMEOUT_WITHOUT_POOL)?)?;
    let advice = ledger.and_then(|ledger| ledger.agent?.advice());
    match (candidates(&Pool { nics, ..Pool::default() })?, advice) {
        // ADD would go by the ledger's pool alone.
        (Ok(_), _) if has_agent => Err(Error::PoolNotFilled),
        (Ok(_), _) => Ok(()),
        (Err(Refusal::Exhausted(counts)), Some(advice)) => {
            Err(Error::AwaitingAgent { counts, advice })
        }
        (Err(refusal), _) => Err(Error::Refused { refusal, notes: Vec::new() }),
    }
}

/// The outcome of [`update`].
pub struct Updated {
    /// The ledger as it should be, even if it could not be saved.
    pub ledger: Ledger,
    pub usage: Usage,
    pub saved: Result<()>,
}

/// For the agent: runs `edit` under the ledger's lock, so that no pod takes an address meanwhile.
/// `edit` is also told who holds which address, and the host's addresses with their prefix lengths.
pub fn update(
    host: &Namespace,
    store: &BeforeSetup,
    edit: impl FnOnce(&mut Ledger, &Usage, &[Ipv4Network]),
) -> Result<Updated> {
    let on_host = nic::host_addresses(host, &read_or_rebuild(host, store)?.pool.nics)?;
    let mut ledger = begin_or_rebuild(host, store)?;
    let (before, usage) = (ledger.clone(), ledger.usage(nic::ipv4_set(&on_host)));
    edit(&mut ledger, &usage, &on_host.iter().filter_map(Address::ipv4).collect::<Vec<_>>());
    crate::policy::note_new_addresses(store, &before, &ledger);
    let edited = ledger.clone();
    let saved = ledger.commit_if_changed(&before).map(drop).map_err(Error::from);
    Ok(Updated { ledger: edited, usage, saved })
}
