//! A guided tour of azcni's main job. Every line is checked before it is printed.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a panic is how a run fails"
)]

use std::env;
use std::net::Ipv4Addr;
use std::process::ExitCode;

use azcni_emulator::{Op, SUBNET};
use azcni_lab::traffic::{Inbox, transfer};
use azcni_lab::{Agent, Host, Lab, Node, Pod, all_at_once, sealed_main, within};

const WARM: usize = 2;
const FIRST_CLAIM: usize = 4;
const BURST: usize = 8;
/// Seconds.
const TIMEOUT: u64 = 30;

struct Attached {
    pod: Pod,
    address: Ipv4Addr,
}

fn main() -> ExitCode {
    if env::args_os().len() > 1 {
        eprintln!("The demo takes no arguments.");
        return ExitCode::from(2);
    }
    sealed_main(run)
}

fn run(lab: &Lab) {
    println!("azcni gives each pod its own address in an Azure virtual network.");
    println!("Here the real binaries run against an emulated Azure, sealed off from this machine.");

    heading(&format!("1. Two VMs boot in the subnet {SUBNET}, with no address for a pod"));
    let nodes = [lab.node(0), lab.node(0)];
    let [first, second] = &nodes;
    nodes.iter().for_each(show_nic);

    heading("2. azcni-agent starts on each, and claims addresses from Azure");
    let _agents = start_agents(&nodes);

    heading("3. The runtime calls azcni for each new pod (ADD)");
    let mut pods = Vec::from([(first, "web"), (first, "cache"), (second, "database")].map(add));
    let (web, cache, database) = (&pods[0], &pods[1], &pods[2]);
    first.audit(&[&web.pod, &cache.pod]);
    second.audit(&[&database.pod]);

    heading("4. Pods talk to each other under their own addresses, with no NAT and no tunnel");
    ping(web, cache, "same node");
    ping(web, database, "across nodes");
    let seen = transfer(&web.pod, &database.pod, database.address, 1 << 20).source;
    assert_eq!(seen, web.address);
    println!("   web sends database 1 MiB over TCP; database sees it come from {seen}");

    heading("5. The network carries only addresses that are on the sender's NIC");
    forge(lab, web, database);

    heading(&format!("6. {BURST} more pods arrive on one node, and its NIC grows"));
    let jobs = burst(first);
    ping(&jobs[BURST - 1], database, "across nodes");
    pods.extend(jobs);

    heading("7. The pods are deleted (DEL), and the NIC shrinks");
    pods.iter().for_each(|attached| attached.pod.del());
    within(TIMEOUT, "the surplus went back", || first.nic().secondaries.len() <= 2 * WARM);
    for node in &nodes {
        node.audit(&[]);
        show_nic(node);
    }
    println!("\nThe surplus is back in the subnet, and no link or route of a pod remains.");
}

fn start_agents(nodes: &[Node; 2]) -> [Agent; 2] {
    let flags = format!("--first-claim {FIRST_CLAIM} --warm {WARM} --release-after 5s");
    println!("   azcni-agent {flags}   (small and quick, for the show)\n");
    let agents = nodes.each_ref().map(|node| node.agent(&flags).start());
    for node in nodes {
        within(TIMEOUT, "the agent claimed", || node.pool().len() == FIRST_CLAIM);
        show_nic(node);
    }
    agents
}

/// Asks again for each refused pod, as a kubelet does.
fn burst(node: &Node) -> Vec<Attached> {
    let writes = node.azure.count(Op::Write);
    let spare = node.pool().len() - node.leases().len();
    println!(
        "   there are {spare} spare addresses, so {} wait for the agent's claim",
        BURST - spare
    );
    let (mut waiting, mut attached) = (node.pods(BURST), Vec::new());
    within(TIMEOUT, "every pod started", || {
        let replies = all_at_once(waiting.iter().map(|pod| pod.call("ADD")));
        for (pod, reply) in std::mem::take(&mut waiting).into_iter().zip(replies) {
            match reply.status.success() {
                true => attached.push(Attached { pod, address: reply.address() }),
                false => waiting.push(pod),
            }
        }
        waiting.is_empty()
    });
    let writes = node.azure.count(Op::Write) - writes;
    println!("   all {BURST} run now; writes to Azure that this took: {writes}");
    show_nic(node);
    attached
}

fn add((node, name): (&Node, &str)) -> Attached {
    let pod = node.pod(name);
    let address = pod.add();
    let (node, link) = (node.vm().name, pod.host_link_name());
    println!("   {name:<9} on {node} gets {address:<10} behind the host link {link}");
    Attached { pod, address }
}

fn ping(from: &Attached, to: &Attached, path: &str) {
    let output = from.pod.run(&format!("ping -n -c1 -W2 {}", to.address));
    let answer = output.lines().nth(1).expect("ping prints the answer");
    let label = format!("{} pings {} ({path}):", from.pod.name, to.pod.name);
    println!("   {label:<37} {answer}");
}

fn forge(lab: &Lab, sender: &Attached, receiver: &Attached) {
    let inbox = Inbox::open(&receiver.pod, receiver.address);
    let (name, own) = (&sender.pod.name, sender.address);
    assert!(inbox.hears(&sender.pod, own));
    println!("   {name} sends as {own}, its own address: delivered");
    let forged = lab.vnet().unclaimed(SUBNET);
    sender.pod.ip(&format!("address add {forged}/32 dev eth0"));
    assert!(!inbox.hears(&sender.pod, forged));
    println!("   {name} sends as {forged}, which no NIC has: dropped");
}

fn show_nic(node: &Node) {
    let (name, nic, leased) = (node.vm().name, node.nic(), node.leases().len());
    let (primary, held) = (nic.primary, nic.secondaries.len());
    let bar = "#".repeat(leased) + &"-".repeat(held - leased);
    println!(
        "   {name} ({primary}) has {held:>2} secondary addresses, {leased:>2} in use  [{bar}]"
    );
}

fn heading(text: &str) {
    println!("\n{text}\n");
}
