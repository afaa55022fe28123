//! The chaos run: overlapping calls on several nodes under kills and damage, with audits between.
//!
//! It goes in rounds. In each, a few workers on every node act as its container runtime, and now and
//! then inject a fault. Then the faults end, and the auditor waits for each node to be sound. Each
//! round begins with an outage that `azcnictl doctor` must notice, and all running pods are probed
//! throughout. Everything happens inside a sealed lab.
//!
//! Start at [`run`]. `runtime` makes the calls, `faults` does the damage, and `auditor` judges.
//! `control_plane` has the controller and the API server, and `node_policy` a node's policy engine.
//! `growth` judges what the daemons use.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a panic is how a test fails"
)]

mod auditor;
mod control_faults;
mod control_plane;
mod datagrams;
mod denials;
mod doctor;
mod faults;
mod growth;
mod holders;
mod in_vm;
mod layout;
mod monitoring;
mod node_policy;
mod other_programs;
mod pauses;
mod plan;
mod policies;
mod policy_audit;
mod policy_faults;
mod prober;
mod probing;
mod repeats;
mod report;
mod rounds;
mod runtime;
mod sandboxes;
mod signals;
mod state;
mod target;

pub use control_plane::missing_tool;
pub use growth::{Usage, growth, usage_of};
pub use in_vm::run_in_vm;
pub use layout::{EMULATED, Layout, STANDALONE, WITH_KUBERNETES};
pub use plan::{OPERATIONS_PER_KILL, Plan};
pub use repeats::added_twice;
pub use report::{Counts, Finding, Kind, Report};
pub use rounds::run;
pub use sandboxes::RunningPod;
pub use state::ChaosRun;
