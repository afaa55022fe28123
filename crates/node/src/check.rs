//! CHECK: is the attachment still as ADD left it?
//!
//! It compares the ledger's addresses with the runtime's `prevResult` and with the host's own, and
//! then the plan with the kernel: the node's shared objects, the pod's host side, and its own
//! namespace. That comparison is `azcni_datapath::compare`, which ADD and repair use too.

use azcni_datapath::{
    compare::{Comparison, Difference, Fix, planned_tables},
    host_link,
    plan::{Plan, Pod},
};
use azcni_ipam::{Mac, Refusal};
use azcni_kernel::{FORWARDING, Namespace, Object, Sandbox};
use azcni_ledger::{
    AttachmentId, Ledger, TIMEOUT,
    lock_order::{BeforeLinkName, LinkGuard},
};
use ipnetwork::IpNetwork;

use crate::{Error, Result};

/// What the whole chain of plugins reported for the interface.
pub struct PrevResult {
    pub addresses: Vec<IpNetwork>,
    pub destinations: Vec<IpNetwork>,
}

pub struct Check<'a> {
    pub host: &'a Namespace,
    /// `None` when azcni runs as another plugin's IPAM. The link is then that plugin's to check.
    pub sandbox: Option<&'a Sandbox>,
    pub previous: Option<PrevResult>,
    /// Whether the pod must have its rules in the policy engine's table.
    pub network_policy: bool,
}

impl Check<'_> {
    /// Returns the attachment's addresses if nothing differs.
    pub fn run(
        &self,
        store: &BeforeLinkName,
        ledger: &Ledger,
        id: &AttachmentId,
    ) -> Result<Vec<IpNetwork>> {
        let attachment = ledger.find(id).ok_or_else(|| Error::Unknown(id.clone()))?;
        let mut differences = Vec::new();
        for address in attachment.ipv4() {
            if self.host.link_with_address(address)?.is_some() {
                differences.push(Refusal::OnHost(address).to_string());
            }
        }
        if let Some(PrevResult { addresses, .. }) = &self.previous {
            for address in attachment.ips().filter(|&ip| addresses.iter().all(|it| it.ip() != ip)) {
                differences
                    .push(format!("its address is {address}, which prevResult does not list"));
            }
        }
        if let (Some(pod), Some(sandbox)) = (Pod::of(attachment), self.sandbox) {
            let store = store.lock_link_name(attachment, TIMEOUT)?;
            differences.extend(self.compare(&store, ledger, pod, sandbox)?);
        }
        if !differences.is_empty() {
            return Err(Error::Differs { id: id.clone(), differences });
        }
        Ok(attachment.addresses.clone())
    }

    fn compare(
        &self,
        store: &LinkGuard,
        ledger: &Ledger,
        pod: Pod,
        sandbox: &Sandbox,
    ) -> Result<Vec<String>> {
        let Some(link) = host_link::find(self.host, pod)? else {
            return Ok(vec![format!("its host link {} is gone", pod.endpoint.link)]);
        };
        let ifname = &pod.id.ifname;
        let Some(pod_end) = host_link::pod_end(&link, sandbox, ifname)? else {
            let name = link.name;
            return Ok(vec![format!("the pod has no interface {ifname} that leads to {name}")]);
        };
        let plan = &Plan::new(self.host, ledger)?;
        let mut comparison = Comparison::new(self.host, plan);
        if plan.knows_every_pods_network() {
            comparison.differences = self.confirmed_on_node(store, plan)?;
            comparison.elements(pod, &link, plan.elements(pod, link.index).forbidden)?;
        } else {
            // The settings were lost, so the rest of what the node should have is not known.
            comparison.require(&[Object::Sysctl(FORWARDING.into(), "1")], None)?;
        }
        comparison.host_side(pod, &link)?;
        let (mac, previous) = (pod_end.mac.map(Mac), self.previous.as_ref());
        comparison.pod_side(pod, &link, &|object| {
            Ok(is_changed_by_later_plugin(object, pod, mac, previous) || sandbox.has(object)?)
        })?;
        let mut differences: Vec<_> =
            comparison.differences.into_iter().map(|(difference, _)| difference.what).collect();
        // A bridged pod that was adopted from v1 is beyond the engine's reach.
        if self.network_policy && !pod.endpoint.bridged && !self.host.policy_admits(link.index)? {
            differences.push("azcni-policy has no rules in force for it".into());
        }
        Ok(differences)
    }

    /// What the node lacks, leaving aside a NIC that only a failed or unfinished ADD has asked for.
    fn confirmed_on_node(&self, store: &LinkGuard, plan: &Plan) -> Result<Vec<(Difference, Fix)>> {
        if self.on_node(plan)?.is_empty() {
            return Ok(Vec::new());
        }
        // Lets a set-up that is under way finish.
        let store = store.lock_datapath()?;
        let latest = store.read_or(plan.ledger);
        let mut plan = Plan::new(self.host, &latest)?;
        let differences = self.on_node(&plan)?;
        let newest = plan.uplinks.iter().skip(1).next_back().map(|uplink| uplink.mac);
        if newest.is_none() || differences.is_empty() {
            return Ok(differences);
        }
        for pod in plan.pods().filter(|pod| pod.endpoint.nic == newest) {
            if host_link::find(self.host, pod)?.is_some() {
                return Ok(differences);
            }
        }
        plan.uplinks.pop();
        Ok(if self.on_node(&plan)?.is_empty() { Vec::new() } else { differences })
    }

    fn on_node(&self, plan: &Plan) -> Result<Vec<(Difference, Fix)>> {
        let mut comparison = Comparison::new(self.host, plan);
        comparison.node()?;
        comparison.tables(planned_tables(self.host, plan)?)?;
        Ok(comparison.differences)
    }
}

fn is_changed_by_later_plugin(
    object: &Object,
    pod: Pod,
    mac: Option<Mac>,
    previous: Option<&PrevResult>,
) -> bool {
    match object {
        // The kernel drops even permanent entries when a link's MAC changes.
        Object::Neighbour(_) => !pod.endpoint.bridged && mac != Some(pod.mac()),
        // A plugin that removes a route takes it out of the result too.
        Object::Route(route) if route.gateway.is_some() && route.table.is_none() => {
            previous.is_some_and(|previous| !previous.destinations.contains(&route.destination))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use azcni_ledger::{Attachment, Endpoint};

    use super::*;

    #[test]
    fn a_later_plugin_may_change_the_mac_and_remove_the_routes_that_it_reports_removed() {
        let addresses = vec!["10.0.0.5/24".parse().unwrap()];
        let attachment = Attachment { addresses, ..Attachment::default() };
        let pod = Pod { attachment: &attachment, endpoint: &Endpoint::default() };
        let excused = |mac, previous| {
            let mut objects = pod.pod_side(2);
            objects.retain(|object| is_changed_by_later_plugin(object, pod, Some(mac), previous));
            objects.iter().map(Object::to_string).collect::<Vec<_>>()
        };
        let no_routes = PrevResult { addresses: Vec::new(), destinations: Vec::new() };
        assert!(excused(pod.mac(), None).is_empty());
        assert_eq!(excused(Mac([2; 6]), None), ["neighbour 169.254.1.1 at aa:aa:aa:aa:aa:aa"]);
        assert_eq!(excused(pod.mac(), Some(&no_routes)), ["route 0.0.0.0/0 via 169.254.1.1"]);
    }
}
