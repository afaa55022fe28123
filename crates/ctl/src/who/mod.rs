//! `azcnictl who`: which pods have had an address on this node, from the history of leases.
//!
//! `azcni_ledger::history` works the leases out. `moment` reads `--at`, and `report` gives the answer.

pub mod moment;
mod report;

use std::net::IpAddr;

use azcni_kernel::Namespace;
use azcni_ledger::{
    JournalFile,
    history::{HistoryFile, Timeline, UnixMillis},
};
use azcni_node::inspect;

use self::{moment::Moment, report::Report};
use crate::{facts, flags::Flags};

#[derive(clap::Args)]
pub struct Args {
    /// A pod's address, such as 10.0.0.5
    address: IpAddr,
    /// Show only who had it then: a time such as 2026-03-01T14:30:00Z, or an age such as 3h
    #[arg(long, value_parser = Moment::parse)]
    at: Option<Moment>,
}

pub fn run(flags: &Flags, &Args { address, at }: &Args) -> Result<(String, bool), String> {
    // The ledger first, so that the history has a line for all that is in it.
    let (read_at, ledger) = (UnixMillis::now(), facts::read_ledger());
    let mut timeline = Timeline::new(address);
    let history = HistoryFile::new(JournalFile::DIR);
    history.read(|entry| timeline.push(entry)).map_err(|error| error.to_string())?;
    match &ledger {
        Ok(ledger) => timeline.finish(ledger, read_at),
        Err(why) => {
            let host = Namespace::current().map_err(azcni_node::Error::from);
            let marked = host.and_then(|host| inspect::marked_pods(&host));
            let marked = marked.map_err(|error| format!("{why}, and {error}"))?;
            let pods: Vec<_> = marked.into_iter().map(|(pod, _)| pod).collect();
            timeline.finish_without_ledger(&pods);
        }
    }
    let is_foreign = ledger.iter().flat_map(|it| &it.foreign).any(|it| it.address == address);
    let report = Report::new(address, at, &timeline, is_foreign);
    Ok((flags.render(&report), report.has_answer()))
}
