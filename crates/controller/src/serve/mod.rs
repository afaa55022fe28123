//! Serves one node: carries out its agent's requests one at a time, and keeps its status.
//!
//! A reconciliation never waits for Azure. It starts a job, or takes up one that has ended, and
//! writes the status if that is due. So waiting pods and signs of life go out during a slow edit.

mod job;
mod request;
mod status;
mod writer;

use std::{
    collections::BTreeSet,
    net::Ipv4Addr,
    sync::Arc,
    time::{Duration, Instant},
};

use azcni_io::lock;
use azcni_k8s::{
    Node, Retry, Warning,
    azure_node::{Answer, Edit, Request, Status, Vm},
};
use azcni_scaler::{Fault, FaultKind, NodeLoad, Priority};
use itertools::Itertools;

use self::{
    job::{Claim, Done, Job, Plan},
    request::Pending,
    writer::{News, StatusWriter},
};
use crate::{
    allowance::Allowance, azure::NodeVm, cache::Object, leader::Leader, reconciler::Reconciler,
};

/// Each request costs a write of the status, even one that makes no call to Azure.
const REQUESTS: Allowance = Allowance::new(10, Duration::from_secs(1));
/// A node's kubelet can write the annotation that asks to retry.
const RETRIES: Allowance = Allowance::new(10, Duration::from_secs(30));
const MAX_PAUSE: Duration = Duration::from_secs(30);

pub struct Server {
    name: String,
    provider_id: Option<String>,
    vm: NodeVm,
    status: Status,
    writer: StatusWriter,
    pending: Option<Pending>,
    job: Option<Job>,
    /// What the node has asked to release since the last read.
    released: BTreeSet<Ipv4Addr>,
    next_read: Instant,
    requests: Allowance,
    retries: Allowance,
    stops: Retry,
    read_warning: Warning,
    edit_warning: Warning,
}

impl Reconciler for Server {
    fn new(leader: &Leader, node: &Node, object: &Object) -> Self {
        Self {
            name: node.name().into(),
            provider_id: node.provider_id().map(Into::into),
            vm: leader.azure.node_vm(node.name(), node.provider_id().unwrap_or_default()),
            status: object.status.clone(),
            writer: StatusWriter::new(),
            pending: None,
            job: None,
            released: BTreeSet::new(),
            // A new leader would otherwise read every VM at the same moment, time after time.
            next_read: Instant::now() + leader.flags.resync_interval.mul_f64(fastrand::f64()),
            requests: REQUESTS,
            retries: RETRIES,
            stops: Retry::new(MAX_PAUSE),
            read_warning: Warning::default(),
            edit_warning: Warning::default(),
        }
    }

    async fn reconcile(
        &mut self,
        leader: &Arc<Leader>,
        node: &Node,
        object: &Object,
    ) -> Option<Instant> {
        let next = self.step(leader, node, object, Instant::now());
        let write = self.writer.write(&leader.api, object, &self.status).await;
        next.into_iter().chain(write).min()
    }
}

impl Server {
    /// Returns when the next step is due, if no job ends and nothing changes.
    fn step(
        &mut self,
        leader: &Arc<Leader>,
        node: &Node,
        object: &Object,
        now: Instant,
    ) -> Option<Instant> {
        let before = self.status.clone();
        self.end_job(leader, object, now);
        self.observe_node(leader, node, now);
        let load = self.observe_load(leader, object);
        let wanted = object.request.as_ref().filter(|it| !request::is_answered(it, &self.status));
        self.follow(leader, wanted, now);
        if wanted.is_some() && self.job.is_some() && load.shortage() > 0 {
            // Pods may have begun to wait since the job took its place in the queue.
            self.vm.raise(Priority::Empty);
        }
        let start = self.start_job(leader, object, load, now);
        if self.status != before {
            self.writer.note(News::Change);
        }
        start.into_iter().chain(self.pending.as_ref().map(|it| it.next_sign)).min()
    }

    fn observe_node(&mut self, leader: &Leader, node: &Node, now: Instant) {
        let mut may_succeed = leader.take_retry(&self.name);
        // A cloud provider sets it some time after the Node has registered.
        if self.provider_id.as_deref() != node.provider_id() {
            self.provider_id = node.provider_id().map(Into::into);
            self.vm = leader.azure.node_vm(&self.name, node.provider_id().unwrap_or_default());
            may_succeed = true;
        }
        if may_succeed {
            self.vm.retry_now();
            self.status.retry = self.status.retry.wrapping_add(1);
        }
        let facts = status::facts(node, leader.flags.max_addresses);
        let asked_before = self.status.node.as_ref().and_then(|it| it.retry_request.as_ref());
        let is_asked = facts.retry_request.as_ref().is_some_and(|it| Some(it) != asked_before);
        if is_asked && self.retries.wait(now).is_zero() {
            self.retries.spend(now);
            self.vm.retry_now();
            lock(&leader.subnets).recount(&self.name).iter().for_each(|it| leader.cache.wake(it));
        }
        self.status.node = Some(facts);
    }

    fn observe_load(&mut self, leader: &Leader, object: &Object) -> NodeLoad {
        let pods = leader.cache.pods();
        status::set_waiting(&mut self.status, pods.waiting(&self.name));
        let load = NodeLoad {
            held: self.status.addresses as usize,
            pods: pods.count(&self.name),
            waiting: self.status.waiting as usize,
        };
        let vm = self.status.vm.as_ref().filter(|_| object.request.is_some());
        let give_back = lock(&leader.subnets).observe(&self.name, vm, load, leader.now());
        if give_back && !self.status.give_back {
            tracing::info!("asking it to give its {} idle addresses back", load.idle());
        }
        self.status.give_back = give_back;
        load
    }

    /// Takes up a new request, and lets go of one that the agent has replaced or withdrawn.
    fn follow(&mut self, leader: &Leader, wanted: Option<&Request>, now: Instant) {
        if let Some(old) = self.pending.take_if(|it| wanted.is_none_or(|new| new.id != it.id)) {
            leader.metrics.count_request(old.kind, "superseded", now - old.since);
        }
        self.job.take_if(|job| job.request.as_ref() != wanted && !job.may_have_written());
        if let Some(request) = wanted {
            let pending = self.pending.get_or_insert_with(|| Pending::new(request, now));
            pending.sign(&mut self.status, now);
        }
    }

    /// Returns when a job can start, if not now. Without a request, the node's agent does not ask
    /// the controller, so its VM is not read.
    fn start_job(
        &mut self,
        leader: &Arc<Leader>,
        object: &Object,
        load: NodeLoad,
        now: Instant,
    ) -> Option<Instant> {
        let request = object.request.as_ref().filter(|_| self.job.is_none())?;
        let due = match &self.pending {
            Some(it) => it.paused_until.unwrap_or(now).max(now + self.requests.wait(now)),
            None => self.next_read,
        };
        if now < due {
            return Some(due);
        }
        let mut plan = Plan {
            node: self.name.clone(),
            owner: object.owner.clone(),
            vm: self.vm.clone(),
            request: None,
            edit: None,
            lost: self.status.lost.clone(),
            priority: Priority::Routine,
            claim: None,
        };
        if self.pending.is_some() {
            self.requests.spend(now);
            plan.request = Some(request.clone());
            plan.priority = request::priority(request.edit.as_ref(), &self.status, load);
            plan.edit = match &object.request_error {
                Some(error) => Some(Err(unreadable(error))),
                None => request.edit.clone().map(|edit| self.admit(leader, edit, &mut plan.claim)),
            };
        }
        self.job = Some(Job::start(leader, plan));
        None
    }

    /// A subnet that is full may trim a claim, or turn it down.
    fn admit(
        &self,
        leader: &Arc<Leader>,
        mut edit: Edit,
        claim: &mut Option<Claim>,
    ) -> Result<Edit, Fault> {
        let (count, node) = (request::new_addresses(&edit), self.name.clone());
        if let Some(subnet) = request::subnet(&edit, &self.status).filter(|_| count > 0) {
            let allowed = lock(&leader.subnets).admit(subnet, &node, count, leader.now())?;
            edit.add.truncate(edit.add.len() - count.saturating_sub(allowed));
            let outcome = Err(FaultKind::Unavailable);
            *claim = Some(Claim { leader: leader.clone(), subnet: subnet.into(), node, outcome });
        }
        Ok(edit)
    }

    fn end_job(&mut self, leader: &Leader, object: &Object, now: Instant) {
        let Some(outcome) = self.job.as_mut().and_then(Job::take_outcome) else { return };
        let request = self.job.take().and_then(|mut job| job.request.take());
        let is_current = request.is_some() && request == object.request;
        let Done { edit_fault, vm } = match outcome {
            Ok(done) => done,
            Err(stopped) => {
                self.stops.warning.log(format!("an edit was not made: {stopped}"));
                if let Some(pending) = self.pending.as_mut().filter(|_| is_current) {
                    pending.paused_until = Some(now + self.stops.next_pause());
                }
                return;
            }
        };
        self.stops.reset();
        self.next_read = now + leader.flags.resync_interval.mul_f64(1.0 - fastrand::f64() / 10.0);
        if let Some(edit) = request.as_ref().and_then(|request| request.edit.as_ref()) {
            self.on_edit(leader, edit, edit_fault.as_ref());
        }
        let read_fault = self.on_read(leader, vm).err();
        let Some(Pending { id, kind, since, .. }) = self.pending.take_if(|_| is_current) else {
            return;
        };
        let outcome = request::outcome(edit_fault.as_ref().or(read_fault.as_ref()));
        leader.metrics.count_request(kind, outcome, now - since);
        tracing::debug!("answered {kind} {id}: {outcome}");
        let [edit_fault, read_fault] = [edit_fault, read_fault].map(|it| it.map(status::fault));
        let worked_seconds = (now - since).as_secs().try_into().unwrap_or(u32::MAX);
        self.status.answer =
            Some(Answer { id, done: true, signs: 0, worked_seconds, edit_fault, read_fault });
        self.writer.note(News::Answer);
    }

    fn on_edit(&mut self, leader: &Leader, edit: &Edit, fault: Option<&Fault>) {
        self.edit_warning.set("its edit failed: ", fault);
        let held = status::addresses(self.status.vm.as_ref());
        let removed = edit.remove.iter().filter_map(|entry| entry.address);
        self.released.extend(removed.filter(|address| held.contains(address)));
        if let Some(subnet) = request::subnet(edit, &self.status)
            && fault.is_none_or(|fault| fault.kind == FaultKind::SubnetFull)
        {
            lock(&leader.subnets).on_write(subnet);
        }
        self.tell_rights(leader, true, fault);
    }

    fn on_read(&mut self, leader: &Leader, vm: Result<Vm, Fault>) -> Result<(), Fault> {
        self.read_warning.set("cannot read its VM: ", vm.as_ref().err());
        self.tell_rights(leader, false, vm.as_ref().err());
        let vm = vm?;
        if let Some(id) = self.vm.id().filter(|_| self.status.vm.is_none()) {
            tracing::info!("its VM is {id}");
        }
        let (before, after) =
            (status::addresses(self.status.vm.as_ref()), status::addresses(Some(&vm)));
        let (released, lost): (Vec<_>, _) =
            before.difference(&after).partition(|address| self.released.contains(address));
        let gained = after.difference(&before).collect();
        let verb = if self.status.vm.is_some() { "gained" } else { "has" };
        for (verb, addresses) in [(verb, gained), ("released", released), ("lost", lost)] {
            if !addresses.is_empty() {
                tracing::info!("{verb} {}", addresses.iter().join(", "));
            }
        }
        status::on_read(&mut self.status, vm, &std::mem::take(&mut self.released));
        Ok(())
    }

    fn tell_rights(&self, leader: &Leader, is_edit: bool, fault: Option<&Fault>) {
        let cured = lock(&leader.rights).on_outcome(&self.name, is_edit, fault, leader.now());
        cured.iter().for_each(|node| leader.retry(node));
    }
}

fn unreadable(error: &str) -> Fault {
    let message = format!(
        "azcni-controller cannot read the request: {error}; run the same release of the agent and the controller"
    );
    Fault::new(FaultKind::Refused, message)
}
