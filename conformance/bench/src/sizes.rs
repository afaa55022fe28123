//! The sizes of a standard run, and of a quick one.

use std::time::Duration;

use azcni_lab::BackgroundLoad;

/// How much each section does.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub calls: usize,
    pub burst: usize,
    /// The pods of a quiet node, a full one, and one with five NICs.
    pub few: usize,
    pub full: usize,
    pub huge: usize,
    pub bursts: usize,
    pub turns: usize,
    pub idle: Duration,
    pub load: BackgroundLoad,
    /// The pods of the two clusters that have network policy, and the changes of each kind there.
    pub clusters: [usize; 2],
    pub changes: usize,
    /// The pods that are created at once on the real cluster.
    pub replicas: usize,
}

impl Sizes {
    /// Those for which the targets are set.
    pub const STANDARD: Self = Self {
        calls: 110,
        burst: 250,
        few: 10,
        full: 250,
        huge: 1100,
        bursts: 5,
        turns: 20,
        idle: Duration::from_secs(60),
        load: BackgroundLoad { flows: 100_000, routes: 100_000, addresses: 10_000 },
        clusters: [5000, 50_000],
        changes: 100,
        replicas: 100,
    };
    pub const QUICK: Self = Self {
        calls: 5,
        burst: 10,
        few: 2,
        full: 10,
        huge: 25,
        bursts: 1,
        turns: 2,
        idle: Duration::from_secs(2),
        load: BackgroundLoad { flows: 1000, routes: 1000, addresses: 100 },
        clusters: [100, 1000],
        changes: 2,
        replicas: 4,
    };
}
