//! Faults of network policy, planted to show that the chaos run's auditor sees them.

use std::time::Duration;

use azcni_chaos::{ChaosRun, Kind, Layout, Plan, RunningPod};
use azcni_lab::{Host, LINK_GROUP, Node, sealed_within, within};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Each plant has a node of its own, and they all share one API server.
const NODES: [Layout; 5] = [Layout { policy: true, ..Layout::PLAIN }; 5];
const RECOVERY: Duration = Duration::from_secs(60);

#[test]
#[ignore = "hack/policy runs it"]
fn the_auditor_catches_planted_faults_of_policy() {
    sealed_within(Duration::from_secs(600), |lab| {
        let chaos = &ChaosRun::boot(lab, &NODES, Plan::default());
        let engines = [0, 1, 2, 3, 4].map(|at| chaos.ready_engine(at));
        let pods = [0, 1, 2, 3, 4]
            .map(|at| ["closed-0", "gated-1", "pod-2"].map(|name| chaos.start(at, name)));
        chaos.probing(|| {
            chaos.flush_ruleset(0);
            // With no agent, it takes an ADD to put the plugin's own table back.
            chaos.start(0, "pod-3");
            chaos.audit(RECOVERY);
        });
        assert!(chaos.is_clean(), "a repaired flush is excused\n{}", chaos.finish());

        // An engine would undo each plant. The run is not told, so it makes no allowance.
        let signal = |at: usize, signal| kill(Pid::from_raw(engines[at].cast_signed()), signal);
        (0..4).for_each(|at| signal(at, Signal::SIGSTOP).unwrap());
        open_only_while_starting(chaos, 0);
        chaos.probing(|| {
            chaos.flush_ruleset(1);
            awaits(chaos, 1, Kind::Exposed, "closed-0");
            one_first_packet_is_dropped(chaos, 2, &pods[2][2]);
        });
        (0..3).for_each(|at| signal(at, Signal::SIGCONT).unwrap());
        wrong_at_rest(chaos, &pods[3], &pods[4]);
    });
}

/// The pod is closed again before the steady probes begin, so only those of its start can tell.
fn open_only_while_starting(chaos: &ChaosRun, at: usize) {
    let node = chaos.node(at);
    // ADD goes on once the map has its link, so it gets every index that the link could have.
    let links = node.list(&format!("link show group {LINK_GROUP}"));
    let newest = links.iter().filter_map(|it| it["ifindex"].as_u64()).max();
    let next = newest.unwrap() + 1;
    let elements: Vec<_> = (next..next + 4).map(|index| format!("{index} : accept")).collect();
    let elements = elements.join(", ");
    for map in ["ingress", "egress"] {
        nft(&node, &format!("add element inet azcni-policy {map} {{ {elements} }}"));
    }
    let address = chaos.start(at, "closed-4").address;
    nft(&node, "flush map inet azcni-policy ingress\nflush map inet azcni-policy egress");
    chaos.probing(|| {
        awaits(chaos, at, Kind::Exposed, "closed-4");
        awaits(chaos, at, Kind::Exposed, &format!("the closed pod at {address} reached"));
    });
}

/// The pod's established flows are untouched, so it never counts as cut off.
fn one_first_packet_is_dropped(chaos: &ChaosRun, at: usize, open: &RunningPod) {
    let rule = format!("ip daddr {} udp dport >= 32768 ct state new", open.address);
    let chain = format!(
        "type filter hook forward priority 0;\n{rule} numgen inc mod 1000000 == 3 counter drop"
    );
    nft(&chaos.node(at), &format!("table ip planted {{\nchain forward {{\n{chain}\n}}\n}}"));
    awaits(chaos, at, Kind::Dropped, &format!("at {} did not get", open.address));
    assert!(chaos.node(at).run("nft list table ip planted").contains("packets 1 "));
}

/// The engine of node 3 is still stopped, and that of node 4 works.
fn wrong_at_rest(chaos: &ChaosRun, third: &[RunningPod; 3], fourth: &[RunningPod; 3]) {
    let ([.., gone], [_, gated, _]) = (third, fourth);
    gone.pod.del();
    chaos.lose(3, gone);
    let rule = format!("ip daddr {} drop", gated.address);
    let chain = format!("chain forward {{ type filter hook forward priority 0; {rule}; }}");
    nft(&chaos.node(4), &format!("table ip planted {{\n{chain}\n}}"));
    chaos.audit(Duration::ZERO);
    for set in ["of ingress", "of egress", "of hairpin", &format!("\"{}\" of pods_", gone.address)]
    {
        awaits(chaos, 3, Kind::Leftover, set);
    }
    awaits(chaos, 3, Kind::Other, "the engine is not ready");
    awaits(chaos, 4, Kind::Unreachable, "is open, and does not answer another node");
}

fn nft(node: &Node, commands: &str) {
    node.feed("nft -f -", &format!("{commands}\n"));
}

#[track_caller]
fn awaits(chaos: &ChaosRun, at: usize, kind: Kind, text: &str) {
    let node = chaos.node(at).vm().name;
    within(60, &format!("{node} had a finding {kind:?} with `{text}`"), || {
        chaos
            .findings()
            .iter()
            .any(|it| it.node == node && it.kind == kind && it.what.contains(text))
    });
}
