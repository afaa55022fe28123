//! Changes a table piece by piece, for one that is too large to replace at every change.

use std::io;

use netlink_packet_netfilter::NetfilterMessage;
use nix::libc;

use super::request::{MessageType, MessageType::*, TableId, data, data_in, elements_in};
use super::table::{chain_attributes, rule_attributes, set_attributes};
use super::{expression, ruleset::*, uapi::*};
use crate::{Namespace, Result, ResultExt, netlink::*};

/// An attribute holds at most 64 KiB, and an entry takes up to 128 bytes.
const MAX_ENTRIES_PER_MESSAGE: usize = 400;
/// How many keys a set holds if packets fill it.
const DYNAMIC_SET_SIZE: u32 = 1024;
/// In a set's user data, this tells `nft` to print the keys as numbers in the host's byte order.
const KEY_BYTE_ORDER: [u8; 2] = [0, 4];
const HOST_ORDER: u32 = 1;

/// An `inet` table.
#[derive(Clone, Copy, Debug, derive_more::Display)]
#[display("nftables table inet {_0}")]
pub struct NamedTable(pub &'static str);

/// One step of a transaction. Whatever a step refers to must have been added by an earlier one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    /// Leaves the table empty, whether or not there was one.
    Clear,
    /// A set of this name that is there already keeps its elements.
    AddSet(Set),
    /// A set that refuses more than this many keys. It fills far faster than one that has to grow.
    AddSizedSet(Set, u32),
    /// Leaves the chain empty, whether or not there was one.
    AddChain(String, Option<(Hook, i32)>),
    AddRules(String, Vec<Rule>),
    AddKeys(String, Vec<Value>),
    /// To a map or an interval set. Ranges must be in order, and must not overlap.
    AddEntries(String, Vec<Entry>),
    DeleteKeys(String, Vec<Value>),
    FlushChain(String),
    /// Linux 5.10 takes a deleted map's chains for in use, unless the map was flushed first.
    FlushSet(String),
    DeleteSet(String),
    DeleteChain(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    pub key: Value,
    /// In an interval set, the last key of the range.
    pub last: Option<Value>,
    pub verdict: Option<Verdict>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    Accept,
    Jump(String),
}

impl NamedTable {
    pub(super) fn id(self) -> TableId<'static> {
        TableId(Family::Inet, self.0)
    }

    fn encode(self, edit: Edit, nth: u32, batch: &mut Vec<NetfilterMessage>) {
        let id = self.id();
        let mut push = |kind, attributes: &[Attribute]| batch.push(id.message(kind, attributes));
        match edit {
            // Making it first lets the deletion succeed either way.
            Edit::Clear => {
                [NewTable, DeleteTable, NewTable].into_iter().for_each(|it| push(it, &[]))
            }
            Edit::AddSet(set) => {
                push(NewSet, &new_set(&set, nth, set.is_dynamic.then_some(DYNAMIC_SET_SIZE)))
            }
            Edit::AddSizedSet(set, size) => push(NewSet, &new_set(&set, nth, Some(size))),
            Edit::AddChain(name, base) => {
                let rules = text(NFTA_RULE_CHAIN, &name);
                let mut chain = chain_attributes(&Chain { name, base, rules: Vec::new() });
                chain.extend(base.map(|_| number(NFTA_CHAIN_POLICY, libc::NF_ACCEPT)));
                push(NewChain, &chain);
                push(DeleteRule, &[rules]);
            }
            Edit::AddRules(chain, rules) => {
                for Rule { comment, statements } in rules {
                    let body = expression::compile(Family::Inet, &statements);
                    push(NewRule, &rule_attributes(&chain, &body, &comment));
                }
            }
            Edit::AddKeys(set, keys) => batch.extend(self.lists(NewSetElement, &set, &keys, key)),
            Edit::AddEntries(set, all) => {
                batch.extend(self.lists(NewSetElement, &set, &all, entry))
            }
            Edit::DeleteKeys(set, keys) => {
                batch.extend(self.lists(DeleteSetElement, &set, &keys, key))
            }
            Edit::FlushChain(chain) => push(DeleteRule, &[text(NFTA_RULE_CHAIN, &chain)]),
            Edit::FlushSet(set) => push(DeleteSetElement, &[text(NFTA_SET_ELEM_LIST_SET, &set)]),
            Edit::DeleteSet(set) => push(DeleteSet, &[text(NFTA_SET_NAME, &set)]),
            Edit::DeleteChain(chain) => push(DeleteChain, &[text(NFTA_CHAIN_NAME, &chain)]),
        }
    }

    fn lists<T, Encoded: IntoIterator<Item = Attribute>>(
        self,
        kind: MessageType,
        set: &str,
        items: &[T],
        encode: fn(&T) -> Encoded,
    ) -> impl Iterator<Item = NetfilterMessage> {
        items.chunks(MAX_ENTRIES_PER_MESSAGE).map(move |chunk| {
            let list: Vec<_> = chunk.iter().flat_map(encode).collect();
            let list = nested(NFTA_SET_ELEM_LIST_ELEMENTS, &list);
            self.id().message(kind, &[text(NFTA_SET_ELEM_LIST_SET, set), list])
        })
    }
}

fn new_set(set: &Set, id: u32, size: Option<u32>) -> Vec<Attribute> {
    let mut attributes = set_attributes(set, id);
    attributes.extend(size.map(|size| nested(NFTA_SET_DESC, &[number(NFTA_SET_DESC_SIZE, size)])));
    if set.key == [DataType::Link] {
        let order = [&KEY_BYTE_ORDER[..], &HOST_ORDER.to_ne_bytes()].concat();
        attributes.push(bytes(NFTA_SET_USERDATA, &order));
    }
    attributes
}

fn key(key: &Value) -> [Attribute; 1] {
    [nested(NFTA_LIST_ELEM, &[data(NFTA_SET_ELEM_KEY, &key.0)])]
}

/// A range is two elements: its first key, and the key after its last, if there is one.
fn entry(entry: &Entry) -> Vec<Attribute> {
    let mut start = vec![data(NFTA_SET_ELEM_KEY, &entry.key.0)];
    let verdict = entry.verdict.as_ref().map(|verdict| match verdict {
        Verdict::Accept => expression::verdict(libc::NF_ACCEPT, &[]),
        Verdict::Jump(to) => expression::verdict(libc::NFT_JUMP, &[text(NFTA_VERDICT_CHAIN, to)]),
    });
    start.extend(verdict.map(|verdict| nested(NFTA_SET_ELEM_DATA, &[verdict])));
    let end = entry.last.as_ref().and_then(|last| successor(&last.0)).map(|after| {
        let flags = number(NFTA_SET_ELEM_FLAGS, libc::NFT_SET_ELEM_INTERVAL_END);
        nested(NFTA_LIST_ELEM, &[data(NFTA_SET_ELEM_KEY, &after), flags])
    });
    [nested(NFTA_LIST_ELEM, &start)].into_iter().chain(end).collect()
}

/// Of a big-endian number.
fn successor(number: &[u8]) -> Option<Vec<u8>> {
    let mut next = number.to_vec();
    for byte in next.iter_mut().rev() {
        *byte = byte.wrapping_add(1);
        if *byte != 0 {
            return Some(next);
        }
    }
    None
}

impl Namespace {
    /// Makes all of the edits or none.
    pub(crate) fn edit_table(&self, table: NamedTable, edits: Vec<Edit>) -> io::Result<()> {
        let mut batch = Vec::new();
        edits.into_iter().zip(1..).for_each(|(edit, nth)| table.encode(edit, nth, &mut batch));
        self.nft_commit(batch)
    }

    /// The sum of the chain's [`Statement::Counter`]s. `None` if it has none, or is not there.
    pub fn counted_packets(&self, table: NamedTable, chain: &str) -> Result<Option<u64>> {
        let rules = self.nft_list(table.id().message(GetRule, &[text(NFTA_RULE_CHAIN, chain)]));
        let rules = rules.context(format_args!("read a counter of the {table}"))?;
        let bodies = rules.iter().map(|rule| rule.attribute(NFTA_RULE_EXPRESSIONS));
        let expressions = bodies.flat_map(|body| body.attributes(NFTA_LIST_ELEM));
        let counters = expressions.filter(|it| it.text(NFTA_EXPR_NAME) == "counter");
        let counts =
            counters.map(|it| it.attribute(NFTA_EXPR_DATA).attribute(NFTA_COUNTER_PACKETS));
        Ok(counts.map(|it| it.try_into().map_or(0, u64::from_be_bytes)).reduce(u64::saturating_add))
    }

    /// A set that is not there has none.
    pub fn keys_in(&self, table: NamedTable, set: &str) -> Result<Vec<Value>> {
        let replies = self.nft_list(table.id().get_elements(set));
        let replies = replies.context(format_args!("read the set {set} of the {table}"))?;
        Ok(elements_in(&replies).map(|it| Value(data_in(it, NFTA_SET_ELEM_KEY).into())).collect())
    }
}
