//! Network policy on a full node, in a cluster and in one ten times as large, beside the same node
//! without policy and beside `ptp`.

mod api;
mod changes;
mod enforcer;
mod objects;

use azcni_lab::{Lab, Pod};
use serde_json::Value;

use self::changes::Change;
use self::enforcer::Enforcer;
use self::objects::{APPS, CLIENT_APP, Cluster, Resource, object_of};
use crate::candidate::{Candidate, Kind};
use crate::idle::{cpu_time, memory};
use crate::launcher::{Job, Sample};
use crate::report::{Bound, Report, heading, row};
use crate::sizes::Sizes;
use crate::traffic::{Route, two_cores};
use crate::turns::{median, medians, percentile, take_turns};

/// The two columns that follow those of the clusters.
const NO_POLICY: usize = 2;
const PTP: usize = 3;
/// Under policy ADD searches the tracked flows, which the kernel would skip on a node that has none.
const FLOWS: usize = 2000;

struct Player {
    candidate: Candidate,
    pods: Vec<Pod>,
    enforcer: Option<Enforcer>,
}

pub fn measure(lab: &Lab, sizes: Sizes, report: &mut Report) {
    let [small, large] = sizes.clusters.map(Some);
    let players = [
        Player::new(lab, Kind::Transparent, sizes.full, small),
        Player::new(lab, Kind::Transparent, sizes.full, large),
        Player::new(lab, Kind::Transparent, sizes.full, None),
        Player::new(lab, Kind::Ptp, sizes.full, None),
    ];
    let names = sizes.clusters.map(|pods| format!("{pods} pods"));
    println!("\nThe node has {} of the cluster's pods, under {APPS} policies.", sizes.full);
    heading("Network policy", &[&*names[0], &names[1], "no policy", "ptp"]);
    let mut must = |what: &str, values: [f64; 2], bound| {
        for (name, value) in names.iter().zip(values) {
            report.must(&format!("Policy, {name}: {what}"), value, bound);
        }
    };
    let enforcers = [0, 1].map(|nth| players[nth].enforcer.as_ref().expect("it has policy"));
    let engine_cpu = || enforcers.map(|it| cpu_time(it.engine.pid()).as_secs_f64() * 1000.0);

    let before = engine_cpu();
    let adds = take_turns(&players, sizes.full, Player::add);
    let add = medians(&adds, Sample::elapsed);
    row("ADD median, ms", &add);
    row(
        "ADD 99th percentile, ms",
        &adds.each_ref().map(|it| percentile(it.iter().map(Sample::elapsed), 99)),
    );
    row("ADD CPU, ms", &medians(&adds, |it| it.cpu));
    row(
        "  and the engine's, mean",
        &[0, 1].map(|it| (engine_cpu()[it] - before[it]) / sizes.full as f64),
    );
    must("median ADD, of ptp's", [0, 1].map(|it| add[it] / add[PTP]), Bound::AtMost(1.0));

    let routes =
        players.each_ref().map(|it| Route::across(it.candidate.kind.name().into(), &it.pods));
    let mut compare = |what: &str, unit, least, probe: &dyn Fn(&Route) -> f64| {
        let samples = take_turns(&routes, 25 * sizes.turns, |route, _| probe(route));
        let ratio =
            |nth: usize| median(samples[nth].iter().zip(&samples[NO_POLICY]).map(|(a, b)| a / b));
        row(&format!("{what}, {unit}"), &medians(&samples, |&figure| figure));
        must(
            &format!("{}, of no policy's", what.to_lowercase()),
            [0, 1].map(ratio),
            Bound::AtLeast(least),
        );
    };
    compare("Throughput", "Gbit/s", 0.95, &|it| it.throughput(two_cores()));
    compare("New connections", "1000/s", 0.9, &Route::new_connections);

    enforcers.iter().for_each(|it| it.api.publish(Resource::Policies, changes::probe_policy(None)));
    for (change, name) in Change::ALL {
        let times = take_turns(&[0, 1], sizes.changes, |&nth, turn| {
            changes::time(enforcers[nth], &routes[nth], change, turn)
        });
        let tails = times.each_ref().map(|all| percentile(all.iter().copied(), 99));
        row(&format!("A {name}, median, ms"), &medians(&times, |&time| time));
        row("  99th percentile", &tails);
        must(&format!("a {name} in force, p99, ms"), tails, Bound::AtMost(500.0));
    }
    let repairs = [0, 1].map(|nth| changes::time_repair(&routes[nth]));
    row("A flushed ruleset restored, ms", &repairs);
    must("a flushed ruleset restored, ms", repairs, Bound::AtMost(1000.0));
    weigh(enforcers, sizes, report);
}

fn weigh(enforcers: [&Enforcer; 2], sizes: Sizes, report: &mut Report) {
    let peaks = enforcers.map(|it| memory(it.engine.pid(), "VmHWM:"));
    row("The engine's start, s", &enforcers.map(|it| it.start_up));
    row("Its resident memory, MiB", &enforcers.map(|it| memory(it.engine.pid(), "VmRSS:")));
    row("Its peak, MiB", &peaks);
    let [small, large] = sizes.clusters;
    report.must(
        &format!("Policy, {small} pods: the engine's peak, MiB"),
        peaks[0],
        Bound::AtMost(60.0),
    );
    let what = format!("Policy, {large} pods: the engine's peak, of that");
    report.must(&what, peaks[1] / peaks[0], Bound::AtMost(large as f64 / small as f64));
}

impl Player {
    fn new(lab: &Lab, kind: Kind, count: usize, cluster_pods: Option<usize>) -> Self {
        let mut candidate = Candidate::new(lab, kind, count);
        candidate.node.track_flows(FLOWS);
        let enforcer = cluster_pods.map(|pods| {
            let mut entry: Value = serde_json::from_str(&candidate.chain[0].1).expect("an entry");
            entry["networkPolicy"] = true.into();
            candidate.chain[0].1 = entry.to_string();
            Enforcer::start(&candidate.node, Cluster { remote_pods: pods - count })
        });
        let mut pods = candidate.sandboxes(count);
        for (nth, pod) in pods.iter_mut().enumerate() {
            pod.namespace = objects::namespace_of(app_of(nth, count));
            pod.uid = Some(objects::uid(&pod.name));
        }
        Self { candidate, pods, enforcer }
    }

    /// The engine hears of the pod only now, where a kubelet would leave it some hundred milliseconds.
    fn add(&self, nth: usize) -> Sample {
        let pod = &self.pods[nth];
        if let Some(enforcer) = &self.enforcer {
            enforcer.api.publish(Resource::Pods, object_of(pod, app_of(nth, self.pods.len())));
        }
        self.candidate.call(Job::Time, "ADD", pod)
    }
}

/// No two of the node's pods are of one application, so each brings new chains and sets.
fn app_of(nth: usize, count: usize) -> usize {
    CLIENT_APP + if nth == count - 1 { 1 } else { nth * (APPS / count) }
}
