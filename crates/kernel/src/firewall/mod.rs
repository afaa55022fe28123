//! Reads other programs' nftables rules, iptables-nft's included, so that `azcnictl doctor` can
//! tell whether they would drop or translate a pod's packets.
//!
//! Those rules may use anything that the kernel offers. So unlike our own in [`crate::nft`], each is
//! reduced to a list of matches and an action, either of which may be "not understood".

pub mod decode;
mod model;

use std::{collections::HashMap, io};

pub use model::*;
use nix::libc::{NF_DROP, NF_INET_FORWARD, NF_INET_POST_ROUTING};

use crate::{
    Namespace, Result, ResultExt,
    netlink::Attributes,
    nft::{
        Family, Hook, POLICY_TABLE_NAME, TABLE_NAME,
        request::{MessageType, TableId, elements_in, is_dormant, message},
        uapi::*,
    },
};

impl Namespace {
    /// Every table that can see an IP packet, except ours and those that are dormant.
    pub fn foreign_tables(&self) -> Result<Vec<ForeignTable>> {
        let action = "read the firewall";
        let mut tables = Vec::new();
        for family in [Family::Ip, Family::Ip6, Family::Inet] {
            let listed = self.nft_dump(message(family, MessageType::GetTable, &[]));
            for table in listed.context(action)?.unwrap_or_default() {
                let name = table.text(NFTA_TABLE_NAME);
                if ![TABLE_NAME, POLICY_TABLE_NAME].contains(&name.as_str()) && !is_dormant(&table)
                {
                    let chains = self.foreign_chains(TableId(family, &name)).context(action)?;
                    tables.push(ForeignTable { family: family.into(), name, chains });
                }
            }
        }
        Ok(tables)
    }

    fn foreign_chains(&self, table: TableId) -> io::Result<Vec<ForeignChain>> {
        let TableId(family, name) = table;
        let read_set = |set: &str| {
            let replies = self.nft_dump(table.get_elements(set)).ok()?.unwrap_or_default();
            Some(decode::set(elements_in(&replies)))
        };
        let mut rules_by_chain = HashMap::<_, Vec<_>>::new();
        for rule in self.nft_dump(table.message(MessageType::GetRule, &[]))?.unwrap_or_default() {
            let rules = rules_by_chain.entry(rule.text(NFTA_RULE_CHAIN)).or_default();
            rules.push(decode::rule(&rule, &read_set));
        }
        let decode_chain = |chain: &Vec<u8>| ForeignChain {
            name: chain.text(NFTA_CHAIN_NAME),
            hook: match chain.attribute(NFTA_CHAIN_HOOK).number(NFTA_HOOK_HOOKNUM) {
                Some(NF_INET_FORWARD) => Some(Hook::Forward),
                Some(NF_INET_POST_ROUTING) => Some(Hook::Postrouting),
                _ => None,
            },
            drops_by_default: chain.number(NFTA_CHAIN_POLICY) == Some(NF_DROP),
            rules: rules_by_chain.remove(&chain.text(NFTA_CHAIN_NAME)).unwrap_or_default(),
        };
        // The kernel lists the chains of all the family's tables.
        let chains =
            self.nft_dump(message(family, MessageType::GetChain, &[]))?.unwrap_or_default();
        Ok(chains.iter().filter(|it| it.text(NFTA_CHAIN_TABLE) == name).map(decode_chain).collect())
    }
}
