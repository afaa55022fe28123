//! Orders the edits of a live table, so that no packet is judged wrongly while they are made.
//!
//! A transaction is atomic for rules, but not for a packet that is under way. That packet stays with
//! the old rules, and looks keys up in the new sets. So to it a chain that came with the transaction
//! is empty, and so is a map that went with it. A deleted table even goes on running for some
//! microseconds, with its maps emptied. Each of those would drop a packet that is allowed.

use std::collections::BTreeSet;

use nix::{errno::Errno, libc};

use super::request::{MessageType::*, is_dormant};
use super::{Edit, NamedTable, uapi::*};
use crate::{Namespace, Result, ResultExt, netlink::*};

/// Up to three transactions, of which only the second changes a verdict.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Change {
    /// Chains and sets to which nothing leads yet.
    pub additions: Vec<Edit>,
    pub switch: Vec<Edit>,
    /// Those to which nothing leads any more.
    pub unused: Contents,
}

/// Chains and sets of a table, by their names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    pub chains: BTreeSet<String>,
    /// Without the maps.
    pub sets: BTreeSet<String>,
    pub maps: BTreeSet<String>,
}

impl Change {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// All but the deletions.
    pub fn edits(&self) -> impl Iterator<Item = &Edit> {
        self.additions.iter().chain(&self.switch)
    }

    /// Makes it delete all of `found` that it does not add again.
    pub fn replace(&mut self, mut found: Contents) {
        for edit in self.edits() {
            match edit {
                Edit::AddChain(name, _) => found.chains.remove(name),
                Edit::AddSet(set) => found.sets.remove(&set.name) | found.maps.remove(&set.name),
                _ => false,
            };
        }
        self.unused = found;
    }

    pub fn into_transactions(mut self) -> impl Iterator<Item = Vec<Edit>> {
        // A table that has lost its hooks would let everything pass until the switch.
        if self.additions.first() == Some(&Edit::Clear) {
            self.additions.append(&mut self.switch);
        }
        // Rules refer to sets and chains, and maps to chains. So they go in that order.
        let Contents { chains, sets, maps } = self.unused;
        let deletions = (chains.iter().cloned().map(Edit::FlushChain))
            .chain(maps.iter().cloned().map(Edit::FlushSet))
            .chain(sets.into_iter().chain(maps.iter().cloned()).map(Edit::DeleteSet))
            .chain(chains.iter().cloned().map(Edit::DeleteChain));
        [self.additions, self.switch, deletions.collect()].into_iter().filter(|it| !it.is_empty())
    }
}

impl Namespace {
    /// `None` if no packet passes through the table, since it is dormant or not there.
    pub(crate) fn contents_of(&self, table: NamedTable) -> Result<Option<Contents>> {
        let read = || {
            let ask = |kind| table.id().message(kind, &[]);
            let reply = self.nftables()?.get(ask(GetTable)).none_on(&[Errno::ENOENT])?;
            if reply.is_none_or(|table| is_dormant(&table.0)) {
                return Ok(None);
            }
            let mut found = Contents::default();
            // The kernel lists the chains of every table of the family.
            let chains = self.nft_list(ask(GetChain))?;
            let chains = chains.iter().filter(|it| it.text(NFTA_CHAIN_TABLE) == table.0);
            found.chains.extend(chains.map(|it| it.text(NFTA_CHAIN_NAME)));
            for set in self.nft_list(ask(GetSet))? {
                let has = |flag| set.number(NFTA_SET_FLAGS).is_some_and(|flags| flags & flag != 0);
                let names = if has(libc::NFT_SET_MAP) { &mut found.maps } else { &mut found.sets };
                // An anonymous set goes with its rule.
                if !has(libc::NFT_SET_ANONYMOUS) {
                    names.insert(set.text(NFTA_SET_NAME));
                }
            }
            std::io::Result::Ok(Some(found))
        };
        read().context(format_args!("read the {table}"))
    }
}
