//! The slow half of DEL, which a copy of the plugin does in the background.
//!
//! The kernel keeps whoever deletes a link waiting for some 30 ms after the link has gone, and a
//! search of the conntrack table takes 8 ms. So DEL starts the copy for both, and returns once the
//! link has gone. The copy inherits the address's lock, and the address stays in `Store::freed` until
//! it has finished. If it is killed, the address's next ADD or the agent does the rest.
//!
//! The copy also keeps DEL's nftables socket open, so that the wait for closing it is not DEL's.

use std::{
    io,
    net::IpAddr,
    thread,
    time::{Duration, Instant},
};

use azcni_datapath::plan;
use azcni_io::Detached;
use azcni_kernel::{Link, Namespace};
use azcni_ledger::{Attachment, Lock, Store, Subject, lock_order::AddressGuard};

use crate::Result;

/// After this, DEL takes the copy for stuck, and deletes the link itself.
const TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// All that the copy does.
fn run(store: &Store, link: Option<&Link>, addresses: &[IpAddr]) -> Result<()> {
    let host = &Namespace::current()?;
    if let Some(&first) = addresses.first() {
        Lock::sign_inherited(Subject::Address(first));
    }
    if let Some(link) = link {
        host.delete_link(link)?;
    }
    delete_flows(host, addresses)?;
    addresses.iter().for_each(|&address| store.freed.remove(address));
    Ok(())
}

/// Returns once `link` has gone. Without a lock to hand on, or if the copy cannot be started, this
/// process does all the work.
pub(crate) fn start(
    host: &Namespace,
    store: &Store,
    attachment: &Attachment,
    link: Option<&Link>,
    address_lock: Option<&AddressGuard>,
) -> Result<()> {
    let addresses: Vec<_> = attachment.ips().collect();
    let copy = address_lock.and_then(|lock| spawn(host, lock, link, &addresses).ok());
    if let Some(link) = link {
        if let Some(copy) = &copy {
            await_deletion(host, link, copy)?;
        }
        // If the copy has been here, this waits only until the kernel has finished with both ends.
        host.delete_link(link)?;
    }
    if copy.is_none() {
        flush_conntrack(host, store, &addresses);
    }
    Ok(())
}

fn spawn(
    host: &Namespace,
    store: &AddressGuard,
    link: Option<&Link>,
    addresses: &[IpAddr],
) -> io::Result<Detached> {
    addresses.iter().try_for_each(|&address| store.freed.insert(address))?;
    // A lock belongs to the open file, so the copy holds it for as long as it runs.
    let lock = || store.share().map(Into::into);
    let kept = [lock()?, host.share_nftables().or_else(|_| lock())?];
    // It has nobody to report a failure to.
    Detached::start(c"azcni-clean-up", kept, || drop(run(store, link, addresses)))
}

/// It polls, and does not listen for the kernel's notices: in a burst each DEL would hear them all.
fn await_deletion(host: &Namespace, link: &Link, copy: &Detached) -> Result<()> {
    let (started, mut pause) = (Instant::now(), FIRST_PAUSE);
    while started.elapsed() < TIMEOUT && copy.is_running() {
        thread::sleep(pause);
        if host.link(link.index)?.is_none() {
            break;
        }
        pause = (started.elapsed() / 8).clamp(FIRST_PAUSE, LONGEST_PAUSE);
    }
    Ok(())
}

/// Finishes a clean-up that was cut short, of addresses that have just been leased again.
pub(crate) fn finish(host: &Namespace, store: &AddressGuard, leased: &Attachment) {
    let due: Vec<_> = leased.ips().filter(|&address| store.freed.contains(address)).collect();
    flush_conntrack(host, store, &due);
}

/// The same for all addresses that no pod has taken since.
pub(crate) fn finish_all(host: &Namespace, store: &Store) -> Result<()> {
    let (mut due, locks) = (Vec::new(), store.locks.batch()?);
    for address in store.freed.list() {
        // An ADD takes its address out of `freed` before it lets go of the lock.
        if locks.lock_within(Subject::Address(address), Duration::ZERO)?
            && store.freed.contains(address)
        {
            due.push(address);
        }
    }
    flush_conntrack(host, store, &due);
    Ok(())
}

/// Keeps an address's next pod from getting its last one's traffic. If this fails, the entries time out.
pub(crate) fn flush_conntrack(host: &Namespace, store: &Store, addresses: &[IpAddr]) {
    if let Err(error) = delete_flows(host, addresses) {
        tracing::warn!(%error, "connections of a deleted pod stay tracked");
    }
    addresses.iter().for_each(|&address| store.freed.remove(address));
}

/// The count of refused IMDS requests goes too, or `azcnictl doctor` would blame the next pod.
fn delete_flows(host: &Namespace, addresses: &[IpAddr]) -> Result<()> {
    if addresses.is_empty() {
        return Ok(());
    }
    host.flush_conntrack(addresses)?;
    let counted =
        host.packet_counts(plan::REFUSED)?.into_iter().flatten().map(|counter| counter.address);
    let ours = counted.filter(|address| addresses.contains(address));
    let elements: Vec<_> = ours.map(|address| plan::element(plan::REFUSED, address)).collect();
    Ok(host.replace_elements(&elements, &[])?)
}
