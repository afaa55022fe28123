//! Addresses that something else takes: another writer of the NIC, or the host itself.

use std::fs;
use std::net::UdpSocket;
use std::time::Duration;

use azcni_emulator::{Behaviour, Fault, SUBNET_JOIN, ip_configurations};
use azcni_lab::Host;

use super::*;

/// Starts a pod that answers its node, whose kernel then has the pod's address cached.
pub(super) fn serve(node: &Node, name: &str) -> (Pod, Ipv4Addr) {
    let pod = node.pod(name);
    let address = pod.add();
    assert!(node.pings(address));
    (pod, address)
}

/// Whether a datagram from the node reaches the pod. A ping might be answered by a new owner.
pub(super) fn hears_its_node(pod: &Pod, address: Ipv4Addr) -> bool {
    let inbox = pod.enter(|| UdpSocket::bind((address, 0))).unwrap();
    inbox.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
    let sender = pod.node().enter(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
    let sent = sender.send_to(b"probe", inbox.local_addr().unwrap());
    sent.is_ok() && inbox.recv(&mut [0; 8]).is_ok()
}

#[track_caller]
fn is_cut_off(agent: &Agent, pod: &Pod, address: Ipv4Addr) {
    until("the pod was cut off", || !hears_its_node(pod, address));
    until("the loss was counted", || addresses(agent, "lost") == Some(1.0));
    assert!(pod.node().leases().contains(&address));
    until("the log named the pod and its address", || {
        let log = agent.log();
        log.contains(&pod.name) && log.contains(&address.to_string())
    });
}

#[test]
fn an_old_copy_of_the_nic_wipes_a_live_address_and_it_is_claimed_back() {
    in_quick_lab(|lab| {
        let peer = lab.node(0);
        // Each has its own subnet, or one's claim could take what the other has just lost.
        let cases = [(Kind::Standalone, "10.0.8.0/24"), (Kind::Flexible, "10.0.9.0/24")];
        in_parallel(cases, |(kind, subnet)| {
            let node =
                lab.node_with(Spec { kind, subnet: subnet.parse().unwrap(), ..Spec::default() });
            let old = node.azure.other_writer().read();
            let _agent = start_warm(&node);
            let (pod, address) = serve(&node, "web");
            let is_static = |node: &Node| {
                let mut nic = node.azure.nic_json();
                ip_configurations(&mut nic).iter().any(|entry| {
                    entry["properties"]["privateIPAddress"] == address.to_string()
                        && entry["properties"]["privateIPAllocationMethod"] == "Static"
                })
            };
            node.azure.other_writer().put(&old);
            until("the address was back", || is_static(&node) && held(&node).contains(&address));
            until("the pool was warm again", || {
                held(&node).len() == 1 + 4 && pool_matches_nic(&node)
            });
            until("the pod answered", || peer.pings(address));
            node.audit(&[&pod]);
        });
    });
}

#[test]
fn a_loss_is_repaired_within_half_a_minute_at_the_default_interval() {
    in_quick_lab(|lab| {
        let node = lab.node(0);
        let _agent = node.agent(FOUR).start();
        settles_at(&node, 4);
        let (_pod, address) = serve(&node, "web");
        node.azure.other_writer().wipe(address);
        within(30, "the address was back", || held(&node).contains(&address));
    });
}

#[test]
fn a_pod_whose_address_another_node_took_is_cut_off_until_it_is_free_again() {
    in_quick_lab(|lab| {
        let (node, thief) = (lab.node(0), lab.node(0));
        let agent = start(&node, "--warm 2 --first-claim 4");
        settles_at(&node, 4);
        let [(victim, taken), (other, wiped)] = ["victim", "other"].map(|name| serve(&node, name));
        agent.kill();
        node.azure.other_writer().wipe_all();
        thief.azure.other_writer().take(taken);

        let agent = start(&node, "--warm 2 --first-claim 4");
        until("the address that was free came back", || held(&node).contains(&wiped));
        is_cut_off(&agent, &victim, taken);
        until("the other pod answered", || thief.pings(wiped));
        let newcomer = node.pod("newcomer");
        assert_ne!(add_with_retries(&newcomer), taken);
        let successor = thief.pod("successor");
        assert_eq!(successor.add(), taken);
        assert!(!hears_its_node(&victim, taken));

        successor.del();
        thief.azure.other_writer().wipe(taken);
        // A running agent would ask for it again only after minutes.
        agent.kill();
        let _agent = start(&node, "--warm 2");
        until("the pod was reachable again", || hears_its_node(&victim, taken));
        assert!(thief.pings(taken));
        node.audit(&[&victim, &other, &newcomer]);
    });
}

#[test]
fn a_bridged_pod_whose_address_is_taken_is_cut_off_until_it_returns() {
    in_quick_lab(|lab| {
        in_parallel([("bridge", "10.0.8.0/24"), ("tunnel", "10.0.9.0/24")], |(mode, subnet)| {
            let spec = || Spec { subnet: subnet.parse().unwrap(), ..Spec::default() };
            let (node, thief) = (lab.node_with(spec()), lab.node_with(spec()));
            claim_and_stop(&node, 4);
            let (victim, neighbour) = (node.pod("victim"), node.pod("neighbour"));
            let [taken, spared] = [&victim, &neighbour]
                .map(|pod| add_with_retries_and_keys(pod, &json!({"mode": mode})));
            assert!(hears_its_node(&victim, taken) && neighbour.pings(taken));
            node.azure.other_writer().wipe(taken);
            thief.azure.other_writer().take(taken);

            let agent = start(&node, "--warm 2");
            is_cut_off(&agent, &victim, taken);
            assert!(!neighbour.pings(taken), "a pod on the same bridge still reaches it");
            assert!(hears_its_node(&neighbour, spared) && thief.pings(spared));
            add_with_retries_and_keys(&victim, &json!({"mode": mode}));
            until("the repeated ADD's link was cut again", || !hears_its_node(&victim, taken));
            wait_for_polls(&node, 15);
            assert!(!agent.log().contains("lacks state up"), "repair undid the cut-off");

            // A running agent would ask for it again only after minutes.
            agent.kill();
            thief.azure.other_writer().wipe(taken);
            let _agent = start(&node, "--warm 2");
            until("the pod was reachable again", || hears_its_node(&victim, taken));
            until("its peers reached it", || thief.pings(taken) && neighbour.pings(taken));
        });
    });
}

#[test]
fn a_model_upgrade_cuts_off_the_pods_of_a_uniform_instance_and_new_pods_start() {
    in_quick_lab(|lab| {
        let (node, thief) = (boot(lab, Kind::Uniform), lab.node(0));
        let agent = start_warm(&node);
        let (victim, address) = serve(&node, "victim");
        node.azure.inject(Op::Read, Fault::Slow(Duration::from_secs(1)));
        node.azure.other_writer().wipe_all();
        thief.azure.other_writer().take(address);
        node.azure.heal();
        is_cut_off(&agent, &victim, address);

        until("the pool was warm again", || held(&node).len() >= 4);
        victim.del();
        until("the loss was forgotten", || {
            addresses(&agent, "lost") == Some(0.0) && pool_matches_nic(&node)
        });
        let newcomer = node.pod("newcomer");
        assert!(thief.pings(add_with_retries(&newcomer)));
        node.audit(&[&newcomer]);
    });
}

#[test]
fn a_pod_is_cut_off_while_arm_refuses_to_give_its_address_back() {
    in_quick_lab(|lab| {
        let node = lab.node(0);
        let agent = start_warm(&node);
        let (pod, address) = serve(&node, "victim");
        lab.azure.deny(SUBNET_JOIN);
        node.azure.other_writer().wipe(address);
        is_cut_off(&agent, &pod, address);
        lab.azure.allow(SUBNET_JOIN);
        until("the pod was reachable again", || hears_its_node(&pod, address));
        node.audit(&[&pod]);
    });
}

#[test]
fn a_wiped_idle_address_leaves_the_pool() {
    in_quick_lab(|lab| {
        in_parallel(KINDS, |kind| {
            let node = boot(lab, kind);
            let _agent = start_warm(&node);
            node.azure.other_writer().wipe(held(&node)[0]);
            settles_at(&node, 3);
            assert_eq!(node.azure.count(Op::Write), 1);
        });
    });
}

#[test]
fn a_stale_list_of_the_same_length_ends_no_lease_and_adds_no_address() {
    in_quick_lab(|lab| {
        let (node, peer) = (lab.node(0), lab.node(0));
        let _agent = start(&node, &format!("{FOUR} --max-pods 4"));
        settles_at(&node, 4);
        let (pod, address) = serve(&node, "web");
        let stale = node.wireserver().document().replace(&format!("\"{address}\""), "\"10.0.3.9\"");
        let reads = node.azure.count(Op::Read);
        node.wireserver().set(Behaviour::Answering(200, stale.into_bytes()));
        wait_for_polls(&node, 25);
        assert!(peer.pings(address));
        let reads = node.azure.count(Op::Read) - reads;
        assert!(reads <= 5, "one stale list cost {reads} reads of ARM");

        let mut pods = fill(&node);
        pods.push(pod);
        audit(&node, &pods);
        assert_eq!((pods.len(), node.azure.count(Op::Write)), (4, 1));
    });
}

fn host_has(node: &Node, address: Ipv4Addr) -> bool {
    let link = node.link("eth0").unwrap();
    link["addr_info"].as_array().unwrap().iter().any(|entry| entry["local"] == address.to_string())
}

#[test]
fn our_addresses_that_the_host_took_at_boot_are_taken_back_and_no_others() {
    in_quick_lab(|lab| {
        let node = lab.node(0);
        start_warm(&node).kill();
        let (ours, theirs) = (held(&node), node.claim());
        node.enter(|| fs::remove_dir_all("/run/azcni")).unwrap();
        for address in held(&node) {
            node.ip(&format!("address add {address}/22 dev eth0"));
        }
        let _agent = start(&node, FOUR);
        until("the host had let go", || !ours.iter().any(|&address| host_has(&node, address)));
        assert!(host_has(&node, theirs) && host_has(&node, node.address()));
        let pods = node.pods(2);
        assert!(pods.iter().all(|pod| ours.contains(&add_with_retries(pod))));
        assert_eq!(node.azure.count(Op::Write), 1);
    });
}

#[test]
fn a_live_address_that_the_host_takes_later_is_given_back_to_its_pod() {
    in_quick_lab(|lab| {
        let (node, peer) = (lab.node(0), lab.node(0));
        let _agent = start_warm(&node);
        let (pod, address) = serve(&node, "web");
        node.ip(&format!("address add {address}/22 dev eth0"));
        until("the host had let go", || !host_has(&node, address));
        assert!(pod.pings(peer.address()));
        node.audit(&[&pod]);
    });
}

#[test]
fn other_addresses_that_the_host_holds_are_not_spare() {
    in_quick_lab(|lab| {
        let node = lab.node(4);
        let theirs = held(&node);
        for address in &theirs {
            node.ip(&format!("address add {address}/22 dev eth0"));
        }
        let _agent = start(&node, FOUR);
        until("the agent had claimed its own", || held(&node).len() == 8);
        assert!(!theirs.contains(&add_with_retries(&node.pod("web"))));
        assert!(theirs.iter().all(|&address| host_has(&node, address)));
    });
}
