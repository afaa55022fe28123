//! The demo and the benchmark, each in a sealed lab.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    reason = "as in the lab's tests, a panic is how a run fails"
)]

mod bench;
mod demo;

use std::process::ExitCode;

use azcni_conformance::sealed_main;
use clap::Parser;

/// Runs azcni in an emulated Azure virtual network, cut off from this machine's own.
///
/// azcni and its agent are taken from AZCNI_LAB_BINARIES, or from beside this program. The
/// reference plugins are taken from CNI_PLUGINS_DIR, or from /usr/lib/cni.
#[derive(Parser)]
#[command(name = "azcni-lab")]
enum Command {
    /// Claim addresses for pods on two nodes, send traffic between them, and give them back
    Demo,
    /// Measure ADD and DEL beside ptp with host-local
    Bench {
        /// Pods on each node
        #[arg(long, default_value_t = 110, value_parser = clap::value_parser!(u8).range(1..=250))]
        pods: u8,
    },
}

fn main() -> ExitCode {
    let command = Command::parse();
    sealed_main(|lab| match command {
        Command::Demo => demo::run(lab),
        Command::Bench { pods } => bench::run(lab, pods.into()),
    })
}
