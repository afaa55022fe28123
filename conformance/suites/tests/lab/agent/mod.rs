//! The agent and the plugin together against the Azure emulator, mostly with no Kubernetes.

mod address_log;
mod api_outages;
mod azure_json;
mod bad_answers;
mod bad_settings;
mod claim_wait;
mod claiming;
mod clouds;
mod disks;
mod identity;
mod imds_exposure;
mod kills;
mod kubernetes;
mod limits;
mod lost_addresses;
mod many_pods;
mod metrics_port;
mod monitoring;
mod nics;
mod other_writers;
mod outside_text;
mod pauses;
mod refusals;
mod releasing;
mod remedies;
mod reports;
mod secrets;
mod stopped_processes;
mod subnet_usage;
mod unconfirmed_behaviour;
pub mod uniform_instances;
mod unusable_state;
mod wrong_wireserver;

use std::fmt::Debug;
use std::net::Ipv4Addr;
use std::time::Duration;
use std::{fs, thread};

use azcni_emulator::{Kind, Op, Spec};
use azcni_lab::{Agent, Lab, Node, Pod, Reply, Running, sealed, within};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

const KINDS: [Kind; 3] = [Kind::Standalone, Kind::Flexible, Kind::Uniform];
/// Seconds. It covers a few rounds of back-off on a busy machine.
const TIMEOUT: u64 = 60;
/// Claims four addresses, and no more until three are leased.
const FOUR: &str = "--warm 4 --first-claim 4";
/// Claims six addresses, then gives back four.
const SHRINKING: &str = "--pool elastic --warm 2 --first-claim 6 --release-after 1s";

/// A sealed lab in which a write, polling included, takes a fraction of a second.
fn in_quick_lab(test: impl FnOnce(&Lab)) {
    sealed(|lab| {
        lab.azure.configure(|azure| {
            azure.write_latency = Duration::from_millis(100);
            azure.retry_after = None;
        });
        test(lab);
    });
}

fn boot(lab: &Lab, kind: Kind) -> Node {
    lab.node_with(Spec { kind, ..Spec::default() })
}

fn start(node: &Node, flags: &str) -> Agent {
    start_with(node, flags, &[])
}

fn start_with(node: &Node, flags: &str, variables: &[(&str, &str)]) -> Agent {
    let launch = node.agent(flags).env("AZCNI_METADATA_INTERVAL", "100ms");
    variables.iter().fold(launch, |launch, (name, value)| launch.env(name, value)).start()
}

/// Starts an agent, and waits for its first claim of four addresses.
#[track_caller]
fn start_warm(node: &Node) -> Agent {
    let agent = start(node, FOUR);
    settles_at(node, 4);
    agent
}

/// Has an agent claim this many addresses in one write, and kills it.
#[track_caller]
fn claim_and_stop(node: &Node, count: usize) {
    let _agent = start(node, &format!("--warm 2 --first-claim {count}"));
    settles_at(node, count);
}

/// Runs the cases side by side, since each mostly waits. A failure's thread names its case.
fn in_parallel<T: Debug + Send>(cases: impl IntoIterator<Item = T>, test: impl Fn(T) + Sync) {
    thread::scope(|scope| {
        for case in cases {
            let name: String = format!("{case:?}").chars().take(120).collect();
            thread::Builder::new().name(name).spawn_scoped(scope, || test(case)).unwrap();
        }
    });
}

#[track_caller]
fn until(what: &str, condition: impl FnMut() -> bool) {
    within(TIMEOUT, what, condition);
}

/// The secondary addresses that carry traffic, in order.
fn held(node: &Node) -> Vec<Ipv4Addr> {
    let mut held = node.nic().secondaries;
    held.sort();
    held
}

/// Whether the pool is exactly what the NIC has, with no configuration pending or failed.
fn pool_matches_nic(node: &Node) -> bool {
    let held = held(node);
    node.pool() == held && node.azure.configurations().len() == held.len() + 1
}

#[track_caller]
fn settles_at(node: &Node, count: usize) {
    until(&format!("the NIC and the pool had the same {count} addresses"), || {
        held(node).len() == count && pool_matches_nic(node)
    });
}

/// Gives the agent this many chances to act, counted by its polls of the wireserver.
#[track_caller]
fn wait_for_polls(node: &Node, times: usize) {
    let goal = node.wireserver().requests() + times;
    until("the agent had polled the wireserver", || node.wireserver().requests() >= goal);
}

#[track_caller]
fn writes_no_more(node: &Node) {
    let writes = node.azure.count(Op::Write);
    wait_for_polls(node, 12);
    assert_eq!(node.azure.count(Op::Write), writes, "the agent went on writing");
}

/// Waits for the obstacle, and returns its message.
#[track_caller]
fn wait_for_obstacle(node: &Node, reason: &str) -> String {
    let mut obstacle = Value::Null;
    until(&format!("the obstacle was {reason}"), || {
        obstacle = node.ledger()["agent"]["obstacle"].clone();
        obstacle["reason"] == reason
    });
    obstacle["message"].as_str().unwrap().to_owned()
}

#[track_caller]
fn recovers(node: &Node) {
    until("the obstacle had cleared", || node.ledger()["agent"]["obstacle"].is_null());
}

/// The pod's address, or none if the pool is empty now. So an ADD that waits for a claim is given up.
#[track_caller]
fn try_add(pod: &Pod) -> Option<Ipv4Addr> {
    let mut add = pod.call("ADD").start();
    until("ADD had ended or waited", || add.has_ended() || waits_for_a_claim(&add));
    if add.has_ended() {
        return address_or_refusal(&add.finish());
    }
    let _ = kill(Pid::from_raw(add.pid().cast_signed()), Signal::SIGKILL);
    let reply = add.finish();
    if reply.status.code().is_some() {
        return address_or_refusal(&reply);
    }
    pod.del();
    None
}

fn waits_for_a_claim(add: &Running) -> bool {
    let mut files = fs::read_dir(format!("/proc/{}/fd", add.pid())).into_iter().flatten().flatten();
    files.any(|file| fs::read_link(file.path()).is_ok_and(|path| path.ends_with("pool.fifo")))
}

/// Any other failure fails the test.
#[track_caller]
fn address_or_refusal(reply: &Reply) -> Option<Ipv4Addr> {
    if reply.status.success() {
        return Some(reply.address());
    }
    reply.error(11, &[]);
    None
}

/// Repeats ADD as a kubelet does.
#[track_caller]
fn add_with_retries(pod: &Pod) -> Ipv4Addr {
    add_with_retries_and_keys(pod, &json!({}))
}

#[track_caller]
fn add_with_retries_and_keys(pod: &Pod, keys: &Value) -> Ipv4Addr {
    let mut address = None;
    until(&format!("{} had an address", pod.name), || {
        address = address_or_refusal(&pod.call("ADD").with(keys.clone()).run());
        if address.is_none() {
            thread::sleep(Duration::from_millis(150));
        }
        address.is_some()
    });
    address.unwrap()
}

/// Starts pods until one is refused, and returns the others.
#[track_caller]
fn fill(node: &Node) -> Vec<Pod> {
    let pods = (0..40).map(|n| node.pod(&format!("filler-{n}")));
    let started: Vec<_> = pods.take_while(|pod| try_add(pod).is_some()).collect();
    assert!(started.len() < 40, "the pool never ran out");
    started
}

#[track_caller]
fn audit(node: &Node, live: &[Pod]) {
    node.audit(&live.iter().collect::<Vec<_>>());
}

fn addresses(agent: &Agent, state: &str) -> Option<f64> {
    agent.metric(&format!(r#"azcni_addresses{{state="{state}"}}"#))
}

#[track_caller]
fn is_healthy(agent: &Agent) {
    for path in ["/healthz", "/readyz"] {
        assert_eq!(agent.get(path).map(|(status, _)| status), Some(200), "{path}");
    }
}

#[track_caller]
fn mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.to_lowercase().contains(&word.to_lowercase()), "no `{word}` in: {text}");
    }
}
