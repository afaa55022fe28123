//! The part of the table that is the same on every node: the hooks, and the maps of links.

use std::{collections::BTreeMap, net::IpAddr};

use azcni_kernel::nft::{
    Change, DataType, Edit, Entry, Field, Hook, NamedTable, Rule, Set, Statement, Statement::*,
    Value, Verdict,
};
use itertools::iproduct;

use super::{Settings, name::name_for};
use crate::{Direction, Protocol};

/// ADD waits for its link to appear in this table's map `ingress`.
pub const TABLE: NamedTable = NamedTable("azcni-policy");

/// Pairs of a link with itself. A pod's connection to itself through a Service comes and goes by one.
const HAIRPIN: &str = "hairpin";
/// After destination NAT and before source NAT, which is at 100, so that policy sees both true ends.
/// IPVS skips `forward`, and translates in `input` just below 100.
const BEFORE_SOURCE_NAT: i32 = 95;
const AFTER_IPVS: i32 = 101;
/// Conntrack's bits for the states `established` and `related`.
const TRACKED: u32 = 0x02 | 0x04;
/// A neighbour solicitation and its answer. Conntrack follows neither.
const NEIGHBOUR_DISCOVERY: [u8; 2] = [135, 136];
/// A flow is logged again once it has been silent for this long.
const REMEMBERED_SECONDS: u32 = 10;

pub fn rule(comment: &str, statements: impl IntoIterator<Item = Statement>) -> Rule {
    Rule { comment: comment.into(), statements: statements.into_iter().collect() }
}

pub fn set(name: impl Into<String>, key: &[DataType]) -> Set {
    Set { name: name.into(), key: key.into(), value: None, is_dynamic: false, is_interval: false }
}

pub fn address_type(is_ipv6: bool) -> DataType {
    if is_ipv6 { DataType::Ipv6 } else { DataType::Ipv4 }
}

/// The address of the pod's peer.
pub fn peer_field(direction: Direction, is_ipv6: bool) -> Field {
    match (direction, is_ipv6) {
        (Direction::Ingress, false) => Field::Source,
        (Direction::Ingress, true) => Field::Source6,
        (Direction::Egress, false) => Field::Destination,
        (Direction::Egress, true) => Field::Destination6,
    }
}

pub fn is_protocol(protocol: Protocol) -> Statement {
    Is(Field::Transport, (protocol as u8).into())
}

/// Closes every pod's link, whatever an earlier engine has left under these names.
pub fn add(settings: &Settings, Change { additions, switch, .. }: &mut Change) {
    let chain = |name: String, base, rules| {
        [Edit::AddChain(name.clone(), base), Edit::AddRules(name, rules)]
    };
    additions.push(Edit::AddSet(set(HAIRPIN, &[DataType::Link; 2])));
    switch.push(Edit::FlushSet(HAIRPIN.into()));
    for direction in Direction::BOTH {
        let links = set(direction.to_string(), &[DataType::Link]);
        switch.push(Edit::FlushSet(links.name.clone()));
        additions.push(Edit::AddSet(Set { value: Some(DataType::Verdict), ..links }));
        if settings.log_drops {
            let logs = || DropLog::all().filter(|log| log.direction == direction);
            additions.extend(logs().map(|log| Edit::AddSet(log.set())));
            let rules = logs().flat_map(DropLog::rules).collect();
            additions.extend(chain(log_chain(direction), None, rules));
        }
        let unknown = DropChain::new(direction, "");
        additions.extend(chain(unknown.name(), None, unknown.rules(settings.log_drops)));
    }

    let hairpin = || In(vec![Field::InLink, Field::OutLink], HAIRPIN.into());
    let to_itself = || rule("a pod may reach itself", [hairpin(), Accept]);
    let from_node = rule("the node may reach its pods", [Is(Field::InLink, 0_u32.into()), Accept]);
    let discovery = NEIGHBOUR_DISCOVERY
        .map(|kind| rule("neighbour discovery", [Is(Field::Icmp6Type, kind.into()), Accept]));
    // Each direction has its own hook, so that the one's accept does not skip the other.
    for (name, hook, priority, direction, exempt) in [
        ("from_pod", Hook::Postrouting, BEFORE_SOURCE_NAT, Direction::Egress, vec![to_itself()]),
        (
            "to_pod",
            Hook::Postrouting,
            BEFORE_SOURCE_NAT + 1,
            Direction::Ingress,
            vec![from_node, to_itself()],
        ),
        ("to_node", Hook::Input, AFTER_IPVS, Direction::Egress, discovery.into()),
    ] {
        let rules = hook_rules(settings, direction, exempt);
        switch.extend(chain(name.into(), Some((hook, priority)), rules));
    }
}

fn hook_rules(settings: &Settings, direction: Direction, exempt: Vec<Rule>) -> Vec<Rule> {
    let (link, group) = match direction {
        Direction::Ingress => (Field::OutLink, Field::OutGroup),
        Direction::Egress => (Field::InLink, Field::InGroup),
    };
    let is_tracked = HasAnyBit(Field::ConnectionState, TRACKED);
    let close = [Is(group, settings.link_group.into()), Jump(DropChain::new(direction, "").name())];
    let mut rules = vec![rule("only a first packet is judged", [is_tracked, Accept])];
    rules.extend(exempt);
    rules.push(rule("the pod's rules", [Dispatch(link, direction.to_string())]));
    rules.push(rule("a pod is closed until it has rules", close));
    rules
}

/// The elements of the two maps: each link's verdicts, in the order of [`Direction::BOTH`].
#[derive(Default)]
pub struct LinkVerdicts(pub BTreeMap<u32, [Verdict; 2]>);

impl LinkVerdicts {
    pub fn change_to(&mut self, new: Self, edits: &mut Vec<Edit>) {
        for (nth, direction) in Direction::BOTH.into_iter().enumerate() {
            let gone = self.differing(&new, nth).map(|(link, _)| link.into());
            let added = new.differing(self, nth).map(|(link, verdict)| Entry {
                key: link.into(),
                last: None,
                verdict: Some(verdict.clone()),
            });
            push(edits, Edit::DeleteKeys, &direction.to_string(), gone.collect());
            push(edits, Edit::AddEntries, &direction.to_string(), added.collect());
        }
        push(edits, Edit::DeleteKeys, HAIRPIN, self.hairpins_not_in(&new));
        push(edits, Edit::AddKeys, HAIRPIN, new.hairpins_not_in(self));
        *self = new;
    }

    fn differing<'a>(
        &'a self,
        other: &'a Self,
        nth: usize,
    ) -> impl Iterator<Item = (u32, &'a Verdict)> {
        self.0.iter().filter_map(move |(link, both)| {
            let others = other.0.get(link).and_then(|both| both.get(nth));
            Some((*link, both.get(nth).filter(|&verdict| Some(verdict) != others)?))
        })
    }

    fn hairpins_not_in(&self, other: &Self) -> Vec<Value> {
        let links = self.0.keys().filter(|link| !other.0.contains_key(link));
        links.map(|&link| Value::concatenate(&[link.into(), link.into()])).collect()
    }
}

/// Adds an edit of a set's elements, unless there are none.
pub fn push<T>(edits: &mut Vec<Edit>, edit: fn(String, Vec<T>) -> Edit, set: &str, items: Vec<T>) {
    if !items.is_empty() {
        edits.push(edit(set.into(), items));
    }
}

/// The chain that counts and drops what the pods of one namespace may not do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DropChain {
    pub direction: Direction,
    /// Empty for the links whose pod is not known.
    pub namespace: Box<str>,
}

impl DropChain {
    pub(super) fn new(direction: Direction, namespace: &str) -> Self {
        Self { direction, namespace: namespace.into() }
    }

    pub fn name(&self) -> String {
        name_for("drop", self)
    }

    pub(super) fn rules(&self, log_drops: bool) -> Vec<Rule> {
        let log = log_drops.then(|| rule("for the log", [Jump(log_chain(self.direction))]));
        log.into_iter().chain([rule("not allowed", [Counter, Drop])]).collect()
    }
}

fn log_chain(direction: Direction) -> String {
    format!("log_{direction}")
}

/// A set in which the kernel notes the flows that it drops, for the engine to read.
///
/// nftables' `log` would need a module and a group number that no other program uses, and under its
/// rate limit one busy flow would hide all others. In a set each flow takes one place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DropLog {
    direction: Direction,
    is_ipv6: bool,
    has_port: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DroppedFlow {
    pub direction: Direction,
    pub source: IpAddr,
    pub destination: IpAddr,
    /// Its number in the IP header.
    pub protocol: u8,
    pub port: Option<u16>,
}

impl DropLog {
    pub fn all() -> impl Iterator<Item = Self> {
        iproduct!(Direction::BOTH, [true, false], [false, true])
            .map(|(direction, has_port, is_ipv6)| Self { direction, is_ipv6, has_port })
    }

    pub fn name(self) -> String {
        let kind = if self.has_port { "ports" } else { "other" };
        format!("dropped_{}_{kind}{}", self.direction, if self.is_ipv6 { "6" } else { "" })
    }

    /// Reads a key of the set.
    pub fn flow(self, key: &Value) -> Option<DroppedFlow> {
        let address = |bytes| match self.is_ipv6 {
            true => <[u8]>::split_first_chunk::<16>(bytes).map(|(it, rest)| ((*it).into(), rest)),
            false => <[u8]>::split_first_chunk::<4>(bytes).map(|(it, rest)| ((*it).into(), rest)),
        };
        let (source, rest) = address(key.bytes())?;
        let (destination, rest) = address(rest)?;
        let (&[protocol, _, _, _], rest) = rest.split_first_chunk()?;
        let port = rest.first_chunk().copied().map(u16::from_be_bytes);
        Some(DroppedFlow { direction: self.direction, source, destination, protocol, port })
    }

    fn set(self) -> Set {
        let address = address_type(self.is_ipv6);
        let mut key = vec![address, address, DataType::Transport];
        key.extend(self.has_port.then_some(DataType::Port));
        Set { is_dynamic: true, ..set(self.name(), &key) }
    }

    fn rules(self) -> Vec<Rule> {
        let mut key = Vec::from(Direction::BOTH.map(|it| peer_field(it, self.is_ipv6)));
        key.push(Field::Transport);
        key.extend(self.has_port.then_some(Field::Port));
        let note = Count(key, self.name(), REMEMBERED_SECONDS);
        if self.has_port {
            return Protocol::ALL
                .map(|it| rule("note the flow", [is_protocol(it), note.clone()]))
                .into();
        }
        let is_other = Protocol::ALL.map(|it| IsNot(Field::Transport, (it as u8).into()));
        vec![rule("note the flow", is_other.into_iter().chain([note]))]
    }
}
