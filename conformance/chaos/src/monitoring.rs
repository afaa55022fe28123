//! Samples what the daemons use while the rounds go on, and prints the run's progress.

use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{array, thread};

use azcni_lab::Agent;

use crate::growth::{JUDGED_FROM, growth, usage_of};
use crate::report::{Finding, Kind};
use crate::state::ChaosRun;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const BETWEEN_SAMPLES: Duration = Duration::from_secs(5);
const BETWEEN_LINES: Duration = Duration::from_secs(60);

impl ChaosRun<'_> {
    /// Returns once the plan is over or something is found.
    pub(super) fn monitor(&self) {
        let (mut sampled, mut printed, mut operations) = (Instant::now(), Instant::now(), 0);
        while self.goes_on() {
            thread::sleep(POLL_INTERVAL);
            if sampled.elapsed() >= BETWEEN_SAMPLES {
                sampled = Instant::now();
                self.sample_daemons();
            }
            if printed.elapsed() >= BETWEEN_LINES {
                operations = self.print_progress(operations, printed.elapsed());
                printed = Instant::now();
            }
        }
        if self.is_clean() && self.began.elapsed() >= JUDGED_FROM {
            self.judge_growth();
        }
    }

    /// Takes the count of operations that `span` began with, and returns the present one.
    fn print_progress(&self, before: usize, span: Duration) -> usize {
        let report = self.report();
        let [operations, kills, faults] =
            [&report.operations, &report.kills, &report.faults].map(|it| it.total());
        let rate = (operations - before) as f64 / span.as_secs_f64();
        let (minutes, audits) = (self.began.elapsed().as_secs() / 60, report.audits);
        eprintln!(
            "{minutes:>3} min: {operations} operations ({rate:.0} a second), {kills} kills, \
             {faults} faults, {audits} audits"
        );
        operations
    }

    fn sample_daemons(&self) {
        for target in &self.targets {
            let spared_on = target.layout.spared.then_some(target.name.as_str());
            self.sample("agent", spared_on, pid(&target.agent));
            self.sample("installer", spared_on, pid(&target.installer));
            if let Some(policy) = &target.policy {
                self.sample("engine", spared_on, pid(&policy.engine));
            }
        }
        for (plane, is_spared) in [(&self.control_plane, false), (&self.spared_plane, true)] {
            for replica in plane.iter().flat_map(|plane| &plane.replicas) {
                let pid = replica.process.try_lock().ok().map(|it| it.pid());
                self.sample("controller", is_spared.then_some(&replica.name), pid);
            }
        }
    }

    fn sample(&self, daemon: &'static str, spared_on: Option<&str>, pid: Option<u32>) {
        let Some(usage) = pid.and_then(usage_of) else { return };
        let mut report = self.report();
        let peak = report.peaks.entry(daemon).or_default();
        *peak = array::from_fn(|measure| peak[measure].max(usage[measure]));
        if let Some(node) = spared_on {
            report.samples.entry((daemon, node.to_owned())).or_default().push(usage);
        }
    }

    fn judge_growth(&self) {
        let report = &mut *self.report();
        report.is_growth_judged = true;
        for ((daemon, node), samples) in &report.samples {
            report.findings.extend(growth(samples).into_iter().map(|how| Finding {
                kind: Kind::Growth,
                node: node.clone(),
                what: format!("the {daemon} {how}"),
            }));
        }
    }
}

/// A daemon that a fault is busy with misses its turn.
fn pid(daemon: &Mutex<Option<Agent>>) -> Option<u32> {
    daemon.try_lock().ok()?.as_ref().map(Agent::pid)
}
