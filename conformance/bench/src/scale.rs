//! What one more pod costs on nodes of three sizes, which all exist side by side.

use std::array;

use azcni_lab::Lab;

use crate::candidate::{Candidate, Kind};
use crate::launcher::Job;
use crate::report::{Bound, Report, heading, row};
use crate::sizes::Sizes;
use crate::turns::{medians, take_turns};

const KINDS: [Kind; 3] = [Kind::Transparent, Kind::Ptp, Kind::Floor];

/// Each kind at the first size, then at the second and the third.
pub type PopulatedNodes = [Candidate; 9];

fn steps(sizes: Sizes) -> [usize; 3] {
    [sizes.few, sizes.full, sizes.huge]
}

pub fn prepare(lab: &Lab, sizes: Sizes) -> PopulatedNodes {
    array::from_fn(|place| {
        let pods = steps(sizes)[place / 3];
        let candidate = Candidate::new(lab, KINDS[place % 3], pods);
        candidate.fill(pods);
        candidate
    })
}

pub fn measure(populated: &PopulatedNodes, sizes: Sizes, report: &mut Report) {
    let samples = take_turns(populated, 2 * sizes.turns, |candidate, _| {
        let pod = candidate.sandboxes(1).remove(0);
        ["ADD", "DEL"].map(|verb| candidate.call(Job::Time, verb, &pod))
    });
    let add = medians(&samples, |[add, _]| add.elapsed());
    heading("By pods present, ms", &KINDS.map(Kind::name));
    for (name, figures) in [
        ("ADD median", add),
        ("ADD CPU", medians(&samples, |[add, _]| add.cpu)),
        ("DEL median", medians(&samples, |[_, del]| del.elapsed())),
    ] {
        for (pods, figures) in steps(sizes).iter().zip(figures.chunks(3)) {
            row(&format!("{name} with {pods}"), figures);
        }
    }
    for (step, limit) in [(1, 1.5), (2, 1.8)] {
        let (pods, figures) = (steps(sizes)[step], &add[3 * step..]);
        let what = format!("Median ADD with {pods} pods");
        let growth = figures[0] / add[0];
        report.must(&format!("{what}, of that with {}", sizes.few), growth, Bound::AtMost(limit));
        if pods == sizes.huge {
            let of_floors = growth / (figures[2] / add[2]);
            report.aim("  that growth, of the floor's", of_floors, Bound::AtMost(1.0));
        }
        report.plot(&format!("{what} present"), "ms", &KINDS, figures);
    }
}
