//! The plugin's side of network policy: it asks the kernel whether `azcni-policy` has done its part.
//!
//! The engine is never asked. So the answer is right after a flushed ruleset, and while the engine
//! is down.

use std::time::Duration;

use azcni_kernel::{Link, Namespace};
use azcni_ledger::{Attachment, Ledger, Store};

use crate::{Error, Result};

/// How long ADD waits for a pod's rules.
pub const TIMEOUT: Duration = Duration::from_secs(2);

/// For a new link: waits for its rules. Returns whether the flows that began before them are forgotten.
///
/// No unjudged flow can begin while the table closes the link, so that search runs beside the engine.
/// It counts only for IPv4, where [`admit`] can tell whether the table has been gone since.
pub(crate) fn prepare(host: &Namespace, link: &Link, attachment: &Attachment) -> Result<bool> {
    let is_closed = attachment.ips().all(|ip| ip.is_ipv4()) && host.policy_is_in_force()?;
    if is_closed {
        forget_flows(host, attachment)?;
    }
    await_rules(host, link).map(|()| is_closed)
}

/// The last step before the pod's end comes up, with no wait for a lock in between. It discards what
/// reached the address while no rule judged it, and fails if the rules have gone again.
pub(crate) fn admit(
    host: &Namespace,
    link: &Link,
    attachment: &Attachment,
    mut is_forgotten: bool,
) -> Result<()> {
    require_rules(host, link)?;
    // A packet that got past the hooks waits for the pod to answer ARP, and would then be delivered.
    for address in attachment.ips() {
        is_forgotten &= !host.drop_waiting_packets(link.index, address)?;
    }
    if !is_forgotten {
        forget_flows(host, attachment)?;
        require_rules(host, link)?;
    }
    Ok(())
}

/// A packet that was sent to the address while it was idle has left a flow that no rule of this pod
/// judged. The pod's first packet back, as in a gossip protocol, would pass as a reply to it.
fn forget_flows(host: &Namespace, attachment: &Attachment) -> Result<()> {
    Ok(host.flush_conntrack_to(&attachment.ips().collect::<Vec<_>>())?)
}

/// An address that joins the pool may have been a client of this node's pods from another node, and
/// its next pod would inherit those flows. So it gets the clean-up that a freed address does. The
/// first pool after a boot or a rebuild gets that from its scan.
pub(crate) fn note_new_addresses(store: &Store, before: &Ledger, after: &Ledger) {
    if before.pool.source.is_empty() || store.locks.exists("policy") != Some(true) {
        return;
    }
    let mut known = after.pod_addresses();
    known.extend(before.pool.addresses());
    for address in after.pool.addresses().filter(|it| !known.contains(it)) {
        // Where this fails, so does the ledger's write that follows.
        let _ = store.freed.insert(address.into());
    }
}

/// Returns once the rules of the pod behind `link` are in force. Hold no lock that another pod's
/// call or a scan may want: while the engine is down, every ADD spends all of [`TIMEOUT`] here.
pub(crate) fn await_rules(host: &Namespace, link: &Link) -> Result<()> {
    if host.await_policy(link.index, TIMEOUT)? { Ok(()) } else { require_rules(host, link) }
}

fn require_rules(host: &Namespace, link: &Link) -> Result<()> {
    if host.policy_admits(link.index)? {
        return Ok(());
    }
    require_table(host)?;
    Err(Error::NoPolicyRules)
}

/// Fails where no pod's rules are in force, as after a boot until the engine has read the cluster.
pub fn require_table(host: &Namespace) -> Result<()> {
    if host.policy_is_in_force()? { Ok(()) } else { Err(Error::NoPolicyTable) }
}
