//! The supply of addresses.

use std::time::Duration;

use azcni_emulator::{ArmError, Behaviour, Fault, Op};
use azcni_lab::{Host, eventually, sealed};

use super::*;

#[test]
fn addresses_on_the_host_are_a_warning_until_one_is_leased_or_none_is_left() {
    sealed(|lab| {
        let node = installed(lab, "");
        let take = |address: &str| node.ip(&format!("address add {address}/24 dev eth0"));
        let (pod, leased) = start(&node, "web");
        let pool = node.ledger()["pool"]["nics"][0]["subnets"][0]["addresses"].clone();
        let pool = pool.as_array().unwrap().iter().map(|it| it["address"].as_str().unwrap());
        let idle: Vec<_> = pool.filter(|&address| address != leased).collect();

        take(idle[0]);
        let finding = cured(&node, "host-addresses", "warning", idle[0]);
        assert!(finding["why"].as_str().unwrap().contains("cloud-init"));
        take(&leased);
        cured(&node, "host-addresses", "fault", &format!("{leased} is leased to pod default/web"));
        assert!(pod.pings(node.address()));
        idle.iter().for_each(|address| take(address));
        doctor(&node).finding("pool", "skipped", "3 held by the host");
        cured(&node, "host-addresses", "fault", "the host holds the pool's");
    });
}

#[test]
fn no_secondary_address_is_a_fault_and_a_full_pool_a_warning() {
    sealed(|lab| {
        let node = lab.node(0);
        doctor(&node).finding("pool", "fault", "no secondary address, and no agent");
        node.claim();
        install(&node, "");
        is_clean(&node);
        start(&node, "web");
        let answer = doctor(&node);
        answer.finding("pool", "warning", "all 1 addresses are leased");
        assert_eq!(answer.code, 0);
        node.claim();
        is_clean(&node);
    });
}

#[test]
fn a_pod_whose_address_has_left_the_nic_is_named() {
    sealed(|lab| {
        let node = installed(lab, "");
        let (pod, address) = start(&node, "web");
        let without =
            node.wireserver().document().replace(&format!("\"{address}\""), "\"10.0.0.200\"");
        node.wireserver().set(Behaviour::Answering(200, without.into()));
        cured_by_deleting(&pod, "pool", &format!("{address}, which is no longer on the NIC"));
    });
}

#[test]
fn what_blocks_the_agents_claims_is_shown_until_it_clears_and_so_is_a_stopped_agent() {
    sealed(|lab| {
        lab.azure.configure(|azure| {
            (azure.write_latency, azure.retry_after) = (Duration::from_millis(100), None)
        });
        let meets = |node: &Node, reason: &str| {
            let agent = node.agent("--warm 10 --first-claim 10").start();
            eventually(reason, || node.ledger()["agent"]["obstacle"]["reason"] == reason);
            assert_eq!(ctl(node, "status -o json").json()["agent"]["obstacle"]["reason"], reason);
            assert!(ctl(node, "status").stdout.contains(&format!("Obstacle  {reason}: ")));
            agent
        };
        let write = "Microsoft.Network/networkInterfaces/write";
        let node = installed(lab, "");
        lab.azure.deny(write);
        let agent = meets(&node, "MissingRight");
        let finding = doctor(&node).finding("rights", "fault", write);
        assert!(finding["remedy"].as_str().unwrap().starts_with("az role assignment create"));
        lab.azure.allow(write);
        agent.kill();
        doctor(&node).finding("agent", "warning", "runs no more");

        let subnet = node.nic().subnet;
        lab.azure.leave_free(subnet, 0);
        let agent = meets(&node, "SubnetFull");
        doctor(&node).finding("subnet-room", "fault", "is full");
        for name in ["a", "b", "c", "d"] {
            start(&node, name);
        }
        doctor(&node).finding("agent", "skipped", "SubnetFull");
        lab.azure.leave_free(subnet, 500);
        agent.kill();
        let _agent = node.agent("--warm 10 --first-claim 10").start();
        eventually("it grew", || ctl(&node, "status -o json").json()["pool"]["free"] != 0);
        eventually("the obstacle had cleared", || node.ledger()["agent"]["obstacle"].is_null());
        is_clean(&node).finding("agent", "ok", "no obstacle");
    });
}

#[test]
fn a_full_nic_is_named_once() {
    sealed(|lab| {
        let node = installed(lab, "");
        let full = ArmError::NicFull;
        node.azure.inject(Op::Write, Fault::Error(full));
        let _agent = node.agent("--warm 10 --first-claim 10").start();
        eventually("it was refused", || node.ledger()["agent"]["obstacle"]["reason"] == "NicFull");
        let obstacle = ctl(&node, "status -o json").json()["agent"]["obstacle"].take();
        let answer = doctor(&node);
        answer.finding("nic-room", "fault", obstacle["message"].as_str().unwrap());
        assert!(answer.findings("agent", "warning").is_empty(), "{}", answer.stdout);
    });
}
