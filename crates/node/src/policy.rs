//! The plugin's side of network policy: it asks the kernel whether `azcni-policy` has done its part.
//!
//! The engine is never asked. So the answer is right after a flushed ruleset, and while the engine
//! is down.

use std::time::Duration;

use azcni_kernel::{Link, Namespace};
use azcni_ledger::Attachment;

use crate::{Error, Result};

/// How long ADD waits for a pod's rules.
pub const TIMEOUT: Duration = Duration::from_secs(2);

/// For a new link: waits for its rules, and forgets the flows and the packets that came before them.
///
/// A packet that was sent to the address while it was idle has left a flow that no rule of this pod
/// judged. The pod's first packet back, as in a gossip protocol, would pass as a reply to it.
pub(crate) fn admit(host: &Namespace, link: &Link, attachment: &Attachment) -> Result<()> {
    let forget = || host.flush_conntrack_to(&attachment.ips().collect::<Vec<_>>());
    // No unjudged flow can begin while the table closes the link, so the search runs beside the engine.
    let mut is_closed = host.policy_is_in_force()?;
    if is_closed {
        forget()?;
    }
    await_rules(host, link)?;
    // While there was no table, a packet for the pod got past the hooks. It waits in the kernel for
    // the pod to answer ARP, and would then be delivered.
    for address in attachment.ips() {
        is_closed &= !host.drop_waiting_packets(link.index, address)?;
    }
    if !is_closed {
        forget()?;
    }
    Ok(())
}

/// Returns once the rules of the pod behind `link` are in force. Hold no lock that another pod's
/// call or a scan may want: while the engine is down, every ADD spends all of [`TIMEOUT`] here.
pub(crate) fn await_rules(host: &Namespace, link: &Link) -> Result<()> {
    if host.await_policy(link.index, TIMEOUT)? {
        return Ok(());
    }
    require_table(host)?;
    Err(Error::NoPolicyRules)
}

/// Fails where no pod's rules are in force, as after a boot until the engine has read the cluster.
pub fn require_table(host: &Namespace) -> Result<()> {
    if host.policy_is_in_force()? { Ok(()) } else { Err(Error::NoPolicyTable) }
}
