//! The operations on a node, each of which keeps the ledger and the kernel in step.
//!
//! There is a module for each: [`add`], [`del`], [`check`], [`gc`], [`rebuild`], [`repair`] and
//! [`inspect`]. Start with `add`. Most functions take the `host`'s network namespace, and the
//! `store` at some place in the order of locks, which tells what they may wait for.
//!
//! The order of steps is what makes a kill harmless. An attachment is recorded before its link is
//! made, and its link is deleted before its record is. So a record that has no link, and whose
//! address nobody has locked, is dead, and anybody may reclaim it.

pub mod add;
pub mod check;
mod claim_wait;
mod clean_up;
pub mod del;
mod error;
pub mod gc;
pub mod inspect;
pub mod isolation;
pub mod lease;
pub mod liveness;
mod netns_mark;
pub mod policy;
pub mod pool;
pub mod preflight;
pub mod rebuild;
pub mod repair;
mod request;
pub mod scan;
pub mod settings;
pub mod setup;

use azcni_kernel::Namespace;
use azcni_ledger::lock_order::Unlocked;
pub use error::{Error, Result};
pub use request::AttachmentRequest;

/// What the operations work on. Opening them changes nothing.
pub fn open() -> Result<(Namespace, Unlocked)> {
    let store = Unlocked::open()?;
    Ok((Namespace::current()?, store))
}
