//! `azcni-policy` and the plugin, against a real API server and with real packets. `hack/policy`
//! runs this suite, and `hack/test` a short form of it.
//!
//! An API server takes seconds to start, so each test is one scenario of several named steps. Only
//! `kubelets` needs root. Start at `testbed` and `probes`, which the others build on.
//!
//! | Module | Subject |
//! |---|---|
//! | `analyzer` | Random clusters, judged by network-config-analyzer |
//! | `starts` | No packet passes while a pod starts |
//! | `corners` | What the analyzer cannot judge |
//! | `faults` | The engine or the API server is down, or the ruleset is flushed |
//! | `drops` | The counters and the log of dropped packets |
//! | `explain` | `azcnictl policy explain` |
//! | `switching` | Policy is turned on and off under open connections |
//! | `release` | The engine's lock, and its rights while Helm rolls it away |
//! | `migration` | Pods that Azure CNI v1 started |
//! | `chaos` | The chaos run's auditor sees planted faults of policy |
//! | `kubelets` | The shipped chart, on a whole cluster |

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a panic is how a test fails"
)]

mod analyzer;
mod chaos;
mod corners;
mod drops;
mod explain;
mod faults;
mod kubelets;
mod marker;
mod migration;
mod packets;
mod pods;
mod probes;
mod release;
mod specs;
mod starts;
mod switching;
mod testbed;
