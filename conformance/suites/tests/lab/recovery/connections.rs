//! However a pod went, its address's next pod gets none of its tracked connections.

use std::fs;
use std::net::{Ipv4Addr, UdpSocket};
use std::time::Duration;

use azcni_lab::{BackgroundLoad, Reply, all_at_once, eventually, within};
use serde_json::json;

use super::*;
use crate::harness::disks::{Shortage, fill_up};

const SERVICE: (&str, u16) = ("10.96.0.10", 53);

/// Points the service at a pod, as kube-proxy does for the host's own clients.
fn point_service(node: &Node, at: Ipv4Addr) {
    let rule = format!("ip daddr {} dnat to {at}", SERVICE.0);
    let chain = format!("chain output {{ type nat hook output priority -100; {rule}; }}");
    node.feed(
        "nft -f -",
        &format!("table ip proxy\nflush table ip proxy\ntable ip proxy {{\n{chain}\n}}\n"),
    );
}

fn listen(pod: &Pod, address: Ipv4Addr) -> UdpSocket {
    let socket = pod.enter(|| UdpSocket::bind((address, SERVICE.1))).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
    socket
}

fn tracked(node: &Node, address: Ipv4Addr) -> usize {
    let table = node.read("/proc/thread-self/net/nf_conntrack");
    table.lines().filter(|flow| flow.contains(&format!("={address} "))).count()
}

/// A pod has one flow of its own, and one that names it only in the reply. Then `end` ends it.
fn after(end: impl Fn(&Network, &Pod, Ipv4Addr)) {
    in_both_modes(|lab, network| {
        let node = lab.node(2);
        let [gone, kept, next] = ["gone", "kept", "next"].map(|name| node.pod(name));
        let (address, other) = (network.add(&gone), network.add(&kept));
        point_service(&node, address);
        let client = node.enter(|| UdpSocket::bind((node.address(), 40000))).unwrap();
        let (first, second) = (listen(&gone, address), listen(&kept, other));
        client.send_to(b"first", SERVICE).unwrap();
        first.recv(&mut [0; 8]).unwrap();
        for server in [&first, &second] {
            server.send_to(b"own", (node.address(), 9)).unwrap();
        }
        eventually("all was tracked", || [address, other].map(|at| tracked(&node, at)) == [2, 1]);
        drop(first);

        end(network, &gone, address);
        point_service(&node, other);
        assert_eq!(network.add(&next), address);
        assert_eq!([address, other].map(|at| tracked(&node, at)), [0, 1]);
        client.send_to(b"second", SERVICE).unwrap();
        second.recv(&mut [0; 8]).expect("the client reaches the service's new pod");
        node.audit(&[&kept, &next]);
    });
}

#[test]
fn no_tracked_connection_is_left_after_del() {
    after(|network, pod, _| network.del(pod));
}

#[test]
fn no_tracked_connection_is_left_when_del_never_came() {
    after(|_, pod, _| pod.destroy());
}

#[test]
fn no_tracked_connection_is_left_when_the_pod_died_unseen_while_the_ledger_was_lost() {
    after(|network, pod, _| {
        pod.node().run("rm -r /run/azcni");
        pod.destroy();
        network.del(pod);
    });
}

#[test]
fn no_tracked_connection_is_left_when_del_found_run_full() {
    after(|network, pod, _| {
        let _full = fill_up(pod.node(), "/run", Shortage::Inodes);
        network.del(pod);
    });
}

/// The lab has a PID namespace of its own, so any clean-up in it is this test's.
fn clean_up() -> Option<String> {
    fs::read_dir("/proc").unwrap().flatten().find_map(|process| {
        let command = fs::read(process.path().join("comm")).ok()?;
        command.starts_with(b"azcni-clean-up").then(|| process.file_name().display().to_string())
    })
}

/// Slows a DEL's netlink messages down, and kills its clean-up once `is_time`.
fn kill_clean_up(network: &Network, pod: &Pod, is_time: impl Fn() -> bool) {
    let slowly = "-e trace=sendto,sendmsg -e inject=sendto,sendmsg:delay_enter=200ms";
    let del = network.call("DEL", pod).under(&format!("strace -f -o /dev/null {slowly}")).start();
    eventually("the clean-up had come that far", || clean_up().is_some() && is_time());
    let pid = clean_up().expect("the clean-up still runs");
    pod.node().feed("sh", &format!("kill -KILL {pid}"));
    del.finish().silent();
    assert_eq!(pod.link("eth0"), None);
}

fn kill_clean_up_after_the_link(network: &Network, pod: &Pod, address: Ipv4Addr) {
    kill_clean_up(network, pod, || !pod.read("/proc/thread-self/net/dev").contains("eth0"));
    assert_ne!(tracked(pod.node(), address), 0, "the kill came too late");
}

#[test]
fn no_tracked_connection_is_left_when_the_clean_up_was_killed_at_its_start() {
    after(|network, pod, _| kill_clean_up(network, pod, || true));
}

#[test]
fn no_tracked_connection_is_left_when_the_clean_up_was_killed_after_the_link_had_gone() {
    after(kill_clean_up_after_the_link);
}

#[test]
fn no_tracked_connection_is_left_when_the_clean_up_was_killed_and_its_note_was_lost() {
    after(|network, pod, address| {
        kill_clean_up_after_the_link(network, pod, address);
        pod.node().run("rm -r /run/azcni");
    });
}

/// The plugin may have this much for data, which a list of the flows below would far exceed.
const DATA_LIMIT: &str = "prlimit --data=12000000";

#[test]
fn other_programs_flows_take_none_of_the_plugins_memory() {
    azcni_lab::sealed(|lab| {
        let node = lab.node(8);
        let track = "chain output { type filter hook output priority 0; ct state new counter; }";
        node.feed("nft -f -", &format!("table inet other {{\n{track}\n}}\n"));
        let stale = node.nic().secondaries[3];
        let clients =
            node.enter(|| ["0.0.0.0:0", "[::1]:0"].map(|at| UdpSocket::bind(at).unwrap()));
        clients[0].send_to(b"stale", (stale, 9)).unwrap();
        for port in 1..=20_000 {
            clients[0].send_to(b"other", ("127.0.0.1", port)).unwrap();
            clients[1].send_to(b"other", ("::1", port)).unwrap();
        }
        assert_eq!(
            [stale, Ipv4Addr::LOCALHOST].map(|at| tracked(&node, at).min(20_000)),
            [1, 20_000]
        );

        node.pod("first").call("ADD").under(DATA_LIMIT).run().address();
        assert_eq!(
            [stale, Ipv4Addr::LOCALHOST].map(|at| tracked(&node, at).min(20_000)),
            [0, 20_000]
        );

        let keys = json!({"cniVersion": "1.0.0", "ipam": {"type": "static", "addresses": [{"address": "fd00:1::5/64"}]}});
        let pod = node.pod("six");
        pod.call("ADD").with(keys).run().result();
        node.enter(|| UdpSocket::bind("[::]:0").unwrap().send_to(b"own", "[fd00:1::5]:9")).unwrap();
        let is_tracked = || node.read("/proc/thread-self/net/nf_conntrack").contains("fd00:0001:");
        assert!(is_tracked());
        pod.call("DEL").under(DATA_LIMIT).run().silent();
        eventually("its flow was forgotten", || !is_tracked());
    });
}

#[test]
fn a_drain_beside_other_programs_flows_fits_in_the_usual_memory() {
    azcni_lab::sealed_alone(|lab| {
        let node = lab.node(250);
        let pods = node.pods(250);
        let all = |verb| all_at_once(pods.iter().map(|pod| pod.call(verb).under(DATA_LIMIT)));
        let addresses: Vec<_> = all("ADD").iter().map(Reply::address).collect();
        node.add_background_load(BackgroundLoad { flows: 20_000, ..BackgroundLoad::default() });
        let client = node.enter(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
        for &address in &addresses {
            client.send_to(b"own", (address, 9)).unwrap();
        }
        let own = format!("sport={} dport=9 ", client.local_addr().unwrap().port());
        let flows = || node.read("/proc/thread-self/net/nf_conntrack").matches(&own).count();
        assert_eq!(flows(), 250);

        all("DEL").iter().for_each(Reply::silent);
        within(120, "each clean-up had done its work", || {
            node.run("ls /run/azcni/freed").is_empty()
        });
        assert_eq!((flows(), node.background_load().flows), (0, 20_000));
    });
}
