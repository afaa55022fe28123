//! Plays the kernel: it refuses the edits that nftables would, and runs a packet through the rules.

use std::{collections::BTreeMap, net::IpAddr};

use azcni_kernel::nft::{
    Change, Contents, Edit, Entry, Field, Hook, Rule, Set, Statement, Value, Verdict,
};

pub const GROUP: u32 = 7;
/// The index of the node's NIC. All higher ones are pods' links.
pub const NIC: u32 = 1;
const NEW: u32 = 0x08;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kernel {
    pub chains: BTreeMap<String, Chain>,
    pub sets: BTreeMap<String, (Set, BTreeMap<Value, Entry>)>,
    sizes: BTreeMap<String, usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Chain {
    base: Option<(Hook, i32)>,
    rules: Vec<Rule>,
}

/// The first of a connection. A link of 0 is the node itself.
#[derive(Clone, Copy, Debug)]
pub struct Packet {
    pub from: (u32, IpAddr),
    pub to: (u32, IpAddr),
    pub protocol: u8,
    pub port: u16,
}

impl Kernel {
    /// Also checks that only the switch changes what a packet can meet.
    pub fn apply(&mut self, change: Change) {
        let is_part = |it: &Edit| {
            matches!(it, Edit::AddSet(_) | Edit::AddSizedSet(..) | Edit::AddChain(_, None))
        };
        assert!(!change.switch.iter().any(is_part));
        if change.additions.first() != Some(&Edit::Clear) {
            let mut added = self.clone();
            change.additions.iter().for_each(|edit| added.edit(edit.clone()));
            assert!(self.chains.iter().all(|(name, chain)| added.chains[name] == *chain));
            assert!(self.sets.iter().all(|(name, set)| added.sets[name] == *set));
        }
        change.into_transactions().flatten().for_each(|edit| self.edit(edit));
    }

    pub fn contents(&self) -> Option<Contents> {
        let sets = self.sets.keys().cloned();
        let (maps, sets) = sets.partition(|name| self.sets[name].0.value.is_some());
        let chains = self.chains.keys().cloned().collect();
        (*self != Self::default()).then_some(Contents { chains, sets, maps })
    }

    fn edit(&mut self, edit: Edit) {
        match edit {
            Edit::Clear => *self = Self::default(),
            Edit::AddSet(set) => {
                let new = (set.clone(), BTreeMap::new());
                assert_eq!(self.sets.entry(set.name.clone()).or_insert(new).0, set);
            }
            Edit::AddSizedSet(set, size) => {
                self.sizes.insert(set.name.clone(), size as usize);
                self.edit(Edit::AddSet(set));
            }
            Edit::AddChain(name, base) => {
                let old = self.chains.insert(name, Chain { base, rules: Vec::new() });
                assert!(old.is_none_or(|old| old.base == base));
            }
            Edit::AddRules(chain, rules) => {
                for name in rules.iter().flat_map(|it| &it.statements).filter_map(target) {
                    assert!(
                        self.sets.contains_key(name) || self.chains.contains_key(name),
                        "{name}"
                    );
                }
                self.chains.get_mut(&chain).unwrap().rules.extend(rules);
            }
            Edit::AddKeys(set, keys) => keys.into_iter().for_each(|key| {
                self.add(&set, Entry { key, last: None, verdict: None });
            }),
            Edit::AddEntries(set, entries) => entries.into_iter().for_each(|it| self.add(&set, it)),
            Edit::DeleteKeys(set, keys) => {
                let (_, entries) = self.sets.get_mut(&set).unwrap();
                assert!(keys.iter().all(|key| entries.remove(key).is_some()));
            }
            Edit::FlushChain(chain) => self.chains.get_mut(&chain).unwrap().rules.clear(),
            Edit::FlushSet(set) => self.sets.get_mut(&set).unwrap().1.clear(),
            Edit::DeleteSet(set) => assert!(!self.uses(&set) && self.sets.remove(&set).is_some()),
            Edit::DeleteChain(it) => assert!(!self.uses(&it) && self.chains.remove(&it).is_some()),
        }
    }

    fn add(&mut self, set: &str, entry: Entry) {
        let (set, entries) = self.sets.get_mut(set).unwrap();
        assert_eq!(
            (set.is_interval, set.value.is_some()),
            (entry.last.is_some(), entry.verdict.is_some())
        );
        if let Some(Verdict::Jump(chain)) = &entry.verdict {
            assert!(self.chains.contains_key(chain));
        }
        if let Some(last) = &entry.last {
            assert!(
                entry.key <= *last
                    && entries.values().all(|it| it.last.as_ref() < Some(&entry.key))
            );
        }
        assert!(entries.insert(entry.key.clone(), entry).is_none());
        assert!(self.sizes.get(&set.name).is_none_or(|&size| entries.len() <= size));
    }

    fn uses(&self, name: &str) -> bool {
        let statements =
            self.chains.values().flat_map(|it| &it.rules).flat_map(|it| &it.statements);
        let mut entries = self.sets.values().flat_map(|(_, entries)| entries.values());
        statements.filter_map(target).any(|it| it == name)
            || entries.any(|it| matches!(&it.verdict, Some(Verdict::Jump(chain)) if chain == name))
    }

    pub fn passes(&self, packet: Packet) -> bool {
        let hook = if packet.to.0 == 0 { Hook::Input } else { Hook::Postrouting };
        let mut hooked =
            self.chains.iter().filter(|(_, it)| it.base.is_some_and(|it| it.0 == hook));
        hooked.all(|(name, _)| self.run(name, packet) != Some(false))
    }

    /// `None` if the packet comes back from the chain.
    fn run(&self, chain: &str, packet: Packet) -> Option<bool> {
        self.chains[chain].rules.iter().find_map(|rule| {
            for statement in &rule.statements {
                let holds = match statement {
                    Statement::Is(field, value) => packet.load(*field)? == *value,
                    Statement::IsNot(field, value) => packet.load(*field)? != *value,
                    Statement::Between(field, first, last) => {
                        (first..=last).contains(&&packet.load(*field)?)
                    }
                    Statement::HasAnyBit(Field::ConnectionState, bits) => bits & NEW != 0,
                    Statement::In(fields, set) => self.find(set, fields, packet).is_some(),
                    Statement::Count(..) | Statement::Counter => true,
                    Statement::Dispatch(field, map) => {
                        return match self.find(map, &[*field], packet)?.verdict.as_ref().unwrap() {
                            Verdict::Accept => Some(true),
                            Verdict::Jump(chain) => self.run(chain, packet),
                        };
                    }
                    Statement::Jump(chain) => return self.run(chain, packet),
                    Statement::Accept => return Some(true),
                    Statement::Drop => return Some(false),
                    other => panic!("{other:?}"),
                };
                holds.then_some(())?;
            }
            None
        })
    }

    fn find(&self, set: &str, fields: &[Field], packet: Packet) -> Option<&Entry> {
        let parts = fields.iter().map(|&field| packet.load(field)).collect::<Option<Vec<_>>>()?;
        let key = if let [only] = &parts[..] { only.clone() } else { Value::concatenate(&parts) };
        let (_, entry) = self.sets[set].1.range(..=&key).next_back()?;
        (key <= *entry.last.as_ref().unwrap_or(&entry.key)).then_some(entry)
    }
}

fn target(statement: &Statement) -> Option<&String> {
    use Statement::*;
    if let In(_, name) | Dispatch(_, name) | Count(_, name, _) | Jump(name) = statement {
        return Some(name);
    }
    None
}

impl Packet {
    /// `None` if the packet has no such field.
    fn load(self, field: Field) -> Option<Value> {
        let group = |link| (link != 0).then(|| if link == NIC { 0 } else { GROUP }.into());
        let address = |it: IpAddr, is_ipv6| (it.is_ipv6() == is_ipv6).then(|| it.into());
        match field {
            Field::InLink => Some(self.from.0.into()),
            Field::OutLink => Some(self.to.0.into()),
            Field::InGroup => group(self.from.0),
            Field::OutGroup => group(self.to.0),
            Field::Source | Field::Source6 => address(self.from.1, field == Field::Source6),
            Field::Destination => address(self.to.1, false),
            Field::Destination6 => address(self.to.1, true),
            Field::Transport => Some(self.protocol.into()),
            Field::Port => Some(self.port.into()),
            Field::Icmp6Type => None,
            other => panic!("{other:?}"),
        }
    }
}
