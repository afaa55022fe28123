//! The ledger's contents, and the changes that keep them consistent.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
    ops::Not,
};

use azcni_ipam::{BootTime, Exclusions, Mac, Pool, Scope, UnknownFields, Usage};
use serde::{Deserialize, Serialize};

use crate::{
    AgentStatus, Attachment, AttachmentId, Attachments, Excluded, NetworkSettings, Refusals,
    attachment::ipv4,
};

pub(crate) const FORMAT: u64 = 1;
/// Eight times what a node with 1,100 pods needs.
pub(crate) const MAX_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    pub(crate) version: u64,
    pub(crate) boot_id: String,
    /// Before any other list or object, where `json.rs` looks for it.
    pub(crate) attachments: Attachments,
    pub pool: Pool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub foreign: Vec<Foreign>,
    #[serde(default)]
    pub networks: BTreeMap<String, NetworkSettings>,
    #[serde(default, skip_serializing_if = "Excluded::is_empty")]
    pub excluded: Excluded,
    /// How many commits have changed a lease. The history's reader finds its gaps by this.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) lease_changes: u64,
    /// The NICs that have carried a pod since boot, and so have been set up, earliest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uplinks: Vec<Mac>,
    #[serde(default, skip_serializing_if = "Refusals::is_empty")]
    pub refusals: Refusals,
    /// Set by a rebuild. The node must be scanned for unrecorded pods before the next lease.
    #[serde(default, rename = "settleDue", skip_serializing_if = "Not::not")]
    pub scan_due: bool,
    /// The last scan had no pool to compare with, so another is due once there is one.
    #[serde(default, rename = "settledWithoutPool", skip_serializing_if = "Not::not")]
    pub scanned_without_pool: bool,
    /// Whether there may be pods of an earlier plugin that have yet to be adopted.
    #[serde(default, rename = "takeOverDue", skip_serializing_if = "Not::not")]
    pub adoption_due: bool,
    /// For `azcni_migrate`: the last call of v1 that it has caught up with, in Unix microseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_v1_call: Option<u64>,
    /// Stale unless the agent's lock is held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentStatus>,
    #[serde(flatten)]
    pub(crate) unknown: UnknownFields,
}

/// An address seen in a namespace that no attachment accounts for, such as a pod of an earlier
/// plugin. It is not leased while it stays there.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq)]
pub struct Foreign {
    pub address: Ipv4Addr,
    pub nsid: i32,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("address {address} is in use by {holder}")]
pub struct AddressTaken {
    pub address: IpAddr,
    pub holder: String,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Foreign {
    pub fn new(address: Ipv4Addr, nsid: i32) -> Self {
        Self { address, nsid, unknown: UnknownFields::new() }
    }
}

impl Ledger {
    pub fn new(boot_id: String) -> Self {
        Self { version: FORMAT, boot_id, ..Self::default() }
    }

    pub fn attachments(&self) -> &Attachments {
        &self.attachments
    }

    pub fn find(&self, id: &AttachmentId) -> Option<&Attachment> {
        self.attachments.find(id)
    }

    /// Whether the node has been set up for pods since boot, and so has tables and rules of ours.
    pub fn has_had_pods(&self) -> bool {
        !self.uplinks.is_empty() || self.attachments.samples().any(|known| known.endpoint.is_some())
    }

    /// An agent that claims with the VM's identity, or through the controller, turns the guard on
    /// wherever the user has not chosen.
    pub fn set_agent(&mut self, status: AgentStatus) {
        for network in self.networks.values_mut().filter(|network| network.guard_is_unset) {
            network.block_metadata |= status.needs_guard();
        }
        self.agent = Some(status);
    }

    /// The networks whose pods nothing of ours keeps from IMDS.
    pub fn open_to_imds(&self) -> Vec<&str> {
        let open = self.networks.iter().filter(|(_, network)| !network.block_metadata);
        open.map(|(name, _)| name.as_str()).collect()
    }

    /// Whether `blockMetadata` would close any of those. It cannot reach another plugin's links.
    pub fn guard_would_help(&self) -> bool {
        self.networks.values().any(|network| !network.block_metadata && network.makes_links())
    }

    /// The IPv4 addresses that pods hold, whichever plugin set them up.
    pub fn pod_addresses(&self) -> BTreeSet<Ipv4Addr> {
        let leased = self.attachments.ips().filter_map(ipv4);
        leased.chain(self.foreign.iter().map(|foreign| foreign.address)).collect()
    }

    pub fn usage(&self, by_host: BTreeSet<Ipv4Addr>) -> Usage {
        self.usage_excluding(by_host, self.excluded.prefixes().collect())
    }

    /// A namespace that has an excluded address, and no attachment, is that address's other purpose.
    pub fn usage_excluding(&self, by_host: BTreeSet<Ipv4Addr>, excluded: Exclusions) -> Usage {
        let foreign = self.foreign.iter().map(|it| it.address).filter(|&it| !excluded.contains(it));
        let by_pods = self.attachments.ips().filter_map(ipv4).chain(foreign).collect();
        Usage::new(by_pods, by_host, excluded)
    }

    pub fn note_uplink(&mut self, nic: Mac) {
        if !self.uplinks.contains(&nic) {
            self.uplinks.push(nic);
        }
    }

    /// Records a network's settings, and forgets other networks that have no pod left. The nftables
    /// rules are shared by all networks, so theirs would otherwise go on affecting this one's pods.
    pub fn set_network(&mut self, name: &str, settings: NetworkSettings) {
        let needs_guard = self.agent.as_ref().is_some_and(AgentStatus::needs_guard);
        let known = self.networks.entry(name.into()).or_default();
        let mut settings = NetworkSettings { unknown: known.unknown.clone(), ..settings };
        settings.complete_guard(known, needs_guard);
        let is_news = std::mem::replace(known, settings.clone()) != settings;
        let has_pins = self.networks.values().any(|it| it.nic.is_some() || it.subnet.is_some());
        self.networks.retain(|other, theirs| {
            // Otherwise two networks that take turns would have the tables rewritten at each ADD.
            let is_worth_it = is_news || theirs.adds_rules_to(&settings);
            let has_pods = || self.attachments.samples().any(|pod| pod.id.network == *other);
            if other == name || !theirs.makes_links() || !is_worth_it || has_pods() {
                return true;
            }
            theirs.take_rules_of(&settings);
            // Where networks draw from different NICs, the agent must go on keeping addresses for each.
            has_pins
        });
    }

    /// Tells the agent which NICs a network draws from, before any pod has recorded its `settings`.
    pub fn note_scope(&mut self, name: &str, settings: Option<&NetworkSettings>, scope: Scope) {
        let is_primary_only = !scope.spills && scope.subnet.is_none();
        let primary = self.pool.primary_nic().map(|nic| nic.mac).filter(|_| is_primary_only);
        let first = || settings.cloned().unwrap_or_default();
        let network = self.networks.entry(name.into()).or_insert_with(first);
        network.nic = scope.nic.or(primary);
        network.subnet = scope.subnet;
    }

    /// The addresses that pods have from the NICs' subnets, whether or not a NIC still has them.
    pub fn leases(&self) -> BTreeSet<Ipv4Addr> {
        let subnets: Vec<_> = self.pool.nics.iter().flat_map(|nic| &nic.subnets).collect();
        let is_delegated = |it: &Attachment| it.endpoint.as_ref().is_some_and(|it| it.delegated);
        let from_pool = self.attachments.iter().filter(|known| !is_delegated(known));
        let is_in_a_subnet = |ip: &Ipv4Addr| subnets.iter().any(|it| it.prefix.contains(*ip));
        from_pool.flat_map(Attachment::ipv4).filter(is_in_a_subnet).collect()
    }

    /// Records `attachment`, in place of any earlier one with its ID.
    pub fn record(&mut self, attachment: Attachment, now: BootTime) -> Result<(), AddressTaken> {
        for address in attachment.ips() {
            let other = self.attachments.holding(address).find(|other| other.id != attachment.id);
            let is_foreign = self.foreign.iter().any(|foreign| foreign.address == address);
            let foreign = is_foreign.then_some("a pod of another plugin");
            if let Some(holder) = other.map(Attachment::holder).or(foreign) {
                return Err(AddressTaken { address, holder: holder.into() });
            }
        }
        if let Some(earlier) = self.find(&attachment.id).cloned() {
            self.end(&earlier, now);
        }
        self.refusals.recent.remove(attachment.holder());
        if let Some(nic) = attachment.endpoint.as_ref().and_then(|endpoint| endpoint.nic) {
            self.note_uplink(nic);
        }
        self.attachments.push(attachment);
        Ok(())
    }

    /// Puts a record of the same pod and addresses in the place of `known`.
    pub fn replace(&mut self, known: &Attachment, renamed: Attachment) {
        self.attachments.remove(&known.id);
        self.attachments.remove(&renamed.id);
        self.attachments.push(renamed);
    }

    /// Removes this very attachment. A newer one with the same ID, made since the caller looked, stays.
    pub fn end(&mut self, attachment: &Attachment, now: BootTime) {
        let known = self.find(&attachment.id).filter(|known| known.since == attachment.since);
        let Some(known) = known else { return };
        for address in known.ipv4().collect::<Vec<_>>() {
            self.pool.note_freed(address, now);
        }
        self.attachments.remove(&attachment.id);
    }

    pub fn end_foreign(&mut self, gone: &Foreign, now: BootTime) {
        self.foreign.retain(|foreign| foreign != gone);
        self.pool.note_freed(gone.address, now);
    }

    /// Enters what the kernel shows: the attachments `marked` on links, and the addresses `seen` in
    /// namespaces. The kernel overrules any record that contradicts it.
    pub fn merge_scan(&mut self, marked: Vec<Attachment>, seen: Vec<Foreign>, now: BootTime) {
        self.foreign.clear();
        for found in marked {
            let known = self.find(&found.id).filter(|known| known.endpoint.is_some());
            if known.is_some_and(|known| known.ips().eq(found.ips())) {
                continue;
            }
            let holders = found.ips().flat_map(|address| self.attachments.holding(address));
            for other in holders.map(|known| known.id.clone()).collect::<Vec<_>>() {
                self.attachments.remove(&other);
            }
            // Every other holder of its addresses is gone, so this cannot be refused.
            let _ = self.record(found, now);
        }
        let leased = self.pod_addresses();
        // An earlier plugin may have put a leased address on a second pod, which may outlive the first.
        let mut holders = BTreeMap::<_, BTreeSet<_>>::new();
        for Foreign { address, nsid, .. } in &seen {
            holders.entry(*address).or_default().insert(*nsid);
        }
        holders.retain(|address, holders| !leased.contains(address) || holders.len() > 1);
        self.foreign = seen.into_iter().filter(|it| holders.contains_key(&it.address)).collect();
    }
}
