//! How long a change takes from the API server to the packets.
//!
//! Each change closes one UDP port of the server to the client, and opens another. Nothing answers
//! these datagrams, so the kernel judges each anew, and the first to arrive ends the wait.

use std::net::UdpSocket;
use std::thread;
use std::time::{Duration, Instant};

use azcni_lab::Host;
use serde_json::{Value, json};

use super::enforcer::Enforcer;
use super::objects::{self, CLIENT_APP, Resource, object_of};
use crate::traffic::Route;

const FIRST_PORT: u16 = 7000;
const PAUSE: Duration = Duration::from_micros(200);
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub enum Change {
    PodLabel,
    NamespaceLabel,
    /// It gets a new selector that matches every pod of the cluster, which is the most work.
    Policy,
}

impl Change {
    pub const ALL: [(Self, &str); 3] = [
        (Self::PodLabel, "pod's label"),
        (Self::NamespaceLabel, "namespace's label"),
        (Self::Policy, "policy"),
    ];

    fn port(self, turn: usize) -> u16 {
        FIRST_PORT + 2 * self as u16 + u16::from(turn % 2 == 1)
    }
}

/// In milliseconds.
pub fn time(enforcer: &Enforcer, route: &Route, change: Change, turn: usize) -> f64 {
    let side = Value::from((turn % 2).to_string());
    let (resource, mut object) = match change {
        Change::PodLabel => (Resource::Pods, object_of(&route.client, CLIENT_APP)),
        Change::NamespaceLabel => (Resource::Namespaces, objects::namespace(0)),
        Change::Policy => (Resource::Policies, probe_policy(Some(turn))),
    };
    object["metadata"]["labels"]["side"] = side;
    let probe = Probe::open(route, change.port(turn));
    assert!(!probe.arrives(), "the port was open before the change");
    let began = Instant::now();
    enforcer.api.publish(resource, object);
    while !probe.arrives() {
        assert!(began.elapsed() < TIMEOUT, "the change never came into force");
        thread::sleep(PAUSE);
    }
    began.elapsed().as_secs_f64() * 1000.0
}

/// From `nft flush ruleset` until a closed port is closed again, in milliseconds.
pub fn time_repair(route: &Route) -> f64 {
    let (probe, began) = (Probe::open(route, FIRST_PORT - 1), Instant::now());
    route.client.node().run("nft flush ruleset");
    while probe.arrives() {
        assert!(began.elapsed() < TIMEOUT, "the table was never restored");
        thread::sleep(PAUSE);
    }
    began.elapsed().as_secs_f64() * 1000.0
}

/// It selects every pod of the first namespace, which has both the client and the server.
pub fn probe_policy(turn: Option<usize>) -> Value {
    let rule =
        |peer: Value, port| json!({"from": [peer], "ports": [{"protocol": "UDP", "port": port}]});
    let mut rules = Vec::new();
    for side in 0..2 {
        let selector = json!({"matchLabels": {"side": side.to_string()}});
        let pods = json!({"namespaceSelector": {}, "podSelector": selector});
        rules.push(rule(pods, Change::PodLabel.port(side)));
        rules.push(rule(json!({"namespaceSelector": selector}), Change::NamespaceLabel.port(side)));
    }
    rules.extend(turn.map(|turn| {
        let term = json!({"key": "tier", "operator": "NotIn", "values": [turn.to_string()]});
        let all = json!({"namespaceSelector": {}, "podSelector": {"matchExpressions": [term]}});
        rule(all, Change::Policy.port(turn))
    }));
    let metadata = json!({"name": "probe", "namespace": objects::namespace_of(CLIENT_APP)});
    json!({"metadata": metadata, "spec": {"podSelector": {}, "ingress": rules}})
}

struct Probe {
    sender: UdpSocket,
    receiver: UdpSocket,
}

impl Probe {
    fn open(route: &Route, port: u16) -> Self {
        let receiver =
            route.server.enter(|| UdpSocket::bind((route.address, port))).expect("a port");
        receiver.set_nonblocking(true).expect("a socket");
        let sender = route.client.enter(|| UdpSocket::bind("0.0.0.0:0")).expect("a port");
        sender.connect((route.address, port)).expect("a route");
        Self { sender, receiver }
    }

    /// Between two pods of a node, the kernel has delivered a datagram by the time `send` returns.
    fn arrives(&self) -> bool {
        self.sender.send(&[0]).expect("the datagram leaves");
        self.receiver.recv(&mut [0]).is_ok()
    }
}
