//! Repairs drift in the node's kernel, and frees leases whose DEL never came.
//!
//! It has its own thread, since it may wait for the plugin's locks. A pass compares the whole node with
//! its plan. One runs when the kernel or a spot check hints at drift, when the plan's inputs change,
//! and every minute.

mod backoff;

use std::{
    collections::BTreeMap,
    io, iter,
    net::Ipv4Addr,
    os::{fd::AsFd, unix::net::UnixDatagram},
    sync::Arc,
    thread,
    time::Duration,
};

use azcni_datapath::{
    compare::{Difference, Kind},
    watch::Watch,
};
use azcni_ipam::{BootTime, Mac};
use azcni_k8s::Warning;
use azcni_kernel::{Namespace, monitor::Monitor};
use azcni_ledger::{Ledger, NetworkSettings, lock_order::Unlocked, now};
use azcni_node::{
    Error,
    gc::{self, Selection},
    inspect::{self, Findings},
    repair::{Repair, repair},
};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use self::backoff::RepairBackoff;
use crate::metrics::Metrics;

/// Netlink notices are read this long after the first, so a storm of them costs few wake-ups.
const TICK: Duration = Duration::from_millis(500);
const SPOT_CHECK_INTERVAL: Duration = Duration::from_secs(3);
const RESYNC_INTERVAL: Duration = Duration::from_secs(60);
/// containerd never sends GC.
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// While pods come and go, each pass is followed by a rest of ten times its length, up to this.
const MAX_REST: Duration = Duration::from_secs(2);

struct DriftReconciler {
    host: Namespace,
    store: Unlocked,
    monitor: Option<Monitor>,
    metrics: Arc<Metrics>,
    watch: Watch,
    backoff: RepairBackoff<Difference>,
    rest_until: BootTime,
    next_pass: BootTime,
    next_sweep: BootTime,
    /// Whether the last pass found each pod's link, so that a sweep need not ask for them again.
    has_all_links: bool,
    next_spot_check: BootTime,
    repair_warning: Warning,
    sweep_warning: Warning,
}

/// The main loop's handle on the repair thread.
pub struct Trigger {
    /// A socket, so that the thread can wait for it and for the kernel at once.
    sender: UnixDatagram,
    inputs: Option<PlanInputs>,
}

/// The part of the ledger that changes the plan with no notice from the kernel.
#[derive(PartialEq)]
struct PlanInputs {
    networks: BTreeMap<String, NetworkSettings>,
    uplinks: Vec<Mac>,
    addresses: Vec<Ipv4Addr>,
}

impl Trigger {
    pub fn on_ledger(&mut self, ledger: &Ledger) {
        let mut addresses = Vec::new();
        for nic in &ledger.pool.nics {
            addresses.extend(nic.secondaries().map(|it| it.address).chain(nic.primary_address()));
        }
        addresses.extend(ledger.foreign.iter().map(|foreign| foreign.address));
        let (networks, uplinks) = (ledger.networks.clone(), ledger.uplinks.clone());
        let earlier = self.inputs.replace(PlanInputs { networks, uplinks, addresses });
        if earlier != self.inputs {
            // If the queue is full, a pass is about to run anyway.
            let _ = self.sender.send(&[0]);
        }
    }
}

pub fn start(metrics: Arc<Metrics>) -> io::Result<Trigger> {
    let (sender, triggers) = UnixDatagram::pair()?;
    sender.set_nonblocking(true)?;
    triggers.set_nonblocking(true)?;
    let work = move || {
        let (host, store) = loop {
            match azcni_node::open() {
                Ok(opened) => break opened,
                Err(error) => tracing::warn!("cannot repair the node yet: {error}"),
            }
            thread::sleep(SWEEP_INTERVAL);
        };
        DriftReconciler::new(host, store, metrics).run(&triggers)
    };
    thread::Builder::new().name("repair".into()).spawn(work)?;
    Ok(Trigger { sender, inputs: None })
}

impl DriftReconciler {
    fn new(host: Namespace, store: Unlocked, metrics: Arc<Metrics>) -> Self {
        let monitor = Monitor::open().inspect_err(|error| {
            tracing::warn!("{error}; checking the node every {SPOT_CHECK_INTERVAL:?} instead")
        });
        Self {
            host,
            store,
            monitor: monitor.ok(),
            metrics,
            watch: Watch::default(),
            backoff: RepairBackoff::new(),
            rest_until: now(),
            next_pass: now(),
            next_sweep: now(),
            has_all_links: false,
            next_spot_check: now(),
            repair_warning: Warning::default(),
            sweep_warning: Warning::default(),
        }
    }

    fn run(&mut self, triggers: &UnixDatagram) {
        // Until the reconciler's first turn, there may be no ledger.
        while poll(&mut [PollFd::new(triggers.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE)
            .is_err()
        {}
        loop {
            let is_triggered = self.wait(triggers);
            if self.suspects_drift() || is_triggered {
                self.next_pass = now();
            }
            if now() >= self.next_pass.max(self.rest_until) {
                let outcome = self.reconcile();
                self.next_pass = *outcome.as_ref().unwrap_or(&(now() + RETRY_PAUSE));
                self.repair_warning.set("cannot repair the node: ", outcome.err());
            }
            if now() >= self.next_sweep {
                self.next_sweep = now() + SWEEP_INTERVAL;
                self.sweep_warning.set("cannot sweep dead leases: ", self.sweep().err());
            }
        }
    }

    /// Sleeps until a notice, a trigger or the next thing that is due. Returns whether a trigger came.
    fn wait(&self, triggers: &UnixDatagram) -> bool {
        let due =
            self.next_pass.max(self.rest_until).min(self.next_sweep).min(self.next_spot_check);
        // Rounded up, or the last fraction of a millisecond would be a tight loop.
        let timeout = due.since(now()) + Duration::from_millis(1);
        let sockets = self.monitor.iter().flat_map(Monitor::sockets).chain([triggers.as_fd()]);
        let mut sockets: Vec<_> = sockets.map(|it| PollFd::new(it, PollFlags::POLLIN)).collect();
        let is_due = poll(&mut sockets, timeout.try_into().unwrap_or(PollTimeout::MAX)) == Ok(0);
        let is_triggered = iter::from_fn(|| triggers.recv(&mut [0]).ok()).count() > 0;
        if !is_due && !is_triggered {
            thread::sleep(TICK);
        }
        is_triggered
    }

    fn suspects_drift(&mut self) -> bool {
        if self.monitor.as_mut().is_some_and(|monitor| monitor.has_changes(&self.watch.filter)) {
            return true;
        }
        if now() < self.next_spot_check {
            return false;
        }
        self.next_spot_check = now() + SPOT_CHECK_INTERVAL;
        self.monitor.is_none() || !self.watch.unannounced.all_hold()
    }

    /// One pass. Returns when the next is due, if nothing triggers it sooner.
    fn reconcile(&mut self) -> Result<BootTime, Error> {
        let began = now();
        self.has_all_links = false;
        let Findings { mut differences, undecided, watch } =
            inspect::quickly(&self.host, &self.store)?;
        self.watch = watch;
        self.rest_until = now() + (now().since(began) * 10).clamp(TICK, MAX_REST);
        if differences.iter().any(|found| found.kind == Kind::Lease) {
            self.next_sweep = now();
        } else {
            self.has_all_links = undecided.is_empty();
        }
        differences.retain(|found| found.kind != Kind::Lease);
        for contested in self.backoff.observe(&differences, began) {
            tracing::warn!(
                "repair does not last, and will be tried less often: {contested}; find what else changes this node's network"
            );
        }
        let due = differences.iter().map(|found| self.backoff.due(found)).min();
        if due.is_some_and(|due| due <= now()) {
            let is_due = |found: &Difference| self.backoff.due(found) <= now();
            for repair in repair(&self.host, &self.store, &is_due)? {
                self.record(&repair);
            }
            // One that failed gives no notice.
            return Ok(now() + RETRY_PAUSE);
        }
        let resync = now() + if undecided.is_empty() { RESYNC_INTERVAL } else { RETRY_PAUSE };
        Ok(due.map_or(resync, |due| due.min(resync)))
    }

    fn record(&mut self, Repair { difference, failure }: &Repair) {
        let is_first = self.backoff.tried(difference, now());
        self.metrics.count_repair(difference.kind, failure.is_none());
        match failure {
            None => tracing::info!("repaired: {difference}"),
            Some(why) if is_first => tracing::warn!("not repaired: {difference}: {why}"),
            Some(_) => {}
        }
    }

    fn sweep(&self) -> Result<(), Error> {
        let selection = if self.has_all_links { Selection::IpamOnly } else { Selection::All };
        let reclaimed = gc::sweep(&self.host, &self.store, selection)?.reclaimed;
        if reclaimed > 0 {
            tracing::info!("dead leases reclaimed: {reclaimed}");
            self.metrics.count_reclaimed(reclaimed);
        }
        Ok(())
    }
}
