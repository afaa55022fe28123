//! The chains and sets that profiles are made of. Each stays in the table for as long as one uses it.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::Hash,
    net::IpAddr,
    sync::Arc,
};

use azcni_kernel::nft::{Change, Contents, Edit, Entry, Rule, Set};

use super::{base::push, local::Local, name::name_for, pod_set::PodSet};
use crate::Cluster;

/// A chain or a set takes about as much memory as this many elements.
const EMPTY_SIZE: usize = 10;

pub enum Part {
    Chain(Vec<Rule>),
    /// A set of prefixes, or a map of port ranges.
    Ranges(Set, Vec<Entry>),
    Pods(PodSet),
}

/// A part's name. The part is kept until the last clone of this has been dropped.
pub type Handle = Arc<str>;

#[derive(Default)]
pub struct Parts {
    /// Sets these sets apart from those that the table had before, whose elements are not known.
    epoch: u32,
    /// Each with its size.
    installed: BTreeMap<Handle, (Installed, usize)>,
    /// Those that no edit has added yet, each after those that it refers to.
    new: Vec<(Handle, Part)>,
    /// Apart from the others, since every change of a pod goes through them.
    pod_sets: BTreeMap<String, PodSet>,
}

/// What it takes to delete a part.
enum Installed {
    Chain,
    Set,
    Map,
    Pods,
}

impl Parts {
    pub fn new(epoch: u32) -> Self {
        Self { epoch, ..Self::default() }
    }

    pub fn set_name(&self, kind: &str, content: &impl Hash) -> String {
        name_for(kind, &(self.epoch, content))
    }

    /// Returns the part with its size. `make` is called only if there is no part of this name.
    pub fn get_or_add(&mut self, name: &str, make: impl FnOnce() -> Part) -> (Handle, usize) {
        if let Some((handle, (_, size))) = self.installed.get_key_value(name) {
            return (handle.clone(), *size);
        }
        let (handle, part) = (Handle::from(name), make());
        let (kind, elements) = match &part {
            Part::Chain(rules) => (Installed::Chain, rules.len()),
            Part::Ranges(Set { value: None, .. }, entries) => (Installed::Set, entries.len()),
            Part::Ranges(_, entries) => (Installed::Map, entries.len()),
            Part::Pods(pods) => (Installed::Pods, pods.size()),
        };
        self.installed.insert(handle.clone(), (kind, EMPTY_SIZE + elements));
        self.new.push((handle.clone(), part));
        (handle, EMPTY_SIZE + elements)
    }

    /// Forgets the parts that were made for a profile which was then given up.
    pub fn discard_unused(&mut self) {
        // These two lists have a handle each.
        for (name, _) in self.new.extract_if(.., |(name, _)| Arc::strong_count(name) == 2) {
            self.installed.remove(&name);
        }
    }

    pub fn pod_sets(&mut self) -> impl Iterator<Item = &mut PodSet> {
        self.pod_sets.values_mut()
    }

    /// Brings the sets of pods up to date, and adds the new parts.
    pub fn update(
        &mut self,
        cluster: &Cluster,
        local: &Local,
        changed: &BTreeSet<IpAddr>,
        change: &mut Change,
    ) {
        let edits = &mut change.additions;
        for (name, part) in self.new.drain(..) {
            let name = name.to_string();
            match part {
                Part::Chain(rules) => {
                    edits.extend([Edit::AddChain(name.clone(), None), Edit::AddRules(name, rules)])
                }
                Part::Ranges(set, entries) => {
                    edits.push(Edit::AddSet(set));
                    push(edits, Edit::AddEntries, &name, entries);
                }
                Part::Pods(pods) => {
                    pods.add(&name, edits);
                    self.pod_sets.insert(name, pods);
                }
            }
        }
        let holders = changed.iter().map(|&it| (it, local.holder(cluster, it).map(|pod| &**pod)));
        let holders: Vec<_> = holders.collect();
        for (name, pods) in &mut self.pod_sets {
            pods.update(name, cluster, local, &holders, &mut change.switch);
        }
    }

    pub fn take_unused(&mut self) -> Contents {
        let mut unused = Contents::default();
        for (name, (kind, _)) in
            self.installed.extract_if(.., |name, _| Arc::strong_count(name) == 1)
        {
            let name = name.to_string();
            match kind {
                Installed::Chain => unused.chains.extend([name]),
                Installed::Set => unused.sets.extend([name]),
                Installed::Map => unused.maps.extend([name]),
                Installed::Pods => {
                    let twins =
                        self.pod_sets.remove(&name).into_iter().flat_map(|it| it.sets(&name));
                    unused.sets.extend(twins.map(|set| set.name));
                }
            }
        }
        unused
    }
}
