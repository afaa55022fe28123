//! The agent's main loop: turn the scaler's driver, send what it asks for, act on its report, and
//! sleep until something changes.

use std::{
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::Duration,
};

use azcni_ipam::BootTime;
use azcni_k8s::Warning;
use azcni_ledger::{Lock, now, unix_time};
use azcni_scaler::{Action, Driver, NEVER, Obstacle, Reason, Request, Response, Write};

use crate::{
    address_log::AddressLog,
    annotations,
    azure::{ArmClient, Wireserver},
    backend::Backend,
    cluster::Cluster,
    error::Error,
    event::Event,
    flags::Flags,
    host::{Isolation, Reclaimer},
    metrics::Metrics,
    repair::{self, Trigger},
    retry::RetryRequests,
    saved_journal::SavedJournal,
    state::{AgentState, Observed, lock_pool},
    status::{Findings, Publisher},
    subnets::SubnetCounter,
};

/// The loop turns at least this often. `/healthz` goes by that, and so does the plugin, which reads
/// the NIC's addresses itself once `agent.lock` has not been renewed for 30 s. It is a little more
/// than the default `--metadata-interval`, so that at rest only the wireserver's answers turn the loop.
pub const MAX_SLEEP: Duration = Duration::from_secs(11);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct PoolReconciler<'a> {
    flags: &'a Flags,
    lock: Lock,
    driver: Driver,
    state: AgentState,
    backend: Backend<'a>,
    wireserver: Wireserver,
    publisher: Publisher,
    isolation: Isolation,
    reclaimer: Reclaimer,
    repair: Trigger,
    subnets: SubnetCounter,
    address_log: AddressLog,
    retries: RetryRequests,
    /// The write that is under way.
    write: Option<Write>,
    /// Whether the identity has read the NIC, and has not been refused a read since.
    has_rights: bool,
    warnings: Warnings,
}

#[derive(Default)]
struct Warnings {
    turn: Warning,
    wireserver: Warning,
    read: Warning,
    journal: Warning,
}

impl<'a> PoolReconciler<'a> {
    pub fn new(
        flags: &'a Flags,
        mut backend: Backend<'a>,
        wireserver: Wireserver,
        cluster: Cluster,
        metrics: Arc<Metrics>,
    ) -> Result<Self, Error> {
        let (host, store) = azcni_node::open()?;
        let lock = lock_pool(&store, Error::AnotherAgent)?;
        let saved_journal = SavedJournal::open(flags.metadata_lag);
        let mut driver =
            Driver::new(flags.policy(), saved_journal.saved(), fastrand::u64(..), now());
        if let Some(damage) = saved_journal.damage() {
            driver.distrust_journal(damage, saved_journal.matters_until);
        }
        tracing::info!("azcni-agent {} manages this node's pool", env!("CARGO_PKG_VERSION"));
        Ok(Self {
            flags,
            lock,
            driver: backend.take_over(flags, driver),
            state: AgentState {
                host,
                store,
                cluster,
                saved_journal,
                max_pods: flags.max_pods,
                observed: Observed::default(),
                ledger: None,
                unusable_nics: Warning::default(),
            },
            backend,
            wireserver,
            repair: repair::start(metrics.clone())?,
            publisher: Publisher::new(metrics, flags.controller),
            isolation: Isolation::default(),
            reclaimer: Reclaimer::default(),
            subnets: match flags.controller {
                true => SubnetCounter::without_counts(),
                false => SubnetCounter::new(flags.resync_interval),
            },
            address_log: AddressLog::default(),
            retries: RetryRequests::default(),
            write: None,
            has_rights: false,
            warnings: Warnings::default(),
        })
    }

    pub fn run(&mut self, inbox: &Receiver<Event>) {
        loop {
            self.lock.renew();
            self.poll_wireserver_if_due();
            if let Some(response) = self.backend.poll(&self.state.host, &mut self.driver) {
                // They came in the same status, and may forbid what the response would lead to.
                self.take_settings();
                self.on_response(response);
            }
            let outcome = self.turn();
            self.publisher.publish_liveness(&self.state, outcome.is_ok());
            self.state.cluster.flush();
            self.warnings.turn.set("", outcome.as_ref().err());
            let wake = outcome.unwrap_or(now() + RETRY_PAUSE).min(self.backend.next_poll());
            match self.next_event(inbox, wake.min(now() + MAX_SLEEP)) {
                Ok(event) => self.on_event(event),
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => return,
            }
            inbox.try_iter().for_each(|event| self.on_event(event));
        }
    }

    /// Asking the wireserver changes nothing, so that takes no turn, which would read all the ledger.
    fn next_event(
        &mut self,
        inbox: &Receiver<Event>,
        until: BootTime,
    ) -> Result<Event, RecvTimeoutError> {
        loop {
            let wake = until.min(self.driver.next_wireserver_poll());
            match inbox.recv_timeout(wake.since(now())) {
                Err(RecvTimeoutError::Timeout) if wake < until => self.poll_wireserver_if_due(),
                outcome => return outcome,
            }
        }
    }

    fn poll_wireserver_if_due(&mut self) {
        if self.driver.start_wireserver_poll(now()) {
            self.wireserver.poll();
        }
    }

    /// Returns when to turn again, if no event comes first.
    fn turn(&mut self) -> Result<BootTime, azcni_node::Error> {
        if !self.state.store.locks.agent_is_running() {
            // Somebody removed the lock's file, and with it the sign that we are here.
            self.lock = self.state.store.locks.agent()?;
        }
        self.reload_files();
        if self.retries.take(self.state.cluster.retry_request()) {
            tracing::info!("asked to retry: every pause ends that Azure did not ask for");
            self.driver.retry_now();
            self.subnets.count_soon();
        }
        let action = self.driver.turn(&mut self.state);
        let wake = match action.inspect_err(|_| self.publisher.publish_no_ledger(&self.state))? {
            Action::Send(request) => {
                if let Request::Write(write) = &request {
                    self.address_log.on_write(&write.change);
                    self.write = Some(write.clone());
                }
                self.backend.send(request);
                // The next turn says how long to wait.
                now()
            }
            Action::Wait(until) => until,
            Action::Done => NEVER,
        };

        let mut report = self.driver.report(&self.state);
        let wake = wake.min(self.ask_beside_driver(report.is_at_rest));
        self.warnings.journal.set("no address will be released: ", report.journal_failure.as_ref());
        if let Some(damage) = self.state.saved_journal.damage().filter(|_| report.withholds) {
            report.obstacle = Some(Obstacle::new(Reason::RecordUnreadable, damage));
            report.next_try = None;
        }
        let Some((ledger, stored)) = self.state.ledger.take() else { return Ok(wake) };
        let AgentState { host, observed, .. } = &self.state;
        let journal = self.driver.journal();
        let findings = Findings {
            arm: self.backend.direct().and_then(ArmClient::get),
            has_rights: self.has_rights,
            subnets: self.subnets.report(
                &ledger.pool,
                &observed.usage,
                journal,
                report.claims,
                now(),
            ),
            retried: self.retries.last.clone(),
            write_failure: stored.as_ref().err(),
        };
        let published = self.publisher.publish(&self.state, &ledger, report.clone(), findings);
        self.repair.on_ledger(&ledger);
        let isolated = self.isolation.reconcile(&self.state, &ledger, &report);
        let reclaimed = self.reclaimer.reconcile(host, &observed.usage, journal);
        isolated.and(reclaimed).and(stored).and(published).map(|()| wake)
    }

    /// Sends the reads that no claim depends on, and returns when the next is due.
    fn ask_beside_driver(&mut self, is_at_rest: bool) -> BootTime {
        let Some(arm) = self.backend.direct() else { return NEVER };
        if let Some(right) = self.driver.start_right_check(now()) {
            arm.check_right(right);
        }
        if !is_at_rest {
            return self.driver.next_right_check();
        }
        if let Some(id) = self.subnets.start_count(now()) {
            arm.count_subnet(id);
        }
        self.driver.next_right_check().min(self.subnets.next_count())
    }

    fn on_response(&mut self, response: Response) {
        match &response {
            Response::Read(Ok(vm)) => {
                self.warnings.read.clear();
                self.has_rights = true;
                self.address_log.on_read(vm);
                self.subnets.on_read(&self.backend.subnet_ids());
            }
            Response::Read(Err(fault)) => {
                self.warnings.read.log(format!("cannot read the NIC: {fault}"));
                self.has_rights &= !fault.kind.is_refusal();
            }
            Response::Write(outcome) => {
                if let Err(fault) = outcome {
                    tracing::warn!("the write failed: {fault}");
                }
                if let Some(write) = self.write.take() {
                    self.subnets.on_write(&write, outcome.as_ref().err(), now(), unix_time());
                }
            }
        }
        self.driver.on_response(response, now());
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Wireserver(answer, at) => {
                self.warnings.wireserver.set("", answer.as_ref().err());
                if let (Backend::Controller(controller), Ok(nics)) = (&mut self.backend, &answer) {
                    controller.exchange.on_wireserver(nics);
                }
                self.driver.on_wireserver(answer.ok(), at);
            }
            Event::Arm(response) => self.on_response(response),
            Event::RightCheck(right, answer) => self.driver.on_right_check(&right, answer, now()),
            Event::SubnetUsage(id, answer) => {
                self.subnets.on_count(&id, answer.as_ref().copied(), now(), unix_time());
                if let Err(fault) = answer {
                    self.driver.on_other_fault(fault, now());
                }
            }
            Event::Changed(token) => {
                drop(token);
                self.take_settings();
            }
        }
    }

    fn take_settings(&mut self) {
        let cluster = &mut self.state.cluster;
        let Some(node) = cluster.changed_settings() else { return };
        let (policy, ignored) = annotations::apply(self.flags.policy(), &node.annotations);
        cluster.warn("BadAnnotation", (!ignored.is_empty()).then(|| ignored.join("; ")));
        self.driver.set_policy(policy);
    }

    /// Takes up what an operator has done to `azure.json`, or to a journal that could not be read.
    fn reload_files(&mut self) {
        if let Backend::Direct(arm) = &mut self.backend
            && arm.reload()
        {
            self.driver.retry_now();
        }
        if self.state.saved_journal.damage().is_some() {
            let file = SavedJournal::open(self.flags.metadata_lag);
            if file.damage().is_none() {
                self.driver.restore_journal(file.saved());
                self.state.saved_journal = file;
            }
        }
    }
}
