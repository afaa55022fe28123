//! What a daemon uses, and whether a series of such samples shows growth.

use std::time::Duration;
use std::{array, fs};

/// In a shorter run, a daemon's warming up cannot be told from a leak.
pub(super) const JUDGED_FROM: Duration = Duration::from_secs(30 * 60);
/// Resident memory is mostly pages of the binary, which would hide a small leak. So the anonymous
/// part, which has the heap and the stacks, is judged by itself too.
pub(super) const MEASURES: [&str; 4] = ["resident KiB", "anonymous KiB", "threads", "descriptors"];
const SPARE_KIB: u64 = 256;

/// One value for each of [`MEASURES`].
pub type Usage = [u64; 4];

/// `None` for a process that has ended.
pub fn usage_of(pid: u32) -> Option<Usage> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let field = |name| {
        let line = status.lines().find_map(|line| line.strip_prefix(name))?;
        line.split_whitespace().next()?.parse().ok()
    };
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count() as u64;
    Some([field("VmRSS:")?, field("RssAnon:")?, field("Threads:")?, descriptors])
}

/// The medians of the samples that are compared.
pub(super) fn medians(samples: &[Usage]) -> Option<[Usage; 2]> {
    Some(early_and_late(samples)?.map(|part| quartile(part, 2)))
}

/// The second quarter of the samples, and the last. The first is for warming up.
fn early_and_late(samples: &[Usage]) -> Option<[&[Usage]; 2]> {
    let quarter = samples.len() / 4;
    (quarter > 0).then(|| [&samples[quarter..2 * quarter], &samples[samples.len() - quarter..]])
}

fn quartile(samples: &[Usage], nth: usize) -> Usage {
    array::from_fn(|measure| {
        let mut values: Vec<_> = samples.iter().map(|usage| usage[measure]).collect();
        values.sort_unstable();
        values[values.len() * nth / 4]
    })
}

/// Describes each measure that has grown. The samples are evenly spaced, and oldest first.
///
/// A burst of work lifts some samples, and an outage that closes connections lowers some. Only a leak
/// lifts the low samples of the end above the high ones of the beginning.
pub fn growth(samples: &[Usage]) -> Vec<String> {
    let Some([early, late]) = early_and_late(samples) else {
        return vec!["has too few samples".into()];
    };
    let (early, late) = (quartile(early, 3), quartile(late, 1));
    let allowed = [early[0] / 10 + SPARE_KIB, early[1] / 10 + SPARE_KIB, 1, 1];
    let grown = (0..MEASURES.len()).filter(|&it| late[it] > early[it] + allowed[it]);
    grown.map(|it| format!("grew from {} to {} {}", early[it], late[it], MEASURES[it])).collect()
}
