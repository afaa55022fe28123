//! The elements of our sets and maps.
//!
//! A change to nftables makes its process wait for the kernel when it exits, and a second
//! transaction waits for the first to be retired. So each call here makes at most one.

use std::{collections::BTreeMap, io, net::IpAddr, time::Duration};

use netlink_packet_netfilter::NetfilterMessage;
use nix::{errno::Errno, libc::NFT_SET_MAP};

use super::request::MessageType::{self, DeleteSetElement, GetSet, NewSetElement};
use super::request::{TableId, data, data_in, elements_in};
use super::{ruleset::*, uapi::*};
use crate::{Namespace, Result, ResultExt, netlink::*};

/// An attribute holds at most 64 KiB.
const MAX_ELEMENTS_PER_MESSAGE: usize = 500;
/// Each part of a key is padded to four bytes.
const MAC_PADDING: [u8; 2] = [0; 2];

/// An element of a set that packets fill: how many came from one address, and when the last did.
#[derive(Clone, Copy, Debug)]
pub struct PacketCount {
    pub address: IpAddr,
    pub packets: u64,
    pub silent_for: Duration,
}

fn key_of(element: &Element) -> Vec<u8> {
    let address = Value::from(element.address).0;
    match element.port {
        Some((link, mac)) => [&link.to_ne_bytes()[..], &mac, &MAC_PADDING, &address].concat(),
        None => address,
    }
}

fn encode(key: &[u8], value: Option<[u8; 6]>) -> Attribute {
    let mut attributes = vec![data(NFTA_SET_ELEM_KEY, key)];
    attributes.extend(value.map(|mac| data(NFTA_SET_ELEM_DATA, &mac)));
    nested(NFTA_LIST_ELEM, &attributes)
}

pub fn decode(family: Family, set: &str, has_port: bool, attributes: &[u8]) -> Option<Element> {
    let key = data_in(attributes, NFTA_SET_ELEM_KEY);
    let (port, address) = if has_port {
        let (link, rest) = key.split_first_chunk()?;
        let (mac, rest) = rest.split_first_chunk()?;
        (Some((u32::from_ne_bytes(*link), *mac)), rest.get(MAC_PADDING.len()..)?)
    } else {
        (None, key)
    };
    let value = data_in(attributes, NFTA_SET_ELEM_DATA).try_into().ok();
    Some(Element { family, set: set.into(), port, address: ip_from_bytes(address)?, value })
}

pub fn decode_count(element: &[u8]) -> Option<PacketCount> {
    let long = |bytes: &[u8]| bytes.try_into().map_or(0, u64::from_be_bytes);
    let counter = element.attribute(NFTA_SET_ELEM_EXPR).attribute(NFTA_EXPR_DATA);
    // Each packet starts the element's timeout anew.
    let timeout = long(element.attribute(NFTA_SET_ELEM_TIMEOUT));
    let time_left = long(element.attribute(NFTA_SET_ELEM_EXPIRATION));
    Some(PacketCount {
        address: ip_from_bytes(data_in(element, NFTA_SET_ELEM_KEY))?,
        packets: long(counter.attribute(NFTA_COUNTER_PACKETS)),
        silent_for: Duration::from_millis(timeout.saturating_sub(time_left)),
    })
}

/// A message about elements of the set that `member` belongs to.
fn message(member: &Element, kind: MessageType, list: &[Attribute]) -> NetfilterMessage {
    let set = text(NFTA_SET_ELEM_LIST_SET, &member.set);
    TableId::ours(member.family).message(kind, &[set, nested(NFTA_SET_ELEM_LIST_ELEMENTS, list)])
}

/// The messages that add or delete those of `elements` that are of this family.
pub fn element_messages<'a>(
    family: Family,
    kind: MessageType,
    elements: impl IntoIterator<Item = &'a Element>,
) -> Vec<NetfilterMessage> {
    let mut by_set = BTreeMap::new();
    for element in elements.into_iter().filter(|element| element.family == family) {
        let value = if kind == NewSetElement { element.value } else { None };
        let (_, list) = by_set.entry(&element.set).or_insert((element, Vec::new()));
        list.push(encode(&key_of(element), value));
    }
    let mut messages = Vec::new();
    for (member, list) in by_set.into_values() {
        messages.extend(list.chunks(MAX_ELEMENTS_PER_MESSAGE).map(|it| message(member, kind, it)));
    }
    messages
}

impl Namespace {
    /// The elements of every set in our table that has the shape of one of ours.
    pub(crate) fn all_elements(&self, family: Family) -> io::Result<Vec<Element>> {
        use DataType::{Ipv4, Ipv6, Link, Mac};
        let table = TableId::ours(family);
        let mut all = Vec::new();
        for set in self.nft_list(table.message(GetSet, &[]))? {
            let has_key =
                |key: &[_]| set.number(NFTA_SET_KEY_TYPE) == Some(DataType::concatenate(key));
            let has_port = has_key(&[Link, Mac, Ipv4]) || has_key(&[Link, Mac, Ipv6]);
            let is_static = matches!(set.number(NFTA_SET_FLAGS), None | Some(0 | NFT_SET_MAP));
            if is_static && (has_port || has_key(&[Ipv4]) || has_key(&[Ipv6])) {
                let name = set.text(NFTA_SET_NAME);
                let replies = self.nft_list(table.get_elements(&name))?;
                let elements = elements_in(&replies);
                all.extend(elements.filter_map(|it| decode(family, &name, has_port, it)));
            }
        }
        Ok(all)
    }

    /// The contents of a set that packets fill. `None` where our `inet` table has no such set.
    pub fn packet_counts(&self, set: &str) -> Result<Option<Vec<PacketCount>>> {
        let replies = self.nft_dump(TableId::ours(Family::Inet).get_elements(set));
        let replies = replies.context(format_args!("read the nftables set {set}"))?;
        Ok(replies.map(|replies| elements_in(&replies).filter_map(decode_count).collect()))
    }

    pub(crate) fn has_element(&self, element: &Element) -> io::Result<bool> {
        Ok(self.keys_in_set_of(element)?.contains(&key_of(element)))
    }

    fn keys_in_set_of(&self, element: &Element) -> io::Result<Vec<Vec<u8>>> {
        let replies = self.nft_list(TableId::ours(element.family).get_elements(&element.set))?;
        Ok(elements_in(&replies).map(|it| data_in(it, NFTA_SET_ELEM_KEY).into()).collect())
    }

    /// For one pod: clears its addresses from the sets of `gone`, and adds `new`.
    pub fn replace_elements(&self, gone: &[Element], new: &[Element]) -> Result<()> {
        self.swap_elements(gone, new).context("change a pod's elements in the nftables sets")
    }

    pub(crate) fn swap_elements(&self, gone: &[Element], new: &[Element]) -> io::Result<()> {
        let mut batch = Vec::new();
        // The address's last pod may have left an element, with its own link or MAC.
        let replaced = new.iter().filter(|it| it.port.is_some() || it.value.is_some());
        for element in gone.iter().chain(replaced) {
            let address = Value::from(element.address).0;
            let keys = self.keys_in_set_of(element)?.into_iter();
            let stale: Vec<_> =
                keys.filter(|key| key.ends_with(&address)).map(|key| encode(&key, None)).collect();
            if !stale.is_empty() {
                batch.push(message(element, DeleteSetElement, &stale));
            }
        }
        for element in new {
            batch.push(message(element, NewSetElement, &[encode(&key_of(element), element.value)]));
        }
        let committed = self.nft_commit(batch);
        // Somebody may have flushed the table meanwhile, and the elements with it.
        if new.is_empty() { committed.ignore(&[Errno::ENOENT]) } else { committed }
    }

    /// Deletes exactly the elements `gone`, and adds `new`.
    pub fn change_elements(&self, gone: &[&Element], new: &[&Element]) -> Result<()> {
        let mut batch = Vec::new();
        for family in [Family::Inet, Family::Bridge] {
            batch.extend(element_messages(family, DeleteSetElement, gone.iter().copied()));
            batch.extend(element_messages(family, NewSetElement, new.iter().copied()));
        }
        self.nft_commit(batch).context("change the nftables sets")
    }
}
