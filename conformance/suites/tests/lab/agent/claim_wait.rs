//! An ADD that finds no free address while the agent is claiming more.

use azcni_emulator::{ArmError, Fault};
use azcni_lab::Host;

use super::*;

/// A node whose one address is taken, and whose agent's claim runs until the node is healed.
fn full_node_with_a_claim_under_way(lab: &Lab) -> (Node, Agent, Pod) {
    let node = lab.node(1);
    let first = node.pod("first");
    first.add();
    node.azure.inject(Op::Write, Fault::NeverFinish);
    let agent = start(&node, FOUR);
    until("the claim was under way", || node.azure.count(Op::Write) == 1);
    (node, agent, first)
}

#[track_caller]
fn start_waiting(pod: &Pod) -> Running {
    let add = pod.call("ADD").start();
    until("ADD waited", || waits_for_a_claim(&add));
    add
}

#[test]
fn one_add_gets_an_address_of_the_claim_and_is_not_counted_as_refused() {
    in_quick_lab(|lab| {
        let (node, _agent, first) = full_node_with_a_claim_under_way(lab);
        let pods = node.pods(2);
        let adds: Vec<_> = pods.iter().map(start_waiting).collect();
        node.azure.heal();
        for add in adds {
            let address = add.finish().address();
            assert!(held(&node).contains(&address));
        }
        assert_eq!(node.ledger()["refusals"]["total"].as_u64().unwrap_or(0), 0);
        node.audit(&[&first, &pods[0], &pods[1]]);
    });
}

#[test]
fn a_waiting_add_holds_no_lock_of_the_node_and_takes_an_address_that_a_del_frees() {
    in_quick_lab(|lab| {
        let (node, _agent, first) = full_node_with_a_claim_under_way(lab);
        let (address, second) = (node.leases()[0], node.pod("second"));
        let add = start_waiting(&second);
        for name in ["node", "ledger"] {
            let lock = node.enter(|| fs::File::open(format!("/run/azcni/{name}.lock"))).unwrap();
            until("the lock was free", || lock.try_lock().is_ok());
        }
        assert!(waits_for_a_claim(&add));
        first.del();
        assert_eq!(add.finish().address(), address);
    });
}

#[test]
fn the_agent_tells_of_an_obstacle_and_of_new_addresses_through_the_fifo() {
    in_quick_lab(|lab| {
        let node = lab.node(0);
        node.run("mkdir -p /run/azcni");
        node.run("mkfifo /run/azcni/pool.fifo");
        // This read ends when a writer has come and gone.
        let hears = |what: &str| {
            let mut cat = node.command("cat");
            cat.arg("/run/azcni/pool.fifo");
            let mut listener = Running::start(&node, cat, b"");
            let what = what.to_owned();
            move || until(&what, || listener.has_ended())
        };
        let mut obstacle = hears("the obstacle was announced");
        node.azure.inject(Op::Write, Fault::Error(ArmError::AuthorizationFailed));
        let _agent = start(&node, FOUR);
        wait_for_obstacle(&node, "MissingRight");
        obstacle();
        node.azure.heal();
        node.write("/run/azcni/retry", "now");
        settles_at(&node, 4);
        recovers(&node);
        hears("the free addresses were announced")();
    });
}

#[test]
fn a_claim_that_azure_refuses_ends_the_wait_with_its_cause() {
    in_quick_lab(|lab| {
        let node = lab.node(1);
        node.azure.inject(Op::Write, Fault::Error(ArmError::AuthorizationFailed));
        let _agent = start(&node, "--warm 1");
        settles_at(&node, 1);
        let pods = node.pods(2);
        pods[0].add();
        pods[1].call("ADD").run().error(11, &["MissingRight"]);
    });
}

#[test]
fn no_add_waits_where_no_address_is_coming() {
    in_quick_lab(|lab| {
        in_parallel(["no agent", "static", "ceiling", "obstacle"], |case| {
            let node = lab.node(1);
            node.pod("first").add();
            node.azure.inject(Op::Write, Fault::Error(ArmError::AuthorizationFailed));
            let (flags, key) = match case {
                "static" => ("--pool static", "claims"),
                "ceiling" => ("--max-pods 1", "atCeiling"),
                _ => (FOUR, "obstacle"),
            };
            let agent = start(&node, flags);
            until("the agent had reported", || !node.ledger()["agent"][key].is_null());
            if case == "no agent" {
                agent.kill();
            }
            node.pod("second").call("ADD").run().error(11, &[]);
            // The first ADD that waits makes it.
            assert!(node.enter(|| fs::metadata("/run/azcni/pool.fifo")).is_err());
        });
    });
}
