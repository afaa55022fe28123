//! With `networkPolicy`, nothing from a moment without rules reaches into a pod's life.

use std::fs::File;
use std::net::{Ipv4Addr, UdpSocket};
use std::time::Duration;

use azcni_emulator::SUBNET;
use azcni_lab::{Host, Node, Pod, eventually, sealed};
use nix::sys::signal::Signal;
use serde_json::json;

use super::policy::{NO_TABLE, TRY_AGAIN, is_up, start_waiting_add, waiting_adds, with_table};
use crate::datapath::dual_stack::dual_stack;
use crate::harness::locks::{signal, stop};
use crate::harness::network::Network;
use crate::harness::policy::{admit, admit_all, hold_engines_lock, key, make_table};

#[test]
fn a_packet_that_came_before_the_rules_does_not_wait_for_the_pod() {
    sealed(|lab| {
        let node = lab.node(1);
        let pod = node.pod("web");
        let inbox = pod.enter(|| UdpSocket::bind("0.0.0.0:7000")).unwrap();
        inbox.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        let sender = node.enter(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
        let add = start_waiting_add(&pod);
        stop(add.pid());
        let address = *node.leases().first().unwrap();
        sender.send_to(b"early", (address, 7000)).unwrap();

        make_table(&node);
        admit(&pod);
        signal(add.pid(), Signal::SIGCONT);
        add.finish().address();
        sender.send_to(b"later", (address, 7000)).unwrap();
        let mut first = [0; 5];
        inbox.recv(&mut first).unwrap();
        assert_eq!(&first, b"later");
    });
}

fn lose_rules_during_the_wait_for_a_lock(pod: &Pod) {
    let (node, add) = (pod.node(), start_waiting_add(pod));
    let lock = node.enter(|| File::open("/run/azcni/node.lock")).unwrap();
    lock.lock().unwrap();
    admit(pod);
    eventually("ADD had seen its rules", || waiting_adds(node) == 0);
    node.run("nft delete table inet azcni-policy");
    drop(lock);
    add.finish().error(TRY_AGAIN, &[NO_TABLE]);
}

#[test]
fn rules_that_go_while_add_waits_for_a_lock_keep_the_pod_down() {
    sealed(|lab| {
        let node = with_table(lab, 1);
        let pod = node.pod("web");
        lose_rules_during_the_wait_for_a_lock(&pod);
        node.audit(&[]);
    });
}

#[test]
fn rules_that_go_while_the_repeat_of_a_killed_add_waits_for_a_lock_keep_the_pod_down() {
    sealed(|lab| {
        let node = with_table(lab, 1);
        let pod = node.pod("web");
        let killed = start_waiting_add(&pod);
        signal(killed.pid(), Signal::SIGKILL);
        assert!(!killed.finish().status.success());
        lose_rules_during_the_wait_for_a_lock(&pod);
        assert!(!is_up(&pod));
    });
}

#[test]
fn an_ipv6_flow_that_began_during_the_wait_is_forgotten() {
    sealed(|lab| {
        let node = with_table(lab, 1);
        node.run("nft add table ip6 tracked");
        node.run("nft add chain ip6 tracked out { type filter hook output priority 0 ; }");
        node.run("nft add rule ip6 tracked out ct state new counter");
        node.ip("address add fd00:2::1/128 dev lo");
        let pod = node.pod("web");
        let network = dual_stack(&Network::new("transparent"), &node).with(key());
        let add = network.call("ADD", &pod).start();
        eventually("ADD was waiting", || waiting_adds(&node) == 1);
        stop(add.pid());
        let sender = node.enter(|| UdpSocket::bind("[fd00:2::1]:0")).unwrap();
        sender.send_to(b"early", "[fd00:1::2]:7000").unwrap();
        // The packet is lost, as it is when nobody answers for the address. Only its flow is left.
        node.run("ip -6 neighbour flush to fd00:1::2");
        let has_flow = || node.read("/proc/thread-self/net/nf_conntrack").contains("dport=7000 ");
        assert!(has_flow());

        admit(&pod);
        signal(add.pid(), Signal::SIGCONT);
        assert_eq!(add.finish().result()["ips"][1]["address"], "fd00:1::2/64");
        assert!(!has_flow());
    });
}

/// ADD must put back what `damage` deletes, and not blame whatever takes the pod's packets instead.
fn starts_despite(damage: impl Fn(&Node)) {
    sealed(|lab| {
        let node = with_table(lab, 1);
        let pod = node.pod("web");
        let add = start_waiting_add(&pod);
        stop(add.pid());
        damage(&node);
        admit(&pod);
        signal(add.pid(), Signal::SIGCONT);
        assert!(node.pings(add.finish().address()));
    });
}

#[test]
fn a_route_that_is_deleted_while_add_waits_for_the_rules_is_put_back() {
    starts_despite(|node| node.ip(&format!("route delete {}", node.leases().first().unwrap())));
}

#[test]
fn a_policy_rule_that_is_deleted_while_add_waits_for_the_rules_is_put_back() {
    starts_despite(|node| {
        node.ip("route add default dev eth0 table 52\nrule add priority 5270 lookup 52");
        node.ip("rule delete priority 1000");
    });
}

fn has_flow_from(node: &Node, source: Ipv4Addr) -> bool {
    let flows = node.read("/proc/thread-self/net/nf_conntrack");
    flows.lines().any(|flow| flow.contains(&format!("src={source} ")) && flow.contains("=7000 "))
}

#[test]
fn an_address_that_joins_the_pool_loses_the_flows_that_it_began_elsewhere() {
    sealed(|lab| {
        let node = with_table(lab, 1);
        let _engine = hold_engines_lock(&node);
        admit_all(&node);
        let keys = json!({"networkPolicy": true, "ipMasq": true});
        let server = node.pod("server").call("ADD").with(keys.clone()).run().address();
        let newcomer = node.add_nic(SUBNET, 1).secondaries[0];
        node.run(&format!("ip address add {newcomer}/32 dev lo"));
        let client = node.enter(|| UdpSocket::bind((newcomer, 0))).unwrap();
        client.send_to(b"?", (server, 7000)).unwrap();
        node.run(&format!("ip address del {newcomer}/32 dev lo"));
        assert!(has_flow_from(&node, newcomer));

        let pod = node.pod("next");
        eventually("it started", || pod.call("ADD").with(keys.clone()).run().status.success());
        assert!(node.leases().contains(&newcomer) && !has_flow_from(&node, newcomer));
    });
}
