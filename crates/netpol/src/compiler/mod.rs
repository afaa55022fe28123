//! Turns the cluster and the node's links into nftables edits, and each later change into a few more.
//!
//! Only a connection's first packet is judged. The fixed chains of `base.rs` look its link up in a
//! verdict map, which leads to the pod's *profile* (`profile.rs`): a chain that finds the port among
//! a few rules or in another map, and the peer in a few sets. So its cost does not grow with the policies.
//!
//! Those chains and sets are *parts* (`parts.rs`). A part is named by a digest of what it means, so
//! pods share it, and it is added or deleted but never changed. Only the addresses in a set of pods
//! change (`pod_set.rs`). A node has just the parts that its own pods use. They go in when a pod is
//! scheduled, which leaves a few elements to add while its ADD waits.

mod base;
mod budget;
mod local;
mod name;
mod parts;
mod pod_set;
mod profile;
mod ranges;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    mem,
    net::IpAddr,
    sync::Arc,
};

use azcni_kernel::nft::{Change, Contents, Edit, Verdict};

use self::{base::LinkVerdicts, local::Local, parts::Parts, profile::Profiles};
pub use self::{
    base::{DropChain, DropLog, DroppedFlow, TABLE},
    local::Sandbox,
};
use crate::{Cluster, Direction, Labels, Metadata, Namespace, NetworkPolicy, Pod, cluster};

#[derive(Clone, Debug)]
pub struct Settings {
    pub node: String,
    /// A link of this group is closed until the compiler knows its pod.
    pub link_group: u32,
    pub log_drops: bool,
}

/// Tell it of changes, and then ask for [`Self::change`].
pub struct Compiler {
    settings: Settings,
    cluster: Cluster,
    local: Local,
    profiles: Profiles,
    /// Whether the profiles have sets for IPv6.
    has_ipv6: bool,
    // What the edits so far have put in the table.
    has_base: bool,
    parts: Parts,
    links: LinkVerdicts,
    // What has changed since.
    has_local_change: bool,
    changed_addresses: BTreeSet<IpAddr>,
}

impl Compiler {
    pub fn new(settings: Settings) -> Self {
        Self {
            local: Local::new(&settings.node),
            settings,
            cluster: Cluster::default(),
            profiles: Profiles::default(),
            has_ipv6: false,
            has_base: false,
            parts: Parts::default(),
            links: LinkVerdicts::default(),
            has_local_change: true,
            changed_addresses: BTreeSet::new(),
        }
    }

    /// Replaces what was `found` in the table, or with `None` the table itself. `epoch` must differ
    /// from the one with which `found` was made.
    pub fn replacement(&mut self, found: Option<Contents>, epoch: u32) -> Change {
        (self.profiles, self.links) = Default::default();
        (self.parts, self.has_base, self.has_local_change) = (Parts::new(epoch), true, true);
        let mut change = Change::default();
        change.additions.extend(found.is_none().then_some(Edit::Clear));
        base::add(&self.settings, &mut change);
        self.compile(&mut change);
        change.replace(found.unwrap_or_default());
        change
    }

    /// Brings the table up to date. If it fails, a [`Self::replacement`] is due. So is one if this is
    /// `None`, since there has been none yet or a set has outgrown its size.
    pub fn change(&mut self) -> Option<Change> {
        let mut change = self.has_base.then(Change::default)?;
        self.compile(&mut change);
        self.has_base = !self.parts.pod_sets().any(|set| set.is_outgrown());
        self.has_base.then_some(change)
    }

    fn compile(&mut self, change: &mut Change) {
        let mut links = None;
        if mem::take(&mut self.has_local_change) {
            self.changed_addresses.extend(self.local.match_pods());
            links = Some(self.compile_profiles());
            change.unused = self.parts.take_unused();
        }
        let changed = mem::take(&mut self.changed_addresses);
        self.parts.update(&self.cluster, &self.local, &changed, change);
        if let Some(links) = links {
            self.links.change_to(links, &mut change.switch);
        }
    }

    fn compile_profiles(&mut self) -> LinkVerdicts {
        let Self { cluster, local, profiles, parts, settings, has_ipv6, .. } = self;
        if mem::replace(has_ipv6, local.has_ipv6()) != *has_ipv6 {
            *profiles = Profiles::default();
        }
        let families: &[_] = if *has_ipv6 { &[false, true] } else { &[false] };
        profiles.compile(cluster, local, parts, settings.log_drops, families);
        let verdicts = local.known_links().filter_map(|(index, pod)| match pod {
            Some(pod) => Some((index, profiles.verdicts(pod)?)),
            None => Some((index, [Verdict::Accept, Verdict::Accept])),
        });
        LinkVerdicts(verdicts.collect())
    }

    /// `None` removes the link with this index.
    pub fn set_link(&mut self, index: u32, sandbox: Option<Sandbox>) {
        self.has_local_change |= self.local.set_link(index, sandbox);
    }

    pub fn set_pod(&mut self, mut pod: Pod) {
        let Metadata { namespace, name, .. } = &pod.metadata;
        if let Some(old) = self.cluster.pod(namespace, name) {
            // Most updates are of a status that policy does not read.
            let version = old.metadata.resource_version.clone();
            let version = mem::replace(&mut pod.metadata.resource_version, version);
            if pod == **old {
                return;
            }
            pod.metadata.resource_version = version;
        }
        let pod = Arc::new(pod);
        let old = self.cluster.insert_pod(pod.clone());
        self.note_pod(old, Some(pod));
    }

    pub fn remove_pod(&mut self, Metadata { namespace, name, uid, .. }: &Metadata) {
        if self.cluster.pod(namespace, name).is_some_and(|pod| pod.metadata.uid == *uid) {
            let old = self.cluster.remove_pod(namespace, name);
            self.note_pod(old, None);
        }
    }

    fn note_pod(&mut self, old: Option<Arc<Pod>>, new: Option<Arc<Pod>>) {
        if self.has_base {
            self.changed_addresses.extend(old.iter().chain(&new).flat_map(|it| &it.addresses));
        }
        self.has_local_change |= self.local.replace_pod(old, new);
    }

    pub fn set_policy(&mut self, policy: NetworkPolicy) {
        let Metadata { namespace, name, .. } = &policy.metadata;
        let old = cluster::remove(&mut self.cluster.policies, namespace, name);
        if old.as_ref() != Some(&policy) {
            for changed in old.iter().chain([&policy]) {
                self.has_local_change |= self.profiles.forget_selected_by(changed);
            }
        }
        self.cluster.insert_policy(policy);
    }

    pub fn remove_policy(&mut self, Metadata { namespace, name, .. }: &Metadata) {
        if let Some(old) = cluster::remove(&mut self.cluster.policies, namespace, name) {
            self.has_local_change |= self.profiles.forget_selected_by(&old);
        }
    }

    /// `None` removes the namespace.
    pub fn set_namespace(&mut self, name: &str, labels: Option<Labels>) {
        if self.cluster.namespaces.get(name) == labels.as_ref() {
            return;
        }
        let sets = self.parts.pod_sets();
        let before: Vec<_> = sets.map(|set| set.namespace_matches(&self.cluster, name)).collect();
        match labels {
            Some(labels) => self.cluster.namespaces.insert(name.into(), labels),
            None => self.cluster.namespaces.remove(name),
        };
        for (set, before) in self.parts.pod_sets().zip(before) {
            set.is_stale |= set.namespace_matches(&self.cluster, name) != before;
        }
    }

    /// These are all that there are. Those that have not changed cost no edit.
    pub fn replace_pods(&mut self, pods: Vec<Pod>) {
        let known = self.cluster.pods.values().flat_map(BTreeMap::values).map(|it| &it.metadata);
        let gone = missing(known, pods.iter().map(|it| &it.metadata));
        gone.iter().for_each(|it| self.remove_pod(it));
        pods.into_iter().for_each(|pod| self.set_pod(pod));
    }

    pub fn replace_policies(&mut self, policies: Vec<NetworkPolicy>) {
        let known = self.cluster.policies.values().flat_map(BTreeMap::values);
        let gone = missing(known.map(|it| &it.metadata), policies.iter().map(|it| &it.metadata));
        gone.iter().for_each(|it| self.remove_policy(it));
        policies.into_iter().for_each(|policy| self.set_policy(policy));
    }

    pub fn replace_namespaces(&mut self, namespaces: Vec<Namespace>) {
        let mut all: HashMap<_, _> =
            self.cluster.namespaces.keys().map(|name| (name.clone(), None)).collect();
        all.extend(namespaces.into_iter().map(|it| (it.metadata.name, Some(it.metadata.labels))));
        all.into_iter().for_each(|(name, labels)| self.set_namespace(&name, labels));
    }
}

/// What the shell reports. Each answer is as of the last [`Compiler::change`].
impl Compiler {
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// The pods that are bound to this node.
    pub fn scheduled_pods(&self) -> impl Iterator<Item = &Pod> {
        self.local.scheduled()
    }

    /// The policies that cannot be compiled and that select a pod of this node, each with the cause.
    pub fn invalid_policies(&self) -> impl Iterator<Item = (&NetworkPolicy, &str)> {
        let too_large: HashSet<_> = self.profiles.too_large().collect();
        let all = self.cluster.policies.values().flat_map(BTreeMap::values);
        all.filter_map(move |it| match &it.error {
            Some(error) => self.local.pods().any(|pod| it.selects(pod)).then_some((it, &**error)),
            None => too_large
                .contains(&(&*it.metadata.namespace, &*it.metadata.name))
                .then_some((it, budget::EXCEEDED)),
        })
    }

    /// The links that are closed, since the cluster does not have the pod that they name.
    pub fn unknown_links(&self) -> impl Iterator<Item = (u32, &Sandbox)> {
        self.local.unknown_links()
    }

    /// How many links lead to a pod that is isolated in this direction.
    pub fn isolated_links(&self, direction: Direction) -> usize {
        let verdicts = self.links.0.values().filter_map(|both| both.get(direction as usize));
        verdicts.filter(|verdict| **verdict != Verdict::Accept).count()
    }

    /// The chains that count dropped packets.
    pub fn drop_chains(&self) -> impl Iterator<Item = DropChain> {
        let unknown = Direction::BOTH.map(|direction| DropChain::new(direction, ""));
        unknown.into_iter().chain(self.profiles.drop_chains())
    }

    /// `namespace/name` of the pod that has the address.
    pub fn name_at(&self, address: IpAddr) -> Option<String> {
        match self.local.sandbox_at(address) {
            Some(sandbox) => sandbox.pod.clone(),
            None => self.cluster.holder(address).map(|pod| pod.metadata.key()),
        }
    }
}

/// Those of `known` whose names are not among `listed`.
fn missing<'a>(
    known: impl Iterator<Item = &'a Metadata>,
    listed: impl Iterator<Item = &'a Metadata>,
) -> Vec<Metadata> {
    let listed: HashSet<_> = listed.map(|it| (&it.namespace, &it.name)).collect();
    known.filter(|it| !listed.contains(&(&it.namespace, &it.name))).cloned().collect()
}
