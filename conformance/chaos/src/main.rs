//! The command behind `hack/chaos`.

use std::process::{self, ExitCode};
use std::time::Duration;

use azcni_chaos::{
    EMULATED, Layout, OPERATIONS_PER_KILL, Plan, STANDALONE, WITH_KUBERNETES, run_in_vm,
};
use azcni_guest::Kernel;
use azcni_lab::sealed_main;
use clap::{Parser, ValueEnum, value_parser};

/// Runs overlapping calls under kills and damage in a sealed lab, and audits the nodes. A finding
/// makes it exit 1.
///
/// The binaries are taken from AZCNI_LAB_BINARIES, or from beside this program. The reference
/// plugins are taken from CNI_PLUGINS_DIR, or from /usr/lib/cni.
#[derive(Parser)]
#[command(name = "azcni-chaos")]
struct Flags {
    /// Fixes the random choices, though not how the calls interleave [default: a new one]
    #[arg(long)]
    seed: Option<u64>,
    /// The fewest ADDs, DELs, CHECKs and GCs to make
    #[arg(long, default_value_t = 20_000, value_parser = value_parser!(u32).range(1..))]
    operations: u32,
    /// The fewest kills that must land [default: one for 20 operations]
    #[arg(long)]
    kills: Option<u32>,
    /// Run for this long instead, with a kill in 20 operations. From 30 on, growth is judged
    #[arg(long, conflicts_with_all = ["operations", "kills"], value_parser = value_parser!(u32).range(1..))]
    minutes: Option<u32>,
    /// Leave out the nodes with a controller or network policy, which need etcd, kube-apiserver and helm
    #[arg(long)]
    without_controller: bool,
    /// Run four nodes inside a virtual machine with this version of Linux
    #[arg(long)]
    kernel: Option<Version>,
    /// Set for the run inside that machine
    #[arg(long, hide = true)]
    emulated: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Version {
    #[value(name = "5.10")]
    Linux5_10,
    #[value(name = "6.1")]
    Linux6_1,
}

fn main() -> ExitCode {
    let flags = Flags::parse();
    sealed_main(|lab| {
        let plan = flags.plan();
        let passed = match flags.kernel {
            Some(Version::Linux5_10) => run_in_vm(lab, Kernel::Linux5_10, &arguments(plan)),
            Some(Version::Linux6_1) => run_in_vm(lab, Kernel::Linux6_1, &arguments(plan)),
            None => {
                let report = azcni_chaos::run(lab, &flags.layouts(), plan);
                println!("{report}");
                report.passed()
            }
        };
        if !passed {
            process::exit(1);
        }
    })
}

impl Flags {
    fn plan(&self) -> Plan {
        let operations = self.operations as usize;
        Plan {
            seed: self.seed.unwrap_or_else(|| fastrand::u32(..).into()),
            operations,
            kills: self.kills.map_or(operations / OPERATIONS_PER_KILL, |it| it as usize),
            duration: self.minutes.map(|it| Duration::from_secs(60) * it),
            is_emulated: self.emulated,
        }
    }

    fn layouts(&self) -> Vec<Layout> {
        if self.emulated {
            EMULATED.into()
        } else if self.without_controller {
            STANDALONE.into()
        } else if let Some(tool) = azcni_chaos::missing_tool() {
            eprintln!("Leaving out the nodes with a controller or policy, which need {tool}.");
            STANDALONE.into()
        } else {
            [&STANDALONE[..], &WITH_KUBERNETES].concat()
        }
    }
}

/// The flags that ask for this plan.
fn arguments(Plan { seed, operations, kills, duration, .. }: Plan) -> String {
    match duration {
        Some(duration) => format!("--seed {seed} --minutes {}", duration.as_secs() / 60),
        None => format!("--seed {seed} --operations {operations} --kills {kills}"),
    }
}
