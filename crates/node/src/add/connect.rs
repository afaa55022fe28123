//! Gives a recorded attachment its veth pair, and applies the plan to both ends.

use azcni_config::Network;
use azcni_datapath::{
    apply, host_link, nic,
    plan::{HOST_MAC, MIN_IPV6_MTU, Plan, Pod},
};
use azcni_ipam::Mac;
use azcni_kernel::{Link, LinkSetting, Namespace, Object, Sandbox, Veth};
use azcni_ledger::{
    Attachment, Ledger, TIMEOUT,
    history::Event,
    lock_order::{BeforeNode, LinkGuard},
    marks,
};

use crate::{Error, Result, del::Removal, lease::Lease, policy, setup};

const ETHERNET_MTU: u32 = 1500;

/// What is in the kernel once ADD is done.
#[derive(Clone, Debug)]
pub struct Added {
    pub attachment: Attachment,
    pub host_link: Link,
    pub pod_mac: Mac,
    pub pod_mtu: u32,
    /// Whether an earlier ADD had made the link.
    pub was_live: bool,
}

/// A veth pair whose host's end is complete, and whose pod's end is still down.
struct HostEnd {
    link: Link,
    objects: Vec<Object>,
    mtu: u32,
}

pub struct Connector<'a> {
    pub host: &'a Namespace,
    pub sandbox: &'a Sandbox,
    pub network: &'a Network,
}

impl Connector<'_> {
    /// On a failure it removes the link and the record.
    pub fn connect(&self, unlocked: &BeforeNode, lease: Lease) -> Result<Added> {
        let Lease { attachment, ledger, lock: address_lock, node_lock } = lease;
        let pod = Pod::of(&attachment).ok_or_else(|| Error::Unknown(attachment.id.clone()))?;
        let removal = Removal {
            host: self.host,
            ledger: &ledger,
            attachment: &attachment,
            sandbox: Some(self.sandbox),
            cause: Event::Undone,
        };
        let undo = |store: &LinkGuard| {
            // What this cannot undo, the DEL that follows every failed ADD will.
            if let Err(error) = removal.run_locked(store, None) {
                tracing::warn!(%error, "a failed ADD could not be undone");
            }
        };
        let locked = address_lock.lock_link_name(&attachment, TIMEOUT);
        let store = locked.inspect_err(|_| drop(address_lock.end(&attachment, Event::Undone)))?;
        let host_end = self.make_host_end(&store, &ledger, pod).inspect_err(|_| undo(&store))?;
        if !self.network.network_policy {
            return self.bring_up(&store, &ledger, pod, host_end).inspect_err(|_| undo(&store));
        }

        // The link has its marks, which keep the record alive without these locks.
        drop((store, address_lock, node_lock));
        let prepared = policy::prepare(self.host, &host_end.link, &attachment);
        let store = unlocked.lock_node_shared()?;
        let store = store.lock_address(&attachment, TIMEOUT)?;
        let store = store.lock_link_name(&attachment, TIMEOUT)?;
        let restored = restore_record(&store, &attachment);
        let ready = prepared.and_then(|is_forgotten| {
            restored
                .and_then(|()| policy::admit(self.host, &host_end.link, &attachment, is_forgotten))
        });
        let added = ready.and_then(|()| self.bring_up(&store, &ledger, pod, host_end));
        added.inspect_err(|_| undo(&store))
    }

    fn make_host_end(&self, store: &LinkGuard, ledger: &Ledger, pod: Pod) -> Result<HostEnd> {
        let Self { host, sandbox, network } = *self;
        let plan = Plan::new(host, ledger)?;
        let nic_mtu = plan.uplink(pod).map(|uplink| uplink.link.mtu);
        let needs_nic = pod.endpoint.bridged || !pod.endpoint.delegated;
        if let Some(mac) = pod.endpoint.nic.filter(|_| needs_nic && nic_mtu.is_none()) {
            return Err(nic::missing(mac).into());
        }
        if pod.has_ipv6() {
            host.try_ipv6()?;
        }
        let mtu = choose_mtu(network.mtu, nic_mtu, pod.endpoint.bridged, pod.has_ipv6())?;
        let plan = setup::node(host, store, plan, network, pod.endpoint.nic)?;

        let veth = Veth {
            host_name: &pod.endpoint.link,
            host_mac: HOST_MAC,
            group: marks::GROUP,
            pod_name: &pod.id.ifname,
            pod_mac: pod.mac().0,
            mtu,
        };
        let link = host_link::create(host, store, &veth, sandbox)?;
        if !pod.has_ipv6() {
            // The kernel goes through each link's two IPv6 routes whenever a link comes or goes. That
            // only costs time, so going without them is no part of the plan. The `disable_ipv6`
            // sysctl would do it too, but spins for as long as other calls are at work in the kernel.
            let _ = host.disable_link_local(link.index);
        }

        let host_side = plan.host_side(pod, &link);
        for object in host_side.iter().filter(|object| !came_with(&link, object)) {
            host.ensure(object)?;
        }
        setup::elements(host, store, &plan, pod, link.index)?;
        Ok(HostEnd { link, objects: host_side, mtu })
    }

    /// The pod's end comes up last, so the pod never has a network without its rules.
    fn bring_up(
        &self,
        store: &LinkGuard,
        ledger: &Ledger,
        pod: Pod,
        host_end: HostEnd,
    ) -> Result<Added> {
        let Self { host, sandbox, .. } = *self;
        let HostEnd { link, objects, mtu } = host_end;
        for object in pod.pod_side(link.peer.unwrap_or_default()) {
            sandbox.ensure(&object)?;
        }
        self.await_traffic(store, ledger, pod, &link, &objects)?;
        if !pod.has_ipv6() {
            let _ = host.delete_multicast_route(link.index);
        }
        let attachment = pod.attachment.clone();
        Ok(Added { attachment, host_link: link, pod_mac: pod.mac(), pod_mtu: mtu, was_live: false })
    }

    /// Returns once the node can reach a pod whose objects are in place, or says why it never will.
    fn await_traffic(
        &self,
        store: &LinkGuard,
        ledger: &Ledger,
        pod: Pod,
        link: &Link,
        host_side: &[Object],
    ) -> Result<()> {
        let Self { host, sandbox, network } = *self;
        apply::await_link(host, pod, link, sandbox)?;
        if apply::require_delivery(host, host_side).is_err() {
            // If a route or a rule of ours has been deleted meanwhile, the next one would get the blame.
            setup::node(host, store, Plan::new(host, ledger)?, network, pod.endpoint.nic)?;
            host.complete(host_side)?;
            apply::require_delivery(host, host_side)?;
        }
        Ok(())
    }

    /// Puts back whatever is missing of a pod that has its link. `None` if the link has gone.
    pub fn reconnect(
        &self,
        store: &BeforeNode,
        ledger: &Ledger,
        pod: Pod,
    ) -> Result<Option<Added>> {
        let Self { host, sandbox, network } = *self;
        // A bridged pod that was adopted from v1 is beyond the engine's reach.
        let has_policy = network.network_policy && !pod.endpoint.bridged;
        if has_policy && let Some(link) = host_link::find(host, pod)? {
            policy::await_rules(host, &link)?;
        }
        let store = store.lock_node_shared()?;
        let store = store.lock_link_name(&pod, TIMEOUT)?;
        let Some(link) = host_link::find(host, pod)? else { return Ok(None) };
        restore_record(&store, pod.attachment)?;
        let pod_end = host_link::pod_end(&link, sandbox, &pod.id.ifname)?;
        let pod_end = pod_end.ok_or_else(|| Error::AttachedDifferently(pod.id.clone()))?;
        let plan = setup::node(host, &store, Plan::new(host, ledger)?, network, pod.endpoint.nic)?;

        let host_side = plan.host_side(pod, &link);
        host.complete(&host_side)?;
        setup::elements(host, &store, &plan, pod, link.index)?;
        // A running pod keeps its flows. One whose ADD was killed has yet to come up.
        if has_policy && !pod_end.up {
            policy::admit(host, &link, pod.attachment, false)?;
        }
        sandbox.complete(&pod.pod_side(pod_end.index))?;
        self.await_traffic(&store, ledger, pod, &link, &host_side)?;
        Ok(Some(Added {
            attachment: pod.attachment.clone(),
            host_link: link,
            pod_mac: Mac(pod_end.mac.unwrap_or_default()),
            pod_mtu: pod_end.mtu,
            was_live: true,
        }))
    }
}

/// A ledger that was rebuilt before the pod had its addresses has only the link's marks to go by, and
/// those lack the prefix lengths.
fn restore_record(store: &LinkGuard, ours: &Attachment) -> Result<()> {
    let is_guessed = |ledger: &Ledger| {
        let known = ledger.find(&ours.id);
        known.is_some_and(|it| it.ips().eq(ours.ips()) && it.addresses != ours.addresses)
    };
    if store.read().is_ok_and(|ledger| is_guessed(&ledger))
        && let Some(mut ledger) = store.begin().ok().filter(|ledger| is_guessed(ledger))
    {
        ledger.replace(ours, ours.clone());
        ledger.commit()?;
    }
    Ok(())
}

/// Whether the message that created the link has set this already.
fn came_with(link: &Link, object: &Object) -> bool {
    match object {
        Object::Link(_, LinkSetting::Hairpin(_)) => false,
        Object::Link(_, setting) => setting.holds_for(link),
        _ => false,
    }
}

fn choose_mtu(
    configured: Option<u32>,
    of_nic: Option<u32>,
    is_bridged: bool,
    has_ipv6: bool,
) -> Result<u32, azcni_config::Error> {
    let mtu = configured.or(of_nic).unwrap_or(ETHERNET_MTU);
    let remedy = match of_nic {
        // A bridge drops a frame that is too large for the NIC, and tells nobody.
        Some(most) if is_bridged && mtu > most => {
            format!("the NIC's is {most}, so use at most that")
        }
        _ if has_ipv6 && mtu < MIN_IPV6_MTU => format!("IPv6 needs at least {MIN_IPV6_MTU}"),
        _ => return Ok(mtu),
    };
    Err(azcni_config::Error::unsuitable("mtu", mtu, &remedy))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mtu_follows_the_nic_and_only_a_routed_pod_may_exceed_it() {
        assert_eq!(choose_mtu(None, Some(3900), true, false).ok(), Some(3900));
        assert_eq!(choose_mtu(Some(9000), Some(1500), false, false).ok(), Some(9000));
        assert!(choose_mtu(Some(9000), Some(1500), true, false).is_err());
        assert!(choose_mtu(Some(1279), None, false, true).is_err());
    }
}
