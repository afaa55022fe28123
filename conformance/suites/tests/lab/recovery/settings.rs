//! A network's settings outlive the ledger, and not the network.

use azcni_lab::traffic::dial;
use azcni_lab::{IMDS, IMDS_PORT, LEDGER, eventually, sealed};
use serde_json::json;

use super::*;
use crate::harness::commands::{ctl, install};
use crate::harness::disks::{Shortage, fill_up};

#[test]
fn the_guard_comes_back_after_the_ledger_and_the_tables_are_both_lost() {
    in_both_modes(|lab, network| {
        let losses =
            [format!("rm {LEDGER}"), format!("truncate -s 9 {LEDGER}"), "rm -r /run/azcni".into()];
        for (loss, by_agent) in losses.iter().zip([false, true, true]) {
            let node = lab.node(2);
            let open = network.with(json!({"ipMasq": true}));
            let (pod, _) = open.start(&node, "early");
            dial(&pod, (IMDS, IMDS_PORT)).expect("the guard is off at first");
            let _later = open.with(json!({"blockMetadata": true})).start(&node, "later");
            node.run(loss);
            node.run("nft flush ruleset");

            let _agent = by_agent.then(|| node.agent("--pool static").start());
            assert!(by_agent || ctl(&node, "repair").code == 0);
            eventually("the table was back", || node.run("nft list tables").contains("inet azcni"));
            let refusal = dial(&pod, (IMDS, IMDS_PORT)).unwrap_err();
            assert_eq!(refusal.kind(), std::io::ErrorKind::ConnectionRefused, "after `{loss}`");
        }
    });
}

/// An earlier release made no copy, and an upgrade need not change any setting.
#[test]
fn the_installer_and_the_agent_each_make_a_missing_copy() {
    sealed(|lab| {
        let node = lab.node(1);
        let has_copy = || node.read("/var/lib/azcni/settings.json").contains("blockMetadata");
        install(&node, "");
        node.run("rm -r /var/lib/azcni");
        install(&node, "");
        assert!(has_copy());

        let agent = node.agent("--pool static --metadata-interval 100ms").start();
        agent.wait_until_ready();
        // In one step, since the agent may write there meanwhile.
        node.run("mv /var/lib/azcni /var/lib/lost");
        eventually("the copy was back", has_copy);
    });
}

#[test]
fn settings_that_could_not_be_copied_leave_no_older_copy() {
    sealed(|lab| {
        let (node, network) = (lab.node(2), Network::new("transparent"));
        let (pod, _) = network.start(&node, "early");
        let _full = fill_up(&node, "/var/lib", Shortage::Blocks);
        let _later = network.with(json!({"blockMetadata": true})).start(&node, "later");
        node.run("rm -r /run/azcni");
        assert_eq!(ctl(&node, "repair").code, 0);
        assert_eq!(node.ledger()["networks"], json!({}));
        assert!(node.run("nft list table inet azcni").contains("no IMDS for pods"));
        drop(pod);
    });
}

const EXTRA: &str = "198.51.100.0/24";

fn spares_extra(node: &Node) -> bool {
    node.run("nft list table inet azcni").contains(EXTRA)
}

fn named(name: &str, extra: &[&str]) -> Network {
    let spared = [&["10.0.0.0/8"], extra].concat();
    Network::new("transparent")
        .with(json!({"name": name, "ipMasq": true, "nonMasqueradeCIDRs": spared}))
}

#[test]
fn a_networks_rules_go_with_the_next_add_after_its_last_pod() {
    sealed(|lab| {
        for pin in [json!({}), json!({"master": "eth0"})] {
            let (node, old, new) =
                (lab.node(3), named("old", &[EXTRA]).with(pin), named("new", &[]));
            let (last, _) = old.start(&node, "last");
            let first = node.pod("first");
            let check = new.add_and_check(&first);
            assert!(spares_extra(&node));
            old.del(&last);
            check.run().silent();

            let _second = new.start(&node, "second");
            assert!(!spares_extra(&node));
            check.run().silent();
            old.add(&last);
            assert!(spares_extra(&node));
        }
    });
}

#[test]
fn the_installer_ends_the_rules_of_a_network_that_has_no_pod() {
    sealed(|lab| {
        let (node, old) = (lab.node(1), named("old", &[EXTRA]));
        old.del(&old.start(&node, "last").0);
        assert!(spares_extra(&node));
        install(&node, "--network-name new");
        assert!(!spares_extra(&node));
        assert_eq!(node.ledger()["networks"]["old"], json!(null));
    });
}
