//! A VM with two NICs, and networks that draw from one or both.

use azcni_scaler::{NIC_LIMIT, NicSelector, Policy, Reason};

use crate::{
    azure::{Azure, MACS, subnet},
    node::{Node, POLICY},
};

const SECOND_NIC: NicSelector = NicSelector { nic: Some(MACS[1]), subnet: None };

fn with_subnets_of(first: u32, second: u32) -> Node {
    Node::new(Azure::new(first, 0).with_nic(subnet(1), second))
}

fn shares(node: &Node) -> [usize; 2] {
    [0, 1].map(|nic| node.azure.ours(nic))
}

#[test]
fn the_second_nic_is_left_alone_while_the_primary_can_serve() {
    let mut node = with_subnets_of(1000, 1000);
    node.queue_pods(100).run(60);
    assert_eq!((shares(&node), node.report.capacity), ([108, 0], 2 * (NIC_LIMIT - 1)));
}

#[test]
fn a_first_claim_goes_in_the_first_turn_if_the_network_is_known() {
    for (selectors, writes) in [(vec![], 0), (vec![SECOND_NIC], 1)] {
        let mut node = with_subnets_of(1000, 1000);
        node.topology.selectors = selectors;
        node.run(1);
        assert_eq!(node.azure.writes.len(), writes);
    }
}

#[test]
fn a_full_nic_spills_without_a_refused_write() {
    let mut node = Node::new(Azure::new(1000, 0).with_nic(subnet(0), 1000));
    (node.ceiling, node.waiting) = (400, 300);
    node.run(30);
    assert_eq!((node.waiting, shares(&node), node.azure.writes.len()), (0, [255, 53], 2));
}

#[test]
fn a_full_subnet_spills_at_once_and_is_no_obstacle() {
    let mut node = with_subnets_of(11, 1000);
    node.waiting = 40;
    for _ in 0..55 {
        node.run(1);
        assert_eq!(node.report.obstacle, None);
    }
    assert_eq!((node.waiting, shares(&node)), (0, [11, 37]));
}

#[test]
fn two_full_subnets_are_an_obstacle_and_are_asked_slowly() {
    let mut node = with_subnets_of(3, 5);
    node.queue_pods(40).run(600);
    assert_eq!(node.pods.len(), 8);
    node.assert_writes_in_an_hour_at_most(60);
    assert_eq!(node.report.obstacle.unwrap().reason, Reason::SubnetFull);
}

#[test]
fn claims_return_to_the_primary_once_its_subnet_has_room() {
    let mut node = with_subnets_of(100, 1000);
    node.azure.elsewhere = node.azure.free(0).collect();
    node.run(300);
    assert_eq!(shares(&node), [0, POLICY.first_claim]);
    node.azure.elsewhere.clear();
    node.queue_pods(50).run(60);
    assert_eq!((node.waiting, shares(&node)), (0, [28, POLICY.first_claim]));
}

#[test]
fn a_pin_moves_the_pool_and_idle_addresses_elsewhere_go_back_in_time() {
    for pin in [SECOND_NIC, NicSelector { nic: None, subnet: Some(subnet(1)) }] {
        let mut node = with_subnets_of(1000, 1000);
        node.queue_pods(2).run(60);
        let before = node.azure.ours(0);
        node.topology.selectors = vec![pin];
        node.run(590);
        assert_eq!(shares(&node), [before, POLICY.warm]);
        node.run(30);
        assert_eq!(shares(&node), [2, POLICY.warm]);
    }
}

#[test]
fn a_network_with_no_pin_keeps_every_nic_eligible() {
    let mut node = with_subnets_of(1000, 1000);
    node.topology.selectors = vec![SECOND_NIC, NicSelector::default()];
    node.run(30);
    assert_eq!(node.report.capacity, 2 * (NIC_LIMIT - 1));
}

#[test]
fn a_nic_that_cannot_carry_pods_is_not_claimed_on() {
    let mut node = with_subnets_of(3, 1000);
    node.topology.unusable.insert(MACS[1]);
    node.queue_pods(10).run(120);
    assert_eq!(shares(&node), [3, 0]);
    assert_eq!(node.report.obstacle.as_ref().unwrap().reason, Reason::SubnetFull);
    node.pin(Some(1));
    node.run(1);
    assert_eq!(node.report.obstacle.unwrap().reason, Reason::NoUsableNic);
}

#[test]
fn a_wiped_address_comes_back_on_its_own_nic_though_both_share_a_subnet() {
    let mut node = Node::new(Azure::new(1000, 0).with_nic(subnet(0), 1000));
    node.pin(Some(1));
    node.queue_pods(2).run(60);
    node.pin(None);
    node.azure.wipe(1, node.now);
    node.run(21);
    let holders: Vec<_> = node.pods.iter().map(|&address| node.azure.holder(address)).collect();
    assert_eq!(holders, [Some(MACS[1]); 2]);
}

/// The second network is pinned to the second NIC. The first is pinned to the first, or to none.
fn each_layout(test: impl Fn(Node)) {
    let by_subnet = NicSelector { nic: None, subnet: Some(subnet(1)) };
    let primary = NicSelector { nic: Some(MACS[0]), subnet: None };
    let any = NicSelector::default();
    for selectors in [[primary, SECOND_NIC], [any, SECOND_NIC], [primary, by_subnet]] {
        let mut node = with_subnets_of(1000, 1000);
        node.run(60);
        (node.topology.selectors, node.wanted_nic) = (selectors.into(), Some(1));
        test(node);
    }
}

#[test]
fn a_pinned_network_is_served_beside_another_nics_spares_and_the_pool_comes_to_rest() {
    each_layout(|mut node| {
        node.run(30);
        assert_eq!(shares(&node), [POLICY.first_claim, POLICY.warm]);
        node.queue_pods(50).run(30);
        assert_eq!((node.waiting, node.azure.ours(0)), (0, POLICY.first_claim));

        node.delete_pods(50);
        node.run(1500);
        assert!(node.azure.ours(1) >= POLICY.warm && node.ours() <= 2 * POLICY.warm);
        node.assert_writes_in_an_hour_at_most(0);
    });
}

#[test]
fn it_is_served_with_no_spares_wanted_and_when_the_other_nics_spares_fill_the_ceiling() {
    for (warm, ceiling) in [(0, 250), (8, POLICY.first_claim)] {
        each_layout(|mut node| {
            node.set_policy(Policy { warm, ..POLICY });
            (node.ceiling, node.waiting) = (ceiling, 3);
            node.run(60);
            assert_eq!(node.waiting, 0);
        });
    }
}

#[test]
fn its_full_subnet_is_an_obstacle_though_the_other_nic_has_spares() {
    each_layout(|mut node| {
        (node.azure.subnets[1].1, node.waiting) = (2, 3);
        node.run(120);
        assert_eq!(node.report.obstacle.unwrap().reason, Reason::SubnetFull);
    });
}
