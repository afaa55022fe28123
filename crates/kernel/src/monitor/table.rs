//! Edits one nftables table, and knows whether anybody else has.
//!
//! Comparing a large table with the kernel's after each of kube-proxy's changes would cost too much.
//! But the kernel's notice of a change names the table, and the socket that asked for it.

use std::os::fd::{AsRawFd, RawFd};

use netlink_sys::{Socket, protocols::NETLINK_NETFILTER};
use nix::{
    libc,
    sys::socket::{setsockopt, sockopt},
};

use super::{is_about_table, read_events, subscribe};
use crate::{
    Namespace, Result, ResultExt,
    netlink::MAX_DATAGRAM,
    nft::{Change, Contents, Edit, Family, NamedTable},
};

/// Lost notices cost a replacement of the table, so there is room for a large transaction's.
const QUEUE_BYTES: usize = 8 << 20;

/// It is readable when any table has changed.
pub struct TableWriter {
    table: NamedTable,
    host: Namespace,
    notices: Socket,
    buffer: Vec<u8>,
    is_intact: bool,
}

impl TableWriter {
    pub fn open(table: NamedTable) -> Result<Self> {
        let notices = subscribe(NETLINK_NETFILTER, &[libc::NFNLGRP_NFTABLES as u32]);
        let notices = notices.context("subscribe to changes of nftables")?;
        if setsockopt(&notices, sockopt::RcvBufForce, &QUEUE_BYTES).is_err() {
            let _ = setsockopt(&notices, sockopt::RcvBuf, &QUEUE_BYTES);
        }
        let (host, buffer) = (Namespace::current()?, vec![0; MAX_DATAGRAM]);
        Ok(Self { table, host, notices, buffer, is_intact: false })
    }

    /// Whether the table is surely what the commits have made it. If not, [`Self::start_over`].
    pub fn is_intact(&mut self) -> bool {
        let is_complete = self.read_notices();
        self.is_intact &= is_complete;
        self.is_intact
    }

    /// Forgets what others have done so far, so the next change must replace all that this returns.
    /// `None` if no packet passes through the table.
    pub fn start_over(&mut self) -> Result<Option<Contents>> {
        self.read_notices();
        let found = self.host.contents_of(self.table);
        self.is_intact = found.is_ok();
        found
    }

    /// The number that the kernel raises at every change of any table.
    pub fn generation(&self) -> Option<u32> {
        self.host.ruleset_generation()
    }

    pub fn apply(&mut self, change: Change) -> Result<()> {
        change.into_transactions().try_for_each(|edits| self.commit(edits))
    }

    /// Makes all of the edits or none.
    fn commit(&mut self, edits: Vec<Edit>) -> Result<()> {
        let before = self.generation();
        let is_known = self.is_intact() || edits.first() == Some(&Edit::Clear);
        let outcome = self.host.edit_table(self.table, edits);
        self.is_intact = is_known && outcome.is_ok();
        // If ours was the only transaction, then the notices that were lost were ours.
        if !self.read_notices() {
            self.is_intact &= self.generation() == before.map(|it| it.wrapping_add(1));
        }
        outcome.context(format_args!("write the {}", self.table))
    }

    /// False if some were lost.
    fn read_notices(&mut self) -> bool {
        let ours = self.host.nftables().and_then(|socket| socket.port()).ok();
        read_events(&self.notices, &mut self.buffer, |notice| {
            if Some(notice.port_number()) != ours
                && notice.payload().first() == Some(&(Family::Inet as u8))
                && is_about_table(&notice, self.table.0)
            {
                self.is_intact = false;
            }
        })
    }
}

impl AsRawFd for TableWriter {
    fn as_raw_fd(&self) -> RawFd {
        self.notices.as_raw_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        nft::{DataType, Entry, Field, Hook, Rule, Set, Statement, Verdict},
        test_namespace::{in_own_namespace, sh},
    };

    const TABLE: NamedTable = NamedTable("test");

    fn set(name: &str, key: DataType) -> Set {
        let (name, key) = (name.into(), vec![key]);
        Set { name, key, value: None, is_dynamic: false, is_interval: false }
    }

    #[test]
    fn only_another_programs_change_of_the_table_counts_as_damage() {
        in_own_namespace(|host| {
            let mut writer = TableWriter::open(TABLE).unwrap();
            assert!(!writer.is_intact());
            // Far more than one message holds.
            let keys = (0..100_000).map(|it: u32| it.into()).collect();
            let fill = [Edit::AddSet(set("s", DataType::Ipv4)), Edit::AddKeys("s".into(), keys)];
            writer.commit([&[Edit::Clear], &fill[..]].concat()).unwrap();
            sh("nft add table inet other; nft add table ip test");
            assert!(writer.is_intact());
            sh("nft add chain inet test c");
            assert!(!writer.is_intact());

            writer.commit(vec![Edit::Clear]).unwrap();
            assert!(writer.is_intact());
            assert!(writer.commit([&fill[..], &[Edit::DeleteChain("c".into())]].concat()).is_err());
            assert!(!writer.is_intact() && host.keys_in(TABLE, "s").unwrap().is_empty());
        });
    }

    #[test]
    fn a_replacement_deletes_whatever_it_finds_and_does_not_add_again() {
        in_own_namespace(|_| {
            let mut writer = TableWriter::open(TABLE).unwrap();
            assert_eq!(writer.start_over().unwrap(), None);
            sh("nft 'table inet other { chain theirs {}; }; table inet test {
                chain old { tcp dport { 1, 2 } accept; }
                set kept { type ipv4_addr; }
                map jumps { type ipv4_addr : verdict; elements = { 10.0.0.1 : jump old }; }
                chain in { type filter hook input priority 0; policy drop; ip saddr vmap @jumps; }
            }'");
            let mut change = Change {
                additions: vec![Edit::AddSet(set("kept", DataType::Ipv4))],
                switch: vec![Edit::AddChain("in".into(), Some((Hook::Input, 0)))],
                ..Change::default()
            };
            change.replace(writer.start_over().unwrap().unwrap());
            writer.apply(change).unwrap();
            assert!(writer.is_intact());
            let (chains, sets) = (["in".into()].into(), ["kept".into()].into());
            let left = Contents { chains, sets, ..Contents::default() };
            assert_eq!(writer.start_over().unwrap(), Some(left));
            sh("nft list chain inet test in | grep -q 'policy accept'");
        });
    }

    #[test]
    fn a_map_of_ranges_has_both_ends_of_each_and_can_be_deleted_with_its_chain() {
        in_own_namespace(|host| {
            let name = || String::from("x");
            let rule = |statements| vec![Rule { comment: String::new(), statements }];
            let range = |(first, last): (u16, u16)| Entry {
                key: first.into(),
                last: Some(last.into()),
                verdict: Some(Verdict::Jump(name())),
            };
            let map = Set {
                value: Some(DataType::Verdict),
                is_interval: true,
                ..set("x", DataType::Port)
            };
            let is_udp = Statement::Is(Field::Transport, 17_u8.into());
            let mut writer = TableWriter::open(TABLE).unwrap();
            let edits = vec![
                Edit::Clear,
                Edit::AddChain(name(), None),
                Edit::AddRules(name(), rule(vec![Statement::Counter])),
                Edit::AddSet(map),
                Edit::AddEntries(name(), [(2, 255), (256, 256), (65534, 65535)].map(range).into()),
                Edit::AddChain("in".into(), Some((Hook::Input, 0))),
                Edit::AddRules(
                    "in".into(),
                    rule(vec![is_udp, Statement::Dispatch(Field::Port, name())]),
                ),
            ];
            writer.commit(edits).unwrap();
            sh("ip link set lo up");
            let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
            let counts = [1, 2, 255, 256, 257, 65533, 65534, 65535].map(|port| {
                socket.send_to(&[0], ("127.0.0.1", port)).unwrap();
                host.counted_packets(TABLE, "x").unwrap().unwrap()
            });
            assert_eq!(counts, [0, 1, 2, 3, 3, 3, 4, 5]);

            let flush = [Edit::FlushChain("in".into()), Edit::FlushSet(name())];
            let delete = [Edit::DeleteSet(name()), Edit::DeleteChain(name())];
            writer.commit([flush, delete].concat()).unwrap();
            assert_eq!(host.counted_packets(TABLE, "x").unwrap(), None);
        });
    }
}
