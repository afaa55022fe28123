//! Runs every check. Each is a function that returns its findings, and changes nothing. The two
//! lists here give them the names that users see, and [`remote::examine`] names its own.

mod agent;
mod binaries;
mod causes;
mod conflist;
pub mod firewall;
mod host_addresses;
mod installer;
mod ledger;
mod policy;
mod pool;
mod report;
pub mod runtime;
mod runtime_cache;
mod traffic;

use std::time::Duration;

use azcni_ledger::Ledger;
use report::Report;

use crate::{
    facts::{self, Facts, NoLedger},
    finding::{Outcome, named},
    flags::Flags,
    job::Job,
    remote,
};

/// Each check ends by itself well before this, unless a lock or a disk is stuck.
const TIMEOUT: Duration = Duration::from_secs(7);

type Check = fn(&Flags, &Result<Ledger, NoLedger>) -> Outcome;

/// These may wait for a disk, a lock, a program or the network, so each has a thread. One that times
/// out is reported as skipped.
const BACKGROUND_CHECKS: [(&str, Check); 10] = [
    ("conflist", |flags, _| conflist::check(flags)),
    ("binaries", |flags, _| binaries::check(flags)),
    ("installer", |flags, _| installer::status(flags)),
    ("preflight", |flags, _| installer::preflight(flags)),
    ("v1-installer", |flags, _| installer::v1(flags)),
    ("runtime-folders", |flags, _| runtime::check(flags)),
    ("runtime-cache", |_, ledger| runtime_cache::check(ledger.as_ref().ok())),
    ("ledger", ledger::check),
    ("processes", |_, _| ledger::locks()),
    ("azure", |flags, ledger| Ok(remote::examine(flags, ledger.as_ref().ok()))),
];

pub fn run(flags: &Flags) -> (Facts, Report) {
    let ledger = facts::read_ledger();
    let jobs = BACKGROUND_CHECKS.map(|(name, check)| {
        let (flags, ledger) = (flags.clone(), ledger.clone());
        (name, Job::start(TIMEOUT, move || check(&flags, &ledger)))
    });
    let facts = Facts::gather(flags, ledger);
    let firewall = firewall::Firewall::read(&facts);
    let mut outcomes = vec![
        ("pool", pool::supply(&facts)),
        ("pool", Ok(pool::lost_addresses(&facts))),
        ("agent", Ok(vec![agent::check(&facts)])),
        ("policy-engine", Ok(policy::check(flags, &facts).into_iter().collect())),
        ("ledger-disk", Ok(ledger::disk())),
        ("host-addresses", Ok(host_addresses::check(&facts))),
        ("forwarding", Ok(vec![traffic::forwarding(&facts)])),
        ("mtu", traffic::mtu(flags, &facts)),
        ("guard", traffic::guard(flags, &facts)),
        ("forward-policy", Ok(firewall.forwarding())),
        ("masquerade", firewall.masquerade(flags, &facts)),
    ];
    let finish = |job: Job<Outcome>| job.finish()?;
    outcomes.extend(jobs.map(|(name, job)| (name, finish(job))));
    let findings: Vec<_> = outcomes.into_iter().flat_map(named).collect();
    (facts, Report::new(causes::fold_effects(&findings)))
}
