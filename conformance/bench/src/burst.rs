//! Adds all of a node's pods at once, and deletes them at once.

use std::thread;
use std::time::Duration;

use azcni_lab::Lab;

use crate::candidate::{Candidate, Kind};
use crate::launcher::Sample;
use crate::report::{Report, heading, row};
use crate::sizes::Sizes;
use crate::turns::{median, medians, take_turns};

const KINDS: [Kind; 4] = [Kind::Transparent, Kind::Ptp, Kind::ChainedPtp, Kind::Floor];
/// Lets the kernel's workers finish one burst before the next is timed.
const SETTLE: Duration = Duration::from_millis(500);

pub fn measure(lab: &Lab, sizes: Sizes, report: &mut Report) {
    let add = compare(lab, KINDS, sizes);
    let what = format!("{} ADDs at once", sizes.burst);
    report.share(&what, add[0] / add[1], 0.22, 0.17);
    report.plot(&what, "ms", &KINDS, &add);
}

/// Each kind's median time for all the ADDs.
pub fn compare<const N: usize>(lab: &Lab, kinds: [Kind; N], sizes: Sizes) -> [f64; N] {
    let candidates = kinds.map(|kind| Candidate::new(lab, kind, sizes.burst));
    let rounds = take_turns(&candidates, sizes.bursts, |candidate, _| {
        let pods = candidate.sandboxes(sizes.burst);
        ["ADD", "DEL"].map(|verb| {
            thread::sleep(SETTLE);
            candidate.all_at_once(verb, &pods)
        })
    });
    candidates.iter().for_each(Candidate::assert_empty);

    let title = format!("{} at once, median of {} bursts", sizes.burst, sizes.bursts);
    heading(&title, &kinds.map(Kind::name));
    let [add, _] = [(0, "ADD"), (1, "DEL")].map(|(step, verb)| {
        let walls = medians(&rounds, |round| wall_time(&round[step]));
        row(&format!("{verb} wall time, ms"), &walls);
        row("  on the new node", &rounds.each_ref().map(|rounds| wall_time(&rounds[0][step])));
        let cpu = medians(&rounds, |round| median(round[step].iter().map(|call| call.cpu)));
        row(&format!("{verb} CPU of a call, ms"), &cpu);
        walls
    });
    add
}

/// From the first call's start to the last one's end.
fn wall_time(calls: &[Sample]) -> f64 {
    let first = calls.iter().map(|call| call.began).fold(f64::MAX, f64::min);
    calls.iter().map(|call| call.ended).fold(f64::MIN, f64::max) - first
}
