//! A random cluster goes through random changes, and is checked after each few of them.

use std::collections::BTreeMap;

use itertools::iproduct;
use proptest::prelude::*;

use super::{kernel::*, random::*, *};
use crate::{Cluster, Labels, Metadata, Namespace, Protocol};

type Key = (&'static str, &'static str);

/// Hosts up to this one are the node's addresses, and the rest those of other nodes.
const LAST_LOCAL: u8 = 5;

/// The truth, and a compiler that is told of each change to it.
struct World {
    random: Random,
    serial: usize,
    pods: BTreeMap<Key, Pod>,
    policies: BTreeMap<Key, NetworkPolicy>,
    namespaces: BTreeMap<&'static str, Labels>,
    /// By the last part of the address.
    links: BTreeMap<u8, (u32, Key)>,
    node: Node,
}

impl World {
    fn new(seed: u64) -> Self {
        let (pods, policies, namespaces, links) = Default::default();
        let (random, node) = (Random(fastrand::Rng::with_seed(seed)), Node::new());
        Self { random, serial: 1, pods, policies, namespaces, links, node }
    }

    fn change(&mut self) {
        let key = (self.random.pick(&NAMESPACES), self.random.pick(&["a", "b", "c", "d"]));
        let compiler = &mut self.node.compiler;
        match self.random.0.u8(..12) {
            0..4 => self.replace_pod(key),
            4 => self.delete_pod(key),
            5 | 6 => {
                if let Some(pod) = self.pods.get_mut(&key) {
                    pod.metadata.labels = self.random.labels();
                    compiler.set_pod(pod.clone());
                }
            }
            7 | 8 => {
                self.policies.insert(key, self.random.policy(key));
                compiler.set_policy(self.policies[&key].clone());
            }
            9 => self
                .policies
                .remove(&key)
                .iter()
                .for_each(|it| compiler.remove_policy(&it.metadata)),
            10 => {
                self.namespaces.insert(key.0, self.random.labels());
                compiler.set_namespace(key.0, Some(self.namespaces[key.0].clone()));
            }
            _ => {
                self.namespaces.remove(key.0);
                compiler.set_namespace(key.0, None);
            }
        }
    }

    /// A remote pod may get an address that another still has.
    fn replace_pod(&mut self, key: Key) {
        self.delete_pod(key);
        self.serial += 1;
        let host = self.random.0.u8(..HOSTS);
        if let Some(&(_, holder)) = self.links.get(&host) {
            self.delete_pod(holder);
        }
        let node = if host <= LAST_LOCAL { NODE } else { "other" };
        self.pods.insert(key, self.random.pod(key, self.serial, node, host));
        self.node.compiler.set_pod(self.pods[&key].clone());
        if host <= LAST_LOCAL {
            self.links.insert(host, (self.serial as u32, key));
            self.node.compiler.set_link(self.serial as u32, Some(sandbox(&self.pods[&key])));
        }
    }

    fn delete_pod(&mut self, key: Key) {
        if let Some(pod) = self.pods.remove(&key) {
            self.node.compiler.remove_pod(&pod.metadata);
        }
        for (_, (index, _)) in self.links.extract_if(.., |_, (_, pod)| *pod == key) {
            self.node.compiler.set_link(index, None);
        }
    }

    fn namespace_objects(&self) -> Vec<Namespace> {
        let object = |(&name, labels): (&&str, &Labels)| Namespace {
            metadata: Metadata { name: name.into(), labels: labels.clone(), ..<_>::default() },
        };
        self.namespaces.iter().map(object).collect()
    }

    /// Gives the node everything at once, as a list does.
    fn list_to(&self, node: &mut Node, old_links: &[u32]) {
        node.compiler.replace_pods(self.pods.values().cloned().collect());
        node.compiler.replace_policies(self.policies.values().cloned().collect());
        node.compiler.replace_namespaces(self.namespace_objects());
        old_links.iter().for_each(|&index| node.compiler.set_link(index, None));
        for (index, key) in self.links.values() {
            node.compiler.set_link(*index, Some(sandbox(&self.pods[key])));
        }
        node.commit();
    }

    fn check_against_explain(&self) {
        let (pods, policies) = (self.pods.values().cloned(), self.policies.values().cloned());
        let cluster = Cluster::new(pods, self.namespace_objects(), policies);
        let link = |host| self.links.get(&host).map_or(NIC, |(index, _)| *index);
        let pairs =
            iproduct!(0..HOSTS, 0..HOSTS).filter(|&(from, to)| link(from).max(link(to)) > NIC);
        for ((from, to), family) in iproduct!(pairs, 0..2) {
            let [from, to] = [from, to].map(|host| (link(host), addresses(host)[family]));
            for (protocol, port) in iproduct!(Protocol::ALL, PORTS) {
                let why =
                    cluster.explain(cluster.end_at(from.1), cluster.end_at(to.1), protocol, port);
                // A node judges only for its own pods.
                let expected = (from.0 == NIC || why.egress.is_allowed())
                    && (to.0 == NIC || why.ingress.is_allowed());
                let packet = Packet { from, to, protocol: protocol as u8, port };
                assert_eq!(self.node.kernel.passes(packet), expected, "{packet:?} {why:?}");
            }
        }
    }

    fn change_some(&mut self, most: usize) {
        (0..self.random.0.usize(1..=most)).for_each(|_| self.change());
        self.node.commit();
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, max_shrink_iters: 0, ..ProptestConfig::with_cases(48) })]

    #[test]
    fn the_rules_agree_with_explain(seed: u64) {
        let mut world = World::new(seed);
        (0..20).for_each(|_| world.change_some(5));
        world.check_against_explain();
    }

    #[test]
    fn changes_one_by_one_and_a_new_list_both_give_the_table_of_a_fresh_start(seed: u64) {
        let (mut world, mut relisted, mut old_links) = (World::new(seed), Node::new(), Vec::new());
        for turn in 0..30 {
            world.change_some(5);
            let mut fresh = Node::new();
            world.list_to(&mut fresh, &[]);
            assert_eq!(world.node.kernel, fresh.kernel);
            if turn % 5 == 0 {
                world.list_to(&mut relisted, &old_links);
                old_links = world.links.values().map(|(index, _)| *index).collect();
                assert_eq!(relisted.kernel, fresh.kernel);
            }
        }
    }

    #[test]
    fn a_new_engine_makes_a_fresh_table_of_whatever_the_last_one_left(seed: u64) {
        let mut world = World::new(seed);
        (0..10).for_each(|_| world.change_some(5));
        let kernel = world.node.kernel.clone();
        world.change_some(10);
        let mut next = Node { kernel, replacements: 1, ..Node::new() };
        let mut fresh = Node { replacements: 1, ..Node::new() };
        world.list_to(&mut next, &[]);
        world.list_to(&mut fresh, &[]);
        assert_eq!(next.kernel, fresh.kernel);
    }
}
