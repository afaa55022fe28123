//! How much a run must do, and the pace that follows from that.

use std::ops::Range;
use std::time::Duration;

/// A timed run must land a kill in this many operations, and by default so must any other.
pub const OPERATIONS_PER_KILL: usize = 20;
const LONG_FROM: usize = 100_000;
/// Roughly what QEMU's emulation of a processor costs.
const EMULATION_SLOWNESS: u32 = 10;

/// The least that a run must do.
#[derive(Clone, Copy, Debug, Default)]
pub struct Plan {
    pub seed: u64,
    pub operations: usize,
    pub kills: usize,
    /// With this, the run lasts so long, and the two counts do not apply.
    pub duration: Option<Duration>,
    /// Whether the processor is emulated.
    pub is_emulated: bool,
}

impl Plan {
    pub(super) fn is_met(&self, operations: usize, kills: usize, elapsed: Duration) -> bool {
        match self.duration {
            Some(duration) => elapsed >= duration && kills >= operations / OPERATIONS_PER_KILL,
            None => operations >= self.operations && kills >= self.kills,
        }
    }

    /// A run that lacks only kills goes on, but for twice its operations at most.
    pub(super) fn is_over(&self, operations: usize, kills: usize, elapsed: Duration) -> bool {
        match self.duration {
            Some(duration) => elapsed >= duration,
            None => self.is_met(operations, kills, elapsed) || operations >= 2 * self.operations,
        }
    }

    /// The share of calls at which a kill is aimed. Some kills come too late.
    pub(super) fn kill_rate(&self) -> f64 {
        let wanted = match self.duration {
            Some(_) => 1.0 / OPERATIONS_PER_KILL as f64,
            None => self.kills as f64 / self.operations.max(1) as f64,
        };
        (1.5 * wanted).min(0.5)
    }

    /// The share of a worker's steps that are faults. A long run makes its calls faster, and an agent
    /// recovers no faster for that. At the higher rate most ADDs would meet an empty pool.
    pub(super) fn fault_rate(&self) -> f64 {
        if self.is_long() { 0.03 } else { 0.09 }
    }

    /// A node's operations between two of its audits. An audit costs about as much as 50 of them.
    pub(super) fn round(&self) -> usize {
        if self.is_long() { 1000 } else { 125 }
    }

    /// How many flows other programs keep on a node, at least and at most. The kernel has one table
    /// for all namespaces, and goes through it twice for each DEL. So a DEL pays for the flows of
    /// every node. Older kernels have to list the flows, so there a list should still take several reads.
    pub(super) fn flows(&self) -> Range<usize> {
        match (self.is_emulated, self.is_long()) {
            (true, _) => 50..300,
            (_, true) => 10..30,
            _ => 300..2000,
        }
    }

    /// How often an agent polls the wireserver. Its default is 10 s, for which a short run cannot wait.
    pub(super) fn metadata_interval(&self) -> Duration {
        Duration::from_millis(match (self.is_emulated, self.is_long()) {
            (true, _) => 2500,
            (_, true) => 1000,
            _ => 250,
        })
    }

    /// The factor by which the times between probes are stretched.
    pub(super) fn slowness(&self) -> u32 {
        if self.is_emulated { EMULATION_SLOWNESS } else { 1 }
    }

    fn is_long(&self) -> bool {
        self.duration.is_some() || self.operations >= LONG_FROM || self.is_emulated
    }
}
