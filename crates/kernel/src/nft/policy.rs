//! What the plugin, the installer and `azcnictl` ask of the policy engine's table.
//!
//! The table is the engine's to write. All that the others know of it is its name, one chain and one map,
//! which has an element for a host link once all of that pod's rules are in.

use std::{
    io,
    time::{Duration, Instant},
};

use netlink_sys::{Socket, protocols::NETLINK_NETFILTER};
use nix::{
    errno::Errno,
    libc::{MSG_DONTWAIT, NFNLGRP_NFTABLES},
    sys::{
        socket::{setsockopt, sockopt},
        time::TimeVal,
    },
};

use super::request::{MessageType::*, TableId, data, is_dormant};
use super::{ruleset::*, uapi::*};
use crate::{Error, Namespace, Result, ResultExt, netlink::*};

/// The engine's table, as messages name it.
pub const POLICY_TABLE: &str = "nftables table inet azcni-policy";

pub(crate) const POLICY_TABLE_NAME: &str = "azcni-policy";
const TABLE: TableId = TableId(Family::Inet, POLICY_TABLE_NAME);
/// Its keys are the indexes of host links.
const ADMITTED: &str = "ingress";
/// The chain that looks a link up there.
const HOOK: &str = "to_pod";
/// How the kernel says that it has no such table, map or element, or no nftables at all.
const ABSENT: &[Errno] =
    &[Errno::ENOENT, Errno::EAFNOSUPPORT, Errno::EOPNOTSUPP, Errno::EPROTONOSUPPORT, Errno::EINVAL];
/// How long a wait sleeps if the ruleset does not change, and so how far it may overrun its time.
const LONGEST_SLEEP: TimeVal = TimeVal::new(0, 50_000);

impl Namespace {
    /// Whether the engine's table is there, and packets pass through it.
    pub fn policy_is_in_force(&self) -> Result<bool> {
        if self.policy_table()?.is_none_or(|table| is_dormant(&table)) {
            return Ok(false);
        }
        // `nft flush table` leaves the maps, and takes the rules.
        let rules = self.nft_list(TABLE.message(GetRule, &[text(NFTA_RULE_CHAIN, HOOK)]));
        Ok(!rules.context(format_args!("read the {POLICY_TABLE}"))?.is_empty())
    }

    /// Whether the engine's table is there, even if somebody has made it dormant.
    pub fn has_policy_table(&self) -> Result<bool> {
        Ok(self.policy_table()?.is_some())
    }

    fn policy_table(&self) -> Result<Option<Vec<u8>>> {
        let reply = self.nftables().and_then(|socket| socket.get(TABLE.message(GetTable, &[])));
        let reply = reply.none_on(ABSENT).context(format_args!("read the {POLICY_TABLE}"))?;
        Ok(reply.map(|table| table.0))
    }

    /// Whether the rules of the pod behind this host link are in force. It asks for one element, so
    /// its cost does not grow with the table.
    pub fn policy_admits(&self, link: u32) -> Result<bool> {
        let element = nested(NFTA_LIST_ELEM, &[data(NFTA_SET_ELEM_KEY, &link.to_ne_bytes())]);
        let list = nested(NFTA_SET_ELEM_LIST_ELEMENTS, &[element]);
        let query = TABLE.message(GetSetElement, &[text(NFTA_SET_ELEM_LIST_SET, ADMITTED), list]);
        let reply = self.nftables().and_then(|socket| socket.get(query));
        let reply = reply.none_on(ABSENT).context(format_args!("read the {POLICY_TABLE}"))?;
        Ok(reply.is_some() && self.policy_is_in_force()?)
    }

    /// Waits until [`Self::policy_admits`] the link. False if that has not happened in time.
    pub fn await_policy(&self, link: u32, timeout: Duration) -> Result<bool> {
        let started = Instant::now();
        if self.policy_admits(link)? {
            return Ok(true);
        }
        // From here on no change is missed, since each look comes after the queue was emptied.
        let changes = RulesetChanges::open().context("subscribe to changes of nftables")?;
        while !self.policy_admits(link)? {
            if started.elapsed() >= timeout {
                return Ok(false);
            }
            changes.wait();
        }
        Ok(true)
    }

    /// Fails, naming the option, if the kernel lacks what the engine's table needs. Sets and maps
    /// are part of nftables itself. This changes nothing, and takes `NET_ADMIN`.
    pub fn try_policy_table(&self) -> Result<()> {
        let counted = String::from("counted");
        let statements = vec![
            Statement::HasAnyBit(Field::ConnectionState, 1),
            Statement::Count(vec![Field::Source], counted.clone(), 1),
        ];
        let rules = vec![Rule { comment: String::new(), statements }];
        let chain = Chain { name: "trial".into(), base: Some((Hook::Postrouting, 0)), rules };
        let set = Set {
            name: counted,
            key: vec![DataType::Ipv4],
            value: None,
            is_dynamic: true,
            is_interval: false,
        };
        let mut tried =
            self.try_table(&Table { family: Family::Inet, sets: vec![set], chains: vec![chain] });
        if let Err(Error::UnmetRequirement(unmet)) = &mut tried {
            unmet.problem = unmet.problem.replace(&Family::Inet.to_string(), "network policy");
        }
        tried
    }

    /// Returns whether there was a table to remove.
    pub fn remove_policy_table(&self) -> Result<bool> {
        // Even a transaction that fails waits for the kernel, and most nodes have no such table.
        if !self.has_policy_table()? {
            return Ok(false);
        }
        // A deleted table's rules run on for a moment with empty maps, in which every link is closed.
        let commit = |kind| self.nft_commit(vec![TABLE.message(kind, &[])]);
        let removed = commit(DeleteRule).and_then(|()| commit(DeleteTable));
        removed.ignore(ABSENT).context(format_args!("remove the {POLICY_TABLE}")).map(|()| true)
    }
}

/// Wakes its owner when any table changes. In a burst every waiting ADD hears every transaction, so
/// the notices are never read: the queue is as short as the kernel allows, and it drops the rest.
struct RulesetChanges(Socket);

impl RulesetChanges {
    fn open() -> io::Result<Self> {
        let mut socket = Socket::new(NETLINK_NETFILTER)?;
        socket.bind_auto()?;
        setsockopt(&socket, sockopt::RcvBuf, &0)?;
        setsockopt(&socket, sockopt::ReceiveTimeout, &LONGEST_SLEEP)?;
        socket.add_membership(NFNLGRP_NFTABLES as u32)?;
        Ok(Self(socket))
    }

    /// Sleeps until there is a notice, and then empties the queue.
    fn wait(&self) {
        /// More than the queue holds, so only a stream of changes ends the loop this way.
        const MAX_READS: usize = 16;
        for flags in [0].into_iter().chain([MSG_DONTWAIT; MAX_READS]) {
            let read = self.0.recv(&mut &mut [0_u8; 1][..], flags);
            if read.is_err() && !read.failed_with(&[Errno::ENOBUFS]) {
                return;
            }
        }
    }
}
