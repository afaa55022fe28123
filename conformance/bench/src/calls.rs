//! Fills each node one pod after another, and empties it again.

use azcni_lab::Lab;

use crate::candidate::{Candidate, Kind};
use crate::launcher::{Job, Sample};
use crate::report::{Bound, Report, heading, row};
use crate::sizes::Sizes;
use crate::turns::{medians, percentile, take_turns};

const KINDS: [Kind; 7] = [
    Kind::Transparent,
    Kind::Ptp,
    Kind::ChainedPtp,
    Kind::Floor,
    Kind::WaitingFloor,
    Kind::Bridged,
    Kind::Bridge,
];

pub fn measure(lab: &Lab, sizes: Sizes, report: &mut Report) {
    let [(add, add_cpu), (del, del_cpu)] = compare(lab, KINDS, sizes);
    for (verb, times, must, aim) in [("ADD", add, 0.22, 1.5), ("DEL", del, 0.09, 1.2)] {
        let [ours, ptp, _, floor, ..] = times;
        report.must(&format!("Median {verb}, of ptp's"), ours / ptp, Bound::AtMost(must));
        report.aim(&format!("Median {verb}, of the floor's"), ours / floor, Bound::AtMost(aim));
    }
    report.must("Bridge mode's median ADD, of bridge's", add[5] / add[6], Bound::AtMost(0.5));
    let (what, bridged_del) = ("Bridge mode's median DEL, of bridge's", del[5] / del[6]);
    report.must(what, bridged_del, Bound::AtMost(0.25));
    report.aim(what, bridged_del, Bound::AtMost(0.12));
    let cpu = [0, 1, 2, 3].map(|player| add_cpu[player] + del_cpu[player]);
    report.plot("Median ADD", "ms", &KINDS[..4], &add);
    report.plot("Median DEL", "ms", &KINDS[..4], &del);
    report.plot("CPU of ADD and DEL, with detached work", "ms", &KINDS[..4], &cpu);
    report.plot("Median ADD in bridge mode", "ms", &KINDS[5..], &add[5..]);
}

/// For ADD and for DEL, each kind's median time and CPU.
pub fn compare<const N: usize>(
    lab: &Lab,
    kinds: [Kind; N],
    sizes: Sizes,
) -> [([f64; N], [f64; N]); 2] {
    let players = kinds.map(|kind| {
        let candidate = Candidate::new(lab, kind, sizes.calls);
        (candidate.sandboxes(sizes.calls), candidate)
    });
    heading(&format!("{} pods, one after another", sizes.calls), &kinds.map(Kind::name));
    let figures = ["ADD", "DEL"].map(|verb| {
        let samples = take_turns(&players, sizes.calls, |(pods, candidate), turn| {
            candidate.call(Job::Time, verb, &pods[turn])
        });
        let (times, cpu) = (medians(&samples, Sample::elapsed), medians(&samples, |it| it.cpu));
        let tails = samples.each_ref().map(|all| percentile(all.iter().map(Sample::elapsed), 99));
        row(&format!("{verb} median, ms"), &times);
        row(&format!("{verb} 99th percentile, ms"), &tails);
        row(&format!("{verb} CPU, ms"), &cpu);
        row("  of which detached", &medians(&samples, |it| it.cpu - it.own_cpu));
        (times, cpu)
    });
    players.iter().for_each(|(_, candidate)| candidate.assert_empty());
    figures
}
