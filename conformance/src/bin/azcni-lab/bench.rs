//! Measures azcni beside `ptp` with `host-local`, each on a new node of its own.
//!
//! The two take turns, so that a busy spell on the machine slows both. A time runs from the start
//! of the process until it has exited and closed its output, which is what a runtime waits for.
//!
//! Memory has a round of its own, under GNU `time`. The kernel counts a launcher's memory towards
//! the peak of the program that it starts, so the launcher must be smaller than either plugin.

use std::thread;
use std::time::Duration;

use azcni_conformance::model::SUBNET;
use azcni_conformance::{Call, Lab, Pod, Reply, all_at_once};
use serde_json::{Value, json};

const VERBS: [&str; 2] = ["ADD", "DEL"];
/// Lets the kernel and any detached clean-up finish one burst before the next is timed.
const SETTLE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Pace {
    OneAfterAnother,
    AllAtOnce,
}

/// One thing for azcni, and one for `ptp`.
type Pair<T> = [T; 2];

pub fn run(lab: &Lab, pods: usize) {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    println!("azcni beside ptp with host-local, on {cores} cores. A ratio under 1 favours azcni.");
    for (pace, title) in
        [(Pace::OneAfterAnother, "one after another"), (Pace::AllAtOnce, "all at once")]
    {
        let title = format!("{pods} pods, {title}");
        println!("\n{title:<30}{:>12}{:>12}{:>8}", "azcni", "ptp", "ratio");
        let timed = round(lab, pods, pace, "");
        let weighed = round(lab, pods, pace, "time -f %M");
        for ((verb, timed), weighed) in VERBS.iter().zip(timed).zip(weighed) {
            for (name, rank) in [("median", 50), ("99th percentile", 99)] {
                let times = timed.each_ref().map(|replies| percentile(replies, rank));
                row(&format!("{verb} {name}"), times, "ms");
            }
            let peaks = weighed.each_ref().map(|replies| peak_memory(replies));
            row(&format!("{verb} peak memory"), peaks, "MiB");
        }
    }
    println!("\nPeak memory is that of the largest single process that a call waits for.");
}

/// Adds and then deletes the pods of two new nodes, and returns the replies to each verb.
fn round(lab: &Lab, pods: usize, pace: Pace, wrapper: &str) -> [Pair<Vec<Reply>>; 2] {
    let (ours, theirs) = (lab.node(pods), lab.node(0));
    let ipam = json!({"type": "host-local", "subnet": SUBNET, "routes": [{"dst": "0.0.0.0/0"}]});
    let ptp = json!({"cniVersion": "1.0.0", "type": "ptp", "ipam": ipam});
    let contenders: Pair<(Vec<Pod>, Value)> =
        [(ours.pods(pods), json!({"cniVersion": "1.0.0"})), (theirs.pods(pods), ptp)];
    let replies = VERBS.map(|verb| {
        let calls = contenders.each_ref().map(|(pods, keys)| {
            let call = |pod: &Pod| pod.call(verb).with(keys.clone()).under(wrapper);
            pods.iter().map(call).collect()
        });
        let replies = take_turns(calls, pace);
        for reply in replies.iter().flatten() {
            assert!(reply.status.success(), "{reply}");
        }
        replies
    });
    ours.audit(&[]);
    // The model holds only so many addresses, and the next round needs as many again.
    let spent = ours.nic().secondaries;
    lab.change(|vnet| spent.into_iter().for_each(|address| vnet.release(address)));
    replies
}

fn take_turns(calls: Pair<Vec<Call>>, pace: Pace) -> Pair<Vec<Reply>> {
    match pace {
        Pace::OneAfterAnother => {
            thread::sleep(SETTLE);
            let [ours, theirs] = calls;
            let turns = ours.iter().zip(&theirs).map(|(a, b)| (a.run(), b.run()));
            turns.unzip().into()
        }
        Pace::AllAtOnce => calls.map(|calls| {
            thread::sleep(SETTLE);
            all_at_once(calls)
        }),
    }
}

/// In milliseconds, by nearest rank.
fn percentile(replies: &[Reply], rank: usize) -> f64 {
    let mut times: Vec<_> = replies.iter().map(|reply| reply.elapsed).collect();
    times.sort();
    times[(times.len() * rank).div_ceil(100) - 1].as_secs_f64() * 1000.0
}

/// In MiB, from the KiB that `time` prints last.
fn peak_memory(replies: &[Reply]) -> f64 {
    let peak = |reply: &Reply| {
        let line = reply.stderr.lines().last().unwrap_or_default();
        line.parse::<f64>().expect("GNU time prints the peak")
    };
    replies.iter().map(peak).fold(0.0, f64::max) / 1024.0
}

fn row(name: &str, [ours, theirs]: Pair<f64>, unit: &str) {
    let ratio = ours / theirs;
    let [ours, theirs] = [ours, theirs].map(|value| format!("{value:.1} {unit}"));
    println!("  {name:<28}{ours:>12}{theirs:>12}{ratio:>8.2}");
}
