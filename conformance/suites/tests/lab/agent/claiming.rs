//! How a node gets addresses, and how many.

use std::time::Duration;

use azcni_emulator::{Behaviour, Fault, Op, Spec};
use azcni_lab::{Host, all_at_once};

use super::*;

#[test]
fn each_kind_of_vm_makes_its_first_claim_in_one_write_and_its_pods_are_reachable() {
    in_quick_lab(|lab| {
        let peer = lab.node(0);
        in_parallel(KINDS, |kind| {
            let node = boot(lab, kind);
            let _agent = start(&node, "");
            settles_at(&node, 30);
            let pod = node.pod("web");
            assert!(peer.pings(pod.add()));
            node.audit(&[&pod]);
            assert_eq!(node.azure.count(Op::Write), 1);
            for (name, _) in &node.azure.configurations()[1..] {
                let digits = name.strip_prefix("azcni-").unwrap();
                assert!(digits.len() == 8 && u32::from_str_radix(digits, 16).is_ok(), "{name}");
            }
        });
    });
}

#[test]
fn the_subnet_may_be_in_another_subscription_and_ids_in_another_case() {
    in_quick_lab(|lab| {
        lab.azure.configure(|azure| {
            azure.network_subscription = "99999999-9999-4999-8999-999999999999".to_owned();
            azure.network_group = "Shared-Network".to_owned();
            azure.other_case = true;
            azure.empty_first_page = true;
        });
        in_parallel(KINDS, |kind| {
            let node = boot(lab, kind);
            claim_and_stop(&node, 6);
            let _agent = start(&node, SHRINKING);
            settles_at(&node, 2);
            assert_eq!(node.azure.count(Op::Write), 2);
        });
    });
}

#[test]
fn a_vm_with_two_nics_claims_on_the_primary_whatever_order_metadata_gives() {
    in_quick_lab(|lab| {
        lab.azure.configure(|azure| azure.unconfirmed.imds_reverses_nics = true);
        in_parallel(KINDS, |kind| {
            let node = boot(lab, kind);
            node.add_nic("10.0.8.0/24".parse().unwrap(), 0);
            let _agent = start_warm(&node);
            assert!(held(&node).contains(&node.pod("web").add()));
            assert!(node.vm().nics[1].secondaries.is_empty());
        });
    });
}

#[test]
fn the_pool_is_refilled_to_warm_only_once_it_falls_below_half() {
    in_quick_lab(|lab| {
        let node = lab.node(0);
        let _agent = start_warm(&node);
        let pods = node.pods(3);
        pods[0].add();
        pods[1].add();
        writes_no_more(&node);
        pods[2].add();
        settles_at(&node, 3 + 4);
        assert_eq!(node.azure.count(Op::Write), 2);
    });
}

#[test]
fn one_write_serves_a_whole_burst_of_refused_pods() {
    in_quick_lab(|lab| {
        let node = lab.node(0);
        let pods = node.pods(50);
        node.azure.inject(Op::Write, Fault::NeverFinish);
        let _agent = start(&node, FOUR);
        until("the first claim was under way", || node.azure.count(Op::Write) == 1);
        // A pod that is refused twice still needs only one address.
        let second_tries = node.pods(50);
        for reply in all_at_once(pods.iter().chain(&second_tries).map(|pod| pod.call("ADD"))) {
            reply.error(11, &["is claiming more"]);
        }
        node.azure.heal();
        settles_at(&node, 50 + 4);
        for reply in all_at_once(pods.iter().map(|pod| pod.call("ADD"))) {
            reply.address();
        }
        writes_no_more(&node);
        assert_eq!(node.azure.count(Op::Write), 2);
        audit(&node, &pods);
    });
}

#[test]
fn the_pool_stops_at_max_pods() {
    in_quick_lab(|lab| {
        let node = lab.node(0);
        let _agent = start(&node, "--max-pods 5");
        settles_at(&node, 5);
        assert_eq!(fill(&node).len(), 5);
        writes_no_more(&node);
        assert_eq!(held(&node).len(), 5);
    });
}

#[test]
fn agents_that_share_a_small_subnet_use_it_to_its_last_address() {
    in_quick_lab(|lab| {
        let subnet = "10.0.8.0/27".parse().unwrap();
        let nodes = KINDS.map(|kind| lab.node_with(Spec { kind, subnet, ..Spec::default() }));
        // Azure keeps five addresses, and the three VMs have one each.
        let free = 32 - 5 - 3;
        let flags = "--warm 11 --first-claim 11";
        let _agents = nodes.each_ref().map(|node| start(node, flags));
        until("no address was left", || {
            nodes.iter().map(|node| held(node).len()).sum::<usize>() == free
                && nodes.iter().all(pool_matches_nic)
        });
        let mut leases = Vec::new();
        for node in &nodes {
            audit(node, &fill(node));
            leases.extend(node.leases());
        }
        leases.sort();
        leases.dedup();
        assert_eq!(leases.len(), free);
    });
}

#[test]
fn an_address_is_not_leased_before_arm_confirms_it() {
    in_quick_lab(|lab| {
        in_parallel(KINDS, |kind| {
            let node = boot(lab, kind);
            let truth = node.wireserver().document();
            let unconfirmed = Ipv4Addr::new(10, 0, 3, 200);
            let entry = format!(r#"<IPAddress Address="{unconfirmed}" IsPrimary="false"/>"#);
            let early = truth.replace("</IPSubnet>", &format!("{entry}</IPSubnet>"));
            node.azure.inject(Op::Write, Fault::NeverFinish);
            let _agent = start(&node, FOUR);
            until("the claim was under way", || node.azure.count(Op::Poll) > 0);
            node.wireserver().set(Behaviour::Answering(200, early.into_bytes()));
            wait_for_polls(&node, 5);
            let pod = node.pod("web");
            assert_eq!(try_add(&pod), None);
            node.azure.heal();
            let address = add_with_retries(&pod);
            assert!(held(&node).contains(&address));
        });
    });
}

#[test]
fn confirmed_addresses_serve_pods_before_metadata_lists_them() {
    in_quick_lab(|lab| {
        let (node, peer) = (lab.node(0), lab.node(0));
        lab.azure.configure(|azure| azure.metadata_lag = Duration::from_secs(120));
        let _agent = start_warm(&node);
        let pod = node.pod("web");
        let address = pod.add();
        writes_no_more(&node);
        assert!(peer.pings(address));
        assert!(pool_matches_nic(&node));
    });
}

#[test]
fn an_idle_node_asks_only_the_wireserver() {
    in_quick_lab(|lab| {
        in_parallel(KINDS, |kind| {
            let node = boot(lab, kind);
            let agent = start(&node, &format!("{FOUR} --pool elastic --release-after 1s"));
            settles_at(&node, 4);
            node.pod("web").add();
            until("it had counted", || agent.metrics().contains("azcni_subnet_used{"));
            wait_for_polls(&node, 5);
            let calls =
                || [Op::Read, Op::Write, Op::Poll, Op::Token].map(|op| node.azure.count(op));
            let before = calls();
            wait_for_polls(&node, 30);
            assert_eq!(calls(), before);
            let vm = node.vm().name.to_lowercase();
            let is_count = |read: &azcni_emulator::Request| read.url.contains("/usages?");
            let (counts, reads): (Vec<_>, _) =
                node.azure.requests(Op::Read).into_iter().partition(is_count);
            assert_eq!(counts.len(), 2, "one count has two pages");
            for read in reads {
                let url = read.url.to_lowercase();
                let own = url.contains(&vm) || url.starts_with(&node.azure.vm_id().to_lowercase());
                assert!(own || url.starts_with(&node.azure.nic_id().to_lowercase()), "{url}");
            }
        });
    });
}

#[test]
fn a_resync_reads_arm_and_writes_nothing() {
    in_quick_lab(|lab| {
        let node = lab.node(0);
        let _agent = start(&node, &format!("{FOUR} --resync-interval 1s"));
        settles_at(&node, 4);
        let reads = node.azure.count(Op::Read);
        until("the agent had read ARM again", || node.azure.count(Op::Read) > reads + 1);
        assert_eq!(node.azure.count(Op::Write), 1);
    });
}

#[test]
fn a_static_pool_follows_the_wireserver_and_never_calls_arm() {
    in_quick_lab(|lab| {
        let node = lab.node(2);
        let _agent = start(&node, "--pool static");
        settles_at(&node, 2);
        let mut pods = fill(&node);
        let added = node.claim();
        pods.push(node.pod("late"));
        assert_eq!(add_with_retries(&pods[2]), added);
        audit(&node, &pods);
        assert_eq!([Op::Read, Op::Write, Op::Token].map(|op| node.azure.count(op)), [0; 3]);
    });
}

#[test]
fn addresses_put_on_the_nic_beforehand_count_as_spare() {
    in_quick_lab(|lab| {
        let node = lab.node(4);
        let _agent = start(&node, "--warm 4");
        settles_at(&node, 4);
        wait_for_polls(&node, 12);
        assert_eq!(node.azure.count(Op::Write), 0);
        for pod in node.pods(3) {
            pod.add();
        }
        settles_at(&node, 3 + 4);
    });
}
