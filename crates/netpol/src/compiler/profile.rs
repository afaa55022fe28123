//! Compiles all that the policies allow one pod in one direction into a chain.
//!
//! The chain tries the peers that are allowed on every port, then egress's named ports, then port
//! ranges, each of which has a chain of peers, and drops what is left.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, hash_map},
    hash::{Hash, Hasher},
    mem,
    net::IpAddr,
    sync::Arc,
};

use azcni_kernel::nft::{self, DataType, Entry, Field, Set, Statement::*, Verdict};
use itertools::Itertools;

use super::{
    base::{DropChain, address_type, is_protocol, peer_field, rule, set},
    budget::{Budget, Exceeded},
    local::Local,
    name::name_for,
    parts::{Handle, Part, Parts},
    pod_set::{Families, PodSet, twin_name},
    ranges,
};
use crate::{
    Cluster, Direction, Labels, NamedPort, NetworkPolicy, Pod, Protocol,
    policy::{Peer, Port, Rule},
};

/// Up to this many selectors have a set each, which other profiles are likely to share. More are
/// merged, which takes more memory but keeps a packet's lookups few.
const MAX_SEPARATE_SETS: usize = 8;
/// Up to this many port ranges of a protocol have a rule each, and more have a map. The kernel finds
/// a set by going through all of them, so each one slows every transaction.
const MAX_PORT_RULES: usize = 6;

/// The profiles of the node's pods, in the order of [`Direction::BOTH`].
#[derive(Default)]
pub struct Profiles(HashMap<Identity, [Arc<Profile>; 2]>);

/// A pod, compared by only what its profiles depend on.
struct Identity(Arc<Pod>);

struct Profile {
    verdict: Verdict,
    drop_chain: Option<DropChain>,
    /// Each with its size.
    parts: Vec<(Handle, usize)>,
    /// If its policies were too large, so that it allows nothing: the name of the largest.
    too_large: Option<Box<str>>,
}

impl Identity {
    fn key(&self) -> (&str, &Labels, &[NamedPort]) {
        (&self.0.metadata.namespace, &self.0.metadata.labels, &self.0.ports)
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Identity {}

impl Hash for Identity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl Profiles {
    /// Leaves the profiles of just the node's pods, and compiles those that are missing.
    pub fn compile(
        &mut self,
        cluster: &Cluster,
        local: &Local,
        parts: &mut Parts,
        log_drops: bool,
        families: Families,
    ) {
        let (mut old, mut missing) = (mem::take(&mut self.0), Vec::new());
        for pod in local.pods() {
            let identity = Identity(pod.clone());
            match old.remove(&identity) {
                Some(profiles) => drop(self.0.insert(identity, profiles)),
                None if self.0.contains_key(&identity) => {}
                None => missing.push(pod),
            }
        }
        // A StatefulSet's pods differ in their labels, but mostly not in their policies.
        let (mut by_policies, mut budgets) = (HashMap::new(), HashMap::new());
        for pod in missing {
            let namespace = &pod.metadata.namespace;
            let budget = budgets.entry(namespace).or_insert_with(|| {
                let kept = self.0.iter().filter(|(it, _)| it.0.metadata.namespace == *namespace);
                let used = kept.flat_map(|(_, both)| both).flat_map(|it| &it.parts);
                Budget::new(cluster.pod_count(), used)
            });
            let compile = |direction| {
                let policies = cluster.policies_in(namespace);
                let (names, rules): (Vec<_>, Vec<_>) = policies
                    .filter_map(|it| Some((&*it.metadata.name, it.rules_for(pod, direction)?)))
                    .unzip();
                let entry = by_policies.entry((direction, namespace, names, &pod.ports));
                let (used, paid) = Default::default();
                let builder = Builder {
                    direction,
                    log_drops,
                    families,
                    cluster,
                    local,
                    parts,
                    budget,
                    used,
                    paid,
                };
                entry
                    .or_insert_with_key(|key| Arc::new(builder.profile(pod, &key.2, &rules)))
                    .clone()
            };
            self.0.entry(Identity(pod.clone())).or_insert_with(|| Direction::BOTH.map(compile));
        }
    }

    /// The namespace and name of each policy that has made a profile too large.
    pub fn too_large(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().flat_map(|(Identity(pod), both)| {
            both.iter().filter_map(|it| Some((&*pod.metadata.namespace, it.too_large.as_deref()?)))
        })
    }

    /// Returns whether there were any.
    pub fn forget_selected_by(&mut self, policy: &NetworkPolicy) -> bool {
        self.0.extract_if(|Identity(pod), _| policy.selects(pod)).count() > 0
    }

    pub fn verdicts(&self, pod: &Arc<Pod>) -> Option<[Verdict; 2]> {
        Some(self.0.get(&Identity(pod.clone()))?.each_ref().map(|it| it.verdict.clone()))
    }

    pub fn drop_chains(&self) -> impl Iterator<Item = DropChain> {
        self.0.values().flatten().filter_map(|it| it.drop_chain.as_ref()).unique().cloned()
    }
}

struct Builder<'a> {
    direction: Direction,
    log_drops: bool,
    families: Families,
    cluster: &'a Cluster,
    local: &'a Local,
    parts: &'a mut Parts,
    budget: &'a mut Budget,
    used: Vec<(Handle, usize)>,
    /// Those of them that no other pod of the namespace has.
    paid: Vec<(Handle, usize)>,
}

type Peers<'a> = BTreeSet<&'a Peer>;

impl Builder<'_> {
    /// `policies` has the rules of each policy that isolates the pod, in the order of `names`.
    fn profile(mut self, pod: &Pod, names: &[&str], policies: &[&[Rule]]) -> Profile {
        let rules: Vec<_> = policies.iter().copied().flatten().collect();
        let allows_all =
            |it: &&Rule| it.peers.contains(&Peer::Any) && it.ports.contains(&Port::Any);
        if policies.is_empty() || rules.iter().any(allows_all) {
            let (verdict, parts) = (Verdict::Accept, Vec::new());
            return Profile { verdict, drop_chain: None, parts, too_large: None };
        }
        let drop = DropChain::new(self.direction, &pod.metadata.namespace);
        let make = || Part::Chain(drop.rules(self.log_drops));
        let dropping = self.parts.get_or_add(&drop.name(), make);
        let built = self.allowing_rules(pod, &rules).and_then(|mut chain| {
            chain.push(rule("nothing allows it", [Jump(drop.name())]));
            self.chain(&self.direction.to_string(), chain)
        });
        let (verdict, too_large) = match built {
            Ok(verdict) => (verdict, None),
            Err(Exceeded) => {
                self.used.clear();
                self.paid.drain(..).for_each(|(part, size)| self.budget.refund(&part, size));
                self.parts.discard_unused();
                let size = |rules: &[Rule]| -> usize {
                    rules.iter().map(|it| it.peers.len() + it.ports.len()).sum()
                };
                let largest = names.iter().zip(policies).max_by_key(|(_, rules)| size(rules));
                (Verdict::Jump(drop.name()), largest.map(|(&name, _)| name.into()))
            }
        };
        self.used.push(dropping);
        Profile { verdict, drop_chain: Some(drop), parts: self.used, too_large }
    }

    fn allowing_rules(&mut self, pod: &Pod, rules: &[&Rule]) -> Result<Vec<nft::Rule>, Exceeded> {
        let mut on_any_port = Peers::new();
        let mut on_named = BTreeMap::<_, Peers>::new();
        let mut on_ranges = BTreeMap::<_, Vec<_>>::new();
        for (nth, Rule { peers, ports }) in rules.iter().enumerate() {
            for port in ports {
                self.budget.step(if let Port::Range(..) = port { 1 } else { peers.len() })?;
                match port {
                    Port::Any => on_any_port.extend(peers),
                    &Port::Range(protocol, first, last) => {
                        on_ranges.entry(protocol).or_default().push((first, last, nth))
                    }
                    Port::Named(protocol, name) if self.direction == Direction::Egress => {
                        on_named.entry((*protocol, &**name)).or_default().extend(peers)
                    }
                    Port::Named(protocol, name) => {
                        for number in pod.ports_named(name, *protocol) {
                            on_ranges.entry(*protocol).or_default().push((number, number, nth));
                        }
                    }
                }
            }
        }
        let mut chain = self.peer_rules(&on_any_port)?;
        for (port, peers) in on_named {
            chain.extend(self.pod_rules(peers.into_iter().collect(), Some(port))?);
        }
        for (protocol, ranges) in on_ranges {
            chain.extend(self.port_rules(protocol, &ranges, rules)?);
        }
        Ok(chain)
    }

    fn port_rules(
        &mut self,
        protocol: Protocol,
        ranges: &[(u16, u16, usize)],
        rules: &[&Rule],
    ) -> Result<Vec<nft::Rule>, Exceeded> {
        let (mut verdicts, mut pieces) = (HashMap::new(), Vec::new());
        for (first, last, covering) in ranges::ports(ranges) {
            self.budget.step(covering.len())?;
            let verdict = match verdicts.entry(covering) {
                hash_map::Entry::Occupied(known) => known.into_mut(),
                hash_map::Entry::Vacant(new) => {
                    let covering = new.key().iter().filter_map(|&nth| rules.get(nth));
                    let verdict =
                        self.peers_verdict(covering.flat_map(|rule| &rule.peers).collect())?;
                    new.insert(verdict)
                }
            };
            pieces.push((first.into(), last.into(), verdict.clone()));
        }
        if pieces.len() > MAX_PORT_RULES {
            let entry =
                |(key, last, verdict)| Entry { key, last: Some(last), verdict: Some(verdict) };
            let entries = pieces.into_iter().map(entry).collect();
            let map = self.ranges("ports", DataType::Port, Some(DataType::Verdict), entries)?;
            let by_port = Dispatch(Field::Port, map);
            return Ok(vec![rule("peers by port", [is_protocol(protocol), by_port])]);
        }
        let try_piece = |(first, last, verdict)| {
            let then = if let Verdict::Jump(peers) = verdict { Jump(peers) } else { Accept };
            rule("peers by port", [is_protocol(protocol), Between(Field::Port, first, last), then])
        };
        Ok(pieces.into_iter().map(try_piece).collect())
    }

    fn peers_verdict(&mut self, peers: Vec<&Peer>) -> Result<Verdict, Exceeded> {
        self.budget.step(peers.iter().map(|peer| peer.size()).sum())?;
        if peers.contains(&&Peer::Any) {
            return Ok(Verdict::Accept);
        }
        let chain = self.peer_rules(&peers.into_iter().collect())?;
        self.chain("peers", chain)
    }

    /// They accept a packet whose peer is one of these, none of which is [`Peer::Any`].
    fn peer_rules(&mut self, peers: &Peers) -> Result<Vec<nft::Rule>, Exceeded> {
        let selectors = peers.iter().copied().filter(|peer| matches!(peer, Peer::Pods(..)));
        let mut rules = self.pod_rules(selectors.collect(), None)?;
        for is_ipv6 in [false, true] {
            let entry = |(first, last): (IpAddr, IpAddr)| Entry {
                key: first.into(),
                last: Some(last.into()),
                verdict: None,
            };
            let blocks = ranges::addresses(peers.iter().copied(), is_ipv6);
            if !blocks.is_empty() {
                let entries = blocks.into_iter().map(entry).collect();
                let name = self.ranges("blocks", address_type(is_ipv6), None, entries)?;
                let is_peer = In(vec![peer_field(self.direction, is_ipv6)], name);
                rules.push(rule("an ipBlock", [is_peer, Accept]));
            }
        }
        Ok(rules)
    }

    fn pod_rules(
        &mut self,
        peers: Vec<&Peer>,
        port: Option<(Protocol, &str)>,
    ) -> Result<Vec<nft::Rule>, Exceeded> {
        let groups: Vec<Vec<_>> = if peers.len() <= MAX_SEPARATE_SETS {
            peers.into_iter().map(|peer| vec![peer]).collect()
        } else {
            // Whole namespaces are large, and tend to come from policies that many pods have.
            let is_wide = |peer: &&Peer| matches!(peer, Peer::Pods(_, pods) if pods.selects_all());
            <[_; 2]>::from(peers.into_iter().partition::<Vec<_>, _>(is_wide)).into()
        };
        let (mut rules, families, known) = (Vec::new(), self.families, (self.cluster, self.local));
        for group in groups.into_iter().filter(|group| !group.is_empty()) {
            let name = self.add(self.parts.set_name("pods", &(&group, port, families)), || {
                let port = port.map(|(protocol, name)| (protocol, name.into()));
                Part::Pods(PodSet::new(group.into_iter().cloned().collect(), port, families, known))
            })?;
            for &is_ipv6 in families {
                let mut key = vec![peer_field(self.direction, is_ipv6)];
                key.extend(port.map(|_| Field::Port));
                let protocol = port.map(|(protocol, _)| is_protocol(protocol));
                let is_peer = [In(key, twin_name(&name, is_ipv6)), Accept];
                rules.push(rule("selected pods", protocol.into_iter().chain(is_peer)));
            }
        }
        Ok(rules)
    }

    fn chain(&mut self, kind: &str, rules: Vec<nft::Rule>) -> Result<Verdict, Exceeded> {
        self.add(name_for(kind, &rules), || Part::Chain(rules)).map(Verdict::Jump)
    }

    fn ranges(
        &mut self,
        kind: &str,
        key: DataType,
        value: Option<DataType>,
        all: Vec<Entry>,
    ) -> Result<String, Exceeded> {
        let name = self.parts.set_name(kind, &all);
        let set = Set { value, is_interval: true, ..set(&name, &[key]) };
        self.add(name, || Part::Ranges(set, all))
    }

    fn add(&mut self, name: String, make: impl FnOnce() -> Part) -> Result<String, Exceeded> {
        let (part, size) = self.parts.get_or_add(&name, make);
        if self.budget.pay(&part, size)? {
            self.paid.push((part.clone(), size));
        }
        self.used.push((part, size));
        Ok(name)
    }
}
