//! The policy engine's table on older kernels, with every kind of set and rule, and under IPVS.
//!
//! Nothing listens in the pods. A packet that policy lets through is refused by the pod's kernel, and
//! one that it drops gets no answer.

use std::collections::BTreeMap;
use std::fmt::Write;

use azcni_cluster::{ApiServer, paths};
use azcni_guest::{Guest, Kernel};
use azcni_lab::{Host, INTERNET, Lab, within};
use serde_json::{Value, json};

use crate::node::{Sandbox, boot, dual_stack_flags, install};
use crate::{TIMEOUT, on_kernels};

const NODE: &str = "guest";
/// Each has the label `app`, with its name.
const PODS: [&str; 4] = ["server", "friend", "stranger", "confined"];

/// A client, a server, a protocol and a port, and whether the packet gets through.
/// traceroute knows its answer by the port alone, so a client has one UDP probe for each port.
type Probe = (&'static str, &'static str, &'static str, u16, bool);

const DIRECT: &[Probe] = &[
    // A peer by its labels, on every port.
    ("friend", "server", "tcp", 1, true),
    ("friend", "server", "udp", 2, true),
    // Anyone, on a range of ports.
    ("stranger", "server", "tcp", 99, false),
    ("stranger", "server", "tcp", 100, true),
    ("stranger", "server", "tcp", 200, true),
    ("stranger", "server", "tcp", 201, false),
    ("stranger", "server", "udp", 100, false),
    // A block with an exception, on one port.
    ("stranger", "server", "udp", 53, true),
    ("confined", "server", "udp", 53, false),
    // A named port, on the way in and on the way out.
    ("confined", "server", "tcp", 8080, true),
    ("stranger", "server", "tcp", 8080, false),
    ("confined", "server", "tcp", 100, false),
    ("confined", "friend", "tcp", 8080, true),
    ("confined", "stranger", "tcp", 8080, false),
    ("confined", "stranger", "udp", 54, true),
    // The node reaches a pod that denies it.
    ("node", "server", "tcp", 1, true),
    ("server", "stranger", "tcp", 1, true),
];

const BEYOND_PODS: &[Probe] = &[
    ("confined", "internet", "tcp", 443, true),
    ("confined", "internet", "tcp", 444, false),
    ("confined", "node", "tcp", 444, false),
    ("friend", "node", "tcp", 444, true),
];

/// The port is the pod's. Its Service has another.
const THROUGH_IPVS: &[Probe] = &[
    ("friend", "server", "tcp", 1, true),
    ("stranger", "server", "tcp", 1, false),
    ("stranger", "server", "tcp", 100, true),
    ("confined", "server", "tcp", 8080, true),
    ("confined", "server", "tcp", 100, false),
    ("confined", "stranger", "tcp", 8080, false),
    ("confined", "internet", "tcp", 443, true),
    ("confined", "internet", "tcp", 444, false),
    ("server", "server", "tcp", 1, true),
    ("node", "server", "tcp", 1, true),
];

on_kernels!(the_policy_table_loads_and_judges:
    linux_6_1(Linux6_1),
    linux_5_10(Linux5_10),
    reduced(Reduced)
);
fn the_policy_table_loads_and_judges(lab: &Lab, kernel: Kernel) {
    let api = &ApiServer::start(lab);
    let (guest, peers) = boot(lab, kernel, PODS.len());
    let guest = &guest;
    let is_dual = kernel != Kernel::Reduced;
    start_engine(api, guest);
    let ipam = if is_dual { dual_stack_flags(guest) } else { String::new() };
    install(guest, "transparent", &format!("--network-policy {ipam}"));
    let network =
        Network { guest, pods: PODS.map(|name| (name, start_pod(api, guest, name))).into() };
    for (name, spec) in policies(&network.pods["confined"]) {
        api.create(
            &paths::policies_in("default"),
            &json!({"metadata": {"name": name}, "spec": spec}),
        );
    }

    eprintln!("the table is built step by step");
    for family in 0..=usize::from(is_dual) {
        network.expect(DIRECT, |to, port| (network.address(to, family), port));
    }
    let directly = |to: &str, port| (network.address(to, 0), port);
    network.expect(BEYOND_PODS, directly);
    assert!(peers.vm.pings(network.pods["friend"].address()));
    assert!(!peers.vm.pings(network.pods["server"].address()));
    eprintln!("a new engine takes the table over");
    guest
        .run("kill $(cat /run/policy.pid); while kill -0 $(cat /run/policy.pid); do sleep 1; done");
    start_engine(api, guest);
    network.expect(DIRECT, directly);
    // A change that the kernel refuses is mended by replacing the table, so only the log shows it.
    let log = guest.run("cat /var/log/policy.log");
    assert!(!log.contains("WARN") && !log.contains("ERROR"), "{log}");

    eprintln!("it is restored whole");
    guest.run("nft delete table inet azcni-policy");
    network.expect(DIRECT, directly);
    eprintln!("under IPVS");
    network.serve_through_ipvs();
    network.expect(THROUGH_IPVS, service);

    eprintln!("its sets and chains are deleted");
    for name in ["server", "confined"] {
        api.delete(&format!("{}/{name}", paths::policies_in("default")));
    }
    let open: Vec<_> = DIRECT.iter().map(|&(a, b, c, d, _)| (a, b, c, d, true)).collect();
    network.expect(&open, directly);

    eprintln!("the installer removes it");
    guest.run("kill -KILL $(cat /run/policy.pid)");
    install(guest, "transparent", &ipam);
    assert!(!guest.run("nft list tables").contains("azcni-policy"));
}

fn start_engine(api: &ApiServer, guest: &Guest) {
    let kubeconfig = api.write_kubeconfig(&api.node, "admin");
    guest.write(&kubeconfig, &api.node.read(&kubeconfig));
    guest.write(&kubeconfig.replace(".conf", ".crt"), &api.authority());
    guest.run(&format!(
        "KUBECONFIG={kubeconfig} azcni-policy --node-name {NODE} --log-drops >>/var/log/policy.log 2>&1 &
         echo $! >/run/policy.pid"
    ));
    within(TIMEOUT, "the engine was ready", || {
        guest.try_run("wget -qO- http://127.0.0.1:9643/readyz").success
    });
}

fn start_pod<'a>(api: &ApiServer, guest: &'a Guest, name: &str) -> Sandbox<'a> {
    let number = if name == "stranger" { 9090 } else { 8080 };
    let container = json!({"name": "main", "image": "none", "ports": [{"name": "http", "containerPort": number}]});
    let spec = json!({"nodeName": NODE, "containers": [container]});
    api.create(
        paths::PODS,
        &json!({"metadata": {"name": name, "labels": {"app": name}}, "spec": spec}),
    );
    let pod = Sandbox::add(guest, &format!("default/{name}"));
    // Every probe needs its own answer.
    guest
        .run(&format!("{} sysctl net.ipv4.icmp_ratelimit=0 net.ipv6.icmp.ratelimit=0", pod.exec()));
    pod
}

fn policies(confined: &Sandbox) -> [(&'static str, Value); 2] {
    let app = |name| json!({"matchLabels": {"app": name}});
    let block = |address: &std::net::IpAddr| {
        let (all, length) = if address.is_ipv4() { ("0.0.0.0/0", 32) } else { ("::/0", 128) };
        json!({"ipBlock": {"cidr": all, "except": [format!("{address}/{length}")]}})
    };
    let all_but_confined: Value = confined.addresses().iter().map(block).collect();
    let dns = json!([{"protocol": "UDP", "port": 53}, {"protocol": "SCTP", "port": 53}]);
    let ingress = json!([
        {"from": [{"podSelector": app("friend")}]},
        {"ports": [{"port": 100, "endPort": 200}]},
        {"from": all_but_confined, "ports": dns},
        {"from": [{"podSelector": app("confined")}], "ports": [{"port": "http"}]},
    ]);
    let egress = json!([
        {"to": [{"namespaceSelector": {}}], "ports": [{"port": "http"}]},
        {"ports": [{"protocol": "UDP", "port": 53, "endPort": 54}]},
        {"to": [{"ipBlock": {"cidr": format!("{INTERNET}/32")}}], "ports": [{"port": 443}]},
    ]);
    [
        ("server", json!({"podSelector": app("server"), "ingress": ingress})),
        (
            "confined",
            json!({"podSelector": app("confined"), "policyTypes": ["Egress"], "egress": egress}),
        ),
    ]
}

/// The Service that leads to this server and port.
fn service(to: &str, port: u16) -> (String, u16) {
    let place = PODS.iter().position(|it| *it == to).unwrap_or(PODS.len());
    (format!("10.96.1.{}", place + 1), port + 10_000)
}

struct Network<'a> {
    guest: &'a Guest,
    pods: BTreeMap<&'static str, Sandbox<'a>>,
}

impl Network<'_> {
    fn address(&self, of: &str, family: usize) -> String {
        match of {
            "internet" => INTERNET.to_string(),
            "node" => self.guest.address().to_string(),
            pod => self.pods[pod].addresses()[family].to_string(),
        }
    }

    /// As kube-proxy sets it up, which masquerades a pod that reaches itself.
    fn serve_through_ipvs(&self) {
        let server = self.address("server", 0);
        let mut script = format!(
            "modprobe -a ip_vs ip_vs_rr
             sysctl net.ipv4.vs.conntrack=1
             ip link add kube-ipvs0 type dummy
             nft 'table ip proxy {{ chain postrouting {{ type nat hook postrouting priority srcnat
               ip saddr {server} ip daddr {server} masquerade; }}; }}'\n"
        );
        let services: BTreeMap<_, _> = THROUGH_IPVS
            .iter()
            .map(|&(_, to, _, port, _)| (service(to, port), (to, port)))
            .collect();
        for ((address, front), (to, port)) in services {
            let to = self.address(to, 0);
            writeln!(
                script,
                "ip address replace {address}/32 dev kube-ipvs0
                 ipvsadm -A -t {address}:{front} -s rr
                 ipvsadm -a -t {address}:{front} -r {to}:{port} -m"
            )
            .unwrap();
        }
        self.guest.run(&script);
    }

    /// Sends all probes at once, until each has its outcome. `dial` gives the address and the port.
    #[track_caller]
    fn expect(&self, probes: &[Probe], dial: impl Fn(&str, u16) -> (String, u16)) {
        let mut script = String::from("set -f\n");
        for (index, &(from, to, protocol, port, _)) in probes.iter().enumerate() {
            let exec = self.pods.get(from).map(Sandbox::exec).unwrap_or_default();
            let (address, port) = dial(to, port);
            // This nc has no UDP. traceroute sends to the port after the one that it is given.
            let probe = match protocol {
                "tcp" => format!("nc -w 3 {address} {port}"),
                _ => format!("traceroute -n -f 30 -m 30 -q 1 -w 3 -p {} {address}", port - 1),
            };
            writeln!(script, "echo {index}: $({exec} {probe} 2>&1) &").unwrap();
        }
        within(TIMEOUT, "every probe had its outcome", || {
            let answers = self.guest.run(&format!("{script}wait"));
            let is_wrong = |(index, (.., passes)): &(usize, &Probe)| {
                let answer =
                    answers.lines().find(|it| it.starts_with(&format!("{index}:"))).unwrap();
                let endings = if *passes { ["refused", " ms"] } else { ["timed out", "30 *"] };
                !endings.iter().any(|it| answer.ends_with(it))
            };
            let wrong: Vec<_> = probes.iter().enumerate().filter(is_wrong).collect();
            if !wrong.is_empty() {
                eprintln!("not yet: {wrong:?}\n{answers}");
            }
            wrong.is_empty()
        });
    }
}
