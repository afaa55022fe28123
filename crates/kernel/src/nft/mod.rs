//! Our nftables tables, as data. Start with [`Table`].
//!
//! Each is named `azcni`, and is replaced whole in one transaction, so that no packet ever meets
//! half a rule set. Each rule's comment ends in a digest of the rule's encoding, so one dump tells
//! whether a table is right. Releases that share a node must agree on that encoding.
//!
//! The policy engine's table is too large for that, and gets one [`Change`] after another instead.
//!
//! `netlink-packet-netfilter` frames the messages, but their attributes are written and read here.
//! It has no types for the `ct`, `fib`, `nat`, `masq`, `reject` and `dynset` expressions, and it
//! can only decode a rule whole, which is too slow for an ADD.

mod change;
mod edit;
pub(crate) mod elements;
mod expression;
mod features;
mod policy;
pub(crate) mod request;
mod ruleset;
mod table;
pub(crate) mod uapi;

pub use change::{Change, Contents};
pub use edit::{Edit, Entry, NamedTable, Verdict};
pub use elements::PacketCount;
pub use policy::POLICY_TABLE;
pub(crate) use policy::POLICY_TABLE_NAME;
pub use ruleset::*;
