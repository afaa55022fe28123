//! azcni's conflist keys: [`Keys`] as they are written, and [`Network`] once they are checked.

mod endpoint;
mod error;
pub mod flags;
mod keys;
mod network;

pub use endpoint::{Endpoint, Endpoints};
pub use error::Error;
pub use keys::{IpamKeys, Keys};
pub use network::{
    Ipam, LogLevel, Mode, Network, PoolSettings, PoolSource, delegate_name, parse_address,
};

/// The names under which the plugin binary serves other plugins as their IPAM.
pub const IPAM_NAMES: [&str; 2] = ["azcni-ipam", "azure-vnet-ipam"];

/// What `azcni --check` prints for a sound conflist. The installer also knows its own copies of
/// the plugin by finding this in them, so it must never change.
pub const PLUGIN_MARK: &str = "azcni plugin: conflist accepted";
