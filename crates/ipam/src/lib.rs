//! The node's pool of addresses, and the choice of one for a pod.
//!
//! The *pool* is the list of secondary addresses on the VM's NICs. It does not record which of them
//! are leased. That is worked out from the ledger's attachments each time, so the two cannot
//! disagree, and an outdated list of addresses cannot end a lease.
//!
//! This crate is pure: it does no I/O and reads no clock. Start with `selection`, which ranks the
//! free addresses. `search` decides what an ADD tries when there is none.

mod exclusions;
mod journal;
mod mac;
mod nic;
mod pool;
mod refresh;
mod search;
mod selection;

pub use exclusions::Exclusions;
pub use journal::ReleaseJournal;
pub use mac::{InvalidMac, Mac};
pub use nic::{Entry, Nic, Subnet, gateway_of, subnet_of};
pub use pool::Pool;
pub use refresh::{Failure, RefreshReason};
pub use search::{Search, Step};
pub use selection::{Candidate, Exhaustion, Refusal, Scope, Usage};

use std::{collections::BTreeMap, ops::Add, time::Duration};

use serde::{Deserialize, Serialize};

/// Fields that a later release wrote, kept so that a rewrite by this one loses nothing.
pub type UnknownFields = BTreeMap<String, serde_json::Value>;

/// Microseconds since the node booted, which no step of the wall clock disturbs.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct BootTime(pub u64);

impl BootTime {
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for BootTime {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_micros().try_into().unwrap_or(u64::MAX)))
    }
}
