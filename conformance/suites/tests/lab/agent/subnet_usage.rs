//! Azure's count of a subnet, in the metrics. `ctl::cluster_views` has `azcnictl subnets`.

use azcni_emulator::{SUBNET, group_scope};

use super::*;
use crate::harness::commands::ctl;

const SIZE: f64 = 1019.0;

fn of_subnet(agent: &Agent, name: &str) -> Option<f64> {
    agent.metric(&format!(r#"azcni_subnet_{name}{{subnet="{SUBNET}"}}"#))
}

#[test]
fn the_count_includes_other_machines_and_follows_them_at_each_resync() {
    in_quick_lab(|lab| {
        let node = lab.node(0);
        lab.azure.leave_free(SUBNET, 104);
        let agent = start(&node, &format!("{FOUR} --resync-interval 1s"));
        until("it had counted", || of_subnet(&agent, "used") == Some(SIZE - 100.0));
        until("it showed its share, and the time of the count", || {
            of_subnet(&agent, "addresses") == Some(5.0)
                && of_subnet(&agent, "counted_timestamp_seconds").is_some()
        });
        let first = of_subnet(&agent, "counted_timestamp_seconds").unwrap();
        lab.azure.leave_free(SUBNET, 0);
        until("it had counted again", || of_subnet(&agent, "used") == Some(SIZE));
        until("the time had moved", || {
            of_subnet(&agent, "counted_timestamp_seconds") > Some(first)
        });
        let build = format!(r#"azcni_build_info{{version="{}"}}"#, version(&node));
        assert_eq!(agent.metric(&build), Some(1.0));
    });
}

fn version(node: &Node) -> String {
    ctl(node, "--version").stdout.split_whitespace().nth(1).unwrap().to_owned()
}

#[test]
fn without_the_right_to_count_there_is_no_figure_until_a_claim_finds_the_subnet_full() {
    in_quick_lab(|lab| {
        let node = lab.node(0);
        let (identity, usages) = (node.azure.identity(), "Microsoft.Network/*/usages/read");
        lab.azure.revoke_rights(&identity);
        lab.azure.grant_except(&identity, &["*"], &[usages], &group_scope());
        let agent = start_warm(&node);
        until("it had been refused", || agent.log().contains("cannot count the subnet's"));
        assert_eq!(of_subnet(&agent, "used"), None);
        assert!(node.ledger()["agent"]["obstacle"].is_null());

        lab.azure.leave_free(SUBNET, 0);
        let _pods = fill(&node);
        until("the refusal had counted", || of_subnet(&agent, "used") == Some(SIZE));
        lab.azure.leave_free(SUBNET, 100);
        assert_eq!(ctl(&node, "retry").code, 0);
        until("the subnet was full no more", || of_subnet(&agent, "used").is_none());
    });
}
