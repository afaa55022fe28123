//! `azcnictl` shows the pod network of a node or of a cluster, and what is wrong with it.
//!
//! Each command has a module. On a node, [`status`] and [`doctor`] both start from [`facts`], and
//! [`remote`] has the checks that ask Azure or Kubernetes. The commands for a whole cluster reach it
//! through [`kubernetes`].

mod bundle;
mod check;
mod doctor;
mod facts;
mod finding;
mod flags;
mod job;
mod kubernetes;
mod nodes;
mod policy;
mod preview;
mod probe_azure;
mod remedy;
mod remote;
mod repair;
mod retry;
mod status;
mod subnets;
mod text;
mod uninstall;
mod who;

use std::{
    env,
    io::{self, ErrorKind, Write},
    process::ExitCode,
};

use clap::{CommandFactory, Parser, Subcommand};

use crate::{facts::Facts, flags::Flags, status::Status};

/// For the fuzz targets.
pub mod parsers {
    pub use crate::{
        bundle::scrub,
        check::{
            judge,
            observed::{Client, Observed},
            protocol,
            report::Report,
            settings::Settings,
        },
        doctor::{
            firewall::{
                iptables,
                trace::{Answer, Packet},
            },
            runtime::{containerd, crio},
        },
        kubernetes::installation::Installation,
        nodes::{published, rollout::last_entry},
        policy::question,
        preview::{manifest::parse as parse_manifest, selection::would_run_on},
        uninstall::report::LogLine,
        who::moment,
    };
}

/// Shows the pod network of a node or of a cluster, and what is wrong with it
#[derive(Parser)]
#[command(name = "azcnictl", version)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Subcommand)]
enum Command {
    /// On a node: show the NICs, the pool, the pods and the agent
    Status,
    /// On a node: look for faults and give the remedy for each; exit 1 if there is one
    Doctor,
    /// On a node: show which pods have had an address, and when
    Who(who::Args),
    /// On a node: make the kernel agree with the ledger, once, as the agent does all the time
    Repair,
    /// On a node: print a support bundle, which holds no secret, as JSON
    Bundle,
    /// Show every node's version, pool and obstacle
    Nodes,
    /// Show how full each subnet is, and where addresses lie idle
    Subnets(subnets::Args),
    /// End the agents' wait after a refusal by Azure, so that they try again at once
    Retry(retry::Args),
    /// Test the cluster's network with real pods and traffic; exit 1 if a test fails
    Check(check::Args),
    /// Ask what NetworkPolicy allows
    #[command(subcommand)]
    Policy(policy::Command),
    /// Show what an install or an upgrade would do on every node, and change nothing there
    Preview(preview::Args),
    /// Take azcni off every node, give its addresses back to Azure, and wait for that
    Uninstall(uninstall::Args),
    /// On a throwaway VM: find out how Azure behaves where its documentation leaves doubt
    ProbeAzure(probe_azure::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let CommandLine { command, flags } = azcni_config::flags::parse();
    let outcome = run(&command, &flags);
    let printed = outcome.and_then(|(text, succeeded)| print(&text).map(|()| succeeded));
    if let Err(error) = &printed {
        let _ = writeln!(io::stderr(), "azcnictl: {}", text::clean(error));
    }
    if printed == Ok(true) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Whether the arguments name a command of azcnictl, or ask for its help or its version.
pub fn is_addressed() -> bool {
    let commands = CommandLine::command();
    env::args_os().skip(1).any(|word| {
        commands.find_subcommand(&word).is_some()
            || ["help", "--help", "-h", "--version", "-V"].iter().any(|it| word == *it)
    })
}

fn print(text: &str) -> Result<(), String> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.map_err(|error| format!("cannot write the output: {error}")),
    }
}

/// What to print, and whether to exit 0.
fn run(command: &Command, flags: &Flags) -> Result<(String, bool), String> {
    match command {
        Command::Status => {
            Ok((flags.render(&Status::of(&Facts::gather(flags, facts::read_ledger()))), true))
        }
        Command::Doctor => {
            let (_, report) = doctor::run(flags);
            Ok((flags.render(&report), report.healthy))
        }
        Command::Who(args) => who::run(flags, args),
        Command::Repair => repair::run().map_err(|error| error.to_string()),
        Command::Bundle => Ok((text::json(&bundle::gather(flags)), true)),
        Command::Nodes => nodes::run(flags),
        Command::Subnets(args) => subnets::run(flags, args),
        Command::Retry(args) => retry::run(flags, args),
        Command::Check(args) => check::run(flags, args),
        Command::Policy(command) => policy::run(flags, command),
        Command::Preview(args) => preview::run(flags, args),
        Command::Uninstall(args) => uninstall::run(flags, args),
        Command::ProbeAzure(args) => probe_azure::run(flags, args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut CommandLine::command(), "azcnictl", &mut script);
            Ok((String::from_utf8_lossy(&script).into(), true))
        }
    }
}
