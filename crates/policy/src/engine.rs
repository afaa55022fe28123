//! The loop. Each turn takes in all that has changed, and makes one change of the table.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use azcni_io::lock;
use azcni_k8s::{Connection, Warning};
use azcni_kernel::{monitor::TableWriter, nft::Change};
use azcni_ledger::marks;
use azcni_netpol::{Compiler, Settings, TABLE};
use tokio::{
    io::unix::AsyncFd,
    time::{Instant, MissedTickBehavior, interval, sleep_until},
};

use crate::{
    Error, cluster::Watches, drop_log::DropLogger, events::Reporter, flags::Flags, links::Links,
    metrics::Metrics, readable,
};

const TICK: Duration = Duration::from_millis(500);
/// Between two replacements of the table, for a program that keeps changing it.
const REPAIR_PAUSE: Duration = Duration::from_millis(200);
/// After the kernel has refused a whole table.
const FAILURE_PAUSE: Duration = Duration::from_secs(1);
/// A pod's object may come a moment after its link. ADD gives up after about this long.
const UNKNOWN_AFTER: Duration = Duration::from_millis(1000);

pub struct Engine {
    compiler: Compiler,
    watches: Watches,
    links: Links,
    table: AsyncFd<TableWriter>,
    reporter: Reporter,
    drop_logger: Option<DropLogger>,
    metrics: Arc<Metrics>,
    /// Whether the last transaction succeeded.
    was_in_force: bool,
    next_replacement: Instant,
    is_replacement_due: bool,
    /// Since when each link's pod has been unknown. Unset once that has been logged.
    unknown_links: BTreeMap<u32, Option<Instant>>,
    link_warning: Warning,
    table_warning: Warning,
}

impl Engine {
    pub fn start(flags: &Flags, api: &Connection, metrics: Arc<Metrics>) -> Result<Self, Error> {
        let (node, log_drops) = (flags.node_name.clone(), flags.log_drops);
        Ok(Self {
            links: Links::open()?,
            table: readable(TableWriter::open(TABLE)?)?,
            drop_logger: log_drops.then(DropLogger::open).transpose()?,
            watches: Watches::start(api),
            reporter: Reporter::start(api, &node),
            compiler: Compiler::new(Settings { node, link_group: marks::GROUP, log_drops }),
            metrics,
            was_in_force: false,
            next_replacement: Instant::now(),
            is_replacement_due: false,
            unknown_links: BTreeMap::new(),
            link_warning: Warning::default(),
            table_warning: Warning::default(),
        })
    }

    pub async fn run(mut self) -> Result<(), Error> {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(update) = self.watches.updates.recv() => {
                    self.watches.apply(update, &mut self.compiler, &self.metrics);
                }
                changed = self.links.changed() => changed?,
                ready = self.table.readable() => ready?.clear_ready(),
                () = sleep_until(self.next_replacement), if self.is_replacement_due => {}
                _ = ticks.tick() => self.report(),
            }
            self.turn();
        }
    }

    fn turn(&mut self) {
        while let Ok(update) = self.watches.updates.try_recv() {
            self.watches.apply(update, &mut self.compiler, &self.metrics);
        }
        let links = self.links.update(&mut self.compiler);
        self.link_warning.set("", links.as_ref().err());
        let is_intact = self.table.get_mut().is_intact();
        // An earlier engine's table is better than one made from half the facts.
        let can_replace = self.watches.is_complete() && links.is_ok();
        if is_intact {
            self.update_table();
        } else if can_replace && Instant::now() >= self.next_replacement {
            self.replace_table(self.was_in_force);
        }
        let is_intact = self.table.get_mut().is_intact();
        self.is_replacement_due = can_replace && !is_intact;
        self.metrics.set_readiness(match (is_intact, self.watches.is_complete()) {
            (true, _) => Ok(()),
            (false, true) => Err("the table is not in force; see the log"),
            (false, false) => Err("waiting for the API server's pods, namespaces and policies"),
        });
    }

    fn update_table(&mut self) {
        let started = Instant::now();
        match self.compiler.change() {
            Some(change) if change.is_empty() => {}
            Some(change) => {
                if let Err(error) = self.apply(change, false, started) {
                    tracing::warn!("replacing the table, since an update failed: {error}");
                }
            }
            None => self.replace_table(false),
        }
    }

    fn replace_table(&mut self, is_repair: bool) {
        let (started, table) = (Instant::now(), self.table.get_mut());
        let (found, epoch) = (table.start_over(), table.generation().unwrap_or_default());
        let is_absent = matches!(found, Ok(None));
        let mut replace = |found| {
            let change = self.compiler.replacement(found, epoch);
            self.apply(change, true, started)
        };
        let mut outcome = found.and_then(&mut replace);
        // Another program may have put something else under one of our names.
        if !is_absent && let Err(error) = &outcome {
            tracing::warn!("deleting the table, since its contents cannot be replaced: {error}");
            outcome = replace(None);
        }
        self.next_replacement =
            Instant::now() + if outcome.is_ok() { REPAIR_PAUSE } else { FAILURE_PAUSE };
        self.table_warning.set("no new pod can start: ", outcome.as_ref().err());
        if outcome.is_ok() && is_repair {
            self.metrics.repairs.inc();
            tracing::warn!("restored the {TABLE}, which another program may have changed");
        } else if outcome.is_ok() {
            tracing::info!("the {TABLE} is in force");
        }
        self.report();
    }

    fn apply(
        &mut self,
        change: Change,
        is_replacement: bool,
        started: Instant,
    ) -> azcni_kernel::Result<()> {
        let kind = if is_replacement { "replace" } else { "update" };
        let mut counters = lock(&self.metrics.drops);
        if is_replacement {
            counters.read_all();
        }
        let has_new_chains = counters.save_before(&change);
        let outcome = self.table.get_mut().apply(change);
        self.metrics.count_transaction(kind, outcome.is_ok(), started.elapsed());
        self.was_in_force = outcome.is_ok();
        if outcome.is_ok() && has_new_chains {
            counters.follow(&self.compiler, is_replacement);
        }
        outcome
    }

    /// All that can wait for a tick, and so stays out of an ADD's way.
    fn report(&mut self) {
        self.metrics.beat(&self.compiler);
        if !self.was_in_force {
            return;
        }
        self.reporter.show(self.compiler.invalid_policies());
        if let Some(logger) = &mut self.drop_logger {
            logger.log(&self.compiler);
        }
        let mut unknown = BTreeMap::new();
        for (index, sandbox) in self.compiler.unknown_links() {
            let mut since = self.unknown_links.remove(&index).unwrap_or(Some(Instant::now()));
            if since.take_if(|since| since.elapsed() >= UNKNOWN_AFTER).is_some() {
                tracing::warn!(
                    "pod {} (UID {}) stays closed, since the API server shows no such pod on this node; check --node-name and the API server",
                    sandbox.pod.as_deref().unwrap_or_default(),
                    sandbox.uid.as_deref().unwrap_or("unknown"),
                );
            }
            unknown.insert(index, since);
        }
        self.unknown_links = unknown;
    }
}
