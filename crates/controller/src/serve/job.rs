//! One read or edit in Azure. It runs as a task of its own, since it may wait for minutes, and the
//! node's status must be kept up meanwhile.

use std::{
    collections::BTreeMap,
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use azcni_io::lock;
use azcni_k8s::{
    Error,
    azure_node::{CHECK_TIMEOUT, Edit, Request, Vm},
};
use azcni_scaler::{Fault, FaultKind, Priority};
use tokio::{sync::oneshot, task::JoinHandle, time::timeout};
use tracing::Instrument;

use crate::{
    api,
    azure::{NodeVm, Permitted},
    cache::Object,
    leader::Leader,
};

/// What a job is to do.
pub struct Plan {
    pub node: String,
    /// The UID of the Node.
    pub owner: Option<String>,
    pub vm: NodeVm,
    /// Unset for a read that nobody asked for.
    pub request: Option<Request>,
    /// The request's edit, perhaps with fewer addresses, or why it is not tried.
    pub edit: Option<Result<Edit, Fault>>,
    pub lost: BTreeMap<String, Vec<Ipv4Addr>>,
    pub priority: Priority,
    pub claim: Option<Claim>,
}

/// A claim that its subnet has admitted. The subnet hears how it ended, even if the job is dropped.
pub struct Claim {
    pub leader: Arc<Leader>,
    pub subnet: String,
    pub node: String,
    pub outcome: Result<(), FaultKind>,
}

pub struct Done {
    pub edit_fault: Option<Fault>,
    pub vm: Result<Vm, Fault>,
}

/// Why a job stopped before its write.
#[derive(Debug, thiserror::Error)]
pub enum Stopped {
    #[error("the agent no longer asks for it")]
    Withdrawn,
    #[error("the Lease is no longer ours")]
    Deposed,
    #[error("cannot check that it is still wanted: {}", api::explain(.0))]
    Unchecked(#[from] Error),
}

/// Dropping it stops it.
pub struct Job {
    pub request: Option<Request>,
    may_have_written: Arc<AtomicBool>,
    outcome: oneshot::Receiver<Result<Done, Stopped>>,
    task: JoinHandle<()>,
}

impl Job {
    /// It wakes the node when it ends.
    pub fn start(leader: &Arc<Leader>, mut plan: Plan) -> Self {
        let (request, may_have_written) = (plan.request.clone(), Arc::new(AtomicBool::new(false)));
        let (sender, outcome) = oneshot::channel();
        let (this, flag) = (leader.clone(), may_have_written.clone());
        let work = async move {
            let outcome = plan.run(&this, &flag).await;
            if let (Some(mut claim), Ok(done)) = (plan.claim.take(), &outcome) {
                claim.outcome = done.edit_fault.as_ref().map_or(Ok(()), |fault| Err(fault.kind));
            }
            let _ = sender.send(outcome);
            this.cache.wake(&plan.node);
        };
        let task = leader.term.spawn(work.in_current_span());
        Self { request, may_have_written, outcome, task }
    }

    /// If so it must run to its end, because a NIC takes one operation at a time.
    pub fn may_have_written(&self) -> bool {
        self.may_have_written.load(Ordering::Relaxed)
    }

    pub fn take_outcome(&mut self) -> Option<Result<Done, Stopped>> {
        self.outcome.try_recv().ok()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let now = self.leader.now();
        lock(&self.leader.subnets).on_claim(&self.subnet, &self.node, self.outcome, now);
    }
}

impl Plan {
    async fn run(&self, leader: &Leader, may_have_written: &AtomicBool) -> Result<Done, Stopped> {
        let Some(Ok(edit)) = &self.edit else {
            let relist = self.request.as_ref().is_some_and(|request| request.relist);
            let vm = self.vm.read(relist, self.priority).await;
            return Ok(Done { edit_fault: self.edit.clone().and_then(Result::err), vm });
        };
        let max_addresses = leader.flags.max_addresses as usize;
        let still_wanted = || async {
            self.check(leader).await?;
            may_have_written.store(true, Ordering::Relaxed);
            Ok::<_, Stopped>(())
        };
        let permitted = Permitted { max_addresses, lost: &self.lost };
        let edited = Box::pin(self.vm.edit(edit, permitted, self.priority, still_wanted)).await?;
        Ok(Done { edit_fault: edited.edit.err(), vm: edited.vm })
    }

    /// No cache will do here: a direct agent withdraws the request before it writes the NIC itself.
    async fn check(&self, leader: &Leader) -> Result<(), Stopped> {
        let object = api::get::<Object>(&leader.api, api::of::<Object>(), &self.node);
        let both =
            timeout(CHECK_TIMEOUT, async { tokio::try_join!(object, leader.term.confirm()) });
        let (object, is_leader) = both.await.map_err(|_| Error::Timeout)??;
        if !object.is_some_and(|it| it.owner == self.owner && it.request == self.request) {
            return Err(Stopped::Withdrawn);
        }
        is_leader.then_some(()).ok_or(Stopped::Deposed)
    }
}
