//! The peak memory of a call: that of its largest single process, in the worst of several calls.

use azcni_lab::Lab;

use crate::candidate::{Candidate, Kind};
use crate::launcher::{Job, Sample};
use crate::report::{Report, heading, row};
use crate::sizes::Sizes;
use crate::turns::take_turns;

const KINDS: [Kind; 5] = [Kind::Transparent, Kind::Ptp, Kind::Floor, Kind::Bridged, Kind::Bridge];

pub fn measure(lab: &Lab, sizes: Sizes, report: &mut Report) {
    let peaks = compare(lab, KINDS, sizes);
    report.share("Peak memory of a call", peaks[0] / peaks[1], 1.0, 2.0 / 3.0);
    report.plot("Peak memory of a call", "MiB", &KINDS[..3], &peaks);
}

/// Each kind's peak, in MiB.
pub fn compare<const N: usize>(lab: &Lab, kinds: [Kind; N], sizes: Sizes) -> [f64; N] {
    let candidates = kinds.map(|kind| {
        let candidate = Candidate::new(lab, kind, sizes.few);
        candidate.fill(sizes.few);
        candidate
    });
    let samples = take_turns(&candidates, sizes.turns / 2, |candidate, _| {
        let pod = candidate.sandboxes(1).remove(0);
        ["ADD", "DEL"].map(|verb| candidate.call(Job::Weigh, verb, &pod))
    });
    let worst = |figure: fn(&[Sample; 2]) -> f64| {
        samples.each_ref().map(|all| all.iter().map(figure).fold(0.0, f64::max))
    };
    heading(&format!("Peak memory with {} pods, MiB", sizes.few), &kinds.map(Kind::name));
    row("ADD", &worst(|[add, _]| add.peak));
    row("DEL", &worst(|[_, del]| del.peak));
    row("DEL's detached clean-up", &worst(|[_, del]| del.detached_peak));
    worst(|[add, del]| add.peak.max(del.peak).max(del.detached_peak))
}
