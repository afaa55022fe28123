//! The policy rules that choose a routing table, as `ip rule` shows them.

use std::{fmt, io, net::IpAddr};

use ipnetwork::IpNetwork;
use netlink_packet_core::NLM_F_CREATE;
use netlink_packet_route::{
    AddressFamily::{self, Inet, Inet6},
    RouteNetlinkMessage::*,
    route::RouteProtocol,
    rule::{RuleAttribute::*, *},
};
use nix::errno::Errno;

use crate::{Namespace, Result, ResultExt, netlink::*, route::family};

/// systemd-networkd deletes the rules of other programs, unless they have this protocol.
const OUR_PROTOCOL: RuleAttribute = Protocol(RouteProtocol::Kernel);
/// How the kernel reports that a rule suppresses nothing.
const UNSET: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PolicyRule {
    pub priority: u32,
    pub table: u32,
    pub source: Option<IpAddr>,
    /// The family of a rule that has no source.
    pub is_ipv6: bool,
    /// A value and its mask.
    pub mark: Option<(u32, u32)>,
    /// Passes over a route whose prefix is no longer than this.
    pub skip_prefixes: Option<u32>,
    /// Passes over a route through a link of this group.
    pub skip_group: Option<u32>,
}

impl PolicyRule {
    fn family(&self) -> AddressFamily {
        self.source.map_or(if self.is_ipv6 { Inet6 } else { Inet }, family)
    }

    fn message(&self) -> RuleMessage {
        let mut message = RuleMessage::default();
        message.header.family = self.family();
        message.header.action = RuleAction::ToTable;
        message.attributes = vec![Priority(self.priority), Table(self.table), OUR_PROTOCOL];
        if let Some(source) = self.source {
            message.header.src_len = IpNetwork::from(source).prefix();
            message.attributes.push(Source(source));
        }
        if let Some((value, mask)) = self.mark {
            message.attributes.extend([FwMark(value), FwMask(mask)]);
        }
        message.attributes.extend(self.skip_prefixes.map(SuppressPrefixLen));
        message.attributes.extend(self.skip_group.map(SuppressIfGroup));
        message
    }

    pub(crate) fn decode(message: &RuleMessage) -> Self {
        let mut rule = Self::default();
        let (mut mark, mut mask) = (0, None);
        for attribute in &message.attributes {
            match *attribute {
                Priority(priority) => rule.priority = priority,
                Table(table) => rule.table = table,
                Source(source) => rule.source = Some(source),
                FwMark(value) => mark = value,
                FwMask(bits) => mask = Some(bits),
                SuppressPrefixLen(length) if length != UNSET => rule.skip_prefixes = Some(length),
                SuppressIfGroup(group) if group != UNSET => rule.skip_group = Some(group),
                _ => {}
            }
        }
        rule.mark = mask.map(|mask| (mark, mask));
        rule.is_ipv6 = message.header.family == Inet6 && rule.source.is_none();
        rule
    }
}

impl Namespace {
    pub(crate) fn add_rule(&self, rule: &PolicyRule) -> io::Result<()> {
        self.rtnl.create(NewRule(rule.message()))
    }

    pub(crate) fn delete_rule(&self, rule: &PolicyRule) -> io::Result<()> {
        self.rtnl.change(DelRule(rule.message()), 0).ignore(&[Errno::ENOENT])
    }

    /// The kernel puts a rule behind the others of its priority, and deletes the first of equals.
    /// So adding before deleting moves the rules to the end without a moment's gap.
    pub(crate) fn add_last_rules(&self, wanted: &[PolicyRule]) -> io::Result<()> {
        let misplaced: Vec<_> = self.all_rules()?.ours().filter(|it| wanted.contains(it)).collect();
        for rule in wanted {
            self.rtnl.change(NewRule(rule.message()), NLM_F_CREATE)?;
        }
        misplaced.iter().rev().try_for_each(|rule| self.delete_rule(rule))
    }

    /// The rules of both families that could be ours.
    pub fn rules(&self) -> Result<Vec<PolicyRule>> {
        Ok(self.all_rules().context("list policy rules")?.ours().collect())
    }

    pub(crate) fn all_rules(&self) -> io::Result<RuleList> {
        self.dump_rules(DECODE_ALL)
    }

    /// At least those of `wanted` that exist. Each pod may have a rule, and one whose bytes hold no
    /// wanted source is not worth decoding.
    pub(crate) fn rules_among(&self, wanted: &[PolicyRule]) -> io::Result<Vec<PolicyRule>> {
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let sources: Vec<_> = wanted.iter().filter_map(|rule| rule.source).collect();
        let is_wanted = |word: &[u8; 4]| sources.contains(&IpAddr::from(*word));
        let rules = self.dump_rules(&|payload| {
            // The third byte of `fib_rule_hdr` is the length of the source's prefix.
            let has_ipv4_source = matches!(payload, [_, _, 32, ..]);
            !has_ipv4_source || payload.as_chunks().0.iter().any(is_wanted)
        })?;
        Ok(rules.ours().collect())
    }

    fn dump_rules(&self, prefilter: Prefilter) -> io::Result<RuleList> {
        self.rtnl.fold(GetRule(RuleMessage::default()), prefilter, |list: &mut RuleList, reply| {
            if let NewRule(rule) = reply
                && matches!(rule.header.family, Inet | Inet6)
            {
                list.push(PolicyRule::decode(&rule), rule.attributes.contains(&OUR_PROTOCOL));
            }
        })
    }
}

/// A namespace's rules in the order that they are tried, each with whether it could be ours.
#[derive(Debug, Default)]
pub struct RuleList(Vec<(PolicyRule, bool)>);

impl RuleList {
    /// Another program's rule is kept only if it follows one of ours at the same priority.
    fn push(&mut self, rule: PolicyRule, is_ours: bool) {
        if is_ours || matches!(self.0.last(), Some((last, true)) if last.priority == rule.priority)
        {
            self.0.push((rule, is_ours));
        }
    }

    pub fn ours(&self) -> impl Iterator<Item = PolicyRule> {
        self.0.iter().filter(|(_, is_ours)| *is_ours).map(|(rule, _)| *rule)
    }

    /// Whether `wanted`, which share a priority, come after all other rules that have it.
    pub fn ends_with(&self, wanted: &[PolicyRule]) -> bool {
        let rank = |rule: &PolicyRule| (rule.family(), rule.priority);
        let same_rank =
            self.0.iter().filter(|(rule, _)| wanted.first().map(rank) == Some(rank(rule)));
        let last = same_rank.rev().take(wanted.len()).copied();
        last.eq(wanted.iter().rev().map(|&rule| (rule, true)))
    }
}

impl fmt::Display for PolicyRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}rule {}", if self.is_ipv6 { "IPv6 " } else { "" }, self.priority)?;
        if let Some(source) = self.source {
            write!(f, " from {source}")?;
        }
        if let Some((value, mask)) = self.mark {
            write!(f, " fwmark {value:#x}/{mask:#x}")?;
        }
        write!(f, " lookup {}", self.table)
    }
}
