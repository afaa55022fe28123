//! Each kind of damage, and the node as it was afterwards.

use azcni_lab::{Host, Lab, eventually};
use serde_json::json;

use super::{TwoNicNode, repairs};
use crate::datapath::bridge::BRIDGE;
use crate::harness::network::{Network, in_modes};

in_modes!(a_second_nic_gets_its_rules_and_table_back: transparent, bridge);
fn a_second_nic_gets_its_rules_and_table_back(lab: &Lab, network: &Network) {
    let subject = TwoNicNode::new(lab, network);
    let TwoNicNode { node, checks, .. } = &subject;
    let table = format!("table 100{}", node.link("eth1").unwrap()["ifindex"]);
    let wipe = format!(
        "rule del priority 1000\nrule del priority 1001\nrule del priority 1002
         rule del priority 1002\nroute flush {table}"
    );
    node.ip(&wipe);
    checks[1].run().error(101, &["rule 1002", &table]);
    let agent = subject.agent();
    subject.wait_until_repaired();
    eventually("all were counted", || repairs(&agent, "rule") + repairs(&agent, "route") == 6);
    eventually("it was logged", || agent.log().contains("repaired: the node lacks rule 1001"));

    for damage in [&wipe, "link set eth1 down\nlink set eth1 up", "link set eth1 down"] {
        node.ip(damage);
        subject.wait_until_repaired();
    }
}

in_modes!(the_hosts_side_of_a_pod_and_the_tables_come_back: transparent, bridge);
fn the_hosts_side_of_a_pod_and_the_tables_come_back(lab: &Lab, network: &Network) {
    let subject =
        TwoNicNode::new(lab, &network.with(json!({"ipMasq": true, "blockMetadata": true})));
    let (node, agent) = (&subject.node, subject.agent());
    let (link, address) = (subject.pods[0].host_link_name(), subject.addresses[0]);
    let mut damage = vec![
        "nft flush ruleset".to_owned(),
        format!("ip route del {address}"),
        format!("nft add element inet azcni metadata_allowed {{ {address} }}"),
        format!("ip link set {link} down group 7 alias mine address 02:00:00:00:00:07"),
        format!("ip route replace {address} dev lo"),
        "nft flush chain inet azcni guard".to_owned(),
        format!("ip link property del dev {link} altname azcni-{address}"),
    ];
    if network.is_bridged() {
        damage.extend([
            format!("ip neighbour del {address} dev {BRIDGE}"),
            "nft flush set bridge azcni ports".to_owned(),
            format!("ip link set {link} nomaster"),
        ]);
    }
    for line in &damage {
        eprintln!("after {line}");
        node.run(line);
        subject.wait_until_repaired();
    }
    for kind in ["table", "route", "element", "link"] {
        assert!(repairs(&agent, kind) > 0, "{kind}");
    }
}

in_modes!(a_nic_that_comes_back_as_a_new_link_is_set_up_again: transparent);
fn a_nic_that_comes_back_as_a_new_link_is_set_up_again(lab: &Lab, network: &Network) {
    let subject = TwoNicNode::new(lab, network);
    let (node, _agent) = (&subject.node, subject.agent());
    let nic = node.link("eth1").unwrap();
    node.ip("link del eth1");
    // Until the agent has looked, and found no NIC to watch.
    std::thread::sleep(std::time::Duration::from_secs(3));
    let mac = nic["address"].as_str().unwrap();
    node.ip(&format!(
        "link add eth1 index 77 address {mac} type veth peer name far\nlink set far up"
    ));
    eventually("it had its routes", || {
        node.try_run("ip route show table 10077", "").stdout.starts_with(b"default")
    });
}

in_modes!(a_chain_of_ours_that_is_made_to_drop_accepts_again: transparent);
fn a_chain_of_ours_that_is_made_to_drop_accepts_again(lab: &Lab, network: &Network) {
    let subject = TwoNicNode::new(lab, network);
    subject.node.feed("nft -f -", "add chain inet azcni forward { policy drop; }");
    assert!(!subject.peer.pings(subject.addresses[0]));
    let _agent = subject.agent();
    subject.wait_until_repaired();
}

in_modes!(the_node_gets_its_bridge_back: bridge);
fn the_node_gets_its_bridge_back(lab: &Lab, network: &Network) {
    let subject = TwoNicNode::new(lab, &network.with(json!({"bridge": "named"})));
    let (node, agent) = (&subject.node, subject.agent());
    let own = format!("{}/{}", node.address(), node.nic().subnet.prefix());
    let second = node.link("eth1").unwrap()["master"].as_str().unwrap().to_owned();
    for damage in [
        "link set eth0 nomaster",
        &format!("address add {own} dev eth0"),
        "link del named",
        &format!("link del {second}"),
        "link set named down",
    ] {
        eprintln!("after {damage}");
        node.ip(damage);
        subject.wait_until_repaired();
        eventually("only the bridge had the node's address", || {
            let holders = node.list(&format!("address show to {}", node.address()));
            holders.len() == 1 && holders[0]["ifname"] == "named"
        });
        assert!(subject.peer.pings(node.address()));
        if damage.contains("named") {
            assert_eq!(node.list("route show default")[0]["dev"], "named");
        }
    }
    assert_eq!(repairs(&agent, "bridge"), 3);
}

in_modes!(sysctls_are_repaired_through_the_mount_where_proc_sys_is_read_only: transparent);
fn sysctls_are_repaired_through_the_mount_where_proc_sys_is_read_only(
    lab: &Lab,
    network: &Network,
) {
    let subject = TwoNicNode::new(lab, network);
    let (node, link) = (&subject.node, subject.pods[0].host_link_name());
    let (outside, mounted) = ("/run/lab/sysctls", "/run/host/proc/sys/net");
    node.run(&format!("mount --mkdir --bind /proc/sys/net {outside}"));
    node.run("mount --bind -o ro /proc/sys /proc/sys");
    let set = |key: &str, value: &str| node.write(&format!("{outside}/{key}"), value);
    let agent = subject.agent();

    set("ipv4/ip_forward", "0");
    eventually("it said what it lacks", || {
        agent.log().lines().any(|line| line.contains("ip_forward") && line.contains("writable"))
    });
    assert!(agent.metric(r#"azcni_repair_failures_total{kind="sysctl"}"#) > Some(0.0));
    node.run(&format!("mount --mkdir --bind {outside} {mounted}"));
    subject.wait_until_repaired();

    // The kernel gives no notice of these.
    set("ipv4/conf/all/send_redirects", "1");
    subject.wait_until_repaired();
    set(&format!("ipv4/neigh/{link}/proxy_delay"), "80");
    subject.wait_until_repaired();
}

in_modes!(repair_goes_on_after_the_ledger_is_lost: bridge);
fn repair_goes_on_after_the_ledger_is_lost(lab: &Lab, network: &Network) {
    let subject =
        TwoNicNode::new(lab, &network.with(json!({"ipMasq": true, "blockMetadata": true})));
    let (node, agent) = (&subject.node, subject.agent());
    let rules = || node.run("nft --terse list table inet azcni");
    let before = rules();
    node.run("rm /run/azcni/ledger.json");
    node.run("nft flush ruleset");
    subject.wait_until_repaired();
    eventually("the rules were as before", || rules() == before);

    // A new agent has never seen the settings.
    agent.kill();
    node.run("rm /run/azcni/ledger.json");
    node.run("nft delete table bridge azcni");
    node.ip(&format!("route del {}", subject.addresses[0]));
    let agent = subject.agent();
    eventually("it had repaired what it could", || repairs(&agent, "route") == 1);
    subject.wait_until_repaired();
    assert_eq!(rules(), before);
}
