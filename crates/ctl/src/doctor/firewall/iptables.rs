//! Reads the rules of legacy iptables, which netlink does not show, from `iptables-save`.

use std::{fs, io::ErrorKind, process::Command, time::Duration};

use azcni_io::run_with_timeout;
use azcni_kernel::firewall::{Action, ForeignChain, ForeignRule, ForeignTable, Match, Selector};
use azcni_kernel::nft::Hook;
use ipnetwork::IpNetwork;

use super::trace::{Header, octets};

/// These take the place of an nftables family in a [`ForeignTable`].
pub const IPV4: &str = "iptables";
pub const IPV6: &str = "ip6tables";
const TIMEOUT: Duration = Duration::from_secs(2);

/// `None` where the table is not loaded. Listing it would load it.
pub fn table(family: &'static str, name: &str) -> Result<Option<ForeignTable>, String> {
    let names = format!("/proc/net/{}_names", family.replace("tables", "_tables"));
    let loaded = match fs::read_to_string(names) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        other => other.map_err(|error| format!("cannot look for legacy {family}: {error}"))?,
    };
    if !loaded.lines().any(|line| line == name) {
        return Ok(None);
    }
    let list = |program| {
        let output =
            run_with_timeout(Command::new(program).args(["-t", name]), "", TIMEOUT).ok()?;
        let text = String::from_utf8_lossy(&output.stdout).into_owned();
        (output.status.success() && !text.contains("(nf_tables)")).then_some(text)
    };
    let program = format!("{family}-legacy-save");
    let programs = [program.clone(), format!("/usr/sbin/{program}"), format!("{family}-save")];
    let text = programs.into_iter().find_map(list).ok_or_else(|| {
        format!("legacy {family} is loaded, and nothing here can list it; on the host, see `{family}-legacy -t {name} -S`")
    })?;
    Ok(Some(ForeignTable { family, name: name.into(), chains: chains(&text) }))
}

pub fn chains(text: &str) -> Vec<ForeignChain> {
    let mut chains = Vec::<ForeignChain>::new();
    for line in text.lines() {
        // Only comments and log prefixes are quoted.
        let unquoted = line.replace("\\\"", "");
        let unquoted = unquoted.split('"').step_by(2).collect::<Vec<_>>().join("_");
        match unquoted.split_whitespace().collect::<Vec<_>>()[..] {
            [head, policy, ..] if head.starts_with(':') => chains.push(ForeignChain {
                name: head.trim_start_matches(':').into(),
                hook: match head {
                    ":FORWARD" => Some(Hook::Forward),
                    ":POSTROUTING" => Some(Hook::Postrouting),
                    _ => None,
                },
                drops_by_default: policy == "DROP",
                rules: Vec::new(),
            }),
            ["-A", chain, ref words @ ..] => {
                if let Some(chain) = chains.iter_mut().find(|known| known.name == chain) {
                    chain.rules.push(rule(words));
                }
            }
            _ => {}
        }
    }
    chains
}

fn rule(mut words: &[&str]) -> ForeignRule {
    let mut rule = ForeignRule::default();
    let mut negated = false;
    while let [option, rest @ ..] = words {
        let value = rest.first().copied().unwrap_or_default();
        match *option {
            "-j" => {
                rule.action = Action::of_target(value).unwrap_or(Action::Jump(value.into()));
                break;
            }
            "-g" => rule.action = Action::Goto(value.into()),
            "-m" if ["comment", "tcp", "udp", "conntrack", "state", "mark"].contains(&value) => {}
            "--comment" => {}
            _ if option.starts_with('-') => {
                rule.matches.push(test(option, value).unwrap_or_default().inverted(negated));
            }
            _ => {}
        }
        negated = *option == "!";
        words = rest;
    }
    rule
}

fn test(option: &str, value: &str) -> Option<Match> {
    let name = |field| match value.strip_suffix('+') {
        Some(prefix) => Match::equals(field, prefix.as_bytes()),
        None => Match::equals(field, &[value.as_bytes(), &[0]].concat()),
    };
    let prefix = |offset: fn(Header) -> u32| {
        let prefix: IpNetwork = value.parse().ok()?;
        let field = Selector::Network(offset(Header::of(prefix.ip())));
        Some(Match::masked(field, &octets(prefix.mask()), &octets(prefix.network())))
    };
    let hex =
        |text: &str| u32::from_str_radix(text.strip_prefix("0x")?, 16).map(u32::to_ne_bytes).ok();
    match option {
        "-i" => Some(name(Selector::InName)),
        "-o" => Some(name(Selector::OutName)),
        "-s" => prefix(|header| header.source),
        "-d" => prefix(|header| header.destination),
        "-p" => Some(Match::equals(Selector::Protocol, &[if value == "tcp" { 6 } else { 0 }])),
        "--dport" => {
            Some(Match::equals(Selector::Transport(2), &value.parse::<u16>().ok()?.to_be_bytes()))
        }
        "--ctstate" | "--state" => {
            let is_new = value.split(',').any(|state| state == "NEW");
            Some(Match::any_bit(Selector::ConnectionState, if is_new { u32::MAX } else { 0 }))
        }
        "--mark" => {
            let (mark, mask) = value.split_once('/').unwrap_or((value, "0xffffffff"));
            Some(Match::masked(Selector::Mark, &hex(mask)?, &hex(mark)?))
        }
        _ => None,
    }
}
