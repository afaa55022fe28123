//! What a run did and what it found.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{array, fmt};

use crate::growth::{JUDGED_FROM, MEASURES, Usage, medians};
use crate::plan::Plan;

/// What a finding is about.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Kind {
    Duplicate,
    Leak,
    /// The controller carried out one claim twice.
    AddedTwice,
    Unreachable,
    /// A healthy pod fell silent, if only for a moment.
    CutOff,
    /// A packet passed that network policy denies.
    Exposed,
    /// A healthy pod did not get a first packet that network policy allows.
    Dropped,
    /// A daemon uses ever more memory, threads or descriptors.
    Growth,
    /// `azcnictl doctor` exited 0 while a pod had no network.
    Undiagnosed,
    /// Something of a dead pod is still in the kernel.
    Leftover,
    /// A crash, a DEL that keeps failing, an open guard, a CHECK that fails on a node at rest, or harm
    /// to another program.
    Other,
}

/// What is wrong with a node at one look. It may yet recover.
pub(super) type Problems = Vec<(Kind, String)>;

#[derive(Clone, Debug)]
pub struct Finding {
    pub kind: Kind,
    pub node: String,
    pub what: String,
}

/// How often each thing happened.
#[derive(Clone, Debug, Default)]
pub struct Counts(BTreeMap<String, usize>);

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub plan: Plan,
    pub elapsed: Duration,
    pub operations: Counts,
    pub by_node: Counts,
    /// Calls that ended in an error, by verb and code. Under these faults some rightly do.
    pub errors: Counts,
    /// The last message of each of those.
    pub messages: BTreeMap<String, String>,
    /// Of these two, only those that met a process still at work.
    pub kills: Counts,
    pub stops: Counts,
    pub faults: Counts,
    /// Runs of doctor beside a pod with no network, by the outage.
    pub doctor_runs: Counts,
    /// Each is of one node.
    pub audits: usize,
    /// The longest that an audit waited for its node to be sound.
    pub longest_recovery: Duration,
    /// Live pods that audits found sound, added up.
    pub probed: usize,
    /// Pods that were cut off because another writer had taken their address.
    pub cut_off: usize,
    /// Addresses leased once more after the last pod had gone.
    pub leased_again: usize,
    /// The controller's writes to ARM, in which a repeat was looked for.
    pub controller_writes: usize,
    pub denied_probes: usize,
    /// The most that any daemon of each kind was seen to use.
    pub peaks: BTreeMap<&'static str, Usage>,
    /// What each spared daemon has used, by its kind and its node.
    pub samples: BTreeMap<(&'static str, String), Vec<Usage>>,
    pub is_growth_judged: bool,
    pub findings: Vec<Finding>,
    /// The state and the recent history of each node with a finding.
    pub dump: String,
}

impl Counts {
    pub(super) fn add(&mut self, what: &str) {
        *self.0.entry(what.to_owned()).or_default() += 1;
    }

    pub fn of(&self, what: &str) -> usize {
        self.0.get(what).copied().unwrap_or_default()
    }

    pub fn total(&self) -> usize {
        self.0.values().sum()
    }
}

impl Report {
    /// A run that fell short of its plan has not shown what it was asked to.
    pub fn passed(&self) -> bool {
        self.findings.is_empty() && self.met_plan()
    }

    fn met_plan(&self) -> bool {
        self.plan.is_met(self.operations.total(), self.kills.total(), self.elapsed)
    }

    fn write_usage(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut row = |name: String, cells: [String; 4]| {
            writeln!(f, "{name:<28}{}", cells.map(|cell| format!("{cell:>17}")).concat())
        };
        row("Daemons".into(), MEASURES.map(String::from))?;
        for (daemon, peak) in &self.peaks {
            row(format!("  any {daemon}, at most"), peak.map(|it| it.to_string()))?;
        }
        for ((daemon, node), samples) in &self.samples {
            let Some([early, late]) = medians(samples) else { continue };
            let cells = array::from_fn(|it| format!("{} to {}", early[it], late[it]));
            row(format!("  {daemon} of {node}"), cells)?;
        }
        if self.samples.is_empty() || !self.is_growth_judged {
            let minutes = JUDGED_FROM.as_secs() / 60;
            writeln!(f, "Growth was not judged. That takes {minutes} minutes, and Kubernetes.")?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.dump)?;
        self.messages.iter().try_for_each(|(what, text)| writeln!(f, "Last of {what}: {text}"))?;
        writeln!(f, "\nSeed {}, {} s", self.plan.seed, self.elapsed.as_secs())?;
        self.write_usage(f)?;
        let mut row = |name: &str, count: usize| writeln!(f, "{name:<56}{count:>9}");
        for (title, counts) in [
            ("Operations", &self.operations),
            ("Operations, by node", &self.by_node),
            ("Operations that returned an error", &self.errors),
            ("Kills that landed", &self.kills),
            ("Stops that landed", &self.stops),
            ("Faults", &self.faults),
            ("Outages that doctor was asked about", &self.doctor_runs),
        ] {
            row(title, counts.total())?;
            counts.0.iter().try_for_each(|(what, count)| row(&format!("  {what}"), *count))?;
        }
        row("Denied probes", self.denied_probes)?;
        row("Audits of a node", self.audits)?;
        row("  longest recovery, in seconds", self.longest_recovery.as_secs() as usize)?;
        row("  live pods probed", self.probed)?;
        row("  pods cut off, their address taken", self.cut_off)?;
        row("  addresses leased again at the end", self.leased_again)?;
        row("  writes of the controller checked", self.controller_writes)?;
        for (title, kind) in [
            ("Duplicates", Kind::Duplicate),
            ("Leaks", Kind::Leak),
            ("Addresses that the controller added twice", Kind::AddedTwice),
            ("Unreachable pods", Kind::Unreachable),
            ("Healthy pods cut off", Kind::CutOff),
            ("Denied packets that passed", Kind::Exposed),
            ("Allowed first packets that were dropped", Kind::Dropped),
            ("Measures of a daemon that grew", Kind::Growth),
            ("Outages that doctor missed", Kind::Undiagnosed),
            ("Leftovers of dead pods", Kind::Leftover),
            ("Other findings", Kind::Other),
        ] {
            row(title, self.findings.iter().filter(|finding| finding.kind == kind).count())?;
        }
        for Finding { kind, node, what } in &self.findings {
            writeln!(f, "{kind:?} on {node}: {what}")?;
        }
        f.write_str(match (self.findings.is_empty(), self.met_plan()) {
            (true, true) => "Passed.",
            (true, false) => "FAILED: too few kills landed; ask for fewer, or for more operations.",
            (false, _) => "FAILED: the dump above has each such node's state and history.",
        })
    }
}
