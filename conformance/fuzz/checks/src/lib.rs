//! The bodies of the fuzz targets. They are in the main workspace, so that `hack/test` lints them
//! and replays the seeds, among which is every input that once failed.

#![allow(clippy::expect_used, clippy::unwrap_used, reason = "a panic is how a check fails")]

mod alias;
mod api_list;
mod args;
mod arm;
mod azure_node;
mod cloud_init;
mod cni_folders;
mod config;
mod containerd;
mod credentials;
mod crio;
mod firewall;
mod history;
mod kubeconfig;
mod kubernetes;
mod ledger;
mod manifest;
mod node_state;
mod pod_answers;
mod policy;
mod rtnetlink;
mod uniform;
mod v1_state;
mod wireserver;
mod words;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

pub type Check = fn(&[u8]);

/// Each is named as its folder in `seeds/`.
const CHECKS: [(&str, Check); 28] = [
    ("alias", alias::check),
    ("api_list", api_list::check),
    ("args", args::check),
    ("arm", arm::check),
    ("azure_json", credentials::check_azure_json),
    ("azure_node", azure_node::check),
    ("certificate", credentials::check_certificate),
    ("cloud_init", cloud_init::check),
    ("cni_folders", cni_folders::check),
    ("config", config::check),
    ("containerd", containerd::check),
    ("crio", crio::check),
    ("history", history::check),
    ("iptables", firewall::check_iptables),
    ("kubeconfig", kubeconfig::check),
    ("kubernetes", kubernetes::check),
    ("ledger", ledger::check),
    ("login", kubeconfig::check_login),
    ("manifest", manifest::check),
    ("nftables", firewall::check_nftables),
    ("node_state", node_state::check),
    ("pod_answers", pod_answers::check),
    ("policy", policy::check),
    ("rtnetlink", rtnetlink::check),
    ("uniform", uniform::check),
    ("v1_state", v1_state::check),
    ("wireserver", wireserver::check),
    ("words", words::check),
];

pub fn named(name: &str) -> Option<Check> {
    CHECKS.into_iter().find(|(own, _)| *own == name).map(|(_, check)| check)
}

fn json_lines(input: &[u8]) -> impl Iterator<Item = Value> {
    input.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok())
}

/// Returns the value as it was read back, and checks that writing it again gives the same bytes.
fn survives_a_rewrite<T: DeserializeOwned + Serialize>(value: T) -> T {
    let written = serde_json::to_string(&value).expect("we can write what we read");
    let read = serde_json::from_str(&written).expect("we can read what we wrote");
    assert_eq!(serde_json::to_string(&read).unwrap(), written);
    read
}

fn is_a_short_line(text: &str, max_chars: usize) {
    assert!(text.chars().count() <= max_chars && !text.contains(char::is_control), "{text:?}");
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    use super::*;

    #[test]
    fn every_seed_passes_its_check() {
        let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("../seeds");
        assert_eq!(fs::read_dir(&seeds).unwrap().count(), CHECKS.len());
        for (name, check) in CHECKS {
            for seed in fs::read_dir(seeds.join(name)).unwrap().map(|seed| seed.unwrap().path()) {
                println!("{}", seed.display());
                check(&fs::read(seed).unwrap());
            }
        }
    }

    /// A check passes at once on what does not parse, so a seed that went stale would try nothing.
    #[test]
    fn the_fullest_seeds_still_parse() {
        let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("../seeds");
        let seed = |name: &str| fs::read_to_string(seeds.join(name)).unwrap();
        serde_json::from_str::<azcni_ledger::Ledger>(&seed("ledger/every-part")).unwrap();
        let request = azcni_cni::Request::read(seed("config/every-key").as_bytes()).unwrap();
        let (mode, endpoints) = (azcni_config::Mode::Transparent, Default::default());
        azcni_config::Network::parse(request.document(), mode, &endpoints).unwrap();
        azcni_metadata::document::from_xml(&seed("wireserver/two-nics")).unwrap();
        azcni_metadata::document::from_json(&seed("wireserver/file")).unwrap();
        assert!(
            !azcni_migrate::state::NetworkFile(seed("v1_state/network").parse().unwrap())
                .endpoints()
                .is_empty()
        );
        assert!(
            !azcni_migrate::state::IpamFile(seed("v1_state/ipam").parse().unwrap())
                .in_use()
                .is_empty()
        );
    }

    #[test]
    fn the_seeds_of_the_cluster_and_of_azure_still_parse() {
        let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("../seeds");
        let seed = |name: &str| fs::read(seeds.join(name)).unwrap();
        fn last<T: DeserializeOwned>(text: Vec<u8>) -> T {
            serde_json::from_value(json_lines(&text).last().unwrap()).unwrap()
        }
        assert_eq!(last::<azcni_netpol::NetworkPolicy>(seed("policy/every-part")).error, None);
        last::<azcni_k8s::azure_node::AzureNode>(seed("azure_node/every-part"));
        last::<azcni_k8s::PoolReport>(seed("kubernetes/pool-report"));
        last::<azcni_ledger::history::Entry>(seed("history/every-event"));
        last::<azcni_ledger::feed::Item>(seed("history/feed"));
        last::<azcni_ctl::parsers::protocol::Results>(seed("pod_answers/check"));
        assert!(arm::read(last(seed("arm/nic"))).is_some());
        for name in ["pem", "pkcs12-aes", "pkcs12-legacy", "pkcs12-plain"] {
            credentials::certificate(seeds.join("certificate").join(name)).check().unwrap();
        }
        let damaged = credentials::certificate(seeds.join("certificate/damaged-key"));
        assert!(damaged.check().unwrap_err().contains("has a damaged key"));
        for name in ["two-nics", "failed-write"] {
            assert!(uniform::read(&seed(&format!("uniform/{name}"))).is_some(), "{name}");
        }
    }

    #[test]
    fn the_seeds_of_azcnictl_and_of_the_kernel_still_parse() {
        use azcni_k8s::parsers::{Kubeconfig, from_kubeconfig, take_credential};
        let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("../seeds");
        let text = |name: &str| fs::read_to_string(seeds.join(name)).unwrap();
        for name in ["kubeconfig/kubelogin", "kubeconfig/token"] {
            from_kubeconfig(Kubeconfig::from_yaml(&text(name)).unwrap()).unwrap();
        }
        for name in ["login/token", "login/certificate"] {
            take_credential(&mut Default::default(), "login", text(name).as_bytes()).unwrap();
        }
        for name in ["manifest/controller", "manifest/list"] {
            azcni_ctl::parsers::parse_manifest(&text(name)).unwrap();
        }
        let crio = azcni_ctl::parsers::crio(seeds.join("crio/every-key"), &seeds.join("absent"));
        assert_eq!(crio.unwrap().bin_dirs.len(), 2);
        for seed in fs::read_dir(seeds.join("rtnetlink")).unwrap().map(|it| it.unwrap().path()) {
            let replies = azcni_kernel::parsers::replies(&fs::read(&seed).unwrap());
            assert!(matches!(replies[..], [Some(_), ..]), "{}", seed.display());
        }
    }
}
