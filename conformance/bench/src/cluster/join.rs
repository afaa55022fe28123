//! From the start of a new node's kubelet until a pod that was waiting for that node runs.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use azcni_cluster::{Cluster, ProxyMode, Watch, Worker};
use azcni_emulator::Op;
use azcni_lab::within;
use serde_json::Value;

use super::contender::{Contender, STARTUP_TAINT};

/// How long the emulator takes for a write. It asks to be polled every second.
pub const WRITE_LATENCY: Duration = Duration::from_secs(2);
/// They follow one another, so they add up to the whole. One that a node has no need of is zero.
pub const STAGES: [&str; 9] = [
    "The kubelet registers",
    "It starts azcni's pod",
    "The agent sends its claim",
    "Azure's write",
    "The agent's poll finds it done",
    "Conflist written, taint removed",
    "The Node is Ready and untainted",
    "The scheduler binds the pod",
    "The pod runs",
];
/// The stage that is not ours, nor Kubernetes'.
pub const AZURE: usize = 3;

pub fn time(
    cluster: &Cluster,
    worker: &Worker,
    contender: Contender,
    nodes: &mut Watch,
    pods: &mut Watch,
) -> [Duration; STAGES.len()] {
    let (name, machine) = (worker.name(), &worker.machine);
    let pod = format!("first-on-{name}");
    cluster.apply(worker.pod_manifest(&pod));
    let conflist = format!("{}/09-azcni.conflist", worker.options.distribution.conf_dir());
    let [agent, conflist] = ["/run/azcni/agent.lock", &conflist].map(|file| {
        let file = machine.path(file);
        (contender != Contender::Ptp).then(|| thread::spawn(move || appearance_of(&file)))
    });

    let began = Instant::now();
    worker.run_kubelet();
    let mut when_node = |what, condition: fn(&Value) -> bool| {
        nodes.when(cluster, what, |node| node["metadata"]["name"] == name && condition(node))
    };
    let registered = when_node("the node registers", |_| true);
    worker.start_proxy(ProxyMode::Iptables);
    let untainted = when_node("azcni's taint goes", |node| {
        !node["spec"]["taints"].to_string().contains(STARTUP_TAINT)
    });
    let open =
        when_node("the node takes pods", |it| is_ready(it) && it["spec"]["taints"].is_null());
    let mut when_pod = |what, condition: fn(&Value) -> bool| {
        pods.when(cluster, what, |it| it["metadata"]["name"] == *pod && condition(it))
    };
    let bound = when_pod("the first pod is bound", |pod| pod["spec"]["nodeName"].is_string());
    let runs = when_pod("the first pod runs", is_ready);

    let [agent, conflist] =
        [agent, conflist].map(|it| it.map(|it| it.join().expect("it appeared")));
    let claim = machine.node.azure.requests(Op::Write).first().map(|write| write.at);
    let claimed = claim.map(|sent| sent + WRITE_LATENCY);
    let polled = machine.node.azure.requests(Op::Poll).last().map(|poll| poll.at);
    let installed = conflist.map(|written| written.max(untainted));
    let mut last = began;
    [
        Some(registered),
        agent,
        claim,
        claimed,
        polled,
        installed,
        Some(open),
        Some(bound),
        Some(runs),
    ]
    .map(|end| {
        let start = last;
        last = end.map_or(last, |end| end.max(last));
        last - start
    })
}

/// Of a Node or a pod.
pub fn is_ready(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
}

fn appearance_of(file: &Path) -> Instant {
    within(300, &format!("{} was there", file.display()), || file.exists());
    Instant::now()
}
