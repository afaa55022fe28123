//! Azure's request limits, as token buckets.

use std::collections::BTreeMap;
use std::time::Instant;

use super::Azure;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Limit {
    /// Per identity.
    ArmReads,
    ArmWrites,
    /// Per subscription.
    NetworkReads,
    NetworkWrites,
    /// The rest are per VM.
    ComputeReads,
    ComputeWrites,
    ComputePolls,
    Metadata,
    Tokens,
}

/// How full each bucket was, and when.
pub(super) type Buckets = BTreeMap<(Limit, usize), (f64, Instant)>;

impl Limit {
    /// The bucket's size, and what it gains in a second.
    fn bucket(self) -> (f64, f64) {
        match self {
            Self::ArmReads => (250.0, 25.0),
            Self::ArmWrites => (200.0, 10.0),
            Self::NetworkReads => (10_000.0, 10_000.0 / 300.0),
            Self::NetworkWrites => (1000.0, 1000.0 / 300.0),
            Self::ComputeReads => (36.0, 12.0 / 60.0),
            Self::ComputeWrites => (12.0, 4.0 / 60.0),
            Self::ComputePolls => (45.0, 15.0 / 60.0),
            Self::Metadata => (5.0, 5.0),
            Self::Tokens => (20.0, 20.0),
        }
    }
}

impl Azure {
    /// Counts one request, or says how many seconds it came too soon.
    pub(super) fn spend(&mut self, limit: Limit, owner: usize) -> Result<(), u64> {
        if !self.settings.throttling {
            return Ok(());
        }
        let ((size, rate), now) = (limit.bucket(), Instant::now());
        let (level, at) = self.buckets.entry((limit, owner)).or_insert((size, now));
        *level = size.min(*level + rate * (now - *at).as_secs_f64());
        *at = now;
        if *level < 1.0 {
            return Err(((1.0 - *level) / rate).ceil() as u64);
        }
        *level -= 1.0;
        Ok(())
    }
}
