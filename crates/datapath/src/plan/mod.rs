//! Turns the ledger into the kernel objects that should exist. It is pure.
//!
//! `input` has what a [`Plan`] is made from. `node` lists the objects that all pods share, and `pod`
//! those of one pod. Each nftables table has a module of its own.

mod bridge_table;
mod inet_table;
mod input;
mod node;
mod pod;
mod rules;
mod source_table;

pub use inet_table::{REFUSED, element};
pub use input::{NIC_TABLES, Plan, Pod, Policies, Uplink};
pub use node::{LOCAL_PODS, is_ours, is_stale};
pub use pod::{
    EVERYWHERE, Elements, GATEWAY_6, HOST_MAC, MIN_IPV6_MTU, is_ranked, isolation, metric, rank,
};
