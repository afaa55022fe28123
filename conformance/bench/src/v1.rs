//! Azure CNI v1 beside azcni and `ptp`, in the sections that it can get through.

use std::path::Path;

use azcni_lab::Lab;

use crate::candidate::Kind;
use crate::report::Report;
use crate::sizes::Sizes;
use crate::{burst, calls, memory};

/// Its calls take one lock in turn, and older releases fail after waiting 10 s for it.
const MAX_BURST: usize = 30;

pub fn measure(lab: &Lab, binaries: &'static Path, sizes: Sizes, report: &mut Report) {
    let kinds = [Kind::Transparent, Kind::Ptp, Kind::V1(binaries)];
    let sizes = Sizes { burst: sizes.burst.min(MAX_BURST), ..sizes };
    let [(add, _), (del, _)] = calls::compare(lab, kinds, sizes);
    let (burst, peaks) = (burst::compare(lab, kinds, sizes), memory::compare(lab, kinds, sizes));
    let at_once = format!("{} ADDs at once", sizes.burst);
    for (what, [ours, _, v1]) in [
        ("Median ADD", add),
        ("Median DEL", del),
        (&at_once, burst),
        ("Peak memory of a call", peaks),
    ] {
        report.note(&format!("{what}, of Azure CNI v1's"), ours / v1);
    }
}
