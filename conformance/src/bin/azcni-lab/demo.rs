//! A guided tour of the plugin's main job. Every line is checked before it is printed.

use std::net::Ipv4Addr;

use azcni_conformance::model::SUBNET;
use azcni_conformance::traffic::{Inbox, transfer};
use azcni_conformance::{Host, Lab, Node, Pod};

const ADDRESSES_PER_NODE: usize = 4;

struct Attached {
    pod: Pod,
    address: Ipv4Addr,
}

pub fn run(lab: &Lab) {
    println!("azcni gives each pod its own address in an Azure virtual network.");
    println!(
        "Here the real plugin runs against an emulated network, sealed off from this machine."
    );

    let nodes = boot(lab);
    let [first, second] = &nodes;

    heading("2. The runtime calls azcni for each new pod (ADD)");
    let pods = [(first, "web"), (first, "cache"), (second, "database")].map(add);
    let [web, cache, database] = &pods;
    first.audit(&[&web.pod, &cache.pod]);
    second.audit(&[&database.pod]);
    println!();
    nodes.iter().for_each(show_pool);

    heading("3. Pods talk to each other under their own addresses, with no NAT and no tunnel");
    ping(web, cache, "same node");
    ping(web, database, "across nodes");
    ping(database, cache, "across nodes");
    let seen = transfer(&web.pod, &database.pod, database.address, 1 << 20).source;
    assert_eq!(seen, web.address);
    println!("   web sends database 1 MiB over TCP; database sees it come from {seen}");

    heading("4. The network carries only addresses that are on the sender's NIC");
    forge(lab, web, database);

    heading("5. The pods are deleted (DEL), and their addresses return to the pool");
    for Attached { pod, address } in &pods {
        pod.del();
        println!("   {:<9} gives back {address}", pod.name);
    }
    println!();
    for node in &nodes {
        node.audit(&[]);
        assert_eq!(node.pool(), node.nic().secondaries);
        show_pool(node);
    }
    println!("\nBoth pools are whole again, and no link or route of a pod remains.");
}

fn boot(lab: &Lab) -> [Node; 2] {
    heading(&format!("1. Two VMs boot in the subnet {SUBNET}"));
    [ADDRESSES_PER_NODE; 2].map(|count| {
        let node = lab.node(count);
        let (name, nic) = (node.vm().name, node.nic());
        let spare: Vec<_> = nic.secondaries.iter().map(Ipv4Addr::to_string).collect();
        let (primary, spare) = (nic.primary, spare.join(", "));
        println!("   {name} is {primary}; its NIC also has {spare}");
        node
    })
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

fn show_pool(node: &Node) {
    let (name, size) = (node.vm().name, node.pool().len());
    let free = size - node.leases().len();
    println!("   {name} has {free} of {size} addresses free");
}

fn heading(text: &str) {
    println!("\n{text}\n");
}
