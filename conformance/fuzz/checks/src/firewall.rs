//! Other programs' rules, from `iptables-save` or from nftables, and `doctor`'s trace through them.

use azcni_ctl::parsers::{Answer, Packet, iptables::chains};
use azcni_kernel::{
    Link,
    firewall::{Action, ForeignChain, ForeignRule, ForeignTable, decode},
    nft::Family,
    parsers::{decode_count, decode_element, key_of_flow},
};
use itertools::Itertools;

pub fn check_iptables(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let comment = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["-A", chain, ref rest @ ..] if !line.contains(['"', '\\']) => {
            format!(r#"-A {chain} -m comment --comment "a \" -j DROP" {}"#, rest.join(" "))
        }
        _ => line.into(),
    };
    let rules = |text: &str| Vec::from_iter(chains(text).into_iter().map(|chain| chain.rules));
    assert_eq!(rules(&text.lines().map(comment).join("\n")), rules(&text), "a comment mattered");
    is_blamed_only_for_a_drop(chains(&text));
}

/// A rule's attributes, and then those of each element of a set, with `|` between them.
pub fn check_nftables(input: &[u8]) {
    let parts = || input.split(|&byte| byte == b'|');
    let rule = decode::rule(parts().next().unwrap(), &|_| Some(decode::set(parts().skip(1))));
    let chain = ForeignChain { name: "forward".into(), rules: vec![rule], ..Default::default() };
    is_blamed_only_for_a_drop(vec![chain]);
    parts().skip(1).for_each(reads_as_an_element_of_ours);
    // A tracked connection has attributes of the same form. A key with no tuple would match them all.
    if let Some(key) = key_of_flow(input) {
        assert_eq!(key_of_flow(&key), Some(key));
    }
}

/// The sets that we fill and those that packets fill have a reader each, and the two must agree.
fn reads_as_an_element_of_ours(attributes: &[u8]) {
    let element = |has_port| decode_element(Family::Inet, "set", has_port, attributes);
    assert_eq!(element(false).map(|it| it.address), decode_count(attributes).map(|it| it.address));
    assert!(element(true).is_none_or(|it| it.port.is_some()));
}

fn is_blamed_only_for_a_drop(chains: Vec<ForeignChain>) {
    let link = |index, name: &str| Link { index, name: name.into(), ..Link::default() };
    let (nic, pod, other) = (link(2, "eth0"), link(3, "azv1"), link(4, "azv2"));
    let packet = |host, link| Packet {
        from: ([10, 0, 0, host].into(), link),
        to: ([10, 1, 0, 9].into(), &nic),
    };
    let table = ForeignTable { family: "ip", name: "filter".into(), chains };
    let has_drop = table.chains.iter().flat_map(|chain| &chain.rules).any(drops);
    for chain in &table.chains {
        let trace = packet(5, &pod).trace(packet(6, &other), &table, chain);
        assert!(trace.passes == Answer::Yes || has_drop || chain.drops_by_default);
        // The remedy inserts a rule there.
        assert!(trace.dropped_at.is_none_or(|position| position <= chain.rules.len()));
    }
}

fn drops(rule: &ForeignRule) -> bool {
    match &rule.action {
        Action::Map(arms) => arms.iter().any(drops),
        action => *action == Action::Drop,
    }
}
