//! Carries out one node's requests on its VM.

use std::{
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use azcni_azure::{Arm, Gate, NicResource, PreparedWrite, VmHandle, VmResource};
use azcni_io::lock;
use azcni_ipam::Mac;
use azcni_k8s::azure_node;
use azcni_scaler::{Call, Edit, Fault, FaultKind, Priority, State};
use tokio::time::{Instant, sleep};

use super::{
    Azure,
    dispatcher::Caller,
    rules::{self, Permitted},
};

/// A read is the base of a PUT for this long. `If-Match` should make any age safe, but Azure does
/// not document that NICs honour it.
const FRESH_FOR: Duration = Duration::from_secs(5);
/// The seconds between reads of a NIC on which an earlier leader's write may still be running.
const BUSY_PAUSES: [u64; 10] = [1, 1, 2, 4, 5, 5, 10, 10, 20, 20];
/// A VM that is not found is left alone for this long, and then twice as long each time.
const FIRST_ABSENCE: Duration = Duration::from_secs(2);
const LONGEST_ABSENCE: Duration = Duration::from_secs(10 * 60);

/// It is cheap to clone. Make one call on it at a time.
#[derive(Clone)]
pub struct NodeVm(Arc<Shared>);

struct Shared {
    azure: Azure,
    caller: Arc<Caller>,
    provider_id: String,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    /// Set once a read has shown that it is the Node's.
    vm: Option<Arc<VmHandle>>,
    absence: Option<Absence>,
    /// A timer holds the last read while it is fresh, so that no JSON is kept at rest.
    last_read: Weak<VmResource>,
}

/// Why the VM was not found. It is never final, since Azure can be wrong and a VM can come back.
struct Absence {
    fault: Fault,
    since: Instant,
    pause: Duration,
}

pub struct Edited {
    /// The controller's own refusals are faults too.
    pub edit: Result<(), Fault>,
    /// Read after the edit, whatever became of it.
    pub vm: Result<azure_node::Vm, Fault>,
}

/// A read, and the VM that it is of.
struct Read {
    vm: Arc<VmHandle>,
    nics: Arc<VmResource>,
}

enum Next {
    Write(Arc<VmHandle>, Box<PreparedWrite>),
    Answer(Box<Edited>),
}

impl NodeVm {
    pub(super) fn new(azure: Azure, name: &str, provider_id: &str) -> Self {
        let caller = Caller::new(&azure.0.dispatcher, name.into(), Priority::Routine);
        let (provider_id, memory) = (provider_id.into(), Mutex::default());
        Self(Arc::new(Shared { azure, caller, provider_id, memory }))
    }

    /// The VM's resource id, once it is verified.
    pub fn id(&self) -> Option<String> {
        lock(&self.0.memory).vm.as_ref().map(|vm| vm.id().to_owned())
    }

    /// Forgets that the VM was not found, since an operator has changed something.
    pub fn retry_now(&self) {
        lock(&self.0.memory).absence = None;
    }

    /// Makes the request under way at least this urgent.
    pub fn raise(&self, priority: Priority) {
        self.0.caller.raise(priority);
    }

    pub async fn read(&self, relist: bool, priority: Priority) -> Result<azure_node::Vm, Fault> {
        self.0.caller.set_priority(priority);
        // These futures are large, and would otherwise be part of each node's task at rest.
        Box::pin(self.read_nics(relist)).await.map(|read| read.status())
    }

    /// `edit` is the agent's, unchecked. `still_wanted` runs after the PUT's ticket and the read,
    /// just before the PUT. If it fails, nothing was written, and its error is returned.
    pub async fn edit<E, F: Future<Output = Result<(), E>>>(
        &self,
        edit: &azure_node::Edit,
        permitted: Permitted<'_>,
        priority: Priority,
        still_wanted: impl Fn() -> F,
    ) -> Result<Edited, E> {
        let edit = rules::parse(edit);
        // Or any node could go first, by passing for one that has lost an address.
        let is_honest = edit.as_ref().is_ok_and(|edit| permitted.forbidden_in(edit).is_empty());
        let priority = if is_honest { priority } else { priority.max(Priority::TopUp) };
        let edit = match edit {
            Ok(edit) => edit,
            Err(fault) => {
                return Ok(Edited { edit: Err(fault), vm: self.read(false, priority).await });
            }
        };
        self.0.caller.set_priority(priority);
        let mut may_renew_token = true;
        loop {
            let (vm, write) = match Box::pin(self.prepare(&edit, permitted)).await {
                Ok(Next::Write(vm, write)) => (vm, write),
                Ok(Next::Answer(answer)) => return Ok(*answer),
                Err(fault) => return Ok(Edited { edit: Err(fault.clone()), vm: Err(fault) }),
            };
            still_wanted().await?;
            let arm = self.arm();
            let (outcome, read) = Box::pin(arm.write_and_read(&vm, *write)).await;
            let read = self.remember(read.map(|nics| (vm, nics)));
            let is_token_refused = matches!(outcome, Err(Fault { status: Some(401), .. }));
            if !(is_token_refused && std::mem::take(&mut may_renew_token)) {
                return Ok(Edited { edit: outcome, vm: read.map(|read| read.status()) });
            }
        }
    }

    /// Fails if the VM cannot be read.
    async fn prepare(&self, edit: &Edit, permitted: Permitted<'_>) -> Result<Next, Fault> {
        self.check_absence()?;
        let (mut read, mut is_new) = self.read_with_ticket(edit.nic).await?;
        if read.is_busy(edit.nic) {
            // The documents would be of no use by then, and a thousand nodes may be waiting.
            drop(read);
            (read, is_new) = (self.outwait(edit.nic).await?, true);
            if !read.is_busy(edit.nic) && rules::judge(edit, &read.nics.vm(), permitted) != Ok(None)
            {
                drop(read);
                (read, is_new) = self.read_with_ticket(edit.nic).await?;
            }
        }
        let outcome = match (rules::judge(edit, &read.nics.vm(), permitted), read.nic(edit.nic)) {
            (Ok(Some(edit)), Some(nic)) => match self.arm().prepare_write(nic, edit).await {
                Ok(write) => {
                    // Whatever becomes of the write, this read no longer shows the NIC.
                    lock(&self.0.memory).last_read = Weak::new();
                    return Ok(Next::Write(read.vm.clone(), Box::new(write)));
                }
                Err(fault) => Err(fault),
            },
            (verdict, _) => verdict.map(drop),
        };
        // The agent takes the read that comes with an answer for fresh.
        let read = if is_new { Ok(read) } else { self.read_nics(false).await };
        Ok(Next::Answer(Box::new(Edited { edit: outcome, vm: read.map(|read| read.status()) })))
    }

    /// Waits for the PUT's ticket first, since a read would grow old meanwhile. Also returns whether
    /// the read was made just now.
    async fn read_with_ticket(&self, mac: Mac) -> Result<(Read, bool), Fault> {
        self.0.caller.ticket(Call::Write).await?;
        let last = {
            let memory = lock(&self.0.memory);
            memory.vm.clone().zip(memory.last_read.upgrade()).map(|(vm, nics)| Read { vm, nics })
        };
        match last.filter(|read| read.nic(mac).is_some_and(|nic| nic.age() < FRESH_FOR)) {
            Some(read) => Ok((read, false)),
            None => Ok((self.read_nics(false).await?, true)),
        }
    }

    /// Reads until the NIC is no longer busy, or for a little over a minute.
    async fn outwait(&self, mac: Mac) -> Result<Read, Fault> {
        let [earlier @ .., last] = BUSY_PAUSES.map(Duration::from_secs);
        for pause in earlier {
            sleep(pause).await;
            let read = self.read_nics(false).await?;
            if !read.is_busy(mac) {
                return Ok(read);
            }
        }
        sleep(last).await;
        self.read_nics(false).await
    }

    async fn read_nics(&self, relist: bool) -> Result<Read, Fault> {
        self.check_absence()?;
        let Shared { azure, caller, provider_id, memory } = &*self.0;
        let (arm, known) = (self.arm(), lock(memory).vm.clone());
        let read = async {
            // A VM that has just been found has either just been listed, or never.
            let relist = relist && known.is_some();
            let vm = match known {
                Some(vm) => vm,
                None => {
                    let lister = azure.for_itself("lists", Priority::Empty);
                    Arc::new(azure.0.finder.find(&arm, &lister, &caller.name, provider_id).await?)
                }
            };
            let nics = arm.read_vm(&vm, relist).await?;
            Ok((vm, nics))
        };
        self.remember(read.await)
    }

    fn check_absence(&self) -> Result<(), Fault> {
        match &lock(&self.0.memory).absence {
            Some(it) if it.since.elapsed() < it.pause => Err(it.fault.clone()),
            _ => Ok(()),
        }
    }

    fn remember(&self, read: Result<(Arc<VmHandle>, VmResource), Fault>) -> Result<Read, Fault> {
        let mut memory = lock(&self.0.memory);
        match read {
            Ok((vm, nics)) => {
                let nics = Arc::new(nics);
                let (last_read, held) = (Arc::downgrade(&nics), nics.clone());
                *memory = Memory { vm: Some(vm.clone()), absence: None, last_read };
                tokio::spawn(async move {
                    sleep(FRESH_FOR).await;
                    drop(held);
                });
                Ok(Read { vm, nics })
            }
            // It is gone, or is not the Node's. The next read looks for it afresh.
            Err(fault) if fault.kind == FaultKind::Refused => {
                let pause = memory.absence.as_ref().map_or(FIRST_ABSENCE, |last| last.pause * 2);
                let (since, pause) = (Instant::now(), pause.min(LONGEST_ABSENCE));
                let absence = Some(Absence { fault: fault.clone(), since, pause });
                *memory = Memory { absence, ..Memory::default() };
                Err(fault)
            }
            Err(fault) => {
                memory.last_read = Weak::new();
                Err(fault)
            }
        }
    }

    fn arm(&self) -> Arm {
        self.0.azure.for_caller(self.0.caller.clone())
    }
}

impl Read {
    fn nic(&self, mac: Mac) -> Option<&NicResource> {
        self.nics.nics.iter().find(|it| it.nic.mac == mac)
    }

    fn is_busy(&self, mac: Mac) -> bool {
        self.nic(mac).is_some_and(|it| it.nic.state == State::Busy)
    }

    fn status(&self) -> azure_node::Vm {
        let subnet_of = |mac| self.nic(mac).map(|it| it.subnet_id.clone()).unwrap_or_default();
        azure_node::Vm::new(&self.nics.vm(), subnet_of)
    }
}
