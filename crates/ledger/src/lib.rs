//! The node's state on disk, and the locks that guard it.
//!
//! The *ledger*, `/run/azcni/ledger.json`, holds the pool of addresses, every attachment and each
//! network's settings. It is on tmpfs, because a lease means nothing once the kernel that held the
//! pod is gone. So no write needs a sync, and a full root disk cannot stop pods.
//!
//! This crate touches files and nothing else. Start with `document` for the contents, `store` for
//! reading and writing, and `lock_order` for the order of the locks. Each change of a lease also
//! goes into the `history`, for `azcnictl who`, and into the `feed`, for the agent's log.
//!
//! The ledger, the journal, the marks on links and the locks are stored formats, which adjacent
//! releases share. A new field does not raise a format's version, and a writer keeps the fields
//! that it does not know. A new version is written only one release after it can be read.

mod agent;
mod attachment;
mod attachments;
mod document;
mod excluded;
pub mod feed;
mod freed;
pub mod history;
mod journal_file;
mod json;
mod lines;
mod lock_files;
pub mod lock_order;
pub mod marks;
mod network;
mod pool_notice;
mod recorder;
mod settings_copy;
mod store;
mod summary;

pub use agent::{AgentStatus, Refusals};
pub use attachment::{Attachment, AttachmentId, Endpoint};
pub use attachments::Attachments;
pub use document::{AddressTaken, Foreign, Ledger};
pub use excluded::Excluded;
pub use freed::Freed;
pub use journal_file::JournalFile;
pub use lock_files::{Batch, Holder, Lock, LockFiles, Stuck, Subject, TIMEOUT, unless_busy};
pub use network::{NetworkMode, NetworkSettings};
pub use pool_notice::{Listener, PoolNotice};
pub use settings_copy::SettingsCopy;
pub use store::{Store, Transaction};

use std::{
    io,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use azcni_ipam::BootTime;
use nix::time::{ClockId, clock_gettime};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the ledger {0}; the next call rebuilds it from the kernel")]
    Unusable(#[from] Unusable),
    #[error("cannot {action} {path}: {cause}; {}", remedy(cause))]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(
        "waited {waited:?} for the lock on {what}, held by {holder}; if that process is stopped or stuck, kill it"
    )]
    Busy { what: String, holder: String, waited: Duration },
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a file's contents cannot be used.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    #[error("is missing")]
    Missing,
    #[error("is damaged ({0})")]
    Damaged(String),
    #[error("is from another boot")]
    OtherBoot,
    #[error("has format {0}, which this release cannot read")]
    UnknownFormat(u64),
}

impl Error {
    fn io(action: &'static str, path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause }
    }
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::PermissionDenied => "run as root",
        _ => azcni_io::remedy(cause, "make sure that its file system is writable and has room"),
    }
}

/// The clock of the ledger's times.
pub fn now() -> BootTime {
    let since_boot = clock_gettime(ClockId::CLOCK_BOOTTIME).map(Duration::from).unwrap_or_default();
    BootTime(since_boot.as_micros() as u64)
}

/// The clock of the journal's times.
pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn digest(text: &str) -> [u8; 20] {
    sha1_smol::Sha1::from(text).digest().bytes()
}

pub fn hex_digest(text: &str, digits: usize) -> String {
    sha1_smol::Sha1::from(text).digest().to_string().chars().take(digits).collect()
}
