//! With `networkPolicy`, a pod has no network until the kernel has its rules.

use azcni_lab::{Host, Node, Pod, Running, eventually, sealed};
use serde_json::json;

use crate::harness::locks::{signal, stop};
use crate::harness::policy::{
    admit, admit_all, admit_none, await_link, key, make_dormant, make_table,
};

pub(super) const TRY_AGAIN: u64 = 11;
pub(super) const NO_TABLE: &str = "azcni-policy has no table in force";
const NO_RULES: &str = "azcni-policy has not put this pod's rules in force";

pub(super) fn with_table(lab: &azcni_lab::Lab, secondaries: usize) -> Node {
    let node = lab.node(secondaries);
    make_table(&node);
    node
}

pub(super) fn is_up(pod: &Pod) -> bool {
    pod.inner_link()["flags"].as_array().unwrap().contains(&json!("UP"))
}

/// An ADD that is waiting has joined the group of nftables' notices, which is the seventh.
pub(super) fn waiting_adds(node: &Node) -> usize {
    let sockets = node.run("cat /proc/self/net/netlink");
    let is_waiting = |line: &&str| {
        matches!(line.split_whitespace().collect::<Vec<_>>()[..], [_, "12", _, "00000040", ..])
    };
    sockets.lines().filter(is_waiting).count()
}

pub(super) fn start_waiting_add(pod: &Pod) -> Running {
    let add = pod.call("ADD").with(key()).start();
    eventually("ADD was waiting", || waiting_adds(pod.node()) == 1);
    add
}

#[test]
fn the_pods_end_stays_down_until_its_own_link_has_an_element() {
    sealed(|lab| {
        let node = with_table(lab, 2);
        let pod = node.pod("web");
        let mut add = start_waiting_add(&pod);
        node.run("nft add element inet azcni-policy ingress { 9999 : accept }");
        assert!(!is_up(&pod) && !add.has_ended());

        admit(&pod);
        assert!(node.pings(add.finish().address()));
        node.audit(&[&pod]);
    });
}

#[test]
fn an_add_that_gets_no_rules_names_the_engine_and_leaves_nothing() {
    sealed(|lab| {
        let node = lab.node(1);
        let pod = node.pod("web");
        let refused = |words| {
            pod.call("ADD").with(key()).run().error(TRY_AGAIN, &[words]);
            node.audit(&[]);
        };
        refused(NO_TABLE);
        make_table(&node);
        refused(NO_RULES);
        admit_all(&node);
        node.run("nft flush table inet azcni-policy");
        refused(NO_TABLE);
        make_table(&node);
        make_dormant(&node);
        refused(NO_TABLE);
    });
}

#[test]
fn a_ledger_that_is_rebuilt_during_the_wait_ends_up_with_the_pods_prefix() {
    sealed(|lab| {
        let node = with_table(lab, 2);
        let (pod, other) = (node.pod("web"), node.pod("other"));
        let add = start_waiting_add(&pod);
        stop(add.pid());
        let addresses = || node.ledger()["attachments"][0]["addresses"].take();
        let leased = addresses();
        node.run("rm /run/azcni/ledger.json");
        other.call("DEL").run().silent();
        assert_ne!(addresses(), leased);

        admit(&pod);
        signal(add.pid(), nix::sys::signal::Signal::SIGCONT);
        add.finish().address();
        assert_eq!(addresses(), leased);
        pod.call("CHECK").with(key()).run().silent();
    });
}

#[test]
fn a_table_that_comes_during_the_wait_is_noticed() {
    sealed(|lab| {
        let node = lab.node(1);
        let pod = node.pod("web");
        let add = start_waiting_add(&pod);
        make_table(&node);
        admit(&pod);
        add.finish().address();
    });
}

#[test]
fn a_repeated_add_waits_too_and_takes_nothing_from_a_running_pod() {
    sealed(|lab| {
        let node = with_table(lab, 1);
        let pod = node.pod("web");
        let address = pod.add();
        pod.call("ADD").with(key()).run().error(TRY_AGAIN, &[NO_RULES]);
        node.audit(&[&pod]);
        admit(&pod);
        assert_eq!(pod.call("ADD").with(key()).run().address(), address);
    });
}

#[test]
fn an_add_that_is_killed_in_the_wait_leaves_the_pod_down_and_its_repeat_completes_it() {
    sealed(|lab| {
        let node = with_table(lab, 1);
        let pod = node.pod("web");
        let add = start_waiting_add(&pod);
        signal(add.pid(), nix::sys::signal::Signal::SIGKILL);
        assert!(!add.finish().status.success());

        pod.call("ADD").with(key()).run().error(TRY_AGAIN, &[NO_RULES]);
        assert!(!is_up(&pod));
        admit(&pod);
        assert!(node.pings(pod.call("ADD").with(key()).run().address()));
        node.audit(&[&pod]);
    });
}

#[test]
fn a_waiting_add_holds_up_neither_a_rebuild_nor_another_sandbox_and_keeps_its_address() {
    sealed(|lab| {
        let node = with_table(lab, 2);
        let (waiting, twin) = (node.pod("web"), node.pod("web"));
        let add = start_waiting_add(&waiting);
        // Stopped, it would keep for ever whichever locks it had.
        stop(add.pid());

        // A rebuild takes the node's lock exclusively, and the twin wants the same link name.
        node.run(&format!("rm {}", azcni_lab::LEDGER));
        let other = twin.add();
        admit(&waiting);
        signal(add.pid(), nix::sys::signal::Signal::SIGCONT);
        let own = add.finish().address();
        assert!(own != other && node.pings(own));
        node.audit(&[&waiting, &twin]);
    });
}

#[test]
fn one_transaction_releases_every_add_of_a_burst() {
    sealed(|lab| {
        let node = with_table(lab, 20);
        let pods = node.pods(20);
        let (early, late) = pods.split_at(10);
        let start = |pod: &Pod| pod.call("ADD").with(key()).start();
        let mut adds: Vec<_> = early.iter().map(start).collect();
        await_link(&early[0]);
        adds.extend(late.iter().map(start));
        admit_all(&node);
        adds.into_iter().for_each(|add| assert!(node.pings(add.finish().address())));
        node.audit(&pods.iter().collect::<Vec<_>>());
    });
}

#[test]
fn check_and_status_go_by_the_kernel_and_del_needs_no_table() {
    sealed(|lab| {
        let node = with_table(lab, 1);
        admit_all(&node);
        let pod = node.pod("web");
        let result = pod.call("ADD").with(key()).run().result();
        let keys = json!({"networkPolicy": true, "prevResult": result});
        let check = || pod.call("CHECK").with(keys.clone()).run();
        let status = || node.call("STATUS").with(key()).run();
        check().silent();
        status().silent();

        admit_none(&node);
        check().error(101, &["azcni-policy has no rules in force"]);
        status().silent();
        admit_all(&node);
        make_dormant(&node);
        check().error(101, &["azcni-policy"]);
        status().error(50, &[NO_TABLE]);

        node.run("nft delete table inet azcni-policy");
        status().error(50, &[NO_TABLE]);
        pod.call("DEL").with(key()).run().silent();
        node.audit(&[]);
    });
}

#[test]
fn a_bridged_mode_is_refused_with_the_reason() {
    sealed(|lab| {
        let node = with_table(lab, 1);
        for mode in ["bridge", "tunnel"] {
            let keys = json!({"networkPolicy": true, "mode": mode});
            let reply = node.pod("web").call("ADD").with(keys).run();
            reply.error(7, &["networkPolicy", mode, "sees the bridge", "transparent"]);
        }
    });
}
