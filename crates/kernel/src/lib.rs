//! All of azcni's work in the kernel: links, addresses, routes, nftables, conntrack and sysctls.
//!
//! The crate talks to netlink and `/proc/sys/net`, and never runs a child program, so a node needs
//! no tools installed. It knows nothing of the ledger or of Azure: callers decide what should
//! exist. The netlink crates' types change often, so they stay out of the public interface.
//!
//! Start with [`Namespace`], a blocking connection to one network namespace. Each module adds the
//! methods for one kind of kernel object to it. [`Object`] describes any such object as data, and
//! [`nft`] does the same for our nftables tables. The `netlink` module is the transport.

mod address;
mod addressing;
mod bridge;
mod conntrack;
mod error;
pub mod firewall;
mod link;
mod lookup;
pub mod monitor;
mod namespace;
mod neighbour;
mod netlink;
pub mod nft;
mod nsid;
mod object;
pub mod parsers;
mod policy_rule;
mod probe;
mod route;
mod sandbox;
mod sysctl;
#[cfg(test)]
mod test_namespace;

pub use address::Address;
use error::ResultExt;
pub use error::{Error, Result, UnmetRequirement};
pub use link::{Link, LinkKind, LinkSetting, Veth};
pub use lookup::NextHop;
pub use namespace::Namespace;
pub use neighbour::Neighbour;
pub use object::Object;
pub use policy_rule::PolicyRule;
pub use route::{MAIN_TABLE, Route};
pub use sandbox::Sandbox;
pub use sysctl::{FORWARDING, SysctlWatch};
