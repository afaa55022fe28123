//! What a user waits for, on a cluster with a real kubelet and containerd.
//!
//! Each contender has a new node. That joins, runs its first pod and then a burst of pods, and is
//! switched off before the next one boots. `join` times the first part, and `burst` the second.

mod burst;
mod contender;
mod join;

use std::path::Path;
use std::time::{Duration, Instant};

use azcni_cluster::{CHART, Cluster, paths};
use azcni_lab::Lab;

use self::contender::Contender;
use self::join::WRITE_LATENCY;
use crate::machine;
use crate::report::{heading, row};

/// `ptp` goes first, since the chart would install azcni on its node too.
const CONTENDERS: [Contender; 3] = [Contender::Ptp, Contender::Filled, Contender::Bare];
/// Longer than a join, so that any wait for the wireserver would show.
const METADATA_LAG: Duration = Duration::from_secs(60);

pub fn measure(lab: &Lab, pods: usize, image: &Path) {
    let began = Instant::now();
    println!("\nA cluster on {}; Azure takes {WRITE_LATENCY:?} for a write.", machine::hardware());
    lab.azure.configure(|azure| azure.write_latency = WRITE_LATENCY);
    let mut cluster = Cluster::start(lab, &[]);
    let mut node_watch = cluster.watch(paths::NODES);
    let mut pod_watch = cluster.watch(paths::PODS);
    let outcomes = CONTENDERS.map(|contender| {
        if contender == Contender::Filled {
            cluster.helm("install", &format!("azcni {CHART}"));
        }
        lab.azure.configure(|azure| azure.metadata_lag = Duration::ZERO);
        cluster.boot(lab, &contender.options(pods));
        lab.azure.configure(|azure| azure.metadata_lag = METADATA_LAG);
        let worker = cluster.workers.last().expect("it has booted");
        contender.prepare(worker, image);
        let join = join::time(&cluster, worker, contender, &mut node_watch, &mut pod_watch);
        let burst = burst::time(&cluster, worker, pods, &mut pod_watch);
        cluster.remove(worker);
        (join, burst)
    });

    let names = CONTENDERS.map(Contender::name);
    let joins = outcomes.each_ref().map(|(join, _)| join);
    heading("A new node's first pod, s", &names);
    for (stage, name) in join::STAGES.iter().enumerate() {
        row(name, &joins.map(|join| join[stage].as_secs_f64()));
    }
    let totals =
        joins.map(|join| (join.iter().sum::<Duration>() - join[join::AZURE]).as_secs_f64());
    row("In all, less Azure's write", &totals);
    row("  of ptp's", &totals.map(|total| total / totals[0]));

    let bursts = outcomes.each_ref().map(|(_, burst)| burst);
    heading(&format!("{pods} pods until ready, s"), &names);
    row("Half of them", &bursts.map(|it| it.half.as_secs_f64()));
    row("All", &bursts.map(|it| it.all.as_secs_f64()));
    row("  of ptp's", &bursts.map(|it| it.all.div_duration_f64(bursts[0].all)));
    row("Pods that had to try again", &bursts.map(|it| it.retried as f64));
    row("Writes to Azure", &bursts.map(|it| it.writes as f64));
    println!("\nThe cluster took {} s.", began.elapsed().as_secs());
}
