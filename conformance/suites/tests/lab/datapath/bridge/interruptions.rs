//! Set-up of the bridge that is killed, that fails, or that many calls attempt at once.

use azcni_lab::{Host, Lab, Node, Pod, Reply, all_at_once, sealed};

use super::resolver::Resolver;
use super::uplink::ConfiguredVm;
use super::{BRIDGE, assert_no_trace, elements};
use crate::harness::network::Network;

const TRACE: &str = "/run/lab/trace";
const SENDS: &str = "sendto,sendmsg";

/// Routing messages come in fours, of which the third reads. Netfilter's are numbered from 256,
/// and change nothing outside a batch, which opens with 16.
fn is_change(send: &str) -> bool {
    let kind = send.split_once("nlmsg_type=0x").and_then(|(_, rest)| rest.split_once(','));
    kind.is_some_and(|(kind, _)| u8::from_str_radix(kind, 16).is_ok_and(|kind| kind % 4 != 2))
}

/// The places, among an ADD's messages to the kernel, of those that change something. To stop
/// before any other is the same as to stop before the next of these.
fn steps(trace: &str) -> Vec<usize> {
    let sends = (1..).zip(trace.lines().filter(|line| line.starts_with("send")));
    sends.filter(|(_, line)| is_change(line)).map(|(nth, _)| nth).collect()
}

/// Makes a new node's first ADD under `strace`, with these further options.
fn first_add(lab: &Lab, network: &Network, options: &str) -> (ConfiguredVm, Pod, Reply) {
    let vm = ConfiguredVm::boot(lab);
    let pod = vm.node.pod("victim");
    let add = Resolver::offered_to(network.call("ADD", &pod));
    let reply = add.under(&format!("strace -X raw -o {TRACE} -e trace={SENDS} {options}")).run();
    (vm, pod, reply)
}

fn rehearse(lab: &Lab, network: &Network) -> Vec<usize> {
    let (vm, _, reply) = first_add(lab, network, "");
    reply.address();
    let trace = vm.node.read(TRACE);
    let places = steps(&trace);
    assert!(places.len() > 10, "too few steps in\n{trace}");
    places
}

/// Interrupts a new node's first ADD at every `stride`th step, and hands over what is left.
///
/// `strace` counts every message, and an ADD repeats a read while it waits for the kernel. So a step
/// is not always where the rehearsal had it, and one that was missed is tried again.
fn interrupt(
    lab: &Lab,
    fault: &str,
    stride: usize,
    then: impl Fn(&Network, &ConfiguredVm, &Pod, &Node),
) {
    let (network, peer) = (Network::new("bridge"), lab.node(0));
    let mut places = rehearse(lab, &network);
    for step in (0..places.len()).step_by(stride) {
        for attempt in 1.. {
            let nth = places[step];
            let inject = format!("-e inject={SENDS}:{fault}:when={nth}");
            let (vm, pod, reply) = first_add(lab, &network, &inject);
            eprintln!("{fault} at message {nth}: {}", reply.stdout.trim());
            let trace = vm.node.read(TRACE);
            then(&network, &vm, &pod, &peer);
            if steps(&trace).get(step) == Some(&nth) {
                assert!(trace.contains("SIGKILL") || trace.contains("INJECTED"), "{trace}");
                break;
            }
            assert!(attempt < 10, "step {step} was missed {attempt} times, last in\n{trace}");
            places = rehearse(lab, &network);
        }
    }
}

#[track_caller]
fn add_completes_it(network: &Network, vm: &ConfiguredVm, pod: &Pod, peer: &Node) {
    let address = Resolver::offered_to(network.call("ADD", pod)).run().address();
    vm.assert_moved();
    assert!(peer.pings(vm.node.address()) && peer.pings(address));
    vm.node.audit(&[pod]);
}

#[test]
fn the_next_add_completes_a_set_up_that_was_killed_at_any_step() {
    sealed(|lab| interrupt(lab, "signal=KILL", 1, add_completes_it));
}

/// A runtime follows a failed ADD with a DEL, and need never try again. Each step needs a new
/// node, and neighbouring steps fail alike, so this takes a sample.
#[test]
fn a_set_up_that_fails_midway_leaves_the_node_reachable_after_del() {
    sealed(|lab| {
        interrupt(lab, "error=ENOMEM", 4, |network, vm, pod, peer| {
            Resolver::offered_to(network.call("DEL", pod)).run().silent();
            assert!(peer.pings(vm.node.address()), "{}", vm.node.run("ip address"));
            add_completes_it(network, vm, pod, peer);
        });
    });
}

#[test]
fn dns_settings_move_even_if_the_first_attempt_is_killed() {
    sealed(|lab| {
        let (network, peer) = (Network::new("bridge"), lab.node(0));
        for verb in ["dns", "domain"] {
            let vm = ConfiguredVm::boot(lab);
            let pod = vm.node.pod("victim");
            vm.resolver.kill_caller_of(verb);
            let reply = Resolver::offered_to(network.call("ADD", &pod)).run();
            assert_eq!(reply.status.code(), None, "{reply}");
            add_completes_it(&network, &vm, &pod, &peer);
        }
    });
}

#[test]
fn many_first_adds_at_once_make_one_bridge_and_leave_nothing_after_del() {
    sealed(|lab| {
        let (node, peer, network) = (lab.node(20), lab.node(0), Network::new("bridge"));
        let pods = node.pods(20);
        let replies = all_at_once(pods.iter().map(|pod| network.call("ADD", pod)));
        let addresses: Vec<_> = replies.iter().map(|reply| reply.address()).collect();
        node.audit(&pods.iter().collect::<Vec<_>>());
        assert_eq!(node.list("link show type bridge").len(), 1);
        assert!(peer.pings(node.address()) && addresses.iter().all(|&own| peer.pings(own)));

        for reply in all_at_once(pods.iter().map(|pod| network.call("DEL", pod))) {
            reply.silent();
        }
        node.audit(&[]);
        assert!(elements(&node, "map", "macs_10").is_empty());
        assert!(elements(&node, "set", "ports").is_empty());
        assert_eq!(node.list(&format!("link show master {BRIDGE}")).len(), 1);
        addresses.iter().for_each(|&address| assert_no_trace(&node, address));
        assert!(peer.pings(node.address()));
    });
}
