//! Frames nftables requests, and sends them: queries one by one, and changes as a transaction.

use std::{io, os::fd::OwnedFd};

use netlink_packet_core::{NLM_F_ACK, NLM_F_APPEND, NLM_F_CREATE, NetlinkSerializable};
pub use netlink_packet_netfilter::nftables::NfTablesMessageType as MessageType;
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterProtoFamily, nftables::NfTablesMessage,
    none::ControlMessage,
};
use nix::{errno::Errno, libc::NFNL_SUBSYS_NFTABLES};

use super::{ruleset::*, uapi::*};
use crate::{Namespace, ResultExt, netlink::*};

pub fn message(family: Family, kind: MessageType, attributes: &[Attribute]) -> NetfilterMessage {
    let attributes = attributes.iter().map(Attribute::to_nla).collect();
    let body = NfTablesMessage::Other { message_type: kind.into(), attributes };
    NetfilterMessage::new(NetfilterHeader::new((family as u8).into(), 0, 0), body)
}

/// A table, by its family and name.
#[derive(Clone, Copy)]
pub struct TableId<'a>(pub Family, pub &'a str);

impl TableId<'_> {
    pub fn ours(family: Family) -> Self {
        Self(family, TABLE_NAME)
    }

    /// A message about the table or a part of it. Every kind names its table by the same attribute.
    pub fn message(self, kind: MessageType, attributes: &[Attribute]) -> NetfilterMessage {
        message(self.0, kind, &[&[text(NFTA_TABLE_NAME, self.1)], attributes].concat())
    }

    pub fn get_elements(self, set: &str) -> NetfilterMessage {
        self.message(MessageType::GetSetElement, &[text(NFTA_SET_ELEM_LIST_SET, set)])
    }
}

/// A value in a place where a verdict could also stand.
pub fn data(kind: u16, value: &[u8]) -> Attribute {
    nested(kind, &[bytes(NFTA_DATA_VALUE, value)])
}

/// Reads what [`data`] writes.
pub fn data_in(attributes: &[u8], kind: u16) -> &[u8] {
    attributes.attribute(kind).attribute(NFTA_DATA_VALUE)
}

/// The attributes of each element in the replies to [`TableId::get_elements`].
pub fn elements_in(replies: &[Vec<u8>]) -> impl Iterator<Item = &[u8]> {
    let lists = replies.iter().map(|reply| reply.attribute(NFTA_SET_ELEM_LIST_ELEMENTS));
    lists.flat_map(|list| list.attributes(NFTA_LIST_ELEM))
}

pub fn is_dormant(table: &[u8]) -> bool {
    table.number(NFTA_TABLE_FLAGS).is_some_and(|flags| flags & NFT_TABLE_F_DORMANT != 0)
}

impl Namespace {
    /// A second descriptor of the nftables socket. After a change, whoever closes the last one
    /// waits some 10 ms for the kernel to free the old state, though the change is in force already.
    pub fn share_nftables(&self) -> io::Result<OwnedFd> {
        self.nftables()?.duplicate()
    }

    /// The attributes of each reply. `None` if the table, the set or nftables itself is not there.
    pub(crate) fn nft_dump(&self, query: NetfilterMessage) -> io::Result<Option<Vec<Vec<u8>>>> {
        let replies = self.nftables().and_then(|socket| socket.dump(query, |reply| Some(reply.0)));
        replies.none_on(&[Errno::ENOENT, Errno::EPROTONOSUPPORT, Errno::EOPNOTSUPP])
    }

    /// For our own tables, which count as empty where they are not there or the kernel refuses the
    /// query as unknown.
    pub(super) fn nft_list(&self, query: NetfilterMessage) -> io::Result<Vec<Vec<u8>>> {
        Ok(self.nft_dump(query).none_on(&[Errno::EINVAL])?.flatten().unwrap_or_default())
    }

    /// Makes all of the changes or none.
    pub(super) fn nft_commit(&self, changes: Vec<NetfilterMessage>) -> io::Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let mut batch = begin_batch(changes);
        batch.push(batch_control(ControlMessage::BatchEnd));
        self.nftables()?.batch(batch)
    }

    /// The kernel checks a batch that has no end in full, and then discards it.
    pub(super) fn nft_dry_run(&self, changes: Vec<NetfilterMessage>) -> io::Result<()> {
        self.nftables()?.batch(begin_batch(changes))
    }
}

fn batch_control(control: ControlMessage) -> (NetfilterMessage, u16) {
    let header = NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, NFNL_SUBSYS_NFTABLES as u16);
    (NetfilterMessage::new(header, control), 0)
}

fn begin_batch(changes: Vec<NetfilterMessage>) -> Vec<(NetfilterMessage, u16)> {
    let count = changes.len();
    let mut batch = vec![batch_control(ControlMessage::BatchBegin)];
    for (nth, change) in (1..).zip(changes) {
        // The high byte of the type is the subsystem.
        let flags = match MessageType::from(change.message_type() as u8) {
            MessageType::DeleteTable
            | MessageType::DeleteChain
            | MessageType::DeleteRule
            | MessageType::DeleteSet
            | MessageType::DeleteSetElement => 0,
            _ => NLM_F_CREATE | NLM_F_APPEND,
        };
        // Any change that fails is answered. To confirm each would overflow the socket's queue.
        batch.push((change, if nth == count { flags | NLM_F_ACK } else { flags }));
    }
    batch
}
