//! The benchmark behind `hack/bench`. It measures azcni beside the reference plugins, and beside the
//! floor: a tiny program that does the least that any plugin must do.
//!
//! Each candidate has a new node of its own in a sealed lab. The candidates take turns, so that a
//! busy spell on the machine slows them all. The floor, and the launcher that times each call, are
//! in `instruments/`, a crate of their own so that they can be built as the product is.
//!
//! Start at `run`, which has one module for each section. `candidate` sets a plugin up.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a panic is how a run fails"
)]

mod burst;
mod calls;
mod candidate;
mod chart;
mod cluster;
mod crowded;
mod idle;
mod launcher;
mod machine;
mod memory;
mod policy;
mod report;
mod scale;
mod sizes;
mod traffic;
mod turns;
mod v1;
mod v1_node;

use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Instant;
use std::{env, fs};

use azcni_lab::{Lab, is_sealed, sealed_main};
use clap::{Parser, ValueEnum, value_parser};
use nix::unistd::geteuid;

use report::Report;
use sizes::Sizes;

/// Measures calls, traffic and the daemons beside the reference plugins in a sealed lab, and
/// judges the targets.
///
/// The binaries are taken from AZCNI_LAB_BINARIES, or from beside this program. The reference
/// plugins are taken from CNI_PLUGINS_DIR, or from /usr/lib/cni.
#[derive(Parser)]
#[command(name = "azcni-bench")]
struct Flags {
    /// Pods on each node in `calls`, `burst` and `cluster` [default: 110, 250 and 100]
    #[arg(long, value_parser = value_parser!(u8).range(1..=250))]
    pods: Option<u8>,
    /// Run only these sections
    #[arg(long, value_delimiter = ',')]
    only: Vec<Section>,
    /// Use small sizes, which try the benchmark itself and judge no target
    #[arg(long)]
    quick: bool,
    /// Draw the figures into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Also measure Azure CNI v1, whose azure-vnet and azure-vnet-ipam are in this folder
    #[arg(long, value_name = "FOLDER", value_parser = v1_folder, required_if_eq("only", "v1"))]
    v1: Option<PathBuf>,
    /// The image archive that `cluster` installs
    #[arg(long, value_name = "FILE", default_value = "dist/azcni-image.tar")]
    image: PathBuf,
}

impl Flags {
    fn wants(&self, section: Section) -> bool {
        self.only.is_empty() || self.only.contains(&section)
    }

    fn sizes(&self) -> Sizes {
        let sizes = if self.quick { Sizes::QUICK } else { Sizes::STANDARD };
        let Some(pods) = self.pods.map(usize::from) else { return sizes };
        Sizes { calls: pods, burst: pods, replicas: pods, ..sizes }
    }
}

fn v1_folder(text: &str) -> Result<PathBuf, String> {
    let folder = PathBuf::from(text);
    match v1_node::BINARIES.iter().find(|name| !folder.join(name).is_file()) {
        Some(name) => Err(format!("it has no {name}; unpack a release of Azure CNI v1 there")),
        None => Ok(folder),
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    /// ADD and DEL, one after another
    Calls,
    /// ADD and DEL, all at once
    Burst,
    /// The peak memory of a call
    Memory,
    /// The idle agent and the sleeping installer
    Idle,
    /// Throughput and round trip between two pods
    Traffic,
    /// ADD with 10, 250 and 1,100 pods present
    Scale,
    /// ADD, traffic, changes and the engine's memory under network policy
    Policy,
    /// Memory and time beside other programs' flows, routes and addresses
    Crowded,
    /// Calls, a small burst and memory beside Azure CNI v1. It needs --v1
    V1,
    /// A new node's first pod, and many pods at once, under a real kubelet. It needs root
    Cluster,
}

fn main() -> ExitCode {
    let flags = Flags::parse();
    if !flags.only.is_empty() && flags.only.iter().all(|&it| it == Section::Cluster) {
        return run_cluster(&flags);
    }
    let outcome = sealed_main(|lab| run(lab, &flags));
    if is_sealed() || outcome != ExitCode::SUCCESS || !flags.wants(Section::Cluster) {
        return outcome;
    }
    // In a lab of its own, since neither part ends all that it starts before its lab ends.
    let mut cluster = Command::new(env::current_exe().expect("the program has a path"));
    cluster.args(["--only=cluster", &format!("--pods={}", flags.sizes().replicas)]);
    let status = cluster.arg("--image").arg(&flags.image).status().expect("this program runs");
    if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run_cluster(flags: &Flags) -> ExitCode {
    if !geteuid().is_root() {
        println!("\nThe section `cluster` is skipped, since a kubelet needs root.");
        return ExitCode::SUCCESS;
    }
    if !flags.image.is_file() {
        eprintln!("{} is missing; run hack/image, or give --image", flags.image.display());
        return ExitCode::FAILURE;
    }
    azcni_cluster::sealed_main(|lab| cluster::measure(lab, flags.sizes().replicas, &flags.image))
}

fn run(lab: &Lab, flags: &Flags) {
    let (sizes, wanted) = (flags.sizes(), |section| flags.wants(section));
    let (began, mut report) = (Instant::now(), Report::default());
    machine::describe(lab);
    if wanted(Section::Calls) {
        calls::measure(lab, sizes, &mut report);
    }
    if wanted(Section::Burst) {
        burst::measure(lab, sizes, &mut report);
    }
    if let Some(binaries) = flags.v1.clone().filter(|_| wanted(Section::V1)) {
        v1::measure(lab, Box::leak(binaries.into_boxed_path()), sizes, &mut report);
    }
    // The agent's idle minute is spent on work that is not timed.
    let idle_daemons = wanted(Section::Idle).then(|| idle::IdleDaemons::start(lab, sizes));
    if wanted(Section::Memory) {
        memory::measure(lab, sizes, &mut report);
    }
    let routes = wanted(Section::Traffic).then(|| traffic::prepare(lab, sizes));
    let populated = wanted(Section::Scale).then(|| scale::prepare(lab, sizes));
    if let Some(idle_daemons) = idle_daemons {
        idle_daemons.measure(sizes, &mut report);
    }
    if let Some(routes) = routes {
        traffic::measure(&routes, sizes, &mut report);
    }
    if let Some(populated) = populated {
        scale::measure(&populated, sizes, &mut report);
    }
    if wanted(Section::Policy) {
        policy::measure(lab, sizes, &mut report);
    }
    // Last, since all namespaces share the table of flows, and every clean-up walks it.
    if wanted(Section::Crowded) {
        crowded::measure(lab, sizes, &mut report);
    }
    report.print_targets(!flags.quick);
    println!("\nThe run took {} s.", began.elapsed().as_secs());
    if let Some(file) = &flags.chart {
        let svg = chart::draw(&report.panels, &machine::hardware());
        fs::write(file, svg).expect("--chart names a file that can be written");
    }
}
